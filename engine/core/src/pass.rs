//! The pass: packed token rows cut into segments. Every family is expressed in it.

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
    pub mask: Mask,
    /// The position of its first row: the rows of all its ancestors.
    pub position: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    tokens: Vec<u32>,
    segments: Vec<Segment>,
    reads: Vec<usize>,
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
        self.segments.push(Segment { rows, parent, mask, position });
        self.segments.len() - 1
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
