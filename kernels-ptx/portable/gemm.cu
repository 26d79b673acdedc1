// The portable GEMM: BF16 activations against BF16, FP8 or NVFP4 weights, which it widens exactly in registers.
//
//   in   tiles        [features / 128, inputs / 64]  PortableTile
//        activations  [rows, inputs]                 bf16
//   out  by epilogue (gemm.cuh); grid.y slices the inputs, for EPILOGUE_PARTIALS only
//
// A block owns TILES x 128 features x ROWS rows. A warp has 32 of the features for all of the rows, and so each weight
// is widened once. Both operands take a stage's inputs in the order that gives each lane 16 neighbours, one NVFP4
// block. A sum runs over the stages in order, whatever the block's shape. Over experts, where TILES is 1, a table
// gives each block its rows and their expert (experts.cu).
#include <atoms/mma.cuh>
#include <portable/gemm.cuh>
#include <portable/gemm_ring.cuh>

// A last tile with no more rows than this has a shorter loop.
constexpr int FEW_ROWS = 32;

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
    if (FORMAT == FORMAT_BF16 && p.activation.bias) {
        activate(p.activation, sums[0], load<float2>(p.activation.bias + feature));
        activate(p.activation, sums[1], load<float2>(p.activation.bias + feature + 2));
    }
    if (p.epilogue == EPILOGUE_PARTIALS) {
        store_partials(p, sums, feature, first_row);
        return;
    }
    p.feature_scales += expert_tile * TILE_FEATURES;
    store_sums(p, sums, feature, first_row, end_row);
}

// A piece is eight rows of half a stage. So many are multiplied together, so that each operand A serves several MMAs
// running. The card is at its power limit, and that spares it reads of registers. On Blackwell, four would spill.
#if __CUDA_ARCH__ >= 1000
constexpr int RUN_PIECES = 2;
#else
constexpr int RUN_PIECES = 4;
#endif

// Adds half a stage to the sums of the rows from `first_row` on.
template <int SUMS>
INLINE void multiply_run(float (&sums)[2][SUMS], const WideHalf& weights, const uint4 (&run)[RUN_PIECES],
                         int first_row) {
#pragma unroll
    for (int step = 0; step < 2; step++) {
#pragma unroll
        for (int mma = 0; mma < 2; mma++) {
#pragma unroll
            for (int turn = 0; turn < RUN_PIECES; turn++) {
                // There and back again.
                const int piece = mma == 0 ? turn : RUN_PIECES - 1 - turn;
                const uint4 x = run[piece];
                const uint2 b = step == 0 ? uint2{x.x, x.y} : uint2{x.z, x.w};
                mma_bf16(&sums[mma][first_row / 2 + 4 * piece], weights.a[step][mma], b.x, b.y);
            }
        }
    }
}

// The main loop, over the tile's first ROWS rows. Each run is read during the MMAs of the one before, and so are the
// weights of each half of a stage. So the block's barrier comes before a stage's last MMAs, which hide the wait for the
// next stage's first operands.
template <int ROWS, int SUMS, typename Ring>
INLINE void sum_stages(float (&sums)[2][SUMS], Ring& ring, int stages) {
    constexpr int HALF_PIECES = ROWS / 8;
    static_assert(HALF_PIECES % RUN_PIECES == 0, "a run lies in one half of a stage");

    ring.advance();
    auto stored = ring.read_first_half();
    uint4 next[RUN_PIECES];
#pragma unroll
    for (int piece = 0; piece < RUN_PIECES; piece++) next[piece] = ring.read_rows(8 * piece, 0);

    // With both of two slots in one turn, their addresses are constants.
    [[maybe_unused]] constexpr int TURN_STAGES = Ring::SLOTS == 2 && ROWS > FEW_ROWS ? 2 : 1;
#pragma unroll TURN_STAGES
    for (int stage = 0; stage < stages; stage++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const WideHalf weights = stored.widened();
#pragma unroll
            for (int first = 0; first < HALF_PIECES; first += RUN_PIECES) {
                const bool is_last = first + RUN_PIECES == HALF_PIECES;
                const int next_half = is_last ? 1 - half : half;
                if (half == 0 && first == 0) ring.fetch();
                if (half == 0 && is_last) ring.read_second_half(stored);
                if (half == 1 && is_last) {
                    ring.advance();
                    stored = ring.read_first_half();
                }
                uint4 run[RUN_PIECES];
#pragma unroll
                for (int piece = 0; piece < RUN_PIECES; piece++) {
                    run[piece] = next[piece];
                    next[piece] = ring.read_rows((first + RUN_PIECES + piece) % HALF_PIECES * 8, next_half);
                }
                multiply_run(sums, weights, run, 8 * first);
            }
            // It keeps the assembler from mixing the halves, which takes more registers.
            __syncwarp();
        }
    }
}

