//! What an evaluation prints.

use super::question_tables;
use crate::receipt::{Part, QuestionFigures, Receipt, Summary};
use crate::table::{Table, accuracy, columns, decimals, or_dash};

fn row(name: String, Part { questions, refused, quality }: &Part) -> Vec<String> {
    let quality = quality.as_ref();
    vec![
        name,
        questions.to_string(),
        refused.to_string(),
        or_dash(quality.map(|quality| accuracy(quality.right, quality.scored))),
        decimals(quality.and_then(|quality| quality.brier), 3),
        decimals(quality.and_then(|quality| quality.ece), 3),
    ]
}

fn table(summary: &Summary) -> Table {
    let refused = summary.refusals.values().sum();
    let all = Part { questions: summary.questions, refused, quality: summary.quality.clone() };
    let mut rows = vec![row("all".into(), &all)];
    rows.extend(summary.by_set.iter().map(|(name, part)| row(format!("set {name}"), part)));
    rows.extend(summary.by_type.iter().map(|(name, part)| row(format!("type {name}"), part)));
    Table::new(columns(&[""], &["questions", "refused", "accuracy", "Brier", "ECE"]), rows)
}

pub fn results<T>(receipt: &Receipt<T>, questions: &[QuestionFigures]) -> String {
    let Summary { items, attempted, valid, p50_ms, p95_ms, refusals, .. } = &receipt.summary;
    let mut text = format!("{}\n{}", question_tables::text(questions), table(&receipt.summary));
    text += &format!("\n{attempted} of {items} items were sent, and {valid} got a valid answer to every question.");
    for note in &receipt.notes {
        text += &format!("\n{note}");
    }
    for (cause, count) in refusals {
        text += &format!("\nrefused: {count}, {cause}");
    }
    if let (Some(p50), Some(p95)) = (p50_ms, p95_ms) {
        text += &format!("\nlatency: p50 {p50:.1} ms, p95 {p95:.1} ms");
    }
    text
}
