//! The joint head, for one request at a time.

use crate::dense::{self, add};
use crate::gemm::Gemm;
use crate::math::{dot, exp, gelu};
use crate::rows::Rows;
use crate::simd::Simd;
use hunch_core::joint::{Attention, Feedforward, Joint, Linear, NORM_EPSILON, Norm};
use hunch_core::pass::Field;
use hunch_core::tensor::Stack;
use rayon::prelude::*;
use std::ops::Range;

/// Computes a joint head for one prompt at a time.
pub struct Scorer<'a> {
    pub joint: &'a Joint,
    pub simd: Simd,
    pub gemm: &'a mut Gemm,
}

impl Scorer<'_> {
    /// A logit for each option. `rows` are the backbone's, after its final norm.
    pub fn logits(&mut self, mut rows: Rows, tokens: &[u32], asked: &[Field]) -> Vec<f32> {
        let joint = self.joint;
        let hidden = self.joint.sizes.hidden;
        let width = self.joint.sizes.width;
        let spans: Vec<_> = asked.iter().flat_map(|field| &field.options).collect();
        let owners: Vec<_> = asked.iter().enumerate().flat_map(|(i, field)| vec![i; field.options.len()]).collect();

        rows.fill(0..rows.count(), |_, row| dense::layer_norm(row, &joint.hidden_norm, NORM_EPSILON));
        let memory = self.project(&joint.memory, 0..width, &rows);
        let last_row = Rows { values: rows.row(rows.count() - 1).to_vec(), width: hidden };
        let questions = Rows::from_fn(asked.len(), hidden, |field, to| mean(&rows, &asked[field].question, to));
        let contexts = Rows::from_fn(spans.len(), hidden, |option, to| mean(&rows, spans[option], to));
        let lexical = Rows::from_fn(spans.len(), hidden, |at, to| joint.token_mean(&tokens[spans[at].clone()], to));
        drop(rows);

        // Each option gathers evidence by itself.
        let mut options = self.project(&joint.option_from_rows, 0..width, &contexts);
        add(&mut options.values, &self.project(&joint.option_from_tokens, 0..width, &lexical).values);
        let of_questions = self.project(&joint.option_from_question, 0..width, &questions);
        options.fill(0..spans.len(), |option, row| add(row, of_questions.row(owners[option])));
        for layer in &joint.evidence_layers {
            self.attend(&mut options, &layer.to_memory, Some(&normed(&memory, &layer.memory_norm)));
            self.feed_forward(&mut options, &layer.feedforward);
        }

        // Each field sums up its options, and then the fields are decided together.
        let mut fields = self.project(&joint.field_from_question, 0..width, &questions);
        let of_last_row = self.project(&joint.field_from_last_row, 0..width, &last_row);
        fields.fill(0..asked.len(), |field, row| {
            let first = owners.partition_point(|&owner| owner < field);
            let mut summary = summarize(&options.values[first * width..][..asked[field].options.len() * width], row);
            dense::layer_norm(&mut summary, &joint.summary_norm, NORM_EPSILON);
            for term in [&summary, &of_last_row.values, &joint.kinds[asked[field].kind * width..]] {
                add(row, term);
            }
        });
        for layer in &joint.field_layers {
            self.attend(&mut fields, &layer.to_fields, None);
            self.attend(&mut fields, &layer.to_memory, Some(&memory));
            self.feed_forward(&mut fields, &layer.feedforward);
        }

        let fields = normed(&fields, &joint.field_norm);
        let options = normed(&options, &joint.option_norm);
        let pairs = Rows::from_fn(spans.len(), 4 * width, |option, pair| {
            for (column, (&v, &u)) in fields.row(owners[option]).iter().zip(options.row(option)).enumerate() {
                (column..).step_by(width).zip([v, u, v * u, (v - u).abs()]).for_each(|(at, value)| pair[at] = value);
            }
        });
        let scored = self.activated(&joint.scorer, &pairs);
        let scales = joint.scales;
        let logit = |(option, &field): (usize, &usize)| {
            let mut anchor = questions.row(field).to_vec();
            add(&mut anchor, &last_row.values);
            let learned = scales.cosine * cosine(fields.row(field), options.row(option), 1e-8)
                + (dot(scored.row(option), &joint.scorer_output) + scales.scorer_bias);
            scales.prior * cosine(lexical.row(option), &anchor, 1e-12) + scales.gate * learned
        };
        owners.par_iter().enumerate().map(logit).collect()
    }

    fn project(&mut self, matrix: &Stack, outputs: Range<usize>, input: &Rows) -> Rows {
        dense::project(self.gemm, matrix, outputs, &input.values)
    }

    fn linear(&mut self, linear: &Linear, outputs: Range<usize>, input: &Rows) -> Rows {
        dense::linear(self.gemm, linear, outputs, &input.values)
    }

    fn activated(&mut self, linear: &Linear, input: &Rows) -> Rows {
        let mut out = self.linear(linear, 0..linear.bias.len(), input);
        out.fill(0..input.count(), |_, row| row.iter_mut().for_each(|value| *value = gelu(*value)));
        out
    }

    fn feed_forward(&mut self, stream: &mut Rows, Feedforward { norm, up, down }: &Feedforward) {
        let inner = self.activated(up, &normed(stream, norm));
        add(&mut stream.values, &self.linear(down, 0..stream.width, &inner).values);
    }

    /// Adds what the stream gathers from `seen` or, with none, from itself.
    fn attend(&mut self, stream: &mut Rows, attention: &Attention, seen: Option<&Rows>) {
        let width = stream.width;
        let input = normed(stream, &attention.norm);
        let head_width = width / self.joint.sizes.heads;
        let queries = self.linear(&attention.input, 0..width, &input);
        let seen = self.linear(&attention.input, width..3 * width, seen.unwrap_or(&input));
        let mixed = dense::attend(self.simd, head_width, &queries, &seen);
        add(&mut stream.values, &self.linear(&attention.output, 0..width, &mixed).values);
    }
}

fn mean(rows: &Rows, span: &Range<usize>, zeros: &mut [f32]) {
    span.clone().for_each(|row| add(zeros, rows.row(row)));
    zeros.iter_mut().for_each(|sum| *sum /= span.len() as f32);
}

fn normed(rows: &Rows, norm: &Norm) -> Rows {
    dense::normed(rows, norm, NORM_EPSILON)
}

/// Each length counts as at least `floor`.
fn cosine(a: &[f32], b: &[f32], floor: f32) -> f32 {
    dot(a, b) / dot(a, a).sqrt().max(floor) / dot(b, b).sqrt().max(floor)
}

/// The options' mean, weighted by the softmax of their products with `field`.
fn summarize(options: &[f32], field: &[f32]) -> Vec<f32> {
    let options = options.chunks(field.len());
    let scores: Vec<_> = options.clone().map(|option| dot(option, field) / (field.len() as f32).sqrt()).collect();
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = scores.iter().map(|score| exp(score - largest)).sum();
    let mut summary = vec![0.0; field.len()];
    for (option, score) in options.zip(scores) {
        let weight = exp(score - largest) / total;
        summary.iter_mut().zip(option).for_each(|(sum, value)| *sum += weight * value);
    }
    summary
}
