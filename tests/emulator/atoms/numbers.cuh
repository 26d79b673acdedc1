// Twin of kernels-ptx/atoms/numbers.cuh.
#pragma once

#include <atoms/kernel.cuh>

namespace twin {

inline uint32_t to_bf16(float x) {
    const uint32_t bits = __float_as_uint(x);
    return isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float from_bf16(uint32_t bits) { return __uint_as_float(bits << 16); }

// For values in FP16's range.
inline uint32_t to_f16(float x) {
    if (isnan(x)) return 0x7FFF;
    const int exponent = max(ilogbf(x), -14);
    return uint32_t((exponent + 14) * 1024 + nearbyintf(ldexpf(fabsf(x), 10 - exponent))) | (signbit(x) ? 0x8000 : 0);
}

inline float from_f16(uint32_t bits) {
    return (bits & 0x7C00) == 0x7C00 ? NAN : __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112f;
}

inline uint32_t to_e4m3(float x) {
    if (isnan(x)) return 0x7F;
    const float magnitude = fminf(fabsf(x), 448);
    const int exponent = max(ilogbf(magnitude), -6);
    return uint32_t((exponent + 6) * 8 + nearbyintf(ldexpf(magnitude, 3 - exponent))) | (signbit(x) ? 0x80 : 0);
}

inline float from_e4m3(uint32_t code) {
    const int exponent = code >> 3 & 15;
    const int mantissa = code & 7;
    const float magnitude = exponent == 0 ? ldexpf(mantissa, -9) : ldexpf(8 + mantissa, exponent - 10);
    return (code & 0x7F) == 0x7F ? NAN : code & 0x80 ? -magnitude : magnitude;
}

}  // namespace twin

inline uint32_t pack_bf16(float low, float high) { return twin::to_bf16(low) | twin::to_bf16(high) << 16; }
inline uint32_t pack_f16(float low, float high) { return twin::to_f16(low) | twin::to_f16(high) << 16; }
inline uint32_t pack_e4m3(float low, float high) { return twin::to_e4m3(low) | twin::to_e4m3(high) << 8; }

inline float2 unpack_f16(uint32_t pair) { return {twin::from_f16(pair), twin::from_f16(pair >> 16)}; }

inline uint32_t add_f16(uint32_t a, uint32_t b) {
    return pack_f16(unpack_f16(a).x + unpack_f16(b).x, unpack_f16(a).y + unpack_f16(b).y);
}

inline uint32_t multiply_bf16(uint32_t a, uint32_t b) {
    return pack_bf16(twin::from_bf16(a) * twin::from_bf16(b), twin::from_bf16(a >> 16) * twin::from_bf16(b >> 16));
}

inline uint32_t larger_bf16(uint32_t a, uint32_t b) {
    return (max(a & 0x7FFF, b & 0x7FFF) | max(a & 0x7FFF0000, b & 0x7FFF0000)) ^ ((a ^ b) & 0x80008000);
}

inline uint32_t look_up_bytes(uint2 table, uint32_t indices) {
    if (indices & 0x8888) machine::fault("an index past a table of bytes");
    return __byte_perm(table.x, table.y, indices);
}

inline uint32_t extend_bytes(uint32_t word, int low, int high) {
    const auto extended = [&](int index) { return uint32_t(uint16_t(int8_t(word >> 8 * index))); };
    return extended(low) | extended(high) << 16;
}

inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_tanh(float x) { return tanhf(x); }

inline uint32_t repeat_half(uint32_t pair, int half) { return (pair >> 16 * half & 0xFFFF) * 0x10001; }
