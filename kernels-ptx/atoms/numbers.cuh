// Conversions and approximate functions. Pairs are packed with the first value in the low bits.
#pragma once

#include <atoms/kernel.cuh>

INLINE uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE uint32_t pack_f16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE float2 unpack_f16(uint32_t pair) {
    float2 x;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(x.x), "=f"(x.y)
        : "r"(pair));
    return x;
}

INLINE uint32_t add_f16(uint32_t a, uint32_t b) {
    uint32_t pair;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

// Saturates at 448 and keeps NaN. Ampere lacks it, and computes only in `exact`, which quantizes no activation.
INLINE uint32_t pack_e4m3(float low, float high) {
    uint16_t pair = 0;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#else
    __trap();
#endif
    return pair;
}

// Keeps subnormals.
INLINE uint32_t multiply_bf16(uint32_t a, uint32_t b) {
    uint32_t pair;
#if __CUDA_ARCH__ >= 900
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
#else
    // Adding -0 changes no product, not even a zero's sign.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(0x80008000));
#endif
    return pair;
}

// One half of a pair in both places. It takes no instruction where the result is multiplied.
INLINE uint32_t repeat_half(uint32_t pair, int half) {
    const uint16_t value = pair >> 16 * half;
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(value));
    return pair;
}

// In each half, the larger magnitude, with either sign. NaN wins.
INLINE uint32_t larger_bf16(uint32_t a, uint32_t b) {
    uint32_t pair;
#if __CUDA_ARCH__ >= 860
    asm("max.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
#else
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a & 0x7FFF7FFF), "r"(b & 0x7FFF7FFF));
#endif
    return pair;
}

// Byte i is the byte of `table` that nibble i of `indices` names. No nibble of the low four may be over 7.
INLINE uint32_t look_up_bytes(uint2 table, uint32_t indices) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(table.x), "r"(table.y), "r"(indices));
    return bytes;
}

// Bytes `low` and `high` of `word`, each sign-extended to 16 bits. Bit 3 of a selector repeats its byte's sign.
INLINE uint32_t extend_bytes(uint32_t word, int low, int high) {
    uint32_t pair;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(word), "r"(0x8080 + 0x11 * low + 0x1100 * high));
    return pair;
}

INLINE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

INLINE float fast_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

INLINE float fast_tanh(float x) {
    float y;
    asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}
