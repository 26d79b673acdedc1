//! The one hand-vectorized loop, and the choice of instruction set. All `unsafe` in the crate is here.
//!
//! Lanes run across rows of the pass, never along a sum. Each row therefore has a sum of its own,
//! taken in order, and its bits cannot depend on its neighbours or on the width of a register.

/// Rows that are multiplied together.
pub const LANES: usize = 16;

/// Terms that are summed before the result joins the total. It bounds rounding error, and keeps the inputs in L1.
const RUN: usize = 256;

/// One value from each of [`LANES`] rows.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

/// A matrix whose element `(output, input)` is `values[output * output_step + input * input_step]`.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub output_step: usize,
    pub input_step: usize,
}

/// An instruction set that this processor has: only [`Simd::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Set);

#[derive(Clone, Copy, Debug)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Plain,
}

impl Simd {
    /// The fastest first. All but the last, which has no fused multiply-add, give the same bits.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let sets = [
            #[cfg(target_arch = "x86_64")]
            (has_avx2 && is_x86_feature_detected!("avx512f")).then_some(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            has_avx2.then_some(Set::Avx2),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon").then_some(Set::Neon),
            Some(Set::Plain),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Set::Neon => "neon",
            Set::Plain => "plain",
        }
    }

    /// Runs plain code, compiled for wide registers. `work` and what it calls must be `#[inline(always)]` to gain.
    #[inline(always)]
    pub fn vectorize(self, work: impl FnOnce()) {
        match self.0 {
            // SAFETY: both sets are made only where AVX2 was detected.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 | Set::Avx2 => unsafe { x86::with_avx2(work) },
            _ => work(),
        }
    }

    /// `sums[output] += Σ matrix(output, input) * inputs[input]`, in every lane.
    pub fn accumulate(self, matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes]) {
        let Some(last_output) = sums.len().checked_sub(1) else { return };
        for (run, inputs) in inputs.chunks(RUN).enumerate() {
            let last_output_at = last_output.saturating_mul(matrix.output_step);
            let last = last_output_at.saturating_add((inputs.len() - 1).saturating_mul(matrix.input_step));
            let matrix = Strided { values: &matrix.values[run * RUN * matrix.input_step..][..=last], ..matrix };
            // SAFETY: the set was detected, and the slicing above shows that the last element is inside `values`.
            unsafe {
                match self.0 {
                    #[cfg(target_arch = "x86_64")]
                    Set::Avx512 => x86::accumulate_avx512(matrix, inputs, sums),
                    #[cfg(target_arch = "x86_64")]
                    Set::Avx2 => x86::accumulate_avx2(matrix, inputs, sums),
                    #[cfg(target_arch = "aarch64")]
                    Set::Neon => accumulate::<neon::Registers, 6>(matrix, inputs, sums),
                    Set::Plain => accumulate::<Lanes, 2>(matrix, inputs, sums),
                }
            }
        }
    }
}

/// The registers that hold one [`Lanes`].
///
/// # Safety
/// An implementation has the size of `Lanes`, and any bits are a valid value of it.
unsafe trait Vector: Copy {
    /// `self + weight * input`.
    ///
    /// # Safety
    /// The processor has the implementation's instructions.
    unsafe fn add_product(self, weight: f32, input: Self) -> Self;

    #[inline(always)]
    fn load(lanes: &Lanes) -> Self {
        // SAFETY: by the trait's contract.
        unsafe { std::mem::transmute_copy(lanes) }
    }

