//! The rows to answer. A file is read through once beforehand, so that what would stop the run stops it at the start.

use crate::input::TableArgs;
use crate::input::rows::{Fault, Row, Rows, Shape, hint, question_names};
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::sha256::Hasher;
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::MAX_QUESTIONS;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Which row an answer is for.
pub struct Place {
    pub line: usize,
    /// The row's own, or else its number.
    pub id: Value,
    /// It is a request and nothing more.
    pub is_bare: bool,
}

#[derive(Clone, Default)]
pub struct Survey {
    pub rows: u64,
    /// Of the file's bytes.
    pub input_sha256: String,
    /// Of the ids and requests made of them, which the questions and the flags also shape.
    pub requests_sha256: String,
    /// In the order met, up to one more than a request may have.
    pub questions: Vec<String>,
}

pub struct Source {
    pub name: String,
    pub is_typed: bool,
    /// `None` for what can be read only once.
    pub survey: Option<Survey>,
    rows: Rows<'static>,
    next: Option<Row>,
    rows_read: usize,
    /// The file, and how it stood before the survey, if an output relies on that.
    surveyed: Option<(File, (u64, SystemTime))>,
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    file.metadata().and_then(|data| Ok((data.len(), data.modified()?)))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Source {
    /// With `out` there is always a survey, for which a pipe is first copied to a nameless file beside it.
    pub fn open(path: Option<PathBuf>, table: &TableArgs, out: Option<&Path>) -> Result<Source> {
        let (name, mut file) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
                (path.display().to_string(), file)
            }
            None => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned()?.into()),
        };
        let (is_typed, cannot_read) = (file.is_terminal(), || format!("cannot read {name}"));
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
        let (mut survey, mut surveyed) = (None, None);
        if file.metadata()?.is_file() {
            surveyed = out.and(Some((file.try_clone()?, stamp(&file)?)));
            survey = Some(Survey::of(&file, table).with_context(cannot_read)?);
        }
        let mut rows = Rows::open(BufReader::new(file), table).with_context(cannot_read)?;
        rows.explain(&name);
        let first = rows.read().with_context(cannot_read)?.with_context(|| format!("{name} holds no request"))?;
        if let Err(Fault::Json(error)) = &first.content {
            bail!("{name} does not begin with a request in JSON: {error}{}", hint(error));
        }
        Ok(Source { name, is_typed, survey, rows, next: Some(first), rows_read: 0, surveyed })
    }

    /// The next row's place, without taking the row.
    pub fn peek(&mut self) -> Result<Option<Place>> {
        if self.next.is_none() {
            let row = self.rows.read();
            if let Some((file, before)) = &self.surveyed {
                ensure!(stamp(file)? == *before, "{} changed while it was being read", self.name);
            }
            self.next = row.with_context(|| format!("cannot read {}", self.name))?;
        }
        Ok(self.next.as_ref().map(|row| {
            let id = row.id.clone().unwrap_or((self.rows_read + 1).into());
            Place { line: row.line, id, is_bare: row.shape == Shape::Request }
        }))
    }

    pub fn read(&mut self) -> Result<Option<(Place, Result<Value, Refusal>)>> {
        let Some((place, row)) = self.peek()?.zip(self.next.take()) else { return Ok(None) };
        self.rows_read += 1;
        Ok(Some((place, row.content.map(|content| content.body).map_err(Refusal::from))))
    }
}

impl Survey {
    /// Leaves the file where it was.
    fn of(mut file: &File, table: &TableArgs) -> Result<Survey> {
        let start = io::SeekFrom::Start(file.stream_position()?);
        let (mut survey, mut input, mut requests) = (Survey::default(), Hasher::default(), Hasher::default());
        let mut rows = Rows::open(BufReader::new(file), table)?;
        while let Some(Row { id, content, .. }) = rows.read()? {
            survey.rows += 1;
            let body = content.map(|content| content.body).unwrap_or_default();
            requests.update(format!("{} {body}\n", id.unwrap_or_default()).as_bytes());
            for name in question_names(&body) {
                if survey.questions.len() <= MAX_QUESTIONS && !survey.questions.iter().any(|known| known == name) {
                    survey.questions.push(name.into());
                }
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
