//! Everything that a comparison finds, as `--json` prints it.

use super::checks::{Check, Verdict};
use super::figures::Figures;
use super::pairs::{Pair, Pairing};
use super::probes::Probes;
use super::shapes::{self, Shape};
use super::thresholds::Thresholds;
use super::{conditions, names};
use crate::receipt::{Key, Stored};
use crate::statistics::{self, FEW_UNITS, MIN_PROBABILITY, RESAMPLES};
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A receipt, and what the report calls it.
pub struct Run<'a> {
    pub name: String,
    pub path: &'a Path,
    pub stored: &'a Stored,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    format: &'static str,
    version: u32,
    pub a: Contender<'a>,
    pub b: Contender<'a>,
    seed: u64,
    resamples: usize,
    pub pooled: Figures<'a>,
    pub sets: Vec<Figures<'a>>,
    pub probes: Option<Probes<'a>>,
    pub shapes: Vec<Shape>,
    /// `None` without a threshold.
    pub verdict: Option<Verdict>,
    /// Whether the verdict is a pass.
    passed: Option<bool>,
    pub checks: Vec<Check<'a>>,
    pub notes: Vec<String>,
    pub changes: Vec<Change<'a>>,
    #[serde(skip)]
    pub pairs: Vec<Pair<'a>>,
}

#[derive(Serialize)]
pub struct Contender<'a> {
    /// What the report calls the run.
    pub name: String,
    /// The file's name, without its folder.
    pub receipt: String,
    pub server: &'a Value,
    /// The most requests that it had in flight at once.
    pub concurrency: u64,
    unpaired: Vec<Key<'a>>,
}

/// A row whose prediction differs. Options are given by their index, and by their name where a receipt has it.
#[derive(Serialize)]
pub struct Change<'a> {
    #[serde(flatten)]
    pub key: Key<'a>,
    pub set: &'a str,
    pub expected: Option<usize>,
    pub a: Option<usize>,
    pub b: Option<usize>,
    pub expected_name: Option<&'a str>,
    pub a_name: Option<&'a str>,
    pub b_name: Option<&'a str>,
    /// The probability that A gave its own answer.
    pub a_probability: Option<f64>,
    pub b_probability: Option<f64>,
}

impl<'a> Change<'a> {
    fn of(pair: &Pair<'a>) -> Self {
        let &Pair { key, set, expected, .. } = pair;
        let [a, b] = pair.predicted();
        let [expected_name, a_name, b_name] = [expected, a, b].map(|index| pair.option_name(index?));
        let [a_probability, b_probability] =
            pair.answers().map(|answer| answer.map(|answer| answer.probabilities[answer.predicted]));
        Change { key, set, expected, a, b, expected_name, a_name, b_name, a_probability, b_probability }
    }
}

impl<'a> Comparison<'a> {
    pub fn new(runs: [Run<'a>; 2], pairing: Pairing<'a>, thresholds: &Thresholds, seed: u64) -> Result<Self> {
        let receipts = runs.each_ref().map(|run| run.stored);
        let pairs: Vec<&Pair> = pairing.pairs.iter().collect();
        let mut by_set: BTreeMap<&str, Vec<&Pair>> = BTreeMap::new();
        for &pair in &pairs {
            by_set.entry(pair.set).or_default().push(pair);
        }
        let run = |side: usize| Contender {
            name: runs[side].name.clone(),
            receipt: names::file_name(runs[side].path),
            concurrency: receipts[side].json["concurrency"].as_u64().unwrap_or(1),
            server: &receipts[side].server,
            unpaired: pairing.unpaired[side].clone(),
        };
        let mut comparison = Self {
            format: "hunch-compare",
            version: 1,
            a: run(0),
            b: run(1),
            seed,
            resamples: RESAMPLES,
            pooled: Figures::new(None, &pairs, seed),
            sets: by_set.iter().map(|(&set, pairs)| Figures::new(Some(set), pairs, seed)).collect(),
            probes: Probes::pair(receipts),
            shapes: shapes::pair(receipts)?,
            verdict: None,
            passed: None,
            checks: Vec::new(),
            notes: gaps(&runs, &pairing),
            changes: pairs.iter().filter(|pair| pair.is_changed()).map(|pair| Change::of(pair)).collect(),
            pairs: Vec::new(),
        };
        // The worst first, for a list that is cut short.
        comparison.changes.sort_by_key(|change| change.expected.is_none() || change.a != change.expected);
        comparison.checks = thresholds.judge(&comparison, !comparison.notes.is_empty())?;
        comparison.verdict = comparison.checks.iter().map(|check| check.verdict).max();
        comparison.passed = comparison.verdict.map(|verdict| verdict == Verdict::Pass);
        comparison.notes.extend(conditions::differences(receipts, &pairs));
        let caution = |scope: &Figures| caution(scope, thresholds.max_drop(scope, &comparison));
        let cautions: Vec<String> = comparison.scopes().into_iter().filter_map(caution).collect();
        comparison.notes.extend(cautions);
        comparison.notes.extend(caveats(&runs, &comparison));
        comparison.pairs = pairing.pairs;
        Ok(comparison)
    }

    /// The pooled figures, then each set's unless one set is all there is.
    pub fn scopes(&self) -> Vec<&Figures<'a>> {
        std::iter::once(&self.pooled).chain(self.sets.iter().filter(|set| set.rows < self.pooled.rows)).collect()
    }
}

