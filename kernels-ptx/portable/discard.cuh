// Drops spent scratch memory from L2, which would otherwise write it back to DRAM when it needs the room.
#pragma once

#include <atoms/cache.cuh>
#include <portable/common.cuh>

// For all of a block's threads, once they have read their inputs. Block b takes the b-th stretch of each range.
INLINE void discard_dead_ranges(const RowParams& p) {
    if (p.dead[0].lines == 0) return;
    __syncthreads();
#pragma unroll
    for (int range = 0; range < MOST_DEAD_RANGES; range++) {
        const int lines = p.dead[range].lines;
        byte* const own = p.dead[range].start + size_t(blockIdx.x) * lines * LINE_BYTES;
#pragma unroll 1
        for (int line = threadIdx.x; line < lines; line += blockDim.x) discard_line(own + line * LINE_BYTES);
    }
}
