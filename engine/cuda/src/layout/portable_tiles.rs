//! Chooses the portable GEMM's tile. Every choice gives the same bits, so this is about time alone.

use crate::card::Card;
use crate::params::{FORMAT_BF16, GEMM_TILE_THREADS, TILE_FEATURES};

/// The rows of the tiles that have 128 features, which every format has.
pub const TILE_ROWS: [usize; 3] = [32, 96, 128];

/// Fetching and widening a stage's weights costs about as much as this many rows of MMAs on 128 features.
const STAGE_OVERHEAD_ROWS: usize = 40;

/// The results that one block computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub features: usize,
    pub rows: usize,
}

impl Tile {
    pub fn threads(self) -> usize {
        self.features / TILE_FEATURES as usize * GEMM_TILE_THREADS as usize
    }
}

const fn narrow(index: usize) -> Tile {
    Tile { features: TILE_FEATURES as usize, rows: TILE_ROWS[index] }
}

const NARROW: [Tile; 3] = [narrow(0), narrow(1), narrow(2)];

/// It fetches each row half as often as the others.
const WIDE: Tile = Tile { features: 256, rows: 128 };

/// The tiles that weights in this `FORMAT_*` have a kernel for. They start with those of [`TILE_ROWS`].
pub fn tiles(format: i32) -> &'static [Tile] {
    if format == FORMAT_BF16 { &NARROW } else { &[NARROW[0], NARROW[1], NARROW[2], WIDE] }
}

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// `FORMAT_*` of the weights.
    pub format: i32,
    /// A multiple of 128.
    pub features: usize,
    pub rows: usize,
    pub inputs: usize,
    /// Parts that the inputs are cut into, each summed by blocks of its own.
    pub slices: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// Into the format's [`tiles`].
    pub index: usize,
    pub blocks: usize,
    pub band_tiles: usize,
}

impl Problem {
    /// The tile with the least estimated time or, for tests, the `pinned`th.
    pub fn choose(&self, card: &Card, pinned: Option<usize>) -> Choice {
        let has_even_tiles = self.features.is_multiple_of(WIDE.features);
        let tiles = if has_even_tiles { tiles(self.format) } else { &NARROW };
        let cheapest = || (0..tiles.len()).min_by_key(|&index| self.cost(card, tiles[index]));
        let index = pinned.or_else(cheapest).unwrap_or(0) % tiles.len();
        let tile = tiles[index];
        let row_tiles = self.rows.div_ceil(tile.rows);
        let bands = (row_tiles * tile.rows * self.inputs * 2).div_ceil((card.l2_bytes / 2).max(1));
        Choice { index, blocks: self.blocks(tile), band_tiles: row_tiles.div_ceil(bands) }
    }

    fn blocks(&self, tile: Tile) -> usize {
        self.features / tile.features * self.rows.div_ceil(tile.rows)
    }

    fn cost(&self, card: &Card, tile: Tile) -> usize {
        let waves = (self.blocks(tile) * self.slices).div_ceil(card.multiprocessors);
        waves * (tile.features / TILE_FEATURES as usize * tile.rows + STAGE_OVERHEAD_ROWS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::params::FORMAT_NVFP4;

    #[test]
    fn the_wide_tile_is_for_quantized_weights_and_passes_that_fill_the_card_with_it() {
        let a100 = Card::h100().as_a100();
        let chosen = |format, features, rows| {
            let choice = Problem { format, features, rows, inputs: 5120, slices: 1 }.choose(&a100, None);
            let tile = tiles(format)[choice.index];
            (tile.features, tile.rows, choice.blocks)
        };
        assert_eq!(chosen(FORMAT_NVFP4, 34_816, 4128), (256, 128, 136 * 33));
        assert_eq!(chosen(FORMAT_NVFP4, 34_816 + 128, 4128), (128, 128, 273 * 33));
        assert_eq!(chosen(FORMAT_BF16, 34_816, 4128), (128, 128, 272 * 33));
        assert_eq!(chosen(FORMAT_NVFP4, 34_816, 288), (128, 96, 272 * 3));
        assert_eq!(chosen(FORMAT_NVFP4, 5120, 1), (128, 32, 40));
    }
}
