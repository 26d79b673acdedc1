//! The mixture of experts: which rows each expert gets, and their weighted sum.

use crate::gemm::Gemm;
use crate::math::{exp, sigmoid};
use crate::rows::Rows;
use hunch_core::formats::Precision;
use hunch_core::model::{Experts, Routing};
use hunch_core::tensor::Stack;
use std::ops::Range;

/// Adds to `residual` the chosen experts' outputs for `normed`, in the experts' order, and then `shared`, gated.
pub fn add(gemm: &mut Gemm, routing: Routing, experts: &Experts, normed: &Rows, shared: &Rows, residual: &mut [f32]) {
    let Routing { experts: count, chosen, width } = routing;
    let hidden = normed.width;
    let scores = project(gemm, &experts.router, 0..count + 1, normed);
    let mut members = vec![Vec::new(); count];
    for row in 0..normed.count() {
        for (expert, weight) in choose(&scores.row(row)[..count], chosen) {
            members[expert].push((row, weight));
        }
    }

    let mut accumulate = |row: usize, weight: f32, values: &[f32]| {
        residual[row * hidden..][..hidden].iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
    };
    for (expert, members) in members.iter().enumerate().filter(|(_, members)| !members.is_empty()) {
        let values = members.iter().flat_map(|&(row, _)| normed.row(row)).copied().collect();
        let inputs = Rows { values, width: hidden };
        let mut gated = Rows::zeros(members.len(), width);
        gemm.multiply(&experts.gate_up, 2 * width * expert..2 * width * (expert + 1), Precision::Exact, &inputs)
            .write_gated(&mut gated);
        let outputs = project(gemm, &experts.down, hidden * expert..hidden * (expert + 1), &gated);
        members.iter().enumerate().for_each(|(index, &(row, weight))| accumulate(row, weight, outputs.row(index)));
    }
    (0..normed.count()).for_each(|row| accumulate(row, sigmoid(scores.row(row)[count]), shared.row(row)));
}

fn project(gemm: &mut Gemm, matrix: &Stack, outputs: Range<usize>, input: &Rows) -> Rows {
    gemm.multiply(matrix, outputs.clone(), Precision::Exact, input).rows(input.count(), outputs.len())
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
