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

// Where an E2M1 code's sign and magnitude lie in both halves of a BF16 pair, which is then 2^126 too small.
constexpr uint32_t E2M1_FIELDS = 0x81C081C0;

// Scatters the bits of eight codes for `gather_e2m1_pair`. Even codes go to the low half, and odd ones to the high. In
// each, three lie as their fields do, 0, 3 and 6 bits lower, and the last takes the bits that are left.
INLINE uint32_t scatter_e2m1(uint32_t codes) {
    uint32_t scattered = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
        const uint32_t sign = codes >> (4 * k + 3) & 1;
        const uint32_t size = codes >> 4 * k & 7;
        const uint32_t in_fields = (sign << 15 | size << 6) >> k / 2 * 3;
        const uint32_t in_the_rest = size % 4 << 13 | sign << 11 | size / 4 << 10;
        scattered |= (k < 6 ? in_fields : in_the_rest) << k % 2 * 16;
    }
    return scattered;
}

// Codes 2 index and 2 index + 1, in their fields.
INLINE uint32_t gather_e2m1_pair(uint32_t scattered, int index) {
    // One multiplication makes three shifts, of which no two bits meet.
    constexpr uint32_t SHIFTS = 1 << 3 | 1 << 8 | 1 << 14;
    return (index < 3 ? scattered << 3 * index : (scattered >> 10 & 0x001B001B) * SHIFTS) & E2M1_FIELDS;
}
