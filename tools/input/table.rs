//! CSV and a file of questions, as rows: finds the header, and makes a request of each record below it.

use super::TableArgs;
use super::cells::{Cells, Flaw, Splitter};
use super::columns::{Columns, Wanted, is_same};
use super::rows::{Content, Fault, Row, Shape};
use super::text::{MOST_ROW_BYTES, Text};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::{self, Value};
use hunch_core::request::Request;
use std::io::{BufRead, Read};
use std::path::Path;

const DELIMITERS: &[u8] = b",;\t|";
const MOST_TITLE_LINES: usize = 50;
const QUOTING: &str = "A cell that holds a quote goes in quotes, with its own doubled";

pub struct Table<'a> {
    text: Text<'a>,
    splitter: Splitter,
    header_line: usize,
    /// Nothing but its place says that the header is one, until the first row fits it.
    is_in_doubt: bool,
    columns: Columns,
    /// A request that lacks only its state.
    template: Vec<(String, Value)>,
}

/// A request's `questions`, or a request with no `state`.
fn read_template(path: &Path) -> Result<Vec<(String, Value)>> {
    let mut bytes = Vec::new();
    Text::new(&std::fs::read(path)?[..], None)?.read_to_end(&mut bytes)?;
    let value = json::parse(&bytes)?;
    let is_request = value.get("questions").is_some_and(|inner| inner.get("type").and_then(Value::as_str).is_none());
    let template = match value {
        Value::Object(fields) if is_request => fields,
        questions => vec![("questions".into(), questions)],
    };
    ensure!(template.iter().all(|(key, _)| key != "state"), "it has a `state`, but that comes from each row");
    let mut trial = request(&template, "".into());
    trial.take("model");
    Request::from_value(trial, "")?;
    Ok(template)
}

fn request(template: &[(String, Value)], state: Value) -> Value {
    Value::Object([("state".into(), state)].into_iter().chain(template.iter().cloned()).collect())
}

fn decode(text: &Text, cells: Vec<Vec<u8>>) -> Result<Vec<String>, String> {
    let decode = |(number, cell): (usize, Vec<u8>)| {
        String::from_utf8(cell).map_err(|error| match text.decoded_from() {
            Some(encoding) => format!("cell {number} holds bytes that are not {encoding}"),
            None => format!(
                "cell {number} holds the byte {:#04x}, which is not UTF-8. \
                 Save the file as UTF-8, or give its --encoding, such as windows-1252",
                error.as_bytes()[error.utf8_error().valid_up_to()]
            ),
        })
    };
    (1..).zip(cells).map(decode).collect()
}

/// A line that may be the header, as one delimiter splits it.
struct Reading {
    delimiter: u8,
    cells: Cells,
    /// Only for telling the header from a title, whose bytes do not matter.
    names: Vec<String>,
}

impl Reading {
    fn filled(&self) -> usize {
        self.names.iter().filter(|name| !name.trim().is_empty()).count()
    }
}

/// The next line under each delimiter, with as many more lines as a quoted cell takes.
fn read_line(text: &mut Text, delimiters: &[u8]) -> Result<Vec<Reading>> {
    let (first_line, mut line) = (text.line, Vec::new());
    loop {
        text.take_while(&mut line, |byte| byte != b'\n')?;
        let has_more = text.peek()?.is_some();
        text.consume(has_more.into());
        let split = |&delimiter: &u8| {
            let cells = Splitter::new(delimiter).read(&mut &line[..])?;
            let names = cells.cells.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
            Ok(Reading { delimiter, cells, names })
        };
        let readings = delimiters.iter().map(split).collect::<Result<Vec<_>>>()?;
        let is_odd = line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        if !is_odd || readings.iter().all(|reading| reading.cells.flaw.is_none()) {
            return Ok(readings);
        }
        let can_go_on = has_more && text.line < first_line + MOST_TITLE_LINES;
        ensure!(can_go_on, "line {first_line}: a quote is never closed. {QUOTING}");
        line.push(b'\n');
    }
}

