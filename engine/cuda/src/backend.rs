//! The forward's operations as kernel launches.

use crate::arena::{Arena, Lane, MOST_BLOCKS, MOST_READS};
use crate::driver::{Address, Boxes, Context, Kernel, Memory, Shared};
use crate::gemm::{Call, Output, Side, codes_in_epilogue, gate_slices, portable, sm90, stepped};
use crate::kernels::Kernels;
use crate::params::*;
use crate::tables::{PanelTables, STATE_SLOTS, Tables};
use crate::tuning::Tuning;
use crate::weights::{Matrix, Vector, Weights};
use crate::{Card, Encoding, Suite};
use hunch_core::backend::{Backend, Buffer, Room};
use hunch_core::joint::Joint;
use hunch_core::model::{Attention, Delta, Experts, Geometry, Model};
use hunch_core::pack::Move;
use hunch_core::plan::{Panel, Plan};
use hunch_core::tensor::{Bytes, Tensor};
use hunch_core::{Error, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// A pass of so few rows is queued whole: its steps are too quick to wait between, and it soon ends.
const UNPACED_ROWS: usize = 1024;
const ITEM_THREADS: usize = ITEM_WARPS as usize * 32;

pub struct Cuda {
    pub(crate) context: Arc<Context>,
    /// As modelled: a twin's is the card that it stands in for.
    pub(crate) card: Card,
    pub(crate) suite: Suite,
    pub(crate) kernels: Kernels,
    pub(crate) weights: Weights,
    embedding: Option<Shared<Bytes>>,
    pub(crate) arena: Arena,
    pub(crate) geometry: Geometry,
    /// By `Matrix::index`, which is the order that a one-panel pass runs them in.
    pub(crate) projections: Vec<Matrix>,
    codes: usize,
    panel_rows: usize,
    pub(crate) tuning: Tuning,
    /// At most one for each shape of projection and each row count of a panel.
    pub(crate) sm90_plans: RefCell<HashMap<sm90::Problem, Vec<sm90::Launch>>>,
    pub(crate) pinned: Pinned,
    pub(crate) written: Written,
}

pub(crate) struct Parts {
    pub context: Arc<Context>,
    pub kernels: Kernels,
    pub weights: Weights,
    pub embedding: Option<Shared<Bytes>>,
    pub arena: Arena,
}

/// Overrides, for checks and timings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pinned {
    pub variant: Option<usize>,
    pub blocks: Option<usize>,
    pub stream_only: bool,
}

/// What the latest operations left in the scratch buffers.
#[derive(Clone, Copy)]
pub(crate) struct Written {
    pub side: Side,
    /// Whether that side has plain BF16 rows, beside any encoding.
    pub plain: bool,
    pub encoding: Option<Encoding>,
    pub projected_stride: usize,
}

pub struct Work {
    plan: Arc<Plan>,
    pub(crate) lane: Arc<Lane<Memory>>,
    /// Among those of its kind.
    layer: usize,
    panels: Vec<PanelTables>,
    tokens: Address,
    positions: Address,
    reads: Address,
    segments: Address,
    tiles: Address,
    chunks: Address,
    spans: Address,
}

fn element<T>(table: Address, index: usize) -> Address {
    table + (index * size_of::<T>()) as u64
}

impl Cuda {
    pub(crate) fn new(parts: Parts, card: &Card, suite: Suite, model: &Model<Matrix, Vector>, codes: usize) -> Self {
        let Parts { context, kernels, weights, embedding, arena } = parts;
        Self {
            context,
            card: card.modelled(suite),
            suite,
            kernels,
            weights,
            embedding,
            panel_rows: arena.panel_rows,
            arena,
            geometry: model.geometry,
            projections: model.layers.iter().flat_map(|layer| layer.projections()).copied().collect(),
            codes,
            tuning: Tuning::default(),
            sm90_plans: RefCell::default(),
            pinned: Pinned::default(),
            written: Written { side: Side::Normed, plain: false, encoding: None, projected_stride: 0 },
        }
    }

