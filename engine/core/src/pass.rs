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

/// A question as the joint head reads it. Rows count from the segment's start, and no range is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The row of the type embedding: 0 for noul, 1 for choice and 2 for score.
    pub kind: usize,
    pub question: Range<usize>,
    pub options: Vec<Range<usize>>,
}

/// A segment that the joint head reads whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JointRead {
    pub segment: usize,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    tokens: Vec<u32>,
    segments: Vec<Segment>,
    reads: Vec<usize>,
    joint_reads: Vec<JointRead>,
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
        let moved_read = |read: &JointRead| JointRead { segment: first + read.segment - left_out, ..read.clone() };
        self.joint_reads.extend(other.joint_reads.iter().map(moved_read));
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

    /// Asks for the logits of the row `offset` rows into a segment. They come back in the order they were asked for.
    ///
    /// # Panics
    /// If the segment has no such row.
    pub fn read(&mut self, segment: usize, offset: usize) {
        let rows = &self.segments[segment].rows;
        assert!(offset < rows.len(), "a segment of {} rows has no row {offset}", rows.len());
        self.reads.push(rows.start + offset);
    }

    pub fn read_last(&mut self, segment: usize) {
        self.read(segment, self.segments[segment].rows.len() - 1);
    }

    /// Asks the joint head for a logit an option, in the order given. The segment has no parent and no pack.
    pub fn read_jointly(&mut self, segment: usize, fields: Vec<Field>) {
        self.joint_reads.push(JointRead { segment, fields });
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

    pub fn joint_reads(&self) -> &[JointRead] {
        &self.joint_reads
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.joint_reads.iter().flat_map(|read| &read.fields)
    }

    /// How many rows of logits it gives: one for each row that is read, or for each option of its fields.
    pub fn outputs(&self) -> usize {
        self.reads.len() + self.fields().map(|field| field.options.len()).sum::<usize>()
    }

    /// `segment` and its ancestors, the root first.
    pub fn lineage(&self, segment: usize) -> Vec<&Segment> {
        let upwards = core::iter::successors(Some(&self.segments[segment]), |s| s.parent.map(|p| &self.segments[p]));
        let mut lineage: Vec<_> = upwards.collect();
        lineage.reverse();
        lineage
    }
}
