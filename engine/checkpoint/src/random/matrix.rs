//! A random matrix, drawn straight in its stored format. Any range of its rows can be drawn alone.

use super::numbers::{BELL, Random};
use hunch_core::formats::{E4M3_MAX, Format, NVFP4_BLOCK, to_bf16, to_e4m3};
use std::{array, ops::Range};

/// How much larger an outlier channel is than the rest.
pub const OUTLIER: f32 = 1000.0;
/// Rows, and NVFP4 blocks, differ in size by a factor between these.
const GAINS: (f32, f32) = (0.65, 1.3);
/// The root mean square of the sixteen E2M1 codes, all equally likely. Quantizing a bell curve gives nearly the same.
const E2M1_RMS: f32 = 2.926;

/// Entries of an unquantized matrix that are set, not drawn.
#[derive(Clone)]
pub struct Patch {
    pub rows: Range<usize>,
    pub column: usize,
    pub value: f32,
}

#[derive(Clone)]
pub struct Matrix {
    pub random: Random,
    pub rows: usize,
    pub columns: usize,
    pub format: Format,
    /// The standard deviation of an ordinary entry.
    pub deviation: f32,
    /// Whether the rows are of one size.
    pub is_even: bool,
    /// Rows that are `loud_gain` times larger, and so make outlier channels.
    pub loud_rows: Vec<usize>,
    pub loud_gain: f32,
    /// Columns that read an outlier channel. Their whole block of 16 is [`OUTLIER`] times smaller.
    pub quiet_columns: Vec<usize>,
    pub patches: Vec<Patch>,
}

impl Matrix {
    pub fn new(random: Random, [rows, columns]: [usize; 2], format: Format, deviation: f32) -> Self {
        let (is_even, loud_rows, quiet_columns, patches) = Default::default();
        Self { random, rows, columns, format, deviation, is_even, loud_rows, loud_gain: 1.0, quiet_columns, patches }
    }

    /// The tensor's own scale, which puts the largest possible FP8 value or NVFP4 block scale at 448.
    pub fn scale(&self) -> f32 {
        let largest_row = self.deviation * self.loud_gain * GAINS.1;
        match self.format {
            Format::F32 | Format::Bf16 => 1.0,
            Format::Fp8 => largest_row * BELL[255] / E4M3_MAX,
            Format::Nvfp4 => largest_row * GAINS.1 / E2M1_RMS / E4M3_MAX,
        }
    }

    pub fn values(&self, rows: Range<usize>) -> Vec<u8> {
        match self.format {
            Format::F32 => self.draw(rows, 1, &BELL, f32::to_le_bytes),
            Format::Bf16 => self.draw(rows, 1, &BELL, |value| to_bf16(value).to_le_bytes()),
            Format::Fp8 => self.draw(rows, 1, &BELL, |value| [to_e4m3(value)]),
            Format::Nvfp4 => {
                let every_byte = array::from_fn(|byte| byte as u8);
                let random = self.random.named("codes");
                let mut codes = vec![0; rows.len() * self.columns / 2];
                for (row, out) in rows.zip(codes.chunks_mut(self.columns / 2)) {
                    random.fork(row).draw(&every_byte, out);
                }
                codes
            }
        }
    }

    /// NVFP4's block scales. One in 256 is zero, as a converter leaves it for a block too small to scale.
    pub fn block_scales(&self, rows: Range<usize>) -> Vec<u8> {
        let gain = |index| if index == 0 { 0.0 } else { GAINS.0 + (GAINS.1 - GAINS.0) * index as f32 / 255.0 };
        self.draw(rows, NVFP4_BLOCK, &array::from_fn(|index| gain(index) / E2M1_RMS), |value| [to_e4m3(value)])
    }

    /// Rows with an entry for every `step` columns: one of `choices`, times the row's size.
    /// A row encodes its 256 possible entries once, so a wide row costs a table look-up an entry.
    fn draw<const N: usize>(
        &self,
        rows: Range<usize>,
        step: usize,
        choices: &[f32; 256],
        encode: impl Fn(f32) -> [u8; N],
    ) -> Vec<u8> {
        let width = self.columns / step;
        let unit = self.deviation / self.scale();
        let mut bytes = vec![0; rows.len() * width * N];
        for (row, out) in rows.zip(bytes.as_chunks_mut().0.chunks_mut(width)) {
            let mut random = self.random.fork(row);
            let loudness = if self.loud_rows.contains(&row) { self.loud_gain } else { 1.0 };
            let size = unit * loudness * if self.is_even { 1.0 } else { random.between(GAINS.0, GAINS.1) };
            random.draw(&choices.map(|choice| encode(choice * size)), out);
            for column in &self.quiet_columns {
                let block = out.iter_mut().skip(column / NVFP4_BLOCK * NVFP4_BLOCK / step).take(NVFP4_BLOCK / step);
                for out in block {
                    *out = encode(choices[random.below(256)] * size / OUTLIER);
                }
            }
            for patch in self.patches.iter().filter(|patch| patch.rows.contains(&row)) {
                out[patch.column] = encode(patch.value);
            }
        }
        bytes
    }
}
