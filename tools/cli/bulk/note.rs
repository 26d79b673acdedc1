//! `FILE.resume`, which says what the lines of an output are answers to.

use super::lines::Extras;
use super::source::Survey;
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::output::Kind;
use hunch_runtime::Precision;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

const FORMAT: &str = "hunch-ask";
/// The version of the output's lines. `migrate` describes those of version 1.
const VERSION: u32 = 2;
const NOTE: Kind = Kind { name: "note of `hunch ask`", recognizes: |path| Note::read(path).is_ok() };
const START_OVER: &str = "Give another --out, or delete that file to start again";

#[derive(Serialize, Deserialize)]
pub struct Note {
    format: String,
    version: u32,
    input_sha256: String,
    requests_sha256: String,
    #[serde(default)]
    extras: Extras,
    settings: Map<String, Value>,
}

impl Note {
    /// `settings` is all that shapes an answer.
    pub fn new(survey: &Survey, extras: Extras, settings: Map<String, Value>) -> Note {
        let Survey { input_sha256, requests_sha256, .. } = survey.clone();
        Note { format: FORMAT.into(), version: VERSION, input_sha256, requests_sha256, extras, settings }
    }

    /// Reads a note. `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Note>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let is_known = |note: &Note| note.format == FORMAT && (1..=VERSION).contains(&note.version);
        let note = serde_json::from_slice(&bytes).ok().filter(is_known);
        note.map(Some)
            .with_context(|| format!("{} is not a note that this hunch wrote. Give another --out", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        NOTE.write(path, &hunch_checkpoint::writer::file(&serde_json::to_value(self)?))
    }

    pub fn precision(&self) -> Option<Precision> {
        Precision::spelled(self.settings.get("precision")?.as_str()?)
    }

    pub fn is_outdated(&self) -> bool {
        self.version < VERSION
    }

    /// Fails unless the output called `name` answers the rows of `survey`, with these `extras`.
    pub fn check_rows(&self, name: &str, survey: &Survey, extras: Extras) -> Result<()> {
        ensure!(self.input_sha256 == survey.input_sha256, "{name} holds answers to another input. {START_OVER}");
        ensure!(
            self.requests_sha256 == survey.requests_sha256,
            "{name} holds answers to other questions or columns of this input. {START_OVER}"
        );
        ensure!(self.extras == extras, "{name} was begun with another --keep-columns or --review-below. {START_OVER}");
        Ok(())
    }

    /// Fails if the run that `now` describes would answer otherwise than the one that began the output called `name`.
    ///
    /// The context decides which rows are refused and changes no answer, so it may differ if those are retried.
    pub fn check_settings(&self, name: &str, now: &Note, is_retried: bool) -> Result<()> {
        // An earlier release's kernels sum in another order. Its trial is needed only if no hash vouches for the weights.
        let has_hashes = self.settings.get("sha256").and_then(Value::as_object).is_some_and(|files| !files.is_empty());
        let is_compared = |key: &str| !(key == "trial_answer" && self.is_outdated() && has_hashes);
        let changes = self.settings.iter().filter(|(key, was)| is_compared(key) && now.settings.get(*key) != Some(was));
        let changed = changes.min_by_key(|(key, _)| *key == "max_context");
        let Some((key, was)) = changed else { return Ok(()) };
        let cause = match key.as_str() {
            "max_context" if is_retried => return Ok(()),
            "max_context" => bail!(
                "{name} was begun with max_context {was}, and this run has {}. \
                 Give --retry-errors, to answer the rows that failed again",
                now.settings[key]
            ),
            "sha256" => "other model files, or another --verify".into(),
            "trial_answer" => "weights or kernels that answer differently".into(),
            _ => format!("{key} {was}, and this run has {}", now.settings.get(key).unwrap_or(&Value::Null)),
        };
        bail!("{name} was begun with {cause}. {START_OVER}")
    }
}