/// The header is the first line that has every column that a flag names, or with no such flag, two cells or more.
/// Also returns its line, and whether a name in it bears that out.
fn find_header(text: &mut Text, args: &TableArgs, wanted: &Wanted) -> Result<(usize, Reading, bool)> {
    let (named, is_given) = (wanted.named(), args.header_line.is_some());
    let mut delimiters = args.delimiter.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    while args.header_line.is_some_and(|line| text.line < line.get()) && text.skip_until(b'\n')? > 0 {}
    let (last_line, mut widest, mut bare_line) = (text.line + MOST_TITLE_LINES, None::<(usize, Reading)>, None);
    while text.line <= last_line && text.peek()?.is_some() {
        let line = text.line;
        let mut readings = read_line(text, &delimiters)?;
        // Excel's way to name the delimiter.
        if let (1, Some(&[delimiter])) = (line, readings[0].names.join(",").as_bytes().strip_prefix(b"sep=")) {
            delimiters = vec![args.delimiter.unwrap_or(delimiter)];
            continue;
        }
        if readings.iter().any(|reading| reading.filled() == 0) {
            ensure!(!is_given, "--header-line is {line}, but that line is blank");
            bare_line = None;
            continue;
        }
        readings.sort_by_key(|reading| (reading.cells.flaw.is_some(), std::cmp::Reverse(reading.names.len())));
        let has_named = |reading: &Reading| named.iter().all(|name| reading.names.iter().any(|own| is_same(own, name)));
        let fits = |reading: &Reading| has_named(reading) && (is_given || !named.is_empty() || reading.filled() > 1);
        let Some(at) = readings.iter().position(fits).or(is_given.then_some(0)) else {
            let reading = readings.swap_remove(0);
            bare_line = (reading.names.len() == 1).then_some(line);
            widest = widest.filter(|(_, widest)| widest.filled() >= reading.filled()).or(Some((line, reading)));
            continue;
        };
        let header = readings.remove(at);
        let is_rival = |other: &&Reading| other.cells.flaw.is_none() && other.filled() > 1 && fits(other);
        if let Some(other) = readings.iter().find(is_rival) {
            let (one, other) = (char::from(header.delimiter), char::from(other.delimiter));
            bail!("line {line}: {one:?} or {other:?} could separate the header's cells. Give --delimiter");
        }
        let is_certain = is_given || !named.is_empty() || header.names.iter().any(|name| wanted.is_reserved(name));
        if let Some(above) = bare_line.filter(|_| !is_certain) {
            bail!("line {above} could be a title above line {line}, or the header of one column. Give --header-line");
        }
        return Ok((line, header, is_certain));
    }
    let (line, Reading { names, .. }) = widest.context("it holds no header")?;
    ensure!(named.is_empty(), "no line has the columns {named:?}. The cells of line {line} are {names:?}");
    bail!("line {line} could be a title, or the header of one column. Name that column with --state-column")
}

impl<'a> Table<'a> {
    pub fn open(mut text: Text<'a>, questions: &Path, args: &TableArgs) -> Result<Self> {
        let template = read_template(questions).with_context(|| format!("--questions {}", questions.display()))?;
        let trial = request(&template, Value::Null);
        let wanted = Wanted::new(args, &super::rows::question_names(&trial).collect::<Vec<_>>())?;
        ensure!(text.peek()? != Some(b'{'), "line 1 begins as JSON does, but --questions is for CSV");
        let (header_line, Reading { delimiter, cells, .. }, is_certain) = find_header(&mut text, args, &wanted)?;
        let place = || {
            ensure!(cells.flaw.is_none(), "its cells cannot be told apart. {QUOTING}");
            let names = decode(&text, cells.cells).map_err(anyhow::Error::msg)?;
            wanted.place(names.iter().map(|name| name.trim().into()).collect())
        };
        let columns = place().with_context(|| format!("line {header_line}, the header"))?;
        Ok(Table { text, splitter: Splitter::new(delimiter), header_line, is_in_doubt: !is_certain, columns, template })
    }

    pub fn has_labels(&self) -> bool {
        !self.columns.labels.is_empty()
    }