// What a warp multiplies: some rows, and a tile of their expert's features.
struct WarpWork {
    ExpertTile span;
    int tile;
};

template <int TILES, int ROWS>
INLINE WarpWork warp_work(const GemmParams& p) {
    const int block = blockIdx.x;
    const int columns = p.feature_tiles / TILES;
    const auto tile_in = [&](int column) { return p.first_tile + column * TILES + warp_index() / 4 % TILES; };
    if (TILES == 1 && p.expert_tiles) return {p.expert_tiles[block / columns], tile_in(block % columns)};
    const TilePlace place = place_tile(block, columns, divide_up(p.rows, ROWS), p.band_tiles);
    return {{0, place.rows * ROWS, p.rows}, tile_in(place.features)};
}

template <int FORMAT, int TILES, int ROWS>
INLINE void sum_tile(const GemmParams& p, WarpWork work, float (&sums)[2][ROWS / 2]) {
    const int all_stages = p.inputs / GEMM_STAGE_INPUTS;
    const int first_stage = all_stages * blockIdx.y / gridDim.y;
    const int stages = all_stages * (blockIdx.y + 1) / gridDim.y - first_stage;
    const size_t tile = work.span.expert * p.feature_tiles + work.tile;
    const byte* const weights = p.tiles + (tile * all_stages + first_stage) * PortableTile<FORMAT>::BYTES;

    GemmRing<FORMAT, TILES, ROWS> ring(p, weights, work.span, first_stage, stages);
    if (ROWS > FEW_ROWS && work.span.end_row - work.span.first_row <= FEW_ROWS) {
        sum_stages<FEW_ROWS>(sums, ring, stages);
    } else {
        sum_stages<ROWS>(sums, ring, stages);
    }
    await_copies<0>();
}

template <int FORMAT, int TILES, int ROWS>
INLINE void gemm(const GemmParams& p) {
    // The gates follow the projection that reads the same rows.
    const bool beside = p.epilogue == EPILOGUE_PARTIALS;
    await_inputs(beside);

    const WarpWork work = warp_work<TILES, ROWS>(p);
    if (work.span.end_row == 0) return;
    float sums[2][ROWS / 2] = {};
    sum_tile<FORMAT, TILES, ROWS>(p, work, sums);

    const int feature = work.tile * TILE_FEATURES + threadIdx.x % GEMM_TILE_THREADS / 4 * 4;
    const int first_row = work.span.first_row + lane_index() % 4 * 2;
    finish<FORMAT>(p, sums, work.span.expert * p.feature_tiles, feature, first_row, work.span.end_row);
    outlast_previous(beside);
}

#define GEMM(NAME, FORMAT, FEATURES, ROWS)                                                                   \
    KERNEL(gemm_##NAME##_##FEATURES##x##ROWS, GemmParams, FEATURES / TILE_FEATURES * GEMM_TILE_THREADS, 1) { \
        gemm<FORMAT, FEATURES / TILE_FEATURES, ROWS>(p);                                                     \
    }
#define GEMMS(NAME, FORMAT)     \
    GEMM(NAME, FORMAT, 128, 32) \
    GEMM(NAME, FORMAT, 128, 96) \
    GEMM(NAME, FORMAT, 128, 128)

GEMMS(bf16, FORMAT_BF16)
GEMMS(fp8, FORMAT_FP8)
GEMMS(nvfp4, FORMAT_NVFP4)
// Three stages of two tiles in BF16 would not fit.
GEMM(fp8, FORMAT_FP8, 256, 128)
GEMM(nvfp4, FORMAT_NVFP4, 256, 128)
