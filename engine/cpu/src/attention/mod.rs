//! Softmax attention over segments.

mod bf16;
mod fp32;
mod sights;

pub use sights::Seen;

use crate::math::{exp, rms_norm, sigmoid};
use crate::rows::Rows;
use crate::simd::bf16::Bf16;
use crate::simd::{LANES, Lanes, Simd};
use hunch_core::model::Geometry;
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::{Panel, Span};
use rayon::prelude::*;
use sights::{Sight, Sights};

/// One head's keys and values, as a tile of up to [`LANES`] queries is multiplied with them.
trait KeyHead: Sync {
    /// Appends `q·k` for each key that the tile sees, in a lane for each of `queries`, which are given row by row.
    fn score(&self, sights: &[Sight], queries: &[f32], scores: &mut Vec<Lanes>);

    /// Adds to `sums` the values that the tile sees, each times its weight, in at least the first `rows` lanes.
    fn gather(&self, sights: &[Sight], rows: usize, weights: &[Lanes], sums: &mut [Lanes]);
}

/// What a pass keeps for its attention layers.
pub struct Context {
    geometry: Geometry,
    /// The cosines and then the sines by which each row of the pass turns.
    turns: Rows,
    /// The current layer's keys and then its values, for each row of the pass.
    pub keys_values: Rows,
}

impl Context {
    pub fn new(geometry: Geometry, pass: &Pass) -> Self {
        let frequencies = geometry.rope_frequencies();
        let mut turns = Rows::zeros(pass.tokens().len(), geometry.rotary_width);
        for segment in pass.segments() {
            turns.fill(segment.rows.clone(), |offset, turn| {
                let position = segment.position_at(offset);
                for (pair, frequency) in frequencies.iter().enumerate() {
                    let (sine, cosine) = (position.of_pair(pair) as f32 * frequency).sin_cos();
                    turn[pair] = cosine;
                    turn[frequencies.len() + pair] = sine;
                }
            });
        }
        Self { geometry, turns, keys_values: Rows::zeros(pass.tokens().len(), geometry.key_value_outputs().len()) }
    }

    pub fn store_keys(&mut self, panel: &Panel, projected: &Rows, key_norm: Option<&[f32]>) {
        let Self { geometry, turns, keys_values } = self;
        keys_values.fill(panel.rows.clone(), |row, stored| {
            stored.copy_from_slice(&projected.row(row)[geometry.key_value_outputs()]);
            for key in stored.chunks_mut(geometry.head_width).take(geometry.key_heads) {
                norm_and_rotate(key, key_norm, geometry.norm_epsilon, turns.row(panel.rows.start + row));
            }
        });
    }

    pub fn attend(
        &self,
        (simd, bf16): (Simd, Option<Bf16>),
        seen @ Seen { pass, .. }: Seen,
        panel: &Panel,
        projected: &Rows,
        query_norm: Option<&[f32]>,
        mixed: &mut Rows,
    ) {
        let Geometry { query_heads, key_heads, head_width, gated_attention, norm_epsilon, .. } = self.geometry;
        let head_step = self.geometry.query_outputs().len() / query_heads;
        let tiles: Vec<Span> = panel.spans.iter().flat_map(tiles).collect();
        let sights = Sights::new(seen, &self.keys_values, &tiles);

        // [head][tile][dimension]: what the queries gather.
        let mut heads = vec![Lanes::default(); query_heads * tiles.len() * head_width];
        let group = query_heads / key_heads;
        heads.par_chunks_mut(group * tiles.len() * head_width).enumerate().for_each(|(key_head, heads)| {
            let pieces = sights.of_head(key_head, &self.geometry);
            let keys: Box<dyn KeyHead> = match bf16 {
                Some(set) => Box::new(bf16::Head::new(simd, set, &pieces, head_width)),
                None => Box::new(fp32::Head { simd, pieces, head_width }),
            };
            let scratch = || (Vec::new(), Vec::new());
            heads.par_chunks_mut(head_width).enumerate().for_each_init(scratch, |(queries, scores), (index, sums)| {
                let head = key_head * group + index / tiles.len();
                let tile = &tiles[index % tiles.len()];
                let segment = &pass.segments()[tile.segment];
                queries.resize(tile.rows * head_width, 0.0);
                for (row, query) in queries.chunks_mut(head_width).enumerate() {
                    query.copy_from_slice(&projected.row(tile.panel_row + row)[head * head_step..][..head_width]);
                    let turn = self.turns.row(segment.rows.start + tile.offset + row);
                    norm_and_rotate(query, query_norm, norm_epsilon, turn);
                }

                let sights = &sights.by_tile[index % tiles.len()];
                scores.clear();
                keys.score(sights, queries, scores);
                if segment.mask == Mask::Causal {
                    hide_later_rows(scores, tile.rows);
                }
                let scale = 1.0 / (head_width as f32).sqrt();
                softmax(simd, scores, scale, sums, |weights, sums| keys.gather(sights, tile.rows, weights, sums));
            });
        });

        mixed.reshape(panel.rows.len(), query_heads * head_width);
        mixed.fill(0..panel.rows.len(), |row, mixed| {
            let tile = tiles.partition_point(|tile| tile.panel_row <= row) - 1;
            let lane = row - tiles[tile].panel_row;
            for (head, mixed) in mixed.chunks_mut(head_width).enumerate() {
                let gathered = &heads[(head * tiles.len() + tile) * head_width..];
                mixed.iter_mut().zip(gathered).for_each(|(mixed, lanes)| *mixed = lanes.0[lane]);
                if gated_attention {
                    let gates = &projected.row(row)[head * head_step + head_width..];
                    mixed.iter_mut().zip(gates).for_each(|(mixed, gate)| *mixed *= sigmoid(*gate));
                }
            }
        });
    }
}

