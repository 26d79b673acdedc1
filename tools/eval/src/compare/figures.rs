//! The figures of some pairs: all of them, or one set's.

use super::drift::Drift;
use super::pairs::Pair;
use super::questions::{self, Question};
use crate::receipt::Unit;
use crate::receipt::{Answer, Quality};
use crate::statistics::{self, UnitGain, mean, quantile};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Figures<'a> {
    /// `None` when pooled.
    pub set: Option<&'a str>,
    pub rows: usize,
    pub changed: usize,
    /// `None` if no row has a label.
    pub accuracy: Option<Accuracy>,
    /// `None` if no row has both answers.
    pub kl: Option<Divergence>,
    /// How far the probabilities and the logits moved. `None` if no row has both answers.
    pub drift: Option<Drift>,
    /// The figures of each question that has a label.
    pub questions: BTreeMap<&'a str, Question<'a>>,
    pub a: Side,
    pub b: Side,
}

impl<'a> Figures<'a> {
    pub fn new(set: Option<&'a str>, pairs: &[&Pair<'a>], seed: u64) -> Self {
        Self {
            set,
            rows: pairs.len(),
            changed: pairs.iter().filter(|pair| pair.is_changed()).count(),
            accuracy: Accuracy::of(pairs, seed),
            kl: Divergence::of(pairs),
            drift: Drift::of(pairs),
            questions: questions::of(pairs),
            a: Side::of(pairs, 0),
            b: Side::of(pairs, 1),
        }
    }

    pub fn name(&self) -> String {
        scope(self.set)
    }
}

pub fn scope(set: Option<&str>) -> String {
    set.map_or("all rows".into(), |set| format!("set {set}"))
}

#[derive(Serialize)]
pub struct Accuracy {
    pub labelled: usize,
    /// The groups, and the requests outside any.
    pub units: usize,
    /// The units in which A answered a labelled row. In the others B has nothing to fall short of.
    pub units_answered_by_a: usize,
    /// B's less A's.
    pub difference: f64,
    pub interval: Option<[f64; 2]>,
    pub right_to_wrong: usize,
    pub wrong_to_right: usize,
    pub mcnemar_p: f64,
}

impl Accuracy {
    fn of(pairs: &[&Pair], seed: u64) -> Option<Self> {
        let mut gains: BTreeMap<Unit, UnitGain> = BTreeMap::new();
        let mut labelled = 0;
        let mut right_to_wrong = 0;
        let mut wrong_to_right = 0;
        for pair in pairs {
            let Some([a, b]) = pair.right() else { continue };
            labelled += 1;
            right_to_wrong += usize::from(a && !b);
            wrong_to_right += usize::from(b && !a);
            let unit = gains.entry(pair.unit).or_default();
            unit.rows += 1;
            unit.gain += i64::from(b) - i64::from(a);
        }
        let gains: Vec<UnitGain> = gains.into_values().collect();
        let answered = pairs.iter().filter(|pair| pair.expected.is_some() && pair.answers()[0].is_some());
        let answered: BTreeSet<Unit> = answered.map(|pair| pair.unit).collect();
        (labelled > 0).then(|| Self {
            labelled,
            units: gains.len(),
            units_answered_by_a: answered.len(),
            difference: (wrong_to_right as f64 - right_to_wrong as f64) / labelled as f64,
            interval: statistics::interval(&gains, seed),
            right_to_wrong,
            wrong_to_right,
            mcnemar_p: statistics::mcnemar(right_to_wrong, wrong_to_right),
        })
    }
}

/// KL(A ‖ B), over the rows that both answered.
#[derive(Serialize)]
pub struct Divergence {
    pub rows: usize,
    pub mean: f64,
    pub largest: f64,
    /// The rows in which B gives 0 to an option that A does not.
    pub rows_with_zero: usize,
}

impl Divergence {
    fn of(pairs: &[&Pair]) -> Option<Self> {
        let mut each = Vec::new();
        let mut rows_with_zero = 0;
        for pair in pairs {
            let [Some(a), Some(b)] = pair.answers() else { continue };
            let p = &a.probabilities;
            let q = &b.probabilities;
            each.push(statistics::divergence(p, q));
            rows_with_zero += usize::from(p.iter().zip(q).any(|(&p, &q)| p > 0.0 && q == 0.0));
        }
        Some(Self { rows: each.len(), mean: mean(&each)?, largest: quantile(&each, 1.0)?, rows_with_zero })
    }
}

/// One run, on the paired rows alone.
#[derive(Serialize)]
pub struct Side {
    pub unanswered: usize,
    pub quality: Option<Quality>,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
}

impl Side {
    fn of(pairs: &[&Pair], side: usize) -> Self {
        let latencies = latencies_ms(pairs, side);
        Self {
            unanswered: pairs.iter().filter(|pair| pair.rows[side].answer.is_none()).count(),
            quality: Quality::of(&scored(pairs, side)),
            p50_ms: quantile(&latencies, 0.5),
            p95_ms: quantile(&latencies, 0.95),
        }
    }
}

pub fn scored<'a>(pairs: &[&Pair<'a>], side: usize) -> Vec<(usize, Option<&'a Answer>)> {
    pairs.iter().filter_map(|pair| Some((pair.expected?, pair.rows[side].answer.as_ref()))).collect()
}

/// One for each request, however many questions it has.
pub fn latencies_ms(pairs: &[&Pair], side: usize) -> Vec<f64> {
    let by_request: BTreeMap<&str, f64> = pairs.iter().map(|pair| (pair.key.id, pair.rows[side].latency_ms)).collect();
    by_request.into_values().collect()
}
