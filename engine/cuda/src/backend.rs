//! Hands each of the forward's operations to the kernels that do it.

use crate::driver::{Address, Shared};
use crate::images::Modules;
use crate::layout::buffers::MOST_BLOCKS;
use crate::layout::matrix::{Matrix, Projection, Vector, codes_in_epilogue};
use crate::layout::tables::{MOST_READS, STATE_SLOTS};
use crate::layout::{portable_tiles, sm90_tiles, stepped_tiles};
use crate::ops::attention::AttentionOps;
use crate::ops::delta::DeltaOps;
use crate::ops::experts::{ExpertOps, Mixture};
use crate::ops::gemm::{Call, Gemms, Output};
use crate::ops::inspect::Inspection;
use crate::ops::joint::JointOps;
use crate::ops::readout::ReadoutOps;
use crate::ops::rows::{Norm, RowOps};
use crate::ops::work::{Work, element};
use crate::ops::workspace::{Pinned, Workspace};
use crate::suite::{Encoding, Suite};
use crate::weights::{Weights, embedding};
use hunch_core::Result;
use hunch_core::backend::{Backend, Buffer, Capacity};
use hunch_core::joint::Joint;
use hunch_core::model::{Attention, Delta, Experts, Layer, Mixer, Model};
use hunch_core::pack::Move;
use hunch_core::plan::{Panel, Plan, Span};
use hunch_core::tensor::{Bytes, Tensor};
use std::ops::Range;
use std::sync::Arc;

/// A pass of so few rows is queued whole: its steps are too quick to wait between, and it soon ends.
const UNPACED_ROWS: usize = 1024;
/// Reading the weights takes about as long as multiplying so many rows.
const OVERHEAD_ROWS: usize = 128;

/// A model's weights, buffers and kernels on one card.
pub struct Cuda {
    pub(crate) on: Workspace,
    pub(crate) modules: Modules,
    pub(crate) weights: Weights,
    /// The embedding table, if the card reads it in place.
    embedding: Option<Shared<Bytes>>,
    /// The projections by `Matrix::index`, which is the order that a one-panel pass runs them in.
    pub(crate) projections: Vec<Matrix>,
    /// Each layer's DeltaNet gates, if it has any.
    gates: Vec<Option<Matrix>>,
    panel_rows: usize,
    /// The values from one row of `projected` to the next, as the latest projection left them.
    projected_stride: usize,
    /// The latest projection, if it has yet to make DeltaNet's z.
    postponed_z: Option<Matrix>,

    pub(crate) gemms: Gemms,
    rows: RowOps,
    attention: AttentionOps,
    delta: DeltaOps,
    readout: ReadoutOps,
    experts: Option<ExpertOps>,
    joint: Option<JointOps>,
}

impl Cuda {
    pub(crate) fn new(
        on: Workspace,
        modules: Modules,
        weights: Weights,
        embedding: Option<Shared<Bytes>>,
        model: &Model<Matrix, Vector>,
        codes: usize,
    ) -> Result<Self> {
        let projections: Vec<_> = model.layers.iter().flat_map(Layer::projections).copied().collect();
        let gates_of = |layer: &Layer<Matrix, Vector>| match &layer.mixer {
            Mixer::Delta(delta) => Some(delta.gates),
            Mixer::Attention(_) => None,
        };
        Ok(Self {
            gemms: Gemms::load(&modules, on.suite, &projections)?,
            rows: RowOps::load(&modules, on.suite)?,
            attention: AttentionOps::load(&modules, on.suite)?,
            delta: DeltaOps::load(&modules, on.suite)?,
            readout: ReadoutOps::load(&modules, codes)?,
            experts: on.geometry.experts.map(|routing| ExpertOps::load(&modules, on.suite, routing)).transpose()?,
            joint: model.head.joint().map(|_| JointOps::load(&modules)).transpose()?,
            gates: model.layers.iter().map(gates_of).collect(),
            panel_rows: on.arena.panel_rows,
            projected_stride: 0,
            postponed_z: None,
            on,
            modules,
            weights,
            embedding,
            projections,
        })
    }

