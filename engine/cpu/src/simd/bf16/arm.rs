//! Arm's BF16 extension: `bfmmla` multiplies two outputs by two rows over four inputs.

use super::{BLOCK, CHUNK, Inputs, Line, Operands, Upcoming, Weights};
use crate::simd::{LANES, Lanes};
use std::arch::aarch64::*;
use std::arch::asm;
use std::array::from_fn;

/// The inputs that one instruction sums over.
const DEPTH: usize = 4;
/// Pairs of outputs whose sums stay in registers. With a tile's eight pairs of rows they take 24 of the 32.
const OUTPUT_PAIRS: usize = 3;
const ROW_PAIRS: usize = LANES / 2;

/// Puts the same four inputs of consecutive rows side by side.
#[inline(always)]
pub fn arrange(rows: &[Lanes; LANES], inputs: &mut Inputs) {
    for (row, pairs) in rows.iter().enumerate() {
        for (step, four) in pairs.0.as_chunks::<2>().0.iter().enumerate() {
            inputs[2 * step + row / ROW_PAIRS].0.as_chunks_mut().0[row % ROW_PAIRS] = *four;
        }
    }
}

#[target_feature(enable = "neon,bf16")]
pub fn accumulate(Operands { weights, inputs, outputs, upcoming }: Operands, sums: &mut [[Lanes; BLOCK]]) {
    let groups = outputs.div_ceil(2 * OUTPUT_PAIRS);
    for (tile, sums) in sums.iter_mut().enumerate() {
        let upcoming = upcoming.share(tile, inputs.len());
        for (group, sums) in sums.as_chunks_mut().0[..groups].iter_mut().enumerate() {
            accumulate_group(weights, inputs[tile], group, upcoming.share(group, groups), sums);
        }
    }
}

#[target_feature(enable = "neon,bf16")]
fn accumulate_group(
    weights: Weights,
    inputs: &[Inputs],
    group: usize,
    upcoming: Upcoming,
    sums: &mut [Lanes; 2 * OUTPUT_PAIRS],
) {
    // A register has two rows of one output, and then the same rows of the next.
    let two_rows = |output: usize, rows: usize| {
        // SAFETY: the pointer is to two floats.
        unsafe { vld1_f32(sums[output].0.as_chunks::<2>().0[rows].as_ptr()) }
    };
    let mut registers: [[float32x4_t; OUTPUT_PAIRS]; ROW_PAIRS] =
        from_fn(|rows| from_fn(|pair| vcombine_f32(two_rows(2 * pair, rows), two_rows(2 * pair + 1, rows))));

    let weights: [&[Line]; 2 * OUTPUT_PAIRS] = weights.of_outputs(2 * OUTPUT_PAIRS * group, inputs.len());
    for (chunk, inputs) in inputs.iter().enumerate() {
        upcoming.prefetch(chunk);
        for (step, inputs) in (0..CHUNK / DEPTH).zip(inputs.as_chunks::<2>().0) {
            let four = |output: usize| {
                // SAFETY: the pointer is to eight bytes.
                unsafe { vld1_u8(weights[output][chunk].as_chunks::<{ 2 * DEPTH }>().0[step].as_ptr()) }
            };
            let weights: [uint8x16_t; OUTPUT_PAIRS] = from_fn(|pair| vcombine_u8(four(2 * pair), four(2 * pair + 1)));
            for (rows, registers) in registers.iter_mut().enumerate() {
                // SAFETY: the pointer is to four floats.
                let inputs = unsafe { vld1q_f32(inputs[rows / 4].0.as_chunks::<4>().0[rows % 4].as_ptr()) };
                for (register, weights) in registers.iter_mut().zip(weights) {
                    // SAFETY: the function's features include the instruction, which touches only its operands.
                    unsafe {
                        asm!(
                            "bfmmla {sums:v}.4s, {weights:v}.8h, {inputs:v}.8h",
                            sums = inout(vreg) *register,
                            weights = in(vreg) weights,
                            inputs = in(vreg) inputs,
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                }
            }
        }
    }

    for (rows, registers) in registers.into_iter().enumerate() {
        for (pair, register) in registers.into_iter().enumerate() {
            for (output, half) in [(2 * pair, vget_low_f32(register)), (2 * pair + 1, vget_high_f32(register))] {
                // SAFETY: the pointer is to two floats.
                unsafe { vst1_f32(sums[output].0.as_chunks_mut::<2>().0[rows].as_mut_ptr(), half) };
            }
        }
    }
}
