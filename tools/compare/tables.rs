//! A report in words, which the terminal and the page share.

use super::figures::{Figures, scope};
use super::report::{Change, Report};
use super::table::{Table, decimals, visible};
use serde_json::Value;
use std::fmt;

const MOST_CHANGES: usize = 200;

/// A difference of shares, in percentage points.
pub fn points(share: f64) -> String {
    if share == 0.0 { "0.00".into() } else { format!("{:+.2}", 100.0 * share) }
}

fn small(value: f64) -> String {
    if value != 0.0 && value < 1e-3 { format!("{value:.1e}") } else { format!("{value:.4}") }
}

impl Report<'_> {
    pub fn verdict(&self) -> Option<String> {
        let failed = self.checks.iter().filter(|check| !check.passed).count();
        self.passed.map(|passed| match passed {
            true => "PASS: B is within every threshold".into(),
            false => format!("FAIL: {failed} of {} checks failed", self.checks.len()),
        })
    }

    /// Some may have no rows.
    pub fn tables(&self) -> [Table; 6] {
        let by_scope = |title: &str, header, cells: fn(&Figures) -> Option<Vec<String>>| {
            let row = |figures: &Figures| Some([vec![figures.name()], cells(figures)?].concat());
            let rows = self.scopes().into_iter().filter_map(row).collect();
            Table { title: title.into(), header, rows, word_columns: 1 }
        };
        [
            self.runs(),
            by_scope(
                "Accuracy, and B less A in points",
                &["", "Labelled", "A", "B", "B - A", "95% interval", "Right to wrong", "Wrong to right", "McNemar p"],
                accuracy,
            ),
            by_scope(
                "Answers, and KL(A || B) in nats",
                &["", "Rows", "Changed", "Mean KL", "Largest KL", "No answer A", "No answer B"],
                answers,
            ),
            by_scope("Calibration", &["", "Brier A", "Brier B", "ECE A", "ECE B"], |Figures { a, b, .. }| {
                let (a, b) = (a.quality.as_ref()?, b.quality.as_ref()?);
                Some([a.brier, b.brier, a.ece, b.ece].map(|value| decimals(value, 4)).into())
            }),
            by_scope(
                "Latency of a request, in ms",
                &["", "p50 A", "p50 B", "p95 A", "p95 B"],
                |Figures { a, b, .. }| {
                    Some([a.p50_ms, b.p50_ms, a.p95_ms, b.p95_ms].map(|value| decimals(value, 1)).into())
                },
            ),
            self.thresholds(),
        ]
    }

    fn runs(&self) -> Table {
        let text = |value: &Value| match value {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let mut rows = vec![vec!["receipt".into(), self.a.receipt.into(), self.b.receipt.into()]];
        let always = ["model", "precision", "card"];
        let if_different = ["revision", "family", "attention_mode", "requantize", "way", "kernels", "version"];
        for field in always.into_iter().chain(if_different) {
            let (a, b) = (&self.a.server[field], &self.b.server[field]);
            if a != b || (always.contains(&field) && !a.is_null()) {
                rows.push(vec![field.into(), text(a), text(b)]);
            }
        }
        Table { title: "Runs".into(), header: &["", "A", "B"], rows, word_columns: 3 }
    }

    fn thresholds(&self) -> Table {
        let rows = self.checks.iter().map(|check| {
            let outcome = if check.passed { "pass" } else { "FAIL" };
            vec![check.name.into(), scope(check.set), outcome.into(), check.detail.clone()]
        });
        let header = &["Check", "On", "Result", "Why"];
        Table { title: "Thresholds".into(), header, rows: rows.collect(), word_columns: 4 }
    }

    pub fn changes(&self) -> Table {
        let row = |&Change { key, set, expected, a, b }: &Change| {
            let effect = match expected {
                None => "no label",
                _ if a == expected => "right to wrong",
                _ if b == expected => "wrong to right",
                _ => "wrong in both",
            };
            let words = [key.id, key.question, set.unwrap_or("-"), effect].map(String::from);
            let options = [expected, a, b].map(|option| option.map_or("-".into(), |index| index.to_string()));
            words.into_iter().chain(options).collect()
        };
        let title = match self.changes.len() {
            all @ ..=MOST_CHANGES => format!("Changed predictions ({all}), by the option's index"),
            all => format!("Changed predictions ({MOST_CHANGES} of {all}; --json lists all), by the option's index"),
        };
        let rows = self.changes.iter().take(MOST_CHANGES).map(row).collect();
        Table { title, header: &["Id", "Question", "Set", "Effect", "Label", "A", "B"], rows, word_columns: 4 }
    }
}

fn accuracy(figures: &Figures) -> Option<Vec<String>> {
    let (paired, a, b) = (figures.accuracy.as_ref()?, figures.a.quality.as_ref()?, figures.b.quality.as_ref()?);
    Some(vec![
        paired.labelled.to_string(),
        format!("{:.1}%", 100.0 * a.accuracy),
        format!("{:.1}%", 100.0 * b.accuracy),
        points(paired.difference),
        paired.interval.map_or("-".into(), |[lower, upper]| format!("{} to {}", points(lower), points(upper))),
        paired.right_to_wrong.to_string(),
        paired.wrong_to_right.to_string(),
        small(paired.mcnemar_p),
    ])
}

fn answers(Figures { rows, changed, kl, a, b, .. }: &Figures) -> Option<Vec<String>> {
    let [mean, largest] = kl.as_ref().map_or(["-"; 2].map(String::from), |kl| [kl.mean, kl.largest].map(small));
    Some(vec![rows.to_string(), changed.to_string(), mean, largest, a.unanswered.to_string(), b.unanswered.to_string()])
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.tables().iter().filter(|table| !table.rows.is_empty()).try_for_each(|table| writeln!(out, "{table}"))?;
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))?;
        self.verdict().map_or(Ok(()), |verdict| writeln!(out, "{verdict}"))
    }
}