    /// How many variants [`Self::pin`] needs to reach every form of every kernel.
    pub fn variants(&self) -> usize {
        let of_gemm = |matrix: &Matrix| match matrix.encoding {
            _ if matrix.is_sm90 => sm90_tiles::tile_sizes().count(),
            Some(_) => stepped_tiles::VARIANTS,
            None => portable_tiles::tiles(matrix.format).len(),
        };
        self.projections.iter().map(of_gemm).max().unwrap_or(0)
    }

    /// Overrides the choice of tiles, and the blocks of Blackwell's GEMMs, to show that they change no bit.
    pub fn pin(&mut self, variant: Option<usize>, blocks: Option<usize>) {
        let blocks = blocks.map(|blocks| blocks.clamp(1, MOST_BLOCKS));
        self.on.pinned = Pinned { variant, blocks, stream_only: false };
    }

    /// Cuts later passes into panels no longer than this, or than the arena's.
    pub fn set_panel_rows(&mut self, rows: usize) {
        self.panel_rows = rows.min(self.on.arena.panel_rows);
    }

    /// The rows at the start of each segment whose keys are BF16. The others' are INT8.
    pub fn bf16_key_rows(&self) -> usize {
        self.on.bf16_key_rows
    }

    /// How the latest `Normed` or `Mixed` was encoded for its consumer.
    pub fn latest_encoding(&self) -> Option<Encoding> {
        self.rows.written.encoding
    }

    fn embed_tokens(&mut self, work: &Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        let tokens = &work.plan.pass.tokens()[panel.rows.clone()];
        let to = work.residual(panel.rows.start);
        if let Some(table) = &self.embedding {
            let rows = element::<u32>(work.tokens, panel.rows.start);
            return self.readout.gather(&self.on, table.address, rows, tokens.len(), to);
        }
        self.send_rows(embedding, tokens, to)
    }

    /// Writes the rows of a span's images over their placeholders.
    fn embed_images(&mut self, work: &Work, span: &Span) -> Result<()> {
        let segment = &work.plan.pass.segments()[span.segment];
        let first_offset = segment.held_rows + span.offset;
        for placed in &segment.images {
            let offsets = placed.offset.max(first_offset)..placed.offsets().end.min(first_offset + span.rows);
            if let Some(values) = placed.image.values.as_ref().filter(|_| !offsets.is_empty()) {
                let rows: Vec<_> = offsets.clone().map(|offset| (offset - placed.offset) as u32).collect();
                self.send_rows(values, &rows, work.residual(segment.rows.start + offsets.start - segment.held_rows))?;
            }
        }
        Ok(())
    }

    /// Gathers those rows of a table on the host, and copies them to the card.
    fn send_rows(&mut self, table: &Tensor, rows: &[u32], to: Address) -> Result<()> {
        let bytes = rows.len() * self.on.geometry.hidden * 2;
        self.on.arena.embedded.send(to, bytes, |staged| embedding::stage(table, rows, staged))
    }

    /// Runs a projection, and has it fetch the next one's first weights if they would still be in L2 when needed.
    fn run_projection(&mut self, work: &Work, call: Call) -> Result<()> {
        self.rows.settle(&self.on)?;
        let next = self.projections.get(call.matrix.index + 1).filter(|_| match call.matrix.projection() {
            // The mixer moves its inputs through L2 more than twice over.
            Projection::MixerInput => 5 * call.rows * call.matrix.features < self.on.card.l2_bytes / 2,
            // A long pass goes on to the same layer's next panel.
            Projection::Down => work.plan.panels.len() == 1,
            Projection::MixerOutput | Projection::GateUp => true,
        });
        self.rows.addends = self.gemms.project(&self.on, &Call { next, ..call })?;
        Ok(())
    }

    /// DeltaNet's gates have the norm's weights in them, and so read the residual itself.
    fn project_gates(&self, work: &Work, panel: &Panel, gates: &Matrix) -> Result<()> {
        let output = Output::Partials(work.residual(panel.rows.start));
        self.gemms.project(&self.on, &Call::whole(gates, panel.rows.len(), output)).map(drop)
    }

