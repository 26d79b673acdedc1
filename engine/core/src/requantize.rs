//! Re-encodes stored weights as FP8 or NVFP4 by ModelOpt's "max" recipes, a run of rows at a time.
//! Back ends bring the threads.

use crate::formats::{E2M1_MAX, E4M3_MAX, Format, NVFP4_BLOCK, from_bf16, from_e4m3, to_e2m1, to_e4m3};
use crate::model::Role;
use crate::tensor::{Stack, Tensor};
use crate::{Error, Result};
use alloc::{format, vec, vec::Vec};
use core::ops::Range;

/// Rows enough to be worth a thread's while, and few enough to share out evenly.
pub const RUN_ROWS: usize = 32;
const E4M3_MAGNITUDES: usize = 128;

/// The largest magnitude in those rows of a tensor that is not NVFP4; infinite if any value is not finite.
pub fn largest_magnitude(tensor: &Tensor, rows: Range<usize>) -> f32 {
    let magnitude = |value: f32| if value.is_nan() { f32::INFINITY } else { value.abs() };
    let stored = &tensor.values[rows.start * tensor.row_bytes()..rows.end * tensor.row_bytes()];
    // Magnitudes are ordered as their bits are, with NaN last.
    magnitude(match tensor.format {
        Format::F32 => {
            let bits = stored.as_chunks().0.iter().map(|value| u32::from_le_bytes(*value) & 0x7FFF_FFFF);
            f32::from_bits(bits.fold(0, u32::max))
        }
        Format::Bf16 => {
            let bits = stored.as_chunks().0.iter().map(|value| i16::from_le_bytes(*value) & 0x7FFF);
            from_bf16(bits.fold(0, i16::max).cast_unsigned())
        }
        Format::Fp8 => from_e4m3(largest_code(stored)) * tensor.scale,
        Format::Nvfp4 => unreachable!("`Stack::requantize` leaves NVFP4 as it is"),
    })
}

#[inline]
fn largest_code(codes: &[u8]) -> u8 {
    codes.iter().fold(0, |largest, code| largest.max(code & 0x7F))
}

/// A first row, and where the codes and the block scales from that row on go.
pub type Piece<'a> = (usize, &'a mut [u8], &'a mut [u8]);

/// Re-encodes one tensor.
pub struct Encoder<'a> {
    tensor: &'a Tensor,
    format: Format,
    /// The new tensor's own scale.
    pub scale: f32,
    /// The tables for stored FP8, by a block's largest magnitude: the block's scale, and what each code becomes.
    tables: Vec<(u8, [u8; 256])>,
}

impl<'a> Encoder<'a> {
    /// An encoder for each part of a stack that is marked for it. `largest` gives a tensor's [`largest_magnitude`].
    pub fn for_stack(stack: &'a Stack, role: Role, largest: impl Fn(&Tensor) -> f32) -> Result<Vec<Self>> {
        let mut maxima: Vec<f32> = stack.parts().iter().map(largest).collect();
        for (Tensor { name, columns, .. }, maximum) in stack.parts().iter().zip(&maxima) {
            if stack.format() == Format::Nvfp4 && !columns.is_multiple_of(NVFP4_BLOCK) {
                return Err(Error(format!(
                    "{name} cannot be requantized to NVFP4: its {columns} columns are no multiple of {NVFP4_BLOCK}"
                )));
            }
            if !maximum.is_finite() {
                return Err(Error(format!("{name} holds a value that is not finite")));
            }
        }
        // ModelOpt gives an MLP's gate and up one scale. Each expert is an MLP of its own.
        if role.is_gated() {
            maxima.as_chunks_mut().0.iter_mut().for_each(|pair: &mut [f32; 2]| *pair = [pair[0].max(pair[1]); 2]);
        }
        Ok(stack.parts().iter().zip(maxima).map(|(part, maximum)| Self::new(part, stack.format(), maximum)).collect())
    }

    fn new(tensor: &'a Tensor, format: Format, maximum: f32) -> Self {
        let scale = maximum / if format == Format::Fp8 { E4M3_MAX } else { E4M3_MAX * E2M1_MAX };
        let value = |code: usize| from_e4m3(code as u8) * tensor.scale;
        let table = |largest| {
            let (block_scale, step) = block_scale(value(largest), scale);
            (block_scale, core::array::from_fn(|code| to_e2m1(value(code) / step)))
        };
        let tables = (0..if tensor.format == Format::Fp8 { E4M3_MAGNITUDES } else { 0 }).map(table).collect();
        Self { tensor, format, scale, tables }
    }

