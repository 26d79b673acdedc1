// The online softmax of attention (Milakov and Gimelshein, 2018), over scores as an MMA leaves them.
#pragma once

#include <portable/common.cuh>

// Which of a tile's keys may be seen.
struct alignas(8) Visible {
    // From the tile's first key to the last of its run that the block needs; zero after the last tile.
    int keys;
    // Under a causal mask, the first key's row, counted as the queries' are; else so low that it hides nothing.
    int first_key;
};
constexpr int NOT_CAUSAL = -(1 << 30);

// The running softmax of a lane's two queries, in powers of two.
template <int KEYS>
struct Softmax {
    // Their rows among those that the pass computes of their segment.
    int own_row[2];
    float shift[2] = {-INFINITY, -INFINITY};
    float total[2] = {};

    INLINE void mask(float (&score)[KEYS / 8][4], Visible visible) const {
        if (visible.keys >= KEYS && visible.first_key + KEYS <= own_row[0]) return;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int seen = min(visible.keys, own_row[half] + 1 - visible.first_key) - lane_index() % 4 * 2;
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                if (i / 2 * 8 + i % 2 >= seen) score[i / 2][2 * half + i % 2] = -INFINITY;
            }
        }
    }

    // Turns scores into weights, and returns what the sums so far must shrink by. They seldom must, since the shift
    // follows the largest score only in leaps. Each query's scores are first multiplied by its own positive scale.
    INLINE float2 weigh(float (&score)[KEYS / 8][4], Visible visible, float2 scales) {
        constexpr float LEAP = 8;
        mask(score, visible);
        float shrink[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float scale = LOG2_E * (half == 0 ? scales.x : scales.y);
            float top = -INFINITY;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++) top = fmaxf(top, fmaxf(score[n][2 * half], score[n][2 * half + 1]));
            // Every query sees the first key of the first tile, so the shift is finite from there on.
            top = max_lanes<4>(top) * scale;
            top = top > shift[half] + LEAP ? top : shift[half];
            shrink[half] = fast_exp2(shift[half] - top);
            shift[half] = top;
            total[half] *= shrink[half];
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float& weight = score[i / 2][2 * half + i % 2];
                weight = fast_exp2(fmaf(weight, scale, -top));
                total[half] += weight;
            }
        }
        return {shrink[0], shrink[1]};
    }

    INLINE float2 inverse_total() const {
        return {fast_reciprocal(sum_lanes<4>(total[0])), fast_reciprocal(sum_lanes<4>(total[1]))};
    }
};

// Brings the sums so far to the latest weights' shift.
template <int TILES>
INLINE void shrink_sums(float (&out)[TILES][4], float2 shrink) {
    if (!__any_sync(ALL_LANES, shrink.x != 1 || shrink.y != 1)) return;
#pragma unroll
    for (int i = 0; i < 4 * TILES; i++) out[i / 4][i % 4] *= i / 2 % 2 ? shrink.y : shrink.x;
}
