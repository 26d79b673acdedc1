//! The joint head's kernels, and its operations as launches of them.

use crate::driver::{Address, Kernel};
use crate::images::Modules;
use crate::layout::joint::{Attending, Layout};
use crate::layout::matrix::{Matrix, Vector};
use crate::ops::gemm::Gemms;
use crate::ops::workspace::{ITEM_THREADS, Workspace};
use crate::params::*;
use hunch_core::Result;
use hunch_core::joint::{Linear, NORM_EPSILON, Norm, Sizes};
use std::ops::Range;

pub struct JointOps {
    linear: Kernel<JointLinearParams>,
    attend: Kernel<JointAttentionParams>,
    merge: Kernel<JointAttentionParams>,
    norm: Kernel<JointNormParams>,
    pool: Kernel<JointPoolParams>,
    summarize: Kernel<JointSummaryParams>,
    pub(super) prior: Kernel<JointPairParams>,
    pub(super) pair: Kernel<JointPairParams>,
    pub(super) score: Kernel<JointPairParams>,
}

impl JointOps {
    pub fn load(modules: &Modules) -> Result<Self> {
        let attention = modules.load("joint_attention")?;
        let rows = modules.load("joint_rows")?;
        Ok(Self {
            linear: modules.load("joint_linear")?.kernel("joint_linear", JOINT_LINEAR_SHARED_BYTES)?,
            attend: attention.kernel("joint_attend", JOINT_ATTENTION_SHARED_BYTES)?,
            merge: attention.kernel("joint_merge", 0)?,
            norm: rows.kernel("joint_norm", JOINT_ROW_SHARED_BYTES)?,
            pool: rows.kernel("joint_pool", JOINT_ROW_SHARED_BYTES)?,
            summarize: rows.kernel("joint_summarize", 0)?,
            prior: rows.kernel("joint_prior", 0)?,
            pair: rows.kernel("joint_pair", 0)?,
            score: rows.kernel("joint_score", 0)?,
        })
    }
}

/// Rows that an operation reads, and where and how (`JOINT_*`) it leaves its result.
#[derive(Clone, Copy)]
pub struct Flow {
    pub rows: usize,
    pub from: Address,
    pub to: Address,
    pub finish: i32,
}

pub fn flow(rows: usize, from: Address, finish: i32, to: Address) -> Flow {
    Flow { rows, from, to, finish }
}

/// What queries attend to. Each row has its keys and then its values.
pub struct Seen {
    pub keys_values: Address,
    pub stride: usize,
    /// Null if the values have it already. The keys' bias moves all of a query's scores alike, so it is left out.
    pub value_bias: Address,
}

pub struct Launcher<'a> {
    pub space: &'a Workspace,
    pub kernels: &'a JointOps,
    pub gemms: &'a Gemms,
    pub sizes: Sizes,
    pub layout: Layout,
    pub tiles: Address,
}