    /// Nothing needs DeltaNet's z until the scan has ended. Where it would push the scan's inputs out of L2, it is made
    /// afterwards, over them.
    fn postpones_z(&self, matrix: &Matrix, rows: usize) -> bool {
        let is_large = self.on.card.is_most_of_l2(rows * matrix.features * 2);
        let is_wanted = self.on.pinned.variant.map_or(is_large, |variant| variant % 2 == 1);
        is_wanted && self.on.suite == Suite::Sm121 && self.gates[matrix.layer()].is_some()
    }

    /// Makes z from that column of `projected` on, if it was postponed. Returns the column where it is.
    fn project_z(&mut self, rows: usize, column: usize) -> Result<usize> {
        let own_column = self.on.geometry.conv_channels();
        let Some(matrix) = self.postponed_z.take() else { return Ok(own_column) };
        let output = Output::Projected { first_feature: own_column - column };
        self.gemms
            .project(&self.on, &Call { features: own_column..matrix.features, ..Call::whole(&matrix, rows, output) })?;
        Ok(column)
    }

    fn expert_ops(&self) -> &ExpertOps {
        self.experts.as_ref().expect("a model with experts has a routing")
    }

    fn mixture<'a>(&'a self, work: &Work, panel: &Panel, experts: &'a Experts<Matrix>) -> Mixture<'a> {
        let residual = work.residual(panel.rows.start);
        Mixture { on: &self.on, gemms: &self.gemms, row_ops: &self.rows, experts, residual, rows: panel.rows.len() }
    }

