// The GEMMs of the B200 and B300, on tcgen05: W4A4, W4A8 as two NVFP4 terms, W8A8 and BF16.
//
//   in   tiles, activations  in steps (steps.cuh); a tile's row is its feature
//   out  by epilogue (portable/gemm.cuh, blackwell/gated_codes.cuh)
//
// Persistent, over tiles of 128 rows. One thread produces, one warp issues the MMAs, and four warps drain the sums.
// Tensor memory holds 256 columns of sums and then a stage's scales. With 128 features the sums alternate between two
// buffers, so draining overlaps the next tile; 256 features fill both, and read a quarter fewer bytes from L2.
#include <atoms/sm100_tcgen05.cuh>
#include <blackwell/gated_codes.cuh>
#include <sm100/descriptors.cuh>

constexpr int ROWS = 128;
// The rows that a draining thread holds at once.
constexpr int DRAIN_ROWS = 64;
constexpr int DRAIN_WARPS = 4;
constexpr int PRODUCER_WARP = 4;
constexpr int ISSUER_WARP = 5;
constexpr int FIRST_SCALE_COLUMN = 2 * ROWS;
static_assert(SM100_GEMM_THREADS == (ISSUER_WARP + 1) * 32, "the issuer is the last warp");

// The buffer of sums that a block's next tile uses.
template <typename Pipe>
struct SumsBuffer {
    uint32_t base;
    int index = 0;
    int parity = 0;

    INLINE uint32_t address(int tile) const { return base + (index + tile) * ROWS; }
    INLINE uint64_t* full() const { return Pipe::spare() + index; }
    INLINE uint64_t* empty() const { return full() + 2; }
    INLINE void advance() {
        if (++index == 2 / Pipe::TILES) {
            index = 0;
            parity ^= 1;
        }
    }
};

template <typename Pipe>
INLINE void issue_step(const Pipe& pipe, TensorCore& core, const SumsBuffer<Pipe>& sums, int step, bool accumulate) {
    static_assert(Pipe::WEIGHT_BYTES % 256 == 0 && Pipe::TERM_BYTES % 256 == 0,
                  "an operand starts on a whole 32-byte swizzle");
    const auto weights = [&](int tile) { return pipe.weights(tile) + step * Pipe::WEIGHT_BYTES; };
    const auto rows = [&](int term) { return pipe.activations() + step * Pipe::GROUP_BYTES + term * Pipe::TERM_BYTES; };
    // Copies and MMAs run in the order they are issued, so the next stage may reuse these columns at once.
    const uint32_t weight_scales = sums.base + FIRST_SCALE_COLUMN + 16 * step;
    const uint32_t row_scales = weight_scales + 8;
    if (Pipe::FORMAT == FORMAT_NVFP4) {
#pragma unroll
        for (int tile = 0; tile < Pipe::TILES; tile++)
            core.copy_scales(weight_scales + 4 * tile, describe_scales(weights(tile)));
#pragma unroll
        for (int term = 0; term < Pipe::TERMS; term++)
            core.copy_scales(row_scales + 4 * term, describe_scales(rows(term)));
    }
#pragma unroll
    for (int i = 0; i < Pipe::TERMS * Pipe::TILES; i++) {
        const int term = i / Pipe::TILES;
        const int tile = i % Pipe::TILES;
        core.multiply<Pipe::FORMAT>(sums.address(tile), describe_codes(weights(tile)), describe_codes(rows(term)),
                                    describe_instruction(Pipe::FORMAT), weight_scales + 4 * tile, row_scales + 4 * term,
                                    accumulate || term > 0);
    }
}

template <typename Pipe>
INLINE void issue(Pipe& pipe, TensorCore& core, SumsBuffer<Pipe> sums) {
    for (int item = blockIdx.x; item < pipe.work_items(); item += gridDim.x, sums.advance()) {
        barrier_wait(sums.empty(), sums.parity ^ 1);
        for (int stage = 0; stage < pipe.stages; stage++, pipe.advance()) {
            barrier_wait(pipe.full(), pipe.parity);
            core.fence_after_sync();
#pragma unroll 1
            for (int step = 0; step < pipe.p.stage_steps; step++) issue_step(pipe, core, sums, step, stage + step > 0);
            core.commit(pipe.empty());
            __syncwarp();
        }
        core.commit(sums.full());
        __syncwarp();
    }
}

