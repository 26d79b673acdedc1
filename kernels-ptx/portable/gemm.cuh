// What every GEMM shares: the order of the features, the order of the work and the epilogue.
//
// Weights are operand A. In a tile of 128 features, row g + 8h of MMA j in warp w is feature
// 32w + 4g + 2j + h, so a lane ends up with neighbouring features and stores them together.
// Gate and up projections alternate feature by feature.
#pragma once

#include <portable/common.cuh>

// A GEMM that needs nothing of the kernel before it runs `beside` it, on whatever SMs that leaves free. That kernel
// let it start only once its own inputs were there.
INLINE void await_inputs(bool beside) {
    if (beside) {
        let_next_kernel_start();
    } else {
        await_previous_kernel();
    }
}

// Only the last block stays, so that the others make room.
INLINE void outlast_previous(bool beside) {
    if (beside && blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1) await_previous_kernel();
}

struct TilePlace {
    int features;
    int rows;
};

// Blocks that run together share a weight tile, and a band's activations stay in L2 while the weights go by.
INLINE TilePlace place_tile(int index, int feature_tiles, int row_tiles, int band_tiles) {
    const int band = index / (band_tiles * feature_tiles);
    const int inside = index % (band_tiles * feature_tiles);
    const int height = min(band_tiles, row_tiles - band * band_tiles);
    return {inside / height, band * band_tiles + inside % height};
}

// For an MMA's sums, given the biases of its two features.
template <int SUMS>
INLINE void activate(const Activation& activation, float (&sums)[SUMS], float2 bias) {
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = fmaf(sums[i], activation.gain, i / 2 % 2 == 0 ? bias.x : bias.y);
    if (!activation.gelu) return;
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = gelu_tanh(sums[i]);
}

// A lane's 2 MMAS neighbouring BF16 values.
template <int MMAS>
struct alignas(4 * MMAS) Pairs {
    uint32_t pair[MMAS];
};

template <int EPILOGUE, int MMAS, int SUMS>
INLINE void store_sums_as(const GemmParams& p, const float (&sums)[MMAS][SUMS], int feature, int first_row,
                          int end_row) {
    // A batch's loads all go out before its first store, which the compiler could not move them past.
    constexpr int ROWS = SUMS / 2;
    constexpr int BATCH = ROWS % 16 == 0 ? 16 : ROWS % 12 == 0 ? 12 : 4;
    byte* const out =
        p.out + (size_t(first_row) * p.out_stride + (EPILOGUE == EPILOGUE_GATED ? feature / 2 : feature)) * 2;
    const int rows = end_row - first_row;
    const int scaled_rows = p.row_scales ? rows : 0;
    const float* const row_scales = p.row_scales + first_row;
    const uint32_t row_bytes = p.out_stride * 2;
    float2 feature_scale[MMAS];
#pragma unroll
    for (int j = 0; j < MMAS; j++) feature_scale[j] = load<float2>(p.feature_scales + feature + 2 * j);

#pragma unroll
    for (int batch = 0; batch < ROWS; batch += BATCH) {
        float row_scale[BATCH];
        Pairs<MMAS> before[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int row = (batch + b) / 2 * 8 + b % 2;
            row_scale[b] = row < scaled_rows ? row_scales[row] : 1;
            before[b] = {};
            if (EPILOGUE == EPILOGUE_ADD && row < rows) before[b] = load<Pairs<MMAS>>(out + size_t(row) * row_bytes);
        }
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int row = (batch + b) / 2 * 8 + b % 2;
            const int sum = (batch + b) / 2 * 4 + b % 2;
            byte* const to = out + size_t(row) * row_bytes;
            float2 y[MMAS];
            Pairs<MMAS> packed;
#pragma unroll
            for (int j = 0; j < MMAS; j++) {
                y[j].x = sums[j][sum] * feature_scale[j].x * row_scale[b];
                y[j].y = sums[j][sum + 2] * feature_scale[j].y * row_scale[b];
                if (EPILOGUE == EPILOGUE_ADD) {
                    y[j].x += low_bf16(before[b].pair[j]);
                    y[j].y += high_bf16(before[b].pair[j]);
                }
                if (EPILOGUE == EPILOGUE_GATED) y[j].x = silu(y[j].x) * y[j].y;
                packed.pair[j] = pack_bf16(y[j].x, y[j].y);
            }
            if (EPILOGUE == EPILOGUE_GATED) {
                const uint32_t pair = pack_bf16(y[0].x, y[MMAS - 1].x);
                if (row < rows && MMAS == 2) store(to, pair);
                if (row < rows && MMAS == 1) store(to, bf16(pair));
            } else if (row < rows) {
                store(to, packed);
            }
        }
    }
}

// `feature` and `first_row` are those of the lane's first sum. Rows from `end_row` on are not stored.
template <int MMAS, int SUMS>
INLINE void store_sums(const GemmParams& p, const float (&sums)[MMAS][SUMS], int feature, int first_row, int end_row) {
    if (p.epilogue == EPILOGUE_STORE) store_sums_as<EPILOGUE_STORE>(p, sums, feature, first_row, end_row);
    if (p.epilogue == EPILOGUE_GATED) store_sums_as<EPILOGUE_GATED>(p, sums, feature, first_row, end_row);
    if (p.epilogue == EPILOGUE_ADD) store_sums_as<EPILOGUE_ADD>(p, sums, feature, first_row, end_row);
}
