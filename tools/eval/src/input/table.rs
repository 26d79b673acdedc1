//! A table in any format and a file of questions, as rows: a request for each line below the header.

use super::columns::{Columns, Wanted};
use super::grid::{Grid, Header, Line, text_of};
use super::options::TableOptions;
use super::row::{Content, Fault, Row, Shape};
use super::template::Template;
use anyhow::{Context, Result, bail};
use hunch_core::json::Value;
use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

const MAX_LISTED: usize = 100;

pub struct Table<'a> {
    grid: Box<dyn Grid + 'a>,
    header_line: Option<usize>,
    /// Nothing but its place says that the header is one, until the first row fits it.
    is_in_doubt: bool,
    columns: Columns,
    template: Template,
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

impl<'a> Table<'a> {
    /// `open_grid` is told what the flags and the questions say of the columns, by which it can find a header.
    pub fn open<G: Grid + 'a>(
        questions: &Path,
        options: &TableOptions,
        open_grid: impl FnOnce(&Wanted) -> Result<(Header, G)>,
    ) -> Result<Self> {
        let template = Template::read(questions, options.image_column.len())
            .with_context(|| format!("--questions {}", questions.display()))?;
        let names = template.question_names();
        let wanted = Wanted::new(options, &Vec::from_iter(names.iter().map(String::as_str)))?;
        let (header, grid) = open_grid(&wanted)?;
        let columns = wanted.place(header.names.iter().map(|name| name.trim().into()).collect());
        let columns = match header.line {
            Some(line) => columns.with_context(|| format!("line {line}, the header"))?,
            None => columns?,
        };
        Ok(Table { grid: Box::new(grid), header_line: header.line, is_in_doubt: !header.is_certain, columns, template })
    }

    /// The columns' names, of which some may be empty.
    pub fn names(&self) -> &[String] {
        &self.columns.names
    }

    /// The place of the column that names the rows.
    pub fn id_column(&self) -> Option<usize> {
        self.columns.id
    }

    /// A column of labels that is not known for one would be read by the model.
    pub fn require_labels(&self) -> Result<()> {
        let Columns { names, lacking_labels, .. } = &self.columns;
        let Some(first) = lacking_labels.first() else { return Ok(()) };
        bail!(
            "{}no column holds the labels of {lacking_labels:?}; the columns are {}. \
             Give --label-column {first}=COLUMN, or --unlabelled {first} if it has none",
            self.header_line.map(|line| format!("line {line}: ")).unwrap_or_default(),
            listed(names.iter())
        )
    }

    /// An error means that the rest cannot be read.
    pub fn read(&mut self) -> Result<Option<Row>> {
        while let Some(Line { number, cells }) = self.grid.read()? {
            let row = match cells {
                // An empty line of a spreadsheet is no row, but an object of JSON always is one.
                Ok(cells) if self.header_line.is_some() && cells.iter().all(|cell| is_blank(&text_of(cell))) => {
                    continue;
                }
                Ok(cells) => self.row(number, cells),
                Err(fault) => Row { line: number, shape: Shape::Table, id: None, content: Err(fault), cells: vec![] },
            };
            if std::mem::take(&mut self.is_in_doubt)
                && let (Some(header), Err(Fault::Other(cause))) = (self.header_line, &row.content)
            {
                bail!("line {number}: {cause}. If line {header} is not the header, give --header-line");
            }
            return Ok(Some(row));
        }
        Ok(None)
    }

    fn row(&self, line: usize, mut cells: Vec<Value>) -> Row {
        let texts: Vec<Cow<str>> = cells.iter().map(text_of).collect();
        let width = self.check_width(&texts);
        let is_in_place = width.is_ok();
        // In a row of the wrong width, only the first cell is surely in its place.
        let id = self.columns.id.filter(|&at| at == 0 || is_in_place).and_then(|at| texts.get(at));
        let id = id.filter(|id| !is_blank(id)).map(|id| id.trim().into());
        let content = width.and_then(|()| self.content(&texts)).map_err(Fault::Other);
        cells.resize(if is_in_place { self.columns.names.len() } else { 0 }, Value::Null);
        Row { line, shape: Shape::Table, id, content, cells }
    }

    fn check_width(&self, texts: &[Cow<str>]) -> Result<(), String> {
        let Some((delimiter, line)) = self.grid.delimiter().zip(self.header_line) else { return Ok(()) };
        let names = &self.columns.names;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let cells = texts.len();
        let width = names.len();
        if cells < named || texts.iter().skip(width).any(|text| !is_blank(text)) {
            return Err(format!(
                "{delimiter:?} splits it into {cells}, but the header at line {line} has {width} cells"
            ));
        }
        Ok(())
    }

    fn content(&self, texts: &[Cow<str>]) -> Result<Content, String> {
        let Columns { names, id, set, group, labels, state, images, needs_names, .. } = &self.columns;
        let pairs = || names.iter().zip(texts);
        if pairs().all(|(name, text)| name == text.trim_start_matches('\u{feff}').trim()) && names.len() > 1 {
            return Err("it repeats the header".into());
        }
        // Beside a column of ids, the unnamed first one that pandas and R write only numbers the rows.
        let is_index = |at: usize, text: &str| at == 0 && (*id == Some(0) || text.trim().parse::<u64>().is_ok());
        for (at, (name, text)) in pairs().enumerate() {
            if *needs_names && name.is_empty() && !is_blank(text) && !is_index(at, text) {
                return Err(format!("cell {} is under no name. Name its column, or give --state-column", at + 1));
            }
        }
        let filled = |at: usize| texts.get(at).map(|text| text.trim()).filter(|text| !text.is_empty());
        // An unnamed first column may be no more than a margin.
        if id.is_some_and(|at| filled(at).is_none() && !names[at].is_empty()) {
            return Err("its id is blank".into());
        }
        let is_blank = state.iter().chain(images.iter().map(|(_, at)| at)).all(|&at| filled(at).is_none());
        let text = |at: usize| Value::from(texts.get(at).map_or("", |text| text));
        let state = match state[..] {
            [] => "".into(),
            [only] => text(only),
            _ => Value::Object(state.iter().map(|&at| (names[at].clone(), text(at))).collect()),
        };
        let expected =
            labels.iter().map(|(question, at)| (question.clone(), filled(*at).map_or(Value::Null, Value::from)));
        let mut about = vec![("expected".into(), Value::Object(expected.collect()))];
        for (key, column) in [("set", set), ("group", group)] {
            about.extend(column.and_then(filled).map(|cell| (key.into(), cell.into())));
        }
        about.extend(images.iter().map(|(name, at)| (name.clone(), filled(*at).map_or(Value::Null, Value::from))));
        Ok(Content { body: self.template.request(state), about: Value::Object(about), is_blank })
    }
}

/// How the table was understood, for the user to check.
impl std::fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Columns { names, state, images, id, .. } = &self.columns;
        let images: Vec<usize> = images.iter().map(|(_, at)| *at).collect();
        let read: HashSet<usize> = state.iter().chain(&images).copied().collect();
        let unread: Vec<usize> = (0..names.len()).filter(|at| !names[*at].is_empty() && !read.contains(at)).collect();
        let [read, others] = [state, &unread].map(|columns| listed(columns.iter().map(|&at| &names[at])));
        if let Some(line) = self.header_line {
            write!(f, "the header is line {line}; ")?;
        }
        if id.is_some_and(|at| names[at].is_empty()) {
            write!(f, "the unnamed first column is the id; ")?;
        }
        write!(f, "the model reads {read}")?;
        if !images.is_empty() {
            write!(f, ", the images that {} name", listed(images.iter().map(|&at| &names[at])))?;
        }
        if unread.is_empty() { Ok(()) } else { write!(f, " and not {others}") }
    }
}

/// Columns' names for a message, which a very wide table must not flood.
fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(MAX_LISTED);
    let shown: Vec<_> = names.take(MAX_LISTED).collect();
    if more == 0 { format!("{shown:?}") } else { format!("{shown:?} and {more} more") }
}
