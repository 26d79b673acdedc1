//! Softmax attention over segments.

use crate::gemm::transpose;
use crate::math::{exp, rms_norm, sigmoid};
use crate::rows::Rows;
use crate::sights::{HeadPiece, Seen, Sight, Sights};
use crate::simd::{LANES, Lanes, Simd, Strided};
use hunch_core::formats::{from_bf16, to_bf16};
use hunch_core::image::Position;
use hunch_core::int8_keys;
use hunch_core::model::Geometry;
use hunch_core::pack::POINT_ROWS;
use hunch_core::pass::{Mask, Pass, Segment};
use hunch_core::plan::{Panel, Span};
use rayon::prelude::*;
use std::cell::LazyCell;

/// What a pass keeps for its attention layers.
pub struct Context {
    geometry: Geometry,
    /// The cosines and then the sines of each position.
    turns: Rows,
    /// The current layer's keys and then its values, for each row of the pass.
    pub keys_values: Rows,
}

impl Context {
    pub fn new(geometry: Geometry, pass: &Pass) -> Self {
        let positions = pass.segments().iter().map(Segment::end_position).max().unwrap_or(0);
        let frequencies = geometry.rope_frequencies();
        let mut turns = Rows::zeros(positions, geometry.rotary_width);
        turns.fill(0..positions, |position, turn| {
            for (pair, frequency) in frequencies.iter().enumerate() {
                let (sine, cosine) = (position as f32 * frequency).sin_cos();
                turn[pair] = cosine;
                turn[frequencies.len() + pair] = sine;
            }
        });
        Self { geometry, turns, keys_values: Rows::zeros(pass.tokens().len(), geometry.key_value_outputs().len()) }
    }

    pub fn store_keys(&mut self, pass: &Pass, panel: &Panel, projected: &Rows, key_norm: Option<&[f32]>) {
        let Self { geometry, turns, keys_values } = self;
        let positions: Vec<Position> = panel.spans.iter().flat_map(|span| positions(pass, span)).collect();
        keys_values.fill(panel.rows.clone(), |row, stored| {
            stored.copy_from_slice(&projected.row(row)[geometry.key_value_outputs()]);
            for key in stored.chunks_mut(geometry.head_width).take(geometry.key_heads) {
                norm_and_rotate(key, key_norm, geometry.norm_epsilon, turns, positions[row]);
            }
        });
    }

