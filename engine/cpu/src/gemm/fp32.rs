//! A product in FP32.

use super::{BLOCK, Sums, Wanted, leading, transpose};
use crate::rows::Rows;
use crate::simd::{LANES, Lanes, Simd, Strided};
use crate::weights::decode_row;
use hunch_core::formats::Precision;
use rayon::prelude::*;
use std::cell::Cell;

/// Weight rows that are decoded together: whole register groups on every instruction set.
const DECODED_ROWS: usize = BLOCK / 2;

thread_local! {
    /// Taken while in use: a thread that waits for its tiles may start on another block meanwhile.
    static DECODED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// Fills `sums`, `[block][tile]`, with weights as `precision` sees them. `buffer` is for the transposed input.
pub fn multiply(
    simd: Simd,
    wanted: &Wanted,
    precision: Precision,
    input: &Rows,
    buffer: &mut Vec<Lanes>,
    sums: &mut [Sums],
) {
    let width = input.width;
    let tiles = input.count().div_ceil(LANES);
    let inputs = leading(buffer, tiles * width, Lanes::default());
    let rows = input.values.par_chunks(LANES * width);
    inputs.par_chunks_mut(width).zip(rows).for_each(|(tile, rows)| transpose(simd, rows, tile));

    // Without the padding, rows of a power-of-two width would all fall in one cache set.
    let output_step = width + LANES;
    sums.par_chunks_mut(tiles).enumerate().for_each(|(block, sums)| {
        let mut buffer = DECODED.take();
        let outputs = wanted.outputs_of(block);
        for first in (0..outputs.len()).step_by(DECODED_ROWS) {
            let count = DECODED_ROWS.min(outputs.len() - first);
            let decoded = leading(&mut buffer, count * output_step, 0.0);
            for (output, decoded) in (outputs.start + first..).zip(decoded.chunks_mut(output_step)) {
                let (tensor, row) = wanted.locate(output);
                decode_row(tensor, row, 0, precision, &mut decoded[..width]);
            }
            let weights = Strided { values: decoded, output_step, input_step: 1 };
            sums.par_iter_mut().zip(inputs.par_chunks(width)).enumerate().for_each(|(tile, (sums, inputs))| {
                let sums = &mut sums[first..first + count];
                sums.fill(Lanes::default());
                simd.accumulate(weights, inputs, sums, input.count() - tile * LANES);
            });
        }
        DECODED.set(buffer);
    });
}
