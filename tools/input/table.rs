//! CSV and a file of questions, as rows: a request for each record below the header.

use super::TableArgs;
use super::cells::{Cells, Flaw, QUOTING, Splitter};
use super::columns::{Columns, Wanted};
use super::header::{self, Reading};
use super::rows::{Content, Fault, Row, Shape};
use super::text::{MOST_ROW_BYTES, Text};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::{self, Value};
use hunch_core::request::Request;
use std::io::Read;
use std::path::Path;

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

impl<'a> Table<'a> {
    pub fn open(mut text: Text<'a>, questions: &Path, args: &TableArgs) -> Result<Self> {
        let template = read_template(questions).with_context(|| format!("--questions {}", questions.display()))?;
        let trial = request(&template, Value::Null);
        let wanted = Wanted::new(args, &super::rows::question_names(&trial).collect::<Vec<_>>())?;
        ensure!(text.peek()? != Some(b'{'), "line 1 begins as JSON does, but --questions is for CSV");
        let (header_line, Reading { delimiter, is_spaced, cells, .. }, is_certain) =
            header::find(&mut text, args, &wanted)?;
        let place = || {
            ensure!(cells.flaw.is_none(), "its cells cannot be told apart. {QUOTING}");
            let names = decode(&text, cells.cells).map_err(anyhow::Error::msg)?;
            wanted.place(names.iter().map(|name| name.trim().into()).collect())
        };
        let columns = place().with_context(|| format!("line {header_line}, the header"))?;
        Ok(Table {
            text,
            splitter: Splitter::new(delimiter, is_spaced),
            header_line,
            is_in_doubt: !is_certain,
            columns,
            template,
        })
    }

    pub fn require_labels(&self) -> Result<()> {
        let (line, Columns { names, labels, .. }) = (self.header_line, &self.columns);
        ensure!(!labels.is_empty(), "line {line}: none of {names:?} is named after a question. Give --label-column");
        Ok(())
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
