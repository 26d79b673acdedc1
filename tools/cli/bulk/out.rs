//! The file of `--out`, which a later run can continue.
//!
//! Its own lines say how far it got. `FILE.resume`, written once before the first of them, says what they are answers
//! to. A lock keeps other runs out, and ends with the process however that ends.

use super::answerer::Answerer;
use super::lines::{Extras, Format, is_begun};
use super::migrate;
use super::note::Note;
use super::rewrite::Rewrite;
use super::source::{Place, Source, Survey};
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::output::Draft;
use hunch_core::json::Value;
use hunch_eval::receipt::Weights;
use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The most work that a power cut undoes.
const SYNC_PERIOD: Duration = Duration::from_secs(5);
/// The remedy for a file that may be the user's own, which no message must advise deleting.
const ELSEWHERE: &str = "Give another --out";

#[derive(Default)]
pub struct Tally {
    pub rows: u64,
    /// The numbers of the rows that have an error line.
    pub refused: Vec<u64>,
    pub first_refusal: Option<String>,
}

impl Tally {
    pub fn count(&mut self, place: &Place, refusal: Option<String>) {
        self.rows += 1;
        if let Some(cause) = refusal {
            self.refused.push(place.number);
            self.first_refusal.get_or_insert_with(|| format!("line {}{cause}", place.line));
        }
    }
}

pub struct Out {
    pub name: String,
    path: PathBuf,
    file: File,
    note_path: PathBuf,
    survey: Survey,
    extras: Extras,
    retry_errors: bool,
    /// The copy in which error lines are being replaced, and the number of the last such row.
    rewrite: Option<(Rewrite, u64)>,
    /// The note of the run that wrote what the file holds, if it holds anything.
    pub earlier: Option<Note>,
    /// Whether its lines are to be rewritten, which must wait for the model.
    needs_migration: bool,
    /// The bytes up to the end of the last whole line.
    whole_bytes: u64,
    synced: Instant,
}

impl Out {
    /// Changes nothing that exists.
    pub fn open(path: &Path, survey: Survey, extras: Extras, retry_errors: bool) -> Result<Out> {
        let name = path.display().to_string();
        ensure!(fs::metadata(path).map_or(true, |data| data.is_file()), "--out {name} is not a plain file");
        let note_path = path.with_added_extension("resume");
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot open {name}"))?;
        lock(&file, &name)?;
        let note = Note::read(&note_path)?;
        let mut earlier = None;
        if file.metadata()?.len() > 0 {
            let note = note.with_context(|| {
                format!("{name} exists, and has no {} to show that a run wrote it. {ELSEWHERE}", note_path.display())
            })?;
            note.check_rows(&name, &survey, extras)?;
            earlier = Some(note);
        }
        Ok(Out {
            name,
            path: path.into(),
            file,
            note_path,
            survey,
            extras,
            retry_errors,
            rewrite: None,
            earlier,
            needs_migration: false,
            whole_bytes: 0,
            synced: Instant::now(),
        })
    }

    /// Takes from `source` the rows that have a whole line, unless the lines are to be migrated.
    pub fn skip_answered(&mut self, format: &Format, source: &mut Source, tally: &mut Tally) -> Result<()> {
        let header = format.header();
        if self.earlier.as_ref().is_some_and(Note::is_outdated) {
            // A run may have been killed between its migration and its new note.
            let (first_line, _) = format.read_line(&mut BufReader::new(&self.file))?;
            self.needs_migration = first_line != header.as_bytes();
        }
        if !self.needs_migration {
            self.whole_bytes = self.read_lines(format, &header, source, |line, place, _| {
                let is_refusal = format.is_refusal(line);
                Ok(is_refusal.map(|is_refusal| tally.count(place, is_refusal.then(String::new))))
            })?;
        }
        Ok(())
    }

