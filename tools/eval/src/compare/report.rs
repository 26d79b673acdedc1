//! All the comparisons of one command: their verdict in a sentence, and one table of the candidates.

use super::checks::{Check, Verdict};
use super::comparison::Comparison;
use super::figures::Side;
use super::shapes::peak_mib;
use super::tables::{has_rows, interval};
use crate::table::{Table, columns, decimals, or_dash, percent, points, visible};
use serde::{Serialize, Serializer};
use std::fmt;

/// The most checks that a sentence names.
const MAX_NAMED: usize = 4;

pub struct Report<'a> {
    /// One for each candidate, and never none.
    pub(super) comparisons: Vec<Comparison<'a>>,
}

#[derive(Serialize)]
struct Several<'r, 'a> {
    format: &'static str,
    version: u32,
    verdict: Option<Verdict>,
    comparisons: &'r [Comparison<'a>],
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.comparisons[..] {
            [only] => only.serialize(out),
            comparisons => {
                Several { format: "hunch-compare-several", version: 1, verdict: self.verdict(), comparisons }
                    .serialize(out)
            }
        }
    }
}

/// Joins with commas and a last "and".
fn listed(mut parts: Vec<String>) -> String {
    if parts.len() > MAX_NAMED {
        let more = parts.split_off(MAX_NAMED - 1).len();
        parts.push(format!("{more} more"));
    }
    let last = parts.pop().unwrap_or_default();
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}

impl Comparison<'_> {
    /// The checks that have the comparison's own verdict, in words.
    fn deciding_checks(&self) -> String {
        let name = |check: &Check| match check.set {
            _ if check.name == "complete" => "completeness".into(),
            Some(set) => format!("--{} in {set}", check.name),
            None => format!("--{}", check.name),
        };
        listed(self.checks.iter().filter(|check| Some(check.verdict) == self.verdict).map(name).collect())
    }

    /// The verdict and the main figures, as one sentence.
    pub fn sentence(&self) -> String {
        let a = &self.a.name;
        let b = &self.b.name;
        let changes = format!("changes {} of {} answers", self.pooled.changed, self.pooled.rows);
        let figures = match &self.pooled.accuracy {
            _ if self.pooled.rows == 0 => "was only timed".into(),
            None => changes,
            Some(accuracy) if accuracy.difference == 0.0 => format!("is as accurate, and {changes}"),
            Some(accuracy) => {
                let way = if accuracy.difference > 0.0 { "more" } else { "less" };
                format!("is {:.1} points {way} accurate, and {changes}", 100.0 * accuracy.difference.abs())
            }
        };
        let checks = self.deciding_checks();
        match self.verdict {
            None => format!("Against {a}, {b} {figures}."),
            Some(Verdict::Pass) => format!("PASS: {b} keeps every limit against {a}; it {figures}."),
            Some(Verdict::Fail) => format!("FAIL: {b} fails on {checks} against {a}; it {figures}."),
            Some(Verdict::Inconclusive) => {
                format!("INCONCLUSIVE: {b} lacks the evidence to pass {checks} against {a}; it {figures}.")
            }
        }
    }

    /// The count of the checks, which ends the printed report.
    fn tally(&self) -> Option<String> {
        let verdict = self.verdict?;
        let count = self.checks.iter().filter(|check| check.verdict == verdict).count();
        let all = self.checks.len();
        Some(match verdict {
            Verdict::Pass => format!("PASS: {all} of {all} checks passed"),
            Verdict::Inconclusive => format!("INCONCLUSIVE: {count} of {all} checks lack the evidence to pass"),
            Verdict::Fail => format!("FAIL: {count} of {all} checks failed"),
        })
    }
}

