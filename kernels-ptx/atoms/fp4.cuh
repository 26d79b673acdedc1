// FP32 to E2M1: Blackwell's instruction, and its twin for other cards.
#pragma once

#include <atoms/kernel.cuh>

// Nearest, ties to the even code, saturating at 6; NaN becomes +6. `low` fills the low nibble.
INLINE uint32_t pack_e2m1(float low, float high) {
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000
    uint32_t pair;
    asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %2; cvt.u32.u8 %0, pair; }"
        : "=r"(pair)
        : "f"(high), "f"(low));
    return pair;
#else
    const auto code = [](float x) -> uint32_t {
        const float a = fabsf(x);
        if (a != a) return 7;
        return (a > 0.25f) + (a >= 0.75f) + (a > 1.25f) + (a >= 1.75f) + (a > 2.5f) + (a >= 3.5f) + (a > 5) +
               (__float_as_uint(x) >> 31) * 8;
    };
    return code(low) | code(high) << 4;
#endif
}