    pub fn attend(
        &self,
        simd: Simd,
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

        // [head][tile][dimension]: first the queries, then what they gathered.
        let mut heads = vec![Lanes::default(); query_heads * tiles.len() * head_width];
        let group = query_heads / key_heads;
        heads.par_chunks_mut(group * tiles.len() * head_width).enumerate().for_each(|(key_head, heads)| {
            let pieces = sights.of_head(key_head, &self.geometry);
            let scratch = || (Vec::new(), Vec::new());
            heads.par_chunks_mut(head_width).enumerate().for_each_init(scratch, |(queries, scores), (index, lanes)| {
                let head = key_head * group + index / tiles.len();
                let tile = &tiles[index % tiles.len()];
                queries.resize(tile.rows * head_width, 0.0);
                for ((row, position), query) in
                    (tile.panel_row..).zip(positions(pass, tile)).zip(queries.chunks_mut(head_width))
                {
                    query.copy_from_slice(&projected.row(row)[head * head_step..][..head_width]);
                    norm_and_rotate(query, query_norm, norm_epsilon, &self.turns, position);
                }
                let sights = &sights.by_tile[index % tiles.len()];
                transpose(simd, queries, lanes);
                score(simd, &pieces, sights, queries, lanes, scores);
                let is_causal = pass.segments()[tile.segment].mask == Mask::Causal;
                gather(simd, &pieces, sights, tile.rows, is_causal, lanes, scores);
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

/// Leaves `q·k` for each key that a tile sees. One head's `queries` are given row by row, and as a lane for each row.
fn score(
    simd: Simd,
    pieces: &[HeadPiece],
    sights: &[Sight],
    queries: &[f32],
    lanes: &[Lanes],
    scores: &mut Vec<Lanes>,
) {
    let head_width = lanes.len();
    let rounded = LazyCell::new(|| {
        // A GPU has them in BF16 first.
        let mut rounded: Vec<_> = queries.iter().map(|&value| from_bf16(to_bf16(value))).collect();
        rounded.as_chunks_mut().0.iter_mut().for_each(int8_keys::round);
        let mut lanes = vec![Lanes::default(); head_width];
        transpose(simd, &rounded, &mut lanes);
        lanes
    });
    scores.clear();
    let mut meet = |lanes: &[Lanes], keys: &[f32]| {
        let first = scores.len();
        scores.resize(first + keys.len() / head_width, Lanes::default());
        let keys = Strided { values: keys, output_step: head_width, input_step: 1 };
        simd.accumulate(keys, lanes, &mut scores[first..], queries.len() / head_width);
    };
    for sight in sights {
        let (bf16, int8) = pieces[sight.piece].keys[..sight.rows * head_width].split_at(sight.bf16_rows * head_width);
        meet(lanes, bf16);
        if !int8.is_empty() {
            meet(&rounded, int8);
        }
    }
}

/// Leaves `softmax(scores / sqrt(width)) v` for one head, in a lane for each of a tile's `rows`.
fn gather(
    simd: Simd,
    pieces: &[HeadPiece],
    sights: &[Sight],
    rows: usize,
    is_causal: bool,
    lanes: &mut [Lanes],
    scores: &mut [Lanes],
) {
    let head_width = lanes.len();
    if is_causal {
        // The last keys are the tile's own rows, and each is hidden from the rows before it.
        let first = scores.len() - rows;
        scores[first..].iter_mut().enumerate().for_each(|(key, score)| score.0[..key].fill(f32::NEG_INFINITY));
    }
    simd.vectorize(
        #[inline(always)]
        || softmax(scores, 1.0 / (head_width as f32).sqrt()),
    );

    lanes.fill(Lanes::default());
    let mut weights = &scores[..];
    for sight in sights {
        // Partial sums end wherever a segment can have a kept point, so it makes no difference which it has.
        let runs = pieces[sight.piece].values.chunks(POINT_ROWS * head_width);
        for (values, weights) in runs.zip(weights[..sight.rows].chunks(POINT_ROWS)) {
            simd.accumulate(Strided { values, output_step: 1, input_step: head_width }, weights, lanes, rows);
        }
        weights = &weights[sight.rows..];
    }
}

fn positions(pass: &Pass, span: &Span) -> impl Iterator<Item = Position> {
    let segment = &pass.segments()[span.segment];
    (span.offset..span.offset + span.rows).map(|offset| segment.position_at(offset))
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
fn norm_and_rotate(head: &mut [f32], norm: Option<&[f32]>, epsilon: f32, turns: &Rows, position: Position) {
    if let Some(weight) = norm {
        rms_norm(head, weight, epsilon);
    }
    let pairs = turns.width / 2;
    for pair in 0..pairs {
        let turn = turns.row(position.of_pair(pair));
        let cosine = turn[pair];
        let sine = turn[pairs + pair];
        let x = head[pair];
        let y = head[pairs + pair];
        head[pair] = x * cosine - y * sine;
        head[pairs + pair] = y * cosine + x * sine;
    }
}

/// The softmax of `scores * scale` down each lane.
#[inline(always)]
pub fn softmax(scores: &mut [Lanes], scale: f32) {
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
    // In FP64, because a hundred thousand terms may be added one by one.
    let mut totals = [0.0f64; LANES];
    for score in &*scores {
        totals.iter_mut().zip(&score.0).for_each(|(total, score)| *total += f64::from(*score));
    }
    let inverses = totals.map(|total| (1.0 / total) as f32);
    for score in scores {
        score.0.iter_mut().zip(inverses).for_each(|(score, inverse)| *score *= inverse);
    }
}
