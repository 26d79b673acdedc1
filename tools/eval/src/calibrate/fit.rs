//! One temperature by least negative log-likelihood, and how it does on rows that it was not fitted on.

use crate::receipt::Unit;
use crate::receipt::{Answer, Quality};
use crate::statistics::{MIN_PROBABILITY, mean};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The least and the greatest factor tried.
pub const BOUNDS: [f64; 2] = [0.05, 20.0];
const FOLDS: usize = 10;

/// A labelled answer.
pub struct Sample<'a> {
    unit: Unit<'a>,
    /// The largest is 0.
    logits: Vec<f64>,
    predicted: usize,
    expected: usize,
}

impl<'a> Sample<'a> {
    pub fn new(unit: Unit<'a>, answer: &Answer, expected: usize) -> Self {
        let largest = answer.probabilities.iter().copied().fold(MIN_PROBABILITY, f64::max);
        let logit = |&p: &f64| (if p > 0.0 { p } else { MIN_PROBABILITY } / largest).ln();
        Self { unit, logits: answer.probabilities.iter().map(logit).collect(), predicted: answer.predicted, expected }
    }

    fn weights(&self, factor: f64) -> impl Iterator<Item = f64> {
        self.logits.iter().map(move |logit| (logit / factor).exp())
    }

    fn nll(&self, factor: f64) -> f64 {
        self.weights(factor).sum::<f64>().ln() - self.logits[self.expected] / factor
    }

    /// The derivative of the NLL by 1 / `factor`.
    fn slope(&self, factor: f64) -> f64 {
        let weighted = self.weights(factor).zip(&self.logits);
        let (total, sum) =
            weighted.fold((0.0, 0.0), |(total, sum), (weight, logit)| (total + weight, sum + weight * logit));
        sum / total - self.logits[self.expected]
    }

    fn answer(&self, factor: f64) -> Answer {
        let total: f64 = self.weights(factor).sum();
        Answer { probabilities: self.weights(factor).map(|weight| weight / total).collect(), predicted: self.predicted }
    }
}

/// What to multiply the temperature by: exactly one of `BOUNDS` if the best lies beyond it.
///
/// The NLL is convex in 1 / factor, so its slope changes sign at most once, and bisection finds where.
pub fn best_factor<'a>(samples: impl Iterator<Item = &'a Sample<'a>> + Clone) -> f64 {
    let is_too_sharp = |factor: f64| samples.clone().map(|sample| sample.slope(factor)).sum::<f64>() > 0.0;
    let [mut low, mut high] = BOUNDS;
    if !is_too_sharp(low) {
        return low;
    }
    if is_too_sharp(high) {
        return high;
    }
    while high / low > 1.0 + 1e-9 {
        let middle = (low * high).sqrt();
        if is_too_sharp(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    (low * high).sqrt()
}

#[derive(Clone, Copy, Serialize)]
pub struct Scores {
    pub nll: f64,
    pub ece: f64,
}

impl Scores {
    /// The figures of the samples, each under its own factor. `None` without any.
    pub fn of(samples: &[Sample], factor: impl Fn(&Sample) -> f64) -> Option<Self> {
        let answers: Vec<Answer> = samples.iter().map(|sample| sample.answer(factor(sample))).collect();
        let scored: Vec<_> =
            samples.iter().zip(&answers).map(|(sample, answer)| (sample.expected, Some(answer))).collect();
        let losses: Vec<f64> = samples.iter().map(|sample| sample.nll(factor(sample))).collect();
        Some(Self { nll: mean(&losses)?, ece: Quality::of(&scored)?.ece? })
    }

    /// The figures of the samples, each under the factor of the other folds. The units are dealt to the folds in the
    /// order of their names.
    /// `None` with fewer than two units.
    pub fn held_out(samples: &[Sample]) -> Option<Self> {
        let fold_of: BTreeMap<Unit, usize> = units(samples).into_iter().zip((0..FOLDS).cycle()).collect();
        if fold_of.len() < 2 {
            return None;
        }
        let without = |fold: usize| {
            let rest: Vec<&Sample> = samples.iter().filter(|sample| fold_of[&sample.unit] != fold).collect();
            best_factor(rest.iter().copied())
        };
        let factors: Vec<f64> = (0..FOLDS.min(fold_of.len())).map(without).collect();
        Self::of(samples, |sample| factors[fold_of[&sample.unit]])
    }
}

pub fn units<'a>(samples: &[Sample<'a>]) -> BTreeSet<Unit<'a>> {
    samples.iter().map(|sample| sample.unit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers of 0.9, of which `right` are right and `wrong` wrong.
    fn factor(right: usize, wrong: usize) -> f64 {
        let answer = Answer { probabilities: vec![0.9, 0.1], predicted: 0 };
        let sample = |index: usize| Sample::new(Unit::Request("a"), &answer, usize::from(index >= right));
        best_factor((0..right + wrong).map(sample).collect::<Vec<_>>().iter())
    }

    #[test]
    fn the_fit_turns_the_odds_given_into_the_odds_seen() {
        assert!((factor(3, 1) - 2.0).abs() < 1e-8);
        assert!((factor(81, 1) - 0.5).abs() < 1e-8);
    }

    #[test]
    fn answers_that_are_all_right_or_no_better_than_chance_run_to_a_bound() {
        assert_eq!([factor(5, 0), factor(4, 5)], BOUNDS);
    }
}
