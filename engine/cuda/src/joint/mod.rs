//! The joint head, as a pass's last step.
//!
//! By then the backbone's buffers are dead. The memory goes where the lane's keys and values were; once the spans are
//! pooled, each layer's keys and values of the memory go where the residual was; and all else is in the scratch.

mod launch;
mod layout;

pub use launch::Kernels;
pub use layout::Layout;

use crate::backend::{Cuda, Work};
use crate::driver::Address;
use crate::params::*;
use crate::weights::{Matrix, Vector};
use hunch_core::Result;
use hunch_core::formats::{Format, to_bf16};
use hunch_core::joint::{Attention, Feedforward, Joint, Norm};
use hunch_core::pass::Pass;
use hunch_core::tensor::{Stack, Tensor};
use launch::{Launcher, Seen, flow};
use layout::{Attending, Attentions, Tables};
use rayon::prelude::*;

/// An FP32 matrix of the head, rounded to the BF16 that the kernels read.
pub fn narrowed(stack: &Stack) -> Result<Stack> {
    let narrow = |part: &Tensor| {
        let words = part.values.as_chunks().0.par_iter();
        let values: Vec<_> = words.map(|word| to_bf16(f32::from_le_bytes(*word)).to_le_bytes()).collect();
        part.values.release();
        Tensor { format: Format::Bf16, values: values.into_flattened().into(), ..part.clone() }
    };
    Stack::new(stack.parts().iter().map(narrow).collect())
}

/// One pass's run of the head. The addresses are those of its [`Tables`] and of its lane.
struct Run<'a> {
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

impl Cuda {
    pub(crate) fn run_joint(
        &mut self,
        work: &Work,
        pass: &Pass,
        final_norm: Vector,
        joint: &Joint<Matrix, Vector>,
    ) -> Result<Vec<f32>> {
        let at = self.arena.joint.expect("the arena was sized for this model");
        let ((tables, attentions), mut bytes) = (Tables::new(pass), Vec::new());
        let mut append = |table: &[u8]| {
            bytes.extend_from_slice(table);
            at.tables + (bytes.len() - table.len()) as u64
        };
        let run = Run {
            joint,
            at,
            attentions,
            rows: pass.tokens().len(),
            fields: tables.kinds.len(),
            residual: self.residual(work, 0),
            memory: self.own_keys(work),
            field_spans: append(bytemuck::cast_slice(&tables.field_spans)),
            own_options: append(bytemuck::cast_slice(&tables.own_options)),
            kinds: append(bytemuck::cast_slice(&tables.kinds)),
            option_spans: append(bytemuck::cast_slice(&tables.option_spans)),
            owners: append(bytemuck::cast_slice(&tables.owners)),
            tiles: append(bytemuck::cast_slice(&tables.tiles)),
        };
        self.context.write(at.tables, &bytes)?;

        run.read_rows(&run.on(self), final_norm)?;
        for batch in &run.attentions.option_batches {
            let (spans, hidden) = (&tables.option_spans[batch.queries.clone()], joint.sizes.hidden);
            self.arena.embedded.send(at.lexical, spans.len() * hidden * 4, |means| {
                bytemuck::cast_slice_mut(means).par_chunks_mut(hidden).zip(spans).for_each(|(mean, span)| {
                    joint.token_mean(&pass.tokens()[span.first as usize..][..span.count as usize], mean);
                });
            })?;
            run.start_options(&run.on(self), batch)?;
        }
        let on = &run.on(self);
        run.gather_evidence(on)?;
        run.decide_fields(on)?;
        run.score_options(on)?;
        self.context.read(at.logits, tables.owners.len())
    }
}

impl Run<'_> {
    fn on<'a>(&self, cuda: &'a Cuda) -> Launcher<'a> {
        Launcher { cuda, sizes: self.joint.sizes, layout: self.at, tiles: self.tiles }
    }

    fn last_rows(&self) -> Address {
        row(self.at.pooled, self.fields, self.joint.sizes.hidden)
    }

    fn options(&self, batch: &Attending) -> Address {
        row(self.at.options, batch.queries.start, self.joint.sizes.width)
    }

    fn pairs(&self, batch: &Attending) -> JointPairParams {
        let (first, count) = (batch.queries.start, batch.queries.len() as i32);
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
        let (Self { joint, at, .. }, count, options, pairs) =
            (self, batch.queries.len(), self.options(batch), self.pairs(batch));
        on.pool(self.residual, row(self.option_spans, batch.queries.start, 2), count, at.inner)?;
        on.project(
            &joint.option_from_rows,
            Some([at.mixed, pairs.owners]),
            flow(count, at.inner, JOINT_STORE, options),
        )?;
        on.project(&joint.option_from_tokens, None, flow(count, at.lexical, JOINT_ADD, options))?;
        let (width, scale, more) = (joint.sizes.hidden as i32, joint.scales.prior, self.last_rows());
        let params = JointPairParams { options: at.lexical, fields: at.pooled, more, width, scale, ..pairs };
        on.each_option(&on.kernels().prior, params)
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
        let (Self { joint, at, .. }, width, scales) = (self, self.joint.sizes.width, self.joint.scales);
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
            on.each_option(&on.kernels().pair, JointPairParams { out: at.inner, ..pairs })?;
            on.linear(&joint.scorer, width, flow(count, at.inner, JOINT_GELU, at.mixed))?;
            on.each_option(&on.kernels().score, pairs)?;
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
        let (width, normed) = (self.joint.sizes.width, &on.cuda.arena.scratch.normed);
        let piece_rows = if norm.is_some() { normed.bytes / (2 * width) } else { self.rows };
        for first in (0..self.rows).step_by(piece_rows) {
            let (rows, mut from) = (piece_rows.min(self.rows - first), row(self.memory, first, width / 2));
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
        let (at, width, rows) = (&self.at, self.joint.sizes.width, attending.queries.len());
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
        let (at, sizes) = (&self.at, self.joint.sizes);
        on.norm(&with.norm, None, flow(rows, stream, JOINT_STORE, at.normed))?;
        on.linear(&with.up, sizes.feedforward, flow(rows, at.normed, JOINT_GELU, at.inner))?;
        on.linear(&with.down, sizes.width, flow(rows, at.inner, JOINT_ADD, stream))
    }
}