    /// What one new row takes in codes and in block scales.
    pub fn row_bytes(&self) -> (usize, usize) {
        let columns = self.tensor.columns;
        if self.format == Format::Fp8 { (columns, 0) } else { (columns / 2, columns / NVFP4_BLOCK) }
    }

    /// Cuts the arguments of [`Self::encode`] into those of runs of rows, which threads can take side by side.
    pub fn runs<'b>(&self, first_row: usize, codes: &'b mut [u8], mut block_scales: &'b mut [u8]) -> Vec<Piece<'b>> {
        let (code_bytes, scale_bytes) = self.row_bytes();
        let run = |(index, codes): (usize, &'b mut [u8])| {
            let scales = block_scales.split_off_mut(..codes.len() / code_bytes * scale_bytes);
            (first_row + index * RUN_ROWS, codes, scales.expect("both hold the same rows"))
        };
        codes.chunks_mut(RUN_ROWS * code_bytes).enumerate().map(run).collect()
    }

    /// Fills `codes` and `block_scales`, which hold the same whole rows, from `first_row` on.
    pub fn encode(&self, first_row: usize, codes: &mut [u8], block_scales: &mut [u8]) {
        let columns = self.tensor.columns;
        if self.format == Format::Fp8 {
            // A tensor of zeros has a scale of zero.
            let mut values = vec![0.0; columns];
            let divisor = if self.scale > 0.0 { self.scale } else { 1.0 };
            for (row, codes) in codes.chunks_mut(columns).enumerate() {
                self.tensor.decode_row(first_row + row, &mut values);
                codes.iter_mut().zip(&values).for_each(|(code, value)| *code = to_e4m3(nearest_bf16(value / divisor)));
            }
            return;
        }
        if self.tensor.format == Format::Fp8 {
            let blocks = codes.as_chunks_mut::<{ NVFP4_BLOCK / 2 }>().0.iter_mut().zip(block_scales);
            let stored = self.tensor.values[first_row * columns..].as_chunks::<NVFP4_BLOCK>().0;
            for ((pairs, scale), block) in blocks.zip(stored) {
                let (block_scale, table) = &self.tables[usize::from(largest_code(block))];
                let code = |index: usize| table[usize::from(block[index])];
                *scale = *block_scale;
                *pairs = core::array::from_fn(|pair| code(2 * pair) | code(2 * pair + 1) << 4);
            }
            return;
        }
        let mut values = vec![0.0; columns];
        let mut row_codes = vec![0; columns];
        let row_blocks = columns / NVFP4_BLOCK;
        for (row, (pairs, scales)) in codes.chunks_mut(columns / 2).zip(block_scales.chunks_mut(row_blocks)).enumerate()
        {
            self.tensor.decode_row(first_row + row, &mut values);
            for (block, scale) in values.as_chunks_mut::<NVFP4_BLOCK>().0.iter_mut().zip(scales) {
                let largest = block.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
                let (code, step) = block_scale(f32::from_bits(largest), self.scale);
                *scale = code;
                block.iter_mut().for_each(|value| *value /= step);
            }
            row_codes.iter_mut().zip(&values).for_each(|(code, &value)| *code = to_e2m1(value));
            pairs.iter_mut().zip(row_codes.as_chunks().0).for_each(|(pair, [low, high])| *pair = low | high << 4);
        }
    }
}

/// ModelOpt divides in BF16, so a quotient is rounded twice. Ties go to even.
#[inline]
fn nearest_bf16(finite: f32) -> f32 {
    let bits = finite.to_bits();
    f32::from_bits(bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) & 0xFFFF_0000)
}

/// A block's E4M3 scale, and what a code of 1 then stands for.
#[inline]
fn block_scale(largest: f32, tensor_scale: f32) -> (u8, f32) {
    let ratio = if largest == 0.0 { 0.0 } else { largest / (E2M1_MAX * tensor_scale) };
    let scale = to_e4m3(if ratio == 0.0 { 1.0 } else { ratio.clamp(1.0 / 512.0, E4M3_MAX) });
    (scale, from_e4m3(scale) * tensor_scale)
}
