//! Rounds FP32 values to BF16, and lays them out as the instructions read them. A lane holds the bits of two.

use super::{Bf16, CHUNK, Inputs};
use crate::simd::{LANES, Lanes, Simd};

/// The bits of the nearest BF16, ties to even, in a form that the compiler vectorizes.
#[inline(always)]
pub fn round(value: f32) -> u32 {
    const QUIET_NAN: u32 = 0x7FC0;
    let bits = value.to_bits();
    let nearest = bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16;
    if value.is_nan() { QUIET_NAN } else { nearest }
}

/// Two values in one lane, the first in its low half.
#[inline(always)]
fn pair(first: f32, second: f32) -> f32 {
    f32::from_bits(round(first) | round(second) << 16)
}

/// The first `N` values, with zeros for those that are missing.
#[inline(always)]
pub fn leading<T: Copy + Default, const N: usize>(values: &[T]) -> [T; N] {
    if let Some(whole) = values.first_chunk() {
        return *whole;
    }
    let mut padded = [T::default(); N];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// The first [`CHUNK`] values, in their order.
#[inline(always)]
pub fn pairs(values: &[f32]) -> Lanes {
    let values: [f32; CHUNK] = leading(values);
    let mut lanes = Lanes::default();
    for (lane, [first, second]) in lanes.0.iter_mut().zip(values.as_chunks().0) {
        *lane = pair(*first, *second);
    }
    lanes
}

/// Each of `firsts` with the same lane of `seconds`.
#[inline(always)]
pub fn interleaved(firsts: [f32; LANES], seconds: [f32; LANES]) -> Lanes {
    let mut lanes = Lanes::default();
    for (lane, (first, second)) in lanes.0.iter_mut().zip(firsts.iter().zip(&seconds)) {
        *lane = pair(*first, *second);
    }
    lanes
}

/// Makes a tile of up to [`LANES`] rows of `width` values. Spare rows and inputs get zeros.
pub fn pack_rows(simd: Simd, set: Bf16, rows: &[f32], width: usize, tile: &mut [Inputs]) {
    simd.vectorize(
        #[inline(always)]
        || {
            let mut square = [Lanes::default(); LANES];
            for (chunk, inputs) in tile.iter_mut().enumerate() {
                for (lanes, row) in square.iter_mut().zip(rows.chunks_exact(width)) {
                    *lanes = pairs(&row[chunk * CHUNK..]);
                }
                set.arrange(simd, &square, inputs);
            }
        },
    );
}

/// The same from values that already have a lane for each row.
pub fn pack_columns(simd: Simd, set: Bf16, columns: &[Lanes], tile: &mut [Inputs]) {
    simd.vectorize(
        #[inline(always)]
        || {
            for (inputs, columns) in tile.iter_mut().zip(columns.chunks(CHUNK)) {
                inputs.fill(Lanes::default());
                for (lanes, both) in inputs.iter_mut().zip(columns.chunks(2)) {
                    let [even, odd]: [Lanes; 2] = leading(both);
                    *lanes = interleaved(even.0, odd.0);
                }
                set.rearrange(simd, inputs);
            }
        },
    );
}

#[test]
fn rounding_is_that_of_the_format() {
    use hunch_core::formats::{from_bf16, to_bf16};
    for high in 0..=u32::from(u16::MAX) {
        for value in [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF].map(|low| f32::from_bits(high << 16 | low)) {
            let rounded = round(value) as u16;
            assert!(if value.is_nan() { from_bf16(rounded).is_nan() } else { rounded == to_bf16(value) }, "{value:e}");
        }
    }
}
