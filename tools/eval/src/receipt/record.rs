//! A receipt as a run writes it.

use super::row::{self, Row};
use super::server::Server;
use super::summary::Summary;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::SystemTime;

pub const BENCH: &str = "hunch-bench";
pub const EVAL: &str = "hunch-eval";
pub const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weights {
    /// A decision model's weights, or those of a server that does not say.
    Trained,
    /// Trained, but not to decide.
    Demo,
    Random,
}

impl Weights {
    pub fn of(is_synthetic: bool, is_demo: bool) -> Weights {
        match (is_synthetic, is_demo) {
            (true, _) => Weights::Random,
            (false, true) => Weights::Demo,
            (false, false) => Weights::Trained,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkloadKind {
    /// JevBench's 231 public items, as their hashes show.
    Jevbench,
    /// Meaningless prompts of their lengths.
    Synthetic,
    /// Any other files.
    Items,
    /// The shapes of `--shapes`, and no items.
    Shapes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// The file's name, without its folder.
    pub name: String,
    pub sha256: String,
    pub jevbench_tier: Option<String>,
}

/// What a run was to send.
pub struct Items {
    pub kind: WorkloadKind,
    pub files: Vec<File>,
    pub count: usize,
}

/// What both formats hold, and in `own` the fields of one.
#[derive(Serialize)]
pub struct Receipt<T> {
    pub(super) format: &'static str,
    version: u64,
    pub(super) date: String,
    commit: Option<String>,
    pub weights: Weights,
    pub notes: Vec<&'static str>,
    pub server: Value,
    pub workload: WorkloadKind,
    files: Vec<File>,
    /// The most questions that a request held, if items were split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_questions: Option<usize>,
    /// The most requests that were in flight at once, if that is more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    concurrency: Option<usize>,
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
        workload: Items,
        mut rows: Vec<Row>,
        own: T,
    ) -> Result<Self> {
        let weights = Weights::of(server.synthetic, server.demo);
        if weights == Weights::Random {
            // With no label left, neither this summary nor a later reader can work out an accuracy.
            for row in rows.iter_mut() {
                row.expected = None;
            }
        }
        let summary = Summary::of(workload.count, &rows);
        let notes = [
            (weights == Weights::Random, "The weights are random: the times are real, the answers mean nothing."),
            (weights == Weights::Demo, "The model is a demo of the plumbing, not a decision model."),
            (
                weights == Weights::Trained && server.info["family"] == "chat",
                "The model is a chat model asked zero-shot.",
            ),
            (!server.is_hunch, "The server does not describe its weights, precision or card."),
            (workload.kind == WorkloadKind::Synthetic, "The prompts are filler of JevBench's lengths, not its items."),
            (
                workload.kind == WorkloadKind::Items && format == BENCH,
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
            files: workload.files,
            max_questions: None,
            concurrency: None,
            summary,
            own,
            items_sha256: row::sha256(&serde_json::to_value(&rows)?),
            items: rows,
        })
    }

    pub fn rows(&self) -> &[Row] {
        &self.items
    }

    pub fn set_concurrency(&mut self, requests: usize) {
        if requests > 1 {
            self.concurrency = Some(requests);
            self.notes.push("Several requests were in flight at once, so a latency includes the wait for others.");
        }
    }

    /// Indented, but with each element of a list on one line, so that a row is a line.
    pub(super) fn text(&self) -> Result<String> {
        let Value::Object(fields) = serde_json::to_value(self)? else { unreachable!("a struct is an object") };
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
