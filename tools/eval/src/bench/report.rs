//! What a run prints: its figures beside those published for a DGX Spark.

use super::{images, scaling, sweep};
use crate::jevbench::published::{ITEMS, PASSES, RUNS};
use crate::receipt::{Receipt, Summary};
use crate::table::{Table, accuracy, columns, decimals, or_dash, streamed_row};

pub fn items<T>(receipt: &Receipt<T>) -> String {
    let Summary { items, attempted, valid, p50_ms, p95_ms, quality, .. } = &receipt.summary;
    let quality = quality.as_ref();
    let mut rows = vec![vec![
        "this run".into(),
        or_dash(quality.map(|quality| accuracy(quality.right, quality.scored))),
        decimals(quality.and_then(|quality| quality.brier), 3),
        decimals(quality.and_then(|quality| quality.ece), 3),
        decimals(*p50_ms, 1),
        decimals(*p95_ms, 1),
    ]];
    rows.extend(RUNS.map(|run| {
        vec![
            format!("  {}", run.engine),
            accuracy(run.right, ITEMS),
            format!("{:.3}", run.brier),
            format!("{:.3}", run.ece),
            format!("{:.1}", run.p50_ms),
            format!("{:.1}", run.p95_ms),
        ]
    }));
    let table = Table::new(columns(&[""], &["accuracy", "Brier", "ECE", "p50 ms", "p95 ms"]), rows).to_string();
    let counts = format!("\n{attempted} of {items} items were sent, and {valid} got a valid answer.");
    let mut lines: Vec<&str> = table.lines().collect();
    lines.insert(2, "published for d3-ultra on a DGX Spark, on JevBench's 231 public items:");
    lines.push(&counts);
    lines.extend(&receipt.notes);
    format!("\n{}", lines.join("\n"))
}

pub fn sweep(point: &sweep::Point, is_first: bool) -> String {
    let published_ms = PASSES.iter().find(|(rows, _)| *rows == point.rows).map(|(_, time_ms)| time_ms);
    let headings = ["rows", "median ms", "passes", "outside ms", "kept open", "d3-ultra, SparkScore W4A4, DGX Spark"];
    let cells = [
        point.rows.to_string(),
        format!("{:.2}", point.median_ms),
        point.passes_ms.len().to_string(),
        format!("{:.3}", point.outside_ms),
        format!("{:.3}", point.outside_kept_open_ms),
        or_dash(published_ms),
    ];
    streamed_row(&headings, &cells, is_first)
}

pub fn scaling(point: &scaling::Point, is_first: bool) -> String {
    let headings = ["state tokens", "questions", "rows", "median ms", "pass ms", "requests", "process MiB", "card MiB"];
    let cells = [
        point.state_tokens.to_string(),
        point.questions.to_string(),
        point.rows.to_string(),
        format!("{:.2}", point.median_ms),
        format!("{:.2}", point.pass_ms),
        point.latencies_ms.len().to_string(),
        or_dash(point.process_mib),
        or_dash(point.card_mib),
    ];
    streamed_row(&headings, &cells, is_first)
}

/// The line of one size of picture, below a heading if it is the first.
pub fn images(point: &images::Point, is_first: bool) -> String {
    let headings = [
        "one picture",
        "questions",
        "rows",
        "median ms",
        "decoding ms",
        "pass ms",
        "repeated ms",
        "SparkScore on a Spark",
    ];
    let cells = [
        format!("{}x{}", point.width, point.height),
        point.questions.to_string(),
        point.rows.to_string(),
        format!("{:.2}", point.median_ms),
        format!("{:.2}", point.render_ms),
        format!("{:.2}", point.pass_ms),
        format!("{:.2}", point.repeated_pass_ms),
        point.sparkscore_ms.to_string(),
    ];
    streamed_row(&headings, &cells, is_first)
}
