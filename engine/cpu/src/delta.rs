//! Gated DeltaNet, one row at a time, as it is defined.

use crate::math::{dot, rms_norm, sigmoid, silu, softplus};
use crate::rows::Rows;
use crate::simd::Simd;
use hunch_core::model::{CONV_TAPS, DELTA_HEAD, Delta, Geometry};
use hunch_core::pass::Pass;
use hunch_core::plan::Span;
use rayon::prelude::*;

/// The epsilon of the L2 norm of queries and keys; no checkpoint configures it.
const L2_EPSILON: f32 = 1e-6;
const HISTORY: usize = CONV_TAPS - 1;

type Head = [f32; DELTA_HEAD];

/// All that later rows need of earlier ones.
#[derive(Clone)]
pub struct Carry {
    /// `[value head][key dimension]`, a row of values each.
    states: Vec<Head>,
    /// The last rows before the convolution, `[HISTORY][channel]`, the oldest first.
    history: Vec<f32>,
}

impl Carry {
    pub fn save(&self, to: &mut [f32]) {
        let (states, history) = to.split_at_mut(self.states.len() * DELTA_HEAD);
        states.copy_from_slice(self.states.as_flattened());
        history[..self.history.len()].copy_from_slice(&self.history);
    }
}

/// The current layer's carries, by segment, for as long as some row continues them.
pub struct Recurrence {
    geometry: Geometry,
    carries: Vec<Option<Carry>>,
    last_children: Vec<Option<usize>>,
}

/// A panel's projections.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The convolution's channels, then `z`.
    pub projected: &'a Rows,
    /// `b` for each value head, then `a`.
    pub gates: &'a Rows,
}

impl Recurrence {
    pub fn new(geometry: Geometry, pass: &Pass) -> Self {
        let mut last_children = vec![None; pass.segments().len()];
        for (index, segment) in pass.segments().iter().enumerate() {
            if let Some(parent) = segment.parent {
                last_children[parent] = Some(index);
            }
        }
        Self { geometry, carries: vec![None; last_children.len()], last_children }
    }

    /// Writes the span's rows of `mixed`.
    pub fn run(&self, simd: Simd, carry: &mut Carry, span: &Span, delta: &Delta, inputs: Inputs, mixed: &mut Rows) {
        let convolved = convolve(simd, &self.geometry, span, &delta.conv, inputs.projected, &mut carry.history);
        let heads = scan(simd, &self.geometry, span, delta, &convolved, inputs.gates, &mut carry.states);

        mixed.fill(span.panel_row..span.panel_row + span.rows, |row, mixed| {
            let z = inputs.projected.row(span.panel_row + row)[convolved.width..].chunks(DELTA_HEAD);
            for (head, (mixed, z)) in mixed.chunks_mut(DELTA_HEAD).zip(z).enumerate() {
                mixed.copy_from_slice(&heads[head * span.rows + row]);
                rms_norm(mixed, &delta.norm, self.geometry.norm_epsilon);
                mixed.iter_mut().zip(z).for_each(|(mixed, z)| *mixed *= silu(*z));
            }
        });
    }

    pub fn keep(&mut self, pass: &Pass, span: &Span, carry: Carry) {
        let is_unfinished = span.offset + span.rows < pass.segments()[span.segment].rows.len();
        self.carries[span.segment] = (is_unfinished || self.last_children[span.segment].is_some()).then_some(carry);
    }

    /// What the span starts from. A layer's spans come in order. `saved` finds what [`Carry::save`] left for the kept point at a page.
    pub fn resume<'a>(&mut self, pass: &Pass, span: &Span, saved: impl Fn(usize) -> &'a [f32]) -> Carry {
        let heads = self.geometry.delta_value_heads * DELTA_HEAD;
        let history = HISTORY * self.geometry.conv_channels();
        let segment = &pass.segments()[span.segment];
        let carry = match (segment.parent, &segment.held) {
            _ if span.offset > 0 => self.carries[span.segment].take(),
            (Some(parent), _) if self.last_children[parent] == Some(span.segment) => self.carries[parent].take(),
            (Some(parent), _) => self.carries[parent].clone(),
            (None, Some(held)) => {
                let (states, rest) = saved(held.point_page).split_at(heads * DELTA_HEAD);
                Some(Carry { states: states.as_chunks().0.to_vec(), history: rest[..history].to_vec() })
            }
            (None, None) => Some(Carry { states: vec![[0.0; DELTA_HEAD]; heads], history: vec![0.0; history] }),
        };
        carry.expect("the rows that a span continues have run")
    }
}

