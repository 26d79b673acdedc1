//! The report as one page that needs nothing else. Whatever came from a receipt goes through `escape`.

use super::figures::{latencies_ms, scored};
use super::pairs::Pair;
use super::plots;
use super::report::Report;
use super::statistics::RESAMPLES;
use super::table::{Table, visible};

pub fn page(report: &Report, pairs: &[Pair]) -> String {
    let pairs: Vec<&Pair> = pairs.iter().collect();
    let title = escape(&format!("{} (B) against {} (A)", report.b.receipt, report.a.receipt));
    let class = if report.passed == Some(true) { "pass" } else { "fail" };
    let verdict = report.verdict().map(|verdict| format!("<p class=\"verdict {class}\">{}</p>", escape(&verdict)));
    let notes: String = report.notes.iter().map(|note| format!("<li>{}</li>\n", escape(note))).collect();
    let [runs, accuracy, answers, calibration, latency, thresholds] = report.tables().map(|each| table(&each));
    let plots = [
        plots::reliability([0, 1].map(|side| scored(&pairs, side))).unwrap_or_default(),
        plots::latency([0, 1].map(|side| latencies_ms(&pairs, side))),
    ];
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<h1>{title}</h1>
{verdict}
<ul>
{notes}</ul>
{runs}{thresholds}{accuracy}{answers}<div class="plots">
{plots}</div>
{calibration}{latency}{changes}<footer>Written by hunch compare. Rows are paired by id and question, and a row with no answer is
wrong. Intervals are from {RESAMPLES} resamples of groups, or of requests where rows have no group. McNemar's test is exact and
two-sided, and takes rows to be independent.</footer>
</body>
</html>
"#,
        style = include_str!("report.css"),
        verdict = verdict.unwrap_or_default(),
        plots = plots.concat(),
        changes = table(&report.changes()),
    )
}

fn table(Table { title, header, rows, word_columns }: &Table) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let cell = |tag: &str, column: usize, text: &str| {
        let class = if column < *word_columns { "" } else { " class=\"number\"" };
        format!("<{tag}{class}>{}</{tag}>", escape(text))
    };
    let header: String = header.iter().enumerate().map(|(column, name)| cell("th", column, name)).collect();
    let row = |row: &Vec<String>| {
        let cells: String = row.iter().enumerate().map(|(column, text)| cell("td", column, text)).collect();
        format!("<tr>{cells}</tr>\n")
    };
    let (title, rows) = (escape(title), rows.iter().map(row).collect::<String>());
    format!("<h2>{title}</h2>\n<div class=\"table\"><table>\n<tr>{header}</tr>\n{rows}</table></div>\n")
}

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(visible(text), |text, (sign, entity)| text.replace(sign, entity))
}
