//! The GEMM that every card has: plain BF16 rows against weights of any format.

use crate::driver::Kernel;
use crate::images::Modules;
use crate::layout::matrix::{FORMAT_NAMES, Matrix};
use crate::layout::portable_tiles::{Problem, Tile, tiles};
use crate::ops::workspace::Queue;
use crate::params::*;
use hunch_core::Result;

pub struct PortableGemm {
    /// The kernels by `FORMAT_*`, and then in the order of [`tiles`].
    kernels: Vec<Vec<Kernel<GemmParams>>>,
}

impl PortableGemm {
    pub fn load(modules: &Modules) -> Result<Self> {
        let module = modules.load("gemm")?;
        let mut kernels = Vec::new();
        for (format, name) in (0..).zip(FORMAT_NAMES) {
            let kernel = |Tile { features, rows }: &Tile| {
                module.kernel(&format!("gemm_{name}_{features}x{rows}"), GEMM_SHARED_BYTES)
            };
            kernels.push(tiles(format).iter().map(kernel).collect::<Result<_>>()?);
        }
        Ok(Self { kernels })
    }

    /// `tile` is an index into [`tiles`].
    pub fn kernel(&self, matrix: &Matrix, tile: usize) -> &Kernel<GemmParams> {
        &self.kernels[matrix.format as usize][tile]
    }

    pub fn project(&self, on: Queue, matrix: &Matrix, params: GemmParams) -> Result<()> {
        let slices = if params.epilogue == EPILOGUE_PARTIALS { matrix.partial_slices() } else { 1 };
        let features = (params.feature_tiles * TILE_FEATURES) as usize;
        let problem =
            Problem { format: matrix.format, features, rows: params.rows as usize, inputs: matrix.inputs, slices };
        let choice = problem.choose(on.card, on.variant);
        let params = GemmParams { band_tiles: choice.band_tiles as i32, ..params };
        let kernel = self.kernel(matrix, choice.index);
        let threads = tiles(matrix.format)[choice.index].threads();
        if params.epilogue == EPILOGUE_PARTIALS {
            on.context.launch(kernel, [choice.blocks, slices], threads, params)
        } else {
            on.context.launch_after(kernel, [choice.blocks, 1], threads, params)
        }
    }
}
