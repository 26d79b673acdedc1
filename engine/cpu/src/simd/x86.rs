//! AVX2 with FMA, and AVX-512.

use super::{LANES, Lanes, Strided, Vector, accumulate};
use std::arch::x86_64::*;

// SAFETY: each register is eight floats.
unsafe impl<const N: usize> Vector for [__m256; N] {
    #[inline(always)]
    unsafe fn add_product(self, weight: f32, input: Self) -> Self {
        let mut sums = self;
        for (sum, input) in sums.iter_mut().zip(&input) {
            // SAFETY: the caller vouches for AVX2 and FMA.
            *sum = unsafe { _mm256_fmadd_ps(_mm256_set1_ps(weight), *input, *sum) };
        }
        sums
    }
}

// SAFETY: sixteen floats.
unsafe impl Vector for __m512 {
    #[inline(always)]
    unsafe fn add_product(self, weight: f32, input: Self) -> Self {
        // SAFETY: the caller vouches for AVX-512F.
        unsafe { _mm512_fmadd_ps(_mm512_set1_ps(weight), input, self) }
    }
}

#[target_feature(enable = "avx2")]
pub fn with_avx2(work: impl FnOnce()) {
    work();
}

#[target_feature(enable = "avx512f")]
pub fn with_avx512(work: impl FnOnce()) {
    work();
}

/// Eight rows by four columns at a time: rows `r` and `r + 4` share a register, and each half turns on its own.
#[target_feature(enable = "avx2")]
pub fn transpose(square: &[Lanes; LANES], turned: &mut [Lanes; LANES]) {
    for (half, rows) in square.as_chunks::<8>().0.iter().enumerate() {
        for (quarter, columns) in turned.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let four = |row: usize| rows[row].0.as_chunks::<4>().0[quarter].as_ptr();
            // SAFETY: each pointer is to four floats.
            let load = |row: usize| unsafe { _mm256_loadu2_m128(four(row + 4), four(row)) };
            let [a, b, c, d] = [load(0), load(1), load(2), load(3)];
            let ac_low = _mm256_unpacklo_ps(a, c);
            let ac_high = _mm256_unpackhi_ps(a, c);
            let bd_low = _mm256_unpacklo_ps(b, d);
            let bd_high = _mm256_unpackhi_ps(b, d);
            let registers = [
                _mm256_unpacklo_ps(ac_low, bd_low),
                _mm256_unpackhi_ps(ac_low, bd_low),
                _mm256_unpacklo_ps(ac_high, bd_high),
                _mm256_unpackhi_ps(ac_high, bd_high),
            ];
            for (column, register) in columns.iter_mut().zip(registers) {
                // SAFETY: the pointer is to eight floats.
                unsafe { _mm256_storeu_ps(column.0.as_chunks_mut::<8>().0[half].as_mut_ptr(), register) };
            }
        }
    }
}

/// # Safety
/// The caller upholds what [`accumulate`] requires.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn accumulate_avx2<const N: usize, const OUTPUTS: usize>(
    matrix: Strided,
    inputs: &[Lanes],
    sums: &mut [Lanes],
) {
    // SAFETY: the contract is the caller's.
    unsafe { accumulate::<[__m256; N], OUTPUTS>(matrix, inputs, sums) }
}

/// # Safety
/// The caller upholds what [`accumulate`] requires.
#[target_feature(enable = "avx512f")]
pub unsafe fn accumulate_avx512(matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes]) {
    // SAFETY: the contract is the caller's.
    unsafe { accumulate::<__m512, 8>(matrix, inputs, sums) }
}
