//! The hand-vectorized loops, and the choice of instruction set. All `unsafe` in the crate is here.
//!
//! Lanes run across rows of the pass, never along a sum. Each row therefore has a sum of its own,
//! taken in order, and its bits cannot depend on its neighbours or on the width of a register.

pub mod bf16;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

/// Rows that are multiplied together.
pub const LANES: usize = 16;

/// Terms that are summed before the result joins the total. It bounds rounding error, and keeps the inputs in L1.
const RUN: usize = 256;

/// One value from each of [`LANES`] rows.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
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
            // SAFETY: the set is made only where its instructions were detected.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { x86::with_avx512(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { x86::with_avx2(work) },
            _ => work(),
        }
    }

    pub fn transpose(self, square: &[Lanes; LANES], turned: &mut [Lanes; LANES]) {
        match self.0 {
            // SAFETY: both sets are made only where AVX2 was detected.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 | Set::Avx2 => unsafe { x86::transpose(square, turned) },
            _ => *turned = std::array::from_fn(|row| Lanes(std::array::from_fn(|lane| square[lane].0[row]))),
        }
    }

    /// `sums[output] += Σ matrix(output, input) * inputs[input]`, in at least the first `rows` lanes.
    pub fn accumulate(self, matrix: Strided, inputs: &[Lanes], sums: &mut [Lanes], rows: usize) {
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
                    Set::Avx2 if rows <= LANES / 2 => x86::accumulate_avx2::<1, 8>(matrix, inputs, sums),
                    #[cfg(target_arch = "x86_64")]
                    Set::Avx2 => x86::accumulate_avx2::<2, 6>(matrix, inputs, sums),
                    #[cfg(target_arch = "aarch64")]
                    Set::Neon if rows <= LANES / 2 => accumulate::<neon::Registers<2>, 8>(matrix, inputs, sums),
                    #[cfg(target_arch = "aarch64")]
                    Set::Neon => accumulate::<neon::Registers<4>, 6>(matrix, inputs, sums),
                    Set::Plain if rows <= LANES / 2 => accumulate::<[f32; LANES / 2], 4>(matrix, inputs, sums),
                    Set::Plain => accumulate::<[f32; LANES], 2>(matrix, inputs, sums),
                }
            }
        }
    }
}

/// The registers that hold one [`Lanes`], or its first half.
///
/// # Safety
/// An implementation consists of floats alone.
unsafe trait Vector: Copy {
    /// `self + weight * input`.
    ///
    /// # Safety
    /// The processor has the implementation's instructions.
    unsafe fn add_product(self, weight: f32, input: Self) -> Self;

    #[inline(always)]
    fn load(lanes: &Lanes) -> Self {
        const { assert!(size_of::<Self>() <= size_of::<Lanes>()) };
        // SAFETY: `lanes` is large enough, and both types are floats alone.
        unsafe { std::ptr::from_ref(lanes).cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    fn store(self, lanes: &mut Lanes) {
        const { assert!(size_of::<Self>() <= size_of::<Lanes>()) };
        // SAFETY: as in `load`.
        unsafe { std::ptr::from_mut(lanes).cast::<Self>().write_unaligned(self) }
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
                unsafe { V::load(sum).add_product(1.0, *register) }.store(sum);
            }
        }
    }
}

// SAFETY: an array of floats.
unsafe impl<const N: usize> Vector for [f32; N] {
    #[inline(always)]
    unsafe fn add_product(self, weight: f32, input: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + weight * input[lane])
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
            for (output_step, input_step, rows) in [(terms, 1, LANES), (1, outputs, 9), (terms, 1, 8), (1, outputs, 1)]
            {
                for simd in Simd::available() {
                    let mut sums = vec![Lanes([1.0; LANES]); outputs];
                    simd.accumulate(Strided { values: &values, output_step, input_step }, &inputs, &mut sums, rows);
                    for (output, lane) in (0..outputs).flat_map(|output| (0..rows).map(move |lane| (output, lane))) {
                        let term = |sum: f32, k: usize| {
                            let weight = values[output * output_step + k * input_step];
                            let input = inputs[k].0[lane];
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
    fn every_instruction_set_transposes() {
        let numbered = |number: fn(usize, usize) -> usize| -> [Lanes; LANES] {
            std::array::from_fn(|row| Lanes(std::array::from_fn(|lane| number(row, lane) as f32)))
        };
        for simd in Simd::available() {
            let mut turned = [Lanes::default(); LANES];
            simd.transpose(&numbered(|row, lane| 100 * row + lane), &mut turned);
            assert_eq!(turned.map(|lanes| lanes.0), numbered(|row, lane| 100 * lane + row).map(|lanes| lanes.0));
        }
    }

    #[test]
    #[should_panic(expected = "out of range")]
    fn a_short_matrix_is_caught_before_it_is_read() {
        let matrix = Strided { values: &[0.0; 11], output_step: 4, input_step: 1 };
        Simd::available()[0].accumulate(matrix, &[Lanes::default(); 4], &mut [Lanes::default(); 3], LANES);
    }
}
