//! The back end's buffers, and which operation reads and writes which.

use crate::attention::{Context, Seen};
use crate::delta::{Inputs, Recurrence};
use crate::experts::Mixture;
use crate::gemm::{Gemm, Tile};
use crate::joint::Scorer;
use crate::math::{dot, rms_norm};
use crate::packs::Packs;
use crate::rows::Rows;
use crate::simd::bf16::Bf16;
use crate::simd::{Lanes, Simd};
use crate::tower::CpuTower;
use hunch_core::backend::{Backend, Buffer, Capacity};
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::joint::Joint;
use hunch_core::model::{Attention, DELTA_HEAD, Delta, Experts, Geometry};
use hunch_core::pack::Move;
use hunch_core::pass::Pass;
use hunch_core::pass::Row;
use hunch_core::plan::{Panel, Plan};
use hunch_core::tensor::{Stack, Tensor};
use hunch_core::tower::{Tower, TowerForward};
use hunch_core::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::ops::Range;
use std::sync::Arc;

/// Enough rows to repay the decoding of a weight, and few enough for a panel's inputs to stay in cache.
const PANEL_ROWS: usize = 512;
/// Reading and decoding the weights takes about as long as multiplying so many rows.
const OVERHEAD_ROWS: usize = 32;

/// The CPU back end: its threads, its pool of packs, and the buffers of one panel.
pub struct Cpu {
    geometry: Geometry,
    precision: Precision,
    simd: Simd,
    pool: Arc<ThreadPool>,
    panel_rows: usize,
    bf16_key_rows: usize,
    gemm: Gemm,
    packs: Packs,
    normed: Rows,
    projected: Rows,
    mixed: Rows,
    /// The next projection's input as its precision rounds it, or empty if it takes that as it is.
    quantized: Rows,
    mixture: Mixture,
}

/// What a paused pass holds.
pub struct Work {
    plan: Arc<Plan>,
    /// The current layer, counting only those of its kind.
    layer: usize,
    residual: Rows,
    context: Context,
    recurrence: Recurrence,
}

impl Work {
    pub fn pass(&self) -> &Pass {
        &self.plan.pass
    }
}

