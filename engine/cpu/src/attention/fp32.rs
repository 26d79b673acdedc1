//! Attention's two products in FP32.

use super::KeyHead;
use super::sights::{HeadPiece, Sight};
use crate::gemm::transpose;
use crate::simd::{Lanes, Simd, Strided};
use hunch_core::formats::{from_bf16, to_bf16};
use hunch_core::int8_keys;
use hunch_core::pack::POINT_ROWS;
use std::cell::LazyCell;

pub struct Head {
    pub simd: Simd,
    pub pieces: Vec<HeadPiece>,
    pub head_width: usize,
}

impl Head {
    fn across_lanes(&self, queries: &[f32]) -> Vec<Lanes> {
        let mut lanes = vec![Lanes::default(); self.head_width];
        transpose(self.simd, queries, &mut lanes);
        lanes
    }
}

/// Queries as a GPU rounds them for INT8 keys. It has them in BF16 first.
fn in_int8(queries: &[f32]) -> Vec<f32> {
    let mut rounded: Vec<_> = queries.iter().map(|&value| from_bf16(to_bf16(value))).collect();
    rounded.as_chunks_mut().0.iter_mut().for_each(int8_keys::round);
    rounded
}

impl KeyHead for Head {
    fn score(&self, sights: &[Sight], queries: &[f32], scores: &mut Vec<Lanes>) {
        let head_width = self.head_width;
        let plain = self.across_lanes(queries);
        let rounded = LazyCell::new(|| self.across_lanes(&in_int8(queries)));
        let mut meet = |lanes: &[Lanes], keys: &[f32]| {
            let first = scores.len();
            scores.resize(first + keys.len() / head_width, Lanes::default());
            let keys = Strided { values: keys, output_step: head_width, input_step: 1 };
            self.simd.accumulate(keys, lanes, &mut scores[first..], queries.len() / head_width);
        };
        for sight in sights {
            let keys = &self.pieces[sight.piece].keys[..sight.rows * head_width];
            let (bf16, int8) = keys.split_at(sight.bf16_rows * head_width);
            meet(&plain, bf16);
            if !int8.is_empty() {
                meet(&rounded, int8);
            }
        }
    }

    fn gather(&self, sights: &[Sight], rows: usize, mut weights: &[Lanes], sums: &mut [Lanes]) {
        for sight in sights {
            // Partial sums end wherever a segment can have a kept point, so it makes no difference which it has.
            let runs = self.pieces[sight.piece].values.chunks(POINT_ROWS * self.head_width);
            for (values, weights) in runs.zip(weights[..sight.rows].chunks(POINT_ROWS)) {
                let values = Strided { values, output_step: 1, input_step: self.head_width };
                self.simd.accumulate(values, weights, sums, rows);
            }
            weights = &weights[sight.rows..];
        }
    }
}
