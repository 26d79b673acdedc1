//! What a load is asked for.

use crate::suite::Suite;
use hunch_core::formats::Precision;
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub suite: Suite,
    pub precision: Precision,
    /// The row of each segment from which its keys are INT8, if any are. It is a multiple of 160, which cuts no tile.
    pub int8_keys_from: Option<usize>,
    pub max_pass_rows: usize,
    /// The rows of the longest pass that should be able to go ahead of a longer one, or 0 if a panel is enough.
    pub middle_pass_rows: usize,
    /// A multiple of 64; by default, the most that suits the card and fits.
    pub panel_rows: Option<usize>,
    /// The folder for a tiled file that the GEMMs read in place. With none, the tiles go to device memory.
    pub mapped_in: Option<&'a Path>,
    /// The most that the process may hold on the card, its context included.
    pub budget_bytes: Option<u64>,
    /// For a vision tower, which gets nothing if it does not fit beside the model. It goes before the pool.
    pub tower_bytes: u64,
    /// The bytes asked for the pool of packs, which gets less if the rest leaves less.
    pub pack_bytes: u64,
}
