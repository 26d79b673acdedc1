//! The mixture of experts as launches: route the rows, group them by expert, run two GEMMs over the groups, and sum.

use crate::backend::Cuda;
use crate::driver::{Address, Kernel, Module};
use crate::gemm::{Call, Output, gate_slices, portable::TILE_ROWS};
use crate::params::*;
use crate::weights::Matrix;
use hunch_core::Result;
use hunch_core::model::{Experts, Geometry, Routing};
use std::sync::Arc;

pub struct Kernels {
    route: Kernel<ExpertsParams>,
    group_slots: Kernel<ExpertsParams>,
    add_experts: Kernel<ExpertsParams>,
}

impl Kernels {
    pub fn load(module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            route: module.kernel("route", EXPERTS_SHARED_BYTES)?,
            group_slots: module.kernel("group_slots", EXPERTS_SHARED_BYTES)?,
            add_experts: module.kernel("add_experts", 0)?,
        })
    }
}

/// Each expert that has any row may leave one tile partly empty.
fn most_tiles(routing: Routing, rows: usize, tile_rows: usize) -> usize {
    let slots = rows * routing.chosen;
    slots / tile_rows + routing.experts.min(slots)
}

/// Of a panel's `gated` rows, `outputs`, and the four tables, in that order.
fn buffer_bytes(g: &Geometry, routing: Routing, rows: usize) -> [usize; 6] {
    let (slots, tiles) = (rows * routing.chosen, most_tiles(routing, rows, TILE_ROWS[0]) * size_of::<ExpertTile>());
    [slots * routing.width * 2, (slots + rows) * g.hidden * 2, (slots + rows) * 4, slots * 4, slots * 4, tiles]
        .map(|bytes| bytes.next_multiple_of(256))
}

pub fn scratch_bytes(g: &Geometry, rows: usize) -> usize {
    g.experts.map_or(0, |routing| buffer_bytes(g, routing, rows).iter().sum())
}

/// Into [`TILE_ROWS`]: the shortest tile if it holds half as many rows again as an expert gets on average, and else the
/// next. The longest leaves too many rows empty.
fn choose_tile(routing: Routing, rows: usize) -> usize {
    usize::from(3 * rows * routing.chosen > 2 * routing.experts * TILE_ROWS[0])
}

impl Cuda {
    pub(crate) fn mix_experts(
        &self,
        residual: Address,
        rows: usize,
        experts: &Experts<Matrix>,
        shared_down: &Matrix,
    ) -> Result<()> {
        let (g, scratch, kernels) = (&self.geometry, &self.arena.scratch, &self.kernels.experts);
        let routing = g.experts.expect("experts have a routing");
        let mut used = 0;
        let [gated, outputs, weights, places, sources, tiles] = buffer_bytes(g, routing, rows).map(|bytes| {
            used += bytes;
            scratch.experts.at(used) - bytes as u64
        });
        let tile = self.pinned.variant.map_or(choose_tile(routing, rows), |variant| variant % TILE_ROWS.len());
        let most_tiles = most_tiles(routing, rows, TILE_ROWS[tile]);
        let params = ExpertsParams {
            scores: scratch.gates.address,
            weights,
            places,
            sources,
            tiles,
            outputs,
            residual,
            rows: rows as i32,
            hidden: g.hidden as i32,
            experts: routing.experts as i32,
            chosen: routing.chosen as i32,
            score_slices: gate_slices(&experts.router) as i32,
            score_stride: experts.router.features as i32,
            tile_rows: TILE_ROWS[tile] as i32,
            most_tiles: most_tiles as i32,
        };
        let grouped = |matrix: &Matrix, out_stride: usize, params: GemmParams| {
            let feature_tiles = matrix.features / routing.experts / TILE_FEATURES as usize;
            let params = GemmParams {
                tiles: matrix.tiles,
                feature_scales: matrix.feature_scales,
                inputs: matrix.inputs as i32,
                feature_tiles: feature_tiles as i32,
                out_stride: out_stride as i32,
                expert_tiles: tiles,
                ..params
            };
            let kernel = &self.kernels.portable_gemms[matrix.format as usize][tile];
            self.context.launch(kernel, [most_tiles * feature_tiles, 1], GEMM_THREADS as usize, params)
        };
        let (item_threads, none) = (32 * ITEM_WARPS as usize, GemmParams::default());

        let shared_outputs = outputs + (rows * routing.chosen * g.hidden * 2) as u64;
        self.gemm(&Call::whole(shared_down, rows, Output::Stored(shared_outputs)))?;
        self.gemm(&Call::whole(&experts.router, rows, Output::GatePartials))?;
        self.context.launch(&kernels.route, [rows.div_ceil(ITEM_WARPS as usize), 1], item_threads, params)?;
        self.context.launch(&kernels.group_slots, [1, 1], MOST_EXPERTS as usize, params)?;
        let activations = scratch.normed.address;
        grouped(
            &experts.gate_up,
            routing.width,
            GemmParams { activations, sources, out: gated, epilogue: EPILOGUE_GATED, ..none },
        )?;
        grouped(
            &experts.down,
            g.hidden,
            GemmParams { activations: gated, out: outputs, epilogue: EPILOGUE_STORE, ..none },
        )?;
        self.context.launch(&kernels.add_experts, [rows, 1], item_threads, params)
    }
}
