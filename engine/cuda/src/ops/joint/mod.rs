//! The joint head, as a pass's last step.
//!
//! By then the backbone's buffers are dead. The memory goes where the pass's keys and values were; once the spans are
//! pooled, each layer's keys and values of the memory go where the residual was; and all else is in the scratch.

mod launch;

pub use launch::JointOps;

use super::gemm::Gemms;
use super::work::Work;
use super::workspace::Workspace;
use crate::driver::Address;
use crate::layout::joint::{Attending, Attentions, Layout, Tables};
use crate::layout::matrix::{Matrix, Vector};
use crate::params::*;
use hunch_core::Result;
use hunch_core::joint::{Attention, Feedforward, Joint, Norm};
use hunch_core::pack::Kept;
use launch::{Launcher, Seen, flow};
use rayon::prelude::*;

/// One pass's run of the head. The addresses are those of its [`Tables`] and of its buffers.
struct HeadPass<'a> {
    kernels: &'a JointOps,
    gemms: &'a Gemms,
    joint: &'a Joint<Matrix, Vector>,
    at: Layout,
    attentions: Attentions,
    rows: usize,
    fields: usize,
    residual: Address,
    memory: Address,
    field_spans: Address,
    own_options: Address,
    kinds: Address,
    option_spans: Address,
    owners: Address,
    tiles: Address,
}

/// The address of the `index`th row of `width` 32-bit values.
fn row(first: Address, index: usize, width: usize) -> Address {
    first + (4 * index * width) as u64
}

/// Fetches the residual's held rows from the pool, and leaves its kept rows there.
fn exchange_rows(on: &Workspace, work: &Work) -> Result<()> {
    let layout = work.buffers.pages.layout;
    let in_pool = |pack| on.arena.pool_page(layout.head_page(pack));
    for segment in work.plan.pass.segments() {
        let mut row = segment.joint_rows().start;
        for &pack in segment.held.iter().flat_map(|held| &held.beginning) {
            on.context.copy(work.residual(row), in_pool(pack), pack.rows * layout.head_row_bytes)?;
            row += pack.rows;
        }
        for &Kept { offset, pack, .. } in &segment.kept {
            let from = work.residual(segment.rows.start + offset);
            on.context.copy(in_pool(pack), from, pack.rows * layout.head_row_bytes)?;
        }
    }
    Ok(())
}

impl JointOps {
    /// Waits for the pass.
    pub fn logits(
        &self,
        space: &mut Workspace,
        gemms: &Gemms,
        work: &Work,
        final_norm: Vector,
        joint: &Joint<Matrix, Vector>,
    ) -> Result<Vec<f32>> {
        exchange_rows(space, work)?;
        let pass = &work.plan.pass;
        let at = space.arena.joint.expect("the arena was sized for this model");
        let (tables, attentions) = Tables::new(pass);
        let mut bytes = Vec::new();
        let mut append = |table: &[u8]| {
            bytes.extend_from_slice(table);
            at.tables + (bytes.len() - table.len()) as u64
        };
        let run = HeadPass {
            kernels: self,
            gemms,
            joint,
            at,
            attentions,
            rows: pass.tokens().len(),
            fields: tables.kinds.len(),
            residual: work.residual(0),
            memory: work.own_keys(space),
            field_spans: append(bytemuck::cast_slice(&tables.field_spans)),
            own_options: append(bytemuck::cast_slice(&tables.own_options)),
            kinds: append(bytemuck::cast_slice(&tables.kinds)),
            option_spans: append(bytemuck::cast_slice(&tables.option_spans)),
            owners: append(bytemuck::cast_slice(&tables.owners)),
            tiles: append(bytemuck::cast_slice(&tables.tiles)),
        };
        space.context.write(at.tables, &bytes)?;

        run.read_rows(&run.on(space), final_norm)?;
        for batch in &run.attentions.option_batches {
            let spans = &tables.option_spans[batch.queries.clone()];
            let hidden = joint.sizes.hidden;
            space.arena.embedded.send(at.lexical, spans.len() * hidden * 4, |means| {
                bytemuck::cast_slice_mut(means).par_chunks_mut(hidden).zip(spans).for_each(|(mean, span)| {
                    joint.token_mean(&pass.tokens()[span.first as usize..][..span.count as usize], mean);
                });
            })?;
            run.start_options(&run.on(space), batch)?;
        }
        let on = &run.on(space);
        run.gather_evidence(on)?;
        run.decide_fields(on)?;
        run.score_options(on)?;
        space.context.read(at.logits, tables.owners.len())
    }
}