impl Launcher<'_> {
    /// With `rms`, the backbone's final norm, the rows are the backbone's and get that first.
    pub fn norm(&self, norm: &Norm<Vector>, rms: Option<Vector>, flow: Flow) -> Result<()> {
        let width = if rms.is_some() { self.sizes.hidden } else { self.sizes.width };
        let params = JointNormParams {
            in_: flow.from,
            rms_weight: rms.map_or(0, |weight| weight.0),
            weight: norm.weight.0,
            bias: norm.bias.0,
            out: flow.to,
            width: width as i32,
            finish: flow.finish,
            rms_epsilon: self.space.geometry.norm_epsilon,
            epsilon: NORM_EPSILON,
        };
        let threads = (width / 8).next_multiple_of(32).min(ITEM_THREADS);
        self.space.context.launch(&self.kernels.norm, [flow.rows, 1], threads, params)
    }

    /// The means of `count` spans of the backbone's rows.
    pub fn pool(&self, rows: Address, spans: Address, count: usize, means: Address) -> Result<()> {
        let params = JointPoolParams { rows, spans, means, width: self.sizes.hidden as i32 };
        let grid = [count, self.sizes.hidden / JOINT_POOL_COLUMNS as usize];
        self.space.context.launch(&self.kernels.pool, grid, ITEM_THREADS, params)
    }

    /// With `[table, rows]`, each result also gets the row of the table that `rows` names for it.
    pub fn project(&self, matrix: &Matrix, lookup: Option<[Address; 2]>, flow: Flow) -> Result<()> {
        let [table, table_rows] = lookup.unwrap_or_default();
        self.multiply(matrix, matrix.features, flow, JointLinearParams { table, table_rows, ..Default::default() })
    }

    /// Its first `features` outputs.
    pub fn linear(&self, linear: &Linear<Matrix, Vector>, features: usize, flow: Flow) -> Result<()> {
        self.multiply(&linear.weight, features, flow, JointLinearParams { bias: linear.bias.0, ..Default::default() })
    }

    fn multiply(&self, matrix: &Matrix, features: usize, flow: Flow, terms: JointLinearParams) -> Result<()> {
        let params = JointLinearParams {
            tiles: matrix.tiles,
            in_: flow.from,
            out: flow.to,
            rows: flow.rows as i32,
            inputs: matrix.inputs as i32,
            finish: flow.finish,
            ..terms
        };
        let grid = [features / JOINT_LINEAR_FEATURES as usize, flow.rows.div_ceil(JOINT_LINEAR_ROWS as usize)];
        self.space.context.launch(&self.kernels.linear, grid, ITEM_THREADS, params)
    }

    /// Projects rows of the pass, which are many and BF16 on both sides.
    pub fn project_rows(&self, matrix: &Matrix, features: Range<usize>, flow: Flow) -> Result<()> {
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            activations: flow.from,
            // The GEMM counts columns from the matrix's first feature.
            out: flow.to - 2 * features.start as u64,
            rows: flow.rows as i32,
            inputs: matrix.inputs as i32,
            first_tile: features.start as i32 / TILE_FEATURES,
            feature_tiles: features.len() as i32 / TILE_FEATURES,
            out_stride: features.len() as i32,
            epilogue: EPILOGUE_STORE,
            ..GemmParams::default()
        };
        self.gemms.portable.project(self.space.queue(), matrix, params)
    }

    /// From BF16 queries in `inner` to `mixed`.
    pub fn attend(&self, attending: &Attending, query_stride: usize, seen: &Seen) -> Result<()> {
        let at = &self.layout;
        let heads = self.sizes.heads;
        let tiles = attending.tiles.len();
        let splits = attending.most_keys.div_ceil(at.split_keys);
        let params = JointAttentionParams {
            queries: at.inner,
            keys_values: seen.keys_values,
            value_bias: seen.value_bias,
            tiles: self.tiles + (attending.tiles.start * size_of::<JointTile>()) as u64,
            partials: at.partials,
            partial_scales: at.partial_scales,
            mixed: at.mixed,
            rows: attending.queries.len() as i32,
            query_stride: query_stride as i32,
            key_stride: seen.stride as i32,
            splits: splits as i32,
            split_keys: at.split_keys as i32,
        };
        let context = &self.space.context;
        let kernels = self.kernels;
        context.launch(&kernels.attend, [tiles * splits, heads], JOINT_ATTENTION_THREADS as usize, params)?;
        context.launch(&kernels.merge, [tiles, heads], ITEM_THREADS, params)
    }

    /// From `options` and `fields` to `mixed`.
    pub fn summarize(&self, own_options: Address, count: usize) -> Result<()> {
        let Layout { options, fields, scores, mixed, .. } = self.layout;
        let width = self.sizes.width as i32;
        let params = JointSummaryParams { options, fields, own_options, scores, summaries: mixed, width };
        self.space.context.launch(&self.kernels.summarize, [count, 1], ITEM_THREADS, params)
    }

    pub fn each_option(&self, kernel: &Kernel<JointPairParams>, params: JointPairParams) -> Result<()> {
        self.space.context.launch(
            kernel,
            [(params.count as usize).div_ceil(ITEM_WARPS as usize), 1],
            ITEM_THREADS,
            params,
        )
    }
}