/// The span's queries, keys and values: `silu` of the causal convolution, the first two then normalized.
fn convolve(
    simd: Simd,
    geometry: &Geometry,
    span: &Span,
    taps: &[f32],
    projected: &Rows,
    history: &mut Vec<f32>,
) -> Rows {
    let channels = geometry.conv_channels();
    // Rows are counted from the oldest of the history.
    let input = |row: usize| match row.checked_sub(HISTORY) {
        Some(row) => &projected.row(span.panel_row + row)[..channels],
        None => &history[row * channels..][..channels],
    };
    let mut convolved = Rows::zeros(span.rows, channels);
    convolved.fill(0..span.rows, |row, out| {
        simd.vectorize(
            #[inline(always)]
            || {
                for tap in 0..CONV_TAPS {
                    for ((out, taps), input) in
                        out.iter_mut().zip(taps.as_chunks::<CONV_TAPS>().0).zip(input(row + tap))
                    {
                        *out += taps[tap] * input;
                    }
                }
                for out in out.iter_mut() {
                    *out = silu(*out);
                }
            },
        );
        for (index, head) in out.chunks_mut(DELTA_HEAD).take(2 * geometry.delta_key_heads).enumerate() {
            let length = if index < geometry.delta_key_heads { 1.0 / (DELTA_HEAD as f32).sqrt() } else { 1.0 };
            let scale = length / (dot(head, head) + L2_EPSILON).sqrt();
            head.iter_mut().for_each(|value| *value *= scale);
        }
    });
    *history = (span.rows..span.rows + HISTORY).flat_map(input).copied().collect();
    convolved
}

/// Every value head's outputs, `[head][row]`.
fn scan(
    simd: Simd,
    geometry: &Geometry,
    span: &Span,
    delta: &Delta,
    convolved: &Rows,
    gates: &Rows,
    states: &mut [Head],
) -> Vec<Head> {
    let Geometry { delta_key_heads: key_heads, delta_value_heads: value_heads, .. } = *geometry;
    let mut outputs = vec![[0.0; DELTA_HEAD]; value_heads * span.rows];
    let heads = states.par_chunks_mut(DELTA_HEAD).zip(outputs.par_chunks_mut(span.rows)).enumerate();
    heads.for_each(|(head, (state, outputs))| {
        let key_head = head / (value_heads / key_heads);
        for (row, output) in outputs.iter_mut().enumerate() {
            let parts = convolved.row(row).as_chunks().0;
            let gates = gates.row(span.panel_row + row);
            let query = &parts[key_head];
            let key = &parts[key_heads + key_head];
            let value = &parts[2 * key_heads + head];
            let beta = sigmoid(gates[head]);
            let decay = (-delta.decay_rate[head] * softplus(gates[value_heads + head] + delta.dt_bias[head])).exp();
            simd.vectorize(
                #[inline(always)]
                || *output = step(state, query, key, value, beta, decay),
            );
        }
    });
    outputs
}

/// `S ← decay S`, then `S ← S + k (β (v − Sᵀk))ᵀ`. Returns `Sᵀq`.
#[inline(always)]
fn step(state: &mut [Head], query: &Head, key: &Head, value: &Head, beta: f32, decay: f32) -> Head {
    let mut recalled = [0.0; DELTA_HEAD];
    for (row, key) in state.iter_mut().zip(key) {
        for (cell, recalled) in row.iter_mut().zip(&mut recalled) {
            *cell *= decay;
            *recalled += *cell * key;
        }
    }
    let correction: Head = std::array::from_fn(|column| beta * (value[column] - recalled[column]));
    let mut output = [0.0; DELTA_HEAD];
    for ((row, key), query) in state.iter_mut().zip(key).zip(query) {
        for ((cell, correction), output) in row.iter_mut().zip(&correction).zip(&mut output) {
            *cell += key * correction;
            *output += *cell * query;
        }
    }
    output
}
