//! The mixture of experts as launches: route the rows, group them by expert, run two GEMMs over the groups, and sum.

use super::gemm::{Call, Gemms, Output};
use super::rows::RowOps;
use super::workspace::{ITEM_THREADS, Workspace, item_blocks};
use crate::driver::{Address, Kernel};
use crate::images::Modules;
use crate::layout::experts::{Offsets, choose_portable_tile, group_rows, most_tiles};
use crate::layout::matrix::{FORMAT_NAMES, Matrix};
use crate::layout::portable_tiles::TILE_ROWS;
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use hunch_core::model::{Experts, Routing};

pub struct ExpertOps {
    routing: Routing,
    route: Kernel<ExpertsParams>,
    group_slots: Kernel<ExpertsParams>,
    add_experts: Kernel<ExpertsParams>,
    /// Hopper's grouped GEMM, by `FORMAT_*`. Elsewhere plain rows go to the portable one.
    sm90_gemms: Option<Vec<Kernel<GemmParams>>>,
}

/// One panel in one layer's experts.
#[derive(Clone, Copy)]
pub struct Mixture<'a> {
    pub on: &'a Workspace,
    pub gemms: &'a Gemms,
    pub row_ops: &'a RowOps,
    pub experts: &'a Experts<Matrix>,
    pub residual: Address,
    pub rows: usize,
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

    /// The most rows of a tile. Both GEMMs read one list of tiles.
    fn tile_rows(&self, Mixture { on, experts, rows, .. }: Mixture) -> usize {
        let most = SM90_EXPERT_TILE_ROWS as usize;
        if experts.gate_up.encoding.or(experts.down.encoding).is_some() {
            return STEPPED_EXPERT_TILE_ROWS as usize;
        }
        match (&self.sm90_gemms, on.pinned.variant) {
            (None, None) => TILE_ROWS[choose_portable_tile(self.routing, rows)],
            (None, Some(variant)) => TILE_ROWS[variant % TILE_ROWS.len()],
            (Some(_), None) => most,
            (Some(_), Some(variant)) => TILE_ROWS[0] * (1 + variant % (most / TILE_ROWS[0])),
        }
    }

    fn offsets(&self, Mixture { on, rows, .. }: Mixture) -> Offsets {
        Offsets::new(on.suite, on.geometry.hidden, self.routing, rows)
    }

    fn params(&self, mixture @ Mixture { on, experts, residual, rows, .. }: Mixture) -> ExpertsParams {
        let scratch = &on.arena.scratch;
        let at = self.offsets(mixture);
        let tile_rows = self.tile_rows(mixture);
        ExpertsParams {
            scores: scratch.gates.address,
            weights: scratch.experts.at(at.weights),
            places: scratch.experts.at(at.places),
            sources: scratch.experts.at(at.sources),
            tiles: scratch.experts.at(at.tiles),
            used_tiles: scratch.experts.at(at.used_tiles),
            outputs: scratch.experts.at(at.outputs),
            shared_outputs: scratch.experts.at(at.shared_outputs),
            residual,
            normed: scratch.normed.address,
            shuffled: if self.sm90_gemms.is_some() { scratch.experts.at(at.inputs) } else { 0 },
            rows: rows as i32,
            hidden: on.geometry.hidden as i32,
            experts: self.routing.experts as i32,
            chosen: self.routing.chosen as i32,
            score_slices: experts.router.partial_slices() as i32,
            score_stride: experts.router.features as i32,
            group_rows: group_rows(on.suite) as i32,
            tile_rows: tile_rows as i32,
            most_tiles: most_tiles(self.routing, rows, tile_rows) as i32,
        }
    }

    /// One matrix of every expert, against that expert's rows. `params` names plain rows, and where the results go.
    fn grouped_gemm(
        &self,
        mixture @ Mixture { on, gemms, .. }: Mixture,
        matrix: &Matrix,
        params: GemmParams,
    ) -> Result<()> {
        let routed = self.params(mixture);
        let feature_tiles = matrix.features / self.routing.experts / TILE_FEATURES as usize;
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            inputs: matrix.inputs as i32,
            feature_tiles: feature_tiles as i32,
            expert_tiles: routed.tiles,
            used_tiles: routed.used_tiles,
            row_tiles: routed.most_tiles,
            ..params
        };
        if let Some(encoding) = matrix.encoding {
            return gemms.stepped.project_experts(on, matrix, encoding, self.encode(mixture, encoding, params)?);
        }
        if let Some(sm90_gemms) = &self.sm90_gemms {
            let grid = [on.card.multiprocessors, 1];
            return on.context.launch(&sm90_gemms[matrix.format as usize], grid, SM90_GEMM_THREADS as usize, params);
        }
        let tile = TILE_ROWS.iter().position(|&rows| rows == routed.tile_rows as usize);
        let kernel = gemms.portable.kernel(matrix, tile.expect("the portable GEMM has that tile"));
        let blocks = routed.most_tiles as usize * feature_tiles;
        on.context.launch(kernel, [blocks, 1], GEMM_TILE_THREADS as usize, params)
    }

    /// Quantizes the plain rows of a GEMM into their places. Returns the parameters of one that reads them there.
    fn encode(
        &self,
        mixture @ Mixture { on, .. }: Mixture,
        encoding: Encoding,
        params: GemmParams,
    ) -> Result<GemmParams> {
        let scratch = &on.arena.scratch.experts;
        let at = self.offsets(mixture);
        let encoded = Encoded {
            codes: scratch.at(at.inputs),
            row_scales: scratch.at(at.row_scales),
            encoding: encoding as i32,
            group_rows: on.suite.group_rows() as i32,
        };
        let rows = RowParams {
            in_: params.activations,
            encoded,
            places: scratch.at(at.places),
            slots_a_row: if params.sources == 0 { 0 } else { self.routing.chosen as i32 },
            rows: at.most_places as i32,
            width: params.inputs,
            ..RowParams::default()
        };
        mixture.row_ops.quantize_slots(on, mixture.rows * self.routing.chosen, rows)?;
        Ok(GemmParams {
            activations: encoded.codes,
            row_scales: encoded.row_scales,
            rows: rows.rows,
            sources: 0,
            ..params
        })
    }

    /// Chooses each row's experts, and makes its gated values in them.
    pub fn route(&self, mixture @ Mixture { on, gemms, experts, rows, .. }: Mixture) -> Result<()> {
        let routed = self.params(mixture);
        gemms.project(on, &Call::whole(&experts.router, rows, Output::Partials(routed.normed)))?;
        on.context.launch(&self.route, [item_blocks(rows), 1], ITEM_THREADS, routed)?;
        on.context.launch(&self.group_slots, [1, 1], MOST_EXPERTS as usize, routed)?;
        let gate_up = GemmParams {
            activations: if self.sm90_gemms.is_some() { routed.shuffled } else { routed.normed },
            sources: routed.sources,
            out: on.arena.scratch.experts.at(self.offsets(mixture).gated),
            out_stride: self.routing.width as i32,
            epilogue: EPILOGUE_GATED,
            ..GemmParams::default()
        };
        self.grouped_gemm(mixture, &experts.gate_up, gate_up)
    }

    /// Adds the outputs of those experts, and of the shared one, to the residual.
    pub fn add(&self, mixture @ Mixture { on, gemms, experts, rows, .. }: Mixture, shared_down: &Matrix) -> Result<()> {
        let routed = self.params(mixture);
        let down = GemmParams {
            activations: on.arena.scratch.experts.at(self.offsets(mixture).gated),
            out: routed.outputs,
            out_stride: routed.hidden,
            epilogue: EPILOGUE_STORE,
            ..GemmParams::default()
        };
        self.grouped_gemm(mixture, &experts.down, down)?;
        gemms.project(on, &Call::whole(shared_down, rows, Output::Stored(routed.shared_outputs)))?;
        on.context.launch(&self.add_experts, [rows, 1], ITEM_THREADS, routed)
    }
}
