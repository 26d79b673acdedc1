//! Row-major activations.

use rayon::prelude::*;
use std::ops::Range;

/// A matrix of activations, row after row.
#[derive(Default)]
pub struct Rows {
    pub values: Vec<f32>,
    pub width: usize,
}

impl Rows {
    pub fn zeros(rows: usize, width: usize) -> Self {
        Self { values: vec![0.0; rows * width], width }
    }

    /// `fill` is handed each row as zeros.
    pub fn from_fn(rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let mut this = Self::zeros(rows, width);
        this.fill(0..rows, fill);
        this
    }

    /// Keeps the allocation, and the values too if the shape is the same.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        self.values.resize(rows * width, 0.0);
        self.width = width;
    }

    pub fn count(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn range_mut(&mut self, rows: Range<usize>) -> &mut [f32] {
        &mut self.values[rows.start * self.width..rows.end * self.width]
    }

    /// Hands each of `rows` to `fill` in parallel, with its place among them.
    pub fn fill(&mut self, rows: Range<usize>, fill: impl Fn(usize, &mut [f32]) + Sync) {
        let width = self.width;
        self.range_mut(rows).par_chunks_mut(width).enumerate().for_each(|(index, row)| fill(index, row));
    }
}