    #[inline(always)]
    fn lanes(self) -> Lanes {
        // SAFETY: the sizes are equal by the trait's contract, and any bits are valid floats.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

/// Keeps `OUTPUTS` sums in registers, so that each input is loaded once for all of them.
///
/// # Safety
/// The processor has `V`'s instructions, and `matrix` holds `sums.len()` outputs of `inputs.len()` inputs.
#[inline(always)]
unsafe fn accumulate<V: Vector, const OUTPUTS: usize>(matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes]) {
    for (group, sums) in sums.chunks_mut(OUTPUTS).enumerate() {
        // A short last group computes its last output again in the spare registers.
        let starts: [usize; OUTPUTS] =
            std::array::from_fn(|output| (group * OUTPUTS + output.min(sums.len() - 1)) * matrix.output_step);
        let mut registers = [V::load(&Lanes::default()); OUTPUTS];
        for (index, input) in inputs.iter().enumerate() {
            for (register, start) in registers.iter_mut().zip(starts) {
                // SAFETY: the output is below `sums.len()` and the input below `inputs.len()`.
                let weight = unsafe { *matrix.values.get_unchecked(start + index * matrix.input_step) };
                // SAFETY: the caller vouches for the instructions.
                *register = unsafe { register.add_product(weight, V::load(input)) };
            }
        }
        for (output, register) in registers.iter().enumerate() {
            if let Some(sum) = sums.get_mut(output) {
                // SAFETY: the caller vouches for the instructions.
                *sum = unsafe { V::load(sum).add_product(1.0, *register) }.lanes();
            }
        }
    }
}

// SAFETY: it is `Lanes`.
unsafe impl Vector for Lanes {
    #[inline(always)]
    unsafe fn add_product(self, weight: f32, input: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + weight * input.0[lane]))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Lanes, Strided, Vector, accumulate};
    use std::arch::x86_64::{__m256, __m512, _mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};

    // SAFETY: twice eight floats.
    unsafe impl Vector for [__m256; 2] {
        #[inline(always)]
        unsafe fn add_product(self, weight: f32, input: Self) -> Self {
            // SAFETY: the caller vouches for AVX2 and FMA.
            unsafe {
                let weight = _mm256_set1_ps(weight);
                [_mm256_fmadd_ps(weight, input[0], self[0]), _mm256_fmadd_ps(weight, input[1], self[1])]
            }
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

    /// # Safety
    /// As [`accumulate`].
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn accumulate_avx2(matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes]) {
        // SAFETY: the contract is the caller's.
        unsafe { accumulate::<[__m256; 2], 6>(matrix, inputs, sums) }
    }

    /// # Safety
    /// As [`accumulate`].
    #[target_feature(enable = "avx512f")]
    pub unsafe fn accumulate_avx512(matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes]) {
        // SAFETY: the contract is the caller's.
        unsafe { accumulate::<__m512, 8>(matrix, inputs, sums) }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::{float32x4_t, vfmaq_n_f32};

    pub type Registers = [float32x4_t; 4];

    // SAFETY: four times four floats.
    unsafe impl super::Vector for Registers {
        #[inline(always)]
        unsafe fn add_product(self, weight: f32, input: Self) -> Self {
            // SAFETY: the caller vouches for NEON.
            std::array::from_fn(|part| unsafe { vfmaq_n_f32(self[part], input[part], weight) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_takes_the_same_sums_in_the_same_order() {
        let noise = |index: usize| (index as f32 * 12.9898).sin();
        for (outputs, terms) in [(1, 1), (5, 17), (6, 256), (13, 257), (48, 700)] {
            let values: Vec<f32> = (0..outputs * terms).map(noise).collect();
            let inputs: Vec<_> = (0..terms).map(|k| Lanes(std::array::from_fn(|lane| noise(k * 31 + lane)))).collect();
            for (output_step, input_step) in [(terms, 1), (1, outputs)] {
                for simd in Simd::available() {
                    let mut sums = vec![Lanes([1.0; LANES]); outputs];
                    simd.accumulate(Strided { values: &values, output_step, input_step }, &inputs, &mut sums);
                    for (output, lane) in (0..outputs).flat_map(|output| (0..LANES).map(move |lane| (output, lane))) {
                        let term = |sum: f32, k: usize| {
                            let (weight, input) = (values[output * output_step + k * input_step], inputs[k].0[lane]);
                            if simd.name() == "plain" { sum + weight * input } else { weight.mul_add(input, sum) }
                        };
                        let runs = (0..terms).step_by(RUN).map(|k| (k..terms.min(k + RUN)).fold(0.0, term));
                        assert_eq!(sums[output].0[lane], runs.fold(1.0, |sum, run| sum + run), "{simd:?}");
                    }
                }
            }
        }
    }

    #[test]
    #[should_panic(expected = "out of range")]
    fn a_short_matrix_is_caught_before_it_is_read() {
        let matrix = Strided { values: &[0.0; 11], output_step: 4, input_step: 1 };
        Simd::available()[0].accumulate(matrix, &[Lanes::default(); 4], &mut [Lanes::default(); 3]);
    }
}
