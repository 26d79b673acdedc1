//! Finds a table's header below any title, and the delimiter with it.

use super::cells::{Cells, QUOTING, Splitter};
use super::columns::{Wanted, is_same};
use super::options::TableOptions;
use super::text::{MAX_ROW_BYTES, Text};
use anyhow::{Context, Result, bail, ensure};
use std::io::BufRead;

const DELIMITERS: &[u8] = b",;\t|";
pub const MAX_TITLE_LINES: usize = 50;

/// A line that may be the header, as one delimiter splits it.
pub struct Reading {
    pub delimiter: u8,
    /// A space follows every delimiter.
    pub is_spaced: bool,
    pub cells: Cells,
    /// The cells as text, only for telling the header from a title, whose bytes do not matter.
    names: Vec<String>,
}

impl Reading {
    fn all(line: &[u8], delimiters: &[u8]) -> Result<Vec<Reading>> {
        let read = |&delimiter: &u8| {
            let split = |is_spaced| Splitter::new(delimiter, is_spaced).read(&mut &line[..]);
            let is_spaced = split(false)?.cells.iter().skip(1).all(|cell| cell.starts_with(b" "));
            let cells = split(is_spaced)?;
            let names = cells.cells.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
            Ok(Reading { delimiter, is_spaced, cells, names })
        };
        delimiters.iter().map(read).collect()
    }

    /// The count of the record's cells up to its last filled cell.
    fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |at| at + 1)
    }

    fn has_reserved(&self, wanted: &Wanted) -> bool {
        self.names.iter().any(|name| wanted.is_reserved(name))
    }

    /// A title has one cell. So has the header of one column that pandas or R wrote, after the unnamed index.
    fn could_be_header(&self) -> bool {
        self.filled() > 1 || (self.names.len() == 2 && self.width() == 2)
    }

    fn filled(&self) -> usize {
        self.names.iter().filter(|name| !name.trim().is_empty()).count()
    }
}

/// The next line under each delimiter, with as many more lines as a quoted cell takes.
fn read_line(text: &mut Text, delimiters: &[u8]) -> Result<Vec<Reading>> {
    let first_line = text.line;
    let mut line = Vec::new();
    loop {
        text.take_while(&mut line, |byte| byte != b'\n')?;
        let has_more = text.peek()?.is_some();
        text.consume(has_more.into());
        let readings = Reading::all(&line, delimiters)?;
        let is_odd = line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        if !is_odd || readings.iter().all(|reading| reading.cells.flaw.is_none()) {
            return Ok(readings);
        }
        let can_go_on = has_more && text.line < first_line + MAX_TITLE_LINES;
        ensure!(can_go_on, "line {first_line}: a quote is never closed. {QUOTING}");
        line.push(b'\n');
    }
}

/// The next line that is not blank, if it has a name such as `id`. It is left to be read.
fn header_below(text: &mut Text, delimiters: &[u8], wanted: &Wanted) -> Result<Option<Reading>> {
    while text.skip(b"\n")?.is_some() {
        let readings = Reading::all(&text.peek_line(MAX_ROW_BYTES)?, delimiters)?;
        if readings.iter().all(|reading| reading.filled() > 0) {
            return Ok(readings.into_iter().find(|reading| reading.filled() > 1 && reading.has_reserved(wanted)));
        }
        text.skip_until(b'\n')?;
    }
    Ok(None)
}

/// The header is the first line that has every column that a flag names, or with no such flag, two cells or more.
/// Also returns its line, and whether a name in it bears that out.
pub fn find(text: &mut Text, options: &TableOptions, wanted: &Wanted) -> Result<(usize, Reading, bool)> {
    let named = wanted.named();
    let is_given = options.header_line.is_some();
    let mut delimiters = options.delimiter.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    while options.header_line.is_some_and(|line| text.line < line.get()) && text.skip_until(b'\n')? > 0 {}
    let last_line = text.line + MAX_TITLE_LINES;
    let mut widest = None::<(usize, Reading)>;
    let mut bare_line = None;
    while text.line <= last_line && text.peek()?.is_some() {
        let line = text.line;
        let mut readings = read_line(text, &delimiters)?;
        // Excel's way to name the delimiter.
        if let (1, Some(&[delimiter])) = (line, readings[0].names.join(",").as_bytes().strip_prefix(b"sep=")) {
            delimiters = vec![options.delimiter.unwrap_or(delimiter)];
            continue;
        }
        if readings.iter().any(|reading| reading.filled() == 0) {
            ensure!(!is_given, "--header-line is {line}, but that line is blank");
            bare_line = None;
            continue;
        }
        readings.sort_by_key(|reading| (reading.cells.flaw.is_some(), std::cmp::Reverse(reading.names.len())));
        let has_named = |reading: &Reading| named.iter().all(|name| reading.names.iter().any(|own| is_same(own, name)));
        let fits =
            |reading: &Reading| has_named(reading) && (is_given || !named.is_empty() || reading.could_be_header());
        let Some(at) = readings.iter().position(fits).or(is_given.then_some(0)) else {
            let reading = readings.swap_remove(0);
            bare_line = (reading.names.len() == 1).then_some(line);
            widest = widest.filter(|(_, widest)| widest.filled() >= reading.filled()).or(Some((line, reading)));
            continue;
        };
        let header = readings.remove(at);
        let is_rival = |other: &&Reading| other.cells.flaw.is_none() && other.filled() > 1 && fits(other);
        if let Some(other) = readings.iter().find(is_rival) {
            let one = char::from(header.delimiter);
            let other = char::from(other.delimiter);
            bail!("line {line}: {one:?} or {other:?} could separate the header's cells. Give --delimiter");
        }
        let is_certain = is_given || !named.is_empty() || header.has_reserved(wanted);
        if !is_certain && let Some(below) = header_below(text, &delimiters, wanted)? {
            // A title can hold a delimiter too.
            let is_title = below.width() > header.width();
            ensure!(is_title, "line {line} or line {} could be the header. Give --header-line", text.line);
            continue;
        }
        if let Some(above) = bare_line.filter(|_| !is_certain) {
            bail!("line {above} could be a title above line {line}, or the header of one column. Give --header-line");
        }
        return Ok((line, header, is_certain));
    }
    let (line, Reading { names, .. }) = widest.context("it holds no header")?;
    ensure!(named.is_empty(), "no line has the columns {named:?}. The cells of line {line} are {names:?}");
    bail!("line {line} could be a title, or the header of one column. Name that column with --state-column")
}
