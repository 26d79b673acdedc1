//! The mixture of experts as launches: route the rows, group them by expert, run two GEMMs over the groups, and sum.

use super::gemm::{Call, Gemms, Output};
use super::workspace::{ITEM_THREADS, Workspace, item_blocks};
use crate::driver::{Address, Kernel};
use crate::images::Modules;
use crate::layout::experts::{Places, choose_portable_tile, most_tiles};
use crate::layout::matrix::{FORMAT_NAMES, Matrix};
use crate::layout::portable_tiles::TILE_ROWS;
use crate::params::*;
use crate::suite::Suite;
use hunch_core::Result;
use hunch_core::model::{Experts, Routing};

pub struct ExpertOps {
    routing: Routing,
    route: Kernel<ExpertsParams>,
    group_slots: Kernel<ExpertsParams>,
    add_experts: Kernel<ExpertsParams>,
    /// Hopper's grouped GEMM, by `FORMAT_*`. Other suites use the portable one.
    sm90_gemms: Option<Vec<Kernel<GemmParams>>>,
}

impl ExpertOps {
    pub fn load(modules: &Modules, suite: Suite, routing: Routing) -> Result<Self> {
        let module = modules.load("experts")?;
        let load_sm90_gemms = || {
            let module = modules.load("sm90_experts_gemm")?;
            let kernel = |format| module.kernel(&format!("sm90_experts_gemm_{format}"), SM90_GEMM_SHARED_BYTES);
            FORMAT_NAMES.iter().map(kernel).collect()
        };
        Ok(Self {
            routing,
            route: module.kernel("route", EXPERTS_SHARED_BYTES)?,
            group_slots: module.kernel("group_slots", EXPERTS_SHARED_BYTES)?,
            add_experts: module.kernel("add_experts", 0)?,
            sm90_gemms: (suite == Suite::Sm90).then(load_sm90_gemms).transpose()?,
        })
    }

    /// The portable GEMM's tile, as an index into [`TILE_ROWS`].
    fn portable_tile(&self, on: &Workspace, rows: usize) -> usize {
        on.pinned.variant.map_or(choose_portable_tile(self.routing, rows), |variant| variant % TILE_ROWS.len())
    }

    fn tile_rows(&self, on: &Workspace, rows: usize) -> usize {
        let most = SM90_EXPERT_TILE_ROWS as usize;
        match (&self.sm90_gemms, on.pinned.variant) {
            (None, _) => TILE_ROWS[self.portable_tile(on, rows)],
            (Some(_), None) => most,
            (Some(_), Some(variant)) => TILE_ROWS[0] * (1 + variant % (most / TILE_ROWS[0])),
        }
    }

    /// One matrix of every expert, against the groups of rows that `routed` lists.
    fn grouped_gemm(
        &self,
        on: &Workspace,
        gemms: &Gemms,
        matrix: &Matrix,
        routed: &ExpertsParams,
        params: GemmParams,
    ) -> Result<()> {
        let feature_tiles = matrix.features / self.routing.experts / TILE_FEATURES as usize;
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            inputs: matrix.inputs as i32,
            feature_tiles: feature_tiles as i32,
            expert_tiles: routed.tiles,
            row_tiles: routed.most_tiles,
            ..params
        };
        let Some(sm90_gemms) = &self.sm90_gemms else {
            let kernel = gemms.portable.kernel(matrix, self.portable_tile(on, routed.rows as usize));
            let blocks = routed.most_tiles as usize * feature_tiles;
            return on.context.launch(kernel, [blocks, 1], GEMM_TILE_THREADS as usize, params);
        };
        let grid = [on.card.multiprocessors, 1];
        on.context.launch(&sm90_gemms[matrix.format as usize], grid, SM90_GEMM_THREADS as usize, params)
    }

    pub fn mix(
        &self,
        on: &Workspace,
        gemms: &Gemms,
        residual: Address,
        rows: usize,
        experts: &Experts<Matrix>,
        shared_down: &Matrix,
    ) -> Result<()> {
        let Routing { chosen, width, .. } = self.routing;
        let hidden = on.geometry.hidden;
        let scratch = &on.arena.scratch;
        let at = Places::new(&on.geometry, self.routing, rows);
        let tile_rows = self.tile_rows(on, rows);
        let routed = ExpertsParams {
            scores: scratch.gates.address,
            weights: scratch.experts.at(at.weights),
            places: scratch.experts.at(at.places),
            sources: scratch.experts.at(at.sources),
            tiles: scratch.experts.at(at.tiles),
            outputs: scratch.experts.at(at.outputs),
            residual,
            normed: scratch.normed.address,
            shuffled: if self.sm90_gemms.is_some() { scratch.experts.at(at.shuffled) } else { 0 },
            rows: rows as i32,
            hidden: hidden as i32,
            experts: self.routing.experts as i32,
            chosen: chosen as i32,
            score_slices: experts.router.partial_slices() as i32,
            score_stride: experts.router.features as i32,
            tile_rows: tile_rows as i32,
            most_tiles: most_tiles(self.routing, rows, tile_rows) as i32,
        };
        let gate_up = GemmParams {
            activations: if self.sm90_gemms.is_some() { routed.shuffled } else { routed.normed },
            sources: routed.sources,
            out: scratch.experts.at(at.gated),
            out_stride: width as i32,
            epilogue: EPILOGUE_GATED,
            ..GemmParams::default()
        };
        let down = GemmParams {
            activations: gate_up.out,
            out: routed.outputs,
            out_stride: hidden as i32,
            epilogue: EPILOGUE_STORE,
            ..GemmParams::default()
        };

        let shared_outputs = routed.outputs + (rows * chosen * hidden * 2) as u64;
        gemms.project(on, &Call::whole(shared_down, rows, Output::Stored(shared_outputs)))?;
        gemms.project(on, &Call::whole(&experts.router, rows, Output::Partials(routed.normed)))?;
        on.context.launch(&self.route, [item_blocks(rows), 1], ITEM_THREADS, routed)?;
        on.context.launch(&self.group_slots, [1, 1], MOST_EXPERTS as usize, routed)?;
        self.grouped_gemm(on, gemms, &experts.gate_up, &routed, gate_up)?;
        self.grouped_gemm(on, gemms, &experts.down, &routed, down)?;
        on.context.launch(&self.add_experts, [rows, 1], ITEM_THREADS, routed)
    }
}
