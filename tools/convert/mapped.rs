//! Sweeps over mapped weights that leave none of their pages resident.

use crate::writer::row_pieces;
use hunch_core::requantize::largest_magnitude;
use hunch_core::tensor::{Bytes, Tensor};
use rayon::prelude::*;
use std::ops::Range;

/// Reading a piece maps pages of its neighbours too, which may have been released already.
/// So all that lies before a piece is released again this often, and at the end.
const SWEEP_BYTES: usize = 64 << 20;

pub fn release(bytes: &Bytes, read: Range<usize>) {
    let sweeps = read.end == bytes.len() || read.start / SWEEP_BYTES != read.end / SWEEP_BYTES;
    bytes.slice(if sweeps { 0 } else { read.start }..read.end).release();
}

pub fn release_rows(tensor: &Tensor, rows: &Range<usize>) {
    release(&tensor.values, rows.start * tensor.row_bytes()..rows.end * tensor.row_bytes());
}

/// Infinite if any value is not finite.
pub fn largest(tensor: &Tensor) -> f32 {
    let of_piece = |rows: Range<usize>| {
        let largest = largest_magnitude(tensor, rows.clone());
        release_rows(tensor, &rows);
        largest
    };
    let largest = row_pieces(tensor.rows, tensor.values.len()).into_par_iter().map(of_piece).reduce(|| 0.0, f32::max);
    tensor.values.release();
    largest
}
