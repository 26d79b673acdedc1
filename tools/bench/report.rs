//! What a run prints: its figures beside those published for a DGX Spark.

use super::published::{ITEMS, RUNS, Run};
use super::sweep::Point;
use super::{Timings, scaling};
use crate::eval::report::accuracy;
use crate::receipt::{Receipt, Summary};

/// SparkScore W4A4's published time for one pass on the same machine: rows, ms.
const PUBLISHED_PASSES: [(usize, usize); 4] = [(96, 101), (288, 139), (1056, 372), (4128, 1579)];

fn line(name: &str, [accuracy, brier, ece, p50, p95]: [&str; 5]) -> String {
    format!("{name:<22}{accuracy:>16}{brier:>8}{ece:>8}{p50:>10}{p95:>10}\n")
}

fn figures(
    name: &str,
    right_of: Option<(usize, usize)>,
    scores: [Option<f64>; 2],
    times_ms: [Option<f64>; 2],
) -> String {
    let accuracy = right_of.map(|(right, of)| accuracy(right, of));
    let [brier, ece] = scores.map(|score| score.map(|score| format!("{score:.3}")));
    let [p50, p95] = times_ms.map(|time| time.map(|time| format!("{time:.1}")));
    line(name, [&accuracy, &brier, &ece, &p50, &p95].map(|cell| cell.as_deref().unwrap_or("-")))
}

pub fn items(receipt: &Receipt<Timings>) -> String {
    let Summary { items, attempted, valid, p50_ms, p95_ms, quality, .. } = &receipt.summary;
    let mut text = format!("\n{}", line("", ["accuracy", "Brier", "ECE", "p50 ms", "p95 ms"]));
    let right_of = quality.as_ref().map(|quality| (quality.right, quality.scored));
    let scores = quality.as_ref().map_or([None; 2], |quality| [quality.brier, quality.ece]);
    text += &figures("this run", right_of, scores, [*p50_ms, *p95_ms]);
    text += "published for d3-ultra on a DGX Spark, on JevBench's 231 public items:\n";
    for Run { engine, right, brier, ece, p50_ms, p95_ms, .. } in RUNS {
        text +=
            &figures(&format!("  {engine}"), Some((right, ITEMS)), [brier, ece].map(Some), [p50_ms, p95_ms].map(Some));
    }
    text += &format!("\n{attempted} of {items} items were sent, and {valid} got a valid answer.");
    receipt.notes.iter().fold(text, |text, note| text + "\n" + note)
}

pub fn point(point: &Point, is_first: bool) -> String {
    let line = |[rows, median, passes, outside, kept_open, published]: [&str; 6]| {
        format!("{rows:>8}{median:>12}{passes:>8}{outside:>12}{kept_open:>11}{published:>40}")
    };
    let published = PUBLISHED_PASSES.iter().find(|(rows, _)| *rows == point.rows);
    let published = published.map_or("-".into(), |(_, time_ms)| time_ms.to_string());
    let row = line([
        &point.rows.to_string(),
        &format!("{:.2}", point.median_ms),
        &point.passes_ms.len().to_string(),
        &format!("{:.3}", point.outside_ms),
        &format!("{:.3}", point.outside_kept_open_ms),
        &published,
    ]);
    let head = line(["rows", "median ms", "passes", "outside ms", "kept open", "d3-ultra, SparkScore W4A4, DGX Spark"]);
    if is_first { format!("\n{head}\n{row}") } else { row }
}

pub fn scaling(point: &scaling::Point, is_first: bool) -> String {
    let line = |cells: [String; 8]| cells.map(|cell| format!("{cell:>13}")).concat();
    let mib = |mib: Option<u64>| mib.map_or("-".into(), |mib| mib.to_string());
    let row = line([
        point.state_tokens.to_string(),
        point.questions.to_string(),
        point.rows.to_string(),
        format!("{:.2}", point.median_ms),
        format!("{:.2}", point.pass_ms),
        point.latencies_ms.len().to_string(),
        mib(point.process_mib),
        mib(point.card_mib),
    ]);
    let head = ["state tokens", "questions", "rows", "median ms", "pass ms", "requests", "process MiB", "card MiB"];
    if is_first { format!("\n{}\n{row}", line(head.map(String::from))) } else { row }
}