    /// An error means that the rest cannot be read.
    pub fn read(&mut self) -> Result<Option<Row>> {
        while self.text.skip(b"\n")?.is_some() {
            let line = self.text.line;
            let Cells { cells, flaw } = self.splitter.read(&mut self.text)?;
            let cells = match flaw {
                Some(Flaw::OpenQuote) => bail!("line {line}: a quote opens a cell and does not close it. {QUOTING}"),
                Some(Flaw::TooLarge) => {
                    bail!("line {line}: the row passes {MOST_ROW_BYTES} bytes or a spreadsheet's width. {QUOTING}")
                }
                Some(Flaw::StrayQuote) => Err(format!("text follows a cell's closing quote. {QUOTING}")),
                None => decode(&self.text, cells),
            };
            if cells.as_ref().is_ok_and(|cells| cells.iter().all(|cell| cell.trim().is_empty())) {
                continue;
            }
            // In a row of the wrong width, only the first cell is surely in its place.
            let id = self.columns.id.zip(cells.as_ref().ok()).and_then(|(at, cells)| {
                let id = cells.get(at).filter(|_| at == 0 || self.check_width(cells).is_ok())?.trim();
                (!id.is_empty()).then(|| id.into())
            });
            let content = cells.and_then(|cells| self.content(&cells));
            if let (true, Err(cause)) = (std::mem::take(&mut self.is_in_doubt), &content) {
                bail!("line {line}: {cause}. If line {} is not the header, give --header-line", self.header_line);
            }
            return Ok(Some(Row { line, shape: Shape::Table, id, content: content.map_err(Fault::Other) }));
        }
        Ok(None)
    }

    fn check_width(&self, cells: &[String]) -> Result<(), String> {
        let names = &self.columns.names;
        let filled = |cells: &[String]| cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |at| at + 1);
        if cells.len() < filled(names) || filled(cells) > names.len() {
            let (cells, delimiter) = (cells.len(), char::from(self.splitter.delimiter));
            let (line, width) = (self.header_line, names.len());
            return Err(format!(
                "{delimiter:?} splits it into {cells}, but the header at line {line} has {width} cells"
            ));
        }
        Ok(())
    }

    fn content(&self, cells: &[String]) -> Result<Content, String> {
        self.check_width(cells)?;
        let Columns { names, id, set, group, labels, state, needs_names } = &self.columns;
        let pairs = || names.iter().zip(cells);
        if pairs().all(|(name, cell)| name == cell.trim_start_matches('\u{feff}').trim()) && names.len() > 1 {
            return Err("it repeats the header".into());
        }
        if let Some(at) = pairs().position(|(name, cell)| *needs_names && name.is_empty() && !cell.trim().is_empty()) {
            return Err(format!("cell {} is under no name. Name its column, or give --state-column", at + 1));
        }
        let filled = |at: usize| cells.get(at).map(|cell| cell.trim()).filter(|cell| !cell.is_empty());
        if id.is_some_and(|at| filled(at).is_none()) {
            return Err("its id is blank".into());
        }
        let text = |at: usize| Value::String(cells.get(at).cloned().unwrap_or_default());
        let state = match state[..] {
            [only] => text(only),
            _ => Value::Object(state.iter().map(|&at| (names[at].clone(), text(at))).collect()),
        };
        let expected =
            labels.iter().map(|(question, at)| (question.clone(), filled(*at).map_or(Value::Null, Value::from)));
        let mut about = vec![("expected".into(), Value::Object(expected.collect()))];
        for (key, column) in [("set", set), ("group", group)] {
            about.extend(column.and_then(filled).map(|cell| (key.into(), cell.into())));
        }
        Ok(Content { body: request(&self.template, state), about: Value::Object(about) })
    }
}

/// How the table was understood, for the user to check.
impl std::fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Columns { names, state, .. } = &self.columns;
        let read: Vec<_> = state.iter().map(|&at| &names[at]).collect();
        let unread: Vec<_> = names.iter().filter(|name| !name.is_empty() && !read.contains(name)).collect();
        write!(f, "the header is line {}; the model reads {read:?}", self.header_line)?;
        if unread.is_empty() { Ok(()) } else { write!(f, " and not {unread:?}") }
    }
}
