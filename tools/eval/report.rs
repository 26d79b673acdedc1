//! What an evaluation prints.

use super::target::Server;
use super::workload::Workload;
use crate::receipt::{Kind, Part, Receipt, Summary};
use std::fmt::Arguments;
use std::io::Write;
use std::iter::once;

/// Ctrl-C also ends a `tee` that reads the output, and the receipt must still be written. So a closed pipe is no error.
pub fn say(line: Arguments) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// The same for standard error.
pub fn warn(line: Arguments) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// A name from a file or a server, with nothing in it that a terminal would obey.
pub fn printable(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

pub fn heading(server: &Server, workload: &Workload) -> String {
    let files = workload.files.iter().map(|file| match &file.jevbench_tier {
        Some(tier) => format!("JevBench's {tier} tier"),
        None => printable(&file.name),
    });
    let source = match workload.kind {
        Kind::Jevbench => "JevBench's public set".into(),
        Kind::Synthetic => "filler of JevBench's lengths".into(),
        Kind::Shapes => "only the shapes".into(),
        Kind::Items => files.collect::<Vec<_>>().join(", "),
    };
    let Server { model, card, precision, .. } = server;
    let model = match server.info["url"].as_str().filter(|_| !server.is_hunch) {
        Some(url) => format!("{model} at {url}"),
        None => format!("{model} on {card} ({precision})"),
    };
    format!("model: {}\nitems: {}, {source}", printable(&model), workload.cases.len())
}

pub fn accuracy(right: usize, of: usize) -> String {
    format!("{right}/{of} {:.1}%", 100.0 * right as f64 / of as f64)
}

fn table(summary: &Summary) -> String {
    let refused = summary.refusals.values().sum();
    let all = Part { questions: summary.questions, refused, quality: summary.quality.clone() };
    let sets = summary.by_set.iter().map(|(name, part)| (format!("set {}", printable(name)), part));
    let types = summary.by_type.iter().map(|(name, part)| (format!("type {}", printable(name)), part));
    let parts: Vec<_> = once(("all".into(), &all)).chain(sets).chain(types).collect();
    let width = parts.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let line = |name: &str, [questions, refused, accuracy, brier, ece]: [String; 5]| {
        format!("{name:<width$}{questions:>11}{refused:>9}{accuracy:>20}{brier:>8}{ece:>8}\n")
    };
    let lines = parts.iter().map(|(name, Part { questions, refused, quality })| {
        let score = |score: Option<f64>| score.map_or("-".into(), |score| format!("{score:.3}"));
        let [brier, ece] = quality.as_ref().map_or([None; 2], |quality| [quality.brier, quality.ece]).map(score);
        let accuracy = quality.as_ref().map_or("-".into(), |quality| accuracy(quality.right, quality.scored));
        line(name, [questions.to_string(), refused.to_string(), accuracy, brier, ece])
    });
    once(line("", ["questions", "refused", "accuracy", "Brier", "ECE"].map(String::from))).chain(lines).collect()
}

pub fn results<T>(receipt: &Receipt<T>) -> String {
    let Summary { items, attempted, valid, p50_ms, p95_ms, refusals, .. } = &receipt.summary;
    let mut text = format!("\n{}", table(&receipt.summary));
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
