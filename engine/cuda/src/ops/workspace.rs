//! What every operation works on: the card, its buffers and the model's geometry.

use crate::arena::Arena;
use crate::card::Card;
use crate::driver::Context;
use crate::layout::matrix::Matrix;
use crate::params::{Encoded, ITEM_WARPS};
use crate::suite::{Encoding, Suite};
use hunch_core::model::Geometry;
use std::sync::Arc;

/// The threads of a block that gives each warp an item of its own.
pub const ITEM_THREADS: usize = ITEM_WARPS as usize * 32;

/// The blocks of such a kernel.
pub fn item_blocks(items: usize) -> usize {
    items.div_ceil(ITEM_WARPS as usize)
}

pub struct Workspace {
    pub context: Arc<Context>,
    /// The card that work is cut for. Over twins, that is the one they stand in for.
    pub card: Card,
    pub suite: Suite,
    pub geometry: Geometry,
    /// The rows at the start of each segment whose keys are BF16. The others' are INT8.
    pub bf16_key_rows: usize,
    pub arena: Arena,
    pub pinned: Pinned,
}

/// Overrides of the choice of kernels, for checks and timings.
#[derive(Clone, Copy, Default)]
pub struct Pinned {
    pub variant: Option<usize>,
    pub blocks: Option<usize>,
    pub stream_only: bool,
}

/// The two scratch buffers that projections read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Normed,
    Mixed,
}

/// What a GEMM needs in order to be cut up and launched.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub context: &'a Context,
    pub card: &'a Card,
    /// The variant of the kernels, if one is pinned.
    pub variant: Option<usize>,
}

impl Workspace {
    pub fn queue(&self) -> Queue<'_> {
        Queue { context: &self.context, card: &self.card, variant: self.pinned.variant }
    }

    /// Where `consumer` finds that side, if it does not read plain rows.
    pub fn encoded(&self, side: Side, consumer: &Matrix) -> Encoded {
        let scratch = &self.arena.scratch;
        consumer.encoding.map_or(Encoded::default(), |encoding| Encoded {
            codes: if side == Side::Normed { scratch.normed_codes.address } else { scratch.mixed_codes.address },
            row_scales: if encoding == Encoding::Bf16 { 0 } else { scratch.row_scales.address },
            encoding: encoding as i32,
            group_rows: self.suite.group_rows() as i32,
        })
    }
}
