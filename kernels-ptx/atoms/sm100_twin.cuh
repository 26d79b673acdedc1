// The twin of sm100_tcgen05.cuh: an interpreter of descriptors, with tensor memory in global memory.
//
// It runs queued work only at a commit, fills fresh memory with NaN, and traps on a field that it does not
// know or a lane that a warp may not read. So it checks addresses and bit fields, but not the fences.
#pragma once

#include <atoms/pipeline.cuh>
#include <atoms/sm121_mma.cuh>

struct TensorCore {
    static constexpr int LANES = 128;
    static constexpr int COLUMNS = 512;
    static constexpr int QUEUE = 32;
    static constexpr int COPY = -1;
    static_assert(LANES * COLUMNS * 4 == SM100_TWIN_BLOCK_BYTES, "the host allocates this much tensor memory a block");

    struct Order {
        int format;
        uint32_t to;
        uint32_t instruction;
        uint32_t a_scales;
        uint32_t b_scales;
        uint64_t a;
        uint64_t b;
        bool accumulate;
    };

    uint32_t* memory;
    Order queue[QUEUE];
    int queued = 0;

    INLINE explicit TensorCore(uint32_t* all_blocks) : memory(all_blocks + size_t(blockIdx.x) * LANES * COLUMNS) {}

    INLINE static void require(bool holds) {
        if (!holds) __trap();
    }

    INLINE uint32_t& cell(uint32_t address, int lane, int column) const {
        return memory[((address & 0xFFFF) + column) * LANES + (address >> 16) + lane];
    }

    // Where byte `k` of a row of a matrix lies in shared memory.
    INLINE static uint32_t locate(uint64_t descriptor, int row, int k) {
        const uint32_t start = (descriptor & 0x3FFF) << 4;
        const uint32_t swizzle = descriptor >> 61;
        const uint32_t along = (descriptor >> 16 & 0x3FFF) << 4;
        const uint32_t across = (descriptor >> 32 & 0x3FFF) << 4;
        if (swizzle == 0) return start + row / 8 * across + row % 8 * 16 + k / 16 * along + k % 16;
        const uint32_t width = 256 >> swizzle / 2;
        const uint32_t at = start + row / 8 * across + row % 8 * width + k;
        return at ^ (at >> 7 & (width / 16 - 1)) << 4;
    }

    INLINE static uint32_t word(uint64_t descriptor, int row, int k) {
        return *reinterpret_cast<const uint32_t*>(shared_memory() +
                                                  (locate(descriptor, row, k) - shared_address(shared_memory())));
    }

    // The version bit is set, the swizzle is one of the four, and all else outside the three fields is zero.
    INLINE static bool is_descriptor(uint64_t descriptor) {
        return (descriptor & 0x3FFFC000C000C000) == uint64_t(1) << 46;
    }

    // The instruction descriptor with M = 128, K-major operands, FP32 sums, and N left out.
    INLINE static uint32_t known_instruction(int format) {
        return 8 << 24 | (format == FORMAT_NVFP4 ? 1 << 7 | 1 << 10
                          : format == FORMAT_FP8 ? 1 << 4
                                                 : 1 << 4 | 1 << 7 | 1 << 10);
    }

    // A block of the kernel before may still be using this memory, from another SM.
    INLINE void allocate(uint32_t* slot) {
        await_previous_kernel();
        for (int i = threadIdx.x % 32; i < LANES * COLUMNS / 4; i += 32)
            reinterpret_cast<uint4*>(memory)[i] = {~0u, ~0u, ~0u, ~0u};
        if (threadIdx.x % 32 == 0) *slot = 0;
    }

    INLINE void free(uint32_t address) { require(address == 0 && queued == 0); }
    INLINE void fence_before_sync() {}
    INLINE void fence_after_sync() {}

    INLINE void copy_scales(uint32_t to, uint64_t from) {
        require(queued < QUEUE && is_descriptor(from) && to + 4 <= COLUMNS);
        queue[queued++] = {COPY, to, 0, 0, 0, from, 0, false};
    }

    template <int FORMAT>
    INLINE void multiply(uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                         uint32_t b_scales, bool accumulate) {
        require(queued < QUEUE && is_descriptor(a) && is_descriptor(b));
        require(instruction == (known_instruction(FORMAT) | 128 / 8 << 17) && sums + 128 <= COLUMNS);
        require(FORMAT != FORMAT_NVFP4 || (a_scales + 4 <= COLUMNS && b_scales + 4 <= COLUMNS));
        queue[queued++] = {FORMAT, sums, instruction, a_scales, b_scales, a, b, accumulate};
    }

    INLINE void commit(uint64_t* barrier) {
        for (int i = 0; i < queued; i++) {
            if (queue[i].format == COPY) run_copy(queue[i]);
            if (queue[i].format == FORMAT_BF16) run_multiply<FORMAT_BF16>(queue[i]);
            if (queue[i].format == FORMAT_FP8) run_multiply<FORMAT_FP8>(queue[i]);
            if (queue[i].format == FORMAT_NVFP4) run_multiply<FORMAT_NVFP4>(queue[i]);
            __syncwarp();
        }
        queued = 0;
        if (threadIdx.x % 32 == 0) barrier_arrive(barrier);
    }

    INLINE void load(float* d, uint32_t address) {
        require(address >> 16 == threadIdx.x / 32 % 4 * 32 && (address & 0xFFFF) + 16 <= COLUMNS);
#pragma unroll
        for (int i = 0; i < 16; i++) d[i] = __uint_as_float(cell(address, threadIdx.x % 32, i));
    }

    INLINE void run_copy(const Order order) const {
        const int row = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 16; i++) cell(order.to, i / 4 * 32 + row, i % 4) = word(order.a, row, i % 4 * 4);
    }

    // A row's scales are in lane row % 32 and column row / 32; each quarter of the sums reads its own copy.
    template <int FORMAT>
    INLINE void run_multiply(const Order order) const {
        const int g = threadIdx.x % 32 / 4;
        const int t = threadIdx.x % 4;
#pragma unroll 1
        for (int m = 0; m < LANES; m += 16) {
            const auto scales = [&](uint32_t address, int row) {
                return FORMAT == FORMAT_NVFP4 ? cell(address, m / 32 * 32 + row % 32, row / 32) : 0;
            };
            const auto sum = [&](int i) -> uint32_t& {
                return cell(order.to, m + g + i / 2 % 2 * 8, i / 4 * 8 + 2 * t + i % 2);
            };
            float d[64];
#pragma unroll
            for (int i = 0; i < 64; i++) d[i] = order.accumulate ? __uint_as_float(sum(i)) : 0;
            uint32_t r[4];
            uint32_t b_scales[16];
#pragma unroll
            for (int n = 0; n < 16; n++) b_scales[n] = scales(order.b_scales, 8 * n + g);
#pragma unroll
            for (int i = 0; i < 4; i++) r[i] = word(order.a, m + g + i % 2 * 8, 4 * t + i / 2 * 16);
            const OperandA<FORMAT> a(r, scales(order.a_scales, m + g + t % 2 * 8));
#pragma unroll
            for (int n = 0; n < 16; n++) {
                r[0] = word(order.b, 8 * n + g, 4 * t);
                r[1] = word(order.b, 8 * n + g, 4 * t + 16);
                multiply_add(d + 4 * n, a, OperandB<FORMAT>(r, b_scales[n]));
            }
#pragma unroll
            for (int i = 0; i < 64; i++) sum(i) = __float_as_uint(d[i]);
        }
    }
};
