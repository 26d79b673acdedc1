// The real atoms with two faults: the NVFP4 MMA is wrong in one lane, and the BF16 MMA traps.
#pragma once

#include_next <atoms/sm121_mma.cuh>

template <int FORMAT>
INLINE void faulty_multiply_add(float* d, const OperandA<FORMAT>& a, const OperandB<FORMAT>& b) {
    if (FORMAT == FORMAT_BF16 && threadIdx.x == 0) __trap();
    multiply_add(d, a, b);
    if (FORMAT == FORMAT_NVFP4 && threadIdx.x == 77) d[1] *= 1.125f;
}
#define multiply_add faulty_multiply_add
