//! Sweeps over mapped weights that leave none of their pages resident.

use hunch_checkpoint::writer::row_pieces;
use hunch_core::requantize::largest_magnitude;
use hunch_core::tensor::{Bytes, Tensor};
use rayon::prelude::*;
use std::ops::Range;

/// Reading a byte maps its neighbours too, as far as a huge page reaches, and they may have been released already.
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub fn release(bytes: &Bytes, read: Range<usize>) {
    bytes.slice(read).release_with_margin(HUGE_PAGE_BYTES);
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
    row_pieces(tensor.rows, tensor.values.len()).into_par_iter().map(of_piece).reduce(|| 0.0, f32::max)
}
