// The portable GEMM's ring of stages in shared memory, which all of a block's threads fill.
//
// A slot has the rows of one stage and the weights of the next, so that those can be widened among this stage's MMAs.
#pragma once

#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/tiles.cuh>

template <int FORMAT, int TILES, int ROWS>
struct GemmRing {
    using Tile = PortableTile<FORMAT>;
    static constexpr int ROW_BYTES = 2 * GEMM_STAGE_INPUTS;
    static constexpr int SLOT_BYTES = TILES * Tile::BYTES + ROWS * ROW_BYTES;
    static constexpr int SLOTS = GEMM_SHARED_BYTES / SLOT_BYTES < 8 ? GEMM_SHARED_BYTES / SLOT_BYTES : 8;
    static constexpr int THREADS_A_TILE = GEMM_THREADS / TILES;
    static_assert(SLOTS >= 3 && GEMM_SHARED_BYTES <= PORTABLE_SHARED_LIMIT, "every card holds three stages");

    // Where this thread's copies come from next: in the weights, and in the first row of the activations.
    const byte* weights;
    const byte* activations;
    uint32_t activation_stride;
    // The rows that it copies from. One that the block lacks is -1, and reads as zeros.
    int sources[ROWS / 32];
    int stages_to_fetch;
    // Two slots, as offsets.
    int filling = 0;
    int reading = (SLOTS - 1) * SLOT_BYTES;

    // `first_weights` are those of the first stage, which the caller reads for itself.
    INLINE GemmRing(const GemmParams& p, const byte* first_weights, ExpertTile span, int first_stage, int stages) {
        weights = first_weights + Tile::BYTES + threadIdx.x % THREADS_A_TILE * 16;
        activations = p.activations + first_stage * ROW_BYTES + threadIdx.x % 8 * 16;
        activation_stride = p.inputs * 2;
        stages_to_fetch = stages;
#pragma unroll
        for (int round = 0; round < ROWS / 32; round++) {
            const int row = span.first_row + 32 * round + threadIdx.x / 8;
            sources[round] = row >= span.end_row ? -1 : p.sources ? p.sources[row] : row;
        }
#pragma unroll 1
        for (int slot = 0; slot < SLOTS - 1; slot++) fetch();
    }

    static INLINE int after(int slot) { return slot == (SLOTS - 1) * SLOT_BYTES ? 0 : slot + SLOT_BYTES; }
    static INLINE int own_tile() { return threadIdx.x / THREADS_A_TILE * Tile::BYTES; }

    // Odd rows swap their pieces in pairs, since a lane reads two and a load serves two rows.
    static INLINE int row_offset(int row, int piece) {
        return TILES * Tile::BYTES + row * ROW_BYTES + (piece ^ row % 2) * 16;
    }

    // Refills the slot before the one that is being read. Past the last stage it writes zeros, which needs no branch.
    INLINE void fetch() {
        byte* const slot = shared_memory() + filling;
        const int at = threadIdx.x % THREADS_A_TILE * 16;
#pragma unroll
        for (int round = 0; round < Tile::BYTES; round += THREADS_A_TILE * 16) {
            byte* const to = slot + own_tile() + round + at;
            if (round + at < Tile::BYTES) copy_async(to, weights + round, stages_to_fetch > 1);
        }
#pragma unroll
        for (int round = 0; round < ROWS / 32; round++) {
            byte* const to = slot + row_offset(threadIdx.x / 8, threadIdx.x % 8) + 32 * round * ROW_BYTES;
            const byte* const from = activations + size_t(uint32_t(max(sources[round], 0))) * activation_stride;
            copy_async(to, from, sources[round] >= 0 && stages_to_fetch > 0);
        }
        commit_copies();
        weights += Tile::BYTES;
        activations += ROW_BYTES;
        stages_to_fetch--;
        filling = after(filling);
    }

    // Waits for the next stage, and for every warp to have left the last.
    INLINE void advance() {
        await_copies<SLOTS - 2>();
        sync_threads(1, GEMM_THREADS);
        reading = after(reading);
    }

    INLINE StoredHalf<FORMAT> next_weights(int warp, int half) const {
        return {shared_memory() + reading + own_tile(), warp, half};
    }

    // Adds two steps to the sums of the rows from `first_row` on.
    template <int SUMS>
    INLINE void multiply(float (&sums)[2][SUMS], const WideHalf& weights, int first_row, int half) const {
        const int g = lane_index() / 4;
        const int t = lane_index() % 4;
        const byte* const from = shared_memory() + reading + first_row * ROW_BYTES + row_offset(g, 2 * t + half);
#pragma unroll
        for (int n = 0; n < SUMS / 4; n++) {
            const uint4 x = load<uint4>(from + 8 * n * ROW_BYTES);
            mma_bf16(&sums[0][4 * n], weights.a[0][0], x.x, x.y);
            mma_bf16(&sums[1][4 * n], weights.a[0][1], x.x, x.y);
            mma_bf16(&sums[0][4 * n], weights.a[1][0], x.z, x.w);
            mma_bf16(&sums[1][4 * n], weights.a[1][1], x.z, x.w);
        }
    }
};