impl Cpu {
    pub(crate) fn new(geometry: Geometry, packs: Packs, precision: Precision, threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("hunch-cpu-{index}"));
        let pool = pool.build().map_err(|error| Error(format!("could not start {threads} threads: {error}")))?;
        let pool = Arc::new(pool);
        let simd = Simd::available()[0];
        let [normed, projected, mixed, quantized] = Default::default();
        let gemm = Gemm::new(simd, (precision == Precision::Bf16).then(|| Bf16::available()[0]));
        Ok(Self {
            geometry,
            precision,
            simd,
            pool,
            panel_rows: PANEL_ROWS,
            bf16_key_rows: usize::MAX,
            gemm,
            packs,
            normed,
            projected,
            mixed,
            quantized,
            mixture: Mixture::default(),
        })
    }

    /// The instruction set that takes the products, such as `avx2` or `amx-bf16`.
    pub fn instruction_set(&self) -> &'static str {
        self.gemm.bf16().map_or(self.simd.name(), Bf16::name)
    }

    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Puts a vision tower on this back end's threads. Its projections stay in the map.
    pub fn load_tower(&self, tower: &Tower, most_patches: usize) -> TowerForward<CpuTower> {
        let gemm = Gemm::new(self.simd, self.gemm.bf16());
        let backend = CpuTower::new(tower.geometry, most_patches, self.simd, gemm, self.pool.clone());
        TowerForward { backend, tower: tower.clone() }
    }

    /// Applies to passes that begin later. It changes no bit of their results.
    pub fn set_panel_rows(&mut self, rows: usize) {
        self.panel_rows = rows;
    }

    /// Makes it a GPU's reference: past so many rows of a segment, its keys are met by queries that are rounded to INT8.
    /// The keys themselves stay as they are stored.
    pub fn set_bf16_key_rows(&mut self, rows: usize) {
        self.bf16_key_rows = rows;
    }

    /// Bounds the pool of packs, which starts with no room and takes memory only as it fills.
    pub fn set_pack_bytes(&mut self, bytes: usize) {
        self.packs.most_pages = bytes / self.packs.layout.page_bytes;
    }

    /// The inverse of [`Backend::inspect`]: sets the `width` leading values of each of the panel's rows.
    ///
    /// The next projection reads `Quantized` exactly as given. Overwriting `Normed` or `Mixed` leaves `Quantized` alone.
    ///
    /// # Panics
    /// If `values` is not `width` for each row, or is wider than `Residual` or `KeysValues`.
    pub fn overwrite(&mut self, work: &mut Work, panel: &Panel, buffer: Buffer, width: usize, values: &[f32]) {
        assert_eq!(values.len(), panel.rows.len() * width, "{buffer:?} needs {width} values for each row");
        let target = match buffer {
            Buffer::Residual => &mut work.residual,
            Buffer::KeysValues => &mut work.context.keys_values,
            Buffer::Normed => &mut self.normed,
            Buffer::Projected => &mut self.projected,
            Buffer::Mixed => &mut self.mixed,
            Buffer::Routed => &mut self.mixture.routed,
            Buffer::Quantized => &mut self.quantized,
        };
        if !spans_the_pass(buffer) && (target.count() != panel.rows.len() || target.width < width) {
            target.reshape(panel.rows.len(), width);
        }
        let step = target.width;
        for (row, values) in target.range_mut(rows_of(buffer, panel)).chunks_mut(step).zip(values.chunks(width)) {
            row[..width].copy_from_slice(values);
        }
    }

    /// Fetches the residual's held rows from the pool, and leaves its kept rows there.
    fn exchange_head_rows(&mut self, work: &mut Work) {
        for segment in work.plan.pass.segments() {
            let mut row = segment.joint_rows().start;
            for &pack in segment.held.iter().flat_map(|held| &held.beginning) {
                let rows = work.residual.range_mut(row..row + pack.rows);
                rows.copy_from_slice(&self.packs.head_rows(pack)[..rows.len()]);
                row += pack.rows;
            }
            for kept in &segment.kept {
                let rows = work.residual.range_mut(segment.rows.start + kept.offset..segment.rows.start + kept.end());
                self.packs.head_rows_mut(kept.pack)[..rows.len()].copy_from_slice(rows);
            }
        }
    }

    /// Sets `Quantized` from `Normed` or `Mixed`.
    fn quantize(&mut self, source: Buffer, consumer: &Stack) {
        let source = if source == Buffer::Normed { &self.normed } else { &self.mixed };
        if !self.precision.quantizes() || !consumer.format().is_quantized() {
            self.quantized.reshape(0, 0);
            return;
        }
        self.quantized.reshape(source.count(), source.width);
        self.pool.install(|| {
            self.quantized.fill(0..source.count(), |row, quantized| {
                quantized.copy_from_slice(source.row(row));
                self.precision.round_row(consumer.format(), quantized);
            });
        });
    }
}

impl Backend for Cpu {
    type Matrix = Stack;
    type Vector = Vec<f32>;
    type Work = Work;

    fn panel_rows(&self) -> usize {
        self.panel_rows
    }

    fn capacity(&self) -> Capacity {
        let packs = Some((self.packs.layout, self.packs.most_pages));
        Capacity { overhead_rows: OVERHEAD_ROWS, packs, ..Capacity::unlimited(self.panel_rows) }
    }

    fn move_pages(&mut self, pages: Move) -> Result<()> {
        self.packs.move_pages(pages);
        Ok(())
    }

