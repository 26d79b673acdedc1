//! Cuts a projection into launches of Hopper's GEMM. Every cut gives the same bits, so this is about time alone.

use crate::Card;
use crate::params::{SM90_GEMM_STAGE_BYTES, TILE_FEATURES};
use std::ops::Range;

/// A block's tile is 128 features by `parts` MMAs of `columns` rows each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub parts: usize,
    pub columns: usize,
    /// What a stage takes against FP8 or BF16 and against NVFP4 weights, as measured on an H100.
    stage_ns: [usize; 2],
}

const fn shape(parts: usize, columns: usize, stage_ns: [usize; 2]) -> Shape {
    Shape { parts, columns, stage_ns }
}

pub const SHAPES: [Shape; 14] = [
    shape(1, 16, [200, 255]),
    shape(1, 32, [220, 270]),
    shape(1, 48, [260, 295]),
    shape(1, 64, [290, 315]),
    shape(1, 80, [315, 345]),
    shape(1, 96, [325, 365]),
    shape(1, 112, [355, 400]),
    shape(1, 128, [395, 435]),
    shape(1, 144, [435, 470]),
    shape(2, 80, [500, 510]),
    shape(2, 96, [575, 570]),
    shape(2, 112, [660, 645]),
    shape(2, 128, [745, 730]),
    shape(2, 144, [815, 815]),
];

/// The most rows that a tile reads past the end of the quantized activations.
pub const MOST_TILE_ROWS: usize = 288;
/// From one launch's last block on an SM to the next one's first MMA.
const LAUNCH_NS: usize = 2500;

impl Shape {
    pub fn rows(self) -> usize {
        self.parts * self.columns
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// A multiple of 128.
    pub features: usize,
    pub rows: usize,
    /// Of one row of activations.
    pub input_bytes: usize,
    pub is_nvfp4: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Into [`SHAPES`].
    pub shape: usize,
    pub feature_tiles: Range<usize>,
    pub rows: Range<usize>,
    pub paired: bool,
    pub blocks: usize,
    pub band_tiles: usize,
}

impl Launch {
    fn tiles(&self) -> usize {
        self.feature_tiles.len() * self.rows.len().div_ceil(SHAPES[self.shape].rows())
    }
}

impl Problem {
    fn launch(&self, card: &Card, shape: usize, feature_tiles: Range<usize>, rows: Range<usize>) -> Launch {
        // Up to 96 rows, sharing the activations saves less than keeping two blocks in step costs.
        let paired = SHAPES[shape].rows() > 96 && feature_tiles.len().is_multiple_of(2) && card.multiprocessors > 1;
        let (together, row_tiles) = (1 + usize::from(paired), rows.len().div_ceil(SHAPES[shape].rows()));
        let bands = (rows.len() * self.input_bytes).div_ceil((card.l2_bytes / 2).max(1));
        let blocks = (feature_tiles.len() * row_tiles).min(card.multiprocessors / together * together);
        Launch { shape, feature_tiles, rows, paired, blocks, band_tiles: row_tiles.div_ceil(bands) }
    }

    fn tile_ns(&self, launch: &Launch) -> usize {
        let shape = SHAPES[launch.shape];
        self.input_bytes / SM90_GEMM_STAGE_BYTES as usize * shape.stage_ns[usize::from(self.is_nvfp4)]
            + 400
            + 4 * shape.rows()
    }

    /// The blocks of `rest` start as those of `first` end.
    fn estimate_ns(&self, card: &Card, first: &Launch, rest: Option<&Launch>) -> usize {
        let (waves, tile_ns) = (first.tiles().div_ceil(first.blocks), self.tile_ns(first));
        let Some(rest) = rest else { return waves * tile_ns };
        let idle_in_last_wave = card.multiprocessors - (first.tiles() - (waves - 1) * first.blocks);
        let rest_ns = LAUNCH_NS + rest.tiles().div_ceil(rest.blocks) * self.tile_ns(rest);
        (waves * tile_ns).max((waves - usize::from(rest.blocks <= idle_in_last_wave)) * tile_ns + rest_ns)
    }

