// The portable GEMM: BF16 activations against BF16, FP8 or NVFP4 weights, which it widens exactly in registers.
//
//   in   tiles        [features / 128, inputs / 64]  PortableTile
//        activations  [rows, inputs]                 bf16
//   out  by epilogue (gemm.cuh); grid.y slices the inputs, for EPILOGUE_PARTIALS only
//
// A block owns TILES x 128 features x ROWS rows, and a warp 32 of the features: with one tile for half of the rows, and
// with two for all of them, which halves the widening for each MMA. Both operands take a stage's inputs in the order
// that gives each lane 16 neighbours, one NVFP4 block. A sum runs over the stages in order, whatever the block's shape.
// Over experts, a table gives each block its rows and their expert (experts.cu).
#include <portable/gemm.cuh>
#include <portable/gemm_ring.cuh>

// FP32, as [slice, feature, row].
template <int SUMS>
INLINE void store_partials(const GemmParams& p, const float (&sums)[2][SUMS], int feature, int first_row) {
#pragma unroll
    for (int f = 0; f < 4; f++) {
        const float scale = p.feature_scales[feature + f];
        float* const to = reinterpret_cast<float*>(p.out) + (blockIdx.y * p.out_stride + feature + f) * p.rows;
#pragma unroll
        for (int i = 0; i < SUMS / 2; i++) {
            const int row = first_row + i / 2 * 8 + i % 2;
            if (row < p.rows) to[row] = sums[f / 2][i / 2 * 4 + f % 2 * 2 + i % 2] * scale;
        }
    }
}

// `feature` and `first_row` are those of the lane's first sum.
template <int FORMAT, int SUMS>
INLINE void finish(GemmParams p, float (&sums)[2][SUMS], int expert_tile, int feature, int first_row, int end_row) {
    if (FORMAT == FORMAT_BF16 && p.bias) {
        activate(sums[0], load<float2>(p.bias + feature), p.gelu);
        activate(sums[1], load<float2>(p.bias + feature + 2), p.gelu);
    }
    if (p.epilogue == EPILOGUE_PARTIALS) store_partials(p, sums, feature, first_row);
    p.feature_scales += expert_tile * TILE_FEATURES;
    store_sums(p, sums, feature, first_row, end_row);
}

template <int FORMAT, int TILES, int ROWS>
INLINE void gemm(const GemmParams& p) {
    constexpr int WARP_ROWS = ROWS / 2 * TILES;
    const int quarter = warp_index() % 4;
    const int group = warp_index() / 4;
    // The gates follow the projection that reads the same rows.
    const bool beside = p.epilogue == EPILOGUE_PARTIALS;
    await_inputs(beside);

    const int columns = p.feature_tiles / TILES;
    int column = blockIdx.x % columns;
    ExpertTile span;
    if (p.expert_tiles) {
        span = p.expert_tiles[blockIdx.x / columns];
        if (span.end_row == 0) return;
    } else {
        const TilePlace place = place_tile(blockIdx.x, columns, divide_up(p.rows, ROWS), p.band_tiles);
        column = place.features;
        span = {0, place.rows * ROWS, p.rows};
    }
    const int tile = p.first_tile + column * TILES + group % TILES;
    const int warp_row = group / TILES * WARP_ROWS;
    const int expert_tile = span.expert * p.feature_tiles;
    const int all_stages = p.inputs / GEMM_STAGE_INPUTS;
    const int first_stage = all_stages * blockIdx.y / gridDim.y;
    const int stages = all_stages * (blockIdx.y + 1) / gridDim.y - first_stage;
    const byte* const weights =
        p.tiles + (size_t(expert_tile + tile) * all_stages + first_stage) * PortableTile<FORMAT>::BYTES;

    const StoredHalf<FORMAT> first(weights, quarter, 0);
    StoredHalf<FORMAT> second(weights, quarter, 1);
    GemmRing<FORMAT, TILES, ROWS> ring(p, weights, span, first_stage, stages);
    float sums[2][WARP_ROWS / 2] = {};
    if (span.first_row + warp_row >= span.end_row) {
        // A warp with no rows only helps to fetch.
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            ring.advance();
            ring.fetch();
        }
    } else {
        WideHalf wide_first = first.widened();
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            ring.advance();
            const WideHalf wide_second = second.widened();
            ring.multiply(sums, wide_first, warp_row, 0);
            ring.fetch();
            wide_first = ring.next_weights(quarter, 0).widened();
            ring.multiply(sums, wide_second, warp_row, 1);
            second = ring.next_weights(quarter, 1);
        }
    }
    await_copies<0>();

    const int feature = tile * TILE_FEATURES + quarter * 32 + lane_index() / 4 * 4;
    const int row = span.first_row + warp_row + lane_index() % 4 * 2;
    finish<FORMAT>(p, sums, expert_tile, feature, row, span.end_row);
    outlast_previous(beside);
}

// Two blocks fit the shared memory of Hopper and of a B200, and then one hides the other's start. At 96 rows their
// registers only just fit too, and on a B200 only in BF16.
#if __CUDA_ARCH__ == 900
#define BLOCKS_OF_96_ROWS(FORMAT) 2
#elif __CUDA_ARCH__ == 1000
#define BLOCKS_OF_96_ROWS(FORMAT) (FORMAT == FORMAT_BF16 ? 2 : 1)
#else
#define BLOCKS_OF_96_ROWS(FORMAT) 1
#endif

#define GEMM(NAME, FORMAT, FEATURES, ROWS, BLOCKS)                                \
    KERNEL(gemm_##NAME##_##FEATURES##x##ROWS, GemmParams, GEMM_THREADS, BLOCKS) { \
        gemm<FORMAT, FEATURES / TILE_FEATURES, ROWS>(p);                          \
    }
#define GEMMS(NAME, FORMAT)                                \
    GEMM(NAME, FORMAT, 128, 32, 2)                         \
    GEMM(NAME, FORMAT, 128, 96, BLOCKS_OF_96_ROWS(FORMAT)) \
    GEMM(NAME, FORMAT, 128, 128, 1)

GEMMS(bf16, FORMAT_BF16)
GEMMS(fp8, FORMAT_FP8)
GEMMS(nvfp4, FORMAT_NVFP4)
// Three stages of two tiles in BF16 would not fit.
GEMM(fp8, FORMAT_FP8, 256, 128, 1)
GEMM(nvfp4, FORMAT_NVFP4, 256, 128, 1)
