//! Hopper's GEMM.

use crate::driver::{Kernel, Memory, TmaMatrix};
use crate::images::Modules;
use crate::layout::matrix::{FORMAT_NAMES, Matrix};
use crate::layout::sm90_tiles::{Launch, Problem, piece_rows, slices, tile_sizes};
use crate::ops::rows::Addends;
use crate::ops::workspace::Queue;
use crate::params::*;
use hunch_core::Result;
use std::cell::RefCell;
use std::collections::HashMap;

const NO_MAP: TensorMap = TensorMap { opaque: [0; 16] };

pub struct Sm90Gemm {
    /// The kernels by `FORMAT_*` and the tile's rows, for the formats that the model has.
    kernels: HashMap<(i32, usize), Kernel<Sm90GemmParams>>,
    /// The launches of each problem so far: at most one entry for each shape of projection and each row count of a panel.
    plans: RefCell<HashMap<Problem, Vec<Launch>>>,
}

impl Sm90Gemm {
    pub fn load(modules: &Modules, projections: &[Matrix]) -> Result<Self> {
        let mut kernels = HashMap::new();
        for (format, name) in (0..).zip(FORMAT_NAMES) {
            if !projections.iter().any(|matrix| matrix.is_sm90 && matrix.format == format) {
                continue;
            }
            let module = modules.load(&format!("sm90_gemm_{name}"))?;
            for rows in tile_sizes() {
                let is_small = rows <= SM90_SMALL_TILE_ROWS as usize;
                let shared_bytes = if is_small { SM90_SMALL_GEMM_SHARED_BYTES } else { SM90_GEMM_SHARED_BYTES };
                kernels.insert((format, rows), module.kernel(&format!("sm90_gemm_{name}_{rows}"), shared_bytes)?);
            }
        }
        Ok(Self { kernels, plans: RefCell::default() })
    }

    /// A split-K launch leaves its addends in `spare`.
    pub fn project(&self, on: Queue, matrix: &Matrix, common: GemmParams, spare: &Memory) -> Result<Option<Addends>> {
        let rows = common.rows as usize;
        let is_sliced = common.epilogue == EPILOGUE_ADD && matrix.encoding.is_some();
        let slices = if is_sliced { slices(matrix.features, matrix.inputs) } else { 1 };
        let problem = Problem {
            features: (common.feature_tiles * TILE_FEATURES) as usize,
            rows,
            input_bytes: matrix.inputs * if matrix.encoding.is_some() { 1 } else { 2 },
            expands: matrix.format == FORMAT_NVFP4,
            slices,
            can_split: slices > 1 && (slices - 1) * rows * matrix.features * 2 <= spare.bytes,
        };
        let launches = match on.variant {
            Some(variant) => problem.pinned(on.card, variant),
            None => self.plans.borrow_mut().entry(problem).or_insert_with(|| problem.plan(on.card)).clone(),
        };
        for (index, launch) in launches.iter().enumerate() {
            let params = Sm90GemmParams {
                beside_previous: (index > 0).into(),
                ..params(on, matrix, &common, spare, slices, launch)?
            };
            let kernel = &self.kernels[&(matrix.format, launch.form.tile_rows)];
            let cluster = 1 + usize::from(launch.paired);
            on.context.launch_in_clusters(kernel, [launch.blocks, 1], cluster, SM90_GEMM_THREADS as usize, params)?;
        }
        Ok(launches[0].form.split_k.then_some(Addends { residual: common.out, rows, count: slices - 1 }))
    }
}

fn params(
    on: Queue,
    matrix: &Matrix,
    common: &GemmParams,
    spare: &Memory,
    slices: usize,
    launch: &Launch,
) -> Result<Sm90GemmParams> {
    let rows = common.rows as usize;
    let out = TmaMatrix {
        address: common.out,
        rows,
        columns: common.out_stride as usize,
        box_rows: piece_rows(launch.form.tile_rows),
        box_columns: if common.epilogue == EPILOGUE_GATED { 32 } else { 64 },
    };
    let addends = TmaMatrix { address: spare.address, rows: (slices - 1) * rows, ..out };
    let plain = TmaMatrix {
        address: common.activations,
        rows,
        columns: matrix.inputs,
        box_rows: launch.form.tile_rows / 2,
        box_columns: 64,
    };
    Ok(Sm90GemmParams {
        out: on.context.map(out)?,
        plain: if matrix.encoding.is_none() { on.context.map(plain)? } else { NO_MAP },
        addends: if launch.form.split_k { on.context.map(addends)? } else { NO_MAP },
        tiles: common.tiles,
        feature_scales: common.feature_scales,
        activations: common.activations,
        row_scales: common.row_scales,
        activation: common.activation,
        rows: common.rows,
        inputs: common.inputs,
        first_tile: common.first_tile + launch.feature_tiles.start as i32,
        feature_tiles: launch.feature_tiles.len() as i32,
        first_row: launch.rows.start as i32,
        end_row: launch.rows.end as i32,
        epilogue: common.epilogue,
        band_tiles: launch.band_tiles as i32,
        slices: slices as i32,
        split_k: launch.form.split_k.into(),
        paired: launch.paired.into(),
        beside_previous: 0,
        keeps_weights: launch.keeps_weights.into(),
    })
}