/// A causal tile's last keys are its own `rows`, and each is hidden from the rows before it.
fn hide_later_rows(scores: &mut [Lanes], rows: usize) {
    let first = scores.len() - rows;
    scores[first..].iter_mut().enumerate().for_each(|(key, score)| score.0[..key].fill(f32::NEG_INFINITY));
}

fn tiles(span: &Span) -> impl Iterator<Item = Span> {
    (0..span.rows).step_by(LANES).map(|row| Span {
        segment: span.segment,
        offset: span.offset + row,
        rows: LANES.min(span.rows - row),
        panel_row: span.panel_row + row,
    })
}

/// RMSNorm if there is a weight for it, and then the rotary embedding (RoPE).
fn norm_and_rotate(head: &mut [f32], norm: Option<&[f32]>, epsilon: f32, turn: &[f32]) {
    if let Some(weight) = norm {
        rms_norm(head, weight, epsilon);
    }
    let (cosines, sines) = turn.split_at(turn.len() / 2);
    let (firsts, seconds) = head.split_at_mut(cosines.len());
    for ((first, second), (cosine, sine)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
        let x = *first;
        let y = *second;
        *first = x * cosine - y * sine;
        *second = y * cosine + x * sine;
    }
}

/// The softmax of `scores * scale` down each lane. `gather` is handed weights that are yet to be divided by their
/// total, and adds to `sums`, which are then divided.
pub fn softmax(
    simd: Simd,
    scores: &mut [Lanes],
    scale: f32,
    sums: &mut [Lanes],
    gather: impl FnOnce(&[Lanes], &mut [Lanes]),
) {
    let inverses = weigh(simd, scores, scale).map(|total| (1.0 / total) as f32);
    gather(scores, sums);
    for sum in sums {
        sum.0.iter_mut().zip(inverses).for_each(|(sum, inverse)| *sum *= inverse);
    }
}

/// Turns scores into weights of at most 1, and returns each lane's total. That is in FP64, because a hundred thousand
/// terms may be added one by one.
fn weigh(simd: Simd, scores: &mut [Lanes], scale: f32) -> [f64; LANES] {
    let mut result = [0.0; LANES];
    simd.vectorize(
        #[inline(always)]
        || {
            let mut largest = [f32::NEG_INFINITY; LANES];
            for score in &*scores {
                for (largest, score) in largest.iter_mut().zip(score.0) {
                    *largest = if score > *largest { score } else { *largest };
                }
            }
            for score in &mut *scores {
                for (score, largest) in score.0.iter_mut().zip(&largest) {
                    *score = exp((*score - largest) * scale);
                }
            }
            let mut totals = [0.0; LANES];
            for weight in &*scores {
                totals.iter_mut().zip(&weight.0).for_each(|(total, weight)| *total += f64::from(*weight));
            }
            result = totals;
        },
    );
    result
}
