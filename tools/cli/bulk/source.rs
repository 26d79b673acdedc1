//! The rows to answer. A file is read through once beforehand, so that what would stop the run stops it at the start.

use super::ids::Ids;
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::output::{folder_of, is_same_file};
use hunch_checkpoint::sha256::Hasher;
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::MAX_QUESTIONS;
use hunch_eval::input::TableOptions;
use hunch_eval::input::rows::{Fault, Row, Rows, Shape, hint, questions};
use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Which row an answer is for.
pub struct Place {
    /// The row's place among the rows, from 1.
    pub number: u64,
    pub line: usize,
    /// The row's own id, or else its number.
    pub id: Value,
    /// Whether the row is a request and nothing more, not even an id.
    pub is_bare: bool,
    /// The names and cells of the columns that stand beside its answers.
    pub kept: Vec<(String, Value)>,
}

#[derive(Clone, Default)]
pub struct Survey {
    pub rows: u64,
    /// The hash of the file's bytes.
    pub input_sha256: String,
    /// The hash of the ids and requests made of them, which the questions and the flags also shape.
    pub requests_sha256: String,
    /// The questions in the order met, up to one more than a request may have.
    pub questions: Vec<Asked>,
}

#[derive(Clone)]
pub struct Asked {
    pub name: String,
    /// Whether in some row the question of this name is a score.
    pub is_score: bool,
}

pub struct Source {
    pub name: String,
    pub is_typed: bool,
    /// What reading it through found; `None` for what can be read only once.
    pub survey: Option<Survey>,
    rows: Rows<'static>,
    next: Option<Row>,
    rows_read: u64,
    /// The place and the name of each column that stands beside the answers.
    kept: Vec<(usize, String)>,
    ids: Ids,
    /// The file, if an output relies on its survey.
    surveyed: Option<Surveyed>,
    /// Rows up to this number are passed over, but for those in `retried`, which is in order.
    done_rows: u64,
    retried: Vec<u64>,
}

struct Surveyed {
    file: File,
    /// Where the rows begin in it.
    start: u64,
    /// How it stood before the survey.
    stamp: (u64, SystemTime),
    table: TableOptions,
}

/// The columns of a table, each under a name of its own. The id is left out, unless it has a name other than `id`.
fn kept_columns(rows: &Rows) -> Vec<(usize, String)> {
    let Some(table) = rows.table() else { return Vec::new() };
    let mut taken = HashSet::new();
    let mut kept = Vec::new();
    for (at, name) in table.names().iter().enumerate() {
        if table.id_column() == Some(at) && ["", "id"].contains(&&*name.to_lowercase()) {
            continue;
        }
        let mut name = if name.is_empty() { format!("column {}", at + 1) } else { name.clone() };
        while !taken.insert(name.to_lowercase()) {
            name += &format!(" ({})", at + 1);
        }
        kept.push((at, name));
    }
    kept
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    file.metadata().and_then(|data| Ok((data.len(), data.modified()?)))
}

/// Refuses to write into `input`, which is called `name`: the answers would be read back without end.
fn keep_apart(name: &str, input: &Metadata, out: Option<&Path>) -> Result<()> {
    let of_stream = |stream: BorrowedFd| File::from(stream.try_clone_to_owned().ok()?).metadata().ok();
    let outputs = [
        ("--out", out.and_then(|out| out.metadata().ok())),
        ("standard output", of_stream(io::stdout().as_fd())),
        ("standard error", of_stream(io::stderr().as_fd())),
    ];
    for (output, found) in outputs {
        let is_input = input.is_file() && found.is_some_and(|found| is_same_file(&found, input));
        ensure!(!is_input, "{output} is the same file as {name}, which is being read. Write to another file");
    }
    Ok(())
}

