//! The pass: packed rows cut into segments. Every family is expressed in it.

use crate::image::{Image, PlacedImage, Position};
use crate::pack::{Held, Kept, Reuse};
use crate::tensor::Tensor;
use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

/// What a row sees inside its own segment. DeltaNet layers are causal under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    Causal,
    Bidirectional,
}

/// A run of rows that continues its parent. It sees all of its ancestors and nothing of its siblings.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// The rows of the pass that are computed for it. There is at least one, and offsets count from the first.
    pub rows: Range<usize>,
    /// The earlier segment that it continues.
    pub parent: Option<usize>,
    /// What a segment with no parent continues in the pool.
    pub held: Option<Arc<Held>>,
    /// Its own first rows that the pool holds, which come before `rows`.
    pub held_rows: usize,
    /// What is to be kept of its rows, in order.
    pub kept: Vec<Kept>,
    pub mask: Mask,
    /// The rows of all its ancestors, held or not.
    pub rows_before: usize,
    /// The position that it starts at. That is `rows_before`, unless an ancestor has an image.
    pub position: usize,
    /// The images among its rows, in order. Their offsets count its held rows too.
    pub images: Vec<PlacedImage>,
}

/// What the residual starts from in one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Row<'a> {
    /// The embedding of this token.
    Token(u32),
    /// This row of an image's values.
    Patch(&'a Tensor, usize),
}

impl Segment {
    /// The position of the row `offset` rows into it. One past its last row is where its children start.
    pub fn position_at(&self, offset: usize) -> Position {
        let offset = self.held_rows + offset;
        let mut next_position = self.position;
        let mut next_offset = 0;
        for placed in self.images.iter().take_while(|placed| placed.offset <= offset) {
            let first = next_position + (placed.offset - next_offset);
            if placed.offsets().contains(&offset) {
                return placed.image.position(first, offset - placed.offset);
            }
            next_position = first + placed.image.positions();
            next_offset = placed.offsets().end;
        }
        Position([next_position + (offset - next_offset); 3])
    }

    /// The first position after its rows. No part of any of their positions is as large.
    pub fn end_position(&self) -> usize {
        self.position_at(self.rows.len()).0[0]
    }

    /// The rows of the pass that a joint head reads for it: places for those that are held, and then the others.
    pub fn joint_rows(&self) -> Range<usize> {
        self.rows.start - self.held_rows..self.rows.end
    }

    /// The kept rows that the one at `offset` is among, if it is.
    pub fn kept_at(&self, offset: usize) -> Option<&Kept> {
        self.kept.iter().find(|kept| (kept.offset..kept.end()).contains(&offset))
    }
}

/// A question as the joint head reads it. Rows count in [`Segment::joint_rows`], and no range is empty.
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

/// The rows that one forward computes, cut into segments, and which of them are read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// A token for every row. An image's rows have its placeholder.
    tokens: Vec<u32>,
    segments: Vec<Segment>,
    reads: Vec<usize>,
    joint_reads: Vec<JointRead>,
}

impl Pass {
    /// Appends a segment and returns its index.
    ///
    /// # Panics
    /// If `tokens` is empty or `parent` is not a segment of this pass.
    pub fn push(&mut self, tokens: &[u32], parent: Option<usize>, mask: Mask) -> usize {
        self.push_with_images(tokens, Vec::new(), parent, mask)
    }

    /// Appends a segment in which images stand in for some of the tokens, and returns its index.
    ///
    /// # Panics
    /// As [`Self::push`] does, and if the images are empty, out of order, overlap or reach past the tokens.
    pub fn push_with_images(
        &mut self,
        tokens: &[u32],
        images: Vec<PlacedImage>,
        parent: Option<usize>,
        mask: Mask,
    ) -> usize {
        assert!(!tokens.is_empty(), "a segment holds at least one row");
        let mut free = 0..tokens.len();
        for offsets in images.iter().map(PlacedImage::offsets) {
            let is_free = free.contains(&offsets.start) && offsets.end <= free.end;
            assert!(is_free && !offsets.is_empty(), "an image has rows {offsets:?}, where {free:?} are free");
            free.start = offsets.end;
        }
        let above = parent.map(|parent| &self.segments[parent]);
        let rows_before = above.map_or(0, |above| above.rows_before + above.rows.len());
        let position = above.map_or(0, Segment::end_position);
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend_from_slice(tokens);
        self.segments.push(Segment {
            rows,
            parent,
            held: None,
            held_rows: 0,
            kept: Vec::new(),
            mask,
            rows_before,
            position,
            images,
        });
        self.segments.len() - 1
    }

