//! What a device must have room for.

use crate::vision::RECENT_ROWS;
use hunch_core::family::Limits;
use hunch_core::image::DEFAULT_MOST_PIXELS;
use hunch_core::model::Model;
use hunch_core::pack::PackLayout;
use hunch_core::pass::Mask;
use hunch_core::schedule::state_pages;
use hunch_core::tower::{PATCH_SIDE, Tower};

/// The rows that a device always has room for, so that the warm-up fits under any limits. They are planned before
/// the tokenizer is built, so no pass of the warm-up may be longer even at a token a byte.
pub const LEAST_PASS_ROWS: usize = 12_288;
/// The rows that the middle lane has for questions, beside a quarter of the context.
const QUESTION_ROWS: usize = 1024;
const LEAST_DEFAULT_PACK_BYTES: u64 = 2 << 30;

/// A model as it is stored, and the longest pass that it must serve.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    /// The model, before any requantizing.
    pub model: &'a Model,
    /// The rows of the longest pass.
    pub max_pass_rows: usize,
    /// The rows of that pass for each token of `max_context`, for naming one that would fit.
    pub prompts_a_pass: usize,
    /// The rows of the longest pass that should be able to go ahead of a longer one, where there is room for that.
    pub middle_pass_rows: usize,
    /// The mask and the rows of the longest state that is kept, if any is.
    pub kept_state: Option<(Mask, usize)>,
    /// A tower to put beside the model. A device that has no room for it takes the model alone.
    pub tower: Option<TowerDemand<'a>>,
}

/// A vision tower, and how much it must hold.
#[derive(Clone, Copy)]
pub struct TowerDemand<'a> {
    /// The tower, as it is stored.
    pub tower: &'a Tower,
    /// The patches of one pass.
    pub most_patches: usize,
    /// The most rows of images that lie in the host's memory at once.
    pub held_rows: usize,
}

impl<'a> TowerDemand<'a> {
    /// What pictures of up to `most_pixels` need, in requests within these limits.
    pub fn new(tower: &'a Tower, most_pixels: usize, limits: Limits) -> Self {
        // Under a lower limit a pass still holds as much, so that small pictures can share it.
        let most_patches = most_pixels.max(DEFAULT_MOST_PIXELS) / PATCH_SIDE.pow(2);
        Self { tower, most_patches, held_rows: RECENT_ROWS + limits.per_request_context }
    }
}

impl<'a> Demand<'a> {
    /// What the warm-up and any request within these limits need.
    pub fn new(model: &'a Model, limits: Limits) -> Self {
        Self {
            prompts_a_pass: limits.prompts_a_pass(),
            middle_pass_rows: limits.per_question_context / 4 + QUESTION_ROWS,
            ..Self::of_pass(model, limits.max_pass_rows.max(LEAST_PASS_ROWS))
        }
    }

    /// What a single pass of so many rows needs.
    pub fn of_pass(model: &'a Model, max_pass_rows: usize) -> Self {
        Self { model, max_pass_rows, prompts_a_pass: 1, middle_pass_rows: 0, kept_state: None, tower: None }
    }

    /// The pool that is wanted where no size is given, on a device whose activations take `value_bytes` each. It holds
    /// two of the longest state, so that one in steady use outlasts a stream of others.
    pub(crate) fn default_pack_bytes(&self, value_bytes: usize) -> u64 {
        let layout = PackLayout::new(self.model, value_bytes);
        let pages = self.kept_state.map_or(0, |(mask, rows)| state_pages(&layout, mask, rows));
        LEAST_DEFAULT_PACK_BYTES.max((2 * pages * layout.page_bytes) as u64)
    }
}
