//! The file of `--out`, which a later run can continue.
//!
//! Its own lines say how far it got. `FILE.resume`, written once before the first of them, says what they are answers
//! to. A lock keeps other runs out, and ends with the process however that ends.

use super::lines::Format;
use super::source::{Source, Survey, folder_of};
use crate::engine::Engine;
use anyhow::{Context, Result, bail, ensure};
use hunch_core::request::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FORMAT: &str = "hunch-ask";
const VERSION: u32 = 1;
/// The most work that a power cut undoes.
const SYNC_PERIOD: Duration = Duration::from_secs(5);
const START_OVER: &str = "Give another --out, or delete that file to start again";
/// The fields of `/v1/info` that shape an answer.
const SETTINGS: [&str; 12] = [
    "model",
    "revision",
    "sha256",
    "family",
    "attention_mode",
    "noul_floor",
    "confidence",
    "precision",
    "way",
    "requantize",
    "temperatures",
    "special_tokens",
];
/// Its answer tells apart weights that have no hashes, and kernels that round differently.
const TRIAL: &str =
    r#"{"state": "Rain.", "questions": {"q": {"type": "choice", "criteria": {"wet": null, "dry": null}}}}"#;

#[derive(Serialize, Deserialize)]
struct Note {
    format: String,
    version: u32,
    input_sha256: String,
    requests_sha256: String,
    settings: Map<String, Value>,
}

#[derive(Default)]
pub struct Tally {
    pub rows: u64,
    pub refused: u64,
    pub first_refusal: Option<String>,
}

impl Tally {
    pub fn count(&mut self, line: usize, refusal: Option<String>) {
        self.rows += 1;
        if let Some(cause) = refusal {
            self.refused += 1;
            self.first_refusal.get_or_insert_with(|| format!("line {line}{cause}"));
        }
    }
}

pub struct Out {
    pub name: String,
    file: File,
    note_path: PathBuf,
    survey: Survey,
    /// Those of the run that wrote what the file holds, if it holds anything.
    earlier_settings: Option<Map<String, Value>>,
    /// Up to the end of the last whole line.
    whole_bytes: u64,
    synced: Instant,
}

fn read_note(path: &Path) -> Result<Option<Note>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let note =
        serde_json::from_slice(&bytes).ok().filter(|note: &Note| note.format == FORMAT && note.version == VERSION);
    note.map(Some).with_context(|| format!("{} is not a note that this hunch wrote. {START_OVER}", path.display()))
}

fn settings(engine: &Engine) -> Result<Map<String, Value>> {
    let info = serde_json::to_value(engine.info())?;
    let mut settings: Map<_, _> = SETTINGS.into_iter().map(|key| (key.into(), info[key].clone())).collect();
    settings.insert("max_context".into(), json!(engine.limits().per_question_context));
    let request = Request::parse(TRIAL.as_bytes(), "")?;
    let body = engine.prepare(&request).and_then(|prompt| engine.answer(&request, &prompt));
    let trial = body.ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok()).unwrap_or_default();
    settings.insert("trial_answer".into(), trial["answers"]["q"]["probabilities"].clone());
    Ok(settings)
}

impl Out {
    /// Changes nothing that exists.
    pub fn open(path: &Path, survey: Survey) -> Result<Out> {
        let (name, note_path) = (path.display().to_string(), path.with_added_extension("resume"));
        ensure!(fs::metadata(path).map_or(true, |data| data.is_file()), "--out {name} is not a plain file");
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot open {name}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another run is writing {name}"),
            locked => locked.with_context(|| format!("cannot lock {name}"))?,
        }
        let (note, mut earlier_settings) = (read_note(&note_path)?, None);
        if file.metadata()?.len() > 0 {
            let note = note.with_context(|| {
                format!("{name} exists, and has no {} to show that a run wrote it. {START_OVER}", note_path.display())
            })?;
            ensure!(note.input_sha256 == survey.input_sha256, "{name} holds answers to another input. {START_OVER}");
            ensure!(
                note.requests_sha256 == survey.requests_sha256,
                "{name} holds answers to other questions or columns of this input. {START_OVER}"
            );
            earlier_settings = Some(note.settings);
        }
        Ok(Out { name, file, note_path, survey, earlier_settings, whole_bytes: 0, synced: Instant::now() })
    }

    /// Takes from `source` the rows that have a whole line, and checks that each line is its row's.
    pub fn skip_answered(&mut self, format: &Format, source: &mut Source) -> Result<Tally> {
        let (mut tally, mut file, header) = (Tally::default(), BufReader::new(&self.file), format.header());
        let is_begun =
            |line: &[u8], opening: &str| line.iter().zip(opening.as_bytes()).all(|(one, other)| one == other);
        if !header.is_empty() {
            let (line, is_whole) = format.read_line(&mut file)?;
            ensure!(is_begun(&line, &header), "{} has a header that no run wrote. {START_OVER}", self.name);
            self.whole_bytes = if is_whole { line.len() as u64 } else { 0 };
        }
        while !file.fill_buf()?.is_empty() {
            let number = tally.rows + 1;
            let altered = || format!("row {number} of {} is not as a run wrote it. {START_OVER}", self.name);
            let (line, is_whole) = format.read_line(&mut file)?;
            let place = source.peek()?.filter(|place| is_begun(&line, &format.opening(place))).with_context(altered)?;
            if is_whole {
                tally.count(place.line, format.is_refusal(&line).with_context(altered)?.then(String::new));
                self.whole_bytes += line.len() as u64;
                source.read()?;
            }
        }
        Ok(tally)
    }

    /// Refuses an engine that would answer otherwise than the earlier run's. Only then does it drop a torn last line.
    pub fn begin(&mut self, engine: &Engine, format: &Format) -> Result<()> {
        let (name, settings) = (&self.name, settings(engine)?);
        let Some(earlier) = &self.earlier_settings else {
            self.write_note(settings).with_context(|| format!("cannot write {}", self.note_path.display()))?;
            return self.append(format.header().as_bytes());
        };
        if let Some((key, was)) = earlier.iter().find(|(key, was)| settings.get(*key) != Some(was)) {
            let now = settings.get(key).unwrap_or(&Value::Null);
            let cause = match key.as_str() {
                "sha256" => "other model files, or another --verify".into(),
                "trial_answer" => "weights or kernels that answer differently".into(),
                _ => format!("{key} {was}, and this run has {now}"),
            };
            bail!("{name} was begun with {cause}. {START_OVER}");
        }
        self.file.set_len(self.whole_bytes).with_context(|| format!("cannot write {name}"))?;
        if self.whole_bytes == 0 { self.append(format.header().as_bytes()) } else { Ok(()) }
    }

    fn write_note(&self, settings: Map<String, Value>) -> Result<()> {
        let Survey { input_sha256, requests_sha256, .. } = self.survey.clone();
        let note = Note { format: FORMAT.into(), version: VERSION, input_sha256, requests_sha256, settings };
        let folder = folder_of(&self.note_path);
        let mut partial =
            tempfile::Builder::new().permissions(self.file.metadata()?.permissions()).tempfile_in(folder)?;
        writeln!(partial, "{:#}", serde_json::to_value(note)?)?;
        partial.as_file().sync_all()?;
        partial.persist(&self.note_path)?;
        Ok(File::open(folder)?.sync_all()?)
    }

    pub fn append(&mut self, line: &[u8]) -> Result<()> {
        self.file.write_all(line).with_context(|| format!("cannot write {}", self.name))?;
        if self.synced.elapsed() > SYNC_PERIOD { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        self.file.sync_data().with_context(|| format!("cannot write {}", self.name))
    }
}
