//! A table of plain text, for a terminal or a page.

use std::fmt;

use Column::{Counts, Numbers, Words};

/// A very long name overflows its column, and does not widen every line.
const MAX_WIDTH: usize = 80;
/// The least width of a column whose cells are not known when its heading is written.
const STREAMED_WIDTH: usize = 9;

/// A column's heading, and what it holds: words stand at the left, and numbers at the right.
#[derive(Clone)]
pub enum Column {
    Words(&'static str),
    Numbers(&'static str),
    /// Numbers under a heading that comes from the data.
    Counts(String),
}

impl Column {
    pub fn heading(&self) -> &str {
        match self {
            Words(heading) | Numbers(heading) => heading,
            Counts(heading) => heading,
        }
    }
}

pub struct Table {
    /// A table that has a title is indented under it.
    pub title: Option<String>,
    pub columns: Vec<Column>,
    /// The rows, each with a cell for every column.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>, rows: Vec<Vec<String>>) -> Table {
        Table { title: None, columns: columns.into_iter().collect(), rows }
    }

    /// Sets it in, under a line of the caller's own.
    pub fn indented(self) -> Table {
        self.titled("")
    }

    pub fn titled(self, title: &str) -> Table {
        Table { title: Some(title.into()), ..self }
    }
}

/// Columns of words, then columns of numbers.
pub fn columns(words: &[&'static str], numbers: &[&'static str]) -> Vec<Column> {
    words.iter().copied().map(Words).chain(numbers.iter().copied().map(Numbers)).collect()
}

/// One row of a table of numbers that is shown as it is measured. The first comes under the headings.
pub fn streamed_row(headings: &[&'static str], cells: &[String], is_first: bool) -> String {
    let columns = columns(&[], headings);
    let widths: Vec<usize> = headings.iter().map(|heading| heading.len().max(STREAMED_WIDTH)).collect();
    let row = line(&columns, &widths, cells);
    if is_first { format!("\n{}\n{row}", line(&columns, &widths, headings)) } else { row }
}

fn line(columns: &[Column], widths: &[usize], cells: &[impl AsRef<str>]) -> String {
    let mut padded = Vec::new();
    for ((column, &width), cell) in columns.iter().zip(widths).zip(cells) {
        padded.push(match column {
            Words(_) => format!("{:width$}", cell.as_ref()),
            Numbers(_) | Counts(_) => format!("{:>width$}", cell.as_ref()),
        });
    }
    padded.join("  ").trim_end().into()
}

/// A name from a file or a server, escaped so that it cannot move the cursor, start a line or reverse the text after it.
pub fn visible(text: &str) -> String {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A figure, or a dash if there is nothing to compute it from.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A figure to so many decimal places, or a dash.
pub fn decimals(value: Option<f64>, places: usize) -> String {
    or_dash(value.map(|value| format!("{value:.places$}")))
}

/// A share as a percentage, or a dash.
pub fn percent(share: Option<f64>) -> String {
    or_dash(share.map(|share| format!("{:.1}%", 100.0 * share)))
}

/// A count of right answers, and its share.
pub fn accuracy(right: usize, of: usize) -> String {
    format!("{right}/{of} {:.1}%", 100.0 * right as f64 / of as f64)
}

/// A difference of shares, in percentage points.
pub fn points(share: f64) -> String {
    if share == 0.0 { "0.00".into() } else { format!("{:+.2}", 100.0 * share) }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut lines: Vec<Vec<String>> = vec![self.columns.iter().map(|column| visible(column.heading())).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(|cell| visible(cell)).collect()));
        let widest = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.columns.len()).map(|column| widest(column).min(MAX_WIDTH)).collect();
        if let Some(title) = self.title.as_ref().filter(|title| !title.is_empty()) {
            writeln!(out, "{}", visible(title))?;
        }
        let indent = if self.title.is_some() { "  " } else { "" };
        lines.iter().try_for_each(|cells| writeln!(out, "{indent}{}", line(&self.columns, &widths, cells)))
    }
}

#[test]
fn words_stand_left_and_numbers_right_and_no_cell_starts_a_line() {
    let rows = vec![vec!["é\n".into(), "7".into()], vec!["b".into(), "12345".into()]];
    let table = Table::new(columns(&["Id"], &["Rows"]), rows);
    assert_eq!(table.to_string(), "Id    Rows\né\\n      7\nb    12345\n");
    assert!(table.titled("Sets").to_string().starts_with("Sets\n  Id    Rows\n"));
}