    /// How many variants [`Self::pin`] needs to reach every form of every kernel.
    pub fn variants(&self) -> usize {
        let has_sm90_gemm = self.projections.iter().any(|matrix| matrix.is_sm90);
        if has_sm90_gemm { sm90::SHAPES.len() } else { portable::TILE_ROWS.len().max(stepped::VARIANTS) }
    }

    /// Overrides the choice of tiles, and the blocks of Blackwell's GEMMs, to show that they change no bit.
    pub fn pin(&mut self, variant: Option<usize>, blocks: Option<usize>) {
        self.pinned = Pinned { variant, blocks: blocks.map(|blocks| blocks.clamp(1, MOST_BLOCKS)), stream_only: false };
    }

    /// Cuts later passes into panels no longer than this, or than the arena's.
    pub fn set_panel_rows(&mut self, rows: usize) {
        self.panel_rows = rows.min(self.arena.panel_rows);
    }

    pub(crate) fn residual(&self, work: &Work, row: usize) -> Address {
        work.lane.residual.at(row * self.geometry.hidden * 2)
    }

    pub(crate) fn own_keys(&self, work: &Work) -> Address {
        let pages = work.lane.pages;
        self.arena.paged.at(pages.own_keys(&work.plan.pass, work.layer) * pages.layout.page_bytes)
    }

    /// Runs a projection, and has it fetch the next one's first weights if they would still be in L2 when needed.
    fn project_call(&self, work: &Work, call: Call) -> Result<()> {
        let next = self.projections.get(call.matrix.index + 1).filter(|next| match call.output {
            // The mixer moves its inputs through L2 more than twice over.
            Output::Projected => 5 * call.rows * call.matrix.features < self.card.l2_bytes / 2,
            // After a layer's last projection, a long pass goes on to the same layer's next panel.
            _ => next.index % 4 != 0 || work.plan.panels.len() == 1,
        });
        self.gemm(&Call { next, ..call })
    }

    /// Runs a row-wise kernel that leaves `side` as `reader` reads it.
    fn rows(
        &self,
        (kernel, values_per_thread): (&Kernel<RowParams>, i32),
        panel: &Panel,
        side: Side,
        reader: &Matrix,
        params: RowParams,
    ) -> Result<()> {
        let (width, epsilon) = (reader.inputs as i32, self.geometry.norm_epsilon);
        let params = RowParams { encoded: self.encoded(side, reader), width, epsilon, ..params };
        let threads = reader.inputs.div_ceil(values_per_thread as usize).next_multiple_of(32);
        self.context.launch(kernel, [panel.rows.len(), 1], threads, params)
    }

    fn gather(&self, from: Address, rows: Address, count: usize, to: Address) -> Result<()> {
        let params = GatherParams { from, rows, to, hidden: self.geometry.hidden as i32 };
        self.context.launch(&self.kernels.gather_rows, [count, 1], ITEM_THREADS, params)
    }

    fn note_written(&mut self, side: Side, plain: bool, reader: &Matrix) {
        self.written = Written { side, plain, encoding: reader.encoding, ..self.written };
    }

    fn encode_mixed(&mut self, panel: &Panel, reader: &Matrix) -> Result<()> {
        self.note_written(Side::Mixed, true, reader);
        if reader.encoding.is_none() {
            return Ok(());
        }
        let params = RowParams { in_: self.arena.scratch.mixed.address, ..RowParams::default() };
        let kernel = match reader.encoding {
            Some(Encoding::Sm90E4m3) => (&self.kernels.quantize_sm90, 2 * ROW_VALUES_PER_THREAD),
            _ => (&self.kernels.quantize, ROW_VALUES_PER_THREAD),
        };
        self.rows(kernel, panel, Side::Mixed, reader, params)
    }

