//! Chooses the tiles and stages of Blackwell's GEMMs. Every choice gives the same bits.

use crate::params::*;
use crate::suite::{Encoding, Suite};

/// The ring always has at least this many stages.
const LEAST_STAGES: usize = 4;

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
    /// A multiple of 128, as `inputs` is.
    pub features: usize,
    pub inputs: usize,
    pub rows: usize,
    pub most_blocks: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub variant: Variant,
    pub tile_rows: usize,
    pub blocks: usize,
}

impl Problem {
    /// The tile of that variant, or of any, with the least estimated time.
    pub fn choose(&self, variant: Option<usize>) -> Choice {
        let variants = variant.map_or(0..VARIANTS, |index| index % VARIANTS..index % VARIANTS + 1);
        let tiles =
            variants.map(|index| self.fitted(index)).flat_map(|v| (1..=self.most_groups(v)).map(move |g| (v, g)));
        let (variant, groups) = tiles.min_by_key(|&(v, groups)| self.clocks(v, groups)).expect("one group always fits");
        let blocks = self.tiles(variant, groups).min(self.most_blocks);
        Choice { variant, tile_rows: groups * self.suite.group_rows(), blocks }
    }

    /// A variant is narrowed where it does not divide the matrix.
    fn fitted(&self, index: usize) -> Variant {
        let wanted = if self.suite == Suite::Sm100 { SM100_VARIANTS[index] } else { SM121_VARIANTS[index] };
        let divides_steps = (self.inputs / self.encoding.step_inputs()).is_multiple_of(wanted.stage_steps);
        let features = if self.features.is_multiple_of(wanted.features) { wanted.features } else { 128 };
        variant(features, if divides_steps { wanted.stage_steps } else { 2 })
    }

    fn step_bytes(&self, variant: Variant, groups: usize) -> usize {
        (variant.features + groups * self.suite.group_rows() * self.encoding.terms()) * self.encoding.step_bytes()
    }

    fn most_groups(&self, variant: Variant) -> usize {
        if self.suite == Suite::Sm100 {
            return 1;
        }
        let ring_bytes = (SM121_GEMM_SHARED_BYTES - BARRIER_BYTES) as usize;
        let fits =
            |&groups: &usize| LEAST_STAGES * variant.stage_steps * self.step_bytes(variant, groups) <= ring_bytes;
        (1..=SM121_WARP_ROWS as usize / 16 * 256 / variant.features).take_while(fits).count()
    }

    fn tiles(&self, variant: Variant, groups: usize) -> usize {
        self.features / variant.features * self.rows.div_ceil(groups * self.suite.group_rows())
    }

    /// For one step of all tiles. DRAM is left out, since every choice reads the same weights.
    fn clocks(&self, variant: Variant, groups: usize) -> usize {
        let (mmas, l2_bytes_a_clock) = match self.suite {
            Suite::Sm100 => (variant.features / 2, 48),
            // Two warps share a tensor core, and each of a group's four MMAs holds it for 16 clocks.
            _ => (groups.div_ceil(256 / variant.features) * 128, 16),
        };
        let step = (mmas * self.encoding.terms()).max(self.step_bytes(variant, groups) / l2_bytes_a_clock);
        self.tiles(variant, groups).div_ceil(self.most_blocks) * (step + 40 / variant.stage_steps)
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
                    let Choice { variant, tile_rows, blocks } = problem.choose(Some(variant));
                    let stage = variant.stage_steps * problem.step_bytes(variant, tile_rows / suite.group_rows());
                    assert!(4 * stage + BARRIER_BYTES as usize <= shared_bytes, "{problem:?}");
                    assert_eq!(
                        (features % variant.features, inputs % (variant.stage_steps * encoding.step_inputs())),
                        (0, 0)
                    );
                    assert!((1..=features / variant.features * rows.div_ceil(tile_rows)).contains(&blocks));
                }
            }
        }
    }

    #[test]
    fn a_spark_wastes_no_mma_on_a_median_request() {
        let (suite, encoding) = (Suite::Sm121, Encoding::Nvfp4);
        let choice =
            Problem { suite, encoding, features: 34816, inputs: 5120, rows: 288, most_blocks: 48 }.choose(None);
        assert_eq!((288 % choice.tile_rows, choice.blocks), (0, 48));
    }
}
