//! Cuts a projection into launches of Hopper's GEMM. Every cut gives the same bits, so this is about time alone.

use crate::card::Card;
use crate::params::*;
use std::ops::Range;

/// The rows of the largest tile, and so the most that one reads past the end of the quantized activations.
pub const MOST_TILE_ROWS: usize = 288;
const TILE_STEP_ROWS: usize = 16;

/// What a stage takes in each size of tile against FP8 or BF16 weights, as measured on an H200 at its power limit.
const STAGE_NS: [usize; 18] =
    [225, 240, 265, 290, 315, 350, 380, 425, 460, 515, 565, 600, 655, 690, 720, 755, 850, 880];
/// What a stage takes against NVFP4 weights, which the kernel expands.
const EXPANDING_STAGE_NS: [usize; 18] =
    [240, 275, 310, 345, 375, 405, 455, 490, 515, 550, 585, 620, 680, 725, 775, 810, 840, 865];
/// The rate at which weights come from DRAM.
const DRAM_BYTES_A_NS: usize = 2800;
/// At the power limit, reading so many bytes from DRAM takes the energy of a nanosecond of MMAs.
const POWER_BYTES_A_NS: usize = 20_000;
/// From one launch's last block on an SM to the next one's first MMA.
const LAUNCH_NS: usize = 2500;
/// The rate at which the next norm reads what a split-K launch leaves.
const ADDEND_BYTES_A_NS: usize = 2500;

/// The rows that a block's tile of 128 features can have.
pub fn tile_sizes() -> impl Iterator<Item = usize> + Clone {
    (TILE_STEP_ROWS..=MOST_TILE_ROWS).step_by(TILE_STEP_ROWS)
}

/// The rows of a tile's results that leave together, as `GemmTile::PIECE_ROWS` has them.
pub fn piece_rows(tile_rows: usize) -> usize {
    if tile_rows <= SM90_SMALL_TILE_ROWS as usize {
        tile_rows
    } else {
        (tile_rows / 2).next_multiple_of(TILE_STEP_ROWS)
    }
}

/// The slices in which a quantized matrix is added to the residual: enough to give an H100's SMs one each, unless
/// they would be short. It shapes the result's bits, so it depends on the matrix alone.
pub fn slices(features: usize, inputs: usize) -> usize {
    const SMS: usize = 132;
    let tiles = features / TILE_FEATURES as usize;
    // The emptier the card, the shorter a slice that still pays for its epilogue.
    let least_stages = tiles.clamp(2, 32);
    (SMS / tiles).min(inputs / SM90_GEMM_STAGE_BYTES as usize / least_stages).clamp(1, SM90_MOST_SLICES as usize)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// A multiple of 128.
    pub features: usize,
    pub rows: usize,
    /// The bytes of one row of activations.
    pub input_bytes: usize,
    /// Whether the weights are NVFP4, which the kernel expands.
    pub expands: bool,
    pub slices: usize,
    /// Whether there is room for the results of slices that go to different blocks.
    pub can_split: bool,
}

/// Which kernel a launch runs, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub tile_rows: usize,
    /// Whether a tile's slices go to different blocks. All launches of a projection agree.
    pub split_k: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub form: Form,
    pub feature_tiles: Range<usize>,
    pub rows: Range<usize>,
    /// Whether blocks run in clusters of two, which share their activations.
    pub paired: bool,
    pub blocks: usize,
    pub band_tiles: usize,
    /// Whether the weights stay in L2 like any other data, and are not the first to leave.
    pub keeps_weights: bool,
    /// The pieces of work that the blocks share out.
    items: usize,
}

/// Some tiles of features and some rows.
type Area = (Range<usize>, Range<usize>);

impl Problem {
    fn stages(&self) -> usize {
        self.input_bytes / SM90_GEMM_STAGE_BYTES as usize
    }

    fn forms(&self) -> impl Iterator<Item = Form> {
        let splits: &[bool] = if self.can_split { &[false, true] } else { &[false] };
        splits.iter().flat_map(|&split_k| tile_sizes().map(move |tile_rows| Form { tile_rows, split_k }))
    }

