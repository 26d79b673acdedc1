//! Chooses the portable GEMM's tile. Every choice gives the same bits, so this is about time alone.

use crate::card::Card;
use crate::params::TILE_FEATURES;

/// The rows of a block's tile.
pub const TILE_ROWS: [usize; 3] = [32, 96, 128];

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// A multiple of 128.
    pub features: usize,
    pub rows: usize,
    pub inputs: usize,
    /// Parts that the inputs are cut into, each summed by blocks of its own.
    pub slices: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// Into [`TILE_ROWS`].
    pub index: usize,
    pub blocks: usize,
    pub band_tiles: usize,
}

impl Problem {
    /// The tile with the least estimated time or, for tests, the `pinned`th.
    pub fn choose(&self, card: &Card, pinned: Option<usize>) -> Choice {
        let blocks = |index: usize| self.features / TILE_FEATURES as usize * self.rows.div_ceil(TILE_ROWS[index]);
        // Fetching and widening a stage's weights costs about as much as 40 rows of MMAs.
        let cost =
            |&index: &usize| (blocks(index) * self.slices).div_ceil(card.multiprocessors) * (TILE_ROWS[index] + 40);
        let index = pinned.or_else(|| (0..TILE_ROWS.len()).min_by_key(cost)).unwrap_or(0) % TILE_ROWS.len();
        let row_tiles = self.rows.div_ceil(TILE_ROWS[index]);
        let bands = (row_tiles * TILE_ROWS[index] * self.inputs * 2).div_ceil((card.l2_bytes / 2).max(1));
        Choice { index, blocks: blocks(index), band_tiles: row_tiles.div_ceil(bands) }
    }
}
