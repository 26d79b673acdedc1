//! Projections. Weights are decoded from the map a few rows at a time, used on every row of the panel, and dropped.

mod bf16;
mod fp32;

use crate::math::silu;
use crate::rows::Rows;
use crate::simd::bf16::{BLOCK, Bf16};
use crate::simd::{LANES, Lanes, Simd};
use hunch_core::formats::Precision;
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;
use std::ops::Range;

/// One tile's sums for one block of outputs.
type Sums = [Lanes; BLOCK];

/// A tile is [`LANES`] rows of the panel, transposed. The buffers are kept between calls.
pub struct Gemm {
    simd: Simd,
    /// The instructions that take every product, if those are in BF16.
    bf16: Option<Bf16>,
    /// The input, tile after tile.
    inputs: Vec<Lanes>,
    /// `[block][tile]`.
    sums: Vec<Sums>,
}

/// Some consecutive outputs of a matrix.
struct Wanted<'a> {
    matrix: &'a Stack,
    outputs: Range<usize>,
}

impl Wanted<'_> {
    fn outputs_of(&self, block: usize) -> Range<usize> {
        let first = self.outputs.start + block * BLOCK;
        first..self.outputs.end.min(first + BLOCK)
    }

    /// The part of the stack that holds an output, and its row there.
    fn locate(&self, mut output: usize) -> (&Tensor, usize) {
        for part in self.matrix.parts() {
            if output < part.rows {
                return (part, output);
            }
            output -= part.rows;
        }
        panic!("an output lies past the stack of {}", self.matrix.parts()[0].name)
    }
}

/// One tile of a product.
pub struct Tile<'a> {
    sums: &'a [Sums],
    block_step: usize,
}

impl Tile<'_> {
    #[inline(always)]
    pub fn output(&self, output: usize) -> &Lanes {
        &self.sums[output / BLOCK * self.block_step][output % BLOCK]
    }
}

impl Gemm {
    pub fn new(simd: Simd, bf16: Option<Bf16>) -> Self {
        Self { simd, bf16, inputs: Vec::new(), sums: Vec::new() }
    }

    pub fn bf16(&self) -> Option<Bf16> {
        self.bf16
    }

    /// Multiplies `input` by the rows `outputs` of `matrix`. [`Gemm::write`] delivers the product.
    pub fn multiply(&mut self, matrix: &Stack, outputs: Range<usize>, precision: Precision, input: &Rows) -> &Self {
        assert_eq!(input.width, matrix.inputs(), "the input of {} has another width", matrix.parts()[0].name);
        let tiles = input.count().div_ceil(LANES);
        let sums = leading(&mut self.sums, outputs.len().div_ceil(BLOCK) * tiles, [Lanes::default(); BLOCK]);
        let wanted = Wanted { matrix, outputs };
        match self.bf16 {
            Some(set) => bf16::multiply(self.simd, set, &wanted, input, &mut self.inputs, sums),
            None => fp32::multiply(self.simd, &wanted, precision, input, &mut self.inputs, sums),
        }
        self
    }

    /// The latest product, which has that shape.
    pub fn rows(&self, rows: usize, width: usize) -> Rows {
        let mut out = Rows::zeros(rows, width);
        self.write(&mut out.values, width, 0..width, |tile, column| *tile.output(column), |out, value| *out = value);
        out
    }

    /// `silu(gate) * up`, of a product whose outputs are the gates and then as many others.
    pub fn write_gated(&self, out: &mut Rows) {
        let width = out.width;
        self.write(
            &mut out.values,
            width,
            0..width,
            #[inline(always)]
            |tile, column| {
                let mut gated = *tile.output(width + column);
                for (up, gate) in gated.0.iter_mut().zip(&tile.output(column).0) {
                    *up *= silu(*gate);
                }
                gated
            },
            |out, value| *out = value,
        );
    }

    /// Calls `store(&mut out[row][columns.start + i], value(tile, i)[row])` for each row of the latest product.
    pub fn write(
        &self,
        out: &mut [f32],
        width: usize,
        columns: Range<usize>,
        value: impl Fn(&Tile, usize) -> Lanes + Sync,
        store: impl Fn(&mut f32, f32) + Sync,
    ) {
        let block_step = out.len().div_ceil(LANES * width);
        out.par_chunks_mut(LANES * width).enumerate().for_each(|(tile, rows)| {
            let tile = Tile { sums: &self.sums[tile..], block_step };
            self.simd.vectorize(
                #[inline(always)]
                || {
                    // A square at a time, so that every cache line is visited once.
                    let [mut square, mut turned] = [[Lanes::default(); LANES]; 2];
                    for first in (0..columns.len()).step_by(LANES) {
                        for (column, lanes) in (first..columns.len()).zip(&mut square) {
                            *lanes = value(&tile, column);
                        }
                        self.simd.transpose(&square, &mut turned);
                        for (row, lanes) in rows.chunks_exact_mut(width).zip(&turned) {
                            store_lanes(&mut row[columns.start + first..columns.end], lanes, &store);
                        }
                    }
                },
            );
        });
    }
}

/// Lays up to [`LANES`] rows across the lanes of `tile`, which is as long as a row. Spare lanes get zeros.
pub fn transpose(simd: Simd, rows: &[f32], tile: &mut [Lanes]) {
    let width = tile.len();
    let (squares, rest) = tile.as_chunks_mut::<LANES>();
    let mut square = [Lanes::default(); LANES];
    for (index, turned) in squares.iter_mut().enumerate() {
        square.iter_mut().zip(rows.chunks_exact(width)).for_each(|(lanes, row)| lanes.0 = row.as_chunks().0[index]);
        simd.transpose(&square, turned);
    }
    for (column, lanes) in (width - rest.len()..).zip(rest) {
        lanes.0 = std::array::from_fn(|lane| rows.get(lane * width + column).copied().unwrap_or(0.0));
    }
}

/// Stores as many lanes as `out` has room for. A whole set goes through a copy, which the compiler vectorizes.
#[inline(always)]
fn store_lanes(out: &mut [f32], lanes: &Lanes, store: impl Fn(&mut f32, f32)) {
    match out.first_chunk_mut::<LANES>() {
        Some(out) => {
            let mut whole = *out;
            whole.iter_mut().zip(lanes.0).for_each(|(out, value)| store(out, value));
            *out = whole;
        }
        None => out.iter_mut().zip(&lanes.0).for_each(|(out, value)| store(out, *value)),
    }
}

/// A buffer that only ever grows is never cleared again.
fn leading<T: Copy>(buffer: &mut Vec<T>, length: usize, zero: T) -> &mut [T] {
    buffer.resize(length.max(buffer.len()), zero);
    &mut buffer[..length]
}