    fn drive<T: Send>(forward: &mut Forward<Self>, steps: impl FnOnce(&mut Forward<Self>) -> T + Send) -> T {
        forward.backend.pool.clone().install(|| steps(forward))
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Work> {
        for kept in plan.pass.segments().iter().flat_map(|segment| &segment.kept) {
            self.packs.make_room(kept);
        }
        Ok(Work {
            plan: plan.clone(),
            layer: 0,
            residual: Rows::zeros(plan.residual_rows(), self.geometry.hidden),
            context: self.pool.install(|| Context::new(self.geometry, &plan.pass)),
            recurrence: Recurrence::new(self.geometry, &plan.pass),
        })
    }

    fn enter_layer(&mut self, work: &mut Work, layer: usize) {
        work.layer = layer;
    }

    fn embed(&mut self, work: &mut Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        for span in &panel.spans {
            let embed = |row: usize, residual: &mut [f32]| match work.plan.pass.row(span.segment, span.offset + row) {
                Row::Token(token) => embedding.decode_row(token as usize, residual),
                Row::Patch(values, row) => values.decode_row(row, residual),
            };
            let first = panel.rows.start + span.panel_row;
            self.pool.install(|| work.residual.fill(first..first + span.rows, embed));
        }
        Ok(())
    }

    fn norm(&mut self, work: &mut Work, panel: &Panel, weight: &Vec<f32>, consumer: &Stack, _keep: bool) -> Result<()> {
        self.normed.reshape(panel.rows.len(), self.geometry.hidden);
        self.pool.install(|| {
            self.normed.fill(0..panel.rows.len(), |row, normed| {
                normed.copy_from_slice(work.residual.row(panel.rows.start + row));
                rms_norm(normed, weight, self.geometry.norm_epsilon);
            });
        });
        self.quantize(Buffer::Normed, consumer);
        Ok(())
    }

    fn project(&mut self, _: &mut Work, panel: &Panel, matrix: &Stack, outputs: Range<usize>) -> Result<()> {
        self.projected.reshape(panel.rows.len(), matrix.outputs());
        self.pool.install(|| {
            let input = operand(&self.normed, &self.quantized);
            let product = self.gemm.multiply(matrix, outputs.clone(), self.precision, input);
            product.write(&mut self.projected.values, matrix.outputs(), outputs, output, assign);
        });
        Ok(())
    }

    fn store_keys(&mut self, work: &mut Work, panel: &Panel, attention: &Attention) -> Result<()> {
        let norm = attention.key_norm.as_deref();
        self.pool.install(|| work.context.store_keys(panel, &self.projected, norm));
        let stored = &mut work.context.keys_values;
        for span in &panel.spans {
            let Some(kept) = work.plan.pass.segments()[span.segment].kept_at(span.offset) else { continue };
            let first_value = (span.offset - kept.offset) * stored.width;
            let first_row = panel.rows.start + span.panel_row;
            let keys = stored.range_mut(first_row..first_row + span.rows);
            self.packs.keys_mut(kept.pack, work.layer)[first_value..][..keys.len()].copy_from_slice(keys);
        }
        Ok(())
    }

    fn attend(&mut self, work: &mut Work, panel: &Panel, attention: &Attention, consumer: &Stack) -> Result<()> {
        let pass = &work.plan.pass;
        let norm = attention.query_norm.as_deref();
        let sets = (self.simd, self.gemm.bf16());
        let seen = Seen { pass, packs: &self.packs, layer: work.layer, bf16_key_rows: self.bf16_key_rows };
        self.pool.install(|| work.context.attend(sets, seen, panel, &self.projected, norm, &mut self.mixed));
        self.quantize(Buffer::Mixed, consumer);
        Ok(())
    }

    fn delta(&mut self, work: &mut Work, panel: &Panel, delta: &Delta, consumer: &Stack) -> Result<()> {
        self.mixed.reshape(panel.rows.len(), self.geometry.delta_value_heads * DELTA_HEAD);
        self.pool.install(|| {
            let width = delta.gates.outputs();
            let gates = self
                .gemm
                .multiply(&delta.gates, 0..width, Precision::Exact, &self.normed)
                .rows(panel.rows.len(), width);
            let inputs = Inputs { projected: &self.projected, gates: &gates };
            for span in &panel.spans {
                let pass = &work.plan.pass;
                let mut carry = work.recurrence.resume(pass, span, |page| self.packs.state(page, work.layer));
                work.recurrence.run(self.simd, &mut carry, span, delta, inputs, &mut self.mixed);
                let kept = pass.segments()[span.segment].kept_at(span.offset);
                if let Some(kept) = kept.filter(|kept| kept.end() == span.offset + span.rows) {
                    carry.save(self.packs.state_mut(kept.point_page, work.layer));
                }
                work.recurrence.keep(pass, span, carry);
            }
        });
        self.quantize(Buffer::Mixed, consumer);
        Ok(())
    }

    fn project_gated(&mut self, _: &mut Work, panel: &Panel, gate_up: &Stack, consumer: &Stack) -> Result<()> {
        let width = self.geometry.intermediate;
        self.mixed.reshape(panel.rows.len(), width);
        self.pool.install(|| {
            let input = operand(&self.normed, &self.quantized);
            self.gemm.multiply(gate_up, 0..2 * width, self.precision, input).write_gated(&mut self.mixed);
        });
        self.quantize(Buffer::Mixed, consumer);
        Ok(())
    }

    fn project_add(&mut self, work: &mut Work, panel: &Panel, matrix: &Stack) -> Result<()> {
        let width = self.geometry.hidden;
        let residual = work.residual.range_mut(panel.rows.clone());
        self.pool.install(|| {
            let product = self.gemm.multiply(matrix, 0..width, self.precision, operand(&self.mixed, &self.quantized));
            product.write(residual, width, 0..width, output, |residual, sum| *residual += sum);
        });
        Ok(())
    }

    fn route(&mut self, _: &mut Work, _: &Panel, experts: &Experts) -> Result<()> {
        let routing = self.geometry.experts.expect("experts have a routing");
        let precision = self.precision.of_experts();
        self.pool.install(|| self.mixture.route(&mut self.gemm, routing, precision, experts, &self.normed));
        Ok(())
    }

    fn add_experts(&mut self, work: &mut Work, panel: &Panel, experts: &Experts, shared_down: &Stack) -> Result<()> {
        let width = self.geometry.hidden;
        self.pool.install(|| {
            let input = operand(&self.mixed, &self.quantized);
            let shared = self.gemm.multiply(shared_down, 0..width, self.precision, input).rows(panel.rows.len(), width);
            let residual = work.residual.range_mut(panel.rows.clone());
            self.mixture.add(&mut self.gemm, self.precision.of_experts(), &experts.down, &shared, residual);
        });
        Ok(())
    }

    fn gather_reads(&mut self, work: &mut Work) -> Result<()> {
        let pass = &work.plan.pass;
        let width = self.geometry.hidden;
        for (copy, row) in (pass.tokens().len()..).zip(pass.reads()) {
            work.residual.values.copy_within(row * width..(row + 1) * width, copy * width);
        }
        Ok(())
    }

    fn logits(&mut self, work: &mut Work, norm: &Vec<f32>, head: &Vec<f32>) -> Result<Vec<f32>> {
        let mut logits = Rows::zeros(work.plan.pass.reads().len(), head.len() / self.geometry.hidden);
        self.pool.install(|| {
            logits.fill(0..logits.count(), |read, logits| {
                let mut row = work.residual.row(work.plan.pass.tokens().len() + read).to_vec();
                rms_norm(&mut row, norm, self.geometry.norm_epsilon);
                logits.iter_mut().zip(head.chunks(row.len())).for_each(|(logit, code)| *logit = dot(code, &row));
            });
        });
        Ok(logits.values)
    }

    fn joint_logits(&mut self, work: &mut Work, norm: &Vec<f32>, joint: &Joint) -> Result<Vec<f32>> {
        self.exchange_head_rows(work);
        let pass = &work.plan.pass;
        let mut scorer = Scorer { joint, simd: self.simd, gemm: &mut self.gemm };
        let logits = pass.joint_reads().iter().flat_map(|read| {
            let own = pass.segments()[read.segment].joint_rows();
            let rows = Rows::from_fn(own.len(), self.geometry.hidden, |index, row| {
                row.copy_from_slice(work.residual.row(own.start + index));
                rms_norm(row, norm, self.geometry.norm_epsilon);
            });
            scorer.logits(rows, &pass.tokens()[own], &read.fields)
        });
        Ok(self.pool.install(|| logits.collect()))
    }

    fn inspect(&mut self, work: &Work, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>> {
        let source = match buffer {
            Buffer::Residual => &work.residual,
            Buffer::KeysValues => &work.context.keys_values,
            Buffer::Normed => &self.normed,
            Buffer::Projected => &self.projected,
            Buffer::Mixed => &self.mixed,
            Buffer::Routed => &self.mixture.routed,
            Buffer::Quantized => &self.quantized,
        };
        let rows = rows_of(buffer, panel);
        if source.values.is_empty() {
            return Ok(None);
        }
        if rows.end > source.count() || width > source.width {
            let held = format!("{} rows of {}", source.count(), source.width);
            return Err(Error(format!("{buffer:?} holds {held} values, not rows {rows:?} of {width}")));
        }
        Ok(Some(rows.flat_map(|row| &source.row(row)[..width]).copied().collect()))
    }
}

fn spans_the_pass(buffer: Buffer) -> bool {
    matches!(buffer, Buffer::Residual | Buffer::KeysValues)
}

fn rows_of(buffer: Buffer, panel: &Panel) -> Range<usize> {
    if spans_the_pass(buffer) { panel.rows.clone() } else { 0..panel.rows.len() }
}

/// What a projection reads.
fn operand<'a>(plain: &'a Rows, quantized: &'a Rows) -> &'a Rows {
    if quantized.values.is_empty() { plain } else { quantized }
}

#[inline(always)]
fn output(tile: &Tile, output: usize) -> Lanes {
    *tile.output(output)
}

#[inline(always)]
fn assign(out: &mut f32, value: f32) {
    *out = value;
}
