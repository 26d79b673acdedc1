//! The pass: packed token rows cut into segments. Every family is expressed in it.

use crate::pack::Pack;
use alloc::vec::Vec;
use core::ops::Range;

/// What a row sees inside its own segment. DeltaNet layers are causal under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    Causal,
    Bidirectional,
}

/// A run of rows that continues its parent. It sees all of its ancestors and nothing of its siblings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Never empty.
    pub rows: Range<usize>,
    /// An earlier segment.
    pub parent: Option<usize>,
    /// What a segment with no parent continues, as if those rows were its parent.
    pub pack: Option<Pack>,
    pub mask: Mask,
    /// The position of its first row: the rows of all its ancestors.
    pub position: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    tokens: Vec<u32>,
    segments: Vec<Segment>,
    reads: Vec<usize>,
    stores: Option<Pack>,
}

impl Pass {
    /// Appends a segment and returns its index.
    ///
    /// # Panics
    /// If `tokens` is empty or `parent` is not a segment of this pass.
    pub fn push(&mut self, tokens: &[u32], parent: Option<usize>, mask: Mask) -> usize {
        assert!(!tokens.is_empty(), "a segment holds at least one row");
        let position = parent.map_or(0, |parent| self.segments[parent].position + self.segments[parent].rows.len());
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend_from_slice(tokens);
        self.segments.push(Segment { rows, parent, pack: None, mask, position });
        self.segments.len() - 1
    }

    /// A pass that leaves `tokens` in the pool, from that page on.
    pub fn storing(tokens: &[u32], mask: Mask, first_page: usize) -> Self {
        let mut pass = Self { stores: Some(Pack { first_page, rows: tokens.len() }), ..Self::default() };
        let segment = pass.push(tokens, None, mask);
        pass.read_last(segment);
        pass
    }

    /// Puts another pass's segments and reads after these. `held` stands in for its first segment, which is not read.
    pub fn append(&mut self, other: &Self, held: Option<Pack>) {
        let (left_out, left_out_rows) = held.map_or((0, 0), |pack| (1, pack.rows));
        let (first, first_row) = (self.segments.len(), self.tokens.len());
        let moved = |row: usize| first_row + row - left_out_rows;
        self.tokens.extend(&other.tokens[left_out_rows..]);
        self.reads.extend(other.reads.iter().map(|&row| moved(row)));
        self.segments.extend(other.segments[left_out..].iter().map(|segment| Segment {
            rows: moved(segment.rows.start)..moved(segment.rows.end),
            parent: segment.parent.and_then(|parent| Some(first + parent.checked_sub(left_out)?)),
            pack: held.filter(|_| segment.parent == Some(0)).or(segment.pack),
            ..*segment
        }));
    }

    /// Where its one segment is to be kept.
    pub fn stores(&self) -> Option<Pack> {
        self.stores
    }

    /// Asks for the logits of a segment's last row. They come back in the order they were asked for.
    pub fn read_last(&mut self, segment: usize) {
        self.reads.push(self.segments[segment].rows.end - 1);
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn reads(&self) -> &[usize] {
        &self.reads
    }

    /// `segment` and its ancestors, the root first.
    pub fn lineage(&self, segment: usize) -> Vec<&Segment> {
        let upwards = core::iter::successors(Some(&self.segments[segment]), |s| s.parent.map(|p| &self.segments[p]));
        let mut lineage: Vec<_> = upwards.collect();
        lineage.reverse();
        lineage
    }
}