    /// One launch, or one of whole waves and a second, with smaller tiles, for the features or rows left over.
    pub fn plan(&self, card: &Card) -> Vec<Launch> {
        let (tiles, rows) = (self.features / TILE_FEATURES as usize, self.rows);
        let mut plans = Vec::new();
        for (index, shape) in SHAPES.iter().enumerate() {
            let row_tiles = rows.div_ceil(shape.rows());
            plans.push((self.launch(card, index, 0..tiles, 0..rows), None));
            let in_whole_waves = tiles * row_tiles / card.multiprocessors * card.multiprocessors;
            let (some_tiles, some_rows) = (in_whole_waves / row_tiles / 2 * 2, in_whole_waves / tiles * shape.rows());
            let mut cuts = vec![(some_tiles, rows, some_tiles..tiles, 0..rows)];
            cuts.extend([some_rows, rows / shape.rows() * shape.rows()].map(|cut| (tiles, cut, 0..tiles, cut..rows)));
            for (end_tile, end_row, rest_tiles, rest_rows) in cuts {
                if end_tile * end_row == 0 || rest_tiles.is_empty() || rest_rows.is_empty() {
                    continue;
                }
                let first = self.launch(card, index, 0..end_tile, 0..end_row);
                let rest = |rest| Some(self.launch(card, rest, rest_tiles.clone(), rest_rows.clone()));
                plans.extend((0..SHAPES.len()).map(|shape| (first.clone(), rest(shape))));
            }
        }
        let best = plans.into_iter().min_by_key(|(first, rest)| self.estimate_ns(card, first, rest.as_ref()));
        best.into_iter().flat_map(|(first, rest)| [Some(first), rest]).flatten().collect()
    }

    /// For checks: that shape and, in every other variant, a second launch of it for the later rows.
    pub fn pinned(&self, card: &Card, variant: usize) -> Vec<Launch> {
        let cut = if variant % 2 == 1 { self.rows / 16 * 8 } else { 0 };
        let launch = |rows| self.launch(card, variant % SHAPES.len(), 0..self.features / TILE_FEATURES as usize, rows);
        [0..cut, cut..self.rows].into_iter().filter(|rows| !rows.is_empty()).map(launch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(features: usize, rows: usize) -> Vec<Launch> {
        let h100 = Card {
            ordinal: 0,
            name: "H100".into(),
            capability: (9, 0),
            multiprocessors: 132,
            l2_bytes: 50 << 20,
            integrated: false,
            cuda_version: 13_000,
        };
        Problem { features, rows, input_bytes: 5120, is_nvfp4: true }.plan(&h100)
    }

    #[test]
    fn every_plan_covers_each_result_once_and_starts_on_whole_swizzles() {
        for (features, rows) in
            [128, 640, 5120, 34816].into_iter().flat_map(|f| (1..4608).step_by(37).map(move |r| (f, r)))
        {
            let launches = plan(features, rows);
            let area: usize = launches.iter().map(|launch| launch.feature_tiles.len() * launch.rows.len()).sum();
            let last = launches.last().unwrap();
            assert_eq!((area * 128, last.feature_tiles.end * 128, last.rows.end), (features * rows, features, rows));
            for launch in &launches {
                assert!(launch.rows.start % 8 == 0 && launch.blocks <= launch.tiles().min(132), "{launch:?}");
                assert!(!launch.paired || launch.blocks % 2 == 0, "{launch:?}");
            }
        }
    }

    #[test]
    fn the_few_tiles_after_whole_waves_get_a_launch_of_their_own() {
        let launches = plan(34816, 288);
        assert_eq!((launches[0].tiles(), SHAPES[launches[0].shape].rows()), (264, 288));
        assert!(launches[1].blocks > 64, "{launches:?}");
    }

    #[test]
    fn no_tile_reads_past_the_slack() {
        assert_eq!(SHAPES.iter().map(|shape| shape.rows()).max(), Some(MOST_TILE_ROWS));
    }
}
