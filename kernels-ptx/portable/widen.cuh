// E4M3 and E2M1 codes as wider floats, by moving their bits into the wider format's fields.
//
// Subnormals come out right, since the multiplications keep them. NaN comes out as 480.
#pragma once

#include <atoms/numbers.cuh>

INLINE float from_e4m3(uint32_t code) { return __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * 0x1p120f; }
INLINE float from_e2m1(uint32_t code) { return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f; }

// 2^exponent in both halves of a BF16 pair.
INLINE uint32_t power_of_two_pair(int exponent) { return (127 + exponent) * 0x00800080u; }

// Bytes `low` and `high` of `codes`. Each brings its sign along, so one shift puts both sign and magnitude in place.
INLINE uint32_t widen_e4m3_pair(uint32_t codes, int low, int high) {
    return multiply_bf16(extend_bytes(codes, low, high) << 4 & 0x87F087F0, power_of_two_pair(120));
}

// Byte `index` of `scales` in both halves.
INLINE uint32_t widen_scale(uint32_t scales, int index) { return widen_e4m3_pair(scales, index, index); }

// Nibbles `index` and `index + 4` of `codes`, 2^126 too small.
INLINE uint32_t spread_e2m1_pair(uint32_t codes, int index) {
    codes <<= 12 - 4 * index;
    return (codes & 0x80008000) | (codes & 0x70007000) >> 6;
}
