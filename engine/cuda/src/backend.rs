//! The forward's operations as kernel launches.

use crate::Card;
use crate::arena::{Arena, Lane, MOST_GATE_SLICES};
use crate::driver::{Address, Context, Kernel, Memory};
use crate::gemm::{PORTABLE_SHAPES, Problem};
use crate::kernels::Kernels;
use crate::params::*;
use crate::tables::{PanelTables, Tables};
use crate::weights::{Matrix, Vector};
use hunch_core::backend::{Backend, Buffer};
use hunch_core::formats::{Format, to_bf16};
use hunch_core::model::{Attention, Delta, Geometry, Model};
use hunch_core::plan::{Panel, Plan};
use hunch_core::tensor::Tensor;
use hunch_core::{Error, Result};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

const ITEM_THREADS: usize = ITEM_WARPS as usize * 32;

pub struct Cuda {
    pub(crate) context: Arc<Context>,
    card: Card,
    kernels: Kernels,
    _weights: Memory,
    pub(crate) arena: Arena,
    pub(crate) geometry: Geometry,
    codes: usize,
    panel_rows: usize,
    pinned_variant: Option<usize>,
    pub(crate) written: Written,
}

/// What the latest operations left in the scratch buffers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Written {
    pub normed: bool,
    pub mixed: bool,
    pub quantized: bool,
    pub projected_stride: usize,
}

pub struct Work {
    plan: Arc<Plan>,
    pub(crate) lane: Arc<Lane<Memory>>,
    panels: Vec<PanelTables>,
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
    pub(crate) fn new(
        context: Arc<Context>,
        card: Card,
        kernels: Kernels,
        weights: Memory,
        arena: Arena,
        model: &Model,
    ) -> Self {
        Self {
            context,
            card,
            kernels,
            _weights: weights,
            panel_rows: arena.panel_rows,
            arena,
            geometry: model.geometry,
            codes: model.codes(),
            pinned_variant: None,
            written: Written::default(),
        }
    }

    /// How many values [`Self::pin_variant`] needs to reach every form of every kernel.
    pub fn variants(&self) -> usize {
        self.kernels.sm90_gemms.len().max(PORTABLE_SHAPES.len())
    }

    /// Overrides the choice of tiles and block sizes, to show that it changes no bit.
    pub fn pin_variant(&mut self, variant: Option<usize>) {
        self.pinned_variant = variant;
    }

    /// Cuts later passes into panels no longer than this, or than the arena's.
    pub fn set_panel_rows(&mut self, rows: usize) {
        self.panel_rows = rows.min(self.arena.panel_rows);
    }

    pub(crate) fn residual(&self, work: &Work, row: usize) -> Address {
        work.lane.residual.at(row * self.geometry.hidden * 2)
    }

