//! What the scheduler is given, and what it gives back.

use crate::image::ImageKey;
use crate::pass::{Mask, Pass};
use crate::passes::Passes;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

/// The fewest rows of a state that is kept.
pub const KEPT_STATE_ROWS: usize = 1024;

/// The passes of one request, and what they start with that later requests may start with too.
#[derive(Debug, Default)]
pub struct Job {
    /// The passes. With none, the job only has its knowledge held.
    pub passes: Passes,
    /// The first segment of each pass, if that is the knowledge.
    pub knowledge: Option<Block>,
    /// The next segment's rows that are the state, if that may be kept and reused. Only a causal one goes on after them.
    pub state: Option<Block>,
    /// Whose job it is. It gains only from the jobs of the same client.
    pub client: usize,
}

impl From<Pass> for Job {
    /// The job of one pass that shares nothing.
    fn from(pass: Pass) -> Self {
        Self { passes: pass.into(), ..Self::default() }
    }
}

/// All that decides the first rows of a segment, given its ancestors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub tokens: Vec<u32>,
    /// The rows of each image, in order. Their tokens are the same for every picture.
    pub images: Vec<(Range<usize>, ImageKey)>,
    pub mask: Mask,
}

impl Block {
    /// The first `rows` of a pass's segment.
    pub fn of(pass: &Pass, segment: usize, rows: usize) -> Self {
        let segment = &pass.segments()[segment];
        let images = segment.images.iter().filter(|placed| placed.offset < rows);
        Self {
            tokens: pass.tokens()[segment.rows.clone()][..rows].to_vec(),
            images: images.map(|placed| (placed.offsets(), placed.image.key)).collect(),
            mask: segment.mask,
        }
    }
}

/// What became of a job's knowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackUse {
    /// The job computed it, and the pool now holds it.
    Built,
    /// The pool held it already.
    Held,
    /// The job computed it, and the pool had no room. The bits are the same.
    Off,
}

/// What a job that has run to its end gives.
#[derive(Debug, Default)]
pub struct Computed {
    /// The logits of its passes, one after another.
    pub logits: Vec<f32>,
    pub cost: Cost,
}

/// What a job took of the device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The rows that ran for it.
    pub rows: usize,
    /// The rows that did not have to, because the pool held them.
    pub reused_rows: usize,
    /// The rows that it left in the pool.
    pub kept_rows: usize,
    /// The jobs that shared its last pass, itself included; 0 if nothing ran.
    pub merged: usize,
    pub pack: Option<PackUse>,
    /// The time from its first step to its logits.
    pub took: Duration,
}