    /// Gives `take` each whole line with its row, and returns their bytes. It gives `None` for a line that no run wrote.
    fn read_lines(
        &self,
        format: &Format,
        header: &str,
        source: &mut Source,
        mut take: impl FnMut(&[u8], &Place, &Value) -> Result<Option<()>>,
    ) -> Result<u64> {
        let mut file = BufReader::new(&self.file);
        file.rewind()?;
        let mut whole_bytes = 0;
        if !header.is_empty() {
            let (line, is_whole) = format.read_line(&mut file)?;
            ensure!(is_begun(&line, header), "{} has a header that no run wrote. {ELSEWHERE}", self.name);
            whole_bytes = if is_whole { line.len() as u64 } else { 0 };
        }
        for number in 1u64.. {
            if file.fill_buf()?.is_empty() {
                break;
            }
            let altered = || format!("row {number} of {} is not as a run wrote it. {ELSEWHERE}", self.name);
            let (line, is_whole) = format.read_line(&mut file)?;
            source.peek()?.filter(|place| is_begun(&line, &format.opening(place))).with_context(altered)?;
            if is_whole && let Some((place, request)) = source.read()? {
                take(&line, &place, &request.unwrap_or_default())?.with_context(altered)?;
                whole_bytes += line.len() as u64;
            }
        }
        Ok(whole_bytes)
    }

    /// Refuses an answerer that would answer otherwise than the earlier run's. Only then does it change the file: it drops
    /// a torn last line, or migrates the lines and takes their rows from `source`. Rows to retry are put back there.
    pub fn begin(
        &mut self,
        answerer: &Answerer,
        format: &Format,
        source: &mut Source,
        tally: &mut Tally,
    ) -> Result<()> {
        let note = Note::new(&self.survey, self.extras, answerer.settings()?);
        if let Some(earlier) = &self.earlier {
            earlier.check_settings(&self.name, &note, self.retry_errors)?;
        }
        if self.needs_migration {
            self.migrate(format, source, answerer.weights(), tally)?;
        }
        if self.retry_errors || self.earlier.as_ref().is_none_or(Note::is_outdated) {
            note.write(&self.note_path)?;
        }
        self.file.set_len(self.whole_bytes).with_context(|| format!("cannot write {}", self.name))?;
        if let Some(&last) = tally.refused.last().filter(|_| self.retry_errors) {
            self.rewrite = Some((Rewrite::begin(self.draft()?, &self.file, format)?, last));
            let Tally { rows, refused, .. } = std::mem::take(tally);
            eprintln!("{}: answering again the {} rows that failed", self.name, refused.len());
            tally.rows = rows - refused.len() as u64;
            source.put_back(refused)?;
        }
        if self.whole_bytes == 0 { self.append(format.header().as_bytes()) } else { Ok(()) }
    }

    /// The next version of the file, locked as this one is.
    fn draft(&self) -> Result<Draft> {
        let draft = Draft::of(&self.path)?;
        lock(draft.file(), &self.name).map(|()| draft)
    }

    fn migrate(&mut self, format: &Format, source: &mut Source, weights: Weights, tally: &mut Tally) -> Result<()> {
        let mut draft = self.draft()?;
        draft.append(format.header().as_bytes())?;
        self.read_lines(migrate::framing(format), &migrate::header(format), source, |earlier, place, request| {
            let Some(line) = migrate::line(format, earlier, place, request, weights) else { return Ok(None) };
            tally.count(place, (format.is_refusal(&line) == Some(true)).then(String::new));
            draft.append(&line).map(Some)
        })?;
        self.file = draft.replace()?;
        self.whole_bytes = self.file.metadata()?.len();
        eprintln!("{}: the {} rows of an earlier release are rewritten in this one's layout", self.name, tally.rows);
        Ok(())
    }

    /// Writes the line of the row of that number: in place of its error line, or else at the end.
    pub fn write(&mut self, format: &Format, row: u64, line: &[u8]) -> Result<()> {
        // If this fails the copy is dropped, and the file stays as it was.
        let Some((mut rewrite, last)) = self.rewrite.take() else { return self.append(line) };
        rewrite.replace(format, row, line).with_context(|| format!("cannot write {}", self.name))?;
        self.rewrite = Some((rewrite, last));
        if row == last { self.close() } else { Ok(()) }
    }

    /// Puts any copy in place, and all that was written on the disk.
    pub fn close(&mut self) -> Result<()> {
        if let Some((rewrite, _)) = self.rewrite.take() {
            self.file = rewrite.finish().with_context(|| format!("cannot write {}", self.name))?;
        }
        self.sync()
    }

    fn append(&mut self, line: &[u8]) -> Result<()> {
        self.file.write_all(line).with_context(|| format!("cannot write {}", self.name))?;
        if self.synced.elapsed() > SYNC_PERIOD { self.sync() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        self.file.sync_data().with_context(|| format!("cannot write {}", self.name))
    }
}

fn lock(file: &File, name: &str) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is writing {name}"),
        locked => locked.with_context(|| format!("cannot lock {name}")),
    }
}
