//! What the pool knows of one pack.

use crate::image::ImageKey;
use crate::pack::Pack;
use crate::pass::Mask;
use crate::schedule::Block;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

/// What a pack's rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Knowledge,
    /// A bidirectional state, each row of which depends on all the others.
    WholeState,
    /// The rows between two kept points of a causal state.
    PartOfState,
}

impl Kind {
    pub fn of_state(state: &Block) -> Self {
        if state.mask == Mask::Causal { Self::PartOfState } else { Self::WholeState }
    }
}

/// All that decides a pack's rows, given its parent's.
pub struct Key {
    client: usize,
    pub kind: Kind,
    mask: Mask,
    /// Its rows in their block.
    pub rows: Range<usize>,
    tokens: Vec<u32>,
    /// The block's images that have a row among these.
    images: Vec<(Range<usize>, ImageKey)>,
}

fn images_among<'a>(block: &'a Block, rows: &Range<usize>) -> impl Iterator<Item = &'a (Range<usize>, ImageKey)> {
    block.images.iter().filter(|(own, _)| own.start < rows.end && rows.start < own.end)
}

impl Key {
    pub fn new(client: usize, kind: Kind, block: &Block, rows: Range<usize>) -> Self {
        let tokens = block.tokens[rows.clone()].to_vec();
        let images = images_among(block, &rows).cloned().collect();
        Self { client, kind, mask: block.mask, rows, tokens, images }
    }

    /// The offset at which a block that has the rows before these first differs from them, or else their end. It is
    /// 0 for a block that can have no use for any of them.
    pub fn agreement(&self, client: usize, kind: Kind, block: &Block) -> usize {
        let is_alike = self.client == client && self.kind == kind && self.mask == block.mask;
        if !is_alike || (kind != Kind::PartOfState && block.tokens.len() != self.tokens.len()) {
            return 0;
        }
        let theirs = block.tokens.get(self.rows.start..).unwrap_or_default();
        let equal_tokens = if theirs.starts_with(&self.tokens) {
            self.tokens.len()
        } else {
            self.tokens.iter().zip(theirs).take_while(|(own, theirs)| own == theirs).count()
        };
        let theirs_alone = images_among(block, &self.rows).filter(|image| !self.images.contains(image));
        let own_alone = self.images.iter().filter(|image| !block.images.contains(image));
        let other_images = theirs_alone.chain(own_alone).map(|(rows, _)| rows.start);
        other_images.fold(self.rows.start + equal_tokens, usize::min)
    }
}

/// A pack, and its kept point in the pages after it.
pub struct Entry {
    /// A number that no other has had, and that is larger than its parent's.
    pub id: u64,
    /// The entry whose rows come just before.
    pub parent: Option<u64>,
    pub key: Key,
    pub first_page: usize,
    /// Whether it still has its kept point. A part of a state serves its descendants without one.
    pub has_point: bool,
    /// Whether the pass that computes it has ended.
    pub is_built: bool,
    /// The passes under way that read or write it.
    pub users: usize,
    /// Whether a pass other than its first has used it, or most of the state that it ends.
    pub is_reused: bool,
    /// The number of the latest lease that had it. That is never less than a descendant's.
    pub used: u64,
    /// The number of the latest lease that wrote its kept point or went on from there.
    pub point_used: u64,
    /// The time of the latest lease that had it.
    pub used_at: Duration,
}

impl Entry {
    pub fn pack(&self) -> Pack {
        Pack { first_page: self.first_page, rows: self.key.rows.len() }
    }
}
