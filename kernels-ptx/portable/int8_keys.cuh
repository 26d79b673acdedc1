// Queries and keys in INT8, whose scores the tensor cores make at twice BF16's rate (after SageAttention, Zhang et al.,
// 2025). Each is first given a Hadamard rotation, which keeps their products and spreads an outlier over the whole
// head. Then it has a scale of its own, so its codes depend on no other row. Reference: hunch_core::int8_keys.
#pragma once

#include <portable/common.cuh>

// In shared memory, from one key's scale to the next. No copy is smaller.
constexpr int KEY_SCALE_STRIDE = 16;

// The Walsh-Hadamard transform of a head that LANES neighbouring lanes hold. It leaves the head 16 times as long.
template <int LANES, int PIECES>
INLINE void rotate_head(float (&x)[PIECES][8]) {
    constexpr int VALUES = 8 * PIECES;
    static_assert(LANES * VALUES == ATTENTION_HEAD, "the lanes hold one head");
    const auto value = [&](int i) -> float& { return x[i / 8][i % 8]; };
#pragma unroll
    for (int apart = 1; apart < VALUES; apart *= 2) {
#pragma unroll
        for (int i = 0; i < VALUES; i++) {
            if (i & apart) continue;
            const float first = value(i);
            const float second = value(i + apart);
            value(i) = first + second;
            value(i + apart) = first - second;
        }
    }
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2) {
        const float sign = lane_index() & apart ? -1 : 1;
#pragma unroll
        for (int i = 0; i < VALUES; i++) value(i) = fmaf(value(i), sign, __shfl_xor_sync(ALL_LANES, value(i), apart));
    }
}

// Rotates a head and rounds it. Returns its scale, which is NaN if any value is.
template <int LANES, int PIECES>
INLINE float round_to_int8(float (&x)[PIECES][8], uint2 (&codes)[PIECES]) {
    constexpr float LARGEST_CODE = 127;
    constexpr float ROTATION_GAIN = 16;
    // A small number that is added to this is rounded to the integer in its lowest bits.
    constexpr float ROUNDER = 0x1.8p23f;
    rotate_head<LANES>(x);
    float largest = fabsf(x[0][0]);
#pragma unroll
    for (int i = 1; i < 8 * PIECES; i++) largest = fmaxf(largest, fabsf(x[i / 8][i % 8]));
    largest = max_lanes<LANES>(largest) + 1e-30f;

    const float inverse = LARGEST_CODE * fast_reciprocal(largest);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        const auto code = [&](int i) { return __float_as_uint(fmaf(x[piece][i], inverse, ROUNDER)); };
        const auto pair = [&](int i) { return __byte_perm(code(i), code(i + 1), 0x40); };
        codes[piece] = {__byte_perm(pair(0), pair(2), 0x5410), __byte_perm(pair(4), pair(6), 0x5410)};
    }
    return largest * (1 / (LARGEST_CODE * ROTATION_GAIN));
}

// From the MMAs' integer sums to scores that lack only their query's scale.
template <int TILES>
INLINE void scale_by_keys(float (&score)[TILES][4], const int (&sums)[TILES][4], const byte* key_scales) {
#pragma unroll
    for (int n = 0; n < TILES; n++) {
#pragma unroll
        for (int column = 0; column < 2; column++) {
            const float scale = load<float>(key_scales + (8 * n + lane_index() % 4 * 2 + column) * KEY_SCALE_STRIDE);
            score[n][column] = float(sums[n][column]) * scale;
            score[n][column + 2] = float(sums[n][column + 2]) * scale;
        }
    }
}
