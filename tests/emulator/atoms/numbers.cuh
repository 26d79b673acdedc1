// Twin of kernels-ptx/atoms/numbers.cuh.
#pragma once

#include <atoms/kernel.cuh>

namespace twin {

inline uint32_t to_bf16(float x) {
    const uint32_t bits = __float_as_uint(x);
    return isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float from_bf16(uint32_t bits) { return __uint_as_float(bits << 16); }

inline uint32_t to_e4m3(float x) {
    if (isnan(x)) return 0x7F;
    const float magnitude = fminf(fabsf(x), 448);
    const int exponent = max(ilogbf(magnitude), -6);
    return uint32_t((exponent + 6) * 8 + nearbyintf(ldexpf(magnitude, 3 - exponent))) | (signbit(x) ? 0x80 : 0);
}

inline float from_e4m3(uint32_t code) {
    const int exponent = code >> 3 & 15, mantissa = code & 7;
    const float magnitude = exponent == 0 ? ldexpf(mantissa, -9) : ldexpf(8 + mantissa, exponent - 10);
    return (code & 0x7F) == 0x7F ? NAN : code & 0x80 ? -magnitude : magnitude;
}

}  // namespace twin

inline uint32_t pack_bf16(float low, float high) { return twin::to_bf16(low) | twin::to_bf16(high) << 16; }
inline uint32_t pack_e4m3(float low, float high) { return twin::to_e4m3(low) | twin::to_e4m3(high) << 8; }

inline uint32_t multiply_bf16(uint32_t a, uint32_t b) {
    return pack_bf16(twin::from_bf16(a) * twin::from_bf16(b), twin::from_bf16(a >> 16) * twin::from_bf16(b >> 16));
}

inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
