//! A product of inputs and weights that are rounded to BF16, summed in FP32.

use super::{BLOCK, Sums, Wanted, leading};
use crate::rows::Rows;
use crate::simd::bf16::pack::{pack_rows, round};
use crate::simd::bf16::{Bf16, CHUNK, Inputs, Line, MOST_RUN_CHUNKS, Operands, TILES, Upcoming, Weights};
use crate::simd::{LANES, Lanes, Simd};
use crate::weights::decode_row;
use hunch_core::formats::{Format, Precision};
use hunch_core::tensor::Tensor;
use rayon::prelude::*;
use std::cell::Cell;
use std::ops::Range;

thread_local! {
    /// Taken while in use: a thread that waits for its tiles may start on another block meanwhile.
    static COPIED: Cell<Vec<Lanes>> = const { Cell::new(Vec::new()) };
}

/// Fills `sums`, `[block][tile]`. `buffer` is for the rounded input.
pub fn multiply(simd: Simd, set: Bf16, wanted: &Wanted, input: &Rows, buffer: &mut Vec<Lanes>, sums: &mut [Sums]) {
    let tiles = input.count().div_ceil(LANES);
    let chunks = input.width.div_ceil(CHUNK);
    let inputs: &mut [Inputs] = leading(buffer, tiles * chunks * LANES, Lanes::default()).as_chunks_mut().0;
    let rows = input.values.par_chunks(LANES * input.width);
    inputs.par_chunks_mut(chunks).zip(rows).for_each(|(tile, rows)| pack_rows(simd, set, rows, input.width, tile));

    sums.par_chunks_mut(tiles).enumerate().for_each(|(block, sums)| {
        let mut buffer = COPIED.take();
        let outputs = wanted.outputs_of(block);
        for first in (0..chunks).step_by(set.run_chunks()) {
            let run = first..chunks.min(first + set.run_chunks());
            let in_place = set.reads_in_place().then(|| in_place(wanted, block, first)).flatten();
            let weights = in_place.unwrap_or_else(|| copied(simd, wanted, block, run.clone(), &mut buffer));
            let upcoming = if run.end < chunks { stored(wanted, block, run.end) } else { stored(wanted, block + 1, 0) };
            let calls = sums.par_chunks_mut(TILES).zip(inputs.par_chunks(TILES * chunks)).enumerate();
            calls.for_each(|(call, (sums, inputs))| {
                if first == 0 {
                    bytemuck::fill_zeroes(sums.as_flattened_mut());
                }
                let inputs: &Vec<_> = &inputs.chunks(chunks).map(|tile| &tile[run.clone()]).collect();
                let upcoming = Upcoming(&upcoming).share(call, tiles.div_ceil(TILES));
                set.accumulate(Operands { weights, inputs, outputs: outputs.len(), upcoming }, sums);
            });
        }
        COPIED.set(buffer);
    });
}

/// A block's weights from a chunk on, if the map has them as whole lines of BF16 in one tensor.
fn in_place<'a>(wanted: &'a Wanted, block: usize, chunk: usize) -> Option<Weights<'a>> {
    let (tensor, row) = wanted.locate(wanted.outputs_of(block).start);
    let is_whole = tensor.format == Format::Bf16 && tensor.columns.is_multiple_of(CHUNK) && row + BLOCK <= tensor.rows;
    let output_step = tensor.columns / CHUNK;
    is_whole.then(|| Weights { lines: &tensor.values.as_chunks().0[row * output_step + chunk..], output_step })
}

/// A run of a block's weights, as BF16 in `buffer`. Past a row's end they are zeros.
fn copied<'a>(simd: Simd, wanted: &Wanted, block: usize, run: Range<usize>, buffer: &'a mut Vec<Lanes>) -> Weights<'a> {
    // An odd number of lines from one output to the next spreads them over the cache's sets.
    let output_step = run.len() | 1;
    let lines: &mut [Line] = bytemuck::cast_slice_mut(leading(buffer, BLOCK * output_step, Lanes::default()));
    for (output, lines) in wanted.outputs_of(block).zip(lines.chunks_mut(output_step)) {
        let (tensor, row) = wanted.locate(output);
        let inputs = run.start * CHUNK..tensor.columns.min(run.end * CHUNK);
        let (weights, padding) = lines[..run.len()].as_flattened_mut().split_at_mut(2 * inputs.len());
        copy_row(simd, tensor, row, inputs, weights);
        padding.fill(0);
    }
    Weights { lines, output_step }
}

/// Writes some of a row's weights as the bytes of BF16 values.
fn copy_row(simd: Simd, tensor: &Tensor, row: usize, inputs: Range<usize>, bytes: &mut [u8]) {
    if tensor.format == Format::Bf16 {
        bytes.copy_from_slice(&tensor.row_values(row)[2 * inputs.start..2 * inputs.end]);
        return;
    }
    let decoded = &mut [0.0; MOST_RUN_CHUNKS * CHUNK][..inputs.len()];
    decode_row(tensor, row, inputs.start, Precision::Exact, decoded);
    simd.vectorize(
        #[inline(always)]
        || {
            for (bytes, value) in bytes.as_chunks_mut().0.iter_mut().zip(decoded) {
                *bytes = (round(*value) as u16).to_le_bytes();
            }
        },
    );
}

/// The stored bytes of each output of a block, from a chunk on.
fn stored<'a>(wanted: &'a Wanted, block: usize, chunk: usize) -> Vec<&'a [u8]> {
    let of_output = |output| {
        let (tensor, row) = wanted.locate(output);
        &tensor.row_values(row)[chunk * CHUNK * tensor.row_bytes() / tensor.columns..]
    };
    wanted.outputs_of(block).map(of_output).collect()
}
