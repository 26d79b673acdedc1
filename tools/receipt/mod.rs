//! The record of a run, as docs/receipts.md describes it. Users keep these: a field never changes its meaning.

mod destination;
mod metrics;
mod row;
mod stored;
mod summary;

pub use destination::Destination;
pub use metrics::{Bin, Quality, bins, quantile};
pub use row::{Answer, Row, sha256 as rows_sha256};
pub use stored::{Stored, read};
pub use summary::{Part, Summary};

use crate::eval::target::Server;
use crate::eval::workload::Workload;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::SystemTime;

pub const BENCH: &str = "hunch-bench";
pub const EVAL: &str = "hunch-eval";
const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weights {
    /// Or those of a server that does not say.
    Trained,
    /// Trained, but not to decide.
    Demo,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// All 231 public items, as their hashes show.
    Jevbench,
    /// Meaningless prompts of their lengths.
    Synthetic,
    /// Any other files.
    Items,
    /// No items, for `--shapes`.
    Shapes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Without its folder.
    pub name: String,
    pub sha256: String,
    pub jevbench_tier: Option<String>,
}

/// What both formats hold, and in `own` the fields of one.
#[derive(Serialize)]
pub struct Receipt<T> {
    format: &'static str,
    version: u64,
    date: String,
    commit: Option<String>,
    pub weights: Weights,
    pub notes: Vec<&'static str>,
    pub server: Value,
    pub workload: Kind,
    files: Vec<File>,
    /// The cap at which requests were split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_questions: Option<usize>,
    pub summary: Summary,
    #[serde(flatten)]
    pub own: T,
    items_sha256: String,
    items: Vec<Row>,
}

impl<T: Serialize> Receipt<T> {
    pub fn new(
        format: &'static str,
        server: &Server,
        commit: Option<String>,
        workload: &Workload,
        mut rows: Vec<Row>,
        own: T,
    ) -> Result<Self> {
        let weights = match (server.synthetic, server.demo) {
            (true, _) => Weights::Random,
            (false, true) => Weights::Demo,
            (false, false) => Weights::Trained,
        };
        if weights == Weights::Random {
            // With no label left, neither this summary nor a later reader can work out an accuracy.
            rows.iter_mut().for_each(|row| row.expected = None);
        }
        let summary = Summary::of(workload.cases.len(), &rows);
        let notes = [
            (weights == Weights::Random, "The weights are random: the times are real, the answers mean nothing."),
            (weights == Weights::Demo, "The model is a demo of the plumbing, not a decision model."),
            (
                weights == Weights::Trained && server.info["family"] == "chat",
                "The model is a chat model asked zero-shot.",
            ),
            (!server.is_hunch, "The server does not describe its weights, precision or card."),
            (workload.kind == Kind::Synthetic, "The prompts are filler of JevBench's lengths, not its items."),
            (
                workload.kind == Kind::Items && format == BENCH,
                "These are not JevBench's 231 public items: this is no JevBench score.",
            ),
            (summary.attempted < summary.items, "The run is incomplete: the figures cover the items attempted."),
        ];
        Ok(Receipt {
            format,
            version: VERSION,
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            commit: commit.filter(|commit| !commit.is_empty()),
            weights,
            notes: notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect(),
            server: server.info.clone(),
            workload: workload.kind,
            files: workload.files.clone(),
            max_questions: None,
            summary,
            own,
            items_sha256: row::sha256(&serde_json::to_value(&rows)?),
            items: rows,
        })
    }

    /// Indented, but with each element of a list on one line, so that a row is a line.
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
