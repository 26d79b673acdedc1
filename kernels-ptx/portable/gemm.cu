// The portable GEMM: BF16 activations against BF16, FP8 or NVFP4 weights, which it widens exactly in registers.
//
//   in   tiles        [features / 128, inputs / 64]  PortableTile
//        activations  [rows, inputs]                 bf16
//   out  by epilogue (gemm.cuh); grid.y slices the inputs, for EPILOGUE_PARTIALS only
//
// A block owns 128 features x ROWS rows, its eight warps 4 x 2. Both operands take a stage's inputs in the
// order that gives each lane 16 neighbours, one NVFP4 block. A sum runs over the stages in order, whatever ROWS is.
// Over experts, a table gives each block its rows and their expert (experts.cu).
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/gemm.cuh>
#include <portable/tiles.cuh>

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

template <int FORMAT, int ROWS>
INLINE void gemm(const GemmParams& p) {
    using Tile = PortableTile<FORMAT>;
    constexpr int STAGE_BYTES = Tile::BYTES + ROWS * 128;
    constexpr int STAGES = GEMM_SHARED_BYTES / STAGE_BYTES < 8 ? GEMM_SHARED_BYTES / STAGE_BYTES : 8;
    static_assert(STAGES >= 3 && GEMM_SHARED_BYTES <= PORTABLE_SHARED_LIMIT, "every card holds three stages");

    const int warp = warp_index();
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    // The gates follow the projection that reads the same rows.
    const bool beside = p.epilogue == EPILOGUE_PARTIALS;
    await_inputs(beside);

    int tile = blockIdx.x % p.feature_tiles;
    ExpertTile rows;
    if (p.expert_tiles) {
        rows = p.expert_tiles[blockIdx.x / p.feature_tiles];
        if (rows.end_row == 0) return;
    } else {
        const TilePlace place = place_tile(blockIdx.x, p.feature_tiles, divide_up(p.rows, ROWS), p.band_tiles);
        tile = p.first_tile + place.features;
        rows = {0, place.rows * ROWS, p.rows};
    }
    const int first_row = rows.first_row;
    const int warp_row = warp / 4 * (ROWS / 2);
    const int expert_tile = rows.expert * p.feature_tiles;
    const int all_stages = p.inputs / GEMM_STAGE_INPUTS;
    const int first_stage = all_stages * blockIdx.y / gridDim.y;
    const int stages = all_stages * (blockIdx.y + 1) / gridDim.y - first_stage;

    const byte* const weights = p.tiles + (size_t(expert_tile + tile) * all_stages + first_stage) * Tile::BYTES;
    int sources[ROWS / 32];
#pragma unroll
    for (int round = 0; round < ROWS / 32; round++) {
        const int row = first_row + 32 * round + threadIdx.x / 8;
        sources[round] = row >= rows.end_row ? -1 : p.sources ? p.sources[row] : row;
    }

    const auto fetch = [&](int stage) {
        if (stage < stages) {
            byte* const to = shared_memory() + stage % STAGES * STAGE_BYTES;
#pragma unroll
            for (int round = 0; round < Tile::BYTES; round += GEMM_THREADS * 16) {
                const int at = round + threadIdx.x * 16;
                if (at < Tile::BYTES) copy_async(to + at, weights + stage * Tile::BYTES + at);
            }
#pragma unroll
            for (int round = 0; round < ROWS / 32; round++) {
                const int row = 32 * round + threadIdx.x / 8;
                const int piece = threadIdx.x % 8;
                const size_t from = size_t(max(sources[round], 0)) * p.inputs * 2 + (first_stage + stage) * 128;
                // Odd rows swap their pieces in pairs, since a lane reads two and a load serves two rows.
                copy_async(to + Tile::BYTES + row * 128 + (piece ^ row % 2) * 16, p.activations + from + piece * 16,
                           sources[round] >= 0);
            }
        }
        commit_copies();
    };
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(stage);

    float sums[2][ROWS / 4] = {};
    for (int stage = 0; stage < stages; stage++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(stage + STAGES - 1);
        if (first_row + warp_row >= rows.end_row) continue;

        const byte* const from = shared_memory() + stage % STAGES * STAGE_BYTES;
        uint32_t w[4][8];
        widen_weights<FORMAT>(w, from, warp % 4);
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int n = 0; n < ROWS / 16; n++) {
                const uint4 x =
                    load<uint4>(from + Tile::BYTES + (warp_row + 8 * n + g) * 128 + ((2 * t + half) ^ g % 2) * 16);
#pragma unroll
                for (int step = 0; step < 4; step++) {
                    const int j = step % 2;
                    const int i = 4 * half + step / 2 * 2;
                    const uint32_t a[4] = {w[2 * j][i], w[2 * j + 1][i], w[2 * j][i + 1], w[2 * j + 1][i + 1]};
                    mma_bf16(&sums[j][4 * n], a, step < 2 ? x.x : x.z, step < 2 ? x.y : x.w);
                }
            }
        }
    }

    const int feature = tile * TILE_FEATURES + warp % 4 * 32 + 4 * g;
    const int row = first_row + warp_row + 2 * t;
    if (FORMAT == FORMAT_BF16 && p.bias) {
        activate(sums[0], load<float2>(p.bias + feature), p.gelu);
        activate(sums[1], load<float2>(p.bias + feature + 2), p.gelu);
    }
    if (p.epilogue == EPILOGUE_PARTIALS) store_partials(p, sums, feature, row);
    GemmParams of_expert = p;
    of_expert.feature_scales += expert_tile * TILE_FEATURES;
    store_sums(of_expert, sums, feature, row, rows.end_row);
    outlast_previous(beside);
}

// Two blocks fit an SM of Hopper or of a B200 if their registers do, and then one hides the other's start.
#define GEMM(NAME, FORMAT, ROWS, BLOCKS) \
    KERNEL(gemm_##NAME##_##ROWS, GemmParams, GEMM_THREADS, BLOCKS) { gemm<FORMAT, ROWS>(p); }
#define GEMMS(ROWS)                                     \
    GEMM(bf16, FORMAT_BF16, ROWS, (ROWS < 128 ? 2 : 1)) \
    GEMM(fp8, FORMAT_FP8, ROWS, (ROWS < 96 ? 2 : 1))    \
    GEMM(nvfp4, FORMAT_NVFP4, ROWS, (ROWS < 96 ? 2 : 1))

GEMMS(32)
GEMMS(96)
GEMMS(128)