// A thread holds one feature of DRAIN_ROWS rows. Neighbouring threads trade, so that each has both features of a
// quarter of the rows, laid out as the sums of an mma.sync are.
INLINE void trade_columns(float (&sums)[1][DRAIN_ROWS / 2], const float (&columns)[DRAIN_ROWS], int half) {
    const bool odd = threadIdx.x % 2;
#pragma unroll
    for (int i = 0; i < DRAIN_ROWS / 4; i++) {
        const int column = i / 2 * 8 + i % 2;
        const float early = half ? columns[column + 4] : columns[column];
        const float late = half ? columns[column + 6] : columns[column + 2];
        const float other = __shfl_xor_sync(ALL_LANES, odd ? early : late, 1);
        float* const pair = sums[0] + i / 2 * 4 + i % 2;
        pair[0] = odd ? other : early;
        pair[2] = odd ? late : other;
    }
}

template <typename Pipe>
INLINE void store_columns(const GemmParams& p, const float (&columns)[DRAIN_ROWS], int tile, int first_row,
                          int end_row) {
    const int feature = threadIdx.x / 2 * 2;
    const GatedCodes<Pipe, DRAIN_ROWS> codes{p, 0, tile, first_row, end_row};
    if (leaves_codes<Pipe>(p)) codes.begin();
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
        const int lane_row = 4 * half + threadIdx.x % 2 * 2;
        float sums[1][DRAIN_ROWS / 2];
        trade_columns(sums, columns, half);
        if (leaves_codes<Pipe>(p)) {
            codes.template code<DRAIN_ROWS / 4>(sums, 0, feature, lane_row);
        } else {
            store_sums(p, sums, tile * TILE_FEATURES + feature, first_row + lane_row, end_row);
        }
    }
    if (leaves_codes<Pipe>(p)) codes.flush();
}

template <typename Pipe>
INLINE void drain(const Pipe& pipe, TensorCore& core, SumsBuffer<Pipe> sums, int warp) {
    const GemmParams& p = pipe.p;
    await_previous_kernel();
    for (int index = blockIdx.x; index < pipe.work_items(); index += gridDim.x) {
        const SteppedItem work = pipe.item(index);
        barrier_wait(sums.full(), sums.parity);
        core.fence_after_sync();
#pragma unroll 1
        for (int part = 0; part < 2 * Pipe::TILES; part++) {
            const int tile = part / 2;
            const int column = part % 2 * DRAIN_ROWS;
            const int first_row = work.first_group * ROWS + column;
            if (first_row >= work.end_row) continue;
            const uint32_t address = sums.address(tile) + (32 * warp << 16) + column;
            float columns[DRAIN_ROWS];
            __syncwarp();
#pragma unroll
            for (int i = 0; i < DRAIN_ROWS; i += 16) core.load(columns + i, address + i);
            store_columns<Pipe>(work.for_epilogue(p), columns, work.first_tile + tile, first_row, work.end_row);
        }
        core.fence_before_sync();
        __syncwarp();
        if (lane_index() == 0) barrier_arrive(sums.empty());
        sums.advance();
    }
}

template <int ENCODING, int TILES>
INLINE void sm100_gemm(const GemmParams& p) {
    using Pipe = Pipeline<ENCODING, TILES, ROWS, SM100_GEMM_SHARED_BYTES>;
    const int warp = warp_index();
    uint32_t* const base = reinterpret_cast<uint32_t*>(Pipe::spare() + 4);
    TensorCore core(p.twin_memory);
    if (threadIdx.x < 2) {
        const SumsBuffer<Pipe> sums{0, int(threadIdx.x)};
        barrier_init(sums.full(), 1);
        barrier_init(sums.empty(), DRAIN_WARPS);
    }
    Pipe::init(1);
    if (warp == ISSUER_WARP) core.allocate(base);
    core.fence_before_sync();
    __syncthreads();
    core.fence_after_sync();

    Pipe pipe(p);
    const SumsBuffer<Pipe> sums{*base};
    if (warp < DRAIN_WARPS) drain(pipe, core, sums, warp);
    if (warp == ISSUER_WARP) issue(pipe, core, sums);
    if (warp == PRODUCER_WARP && elect_one()) pipe.produce();
    __syncwarp();

    core.fence_before_sync();
    __syncthreads();
    core.fence_after_sync();
    if (warp == ISSUER_WARP) core.free(sums.base);
}

STEPPED_GEMMS(sm100_gemm, SM100_GEMM_THREADS)
