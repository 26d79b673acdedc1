//! A table of plain text, for a terminal or a page.

use std::fmt;

pub struct Table {
    pub title: String,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// The first columns hold words, and the rest numbers.
    pub word_columns: usize,
}

/// A name from a receipt must not move the cursor, start a line of its own or reverse the text after it.
pub fn visible(text: &str) -> String {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A dash for a figure that there is nothing to compute from.
pub fn decimals(value: Option<f64>, places: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.places$}"))
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut lines: Vec<Vec<String>> = vec![self.header.iter().map(|&name| name.into()).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(|cell| visible(cell)).collect()));
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        // A very long name overflows its column, and does not widen every line.
        let widths: Vec<usize> = (0..self.header.len()).map(|column| width(column).min(80)).collect();
        writeln!(out, "{}", self.title)?;
        for line in &lines {
            let padded = line.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if column < self.word_columns { format!("  {cell:width$}") } else { format!("  {cell:>width$}") }
            });
            writeln!(out, "{}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