    fn launch(&self, card: &Card, form: Form, (feature_tiles, rows): Area) -> Launch {
        // Up to 128 rows, sharing the activations saves less than keeping two blocks in step costs. Above, L2 cannot
        // feed single blocks, and an odd tile is worth a second block that only helps to fetch.
        let paired = form.tile_rows > 128 && feature_tiles.len() > 1 && card.multiprocessors > 1;
        let cluster = 1 + usize::from(paired);
        let row_tiles = rows.len().div_ceil(form.tile_rows);
        let items =
            feature_tiles.len().next_multiple_of(cluster) * row_tiles * if form.split_k { self.slices } else { 1 };
        let bands = (rows.len() * self.input_bytes).div_ceil((card.l2_bytes / 2).max(1));
        Launch {
            form,
            feature_tiles,
            rows,
            paired,
            blocks: items.min(card.multiprocessors / cluster * cluster),
            band_tiles: row_tiles.div_ceil(bands),
            // Over long rows, the blocks that share a weight tile drift too far apart to find it otherwise.
            keeps_weights: self.input_bytes > 8192 && row_tiles > 3,
            items,
        }
    }

    fn item_ns(&self, form: Form) -> usize {
        let table = if self.expands { &EXPANDING_STAGE_NS } else { &STAGE_NS };
        let stage_ns = table[form.tile_rows / TILE_STEP_ROWS - 1];
        let epilogue_ns = 400 + 4 * form.tile_rows;
        if form.split_k {
            self.stages().div_ceil(self.slices) * stage_ns + epilogue_ns
        } else {
            self.stages() * stage_ns + self.slices * epilogue_ns
        }
    }

    /// What a launch takes on its own.
    fn launch_ns(&self, card: &Card, launch: &Launch) -> usize {
        let sixteenths = if self.expands { 9 } else { 16 };
        let weight_bytes = launch.feature_tiles.len() * TILE_FEATURES as usize * self.input_bytes / 16 * sixteenths;
        let results = launch.feature_tiles.len() * TILE_FEATURES as usize * launch.rows.len();
        let addend_bytes = if launch.form.split_k { self.slices * results * 2 } else { 0 };
        let item_ns = self.item_ns(launch.form);
        // Idle SMs leave their power to the others, which makes up for about a third of their time.
        let waves_ns = launch.items.div_ceil(launch.blocks) * item_ns;
        let mma_ns = (2 * waves_ns + launch.items * item_ns / card.multiprocessors) / 3;
        mma_ns.max(weight_bytes / DRAM_BYTES_A_NS) + weight_bytes / POWER_BYTES_A_NS + addend_bytes / ADDEND_BYTES_A_NS
    }

    /// What a second launch adds. Its blocks start as those of the first end.
    fn further_ns(&self, card: &Card, first: &Launch, rest: &Launch) -> usize {
        let in_last_wave = (first.items - 1) % first.blocks + 1;
        let fits_beside = rest.blocks <= card.multiprocessors - in_last_wave;
        let head_start_ns = if fits_beside { self.item_ns(first.form) * 2 / 3 } else { 0 };
        (LAUNCH_NS + self.launch_ns(card, rest)).saturating_sub(head_start_ns)
    }

    /// The ways to leave a first launch whole waves or whole tiles of that form, with what is then left over.
    fn cuts(&self, card: &Card, form: Form) -> impl Iterator<Item = (Area, Area)> {
        let tiles = self.features / TILE_FEATURES as usize;
        let rows = self.rows;
        let items_a_tile = if form.split_k { self.slices } else { 1 };
        let row_tiles = rows.div_ceil(form.tile_rows);
        let whole_waves = tiles * row_tiles * items_a_tile / card.multiprocessors;
        let tiles_in_them = whole_waves * card.multiprocessors / items_a_tile;
        let by_features = |end: usize| ((0..end, 0..rows), (end..tiles, 0..rows));
        let by_rows = |end: usize| ((0..tiles, 0..end), (0..tiles, end..rows));
        let cuts = [
            by_features(tiles_in_them / row_tiles / 2 * 2),
            by_rows(tiles_in_them / tiles * form.tile_rows),
            by_rows(rows / form.tile_rows * form.tile_rows),
        ];
        let is_empty = |area: &Area| area.0.is_empty() || area.1.is_empty();
        cuts.into_iter().filter(move |(first, rest)| !is_empty(first) && !is_empty(rest))
    }

