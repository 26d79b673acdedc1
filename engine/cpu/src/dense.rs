//! Plain transformer operations on all of some rows at once, which the joint head and the vision tower share.

use crate::attention::softmax;
use crate::gemm::{Gemm, transpose};
use crate::math::rms_norm;
use crate::rows::Rows;
use crate::simd::{LANES, Lanes, Simd, Strided};
use hunch_core::formats::Precision;
use hunch_core::joint::{Linear, Norm};
use hunch_core::tensor::Stack;
use rayon::prelude::*;
use std::ops::Range;

/// Rows that are multiplied at once, which bounds the GEMM's buffers.
const PIECE_ROWS: usize = 512;

pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

pub fn layer_norm(row: &mut [f32], norm: &Norm, epsilon: f32) {
    let mean = row.iter().sum::<f32>() / row.len() as f32;
    row.iter_mut().for_each(|value| *value -= mean);
    rms_norm(row, &norm.weight, epsilon);
    add(row, &norm.bias);
}

/// The LayerNorm of each row.
pub fn normed(rows: &Rows, norm: &Norm, epsilon: f32) -> Rows {
    Rows::from_fn(rows.count(), rows.width, |index, row| {
        row.copy_from_slice(rows.row(index));
        layer_norm(row, norm, epsilon);
    })
}

/// `matrix[outputs] · input`, where `input` is cut into rows as wide as the matrix.
pub fn project(gemm: &mut Gemm, matrix: &Stack, outputs: Range<usize>, input: &[f32]) -> Rows {
    let width = matrix.inputs();
    let mut out = Rows { values: Vec::with_capacity(input.len() / width * outputs.len()), width: outputs.len() };
    for piece in input.chunks(PIECE_ROWS * width) {
        let piece = Rows { values: piece.to_vec(), width };
        let product = gemm.multiply(matrix, outputs.clone(), Precision::Exact, &piece);
        out.values.extend(product.rows(piece.count(), outputs.len()).values);
    }
    out
}

/// [`project`], and then the bias.
pub fn linear(gemm: &mut Gemm, linear: &Linear, outputs: Range<usize>, input: &[f32]) -> Rows {
    let mut out = project(gemm, &linear.weight, outputs.clone(), input);
    out.fill(0..out.count(), |_, row| add(row, &linear.bias[outputs.clone()]));
    out
}

/// Softmax attention with no mask. A row of `seen` holds every head's key, and then every head's value.
pub fn attend(simd: Simd, head_width: usize, queries: &Rows, seen: &Rows) -> Rows {
    let width = queries.width;

    // [tile][head][dimension]: first the queries, then what they gathered.
    let mut heads = vec![Lanes::default(); queries.count().div_ceil(LANES) * width];
    heads.par_chunks_mut(width).zip(queries.values.par_chunks(LANES * width)).for_each(|(tile, queries)| {
        transpose(simd, queries, tile);
        tile.par_chunks_mut(head_width).enumerate().for_each(|(head, lanes)| {
            let rows = queries.len() / width;
            let keys = Strided { values: &seen.values[head * head_width..], output_step: 2 * width, input_step: 1 };
            let mut scores = vec![Lanes::default(); seen.count()];
            simd.accumulate(keys, lanes, &mut scores, rows);
            lanes.fill(Lanes::default());
            let values = Strided { values: &keys.values[width..], output_step: 1, input_step: 2 * width };
            let scale = 1.0 / (head_width as f32).sqrt();
            softmax(simd, &mut scores, scale, lanes, |weights, sums| simd.accumulate(values, weights, sums, rows));
        });
    });
    Rows::from_fn(queries.count(), width, |row, mixed| {
        mixed.iter_mut().zip(&heads[row / LANES * width..]).for_each(|(to, lanes)| *to = lanes.0[row % LANES]);
    })
}
