//! Chooses the tiles and stages of Blackwell's GEMMs. Every choice gives the same bits.

use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::formats::Format;

/// The ring always has at least this many stages.
const LEAST_STAGES: usize = 4;
/// A block with a shorter tile runs ahead, and L2 drops its weights before the others come for them. About a sixth of the
/// weights then cross DRAM twice. The MMAs hide most of that, so it is reckoned at this much of their time.
const UNEQUAL_TILES_PERCENT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub features: usize,
    pub stage_steps: usize,
}

const fn variant(features: usize, stage_steps: usize) -> Variant {
    Variant { features, stage_steps }
}

pub const VARIANTS: usize = 3;
const SM121_VARIANTS: [Variant; VARIANTS] = [variant(256, 1), variant(128, 1), variant(128, 2)];
const SM100_VARIANTS: [Variant; VARIANTS] = [variant(128, 4), variant(256, 2), variant(128, 2)];

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub suite: Suite,
    pub encoding: Encoding,
    /// A multiple of 128.
    pub features: usize,
    /// Whole steps.
    pub inputs: usize,
    pub rows: usize,
    pub most_blocks: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub variant: Variant,
    /// The groups are spread evenly over this many tiles.
    pub row_tiles: usize,
    /// The groups of rows, and any that pad the last tile so that all are equal.
    pub groups: usize,
    pub blocks: usize,
}

impl Problem {
    /// The tile of that variant, or of any, with the least estimated time.
    pub fn choose(&self, variant: Option<usize>) -> Choice {
        let variants = variant.map_or(0..VARIANTS, |index| index % VARIANTS..index % VARIANTS + 1);
        let choices = variants.map(|index| self.fitted(index)).flat_map(|variant| {
            let fewest = self.groups().div_ceil(self.most_groups(variant));
            (fewest..=self.groups()).flat_map(move |row_tiles| self.choices(variant, row_tiles))
        });
        choices.min_by_key(|choice| self.clocks(choice)).expect("one group always fits")
    }

    /// So many row tiles as the rows fall, and made equal unless that leaves one empty.
    fn choices(&self, variant: Variant, row_tiles: usize) -> impl Iterator<Item = Choice> {
        let unpadded = Choice { variant, row_tiles, groups: self.groups(), blocks: self.blocks(variant, row_tiles) };
        let padded = Choice { groups: self.groups().next_multiple_of(row_tiles), ..unpadded };
        let has_no_empty_tile = padded.groups - unpadded.groups < padded.groups / row_tiles;
        [unpadded].into_iter().chain(has_no_empty_tile.then_some(padded))
    }

    fn groups(&self) -> usize {
        self.rows.div_ceil(self.suite.group_rows())
    }

    /// A variant is narrowed where it does not divide the matrix.
    pub fn fitted(&self, index: usize) -> Variant {
        let wanted = if self.suite == Suite::Sm100 { SM100_VARIANTS[index] } else { SM121_VARIANTS[index] };
        let steps = self.inputs / self.encoding.step_inputs();
        let features = if self.features.is_multiple_of(wanted.features) { wanted.features } else { 128 };
        variant(features, wanted.stage_steps.min(1 << steps.trailing_zeros()))
    }

    fn step_bytes(&self, variant: Variant, groups: usize) -> usize {
        (variant.features + groups * self.suite.group_rows() * self.encoding.terms()) * self.encoding.step_bytes()
    }

    fn bytes_beside_the_ring(&self) -> usize {
        let terms = if self.encoding.format() == Format::Nvfp4 { self.encoding.terms() } else { 0 };
        BARRIER_BYTES as usize + terms * CODE_STAGING_BYTES as usize
    }

    fn most_groups(&self, variant: Variant) -> usize {
        if self.suite == Suite::Sm100 {
            return 1;
        }
        let ring_bytes = SM121_GEMM_SHARED_BYTES as usize - self.bytes_beside_the_ring();
        let fits =
            |&groups: &usize| LEAST_STAGES * variant.stage_steps * self.step_bytes(variant, groups) <= ring_bytes;
        (1..=SM121_WARP_ROWS as usize / 16 * 256 / variant.features).take_while(fits).count()
    }