impl Source {
    /// Opens the rows. With `out` there is always a survey, for which a pipe is first copied to a nameless file there.
    pub fn open(path: Option<PathBuf>, table: &TableOptions, out: Option<&Path>, keep_columns: bool) -> Result<Source> {
        let table = &path.as_ref().map_or_else(|| table.clone(), |path| table.for_file(path));
        let (name, mut file) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
                (path.display().to_string(), file)
            }
            None => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned()?.into()),
        };
        keep_apart(&name, &file.metadata()?, out)?;
        if let Some(questions) = table.questions.as_ref().and_then(|path| path.metadata().ok()) {
            keep_apart("--questions", &questions, out)?;
        }
        let is_typed = file.is_terminal();
        let cannot_read = || format!("cannot read {name}");
        if is_typed {
            eprintln!("reading requests from the terminal; end with Ctrl-D");
        }
        if let Some(folder) = out.filter(|_| !file.metadata().is_ok_and(|data| data.is_file())).map(folder_of) {
            let mut copy = || -> io::Result<File> {
                let mut copy = tempfile::tempfile_in(folder)?;
                io::copy(&mut file, &mut copy)?;
                copy.rewind().map(|()| copy)
            };
            file = copy().with_context(|| format!("cannot copy {name} to {}", folder.display()))?;
        }
        let mut survey = None;
        let mut surveyed = None;
        if file.metadata()?.is_file() {
            let start = file.stream_position()?;
            surveyed =
                out.and(Some(Surveyed { file: file.try_clone()?, start, stamp: stamp(&file)?, table: table.clone() }));
            survey = Some(Survey::of(&name, &file, table).with_context(cannot_read)?);
        }
        let file = BufReader::new(file);
        let rows = if survey.is_some() { Rows::open(file, table) } else { Rows::stream(file, table) };
        let mut rows = rows.with_context(cannot_read)?;
        rows.explain(&name);
        let first = rows.read().with_context(cannot_read)?.with_context(|| format!("{name} holds no request"))?;
        if let Err(Fault::Json(error)) = &first.content {
            bail!("{name} does not begin with a request in JSON: {error}{}", hint(error));
        }
        let kept = if keep_columns { kept_columns(&rows) } else { Vec::new() };
        Ok(Source {
            name,
            is_typed,
            survey,
            rows,
            next: Some(first),
            rows_read: 0,
            kept,
            ids: Ids::default(),
            surveyed,
            done_rows: 0,
            retried: Vec::new(),
        })
    }

    /// The names of the columns that stand beside the answers.
    pub fn kept_names(&self) -> Vec<String> {
        self.kept.iter().map(|(_, name)| name.clone()).collect()
    }

    /// Has the rows of these numbers, which have been taken, come again before the rest.
    pub fn put_back(&mut self, numbers: Vec<u64>) -> Result<()> {
        let Surveyed { file, start, table, .. } = self.surveyed.as_mut().expect("an output has a surveyed file");
        file.seek(io::SeekFrom::Start(*start))?;
        self.rows = Rows::open(BufReader::new(file.try_clone()?), table)?;
        self.next = None;
        self.done_rows = std::mem::take(&mut self.rows_read);
        self.retried = numbers;
        Ok(())
    }

    /// The next row's place, without taking the row.
    pub fn peek(&mut self) -> Result<Option<Place>> {
        while self.next.is_none() {
            let row = self.rows.read();
            if let Some(surveyed) = &self.surveyed {
                ensure!(stamp(&surveyed.file)? == surveyed.stamp, "{} changed while it was being read", self.name);
            }
            let Some(row) = row.with_context(|| format!("cannot read {}", self.name))? else { break };
            let number = self.rows_read + 1;
            if number > self.done_rows || self.retried.binary_search(&number).is_ok() {
                self.next = Some(row);
            } else {
                self.rows_read = number;
            }
        }
        Ok(self.next.as_ref().map(|row| {
            let number = self.rows_read + 1;
            let id = row.id.clone().unwrap_or_else(|| Value::Number(number.to_string()));
            let kept = self.kept.iter().filter_map(|(at, name)| Some((name.clone(), row.cells.get(*at)?.clone())));
            let is_bare = row.shape == Shape::Request && row.id.is_none();
            Place { number, line: row.line, id, is_bare, kept: kept.collect() }
        }))
    }

    pub fn read(&mut self) -> Result<Option<(Place, Result<Value, Refusal>)>> {
        let Some((place, row)) = self.peek()?.zip(self.next.take()) else { return Ok(None) };
        self.rows_read += 1;
        // A survey has already warned of them.
        if self.survey.is_none() {
            self.ids.note(&self.name, row.line, row.id.as_ref());
        }
        if row.content.as_ref().is_ok_and(|content| content.is_blank) {
            return Ok(Some((place, Err(Refusal::usage(400, "Every column that the model reads is blank.")))));
        }
        let mut body = row.content.map(|content| content.body).map_err(Refusal::from);
        if let (Shape::Request, Some(_), Ok(body)) = (row.shape, row.id, &mut body) {
            // It goes to the answer's line, so it is no ignored field.
            body.take("id");
        }
        Ok(Some((place, body)))
    }
}

impl Survey {
    fn note(&mut self, name: &str, is_score: bool) {
        if let Some(known) = self.questions.iter_mut().find(|known| known.name == name) {
            known.is_score |= is_score;
        } else if self.questions.len() <= MAX_QUESTIONS {
            self.questions.push(Asked { name: name.into(), is_score });
        }
    }

    /// Leaves the file, which is called `name`, where it was.
    fn of(name: &str, mut file: &File, table: &TableOptions) -> Result<Survey> {
        let start = io::SeekFrom::Start(file.stream_position()?);
        let mut survey = Survey::default();
        let mut input = Hasher::default();
        let mut requests = Hasher::default();
        let mut rows = Rows::open(BufReader::new(file), table)?;
        let mut ids = Ids::default();
        while let Some(Row { line, id, content, .. }) = rows.read()? {
            ids.note(name, line, id.as_ref());
            survey.rows += 1;
            let body = content.map(|content| content.body).unwrap_or_default();
            requests.update(format!("{} {body}\n", id.unwrap_or_default()).as_bytes());
            for (name, question) in questions(&body) {
                survey.note(name, question.get("type").and_then(Value::as_str) == Some("score"));
            }
        }
        file.seek(start)?;
        let mut piece = vec![0; 64 << 10];
        while let bytes @ 1.. = file.read(&mut piece)? {
            input.update(&piece[..bytes]);
        }
        file.seek(start)?;
        Ok(Survey { input_sha256: input.finish(), requests_sha256: requests.finish(), ..survey })
    }
}
