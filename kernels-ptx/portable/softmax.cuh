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

// What the sums of a lane's two queries must be multiplied by, if those of any in the warp must.
struct Shrink {
    bool is_needed;
    float2 by;
};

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

    // Turns scores into weights. Each query's scores are first multiplied by its own positive scale.
    INLINE Shrink weigh(float (&score)[KEYS / 8][4], Visible visible, float2 query_scales) {
        mask(score, visible);
        const float scales[2] = {LOG2_E * query_scales.x, LOG2_E * query_scales.y};
        float tops[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = -INFINITY;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++) top = fmaxf(top, fmaxf(score[n][2 * half], score[n][2 * half + 1]));
            tops[half] = top * scales[half];
        }
        Shrink shrink{bool(__any_sync(ALL_LANES, leaps(tops[0], 0) || leaps(tops[1], 1)))};
        if (shrink.is_needed) shrink.by = {follow(tops[0], 0), follow(tops[1], 1)};
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float& weight = score[i / 2][2 * half + i % 2];
                weight = fast_exp2(fmaf(weight, scales[half], -shift[half]));
                total[half] += weight;
            }
        }
        return shrink;
    }

    // The shift follows a query's largest score only in leaps, so that the sums seldom shrink.
    INLINE bool leaps(float top, int half) const {
        constexpr float LEAP = 8;
        return top > shift[half] + LEAP;
    }

    // Moves a query's shift if it must, given the lane's largest score. Returns what its sums shrink by.
    INLINE float follow(float own_top, int half) {
        // Every query sees the first key of the first tile, so the shift is finite from there on.
        const float top = max_lanes<4>(own_top);
        const float moved = leaps(top, half) ? top : shift[half];
        const float shrink = fast_exp2(shift[half] - moved);
        shift[half] = moved;
        total[half] *= shrink;
        return shrink;
    }

    INLINE float2 inverse_total() const {
        return {fast_reciprocal(sum_lanes<4>(total[0])), fast_reciprocal(sum_lanes<4>(total[1]))};
    }
};

// Brings the sums so far to the latest weights' shift.
template <int TILES>
INLINE void shrink_sums(float (&out)[TILES][4], Shrink shrink) {
    if (!shrink.is_needed) return;
#pragma unroll
    for (int i = 0; i < 4 * TILES; i++) out[i / 4][i % 4] *= i / 2 % 2 ? shrink.by.y : shrink.by.x;
}
