// What the producers and the consumers of Hopper's GEMM (gemm.cuh) agree on: shared memory, and the order of the work.
#pragma once

#include <portable/gemm.cuh>
#include <sm90/common.cuh>
#include <sm90/tiles.cuh>

constexpr int CONSUMER_WARPS = 8;
// The features that one consumer warpgroup owns.
constexpr int GROUP_FEATURES = 64;

// A tile of 128 features x ROWS rows.
template <int FORMAT_, int ROWS_>
struct GemmTile {
    static constexpr int FORMAT = FORMAT_;
    static constexpr int ROWS = ROWS_;
    static constexpr bool IS_BF16 = FORMAT == FORMAT_BF16;
    static constexpr int STAGE_INPUTS = SM90_GEMM_STAGE_BYTES / (IS_BF16 ? 2 : 1);

    // A small tile leaves room for a block of a row-wise kernel, and so fetches weights while that runs.
    static constexpr bool IS_SMALL = ROWS <= SM90_SMALL_TILE_ROWS;
    static constexpr int SHARED_BYTES = IS_SMALL ? SM90_SMALL_GEMM_SHARED_BYTES : SM90_GEMM_SHARED_BYTES;
    // A large tile's results leave in two pieces, of which the second may be shorter.
    static constexpr int PIECES = IS_SMALL ? 1 : 2;
    static constexpr int PIECE_ROWS = IS_SMALL ? ROWS : (ROWS + 16) / 32 * 16;

    // Shared memory: the stages, each warpgroup's results, NVFP4's tables, each warpgroup's scales, the barriers.
    static constexpr int WEIGHT_BYTES = SM90_TILE_BYTES<FORMAT>;
    static constexpr int STAGE_BYTES = WEIGHT_BYTES + ROWS * SM90_GEMM_STAGE_BYTES;
    static constexpr int RESULT_BYTES = PIECE_ROWS * GROUP_FEATURES * 2;
    static constexpr int TABLE_BYTES = FORMAT == FORMAT_NVFP4 ? 8 * TABLES : 0;
    static constexpr int SCALE_BYTES = 4 * (GROUP_FEATURES + ROWS);
    static constexpr int BARRIERS_BYTES = 256;
    static constexpr int RING_BYTES = SHARED_BYTES - 2 * (RESULT_BYTES + SCALE_BYTES) - TABLE_BYTES - BARRIERS_BYTES;
    static constexpr int STAGES = RING_BYTES / STAGE_BYTES < 14 ? RING_BYTES / STAGE_BYTES : 14;
    static constexpr int RESULTS_AT = STAGES * STAGE_BYTES;
    static constexpr int TABLES_AT = RESULTS_AT + 2 * RESULT_BYTES;
    static constexpr int SCALES_AT = TABLES_AT + TABLE_BYTES;
    static constexpr int BARRIERS_AT = SCALES_AT + 2 * SCALE_BYTES;
    static_assert(TABLE_BYTES == 0 || TABLES_AT + 8 * 256 <= SHARED_BYTES, "a stale table index stays in bounds");
    static_assert(8 * (2 * STAGES + 3) <= BARRIERS_BYTES, "two barriers a stage, a spare and two for the residual");
    static_assert(STAGES >= 3, "one stage is multiplied while one is given back and one is filled");
    static_assert(STAGE_BYTES % 1024 == 0 && ROWS % 16 == 0, "a stage starts on a whole 128-byte swizzle");

    using Stages = Ring<STAGES, BARRIERS_AT>;
    // A thread's accumulators: eight for each 16 rows.
    using Sums = float[ROWS / 2];

    INLINE static byte* weights(Stages ring) { return shared_memory() + ring.stage * STAGE_BYTES; }
    INLINE static byte* activations(Stages ring) { return weights(ring) + WEIGHT_BYTES; }
    INLINE static byte* results(int group) { return shared_memory() + RESULTS_AT + group * RESULT_BYTES; }
    INLINE static byte* scales(int group) { return shared_memory() + SCALES_AT + group * SCALE_BYTES; }
    // Takes the arrivals that have no stage to give back.
    INLINE static uint64_t* spare_barrier() { return Stages{STAGES}.empty(); }
    INLINE static uint64_t* residual_barrier(int group) { return spare_barrier() + 1 + group; }
};

// One slice of the inputs of one tile.
struct WorkItem {
    int feature_tile;
    int first_row;
    int slice;
    int first_stage;
    // Zero once the block has no more work.
    int stages;
};

// A block's work in its `turn`th turn. The blocks of a pair take neighbouring features of the same rows and slice.
// Of an odd count of tiles, both take the last.
template <typename Tile>
INLINE WorkItem work_item(const Sm90GemmParams& p, int turn) {
    const int member = blockIdx.x & p.paired;
    const int team = blockIdx.x >> p.paired;
    const int teams = gridDim.x >> p.paired;
    const int item = p.split_k ? team + turn * teams : turn;
    const int slice = item % p.slices;
    const int index = p.split_k ? item / p.slices : team + item / p.slices * teams;

    const int columns = (p.feature_tiles + p.paired) >> p.paired;
    const int row_tiles = divide_up(p.end_row - p.first_row, Tile::ROWS);
    if (index >= columns * row_tiles) return {};
    const TilePlace place = place_tile(index, columns, row_tiles, p.band_tiles);
    const int all_stages = p.inputs / Tile::STAGE_INPUTS;
    const int first_stage = all_stages * slice / p.slices;
    const int end_stage = all_stages * (slice + 1) / p.slices;
    const int tile = min((place.features << p.paired) + member, p.feature_tiles - 1);
    return {p.first_tile + tile, p.first_row + place.rows * Tile::ROWS, slice, first_stage, end_stage - first_stage};
}

// Whether the block has the same work as the other of its pair. It then helps to fetch the rows, and stores nothing.
INLINE bool repeats_its_pair(const Sm90GemmParams& p, const WorkItem& work) {
    return p.paired && int(blockIdx.x % 2) != (work.feature_tile - p.first_tile) % 2;
}

struct BoxRows {
    int first;
    int count;
};

// A TMA load needs a row, so a box that lies past the end reads the last. Its sums are never stored.
INLINE BoxRows rows_to_load(const Sm90GemmParams& p, int first_row, int most) {
    const int first = min(first_row, p.end_row - 1);
    return {first, min(p.end_row - first, most)};
}