    fn attention_params(&self, work: &Work, panel: &Panel, norm: Option<Vector>) -> Result<AttentionParams> {
        let norm = norm.ok_or_else(|| Error("the GPU's attention needs q_norm and k_norm".into()))?;
        Ok(AttentionParams {
            projected: self.arena.scratch.projected.address,
            norm: norm.0,
            frequencies: self.arena.rope_frequencies.address,
            keys_values: self.arena.paged.address,
            layer: work.layer as i32,
            mixed: self.arena.scratch.mixed.address,
            positions: work.positions,
            segments: work.segments,
            tiles: element::<AttentionTile>(work.tiles, work.panels[panel.index].tiles.start),
            first_row: panel.rows.start as i32,
            rows: panel.rows.len() as i32,
            query_heads: self.geometry.query_heads as i32,
            key_heads: self.geometry.key_heads as i32,
            epsilon: self.geometry.norm_epsilon,
        })
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;
    type Work = Work;

    fn panel_rows(&self) -> usize {
        self.panel_rows
    }

    fn room(&self) -> Room {
        let packs = Some((self.arena.long_lane().pages.layout, self.arena.pack_pages));
        // A parent has a slot for a moment even if its only child runs on.
        Room { panel_rows: self.panel_rows, reads: MOST_READS, forks: STATE_SLOTS - 1, packs }
    }

    /// By way of scratch memory, since a copy's ends may not overlap.
    fn move_pages(&mut self, Move { from, to, pages }: Move) -> Result<()> {
        let (pool, scratch) = (self.arena.long_lane().pages, &self.arena.scratch.projected);
        let [from, to, bytes] = [pool.packs + from, pool.packs + to, pages].map(|pages| pages * pool.layout.page_bytes);
        (0..bytes).step_by(scratch.bytes).try_for_each(|done| {
            let piece = scratch.bytes.min(bytes - done);
            self.context.copy(scratch.address, self.arena.paged.at(from + done), piece)?;
            self.context.copy(self.arena.paged.at(to + done), scratch.address, piece)
        })
    }

    fn is_sound(&self) -> bool {
        self.context.finish().is_ok()
    }

    fn enter_layer(&mut self, work: &mut Work, layer: usize) {
        work.layer = layer;
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Work> {
        let lane = self.arena.admit(plan)?;
        let tables = Tables::new(plan, self.geometry.query_heads / self.geometry.key_heads, lane.pages)?;
        let mut bytes = Vec::new();
        let mut append = |table: &[u8]| {
            bytes.extend_from_slice(table);
            lane.tables.at(bytes.len()) - table.len() as u64
        };
        let work = Work {
            tokens: append(bytemuck::cast_slice(plan.pass.tokens())),
            positions: append(bytemuck::cast_slice(&tables.positions)),
            reads: append(bytemuck::cast_slice(&tables.reads)),
            segments: append(bytemuck::cast_slice(&tables.segments)),
            tiles: append(bytemuck::cast_slice(&tables.tiles)),
            chunks: append(bytemuck::cast_slice(&tables.chunks)),
            spans: append(bytemuck::cast_slice(&tables.spans)),
            layer: 0,
            panels: tables.panels,
            plan: plan.clone(),
            lane,
        };
        self.context.write(work.lane.tables.address, &bytes)?;
        Ok(work)
    }

    fn embed(&mut self, work: &mut Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        let (tokens, to) = (&work.plan.pass.tokens()[panel.rows.clone()], self.residual(work, panel.rows.start));
        if let Some(table) = &self.embedding {
            return self.gather(table.address, element::<u32>(work.tokens, panel.rows.start), tokens.len(), to);
        }
        let bytes = tokens.len() * self.geometry.hidden * 2;
        self.arena.embedded.send(to, bytes, |rows| crate::embedding::stage(embedding, tokens, rows))
    }

    fn norm(&mut self, work: &mut Work, panel: &Panel, weight: &Vector, reader: &Matrix, keep: bool) -> Result<()> {
        self.note_written(Side::Normed, keep || reader.encoding.is_none(), reader);
        let values = if self.written.plain { self.arena.scratch.normed.address } else { 0 };
        let params =
            RowParams { in_: self.residual(work, panel.rows.start), weight: weight.0, values, ..RowParams::default() };
        self.rows((&self.kernels.rms_norm, ROW_VALUES_PER_THREAD), panel, Side::Normed, reader, params)
    }

    fn project(&mut self, work: &mut Work, panel: &Panel, matrix: &Matrix, outputs: Range<usize>) -> Result<()> {
        self.written.projected_stride = matrix.features;
        self.project_call(work, Call { features: outputs, ..Call::whole(matrix, panel.rows.len(), Output::Projected) })
    }

    fn store_keys(&mut self, work: &mut Work, panel: &Panel, attention: &Attention<Matrix, Vector>) -> Result<()> {
        let blocks = (panel.rows.len() * self.geometry.key_heads).div_ceil(ITEM_WARPS as usize);
        let params = AttentionParams {
            keys_values: self.own_keys(work),
            ..self.attention_params(work, panel, attention.key_norm)?
        };
        self.context.launch(&self.kernels.store_keys, [blocks, 1], ITEM_THREADS, params)
    }

    fn attend(
        &mut self,
        work: &mut Work,
        panel: &Panel,
        attention: &Attention<Matrix, Vector>,
        reader: &Matrix,
    ) -> Result<()> {
        let grid = [work.panels[panel.index].tiles.len(), self.geometry.key_heads];
        let params = self.attention_params(work, panel, attention.query_norm)?;
        if let Some(sm90) = &self.kernels.sm90_mixers {
            let keys_values = self.context.map(Boxes {
                address: params.keys_values,
                rows: work.lane.pages.packs + self.arena.pack_pages,
                columns: self.geometry.key_value_outputs().len(),
                box_rows: SM90_ATTENTION_KEYS as usize,
                box_columns: 64,
            })?;
            let params = Sm90AttentionParams { keys_values, attention: params };
            self.context.launch(&sm90.attend, grid, SM90_ATTENTION_THREADS as usize, params)?;
        } else {
            self.context.launch(&self.kernels.attend, grid, ATTENTION_THREADS as usize, params)?;
        }
        self.encode_mixed(panel, reader)
    }

    fn delta(&mut self, work: &mut Work, panel: &Panel, delta: &Delta<Matrix, Vector>, reader: &Matrix) -> Result<()> {
        self.note_written(Side::Mixed, reader.encoding.is_none(), reader);
        let (g, scratch, tables, gates) =
            (&self.geometry, &self.arena.scratch, &work.panels[panel.index], &delta.gates);
        self.gemm(&Call::whole(gates, panel.rows.len(), Output::GatePartials))?;

        let params = DeltaParams {
            projected: scratch.projected.address,
            gates: scratch.gates.address,
            conv: delta.conv.0,
            decay_rate: delta.decay_rate.0,
            dt_bias: delta.dt_bias.0,
            chunks: element::<DeltaChunk>(work.chunks, tables.chunks.start),
            spans: 0,
            key_records: scratch.key_records.address,
            head_records: scratch.head_records.address,
            values: scratch.values.address,
            pages: self.arena.paged.address,
            page_bytes: work.lane.pages.layout.page_bytes as i32,
            first_pack_page: work.lane.pages.packs as i32,
            layer_pages: (work.layer * work.lane.pages.layout.state_pages) as i32,
            mixed: scratch.mixed.address,
            rows: panel.rows.len() as i32,
            key_heads: g.delta_key_heads as i32,
            value_heads: g.delta_value_heads as i32,
            gate_slices: gate_slices(gates) as i32,
            gate_stride: gates.features as i32,
        };
        let grid = [g.delta_key_heads, 2 * tables.chunks.len()];
        self.context.launch(&self.kernels.delta_prepare, grid, DELTA_PREPARE_THREADS as usize, params)?;
        for wave in &tables.waves {
            // A head takes two blocks while the card has an SM for each.
            let has_room = 2 * g.delta_value_heads * wave.len() <= self.card.multiprocessors;
            let (kernel, halves, threads) = match &self.kernels.sm90_mixers {
                Some(sm90) => (&sm90.delta_scan, 2, SM90_DELTA_SCAN_THREADS as usize),
                None if self.pinned.variant.map_or(has_room, |variant| variant % 2 == 0) => {
                    (&self.kernels.delta_scans[0], 2, 128)
                }
                None => (&self.kernels.delta_scans[1], 1, 256),
            };
            let params = DeltaParams { spans: element::<DeltaSpan>(work.spans, wave.start), ..params };
            self.context.launch(kernel, [g.delta_value_heads * halves, wave.len()], threads, params)?;
        }

        let params = RowParams {
            in_: scratch.mixed.address,
            weight: delta.norm.0,
            gate: scratch.projected.at(g.conv_channels() * 2),
            gate_stride: g.delta_outputs() as i32,
            values: if self.written.plain { scratch.mixed.address } else { 0 },
            ..RowParams::default()
        };
        self.rows((&self.kernels.gated_norm, ROW_VALUES_PER_THREAD), panel, Side::Mixed, reader, params)
    }

    fn project_gated(&mut self, work: &mut Work, panel: &Panel, gate_up: &Matrix, reader: &Matrix) -> Result<()> {
        self.project_call(work, Call::whole(gate_up, panel.rows.len(), Output::Gated(reader)))?;
        if !codes_in_epilogue(gate_up, reader) {
            return self.encode_mixed(panel, reader);
        }
        self.note_written(Side::Mixed, false, reader);
        let params = RowParams {
            in_: self.arena.scratch.wide_scales.address,
            encoded: self.encoded(Side::Mixed, reader),
            width: reader.inputs as i32,
            ..RowParams::default()
        };
        let threads = (reader.inputs / Encoding::Nvfp4.step_inputs()).next_multiple_of(32);
        self.context.launch(&self.kernels.narrow_scales, [panel.rows.len(), 1], threads, params)
    }

    fn project_add(&mut self, work: &mut Work, panel: &Panel, matrix: &Matrix) -> Result<()> {
        let output = Output::Added(self.residual(work, panel.rows.start));
        self.project_call(work, Call::whole(matrix, panel.rows.len(), output))
    }

    fn add_experts(
        &mut self,
        work: &mut Work,
        panel: &Panel,
        experts: &Experts<Matrix>,
        shared_down: &Matrix,
    ) -> Result<()> {
        self.mix_experts(self.residual(work, panel.rows.start), panel.rows.len(), experts, shared_down)
    }

    fn gather_reads(&mut self, work: &mut Work) -> Result<()> {
        let pass = &work.plan.pass;
        self.gather(self.residual(work, 0), work.reads, pass.reads().len(), self.residual(work, pass.tokens().len()))
    }

    fn logits(&mut self, work: &mut Work, norm: &Vector, head: &Vector) -> Result<Vec<f32>> {
        let (reads, logits) = (work.plan.pass.reads().len(), self.arena.scratch.logits.address);
        let params = ReadoutParams {
            rows: self.residual(work, work.plan.pass.tokens().len()),
            norm: norm.0,
            head: head.0,
            logits,
            hidden: self.geometry.hidden as i32,
            codes: self.codes as i32,
            epsilon: self.geometry.norm_epsilon,
        };
        let grid = [reads, self.codes.div_ceil(ITEM_WARPS as usize)];
        self.context.launch(&self.kernels.readout, grid, ITEM_THREADS, params)?;
        self.context.read(logits, reads * self.codes)
    }

    fn joint_logits(&mut self, work: &mut Work, norm: &Vector, joint: &Joint<Matrix, Vector>) -> Result<Vec<f32>> {
        self.run_joint(work, &work.plan.pass, *norm, joint)
    }

    /// A long pass keeps at most two steps queued, so that another pass need not wait long to start.
    fn end_step(&mut self, work: &mut Work) -> Result<()> {
        if work.plan.panels.len() == 1 && work.plan.pass.tokens().len() <= UNPACED_ROWS {
            return Ok(());
        }
        self.arena.step_ends.swap(0, 1);
        self.arena.step_ends[0].record()?;
        self.arena.step_ends[1].wait()
    }

    fn inspect(&mut self, work: &Work, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>> {
        self.read_back(work, panel, buffer, width)
    }
}