    /// Puts another pass's segments and reads after these, less the rows that `reuse` holds, none of which is read.
    /// A joint head reads them, so under one they keep their places, and are only left out of the panels.
    ///
    /// # Panics
    /// If such places would come after other rows, since a panel has no holes.
    pub fn append(&mut self, other: &Self, reuse: &Reuse) {
        let held = reuse.held.clone().map(Arc::new);
        let held_segments = held.as_ref().map_or(0, |held| held.ancestors.len());
        let held_rows: usize = held.iter().flat_map(|held| held.packs()).map(|pack| pack.rows).sum();
        let left_out_rows = if other.joint_reads.is_empty() { held_rows } else { 0 };
        assert!(left_out_rows == held_rows || self.tokens.is_empty(), "held rows of a joint read come first");

        let first_segment = self.segments.len();
        let first_row = self.tokens.len();
        let moved_row = |row: usize| first_row + row - left_out_rows;
        let moved_segment = |index: usize| Some(first_segment + index.checked_sub(held_segments)?);
        self.tokens.extend(&other.tokens[left_out_rows..]);
        self.reads.extend(other.reads.iter().map(|&row| moved_row(row)));
        for read in &other.joint_reads {
            let segment = moved_segment(read.segment).expect("a segment that is read is not held whole");
            self.joint_reads.push(JointRead { segment, fields: read.fields.clone() });
        }
        for (index, segment) in other.segments.iter().enumerate().skip(held_segments) {
            let own_held_rows = held_rows.saturating_sub(segment.rows.start);
            let parent = segment.parent.and_then(moved_segment);
            let kept = reuse.kept.iter().filter(|(owner, _)| *owner == index);
            self.segments.push(Segment {
                rows: moved_row(segment.rows.start + own_held_rows)..moved_row(segment.rows.end),
                parent,
                held: held.clone().filter(|_| parent.is_none()),
                held_rows: own_held_rows,
                kept: kept.map(|&(_, kept)| Kept { offset: kept.offset - own_held_rows, ..kept }).collect(),
                ..segment.clone()
            });
        }
    }

    /// This pass alone, as [`Self::append`] would leave it.
    pub fn reusing(&self, reuse: &Reuse) -> Self {
        let mut pass = Self::default();
        pass.append(self, reuse);
        pass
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

    /// Asks for the logits of a segment's last row.
    pub fn read_last(&mut self, segment: usize) {
        self.read(segment, self.segments[segment].rows.len() - 1);
    }

    /// Asks the joint head for a logit an option, in the order given. The segment has no ancestor.
    pub fn read_jointly(&mut self, segment: usize, fields: Vec<Field>) {
        self.joint_reads.push(JointRead { segment, fields });
    }

    /// Swaps its tokens out or back in, for [`crate::passes::Passes`].
    pub(crate) fn replace_tokens(&mut self, tokens: Vec<u32>) -> Vec<u32> {
        core::mem::replace(&mut self.tokens, tokens)
    }

    /// A token for every row. An image's rows have its placeholder.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// What the row `offset` rows into a segment starts from.
    pub fn row(&self, segment: usize, offset: usize) -> Row<'_> {
        let segment = &self.segments[segment];
        let from_start = segment.held_rows + offset;
        match segment.images.iter().find(|placed| placed.offsets().contains(&from_start)) {
            Some(PlacedImage { offset: first, image }) => {
                Row::Patch(image.values.as_ref().expect("the forward has checked the images"), from_start - first)
            }
            None => Row::Token(self.tokens[segment.rows.start + offset]),
        }
    }

    /// Replaces each of its images that has the key of one of these, which have their rows.
    pub(crate) fn fill_images(&mut self, encoded: &[Arc<Image>]) {
        for placed in self.segments.iter_mut().flat_map(|segment| &mut segment.images) {
            if let Some(image) = encoded.iter().find(|image| image.key == placed.image.key) {
                placed.image = image.clone();
            }
        }
    }

    /// The images of all its segments.
    pub fn images(&self) -> impl Iterator<Item = &PlacedImage> {
        self.segments.iter().flat_map(|segment| &segment.images)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The rows whose logits are asked for, in order.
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
