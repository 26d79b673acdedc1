//! The tables of one comparison, which the terminal and the page share.

use super::checks::Verdict;
use super::comparison::{Change, Comparison, Contender};
use super::figures::{Accuracy, Figures, scope};
use super::probes::Tally;
use super::questions::recall_text;
use crate::table::Column::{self, Counts, Numbers, Words};
use crate::table::{Table, columns, decimals, or_dash, percent, points};
use serde_json::Value;
use std::cmp::Reverse;

const MAX_CHANGES: usize = 200;
const MAX_QUESTIONS: usize = 100;

fn small(value: f64) -> String {
    if value != 0.0 && value < 1e-3 { format!("{value:.1e}") } else { format!("{value:.4}") }
}

pub fn has_rows(table: &&Table) -> bool {
    !table.rows.is_empty()
}

pub fn interval(accuracy: &Accuracy) -> String {
    or_dash(accuracy.interval.map(|[lower, upper]| format!("{} to {}", points(lower), points(upper))))
}

impl Comparison<'_> {
    /// The tables in their order. Some may have no rows.
    pub fn tables(&self) -> [Table; 9] {
        let by_scope = |title: &str, headings: Vec<Column>, cells: fn(&Figures) -> Option<Vec<String>>| {
            let row = |figures: &Figures| Some([vec![figures.name()], cells(figures)?].concat());
            let rows = self.scopes().into_iter().filter(|figures| figures.rows > 0).filter_map(row).collect();
            Table::new([Words("")].into_iter().chain(headings), rows).titled(title)
        };
        let paired = columns(&[], &["Change", "95% interval", "Right to wrong", "Wrong to right", "McNemar p"]);
        [
            self.thresholds(),
            by_scope(
                "Accuracy, and its change in points",
                [vec![Numbers("Labelled")], self.run_columns(), paired].concat(),
                accuracy,
            ),
            self.questions(),
            by_scope(
                "Answers, and KL divergence in nats",
                columns(&[], &["Rows", "Changed", "Mean KL", "Largest KL"]),
                answers,
            ),
            by_scope(
                "Drift of the probabilities, and of the logits",
                columns(&[], &["Mean change", "Largest change", "Logits' spread", "RMS error", "Largest error"]),
                drift,
            ),
            self.sides(),
            self.probes(),
            self.shapes(),
            self.runs(),
        ]
    }

    fn run_columns(&self) -> Vec<Column> {
        vec![Counts(self.a.name.clone()), Counts(self.b.name.clone())]
    }

    /// The checks, with those that failed first.
    pub fn thresholds(&self) -> Table {
        let mut checks: Vec<_> = self.checks.iter().collect();
        checks.sort_by_key(|check| Reverse(check.verdict));
        let rows = checks.into_iter().map(|check| {
            let word = check.verdict.word();
            let outcome = if check.verdict == Verdict::Fail { word.into() } else { word.to_lowercase() };
            vec![check.name.into(), scope(check.set), outcome, check.detail.clone()]
        });
        Table::new(columns(&["Check", "On", "Result", "Why"], &[]), rows.collect()).titled("Thresholds")
    }

    fn questions(&self) -> Table {
        let mut questions: Vec<_> = self.pooled.questions.iter().collect();
        questions.sort_by(|(_, one), (_, other)| one.hits.change().total_cmp(&other.hits.change()));
        let mut rows = Vec::new();
        for (name, question) in questions.iter().take(MAX_QUESTIONS) {
            let [a, b] = question.hits.shares().map(|share| percent(Some(share)));
            let fall = question.worst_label().filter(|(_, hits)| hits.change() < 0.0);
            let fall = or_dash(fall.map(|(label, hits)| recall_text(label, hits)));
            rows.push(vec![
                name.to_string(),
                question.hits.labelled.to_string(),
                a,
                b,
                points(question.hits.change()),
                fall,
            ]);
        }
        let title = match questions.len() {
            ..=MAX_QUESTIONS => "Accuracy by question".into(),
            all => format!("Accuracy by question (the {MAX_QUESTIONS} of {all} that fell most; --json lists all)"),
        };
        let last = vec![Numbers("Change"), Words("Largest fall in recall")];
        Table::new([columns(&["Question"], &["Labelled"]), self.run_columns(), last].concat(), rows).titled(&title)
    }

    fn sides(&self) -> Table {
        let mut rows = Vec::new();
        for figures in self.scopes().into_iter().filter(|figures| figures.rows > 0) {
            for (run, side) in [(&self.a, &figures.a), (&self.b, &figures.b)] {
                let quality = side.quality.as_ref();
                rows.push(vec![
                    figures.name(),
                    run.name.clone(),
                    side.unanswered.to_string(),
                    decimals(quality.and_then(|quality| quality.brier), 4),
                    decimals(quality.and_then(|quality| quality.ece), 4),
                    decimals(side.p50_ms, 1),
                    decimals(side.p95_ms, 1),
                ]);
            }
        }
        let headings = columns(&["", "Run"], &["No answer", "Brier", "ECE", "p50 ms", "p95 ms"]);
        Table::new(headings, rows).titled("Calibration and latency")
    }

    fn probes(&self) -> Table {
        let lost = |tally: Option<Tally>| or_dash(tally.map(|tally| format!("{}/{}", tally.lost(), tally.tried)));
        let mut rows = Vec::new();
        if let Some(probes) = &self.probes {
            rows.extend(probes.flips.iter().map(|probe| vec![probe.probe.clone(), lost(probe.a), lost(probe.b)]));
            rows.push([vec!["length".into()], probes.length.map(or_dash).into()].concat());
        }
        Table::new([vec![Words("Probe")], self.run_columns()].concat(), rows)
            .titled("Answers that a probe flipped or lost")
    }

    fn shapes(&self) -> Table {
        let mut rows = Vec::new();
        for shape in &self.shapes {
            for (run, timing) in [(&self.a, &shape.a), (&self.b, &shape.b)] {
                let Some(timing) = timing else { continue };
                let mut row = vec![shape.shape.clone(), run.name.clone(), timing.outcome.clone()];
                row.extend([decimals(timing.cold_ms, 1), decimals(timing.warm_ms, 1), or_dash(timing.peak_mib)]);
                rows.push(row);
            }
        }
        let headings = columns(&["Shape", "Run", "Outcome"], &["Cold ms", "Warm ms", "Peak MiB"]);
        Table::new(headings, rows).titled("Shapes, as tokens x questions")
    }

    fn runs(&self) -> Table {
        let text = |value: &Value| match value {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let if_different =
            ["revision", "family", "attention_mode", "requantize", "way", "int8_keys_from", "kernels", "version"];
        let differing = if_different.into_iter().filter(|field| self.a.server[field] != self.b.server[field]);
        let fields: Vec<_> = ["precision", "card"].into_iter().chain(differing).collect();
        let row = |run: &Contender| {
            let settings = fields.iter().map(|field| text(&run.server[field]));
            [run.name.clone(), run.receipt.clone()].into_iter().chain(settings).collect()
        };
        let headings = [&["Run", "receipt"], &fields[..]].concat();
        Table::new(columns(&headings, &[]), vec![row(&self.a), row(&self.b)]).titled("Runs")
    }

    pub fn changes(&self) -> Table {
        let row = |change: &Change| {
            let &Change { key, set, expected, a, b, .. } = change;
            let effect = match expected {
                None => "no label",
                _ if a == expected => "right to wrong",
                _ if b == expected => "wrong to right",
                _ => "wrong in both",
            };
            let option = |name: Option<&str>, at: usize| name.map_or(format!("option {}", at + 1), String::from);
            let answer = |name, at: Option<usize>, probability: Option<f64>| match at.zip(probability) {
                Some((at, probability)) => format!("{} ({probability:.2})", option(name, at)),
                None => "no answer".into(),
            };
            let mut cells = Vec::from([key.id, key.question, set, effect].map(String::from));
            cells.push(or_dash(expected.map(|at| option(change.expected_name, at))));
            cells.push(answer(change.a_name, a, change.a_probability));
            cells.push(answer(change.b_name, b, change.b_probability));
            cells
        };
        let title = match self.changes.len() {
            all @ ..=MAX_CHANGES => format!("Changed answers ({all}), each with its probability"),
            all => format!("Changed answers ({MAX_CHANGES} of {all}; --json lists all), each with its probability"),
        };
        let rows = self.changes.iter().take(MAX_CHANGES).map(row).collect();
        let headings = [columns(&["Id", "Question", "Set", "Effect", "Label"], &[]), self.run_columns()].concat();
        Table::new(headings, rows).titled(&title)
    }
}