/// The ways in which the pairs are not all the rows.
fn gaps(runs: &[Run; 2], pairing: &Pairing) -> Vec<String> {
    let mut gaps = Vec::new();
    for (Run { name, stored: receipt, .. }, unpaired) in runs.iter().zip(&pairing.unpaired) {
        if let Some(first) = unpaired.first() {
            gaps.push(format!("Rows that only {name} has are in no figure: {}, such as {first}.", unpaired.len()));
        }
        let attempted = receipt.rows.iter().map(|row| &row.id).collect::<BTreeSet<_>>().len();
        let items = receipt.items;
        if attempted < items {
            gaps.push(format!("{name} stopped after {attempted} of its {items} requests."));
        }
    }
    gaps
}

/// Why a scope's interval, or its passing, means little.
fn caution(figures: &Figures, max_drop: Option<f64>) -> Option<String> {
    let name = figures.name();
    let Some(accuracy) = &figures.accuracy else {
        return Some(format!("For {name} there are no labels, so accuracy is neither measured nor judged."));
    };
    let units = accuracy.units;
    let unseen = statistics::unseen_share(accuracy.units);
    let is_point = accuracy.interval.is_some_and(|[lower, upper]| lower == upper);
    let reason = match max_drop {
        _ if units < FEW_UNITS => "too few for an interval to mean much",
        Some(most) if unseen > most => "too few to vouch for --max-drop",
        None if is_point => "and the interval has no width only because they all changed alike",
        _ => return None,
    };
    Some(format!(
        "For {name} the sample is {units} groups or requests, {reason}: \
         a fault in up to {:.1}% of them could go unseen.",
        100.0 * unseen
    ))
}

/// What else a reader should know before trusting the figures.
fn caveats(runs: &[Run; 2], comparison: &Comparison) -> Vec<String> {
    let [a, b] = runs.each_ref().map(|run| run.stored);
    let [a_name, b_name] = runs.each_ref().map(|run| &run.name);
    let mut notes = Vec::new();
    if let Some(rows) = comparison.pooled.kl.as_ref().map(|kl| kl.rows_with_zero).filter(|&rows| rows > 0) {
        notes.push(format!(
            "In {rows} rows {b_name} gives 0 to an option that {a_name} does not. KL counts such a 0 as {MIN_PROBABILITY:e}."
        ));
    }
    let differs = |field: &str| {
        let a = &a.server[field];
        let b = &b.server[field];
        !a.is_null() && !b.is_null() && a != b
    };
    if differs("temperatures") || differs("noul_floor") {
        notes.push("The runs' temperatures or noul floors differ, which moves KL, Brier and ECE.".into());
    }
    if differs("card") {
        notes.push("The runs were on different cards, so latency compares the machines too.".into());
    }
    if comparison.a.concurrency != comparison.b.concurrency {
        notes.push("The runs had different --concurrency, so their latencies do not compare.".into());
    }
    for note in &a.notes {
        notes.push(format!("{}: {note}", if b.notes.contains(note) { "Both runs" } else { a_name }));
    }
    notes.extend(b.notes.iter().filter(|note| !a.notes.contains(note)).map(|note| format!("{b_name}: {note}")));
    notes
}