    fn work_items(&self, variant: Variant, row_tiles: usize) -> usize {
        self.features / variant.features * row_tiles
    }

    /// All of a weight tile's row tiles run in one wave, so that it comes from DRAM once. That may leave SMs idle.
    fn blocks(&self, variant: Variant, row_tiles: usize) -> usize {
        let whole_teams = self.most_blocks / row_tiles * row_tiles;
        self.work_items(variant, row_tiles).min(if whole_teams > 0 { whole_teams } else { self.most_blocks })
    }

    /// The clocks of one step of a tile with that many groups.
    fn step_clocks(&self, variant: Variant, groups: usize) -> usize {
        let (mmas, l2_bytes_a_clock) = match self.suite {
            Suite::Sm100 => (variant.features / 2, 48),
            // Two warps share a tensor core, and each of a group's four MMAs holds it for 16 clocks.
            _ => (groups.div_ceil(256 / variant.features) * 128, 16),
        };
        let step = (mmas * self.encoding.terms()).max(self.step_bytes(variant, groups) / l2_bytes_a_clock);
        step + 40 / variant.stage_steps
    }

    /// The clocks of one step of all tiles. The weights' one trip from DRAM is left out, since every choice has it.
    fn clocks(&self, &Choice { variant, row_tiles, groups, blocks }: &Choice) -> usize {
        let longer_tiles = groups % row_tiles;
        let shorter = self.step_clocks(variant, groups / row_tiles);
        let longest = self.step_clocks(variant, groups.div_ceil(row_tiles));
        let waves = self.work_items(variant, row_tiles).div_ceil(blocks);
        // Blocks take turns at the longer tiles.
        let mean = shorter + (longest - shorter) * longer_tiles / row_tiles;
        let clocks = longest + (waves - 1) * mean;
        if longer_tiles == 0 { clocks } else { clocks + clocks * UNEQUAL_TILES_PERCENT / 100 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_choice_divides_the_matrix_and_leaves_four_stages() {
        for (suite, shared_bytes) in [(Suite::Sm121, 101_376), (Suite::Sm100, 232_448)] {
            for (encoding, variant) in Encoding::STEPPED.into_iter().flat_map(|e| (0..VARIANTS).map(move |v| (e, v))) {
                for (features, inputs, rows) in
                    [(34816, 5120, 288), (5120, 17408, 1152), (384, 384, 1), (128, 128, 4608)]
                {
                    let problem = Problem { suite, encoding, features, inputs, rows, most_blocks: 48 };
                    let Choice { variant, row_tiles, groups, blocks } = problem.choose(Some(variant));
                    let stage = variant.stage_steps * problem.step_bytes(variant, groups.div_ceil(row_tiles));
                    assert!(4 * stage + problem.bytes_beside_the_ring() <= shared_bytes, "{problem:?}");
                    assert_eq!(features % variant.features, 0);
                    assert_eq!(inputs % (variant.stage_steps * encoding.step_inputs()), 0);
                    assert!((1..=features / variant.features * row_tiles).contains(&blocks));
                    assert!(groups >= problem.groups() && groups * (row_tiles - 1) / row_tiles < problem.groups());
                }
            }
        }
    }

    fn gate_up_on_a_spark(rows: usize) -> Choice {
        let encoding = Encoding::Nvfp4;
        Problem { suite: Suite::Sm121, encoding, features: 34816, inputs: 5120, rows, most_blocks: 48 }.choose(None)
    }

    #[test]
    fn a_spark_wastes_no_mma_on_a_median_request() {
        let choice = gate_up_on_a_spark(288);
        assert_eq!((288 / 16 % choice.row_tiles, choice.blocks), (0, 48));
    }

    #[test]
    fn row_tiles_are_made_equal_only_where_that_adds_few_mmas() {
        let groups = |rows| gate_up_on_a_spark(rows).groups;
        assert_eq!([groups(1100), groups(1152)], [72, 72]);
        assert_eq!(groups(1168), 73);
    }

    #[test]
    fn no_weight_tile_is_split_between_two_waves() {
        for rows in 1..=1280 {
            let choice = gate_up_on_a_spark(rows);
            assert!(choice.blocks.is_multiple_of(choice.row_tiles) && choice.blocks >= 42, "{rows}: {choice:?}");
        }
    }
}