impl Report<'_> {
    /// The worst of the candidates' verdicts. `None` without a threshold.
    pub fn verdict(&self) -> Option<Verdict> {
        self.comparisons.iter().filter_map(|comparison| comparison.verdict).max()
    }

    pub(super) fn sentence(&self) -> String {
        let [first, _, ..] = &self.comparisons[..] else { return self.comparisons[0].sentence() };
        let mut clauses = Vec::new();
        for (verdict, of_one, of_several) in [
            (Some(Verdict::Pass), "passes", "pass"),
            (Some(Verdict::Inconclusive), "is inconclusive", "are inconclusive"),
            (Some(Verdict::Fail), "fails", "fail"),
        ] {
            let alike = self.comparisons.iter().filter(|comparison| comparison.verdict == verdict);
            let names: Vec<String> = alike.map(|comparison| comparison.b.name.clone()).collect();
            let verb = if names.len() == 1 { of_one } else { of_several };
            clauses.extend((!names.is_empty()).then(|| format!("{} {verb}", listed(names))));
        }
        let difference = |comparison: &Comparison| comparison.pooled.accuracy.as_ref().map(|it| it.difference);
        let labelled = self.comparisons.iter().filter_map(|each| Some((&each.b.name, difference(each)?)));
        let finding = match labelled.max_by(|(_, one), (_, other)| one.total_cmp(other)) {
            _ if !clauses.is_empty() => clauses.join("; "),
            Some((name, best)) => format!("the most accurate candidate is {name}, at {} points", points(best)),
            None => "no candidate has labels or a limit to be judged by".into(),
        };
        format!("Against {}, {finding}.", first.a.name)
    }

    /// A line for the incumbent, on the rows that it shares with the first candidate, and one for each candidate.
    pub(super) fn candidates(&self) -> Table {
        let own = |side: &Side, peak: Option<u64>| {
            let quality = side.quality.as_ref();
            let brier = decimals(quality.and_then(|quality| quality.brier), 4);
            vec![percent(quality.map(|quality| quality.accuracy)), brier, decimals(side.p95_ms, 1), or_dash(peak)]
        };
        let first = &self.comparisons[0];
        let mut incumbent = vec![first.a.name.clone(), "incumbent".into()];
        incumbent.extend(own(&first.pooled.a, peak_mib(first.shapes.iter().map(|shape| &shape.a))));
        incumbent.extend(["-"; 3].map(String::from));
        let mut rows = vec![incumbent];
        for comparison in &self.comparisons {
            let Comparison { b, pooled, shapes, verdict, .. } = comparison;
            let accuracy = pooled.accuracy.as_ref();
            let mut row = vec![b.name.clone(), or_dash(verdict.map(Verdict::word))];
            row.extend(own(&pooled.b, peak_mib(shapes.iter().map(|shape| &shape.b))));
            row.push(or_dash(accuracy.map(|accuracy| points(accuracy.difference))));
            row.push(or_dash(accuracy.map(interval)));
            row.push(format!("{}/{}", pooled.changed, pooled.rows));
            rows.push(row);
        }
        let figures = ["Accuracy", "Brier", "p95 ms", "Peak MiB", "Change", "95% interval", "Changed"];
        Table::new(columns(&["Run", "Verdict"], &figures), rows).titled("Candidates")
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}\n", visible(&self.sentence()))?;
        if let [only] = &self.comparisons[..] {
            only.tables().iter().filter(has_rows).try_for_each(|table| writeln!(out, "{table}"))?;
            only.notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))?;
            return only.tally().map_or(Ok(()), |tally| writeln!(out, "{tally}"));
        }
        writeln!(out, "{}", self.candidates())?;
        let mut notes = Vec::new();
        for comparison in &self.comparisons {
            let name = &comparison.b.name;
            if !comparison.checks.is_empty() {
                writeln!(out, "{}", comparison.thresholds().titled(&format!("Thresholds of {name}")))?;
            }
            for note in &comparison.notes {
                let is_common = self.comparisons.iter().all(|other| other.notes.contains(note));
                let note = if is_common || note.starts_with(name) { note.clone() } else { format!("{name}: {note}") };
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))
    }
}