impl HeadPass<'_> {
    fn on<'a>(&'a self, space: &'a Workspace) -> Launcher<'a> {
        Launcher {
            space,
            kernels: self.kernels,
            gemms: self.gemms,
            sizes: self.joint.sizes,
            layout: self.at,
            tiles: self.tiles,
        }
    }

    fn last_rows(&self) -> Address {
        row(self.at.pooled, self.fields, self.joint.sizes.hidden)
    }

    fn options(&self, batch: &Attending) -> Address {
        row(self.at.options, batch.queries.start, self.joint.sizes.width)
    }

    fn pairs(&self, batch: &Attending) -> JointPairParams {
        let first = batch.queries.start;
        let count = batch.queries.len() as i32;
        JointPairParams {
            owners: row(self.owners, first, 1),
            out: row(self.at.logits, first, 1),
            count,
            ..Default::default()
        }
    }

    /// Norms the residual in place, and leaves in `mixed` what each question gives its options.
    fn read_rows(&self, on: &Launcher, final_norm: Vector) -> Result<()> {
        let Self { joint, at, rows, fields, residual, .. } = *self;
        on.norm(&joint.hidden_norm, Some(final_norm), flow(rows, residual, JOINT_BF16, residual))?;
        on.project_rows(&joint.memory, 0..joint.sizes.width, flow(rows, residual, JOINT_BF16, self.memory))?;
        on.pool(residual, self.field_spans, 2 * fields, at.pooled)?;
        on.project(&joint.option_from_question, None, flow(fields, at.pooled, JOINT_STORE, at.mixed))
    }

    /// `lexical` has the batch's tokens. Each logit starts as its prior.
    fn start_options(&self, on: &Launcher, batch: &Attending) -> Result<()> {
        let Self { joint, at, .. } = self;
        let count = batch.queries.len();
        let options = self.options(batch);
        let pairs = self.pairs(batch);
        on.pool(self.residual, row(self.option_spans, batch.queries.start, 2), count, at.inner)?;
        on.project(
            &joint.option_from_rows,
            Some([at.mixed, pairs.owners]),
            flow(count, at.inner, JOINT_STORE, options),
        )?;
        on.project(&joint.option_from_tokens, None, flow(count, at.lexical, JOINT_ADD, options))?;
        let width = joint.sizes.hidden as i32;
        let scale = joint.scales.prior;
        let more = self.last_rows();
        let params = JointPairParams { options: at.lexical, fields: at.pooled, more, width, scale, ..pairs };
        on.each_option(&on.kernels.prior, params)
    }

    fn gather_evidence(&self, on: &Launcher) -> Result<()> {
        for layer in &self.joint.evidence_layers {
            let seen = self.project_memory(on, &layer.to_memory, Some(&layer.memory_norm))?;
            for batch in &self.attentions.option_batches {
                self.attend(on, self.options(batch), batch, &layer.to_memory, Some(&seen))?;
                self.feed_forward(on, self.options(batch), batch.queries.len(), &layer.feedforward)?;
            }
        }
        Ok(())
    }

    fn decide_fields(&self, on: &Launcher) -> Result<()> {
        let Self { joint, at, fields, ref attentions, .. } = *self;
        on.project(&joint.field_from_question, None, flow(fields, at.pooled, JOINT_STORE, at.fields))?;
        on.summarize(self.own_options, fields)?;
        on.norm(&joint.summary_norm, None, flow(fields, at.mixed, JOINT_ADD, at.fields))?;
        let kinds = Some([joint.kinds.0, self.kinds]);
        on.project(&joint.field_from_last_row, kinds, flow(fields, self.last_rows(), JOINT_ADD, at.fields))?;
        for layer in &joint.field_layers {
            self.attend(on, at.fields, &attentions.fields_to_fields, &layer.to_fields, None)?;
            let seen = self.project_memory(on, &layer.to_memory, None)?;
            self.attend(on, at.fields, &attentions.fields_to_memory, &layer.to_memory, Some(&seen))?;
            self.feed_forward(on, at.fields, fields, &layer.feedforward)?;
        }
        on.norm(&joint.field_norm, None, flow(fields, at.fields, JOINT_STORE, at.fields))
    }

    fn score_options(&self, on: &Launcher) -> Result<()> {
        let Self { joint, at, .. } = self;
        let width = self.joint.sizes.width;
        let scales = self.joint.scales;
        for batch in &self.attentions.option_batches {
            let count = batch.queries.len();
            let pairs = JointPairParams {
                options: at.normed,
                fields: at.fields,
                more: at.mixed,
                weight: joint.scorer_output.0,
                width: width as i32,
                scale: scales.cosine,
                gate: scales.gate,
                bias: scales.scorer_bias,
                ..self.pairs(batch)
            };
            on.norm(&joint.option_norm, None, flow(count, self.options(batch), JOINT_STORE, at.normed))?;
            on.each_option(&on.kernels.pair, JointPairParams { out: at.inner, ..pairs })?;
            on.linear(&joint.scorer, width, flow(count, at.inner, JOINT_GELU, at.mixed))?;
            on.each_option(&on.kernels.score, pairs)?;
        }
        Ok(())
    }

    /// A layer's keys and values. Normed rows pass through the backbone's `normed`, as many at a time as it holds.
    fn project_memory(
        &self,
        on: &Launcher,
        Attention { input, .. }: &Attention<Matrix, Vector>,
        norm: Option<&Norm<Vector>>,
    ) -> Result<Seen> {
        let width = self.joint.sizes.width;
        let normed = &on.space.arena.scratch.normed;
        let piece_rows = if norm.is_some() { normed.bytes / (2 * width) } else { self.rows };
        for first in (0..self.rows).step_by(piece_rows) {
            let rows = piece_rows.min(self.rows - first);
            let mut from = row(self.memory, first, width / 2);
            if let Some(norm) = norm {
                on.norm(norm, None, flow(rows, from, JOINT_BF16, normed.address))?;
                from = normed.address;
            }
            let to = row(self.residual, first, width);
            on.project_rows(&input.weight, width..3 * width, flow(rows, from, JOINT_BF16, to))?;
        }
        Ok(Seen { keys_values: self.residual, stride: 2 * width, value_bias: row(input.bias.0, 2, width) })
    }

    /// Adds what a stream gathers from `seen` or, with none, from itself.
    fn attend(
        &self,
        on: &Launcher,
        stream: Address,
        attending: &Attending,
        Attention { norm, input, output }: &Attention<Matrix, Vector>,
        seen: Option<&Seen>,
    ) -> Result<()> {
        let at = &self.at;
        let width = self.joint.sizes.width;
        let rows = attending.queries.len();
        let features = if seen.is_some() { width } else { 3 * width };
        let itself = Seen { keys_values: at.inner + 2 * width as u64, stride: features, value_bias: 0 };
        on.norm(norm, None, flow(rows, stream, JOINT_STORE, at.normed))?;
        on.linear(input, features, flow(rows, at.normed, JOINT_BF16, at.inner))?;
        on.attend(attending, features, seen.unwrap_or(&itself))?;
        on.linear(output, width, flow(rows, at.mixed, JOINT_ADD, stream))
    }

    fn feed_forward(
        &self,
        on: &Launcher,
        stream: Address,
        rows: usize,
        with: &Feedforward<Matrix, Vector>,
    ) -> Result<()> {
        let at = &self.at;
        let sizes = self.joint.sizes;
        on.norm(&with.norm, None, flow(rows, stream, JOINT_STORE, at.normed))?;
        on.linear(&with.up, sizes.feedforward, flow(rows, at.normed, JOINT_GELU, at.inner))?;
        on.linear(&with.down, sizes.width, flow(rows, at.inner, JOINT_ADD, stream))
    }
}
