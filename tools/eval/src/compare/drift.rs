//! How far B's answers are from A's, whether or not a prediction changes: what a precision or a quantization costs.

use super::pairs::Pair;
use crate::statistics::{mean, quantile};
use serde::Serialize;

/// The differences between two runs, over the rows that both answered.
#[derive(Serialize)]
pub struct Drift {
    /// The mean of the rows' changes. A row's change is the largest difference in any option's probability.
    pub probability_mean: f64,
    /// The largest of the rows' changes.
    pub probability_largest: f64,
    /// The differences in the logits, if some row shows its logits in both runs.
    pub logits: Option<LogitDrift>,
}

/// The differences between two runs' logits, as their temperatures left them.
#[derive(Serialize)]
pub struct LogitDrift {
    /// The rows that count: those with no probability of 0, which hides its logit.
    pub rows: usize,
    /// The root mean square of A's logits.
    pub spread: f64,
    /// The root mean square of B's logits less A's.
    pub rms: f64,
    /// The largest size of such a difference.
    pub largest: f64,
}

impl Drift {
    /// The drift of these pairs, if any has both answers.
    pub fn of(pairs: &[&Pair]) -> Option<Drift> {
        let mut changes = Vec::new();
        let mut logits = Vec::new();
        for pair in pairs {
            let [Some(a), Some(b)] = pair.answers() else { continue };
            changes.push(distances(&a.probabilities, &b.probabilities).fold(0.0, f64::max));
            logits.extend(centred_logits(&a.probabilities).zip(centred_logits(&b.probabilities)));
        }
        Some(Drift {
            probability_mean: mean(&changes)?,
            probability_largest: quantile(&changes, 1.0)?,
            logits: LogitDrift::of(&logits),
        })
    }
}

impl LogitDrift {
    /// `rows` holds each row's logits in A and in B.
    fn of(rows: &[(Vec<f64>, Vec<f64>)]) -> Option<LogitDrift> {
        let of_a: Vec<f64> = rows.iter().flat_map(|(a, _)| a).copied().collect();
        let errors: Vec<f64> = rows.iter().flat_map(|(a, b)| distances(a, b)).collect();
        Some(LogitDrift {
            rows: rows.len(),
            spread: root_mean_square(&of_a)?,
            rms: root_mean_square(&errors)?,
            largest: quantile(&errors, 1.0)?,
        })
    }
}

/// A row's log probabilities less their mean, on which no answer depends. `None` if a probability is 0.
fn centred_logits(probabilities: &[f64]) -> Option<Vec<f64>> {
    let logits: Vec<f64> = probabilities.iter().map(|probability| probability.ln()).collect();
    let centre = mean(&logits).filter(|centre| centre.is_finite())?;
    Some(logits.iter().map(|logit| logit - centre).collect())
}

fn distances(a: &[f64], b: &[f64]) -> impl Iterator<Item = f64> {
    a.iter().zip(b).map(|(a, b)| (a - b).abs())
}

fn root_mean_square(values: &[f64]) -> Option<f64> {
    let squares: Vec<f64> = values.iter().map(|value| value * value).collect();
    mean(&squares).map(f64::sqrt)
}