    /// On sm_12x the gates run beside the norm, while the residual is still in its small L2. Elsewhere they run beside
    /// the layer's first projection, on the SMs that it leaves free.
    fn gates_follow_the_norm(&self) -> bool {
        self.on.suite == Suite::Sm121
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;
    type Work = Work;

    fn panel_rows(&self) -> usize {
        self.panel_rows
    }

    fn capacity(&self) -> Capacity {
        let packs = Some((self.on.arena.long_pass().pages.layout, self.on.arena.pack_pages));
        Capacity {
            panel_rows: self.panel_rows,
            lane_rows: self.on.arena.lane_rows(),
            overhead_rows: OVERHEAD_ROWS,
            reads: MOST_READS,
            // A parent has a slot for a moment even if its only child runs on.
            forks: STATE_SLOTS - 1,
            packs,
        }
    }

    fn move_pages(&mut self, pages: Move) -> Result<()> {
        self.rows.settle(&self.on)?;
        self.on.arena.move_pack_pages(&self.on.context, pages)
    }

    fn is_sound(&self) -> bool {
        self.on.context.finish().is_ok() && self.weights.ensure_unchanged().is_ok()
    }

    fn enter_layer(&mut self, work: &mut Work, layer: usize) {
        work.layer = layer;
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Work> {
        Work::begin(&self.on, plan)
    }

    fn embed(&mut self, work: &mut Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        self.rows.settle(&self.on)?;
        self.embed_tokens(work, panel, embedding)?;
        panel.spans.iter().try_for_each(|span| self.embed_images(work, span))
    }

    fn norm(&mut self, work: &mut Work, panel: &Panel, weight: &Vector, consumer: &Matrix, keep: bool) -> Result<()> {
        let gates = self.gates[consumer.layer()].filter(|_| consumer.projection() == Projection::MixerInput);
        let norm = Norm {
            residual: work.residual(panel.rows.start),
            rows: panel.rows.len(),
            weight: *weight,
            consumer,
            keep: keep && gates.is_none(),
        };
        self.rows.norm(&self.on, norm)?;
        match gates {
            Some(gates) if self.gates_follow_the_norm() => self.project_gates(work, panel, &gates),
            _ => Ok(()),
        }
    }

    fn project(&mut self, work: &mut Work, panel: &Panel, matrix: &Matrix, outputs: Range<usize>) -> Result<()> {
        let rows = panel.rows.len();
        self.projected_stride = matrix.features;
        self.postponed_z = self.postpones_z(matrix, rows).then_some(*matrix);
        let end = if self.postponed_z.is_some() { self.on.geometry.conv_channels() } else { outputs.end };
        self.run_projection(work, Call { features: outputs.start..end, ..Call::whole(matrix, rows, Output::PROJECTED) })
    }

    fn store_keys(&mut self, work: &mut Work, panel: &Panel, attention: &Attention<Matrix, Vector>) -> Result<()> {
        self.attention.store_keys(&self.on, work, panel, attention.key_norm)
    }

    fn attend(
        &mut self,
        work: &mut Work,
        panel: &Panel,
        attention: &Attention<Matrix, Vector>,
        consumer: &Matrix,
    ) -> Result<()> {
        self.attention.attend(&self.on, work, panel, attention.query_norm)?;
        self.rows.quantize(&self.on, panel.rows.len(), self.projected_stride, consumer)
    }

    fn delta(
        &mut self,
        work: &mut Work,
        panel: &Panel,
        delta: &Delta<Matrix, Vector>,
        consumer: &Matrix,
    ) -> Result<()> {
        if !self.gates_follow_the_norm() {
            self.project_gates(work, panel, &delta.gates)?;
        }
        self.delta.mix(&self.on, work, panel, delta)?;
        let rows = panel.rows.len();
        let z_column = self.project_z(rows, 0)?;
        self.rows.gated_norm(&self.on, rows, delta, z_column, consumer)
    }

    fn project_gated(&mut self, work: &mut Work, panel: &Panel, gate_up: &Matrix, consumer: &Matrix) -> Result<()> {
        let rows = panel.rows.len();
        self.run_projection(work, Call::whole(gate_up, rows, Output::Gated(consumer)))?;
        if codes_in_epilogue(gate_up, consumer) {
            self.rows.narrow_scales(&self.on, rows, consumer)
        } else {
            self.rows.quantize(&self.on, rows, 0, consumer)
        }
    }

    fn project_add(&mut self, work: &mut Work, panel: &Panel, matrix: &Matrix) -> Result<()> {
        let output = Output::Added(work.residual(panel.rows.start));
        self.run_projection(work, Call::whole(matrix, panel.rows.len(), output))
    }

    fn route(&mut self, work: &mut Work, panel: &Panel, experts: &Experts<Matrix>) -> Result<()> {
        self.expert_ops().route(self.mixture(work, panel, experts))
    }

    fn add_experts(
        &mut self,
        work: &mut Work,
        panel: &Panel,
        experts: &Experts<Matrix>,
        shared_down: &Matrix,
    ) -> Result<()> {
        self.expert_ops().add(self.mixture(work, panel, experts), shared_down)
    }

    fn gather_reads(&mut self, work: &mut Work) -> Result<()> {
        self.rows.settle(&self.on)?;
        let pass = &work.plan.pass;
        self.readout.gather(
            &self.on,
            work.residual(0),
            work.reads,
            pass.reads().len(),
            work.residual(pass.tokens().len()),
        )
    }

    fn logits(&mut self, work: &mut Work, norm: &Vector, head: &Vector) -> Result<Vec<f32>> {
        self.rows.settle(&self.on)?;
        let logits = self.readout.logits(&self.on, work, *norm, *head);
        self.weights.ensure_unchanged().and(logits)
    }

    fn joint_logits(&mut self, work: &mut Work, norm: &Vector, joint: &Joint<Matrix, Vector>) -> Result<Vec<f32>> {
        self.rows.settle(&self.on)?;
        let ops = self.joint.as_ref().expect("the kernels were loaded for this model");
        let logits = ops.logits(&mut self.on, &self.gemms, work, *norm, joint);
        self.weights.ensure_unchanged().and(logits)
    }

    /// A long pass keeps at most two steps queued, so that another pass need not wait long to start.
    fn end_step(&mut self, work: &mut Work) -> Result<()> {
        if work.plan.panels.len() == 1 && work.plan.pass.tokens().len() <= UNPACED_ROWS {
            return Ok(());
        }
        self.on.arena.pacer.end_step()
    }

    fn inspect(&mut self, work: &Work, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>> {
        self.rows.settle(&self.on)?;
        self.project_z(panel.rows.len(), self.on.geometry.conv_channels())?;
        let inspection =
            Inspection { on: &self.on, written: self.rows.written, projected_stride: self.projected_stride };
        inspection.read(work, panel, buffer, width)
    }
}
