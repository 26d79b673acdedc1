//! Rows with their right answers.

use super::records::{Record, Records};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::Value;
use std::path::{Path, PathBuf};

/// The name of a JevBench item's one question.
pub const QUESTION: &str = "decision";

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub id: String,
    /// The row's `set`, or else the file's stem, which is JevBench's tier.
    pub set: String,
    pub family: Option<String>,
    pub group: Option<String>,
    /// A System One request, its keys in the order written. Whoever sends it sets `model`.
    pub body: Value,
    /// In the body's order.
    pub questions: Vec<Asked>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub name: String,
    pub kind: String,
    /// `no` and `yes`, a choice's keys, or a score's levels from `0`. A JevBench item gives its own order.
    pub labels: Vec<String>,
    /// An index into `labels`. `None` if the question is not scored.
    pub expected: Option<usize>,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TableArgs {
    /// Read the rows as CSV, and ask each the questions in this JSON file
    #[arg(long, env = "HUNCH_QUESTIONS", value_name = "FILE")]
    pub questions: Option<PathBuf>,
}

/// Appends the cases of the file called `name`. Any fault stops it: a score over some of the rows would mislead.
pub fn read(name: &str, bytes: &[u8], _table: &TableArgs, cases: &mut Vec<Case>) -> Result<()> {
    let set = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let before = cases.len();
    for record in Records::new(bytes) {
        let Record { line, value } = record?;
        let value = value.with_context(|| format!("the item that starts at line {line} is not JSON"))?;
        cases.push(item(value, &set).with_context(|| format!("line {line}"))?);
    }
    ensure!(cases.len() > before, "it holds no items");
    Ok(())
}

fn item(mut fields: Value, set: &str) -> Result<Case> {
    let mut name = |field| Some(fields.take(field)).filter(|name| *name != Value::Null).map(|name| name.show().into());
    let (id, family, group) = (name("id").context("`id` is missing")?, name("family"), name("group"));
    let Value::Object(mut question) = fields.take("question") else { bail!("`question` must be an object") };
    question.retain(|(key, value)| ["type", "instructions", "criteria"].contains(&&**key) && *value != Value::Null);
    let Value::Array(labels) = fields.take("labels") else { bail!("`labels` must be an array") };
    let labels: Vec<String> = labels.iter().map(|label| label.show().into()).collect();
    let is_excluded = fields.take("provenance").get("exclude_reason").is_some_and(|reason| !reason.is_falsy());
    let expected = match fields.take("expected") {
        expected if expected == Value::Null || is_excluded => None,
        expected => Some(labels.iter().position(|label| *label == expected.show()).context("`expected` is no label")?),
    };
    let question = Value::Object(question);
    let kind = question.get("type").and_then(Value::as_str).unwrap_or_default().into();
    let body = Value::object([("state", fields.take("state")), ("questions", Value::object([(QUESTION, question)]))]);
    let questions = vec![Asked { name: QUESTION.into(), kind, labels, expected }];
    Ok(Case { id, set: set.into(), family, group, body, questions })
}
