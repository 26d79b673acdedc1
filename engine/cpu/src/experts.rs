//! The mixture of experts: which rows each expert gets, and their weighted sum.

use crate::gemm::Gemm;
use crate::math::{exp, sigmoid};
use crate::rows::Rows;
use hunch_core::formats::Precision;
use hunch_core::model::{Experts, Routing};
use hunch_core::tensor::Stack;

/// One row's visit to one expert.
#[derive(Clone, Copy)]
struct Visit {
    row: usize,
    /// Where the expert's gated values start in the row of [`Mixture::routed`].
    column: usize,
    weight: f32,
}

/// A panel on its way through the experts.
#[derive(Default)]
pub struct Mixture {
    /// Those of each expert.
    visits: Vec<Vec<Visit>>,
    /// Each row's weight for the shared expert.
    shared_weights: Vec<f32>,
    /// As `Buffer::Routed` has them.
    pub routed: Rows,
}

impl Mixture {
    /// Chooses each row's experts, and makes its gated values in them.
    pub fn route(&mut self, gemm: &mut Gemm, routing: Routing, precision: Precision, experts: &Experts, normed: &Rows) {
        let Routing { experts: count, chosen, width } = routing;
        let rows = normed.count();
        let scores = gemm.multiply(&experts.router, 0..count + 1, Precision::Exact, normed).rows(rows, count + 1);
        self.shared_weights = (0..rows).map(|row| sigmoid(scores.row(row)[count])).collect();
        self.visits = vec![Vec::new(); count];
        for row in 0..rows {
            let mut choices = choose(&scores.row(row)[..count], chosen);
            choices.sort_by_key(|&(expert, _)| expert);
            for (index, (expert, weight)) in choices.into_iter().enumerate() {
                self.visits[expert].push(Visit { row, column: index * width, weight });
            }
        }

        self.routed.reshape(rows, chosen * width);
        for (expert, visits) in visited(&self.visits) {
            let inputs = gather(visits, &experts.gate_up, precision, |visit| normed.row(visit.row));
            let outputs = 2 * width * expert..2 * width * (expert + 1);
            let mut gated = Rows::zeros(visits.len(), width);
            gemm.multiply(&experts.gate_up, outputs, precision, &inputs).write_gated(&mut gated);
            for (visit, values) in visits.iter().zip(gated.values.chunks(width)) {
                self.routed.range_mut(visit.row..visit.row + 1)[visit.column..][..width].copy_from_slice(values);
            }
        }
    }

    /// Adds to `residual` the chosen experts' outputs, in the experts' order, and then the shared expert's.
    pub fn add(&self, gemm: &mut Gemm, precision: Precision, down: &Stack, shared: &Rows, residual: &mut [f32]) {
        let hidden = shared.width;
        let mut accumulate = |row: usize, weight: f32, values: &[f32]| {
            residual[row * hidden..][..hidden].iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
        };
        for (expert, visits) in visited(&self.visits) {
            let inputs = gather(visits, down, precision, |visit| &self.routed.row(visit.row)[visit.column..]);
            let outputs = hidden * expert..hidden * (expert + 1);
            let product = gemm.multiply(down, outputs, precision, &inputs).rows(visits.len(), hidden);
            for (visit, values) in visits.iter().zip(product.values.chunks(hidden)) {
                accumulate(visit.row, visit.weight, values);
            }
        }
        for (row, &weight) in self.shared_weights.iter().enumerate() {
            accumulate(row, weight, shared.row(row));
        }
    }
}

/// The experts that some row has chosen.
fn visited(visits: &[Vec<Visit>]) -> impl Iterator<Item = (usize, &Vec<Visit>)> {
    visits.iter().enumerate().filter(|(_, visits)| !visits.is_empty())
}

/// A row for each visit, as `matrix` meets it in that precision.
fn gather<'a>(visits: &[Visit], matrix: &Stack, precision: Precision, source: impl Fn(Visit) -> &'a [f32]) -> Rows {
    let mut inputs = Rows::zeros(visits.len(), matrix.inputs());
    for (&visit, row) in visits.iter().zip(inputs.values.chunks_mut(matrix.inputs())) {
        row.copy_from_slice(&source(visit)[..row.len()]);
        precision.round_row(matrix.format(), row);
    }
    inputs
}

/// The experts with the highest scores, and the softmax of those.
fn choose(scores: &[f32], chosen: usize) -> Vec<(usize, f32)> {
    let mut ranked: Vec<_> = scores.iter().copied().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.truncate(chosen);
    let weight = |score: f32| exp(score - ranked[0].1);
    let total: f32 = ranked.iter().map(|&(_, score)| weight(score)).sum();
    ranked.iter().map(|&(expert, score)| (expert, weight(score) / total)).collect()
}

#[test]
fn the_highest_scores_share_the_weight_and_a_tie_goes_to_the_first() {
    assert_eq!(choose(&[-1.0, 7.0, 3.0, 7.0, 7.0], 2), [(1, 0.5), (3, 0.5)]);
    let [(2, high), (0, low)] = choose(&[1000.0, 0.0, 1001.0], 2)[..] else { panic!("other experts were chosen") };
    assert!((high - 0.731_058_6).abs() < 1e-6 && (high + low - 1.0).abs() < 1e-6);
}
