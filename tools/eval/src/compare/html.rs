//! The report as one page that needs nothing else. Whatever came from a receipt goes through `escape`.

use super::checks::Verdict;
use super::comparison::Comparison;
use super::figures::{latencies_ms, scored};
use super::pairs::Pair;
use super::plots;
use super::report::Report;
use crate::statistics::RESAMPLES;
use crate::table::{Column, Table, visible};
use anyhow::{Context, Result};
use hunch_checkpoint::output::Kind;
use std::fs;
use std::path::Path;

const DOCTYPE: &str = "<!doctype html>";
const SIGNATURE: &str = "<footer>Written by hunch compare.";
const REPORT: Kind = Kind {
    name: "report of `hunch compare`",
    recognizes: |path| fs::read_to_string(path).is_ok_and(|text| text.starts_with(DOCTYPE) && text.contains(SIGNATURE)),
};

/// Writes the page, over an earlier one but over nothing else.
pub fn write_page(path: &Path, report: &Report) -> Result<()> {
    let page = page(report);
    // A pipe or a terminal holds nothing that could be lost.
    if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return fs::write(path, page).with_context(|| format!("cannot write {}", path.display()));
    }
    REPORT.write(path, page.as_bytes())
}

fn page(report: &Report) -> String {
    let incumbent = &report.comparisons[0].a.name;
    let (title, body) = match &report.comparisons[..] {
        [only] => (format!("{} against {incumbent}", only.b.name), details(only)),
        several => {
            let folded: String = several.iter().map(folded).collect();
            (format!("{} candidates against {incumbent}", several.len()), table(&report.candidates()) + &folded)
        }
    };
    let is_split = report.comparisons.iter().any(|comparison| comparison.verdict != report.verdict());
    format!(
        r#"{DOCTYPE}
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
<p class="verdict {class}">{sentence}</p>
<h1>{title}</h1>
{body}{SIGNATURE} Rows are paired by id and question, and a row with no answer is
wrong. Intervals are from {RESAMPLES} resamples of groups, or of requests where rows have no group. McNemar's test is exact and
two-sided, and takes rows to be independent.</footer>
</body>
</html>
"#,
        style = include_str!("report.css"),
        title = escape(&title),
        class = class(report.verdict().filter(|_| !is_split)),
        sentence = escape(&report.sentence()),
    )
}

fn class(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Pass) => "pass",
        Some(Verdict::Fail) => "fail",
        Some(Verdict::Inconclusive) | None => "plain",
    }
}

/// One of several candidates: its verdict, which opens to the rest.
fn folded(comparison: &Comparison) -> String {
    let class = class(comparison.verdict);
    let sentence = escape(&comparison.sentence());
    format!("<details>\n<summary class=\"{class}\">{sentence}</summary>\n{}</details>\n", details(comparison))
}

fn details(comparison: &Comparison) -> String {
    let pairs: Vec<&Pair> = comparison.pairs.iter().collect();
    let notes: String = comparison.notes.iter().map(|note| format!("<li>{}</li>\n", escape(note))).collect();
    let [thresholds, accuracy, questions, rest @ ..] = comparison.tables().map(|each| table(&each));
    let mut html = format!("{thresholds}<ul>\n{notes}</ul>\n{accuracy}{questions}");
    if !pairs.is_empty() {
        let [a, b] = [&comparison.a.name, &comparison.b.name].map(|name| escape(name));
        let legend = format!("<p class=\"legend\"><span class=\"a\">{a}</span> <span class=\"b\">{b}</span></p>");
        let reliability = plots::reliability([0, 1].map(|side| scored(&pairs, side))).unwrap_or_default();
        let latency = plots::latency([0, 1].map(|side| latencies_ms(&pairs, side)));
        html += &format!("{legend}\n<div class=\"plots\">\n{reliability}{latency}</div>\n");
    }
    html + &rest.concat() + &table(&comparison.changes())
}

/// On a narrow screen the style sheet makes a card of each row, and labels its cells from `data-heading`.
fn table(Table { title, columns, rows }: &Table) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let cell = |tag: &str, column: usize, text: &str| {
        let class = if matches!(columns[column], Column::Words(_)) { "" } else { " class=\"number\"" };
        format!("<{tag}{class} data-heading=\"{}\">{}</{tag}>", escape(columns[column].heading()), escape(text))
    };
    let header: String = columns.iter().enumerate().map(|(at, column)| cell("th", at, column.heading())).collect();
    let row = |row: &Vec<String>| {
        let cells: String = row.iter().enumerate().map(|(column, text)| cell("td", column, text)).collect();
        format!("<tr>{cells}</tr>\n")
    };
    let title = escape(title.as_deref().unwrap_or_default());
    let rows = rows.iter().map(row).collect::<String>();
    format!("<h2>{title}</h2>\n<div class=\"table\"><table>\n<thead><tr>{header}</tr></thead>\n{rows}</table></div>\n")
}

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(visible(text), |text, (sign, entity)| text.replace(sign, entity))
}
