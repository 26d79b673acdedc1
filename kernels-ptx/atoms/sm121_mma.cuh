// The MMAs of sm_12x, each with a twin that runs on any card. All are 16 x 8 over 32 bytes of inputs.
//
// Operands are made first and multiplied after, which costs nothing natively and lets a twin widen each only once.
// Registers are laid out as in mma.cuh, by bytes. NVFP4's four scales of A's row m are read from lane
// 4 (m % 8) + m / 8, those of B's column n from lane 4n.
#pragma once

#include <atoms/mma.cuh>
#include <params.h>
#include <portable/widen.cuh>

#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1200
#define SM12X_NATIVE 1
#else
#define SM12X_NATIVE 0
#endif

template <int FORMAT, int REGISTERS>
struct Operand {
    uint32_t codes[REGISTERS];
    uint32_t scales;

    INLINE Operand(const uint32_t* registers, uint32_t scale_word) : scales(scale_word) {
#pragma unroll
        for (int r = 0; r < REGISTERS; r++) codes[r] = registers[r];
    }
};

template <int FORMAT>
using OperandA = Operand<FORMAT, 4>;
template <int FORMAT>
using OperandB = Operand<FORMAT, 2>;

INLINE void multiply_add(float* d, const OperandA<FORMAT_BF16>& a, const OperandB<FORMAT_BF16>& b) {
    mma_bf16(d, a.codes, b.codes[0], b.codes[1]);
}

// GeForce cards run the plain form at half rate, and the block-scaled one, here with scales of 1, at full rate.
INLINE void multiply_add(float* d, const OperandA<FORMAT_FP8>& a, const OperandB<FORMAT_FP8>& b) {
#if SM12X_NATIVE && __CUDA_ARCH__ != 1210
    asm("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0,0}, %10, {0,0};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.codes[0]), "r"(a.codes[1]), "r"(a.codes[2]), "r"(a.codes[3]), "r"(b.codes[0]), "r"(b.codes[1]),
          "r"(0x7F7F7F7F));
#else
    mma_e4m3(d, a.codes, b.codes[0], b.codes[1]);
#endif
}

#if SM12X_NATIVE

INLINE void multiply_add(float* d, const OperandA<FORMAT_NVFP4>& a, const OperandB<FORMAT_NVFP4>& b) {
    asm("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0,0}, %11, {0,0};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.codes[0]), "r"(a.codes[1]), "r"(a.codes[2]), "r"(a.codes[3]), "r"(b.codes[0]), "r"(b.codes[1]),
          "r"(a.scales), "r"(b.scales));
}

#else

// Nibbles `index` and `index + 4` of `codes` as a BF16 pair, 2^126 too small.
INLINE uint32_t spread_e2m1_pair(uint32_t codes, int index) {
    codes <<= 12 - 4 * index;
    return (codes & 0x80008000) | (codes & 0x70007000) >> 6;
}

// A code times its scale is exact in BF16. A register's eight codes share a scale, and become four pairs.
template <int REGISTERS>
struct Operand<FORMAT_NVFP4, REGISTERS> {
    uint32_t pairs[REGISTERS][4];

    INLINE Operand(const uint32_t* registers, uint32_t scale_word) {
        constexpr int ROWS = REGISTERS / 2;
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const uint32_t scales = __shfl_sync(0xFFFFFFFF, scale_word, lane / 4 * 4 + row) & 0x7F7F7F7F;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int block = 2 * half + lane % 4 / 2;
                const uint32_t scale = widen_e4m3_pair(scales, block, block);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const uint32_t small = spread_e2m1_pair(registers[half * ROWS + row], i);
                    pairs[half * ROWS + row][i] = multiply_bf16(multiply_bf16(small, power_of_two_pair(126)), scale);
                }
            }
        }
    }
};

// Both operands take their inputs in the same order, so no value changes lane.
INLINE void multiply_add(float* d, const OperandA<FORMAT_NVFP4>& a, const OperandB<FORMAT_NVFP4>& b) {
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        const int half = quarter / 2;
        const int i = quarter % 2 * 2;
        const uint32_t* top = a.pairs[2 * half];
        const uint32_t* bottom = a.pairs[2 * half + 1];
        const uint32_t wide[4] = {top[i], bottom[i], top[i + 1], bottom[i + 1]};
        mma_bf16(d, wide, b.pairs[half][i], b.pairs[half][i + 1]);
    }
}

#endif