fn accuracy(figures: &Figures) -> Option<Vec<String>> {
    let paired = figures.accuracy.as_ref()?;
    Some(vec![
        paired.labelled.to_string(),
        percent(figures.a.quality.as_ref().map(|quality| quality.accuracy)),
        percent(figures.b.quality.as_ref().map(|quality| quality.accuracy)),
        points(paired.difference),
        interval(paired),
        paired.right_to_wrong.to_string(),
        paired.wrong_to_right.to_string(),
        small(paired.mcnemar_p),
    ])
}

fn answers(Figures { rows, changed, kl, .. }: &Figures) -> Option<Vec<String>> {
    let [mean, largest] = kl.as_ref().map_or(["-"; 2].map(String::from), |kl| [kl.mean, kl.largest].map(small));
    Some(vec![rows.to_string(), changed.to_string(), mean, largest])
}

fn drift(figures: &Figures) -> Option<Vec<String>> {
    let drift = figures.drift.as_ref()?;
    let logits = drift.logits.as_ref();
    Some(vec![
        small(drift.probability_mean),
        small(drift.probability_largest),
        or_dash(logits.map(|logits| small(logits.spread))),
        or_dash(logits.map(|logits| small(logits.rms))),
        or_dash(logits.map(|logits| small(logits.largest))),
    ])
}
