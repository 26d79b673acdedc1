//! Everything that a comparison finds, as `--json` prints it.

use super::figures::Figures;
use super::pairs::{Pair, Pairing};
use super::rows::Key;
use super::statistics::{self, LEAST_PROBABILITY, RESAMPLES};
use super::thresholds::{Check, Thresholds};
use crate::receipt::Stored;
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Under this many units a percentile interval is known to be too narrow.
const FEW_UNITS: usize = 30;

#[derive(Serialize)]
pub struct Report<'a> {
    format: &'static str,
    version: u32,
    pub a: Run<'a>,
    pub b: Run<'a>,
    seed: u64,
    resamples: usize,
    pub pooled: Figures<'a>,
    pub sets: Vec<Figures<'a>>,
    /// `None` without a threshold.
    pub passed: Option<bool>,
    pub checks: Vec<Check<'a>>,
    pub notes: Vec<String>,
    pub changes: Vec<Change<'a>>,
}

#[derive(Serialize)]
pub struct Run<'a> {
    /// The file's name, without its folder.
    pub receipt: &'a str,
    pub server: &'a Value,
    unpaired: &'a [Key<'a>],
}

/// A row whose prediction differs. Options are given by their index.
#[derive(Serialize)]
pub struct Change<'a> {
    #[serde(flatten)]
    pub key: Key<'a>,
    pub set: Option<&'a str>,
    pub expected: Option<usize>,
    pub a: Option<usize>,
    pub b: Option<usize>,
}

impl<'a> Report<'a> {
    pub fn new(
        names: &'a [String; 2],
        receipts: &'a [Stored; 2],
        pairing: &'a Pairing<'a>,
        thresholds: Thresholds,
        seed: u64,
    ) -> Result<Self> {
        let pairs: Vec<&Pair> = pairing.pairs.iter().collect();
        let mut by_set: BTreeMap<&str, Vec<&Pair>> = BTreeMap::new();
        for &pair in &pairs {
            if let Some(set) = pair.set {
                by_set.entry(set).or_default().push(pair);
            }
        }
        let run = |side: usize| Run {
            receipt: &names[side],
            server: &receipts[side].server,
            unpaired: &pairing.unpaired[side],
        };
        let change = |pair: &&Pair<'a>| {
            let [a, b] = pair.predicted();
            Change { key: pair.key, set: pair.set, expected: pair.expected, a, b }
        };
        let mut report = Self {
            format: "hunch-compare",
            version: 1,
            a: run(0),
            b: run(1),
            seed,
            resamples: RESAMPLES,
            pooled: Figures::new(None, &pairs, seed),
            sets: by_set.iter().map(|(&set, pairs)| Figures::new(Some(set), pairs, seed)).collect(),
            passed: None,
            checks: Vec::new(),
            notes: gaps(receipts, pairing),
            changes: pairs.iter().filter(|pair| pair.is_changed()).map(change).collect(),
        };
        // The worst first, for a list that is cut short.
        report.changes.sort_by_key(|change| change.expected.is_none() || change.a != change.expected);
        report.checks = thresholds.judge(&report.scopes(), &report.notes)?;
        report.passed = (!report.checks.is_empty()).then(|| report.checks.iter().all(|check| check.passed));
        let cautions: Vec<String> = report.scopes().iter().filter_map(|scope| caution(scope, thresholds)).collect();
        report.notes.extend(cautions);
        report.notes.extend(caveats(receipts, &pairs, &report.pooled));
        Ok(report)
    }

    /// The pooled figures, then each set's unless one set is all there is.
    pub fn scopes(&self) -> Vec<&Figures<'a>> {
        std::iter::once(&self.pooled).chain(self.sets.iter().filter(|set| set.rows < self.pooled.rows)).collect()
    }
}

/// The ways in which the pairs are not all the rows.
fn gaps(receipts: &[Stored; 2], pairing: &Pairing) -> Vec<String> {
    let mut gaps = Vec::new();
    for ((name, receipt), unpaired) in ["A", "B"].iter().zip(receipts).zip(&pairing.unpaired) {
        if let Some(first) = unpaired.first() {
            gaps.push(format!("Rows that only {name} has are in no figure: {}, such as {first}.", unpaired.len()));
        }
        let (attempted, items) = (receipt.rows.iter().map(|row| &row.id).collect::<BTreeSet<_>>().len(), receipt.items);
        if attempted < items {
            gaps.push(format!("{name} stopped after {attempted} of its {items} requests."));
        }
    }
    gaps
}

/// Why a scope's interval, or its passing, means little.
fn caution(figures: &Figures, thresholds: Thresholds) -> Option<String> {
    let name = figures.name();
    let Some(accuracy) = &figures.accuracy else {
        return Some(format!("For {name} there are no labels, so accuracy is neither measured nor judged."));
    };
    let (units, unseen) = (accuracy.units, statistics::unseen_share(accuracy.units));
    let is_point = accuracy.interval.is_some_and(|[lower, upper]| lower == upper);
    let reason = match thresholds.max_drop {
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
fn caveats([a, b]: &[Stored; 2], pairs: &[&Pair], pooled: &Figures) -> Vec<String> {
    let mut notes = Vec::new();
    let hashes = |receipt: &Stored| receipt.files.iter().map(|file| file.sha256.clone()).collect::<BTreeSet<_>>();
    let unchecked = pairs.iter().filter(|pair| pair.rows.iter().any(|row| row.digest.is_none())).count();
    if unchecked > 0 && hashes(a) != hashes(b) {
        notes.push(format!(
            "The runs read different files, and {unchecked} paired rows have no digest to show that their text is the same."
        ));
    }
    if let Some(rows) = pooled.kl.as_ref().map(|kl| kl.rows_with_zero).filter(|&rows| rows > 0) {
        notes.push(format!(
            "In {rows} rows B gives 0 to an option that A does not. KL counts such a 0 as {LEAST_PROBABILITY:e}."
        ));
    }
    let differs = |field: &str| {
        let (a, b) = (&a.server[field], &b.server[field]);
        !a.is_null() && !b.is_null() && a != b
    };
    if differs("temperatures") || differs("noul_floor") {
        notes.push("The runs' temperatures or noul floors differ, which moves KL, Brier and ECE.".into());
    }
    if differs("card") {
        notes.push("The runs were on different cards, so latency compares the machines too.".into());
    }
    for note in &a.notes {
        notes.push(format!("{}: {note}", if b.notes.contains(note) { "A and B" } else { "A" }));
    }
    notes.extend(b.notes.iter().filter(|note| !a.notes.contains(note)).map(|note| format!("B: {note}")));
    notes
}
