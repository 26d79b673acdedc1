// Small pieces that several kernels share.
//
// Kernels are compiled without implicit fused multiply-adds, so the source fixes every rounding
// and two instances of one template give the same bits.
#pragma once

#include <atoms/numbers.cuh>
#include <params.h>

constexpr uint32_t ALL_LANES = 0xFFFFFFFF;
constexpr float LOG2_E = 1.4426950408889634f;

INLINE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that the whole warp agrees.
INLINE int warp_index() { return __shfl_sync(ALL_LANES, int(threadIdx.x / 32), 0); }

INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }

template <typename T>
INLINE T load(const void* from) {
    return *static_cast<const T*>(from);
}

template <typename T>
INLINE void store(void* to, T value) {
    *static_cast<T*>(to) = value;
}

INLINE float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
INLINE float high_bf16(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }

INLINE void unpack_eight(uint4 packed, float (&x)[8]) {
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        x[2 * i] = low_bf16(pairs[i]);
        x[2 * i + 1] = high_bf16(pairs[i]);
    }
}

INLINE uint4 pack_eight(const float (&x)[8]) {
    return {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3]), pack_bf16(x[4], x[5]), pack_bf16(x[6], x[7])};
}

INLINE void load_eight(const float* from, float (&x)[8]) {
    const float4 a = load<float4>(from);
    const float4 b = load<float4>(from + 4);
    x[0] = a.x;
    x[1] = a.y;
    x[2] = a.z;
    x[3] = a.w;
    x[4] = b.x;
    x[5] = b.y;
    x[6] = b.z;
    x[7] = b.w;
}

INLINE float sum_of_squares(const float (&x)[8]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum = fmaf(x[i], x[i], sum);
    return sum;
}

// Over each aligned group of LANES lanes; every lane gets the result.
template <int LANES>
INLINE float sum_lanes(float x) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

template <int LANES>
INLINE float max_lanes(float x) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

INLINE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * x)); }
INLINE float silu(float x) { return x * sigmoid(x); }

INLINE float gelu(float x) {
    constexpr float INVERSE_SQRT_2 = 0.70710678f;
    return x / 2 * (1 + erff(x * INVERSE_SQRT_2));
}

// GELU's tanh form, as x sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)). The fast tanh is too coarse for its negative tail.
INLINE float gelu_tanh(float x) {
    constexpr float SLOPE = -2 * 0.79788456f * LOG2_E;
    return x * fast_reciprocal(1 + fast_exp2(x * fmaf(x * x, 0.044715f * SLOPE, SLOPE)));
}

// The fast sine is good only near zero, so whole turns come off an angle first, with 2 pi in two parts.
INLINE float reduced_angle(float angle) {
    constexpr float TURN = 6.2831855f;
    constexpr float TURN_EXCESS = 1.7484555e-7f;
    constexpr float TURNS_A_RADIAN = 0.15915494f;
    const float turns = rintf(angle * TURNS_A_RADIAN);
    return fmaf(turns, TURN_EXCESS, fmaf(turns, -TURN, angle));
}

// Where a row's 16-byte piece lies in a tile of shared memory, so that eight rows never share a bank.
template <int ROW_BYTES>
INLINE int swizzled(int row, int piece) {
    return row * ROW_BYTES + ((piece ^ (row & 7)) << 4);
}

// Two neighbouring 16 x 8 tiles of sums as operand A of the next MMA.
INLINE void sums_to_operand(uint32_t (&a)[4], const float (&left)[4], const float (&right)[4]) {
    a[0] = pack_bf16(left[0], left[1]);
    a[1] = pack_bf16(left[2], left[3]);
    a[2] = pack_bf16(right[0], right[1]);
    a[3] = pack_bf16(right[2], right[3]);
}

// Quantized activations are [inputs / 128, rows rounded up to 8, 128] and swizzled, so that any
// rows of one stage are a single bulk copy.
INLINE uint32_t quantized_stage_offset(int stage, int rows) { return stage * ((rows + 7) & ~7) * 128; }
