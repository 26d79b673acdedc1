// The joint head's projections of options and fields, which are few rows and stay in FP32.
//
//   in   tiles  [features / 128, inputs / 64]  PortableTile, bf16
//        in     [rows, inputs]                 f32, multiplied as the sum of two bf16 terms
//   out         [rows, 32 grid.x]              by `finish`
//
// A block owns 32 features x 16 rows, so that a small matrix still keeps many SMs loading. Its warps take the stages
// in turn, and their sums are added in order: a row's bits do not depend on its neighbours.
#include <atoms/mma.cuh>
#include <portable/tiles.cuh>

using Tile = PortableTile<FORMAT_BF16>;
constexpr int FEATURES = JOINT_LINEAR_FEATURES;
constexpr int ROWS = JOINT_LINEAR_ROWS;
static_assert(JOINT_LINEAR_SHARED_BYTES == ITEM_WARPS * ROWS * FEATURES * 4 && ITEM_WARPS * 64 == ROWS * FEATURES,
              "each warp leaves a tile of sums, and each thread finishes two");

KERNEL(joint_linear, JointLinearParams, ITEM_WARPS * 32, 2) {
    const int warp = warp_index();
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    const int first_feature = blockIdx.x * FEATURES;
    const int first_row = blockIdx.y * ROWS;
    const int stages = p.inputs / GEMM_STAGE_INPUTS;
    const byte* const tiles = p.tiles + size_t(first_feature / TILE_FEATURES) * stages * Tile::BYTES;
    WideHalf weights[2] = {};
    const auto load_weights = [&](int stage) {
        const int quarter = first_feature / FEATURES % 4;
        weights[0] = StoredHalf<FORMAT_BF16>(tiles + stage * Tile::BYTES, quarter, 0).widened();
        weights[1] = StoredHalf<FORMAT_BF16>(tiles + stage * Tile::BYTES, quarter, 1).widened();
    };
    if (warp < stages) load_weights(warp);
    await_previous_kernel();

    float sums[ROWS / 8][2][4] = {};
#pragma unroll 1
    for (int stage = warp; stage < stages; stage += ITEM_WARPS) {
        if (stage > warp) load_weights(stage);
#pragma unroll
        for (int n = 0; n < ROWS / 8; n++) {
            const int row = min(first_row + 8 * n + g, p.rows - 1);
#pragma unroll
            for (int step = 0; step < 4; step++) {
                const float4 x = load<float4>(p.in + row * p.inputs + stage * GEMM_STAGE_INPUTS + 16 * t + 4 * step);
                const uint32_t b0 = pack_bf16(x.x, x.y);
                const uint32_t b1 = pack_bf16(x.z, x.w);
                const uint32_t rest0 = pack_bf16(x.x - low_bf16(b0), x.y - high_bf16(b0));
                const uint32_t rest1 = pack_bf16(x.z - low_bf16(b1), x.w - high_bf16(b1));
#pragma unroll
                for (int j = 0; j < 2; j++) {
                    const auto& a = weights[step / 2].a[step % 2][j];
                    mma_bf16(sums[n][j], a, b0, b1);
                    mma_bf16(sums[n][j], a, rest0, rest1);
                }
            }
        }
    }

    // [warp, row, feature]
    float* const parts = reinterpret_cast<float*>(shared_memory());
#pragma unroll
    for (int r = 0; r < ROWS / 4; r++) {
        const int n = r / 2;
        const int c = r % 2;
        store(parts + (warp * ROWS + 8 * n + 2 * t + c) * FEATURES + 4 * g,
              float4{sums[n][0][c], sums[n][0][2 + c], sums[n][1][c], sums[n][1][2 + c]});
    }
    __syncthreads();

    const int row = first_row + 2 * threadIdx.x / FEATURES;
    const int inside = 2 * threadIdx.x % FEATURES;
    if (row >= p.rows) return;
    const int width = gridDim.x * FEATURES;
    const int column = first_feature + inside;
    const int at = row * width + column;
    float2 y = {0, 0};
    const auto add = [&](const float* from) {
        const float2 term = load<float2>(from);
        y.x += term.x;
        y.y += term.y;
    };
#pragma unroll
    for (int part = 0; part < ITEM_WARPS; part++) add(parts + part * ROWS * FEATURES + 2 * threadIdx.x);
    if (p.bias) add(p.bias + column);
    if (p.table) add(p.table + p.table_rows[row] * width + column);

    float* const out = reinterpret_cast<float*>(p.out) + at;
    if (p.finish == JOINT_ADD) add(out);
    if (p.finish == JOINT_GELU) y = {gelu(y.x), gelu(y.y)};
    if (p.finish == JOINT_BF16) {
        store(p.out + 2 * at, pack_bf16(y.x, y.y));
    } else {
        store(out, y);
    }
}
