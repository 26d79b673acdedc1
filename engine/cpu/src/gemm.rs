//! Projections. Weights are decoded from the map a few rows at a time, used on every row of the panel, and dropped.

use crate::rows::Rows;
use crate::simd::{LANES, Lanes, Simd, Strided};
use crate::weights::decode_row;
use hunch_core::formats::Precision;
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;
use std::ops::Range;

/// Weight rows that are decoded together: whole register groups on every instruction set.
const BLOCK: usize = 48;

/// A tile is [`LANES`] rows of the panel, transposed. The buffers are kept between calls.
pub struct Gemm {
    simd: Simd,
    /// `[tile][input]`.
    inputs: Vec<Lanes>,
    /// `[block][tile][BLOCK]`.
    sums: Vec<Lanes>,
}

/// One tile of a product.
pub struct Tile<'a> {
    sums: &'a [Lanes],
    block_step: usize,
}

impl Tile<'_> {
    #[inline(always)]
    pub fn output(&self, output: usize) -> &Lanes {
        &self.sums[output / BLOCK * self.block_step + output % BLOCK]
    }
}

impl Gemm {
    pub fn new(simd: Simd) -> Self {
        Self { simd, inputs: Vec::new(), sums: Vec::new() }
    }

    /// Multiplies `input` by the rows `outputs` of `matrix`. [`Gemm::write`] delivers the product.
    pub fn multiply(&mut self, matrix: &Stack, outputs: Range<usize>, precision: Precision, input: &Rows) -> &Self {
        let (simd, width, tiles) = (self.simd, input.width, input.count().div_ceil(LANES));
        assert_eq!(width, matrix.inputs(), "the input of {} has another width", matrix.parts()[0].name);
        self.inputs.resize(tiles * width, Lanes::default());
        let rows = input.values.par_chunks(LANES * width);
        self.inputs.par_chunks_mut(width).zip(rows).for_each(|(tile, rows)| transpose(rows, tile));

        // Without the padding, rows of a power-of-two width would all fall in one cache set.
        let output_step = width + LANES;
        self.sums.resize(outputs.len().div_ceil(BLOCK) * tiles * BLOCK, Lanes::default());
        let blocks = self.sums.par_chunks_mut(tiles * BLOCK).enumerate();
        blocks.for_each_init(Vec::new, |decoded, (block, sums)| {
            let first = outputs.start + block * BLOCK;
            let count = BLOCK.min(outputs.end - first);
            decoded.resize(count * output_step, 0.0);
            for (output, decoded) in (first..).zip(decoded.chunks_mut(output_step)) {
                let (tensor, row) = locate(matrix, output);
                decode_row(tensor, row, precision, &mut decoded[..width]);
            }
            let weights = Strided { values: decoded, output_step, input_step: 1 };
            sums.par_chunks_mut(BLOCK).zip(self.inputs.par_chunks(width)).for_each(|(sums, inputs)| {
                sums.fill(Lanes::default());
                simd.accumulate(weights, inputs, &mut sums[..count]);
            });
        });
        self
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
        let block_step = out.len().div_ceil(LANES * width) * BLOCK;
        out.par_chunks_mut(LANES * width).enumerate().for_each(|(tile, rows)| {
            let tile = Tile { sums: &self.sums[tile * BLOCK..], block_step };
            self.simd.vectorize(
                #[inline(always)]
                || {
                    // A square at a time, so that every cache line is visited once.
                    let mut square = [Lanes::default(); LANES];
                    for first in (0..columns.len()).step_by(LANES) {
                        let square = &mut square[..LANES.min(columns.len() - first)];
                        for (column, lanes) in (first..).zip(square.iter_mut()) {
                            *lanes = value(&tile, column);
                        }
                        for (lane, row) in (0..LANES).zip(rows.chunks_exact_mut(width)) {
                            for (out, lanes) in row[columns.start + first..].iter_mut().zip(&*square) {
                                store(out, lanes.0[lane]);
                            }
                        }
                    }
                },
            );
        });
    }
}

/// Lays up to [`LANES`] rows across the lanes of `tile`, which is as long as a row. Spare lanes get zeros.
pub fn transpose(rows: &[f32], tile: &mut [Lanes]) {
    let width = tile.len();
    for (first, square) in (0..).step_by(LANES).zip(tile.chunks_mut(LANES)) {
        square.fill(Lanes::default());
        for (lane, row) in (0..LANES).zip(rows.chunks_exact(width)) {
            square.iter_mut().zip(&row[first..]).for_each(|(lanes, value)| lanes.0[lane] = *value);
        }
    }
}

/// The part of a stack that holds an output, and its row there.
fn locate(matrix: &Stack, mut output: usize) -> (&Tensor, usize) {
    for part in matrix.parts() {
        if output < part.rows {
            return (part, output);
        }
        output -= part.rows;
    }
    panic!("an output lies past the stack of {}", matrix.parts()[0].name)
}
