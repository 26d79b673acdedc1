// What Hopper's own kernels share: how a warpgroup MMA finds its operands, and a ring of stages.
#pragma once

#include <atoms/pipeline.cuh>
#include <atoms/sm90_wgmma.cuh>
#include <portable/common.cuh>

constexpr int GROUP_THREADS = 128;

// The matrix descriptor of rows of 128 bytes under the 128-byte swizzle. A transposed operand's next 64 columns are
// `columns_apart` bytes on.
INLINE uint64_t describe(const byte* rows, int columns_apart = 16) {
    constexpr uint64_t SWIZZLE_128 = uint64_t(1) << 62;
    constexpr uint64_t EIGHT_ROWS_APART = uint64_t(1024 >> 4) << 32;
    return SWIZZLE_128 | EIGHT_ROWS_APART | (shared_address(rows) >> 4 & 0x3FFF | columns_apart << 12);
}

// Core matrices with no swizzle: [row / 8, byte / 16, row % 8, byte % 16], with `stride` bytes to each eight rows.
INLINE uint64_t describe_cores(const byte* first, int stride) {
    constexpr uint32_t NEXT_CORE = 128;
    return uint64_t(stride >> 4) << 32 | (NEXT_CORE >> 4 << 16 | shared_address(first) >> 4 & 0x3FFF);
}

// The same layout, that many bytes on.
INLINE uint64_t moved(uint64_t descriptor, int bytes) {
    return descriptor >> 32 << 32 | uint32_t(descriptor) + (bytes >> 4);
}

// A place in a ring of STAGES buffers. Each has a barrier that says it is full and one that says it is empty again.
template <int STAGES, int BARRIERS_AT>
struct Ring {
    int stage = 0;
    int parity = 0;

    INLINE uint64_t* full() const { return reinterpret_cast<uint64_t*>(shared_memory() + BARRIERS_AT) + stage; }
    INLINE uint64_t* empty() const { return full() + STAGES; }
    INLINE void await_full() const { barrier_wait(full(), parity); }
    INLINE void await_empty() const { barrier_wait(empty(), parity ^ 1); }
    INLINE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }

    // A whole warp gives the stage back, and moves on.
    INLINE void release() {
        if (lane_index() == 0) barrier_arrive(empty());
        advance();
    }

    // For all of a block's threads, which then synchronize.
    INLINE static void init(int writers, int readers) {
        if (threadIdx.x >= STAGES) return;
        const Ring ring{int(threadIdx.x)};
        barrier_init(ring.full(), writers);
        barrier_init(ring.empty(), readers);
        publish_barriers();
    }
};