    /// `values` holds the activations, unless the matrix reads them quantized.
    fn gemm(&self, matrix: &Matrix, features: Range<usize>, rows: usize, values: &Memory, out: Output) -> Result<()> {
        let (scratch, quantized) = (&self.arena.scratch, matrix.quantized);
        let slices = if out.epilogue == EPILOGUE_PARTIALS { gate_slices(matrix) } else { 1 };
        let problem = Problem { features: features.len(), rows, inputs: matrix.inputs, slices, quantized };
        let choice = problem.choose(&self.card, self.pinned_variant);
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            activations: if quantized { scratch.codes.address } else { values.address },
            row_scales: if quantized { scratch.row_scales.address } else { 0 },
            out: out.address,
            rows: rows as i32,
            inputs: matrix.inputs as i32,
            first_tile: features.start as i32 / TILE_FEATURES,
            feature_tiles: features.len() as i32 / TILE_FEATURES,
            out_stride: out.stride as i32,
            epilogue: out.epilogue,
            band_tiles: choice.band_tiles as i32,
        };
        let (kernels, threads) = match quantized {
            true => (&self.kernels.sm90_gemms, SM90_GEMM_THREADS),
            false => (&self.kernels.portable_gemms[matrix.format as usize], GEMM_THREADS),
        };
        self.context.launch(&kernels[choice.index], [choice.blocks, slices], threads as usize, params)
    }

    /// Runs a row-wise kernel over `reader`'s inputs, quantizing them if it reads them so.
    fn rows(&self, kernel: &Kernel<RowParams>, panel: &Panel, reader: &Matrix, mut params: RowParams) -> Result<()> {
        if reader.quantized {
            params.out.codes = self.arena.scratch.codes.address;
            params.out.scales = self.arena.scratch.row_scales.address;
        }
        (params.width, params.epsilon) = (reader.inputs as i32, self.geometry.norm_epsilon);
        let threads = reader.inputs.div_ceil(ROW_VALUES_PER_THREAD as usize).next_multiple_of(32);
        self.context.launch(kernel, [panel.rows.len(), 1], threads, params)
    }

    fn quantize_mixed(&mut self, panel: &Panel, reader: &Matrix) -> Result<()> {
        (self.written.mixed, self.written.quantized) = (true, reader.quantized);
        if !reader.quantized {
            return Ok(());
        }
        let params = RowParams { in_: self.arena.scratch.mixed.address, ..RowParams::default() };
        self.rows(&self.kernels.quantize, panel, reader, params)
    }

    fn attention_params(&self, work: &Work, panel: &Panel, norm: Option<Vector>) -> Result<AttentionParams> {
        let norm = norm.ok_or_else(|| Error("the GPU's attention needs q_norm and k_norm".into()))?;
        Ok(AttentionParams {
            projected: self.arena.scratch.projected.address,
            norm: norm.0,
            frequencies: self.arena.rope_frequencies.address,
            keys_values: work.lane.keys_values.address,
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

/// Where a GEMM's sums go, and how.
struct Output {
    epilogue: i32,
    address: Address,
    stride: usize,
}

fn gate_slices(gates: &Matrix) -> usize {
    MOST_GATE_SLICES.min(gates.inputs / GEMM_STAGE_INPUTS as usize)
}

fn embed_row(embedding: &Tensor, token: u32, to: &mut [u8]) {
    if embedding.format == Format::Bf16 {
        return to.copy_from_slice(embedding.row_values(token as usize));
    }
    let mut row = vec![0.0; embedding.columns];
    embedding.decode_row(token as usize, &mut row);
    to.as_chunks_mut().0.iter_mut().zip(row).for_each(|(to, value)| *to = to_bf16(value).to_le_bytes());
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;
    type Work = Work;

    fn panel_rows(&self) -> usize {
        self.panel_rows
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Work> {
        let lane = self.arena.admit(plan)?;
        let tables = Tables::new(plan, self.geometry.query_heads / self.geometry.key_heads)?;
        let mut bytes = Vec::new();
        let mut append = |table: &[u8]| {
            bytes.extend_from_slice(table);
            lane.tables.at(bytes.len()) - table.len() as u64
        };
        let work = Work {
            positions: append(bytemuck::cast_slice(&tables.positions)),
            reads: append(bytemuck::cast_slice(&tables.reads)),
            segments: append(bytemuck::cast_slice(&tables.segments)),
            tiles: append(bytemuck::cast_slice(&tables.tiles)),
            chunks: append(bytemuck::cast_slice(&tables.chunks)),
            spans: append(bytemuck::cast_slice(&tables.spans)),
            panels: tables.panels,
            plan: plan.clone(),
            lane,
        };
        self.context.write(work.lane.tables.address, &bytes)?;
        Ok(work)
    }

    fn embed(&mut self, work: &mut Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        let (tokens, row_bytes) = (&work.plan.pass.tokens()[panel.rows.clone()], self.geometry.hidden * 2);
        let to = self.residual(work, panel.rows.start);
        self.arena.embedded.send(to, tokens.len() * row_bytes, |rows| {
            let rows = rows.par_chunks_mut(row_bytes).zip(tokens).with_min_len(32);
            rows.for_each(|(row, &token)| embed_row(embedding, token, row));
        })
    }

    fn norm(&mut self, work: &mut Work, panel: &Panel, weight: &Vector, reader: &Matrix, keep: bool) -> Result<()> {
        (self.written.normed, self.written.quantized) = (keep || !reader.quantized, reader.quantized);
        let values = if self.written.normed { self.arena.scratch.normed.address } else { 0 };
        let params = RowParams {
            in_: self.residual(work, panel.rows.start),
            weight: weight.0,
            out: RowOutput { values, ..RowOutput::default() },
            ..RowParams::default()
        };
        self.rows(&self.kernels.rms_norm, panel, reader, params)
    }

    fn project(&mut self, _: &mut Work, panel: &Panel, matrix: &Matrix, outputs: Range<usize>) -> Result<()> {
        self.written.projected_stride = matrix.features;
        let scratch = &self.arena.scratch;
        let out = Output { epilogue: EPILOGUE_STORE, address: scratch.projected.address, stride: matrix.features };
        self.gemm(matrix, outputs, panel.rows.len(), &scratch.normed, out)
    }

    fn store_keys(&mut self, work: &mut Work, panel: &Panel, attention: &Attention<Matrix, Vector>) -> Result<()> {
        let blocks = (panel.rows.len() * self.geometry.key_heads).div_ceil(ITEM_WARPS as usize);
        let params = self.attention_params(work, panel, attention.key_norm)?;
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
        self.context.launch(&self.kernels.attend, grid, ATTENTION_THREADS as usize, params)?;
        self.quantize_mixed(panel, reader)
    }

    fn delta(&mut self, work: &mut Work, panel: &Panel, delta: &Delta<Matrix, Vector>, reader: &Matrix) -> Result<()> {
        (self.written.mixed, self.written.quantized) = (!reader.quantized, reader.quantized);
        let (g, scratch, tables, gates) =
            (&self.geometry, &self.arena.scratch, &work.panels[panel.index], &delta.gates);
        let out = Output { epilogue: EPILOGUE_PARTIALS, address: scratch.gates.address, stride: gates.features };
        self.gemm(gates, 0..gates.features, panel.rows.len(), &scratch.normed, out)?;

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
            states: work.lane.states.address,
            saved_rows: work.lane.saved_rows.address,
            mixed: scratch.mixed.address,
            rows: panel.rows.len() as i32,
            key_heads: g.delta_key_heads as i32,
            value_heads: g.delta_value_heads as i32,
            gate_slices: gate_slices(gates) as i32,
            gate_stride: gates.features as i32,
        };
        let grid = [tables.chunks.len(), g.delta_key_heads];
        self.context.launch(&self.kernels.delta_prepare, grid, DELTA_PREPARE_THREADS as usize, params)?;
        for wave in &tables.waves {
            // A head takes two blocks while the card has an SM for each.
            let has_room = 2 * g.delta_value_heads * wave.len() <= self.card.multiprocessors;
            let halves = if self.pinned_variant.map_or(has_room, |variant| variant % 2 == 0) { 2 } else { 1 };
            let params = DeltaParams { spans: element::<DeltaSpan>(work.spans, wave.start), ..params };
            self.context.launch(
                &self.kernels.delta_scan,
                [g.delta_value_heads * halves, wave.len()],
                256 / halves,
                params,
            )?;
        }

        let params = RowParams {
            in_: scratch.mixed.address,
            weight: delta.norm.0,
            gate: scratch.projected.at(g.conv_channels() * 2),
            gate_stride: g.delta_outputs() as i32,
            out: RowOutput { values: if reader.quantized { 0 } else { scratch.mixed.address }, ..RowOutput::default() },
            ..RowParams::default()
        };
        self.rows(&self.kernels.gated_norm, panel, reader, params)
    }

    fn project_gated(&mut self, _: &mut Work, panel: &Panel, gate_up: &Matrix, reader: &Matrix) -> Result<()> {
        let scratch = &self.arena.scratch;
        let out = Output { epilogue: EPILOGUE_GATED, address: scratch.mixed.address, stride: reader.inputs };
        self.gemm(gate_up, 0..gate_up.features, panel.rows.len(), &scratch.normed, out)?;
        self.quantize_mixed(panel, reader)
    }

    fn project_add(&mut self, work: &mut Work, panel: &Panel, matrix: &Matrix) -> Result<()> {
        let address = self.residual(work, panel.rows.start);
        let out = Output { epilogue: EPILOGUE_ADD, address, stride: matrix.features };
        self.gemm(matrix, 0..matrix.features, panel.rows.len(), &self.arena.scratch.mixed, out)
    }

    fn gather_reads(&mut self, work: &mut Work) -> Result<()> {
        let params = GatherParams {
            residual: work.lane.residual.address,
            reads: work.reads,
            pass_rows: work.plan.pass.tokens().len() as i32,
            hidden: self.geometry.hidden as i32,
        };
        self.context.launch(&self.kernels.gather_reads, [work.plan.pass.reads().len(), 1], ITEM_THREADS, params)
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

    /// A long pass keeps at most two steps queued, so that another pass need not wait long to start.
    fn end_step(&mut self, work: &mut Work) -> Result<()> {
        if work.plan.panels.len() == 1 {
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
