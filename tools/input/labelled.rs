//! Rows with their right answers.

pub use super::TableArgs;
use super::label::{self, ScoreLabels};
pub use super::rows::QUESTION;
use super::rows::{Content, Fault, Row, Rows, Shape, hint};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::Value;
use std::collections::BTreeSet;
use std::path::Path;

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

/// Appends the cases of the file called `name`. Any fault stops it: a score over some of the rows would mislead.
pub fn read(name: &str, bytes: &[u8], table: &TableArgs, cases: &mut Vec<Case>) -> Result<()> {
    let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let mut ids: BTreeSet<String> = cases.iter().map(|case| case.id.clone()).collect();
    let (mut rows, before) = (Rows::open(bytes, table)?, cases.len());
    rows.explain(name);
    if let Rows::Table(table) = &rows {
        table.require_labels()?;
    }
    while let Some(Row { line, shape, id, content }) = rows.read()? {
        let number = cases.len() - before + 1;
        let content = match content {
            Ok(content) => content,
            Err(Fault::Json(error)) => {
                let hint = if number == 1 { hint(&error) } else { "" };
                bail!("the item that starts at line {line} is not JSON: {error}{hint}")
            }
            Err(Fault::Other(cause)) => bail!("line {line}: {cause}"),
        };
        let id = id.map(|id| id.show().into()).or_else(|| (shape == Shape::Table).then(|| format!("{stem}-{number}")));
        let case = case(shape, id, content, &stem, table.score_labels).with_context(|| format!("line {line}"))?;
        ensure!(ids.insert(case.id.clone()), "line {line}: the id {:?} is that of an earlier item", case.id);
        cases.push(case);
    }
    ensure!(cases.len() > before, "it holds no items");
    Ok(())
}

fn case(shape: Shape, id: Option<String>, content: Content, stem: &str, scores: Option<ScoreLabels>) -> Result<Case> {
    let Content { body, mut about } = content;
    ensure!(
        shape != Shape::Request,
        "a labelled row is an object with id, body and expected, or with id, state, question, labels and expected"
    );
    let id = id.context("`id` must be a string or a number")?;
    ensure!(about.get("expected").is_some(), "`expected` is missing. It is null in a row that is not to be scored");
    let mut name = |field: &str| match about.take(field) {
        Value::String(text) | Value::Number(text) => Ok(Some(text)),
        Value::Null => Ok(None),
        _ => bail!("`{field}` must be a string"),
    };
    let (set, family, group) = (name("set")?.unwrap_or_else(|| stem.into()), name("family")?, name("group")?);
    ensure!(body.get("state").is_some(), "`body` must be a request, with a `state`");
    let questions = match body.get("questions") {
        Some(Value::Object(questions)) if shape == Shape::Item => vec![item_question(&questions[0].1, about)?],
        Some(Value::Object(questions)) if !questions.is_empty() => asked(questions, about.take("expected"), scores)?,
        _ => bail!("`body` must be a request, with an object of named `questions`"),
    };
    Ok(Case { id, set, family, group, body, questions })
}

fn kind(question: &Value) -> String {
    question.get("type").and_then(Value::as_str).unwrap_or_default().into()
}

fn asked(questions: &[(String, Value)], expected: Value, scores: Option<ScoreLabels>) -> Result<Vec<Asked>> {
    let names: Vec<&String> = questions.iter().map(|(name, _)| name).collect();
    let expected = match (expected, &names[..]) {
        (Value::Object(labels), _) => labels,
        (Value::Null, _) => Vec::new(),
        (label, [only]) => vec![(only.to_string(), label)],
        _ => bail!("`expected` must be an object with a label for some of the questions {names:?}"),
    };
    if let Some((name, _)) = expected.iter().find(|(name, _)| !names.contains(&name)) {
        bail!("`expected` names {name:?}, but the questions are {names:?}");
    }
    let expected = Value::Object(expected);
    let ask = |(name, question): &(String, Value)| {
        let labels = label::answers(question).with_context(|| {
            format!("{name:?} needs the `type` noul, choice with an object of `criteria`, or score with an array")
        })?;
        let label = expected.get(name).filter(|label| **label != Value::Null);
        let expected = label.map(|label| label::find(label, question, &labels, scores)).transpose();
        let expected = expected.with_context(|| format!("the label of {name:?}"))?;
        Ok(Asked { name: name.clone(), kind: kind(question), labels, expected })
    };
    questions.iter().map(ask).collect()
}

/// A question that is itself invalid is the server's to refuse.
fn item_question(question: &Value, mut about: Value) -> Result<Asked> {
    let Value::Array(labels) = about.take("labels") else { bail!("`labels` must be an array") };
    let labels: Vec<String> = labels.iter().map(|label| label.show().into()).collect();
    // Other labels would make every answer invalid.
    if let Some(answers) = label::answers(question) {
        let is_same = labels.len() == answers.len() && answers.iter().all(|answer| labels.contains(answer));
        ensure!(is_same, "the labels are {labels:?}, but the question's answers are {answers:?}");
    }
    let is_excluded = about.take("provenance").get("exclude_reason").is_some_and(|reason| !reason.is_falsy());
    let label = Some(about.take("expected")).filter(|label| *label != Value::Null && !is_excluded);
    let find = |label: Value| {
        let found = label::find(&label, question, &labels, Some(ScoreLabels::Index)).ok();
        found.with_context(|| format!("`expected` is {label}, which is neither null nor one of the labels {labels:?}"))
    };
    let expected = label.map(find).transpose()?;
    Ok(Asked { name: QUESTION.into(), kind: kind(question), labels, expected })
}
