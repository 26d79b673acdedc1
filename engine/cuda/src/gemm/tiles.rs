//! Chooses the tile of the portable GEMM and of Hopper's. Every choice gives the same bits, so this is about time alone.

use crate::Card;

/// What one block computes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub features: usize,
    pub rows: usize,
}

const fn shape(features: usize, rows: usize) -> Shape {
    Shape { features, rows }
}

pub const PORTABLE_SHAPES: [Shape; 3] = [shape(128, 32), shape(128, 96), shape(128, 128)];

pub const SM90_SHAPES: [Shape; 15] = [
    shape(128, 16),
    shape(128, 32),
    shape(128, 48),
    shape(128, 64),
    shape(128, 80),
    shape(128, 96),
    shape(128, 112),
    shape(128, 128),
    shape(128, 144),
    shape(128, 160),
    shape(128, 176),
    shape(128, 192),
    shape(256, 96),
    shape(256, 112),
    shape(256, 128),
];

/// The most rows that a tile reads past the end of the quantized activations.
pub const MOST_TILE_ROWS: usize = 192;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// A multiple of 128.
    pub features: usize,
    pub rows: usize,
    pub inputs: usize,
    /// Parts that the inputs are cut into, each summed by blocks of its own.
    pub slices: usize,
    /// Whether it runs on Hopper's FP8 GEMM.
    pub quantized: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// Into [`SM90_SHAPES`] or [`PORTABLE_SHAPES`].
    pub index: usize,
    pub blocks: usize,
    pub band_tiles: usize,
}

impl Problem {
    /// The tile with the least estimated time or, for tests, the `pinned`th of those that fit.
    pub fn choose(&self, card: &Card, pinned: Option<usize>) -> Choice {
        let shapes: &[Shape] = if self.quantized { &SM90_SHAPES } else { &PORTABLE_SHAPES };
        let fitting =
            shapes.iter().copied().enumerate().filter(|(_, shape)| self.features.is_multiple_of(shape.features));
        let chosen = match pinned {
            Some(pinned) => fitting.cycle().nth(pinned),
            None => fitting.min_by_key(|&(_, shape)| self.clocks(shape, card.multiprocessors)),
        };
        let (index, shape) = chosen.expect("tiles of 128 features fit every matrix");

        let row_tiles = self.rows.div_ceil(shape.rows);
        let tile_bytes = shape.rows * self.inputs * if self.quantized { 1 } else { 2 };
        let bands = (row_tiles * tile_bytes).div_ceil((card.l2_bytes / 2).max(1));
        let blocks = if self.quantized { self.tiles(shape).min(card.multiprocessors) } else { self.tiles(shape) };
        Choice { index, blocks, band_tiles: row_tiles.div_ceil(bands) }
    }

    fn tiles(&self, shape: Shape) -> usize {
        self.features / shape.features * self.rows.div_ceil(shape.rows)
    }

    /// A rough model: it only has to rank the tiles.
    fn clocks(&self, shape: Shape, multiprocessors: usize) -> usize {
        let waves = (self.tiles(shape) * self.slices).div_ceil(multiprocessors);
        if !self.quantized {
            // Fetching and widening a stage's weights costs about as much as 40 rows of MMAs.
            return waves * (shape.rows + 40);
        }
        let (stages, mmas) = (self.inputs / 128, shape.features / 64);
        let stage_bytes = (shape.features + shape.rows) * 128;
        let shared_memory = (mmas * (64 + shape.rows) * 128 + stage_bytes) / 128;
        let one_warpgroup = mmas / 2 * (shape.rows * 5 / 2 + 150);
        let in_the_multiprocessor = waves * stages * shared_memory.max(one_warpgroup);
        let from_l2 = self.tiles(shape) * stages * stage_bytes / (34 * multiprocessors);
        in_the_multiprocessor.max(from_l2) + waves * (1000 + 6 * mmas * shape.rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(features: usize, rows: usize) -> (Shape, Choice) {
        let h100 = Card {
            ordinal: 0,
            name: "H100".into(),
            capability: (9, 0),
            multiprocessors: 132,
            l2_bytes: 50 << 20,
            integrated: false,
            cuda_version: 13_000,
        };
        let choice = Problem { features, rows, inputs: 17408, slices: 1, quantized: true }.choose(&h100, None);
        (SM90_SHAPES[choice.index], choice)
    }

    #[test]
    fn a_short_pass_takes_one_wave_and_wastes_no_rows() {
        let (tile, choice) = chosen(5120, 288);
        assert_eq!(choice.blocks * tile.features * tile.rows, 5120 * 288);
        assert_eq!(choice.band_tiles * tile.rows, 288);
    }

    #[test]
    fn a_long_pass_takes_wide_tiles_where_they_divide_the_features() {
        assert_eq!(chosen(5120, 4128).0, shape(256, 128));
        assert_eq!(chosen(5120 + 128, 4128).0.features, 128);
    }

    #[test]
    fn no_tile_reads_past_the_slack() {
        assert_eq!(SM90_SHAPES.iter().map(|shape| shape.rows).max(), Some(MOST_TILE_ROWS));
    }
}
