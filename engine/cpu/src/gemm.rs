//! Projections. Weights are decoded from the map a few rows at a time, used on every row of the panel, and dropped.

use crate::math::silu;
use crate::rows::Rows;
use crate::simd::{LANES, Lanes, Simd, Strided};
use crate::weights::decode_row;
use hunch_core::formats::Precision;
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;
use std::cell::Cell;
use std::ops::Range;

/// Weight rows that are decoded together: whole register groups on every instruction set.
const BLOCK: usize = 48;

thread_local! {
    /// Taken while in use: a thread that waits for its tiles may start on another block meanwhile.
    static DECODED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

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
        let simd = self.simd;
        let width = input.width;
        let tiles = input.count().div_ceil(LANES);
        assert_eq!(width, matrix.inputs(), "the input of {} has another width", matrix.parts()[0].name);
        let inputs = leading(&mut self.inputs, tiles * width);
        let rows = input.values.par_chunks(LANES * width);
        inputs.par_chunks_mut(width).zip(rows).for_each(|(tile, rows)| transpose(simd, rows, tile));

        // Without the padding, rows of a power-of-two width would all fall in one cache set.
        let output_step = width + LANES;
        let sums = leading(&mut self.sums, outputs.len().div_ceil(BLOCK) * tiles * BLOCK);
        sums.par_chunks_mut(tiles * BLOCK).enumerate().for_each(|(block, sums)| {
            let first = outputs.start + block * BLOCK;
            let count = BLOCK.min(outputs.end - first);
            let mut buffer = DECODED.take();
            let decoded = leading(&mut buffer, count * output_step);
            for (output, decoded) in (first..).zip(decoded.chunks_mut(output_step)) {
                let (tensor, row) = locate(matrix, output);
                decode_row(tensor, row, precision, &mut decoded[..width]);
            }
            let weights = Strided { values: decoded, output_step, input_step: 1 };
            sums.par_chunks_mut(BLOCK).zip(inputs.par_chunks(width)).enumerate().for_each(|(tile, (sums, inputs))| {
                sums.fill(Lanes::default());
                simd.accumulate(weights, inputs, &mut sums[..count], input.count() - tile * LANES);
            });
            DECODED.set(buffer);
        });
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
        let block_step = out.len().div_ceil(LANES * width) * BLOCK;
        out.par_chunks_mut(LANES * width).enumerate().for_each(|(tile, rows)| {
            let tile = Tile { sums: &self.sums[tile * BLOCK..], block_step };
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
fn leading<T: Copy + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    buffer.resize(length.max(buffer.len()), T::default());
    &mut buffer[..length]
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
