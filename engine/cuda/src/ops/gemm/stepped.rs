//! Blackwell's two GEMMs, which read both operands in steps.

use super::call::{Call, Output};
use crate::driver::Kernel;
use crate::images::Modules;
use crate::layout::matrix::Matrix;
use crate::layout::stepped_tiles::{Choice, Problem, VARIANTS};
use crate::layout::tuning::Tuning;
use crate::ops::workspace::Workspace;
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;

#[derive(Default)]
pub struct SteppedGemm {
    /// The kernels for 128 and 256 features, in the order of [`Encoding::STEPPED`]. On sm_12x a last pair only streams.
    kernels: Vec<[Kernel<GemmParams>; 2]>,
    threads: usize,
    pub tuning: Tuning,
}

/// Whether a projection's results take most of L2. Weights that are the first to leave it would then be gone before
/// all of their row tiles had read them.
fn fills_l2(on: &Workspace, call: &Call) -> bool {
    matches!(call.output, Output::Projected { .. }) && on.card.is_most_of_l2(call.rows * call.features.len() * 2)
}

fn problem(on: &Workspace, matrix: &Matrix, encoding: Encoding, features: usize, rows: usize) -> Problem {
    let most_blocks = on.pinned.blocks.unwrap_or(on.card.multiprocessors);
    Problem { suite: on.suite, encoding, features, inputs: matrix.inputs, rows, most_blocks }
}

impl SteppedGemm {
    /// Loads the suite's kernels, which are none if it has no such GEMM.
    pub fn load(modules: &Modules, suite: Suite) -> Result<Self> {
        let (file, shared_bytes, threads) = match suite {
            Suite::Sm121 => ("sm121_gemm", SM121_GEMM_SHARED_BYTES, SM121_GEMM_THREADS),
            Suite::Sm100 => ("sm100_gemm", SM100_GEMM_SHARED_BYTES, SM100_GEMM_THREADS),
            _ => return Ok(Self::default()),
        };
        let module = modules.load(file)?;
        let mut names: Vec<_> =
            Encoding::STEPPED.iter().map(|encoding| format!("{file}_{}", encoding.name())).collect();
        names.extend((suite == Suite::Sm121).then(|| "sm121_stream".into()));
        let mut kernels = Vec::new();
        for name in names {
            let kernel = |features: usize| module.kernel(&format!("{name}_{features}"), shared_bytes);
            kernels.push([kernel(128)?, kernel(256)?]);
        }
        Ok(Self { kernels, threads: threads as usize, tuning: Tuning::default() })
    }

    fn choose(&self, on: &Workspace, matrix: &Matrix, encoding: Encoding, features: usize, rows: usize) -> Choice {
        let variant = on.pinned.variant.or_else(|| self.tuning.variant(matrix, rows));
        problem(on, matrix, encoding, features, rows).choose(variant)
    }

    /// One matrix of every expert, against the tiles of rows that `params` lists.
    pub fn project_experts(
        &self,
        on: &Workspace,
        matrix: &Matrix,
        encoding: Encoding,
        params: GemmParams,
    ) -> Result<()> {
        let features = (params.feature_tiles * TILE_FEATURES) as usize;
        let problem = problem(on, matrix, encoding, features, params.rows as usize);
        let variant = problem.fitted(on.pinned.variant.unwrap_or(0) % VARIANTS);
        let params = GemmParams {
            stage_steps: variant.stage_steps as i32,
            twin_memory: on.arena.scratch.twin_memory.address,
            ..params
        };
        let kernel = &self.kernels[encoding as usize][variant.features / 256];
        on.context.launch(kernel, [problem.most_blocks, 1], self.threads, params)
    }

    pub fn project(&self, on: &Workspace, call: &Call, encoding: Encoding) -> Result<()> {
        let choice = self.choose(on, call.matrix, encoding, call.features.len(), call.rows);
        let params = GemmParams {
            row_tiles: choice.row_tiles as i32,
            spread_groups: choice.groups as i32,
            stage_steps: choice.variant.stage_steps as i32,
            keeps_weights: (choice.row_tiles > 1 && fills_l2(on, call)).into(),
            next: call.next.and_then(|next| self.first_weights(on, next, call.rows)).unwrap_or_default(),
            twin_memory: on.arena.scratch.twin_memory.address,
            ..call.params(on)
        };
        let pair = if on.pinned.stream_only { Encoding::STEPPED.len() } else { encoding as usize };
        on.context.launch(&self.kernels[pair][choice.variant.features / 256], [choice.blocks, 1], self.threads, params)
    }

    /// The start of each weight tile in a GEMM's first wave, a sixth of L2 in all and at most what a short gap can fetch.
    fn first_weights(&self, on: &Workspace, matrix: &Matrix, rows: usize) -> Option<Prefetch> {
        let choice = self.choose(on, matrix, matrix.encoding?, matrix.features, rows);
        let tiles = choice.blocks.div_ceil(choice.row_tiles) * choice.variant.features / TILE_FEATURES as usize;
        let stride = matrix.tile_bytes / (matrix.features / TILE_FEATURES as usize);
        let bytes = stride.min((on.card.l2_bytes / 6).min(16 << 20) / tiles / 512 * 512);
        Some(Prefetch { first: matrix.tiles, tiles: tiles as i32, stride: stride as i32, bytes: bytes as i32 })
    }
}
