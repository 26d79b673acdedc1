//! NEON.

use std::arch::aarch64::{float32x4_t, vfmaq_n_f32};

pub type Registers<const N: usize> = [float32x4_t; N];

// SAFETY: each register is four floats.
unsafe impl<const N: usize> super::Vector for Registers<N> {
    #[inline(always)]
    unsafe fn add_product(self, weight: f32, input: Self) -> Self {
        // SAFETY: the caller vouches for NEON.
        std::array::from_fn(|part| unsafe { vfmaq_n_f32(self[part], input[part], weight) })
    }
}
