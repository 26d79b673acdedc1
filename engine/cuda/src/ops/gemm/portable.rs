//! The GEMM that every card has: plain BF16 rows against weights of any format.

use crate::driver::Kernel;
use crate::images::Modules;
use crate::layout::matrix::{FORMAT_NAMES, Matrix};
use crate::layout::portable_tiles::{Problem, TILE_ROWS};
use crate::ops::workspace::Queue;
use crate::params::*;
use hunch_core::Result;

pub struct PortableGemm {
    /// The kernels by `FORMAT_*`, and then in the order of [`TILE_ROWS`].
    kernels: Vec<Vec<Kernel<GemmParams>>>,
}

impl PortableGemm {
    pub fn load(modules: &Modules) -> Result<Self> {
        let module = modules.load("gemm")?;
        let of_format = |format: &&str| {
            TILE_ROWS.iter().map(|rows| module.kernel(&format!("gemm_{format}_{rows}"), GEMM_SHARED_BYTES)).collect()
        };
        Ok(Self { kernels: FORMAT_NAMES.iter().map(of_format).collect::<Result<_>>()? })
    }

    /// `tile` is an index into [`TILE_ROWS`].
    pub fn kernel(&self, matrix: &Matrix, tile: usize) -> &Kernel<GemmParams> {
        &self.kernels[matrix.format as usize][tile]
    }

    pub fn project(&self, on: Queue, matrix: &Matrix, params: GemmParams) -> Result<()> {
        let slices = if params.epilogue == EPILOGUE_PARTIALS { matrix.partial_slices() } else { 1 };
        let features = (params.feature_tiles * TILE_FEATURES) as usize;
        let problem = Problem { features, rows: params.rows as usize, inputs: matrix.inputs, slices };
        let choice = problem.choose(on.card, on.variant);
        let params = GemmParams { band_tiles: choice.band_tiles as i32, ..params };
        on.context.launch(self.kernel(matrix, choice.index), [choice.blocks, slices], GEMM_THREADS as usize, params)
    }
}
