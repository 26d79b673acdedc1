// The portable GEMM's ring of stages in shared memory, which all of a block's threads fill.
#pragma once

#include <atoms/copy.cuh>
#include <portable/tiles.cuh>

// A slot has one stage of TILES weight tiles, and then of ROWS rows.
template <int FORMAT, int TILES, int ROWS>
struct GemmRing {
    using Tile = PortableTile<FORMAT>;
    static constexpr int ROW_BYTES = 2 * GEMM_STAGE_INPUTS;
    static constexpr int SLOT_BYTES = TILES * Tile::BYTES + ROWS * ROW_BYTES;
    static constexpr int FITTING_SLOTS = GEMM_SHARED_BYTES / SLOT_BYTES < 8 ? GEMM_SHARED_BYTES / SLOT_BYTES : 8;
    // A wide tile's stage outlasts a trip to DRAM, and it runs faster with two slots than with three.
    static constexpr int SLOTS = TILES > 1 ? 2 : FITTING_SLOTS;
    static constexpr int LAST_SLOT = (SLOTS - 1) * SLOT_BYTES;
    static constexpr int THREADS = TILES * GEMM_TILE_THREADS;
    // Eight threads copy one row.
    static constexpr int ROUND_ROWS = THREADS / 8;
    static constexpr int ROUNDS = ROWS / ROUND_ROWS;
    static_assert(ROWS % ROUND_ROWS == 0, "every thread has a row in every round");
    static_assert(FITTING_SLOTS >= 3 && GEMM_SHARED_BYTES <= PORTABLE_SHARED_LIMIT, "every card holds three stages");

    // Where this thread's copies come from next: in the weights, and in the first row of the activations.
    const byte* weights;
    const byte* activations;
    // The rows that it copies, as offsets. In place of a row that the block lacks it takes the last.
    uint32_t sources[ROUNDS];
    int stages_to_fetch;
    // The slot that is being read, as an offset.
    int reading = LAST_SLOT;

    INLINE GemmRing(const GemmParams& p, const byte* first_weights, ExpertTile span, int first_stage, int stages) {
        weights = first_weights + threadIdx.x % GEMM_TILE_THREADS * 16;
        const int base_row = p.sources ? 0 : span.first_row;
        activations = p.activations + size_t(base_row) * p.inputs * 2 + first_stage * ROW_BYTES;
        stages_to_fetch = stages;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const int row = min(span.first_row + ROUND_ROWS * round + int(threadIdx.x / 8), span.end_row - 1);
            sources[round] =
                uint32_t(p.sources ? p.sources[row] : row - base_row) * p.inputs * 2 + threadIdx.x % 8 * 16;
        }
#pragma unroll 1
        for (int slot = 0; slot < LAST_SLOT; slot += SLOT_BYTES) fill(shared_memory() + slot);
    }

    static INLINE int own_tile() { return threadIdx.x / GEMM_TILE_THREADS * Tile::BYTES; }

    // Odd rows swap their pieces in pairs, since a lane reads two and a load serves two rows.
    static INLINE int row_offset(int row, int piece) {
        return TILES * Tile::BYTES + row * ROW_BYTES + (piece ^ row % 2) * 16;
    }

    // Refills the slot before the one that is being read.
    INLINE void fetch() { fill(shared_memory() + (reading == 0 ? LAST_SLOT : reading - SLOT_BYTES)); }

    // Past the last stage it writes zeros, which needs no branch.
    INLINE void fill(byte* slot) {
        const int at = threadIdx.x % GEMM_TILE_THREADS * 16;
        const bool wanted = stages_to_fetch > 0;
#pragma unroll
        for (int round = 0; round < Tile::BYTES; round += GEMM_TILE_THREADS * 16) {
            if (round + at < Tile::BYTES) copy_async(slot + own_tile() + round + at, weights + round, wanted);
        }
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            byte* const to = slot + row_offset(threadIdx.x / 8, threadIdx.x % 8) + ROUND_ROWS * round * ROW_BYTES;
            copy_async(to, activations + sources[round], wanted);
        }
        commit_copies();
        weights += Tile::BYTES;
        activations += ROW_BYTES;
        stages_to_fetch--;
    }

    // Waits for the next stage, and for every warp to have left the last.
    INLINE void advance() {
        await_copies<SLOTS - 2>();
        sync_threads(1, THREADS);
        reading = reading == LAST_SLOT ? 0 : reading + SLOT_BYTES;
    }

    INLINE const byte* own_weights() const { return shared_memory() + reading + own_tile(); }
    static INLINE int warp_in_tile() { return threadIdx.x % GEMM_TILE_THREADS / 32; }
    INLINE StoredHalf<FORMAT> read_first_half() const { return {own_weights(), warp_in_tile(), 0}; }
    INLINE void read_second_half(StoredHalf<FORMAT>& stored) const {
        stored.read_words(own_weights(), warp_in_tile(), 1);
    }

    // Operand B of two steps, for the eight rows from `first_row`, which is even.
    INLINE uint4 read_rows(int first_row, int half) const {
        const int lane = lane_index();
        return load<uint4>(shared_memory() + reading + first_row * ROW_BYTES +
                           row_offset(lane / 4, lane % 4 * 2 + half));
    }
};
