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
/// The columns of a head's state are independent. So many of them stay in L1 while all of a span's rows go by.
const STRIP: usize = 32;

type Head = [f32; DELTA_HEAD];
type Strip = [f32; STRIP];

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
            simd.vectorize(
                #[inline(always)]
                || {
                    for (head, (mixed, z)) in mixed.chunks_mut(DELTA_HEAD).zip(z).enumerate() {
                        mixed.copy_from_slice(&heads[head * span.rows + row]);
                        rms_norm(mixed, &delta.norm, self.geometry.norm_epsilon);
                        for (mixed, z) in mixed.iter_mut().zip(z) {
                            *mixed *= silu(*z);
                        }
                    }
                },
            );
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
    let of_tap = |tap: usize| taps.iter().skip(tap).step_by(CONV_TAPS).copied().collect();
    let taps: [Vec<f32>; CONV_TAPS] = std::array::from_fn(of_tap);
    let mut convolved = Rows::zeros(span.rows, channels);
    convolved.fill(0..span.rows, |row, out| {
        simd.vectorize(
            #[inline(always)]
            || {
                for (tap, weights) in taps.iter().enumerate() {
                    for ((out, weight), input) in out.iter_mut().zip(weights).zip(input(row + tap)) {
                        *out += weight * input;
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
        let token = |row: usize| {
            let parts = convolved.row(row).as_chunks().0;
            let gates = gates.row(span.panel_row + row);
            Token {
                query: parts[key_head],
                key: parts[key_heads + key_head],
                value: parts[2 * key_heads + head],
                beta: sigmoid(gates[head]),
                decay: (-delta.decay_rate[head] * softplus(gates[value_heads + head] + delta.dt_bias[head])).exp(),
            }
        };
        let tokens: Vec<Token> = (0..span.rows).map(token).collect();
        for strip in 0..DELTA_HEAD / STRIP {
            let mut columns: [Strip; DELTA_HEAD] = std::array::from_fn(|row| state[row].as_chunks().0[strip]);
            simd.vectorize(
                #[inline(always)]
                || {
                    for (token, output) in tokens.iter().zip(&mut *outputs) {
                        output.as_chunks_mut().0[strip] = step(&mut columns, token, strip);
                    }
                },
            );
            state.iter_mut().zip(columns).for_each(|(row, columns)| row.as_chunks_mut().0[strip] = columns);
        }
    });
    outputs
}

/// What one head reads of one row.
struct Token {
    query: Head,
    key: Head,
    value: Head,
    beta: f32,
    decay: f32,
}

/// `S ← decay S`, then `S ← S + k (β (v − Sᵀk))ᵀ`, on one strip of the columns of `S`. Returns that strip of `Sᵀq`.
#[inline(always)]
fn step(state: &mut [Strip; DELTA_HEAD], token: &Token, strip: usize) -> Strip {
    // Each row is copied out and back, which shows the compiler that it can keep the strip in registers.
    let decay = token.decay;
    let mut recalled = [0.0; STRIP];
    for (row, &key) in state.iter_mut().zip(&token.key) {
        let mut cells = *row;
        for column in 0..STRIP {
            cells[column] *= decay;
            recalled[column] += cells[column] * key;
        }
        *row = cells;
    }
    let mut correction: Strip = token.value.as_chunks().0[strip];
    for column in 0..STRIP {
        correction[column] = token.beta * (correction[column] - recalled[column]);
    }
    let mut output = [0.0; STRIP];
    for ((row, &key), &query) in state.iter_mut().zip(&token.key).zip(&token.query) {
        let mut cells = *row;
        for column in 0..STRIP {
            cells[column] += key * correction[column];
            output[column] += cells[column] * query;
        }
        *row = cells;
    }
    output
}