    /// One launch, or one of whole waves and a second, with other tiles, for the features or rows left over.
    /// A request of a new length waits for this, so hopeless first launches are passed over.
    pub fn plan(&self, card: &Card) -> Vec<Launch> {
        let all = (0..self.features / TILE_FEATURES as usize, 0..self.rows);
        let singles = self.forms().map(|form| self.launch(card, form, all.clone()));
        let single = singles.min_by_key(|launch| self.launch_ns(card, launch)).expect("every matrix has a form");
        let mut best_ns = self.launch_ns(card, &single);
        let mut best = vec![single];
        for form in self.forms() {
            for (first, rest) in self.cuts(card, form) {
                let first = self.launch(card, form, first);
                let first_ns = self.launch_ns(card, &first);
                if first_ns >= best_ns {
                    continue;
                }
                for second in self.forms().filter(|second| second.split_k == form.split_k) {
                    let second = self.launch(card, second, rest.clone());
                    let ns = first_ns + self.further_ns(card, &first, &second);
                    if ns < best_ns {
                        best_ns = ns;
                        best = vec![first.clone(), second];
                    }
                }
            }
        }
        best
    }

    /// The launches of a check, in the `variant`th size of tile. Every other variant has a second launch for the later
    /// rows, and every third splits the inputs.
    pub fn pinned(&self, card: &Card, variant: usize) -> Vec<Launch> {
        let tile_rows = tile_sizes().cycle().nth(variant).expect("the sizes go round");
        let split_k = self.can_split && variant.is_multiple_of(3);
        let form = Form { tile_rows, split_k };
        let launch = |rows| self.launch(card, form, (0..self.features / TILE_FEATURES as usize, rows));
        let cut = self.rows / 16 * 8;
        if variant.is_multiple_of(2) || cut == 0 {
            return vec![launch(0..self.rows)];
        }
        vec![launch(0..cut), launch(cut..self.rows)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(features: usize, input_bytes: usize, rows: usize) -> Vec<Launch> {
        let h100 = Card::h100();
        let slices = slices(features, input_bytes);
        Problem { features, rows, input_bytes, expands: true, slices, can_split: slices > 1 }.plan(&h100)
    }

    #[test]
    fn every_plan_covers_each_result_once_and_starts_on_whole_swizzles() {
        for features in [128, 640, 5120, 34816] {
            for rows in (1..4608).step_by(37) {
                let launches = plan(features, 17408, rows);
                let area: usize = launches.iter().map(|launch| launch.feature_tiles.len() * launch.rows.len()).sum();
                let last = launches.last().unwrap();
                assert_eq!(
                    (area * 128, last.feature_tiles.end * 128, last.rows.end),
                    (features * rows, features, rows)
                );
                for launch in &launches {
                    assert!(launch.rows.start % 8 == 0 && launch.blocks <= launch.items.min(132), "{launch:?}");
                    assert!(!launch.paired || launch.blocks % 2 == 0, "{launch:?}");
                    assert_eq!(launch.form.split_k, last.form.split_k);
                }
            }
        }
    }

    #[test]
    fn the_few_tiles_after_whole_waves_get_a_launch_of_their_own() {
        let launches = plan(34816, 5120, 288);
        assert_eq!((launches[0].items, launches[0].form.tile_rows), (264, 288));
        assert!(launches[1].blocks > 64, "{launches:?}");
    }

    #[test]
    fn the_towers_nine_tiles_run_as_five_pairs_in_one_wave() {
        let down =
            Problem { features: 1152, rows: 2304, input_bytes: 8704, expands: false, slices: 1, can_split: false };
        let launch = &down.plan(&Card::h100())[0];
        assert!(launch.paired && launch.blocks == launch.items, "{launch:?}");
        assert_eq!(launch.blocks, 10 * launch.rows.len().div_ceil(launch.form.tile_rows));
    }

    #[test]
    fn a_short_pass_splits_the_inputs_of_down_and_a_long_one_does_not() {
        let short = &plan(5120, 17408, 200)[0];
        assert_eq!((short.form.split_k, short.form.tile_rows, short.blocks), (true, 208, 120));
        assert!(!plan(5120, 17408, 4128)[0].form.split_k);
    }
}
