//! The record of a run, as docs/benchmark.md describes it. Users keep these: a field never changes its meaning.

use super::ceilings::Ceilings;
use super::metrics::{Quality, quantile};
use super::profile::Profile;
use super::run::Row;
use super::scaling;
use super::sweep::Point;
use super::target::Server;
use super::workload::{File, Kind, Workload};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weights {
    Trained,
    /// Trained, but not to decide.
    Demo,
    Random,
}

#[derive(Serialize)]
pub struct Receipt {
    format: &'static str,
    version: u32,
    date: String,
    commit: Option<String>,
    pub weights: Weights,
    pub notes: Vec<&'static str>,
    server: Value,
    pub workload: Kind,
    files: Vec<File>,
    pub summary: Summary,
    pub sweep: Vec<Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scaling: Vec<scaling::Point>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceilings: Option<Ceilings>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<Profile>,
    items: Vec<Row>,
}

#[derive(Serialize)]
pub struct Summary {
    pub items: usize,
    pub attempted: usize,
    pub valid: usize,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub quality: Option<Quality>,
}

impl Receipt {
    pub fn new(server: &Server, commit: Option<String>, workload: &Workload, mut rows: Vec<Row>) -> Receipt {
        let weights = match (server.synthetic, server.demo) {
            (true, _) => Weights::Random,
            (false, true) => Weights::Demo,
            (false, false) => Weights::Trained,
        };
        if weights == Weights::Random {
            // With no label left, neither this summary nor a later reader can work out an accuracy.
            rows.iter_mut().for_each(|row| row.expected = None);
        }
        let latencies: Vec<f64> = rows.iter().map(|row| row.latency_ms).collect();
        let scored: Vec<_> = rows.iter().filter_map(|row| Some((row.expected?, row.answer.as_ref()))).collect();
        let summary = Summary {
            items: workload.items.len(),
            attempted: rows.len(),
            valid: rows.iter().filter(|row| row.answer.is_some()).count(),
            p50_ms: quantile(&latencies, 0.5),
            p95_ms: quantile(&latencies, 0.95),
            quality: Quality::of(&scored),
        };
        let notes = [
            (weights == Weights::Random, "The weights are random: the times are real, the answers mean nothing."),
            (weights == Weights::Demo, "The model is a demo of the plumbing, not a decision model."),
            (
                weights == Weights::Trained && server.info["family"] == "chat",
                "The model is a chat model asked zero-shot.",
            ),
            (workload.kind == Kind::Synthetic, "The prompts are filler of JevBench's lengths, not its items."),
            (workload.kind == Kind::Items, "These are not JevBench's 231 public items: this is no JevBench score."),
            (summary.attempted < summary.items, "The run is incomplete: the figures cover the items attempted."),
        ];
        Receipt {
            format: "hunch-bench",
            version: 1,
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            commit: commit.filter(|commit| !commit.is_empty()),
            weights,
            notes: notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect(),
            server: server.info.clone(),
            workload: workload.kind,
            files: workload.files.clone(),
            summary,
            sweep: Vec::new(),
            scaling: Vec::new(),
            ceilings: None,
            profile: Vec::new(),
            items: rows,
        }
    }

    /// Indented, but with each element of a list on one line, so that an item is a line.
    fn text(&self) -> Result<String> {
        let fields: serde_json::Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        let field = |(key, value): (&String, &Value)| match value.as_array().filter(|list| !list.is_empty()) {
            Some(list) => {
                let lines: Vec<String> = list.iter().map(|element| format!("    {element}")).collect();
                format!("  \"{key}\": [\n{}\n  ]", lines.join(",\n"))
            }
            None => format!("  \"{key}\": {}", format!("{value:#}").replace('\n', "\n  ")),
        };
        Ok(format!("{{\n{}\n}}\n", fields.iter().map(field).collect::<Vec<_>>().join(",\n")))
    }
}

/// A folder that has been seen to take files.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(dir: &Path) -> Result<Folder> {
        let tried = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        tried.with_context(|| {
            format!("cannot write a receipt in {}; name another folder with --results", dir.display())
        })?;
        Ok(Folder(dir.into()))
    }

    /// The receipt appears whole, and never replaces another.
    pub fn publish(&self, receipt: &Receipt, server: &Server) -> Result<PathBuf> {
        let failed = || format!("cannot write the receipt in {}", self.0.display());
        let readable = std::fs::Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(&self.0).with_context(failed)?;
        draft.write_all(receipt.text()?.as_bytes()).and_then(|()| draft.as_file().sync_all()).with_context(failed)?;
        let (day, workload) = (&receipt.date[..10], receipt.workload);
        let stem = slug(&format!("{day} {} {} {} {workload:?}", server.card, server.model, server.precision));
        let mut path = self.0.join(format!("{stem}.json"));
        for next in 2.. {
            match draft.persist_noclobber(&path) {
                Ok(_) => break,
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
                Err(other) => return Err(other.error).with_context(failed),
            }
            path.set_file_name(format!("{stem}-{next}.json"));
        }
        Ok(path)
    }
}

/// Fit for a file's name, whatever the server called itself.
fn slug(text: &str) -> String {
    let text = text.to_ascii_lowercase().replace("(r)", "").replace("(tm)", "");
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(200).collect()
}
