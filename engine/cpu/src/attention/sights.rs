//! Which keys and values each tile of queries sees.

use crate::packs::Packs;
use crate::rows::Rows;
use hunch_core::model::Geometry;
use hunch_core::pass::{Mask, Pass, Segment};
use hunch_core::plan::Span;
use rayon::prelude::*;
use std::collections::HashMap;

/// Where a layer's queries find the rows that they see.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub pass: &'a Pass,
    pub packs: &'a Packs,
    pub layer: usize,
    /// The rows at the start of each segment whose keys a GPU would hold in BF16, and not in INT8.
    pub bf16_key_rows: usize,
}

/// The leading rows of a pack or of a segment.
#[derive(Clone, Copy)]
pub struct Sight {
    /// Its place in [`Sights::pieces`].
    pub piece: usize,
    pub rows: usize,
    /// How many of them come before its segment's keys turn INT8.
    pub bf16_rows: usize,
}

/// The keys and values that a panel's tiles see.
pub struct Sights<'a> {
    /// The stored rows of each pack and segment, as far as any tile sees them.
    pieces: Vec<&'a [f32]>,
    /// What each tile sees, in the order of its prompt.
    pub by_tile: Vec<Vec<Sight>>,
}

/// One head's part of a piece.
pub struct HeadPiece {
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
}

impl<'a> Sights<'a> {
    pub fn new(Seen { pass, packs, layer, bf16_key_rows }: Seen<'a>, stored: &'a Rows, tiles: &[Span]) -> Self {
        let mut pieces: Vec<&[f32]> = Vec::new();
        let mut places = HashMap::new();
        // `first_place` is that of the first row in its own segment.
        let mut see = |values: &'a [f32], rows: usize, first_place: usize| {
            let piece = *places.entry(values.as_ptr()).or_insert(pieces.len());
            pieces.resize(pieces.len().max(piece + 1), &[]);
            pieces[piece] = &values[..pieces[piece].len().max(rows * stored.width)];
            Sight { piece, rows, bf16_rows: bf16_key_rows.saturating_sub(first_place).min(rows) }
        };
        let of_tile = |tile: &Span| {
            let lineage = pass.lineage(tile.segment);
            let (own, ancestors) = lineage.split_last().expect("a lineage ends in its segment");
            let own_rows = if own.mask == Mask::Causal { tile.offset + tile.rows } else { own.rows.len() };
            let from = |segment: &Segment| &stored.values[segment.rows.start * stored.width..];
            let mut sights = Vec::new();
            if let Some(held) = &lineage[0].held {
                sights.extend(held.ancestors.iter().map(|&pack| see(packs.keys(pack, layer), pack.rows, 0)));
                let mut first_place = 0;
                for &pack in &held.beginning {
                    sights.push(see(packs.keys(pack, layer), pack.rows, first_place));
                    first_place += pack.rows;
                }
            }
            sights.extend(ancestors.iter().map(|segment| see(from(segment), segment.rows.len(), segment.held_rows)));
            sights.push(see(from(own), own_rows, own.held_rows));
            sights
        };
        let by_tile = tiles.iter().map(of_tile).collect();
        Self { pieces, by_tile }
    }

    /// Copies a head's keys and values together. In the stored rows they lie a page apart, and in one cache set.
    pub fn of_head(&self, key_head: usize, &Geometry { key_heads, head_width, .. }: &Geometry) -> Vec<HeadPiece> {
        let part = |piece: &[f32], part: usize| {
            let rows: Vec<&[f32]> = piece.chunks(head_width).skip(part).step_by(2 * key_heads).collect();
            rows.concat()
        };
        let of_piece =
            |piece: &&[f32]| HeadPiece { keys: part(piece, key_head), values: part(piece, key_heads + key_head) };
        self.pieces.par_iter().map(of_piece).collect()
    }
}
