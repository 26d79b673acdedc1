//! Attention's two products in BF16, summed in FP32. The keys, and then the values, take the place of a projection's
//! weights.

use super::KeyHead;
use super::sights::{HeadPiece, Sight};
use crate::simd::bf16::pack::{interleaved, leading, pack_columns, pack_rows, pairs};
use crate::simd::bf16::{BLOCK, Bf16, CHUNK, Inputs, Operands, Upcoming, Weights};
use crate::simd::{LANES, Lanes, Simd};
use hunch_core::pack::POINT_ROWS;
use rayon::prelude::*;

const _: () = assert!(POINT_ROWS.is_multiple_of(CHUNK), "a kept point leaves every key in the same chunk of a sum");

pub struct Head {
    simd: Simd,
    set: Bf16,
    head_width: usize,
    /// For each piece, a matrix with an output for each key.
    keys: Vec<Matrix>,
    /// For each piece, a matrix with an input for each key.
    values: Vec<Matrix>,
}

/// BF16 weights, padded with zeros to whole blocks and chunks.
struct Matrix {
    lines: Vec<Lanes>,
    output_step: usize,
}

impl Matrix {
    fn zeros(outputs: usize, inputs: usize) -> Self {
        // An odd number of lines from one output to the next spreads them over the cache's sets.
        let output_step = inputs.div_ceil(CHUNK) | 1;
        Self { lines: vec![Lanes::default(); outputs.next_multiple_of(BLOCK) * output_step], output_step }
    }

    fn of_keys(simd: Simd, keys: &[f32], head_width: usize) -> Self {
        let mut matrix = Self::zeros(keys.len() / head_width, head_width);
        simd.vectorize(
            #[inline(always)]
            || {
                for (lines, key) in matrix.lines.chunks_mut(matrix.output_step).zip(keys.chunks(head_width)) {
                    for (line, chunk) in lines.iter_mut().zip(key.chunks(CHUNK)) {
                        *line = pairs(chunk);
                    }
                }
            },
        );
        matrix
    }

    fn of_values(simd: Simd, values: &[f32], head_width: usize) -> Self {
        let mut matrix = Self::zeros(head_width, values.len() / head_width);
        for (chunk, values) in values.chunks(CHUNK * head_width).enumerate() {
            for first in (0..head_width).step_by(LANES) {
                let mut square = [Lanes::default(); LANES];
                simd.vectorize(
                    #[inline(always)]
                    || {
                        for (lanes, both) in square.iter_mut().zip(values.chunks(2 * head_width)) {
                            let (even, odd) = both.split_at(head_width);
                            let odd = odd.get(first..).unwrap_or_default();
                            *lanes = interleaved(leading(&even[first..]), leading(odd));
                        }
                    },
                );
                let mut lines = [Lanes::default(); LANES];
                simd.transpose(&square, &mut lines);
                for (output, line) in (first..).zip(lines) {
                    matrix.lines[output * matrix.output_step + chunk] = line;
                }
            }
        }
        matrix
    }

    /// Adds its first outputs to `sums`, over as many of its first chunks as `inputs` has.
    fn accumulate(&self, set: Bf16, inputs: &[Inputs], sums: &mut [Lanes]) {
        for (lines, sums) in self.lines.chunks(BLOCK * self.output_step).zip(sums.chunks_mut(BLOCK)) {
            let weights = Weights { lines: bytemuck::cast_slice(lines), output_step: self.output_step };
            let operands = Operands { weights, inputs: &[inputs], outputs: sums.len(), upcoming: Upcoming::default() };
            if let [whole] = sums.as_chunks_mut().0 {
                set.accumulate(operands, std::slice::from_mut(whole));
                continue;
            }
            let mut padded = [[Lanes::default(); BLOCK]];
            padded[0][..sums.len()].copy_from_slice(sums);
            set.accumulate(operands, &mut padded);
            sums.copy_from_slice(&padded[0][..sums.len()]);
        }
    }
}

impl Head {
    pub fn new(simd: Simd, set: Bf16, pieces: &[HeadPiece], head_width: usize) -> Self {
        let keys = pieces.par_iter().map(|piece| Matrix::of_keys(simd, &piece.keys, head_width)).collect();
        let values = pieces.par_iter().map(|piece| Matrix::of_values(simd, &piece.values, head_width)).collect();
        Self { simd, set, head_width, keys, values }
    }
}

impl KeyHead for Head {
    fn score(&self, sights: &[Sight], queries: &[f32], scores: &mut Vec<Lanes>) {
        let mut inputs = vec![Inputs::default(); self.head_width.div_ceil(CHUNK)];
        pack_rows(self.simd, self.set, queries, self.head_width, &mut inputs);
        for sight in sights {
            let first = scores.len();
            scores.resize(first + sight.rows, Lanes::default());
            self.keys[sight.piece].accumulate(self.set, &inputs, &mut scores[first..]);
        }
    }

    /// The keys of a last chunk that the tile does not see have a weight of zero.
    fn gather(&self, sights: &[Sight], _: usize, mut weights: &[Lanes], sums: &mut [Lanes]) {
        let mut inputs = Vec::new();
        for sight in sights {
            inputs.resize(sight.rows.div_ceil(CHUNK), Inputs::default());
            pack_columns(self.simd, self.set, &weights[..sight.rows], &mut inputs);
            self.values[sight.piece].accumulate(self.set, &inputs, sums);
            weights = &weights[sight.rows..];
        }
    }
}

#[test]
fn every_instruction_set_gives_the_fp32_products_of_values_that_bf16_holds() {
    let small = |count: usize, seed: usize| (0..count).map(|at| ((at + seed).pow(2) / 7 % 9) as f32 - 4.0).collect();
    let simd = Simd::available()[0];
    for (head_width, rows) in [(40, 16), (64, 1), (256, 9)] {
        let piece = |keys| HeadPiece { keys: small(keys * head_width, keys), values: small(keys * head_width, 1) };
        let fp32 = super::fp32::Head { simd, pieces: vec![piece(1), piece(200), piece(97)], head_width };
        let sights = [(1, 193), (0, 1), (2, 97)].map(|(piece, rows)| Sight { piece, rows, bf16_rows: rows });
        let queries: Vec<f32> = small(rows * head_width, 5);
        let weights: Vec<f32> = small(291 * LANES, 3);
        let weights: Vec<_> = weights.as_chunks().0.iter().copied().map(Lanes).collect();
        let products = |head: &dyn KeyHead| -> Vec<Vec<f32>> {
            let mut scores = Vec::new();
            let mut sums = vec![Lanes::default(); head_width];
            head.score(&sights, &queries, &mut scores);
            head.gather(&sights, rows, &weights, &mut sums);
            scores.iter().chain(&sums).map(|lanes| lanes.0[..rows].to_vec()).collect()
        };
        for set in Bf16::available() {
            assert_eq!(products(&Head::new(simd, set, &fp32.pieces, head_width)), products(&fp32), "{set:?}");
        }
    }
}
