//! Rows with their right answers.

use super::label;
use super::numbering::Numbering;
use super::options::TableOptions;
pub use super::rows::QUESTION;
use super::rows::{Content, Fault, Row, Rows, Shape, hint};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::Value;
use std::collections::BTreeSet;
use std::io::Cursor;
use std::path::Path;

/// The fields that may stand beside a request's own, and are no part of it.
const ABOUT: [&str; 5] = ["id", "expected", "set", "group", "family"];

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub id: String,
    /// The row's `set`, or else the file's stem, which is JevBench's tier.
    pub set: String,
    pub family: Option<String>,
    pub group: Option<String>,
    /// A System One request, its keys in the order written. Whoever sends it sets `model`.
    pub body: Value,
    /// The questions, in the body's order.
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

/// Reads the labels of one file.
struct Labels<'a> {
    options: &'a TableOptions,
    numbering: Numbering,
}

impl Labels<'_> {
    /// The place of `label` among the `answers` of the question called `name`.
    fn find(&mut self, label: &Value, name: &str, question: &Value, answers: &[String]) -> Result<usize> {
        let kind = self.options.score_labels_of(name);
        if kind.is_none() {
            self.numbering.note(name, label, question);
        }
        label::find(label, question, answers, kind)
    }
}

/// Appends the cases of the file called `name`. Any fault stops it: a score over some of the rows would mislead.
pub fn read(name: &str, bytes: &[u8], table: &TableOptions, cases: &mut Vec<Case>) -> Result<()> {
    let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let mut ids: BTreeSet<String> = cases.iter().map(|case| case.id.clone()).collect();
    let mut rows = Rows::open(Cursor::new(bytes), &table.for_file(Path::new(name)))?;
    let before = cases.len();
    if let Some(table) = rows.table() {
        table.require_labels()?;
    }
    rows.explain(name);
    let mut labels = Labels { options: table, numbering: Numbering::default() };
    let mut blank_lines = Vec::new();
    while let Some(Row { line, shape, id, content, .. }) = rows.read()? {
        let number = cases.len() - before + 1;
        let content = match content {
            Ok(content) => content,
            Err(Fault::Json(error)) => {
                let hint = if number == 1 { hint(&error) } else { "" };
                bail!("the item that starts at line {line} is not JSON: {error}{hint}")
            }
            Err(Fault::Other(cause)) => bail!("line {line}: {cause}"),
        };
        if content.is_blank {
            blank_lines.push(line);
        }
        let needs_no_id = matches!(shape, Shape::Table | Shape::Request);
        let id = id.map(|id| id.show().into()).or_else(|| needs_no_id.then(|| format!("{stem}-{number}")));
        let case = case(shape, id, content, &stem, &mut labels).with_context(|| format!("line {line}"))?;
        ensure!(ids.insert(case.id.clone()), "line {line}: the id {:?} is that of an earlier item", case.id);
        cases.push(case);
    }
    ensure!(cases.len() > before, "it holds no items");
    if let Some(first) = blank_lines.first() {
        log::warn!("{name}: the state is blank in {} rows, the first at line {first}", blank_lines.len());
    }
    labels.numbering.check(rows.table().is_some())
}

fn case(shape: Shape, id: Option<String>, content: Content, stem: &str, labels: &mut Labels) -> Result<Case> {
    let Content { mut body, mut about, .. } = content;
    if shape == Shape::Request {
        ensure!(
            body.get("questions").is_some(),
            "a labelled row is an object with state, questions and expected; with id, body and expected; \
             or with id, state, question, labels and expected. For flat rows, give --questions"
        );
        about = split_off(&mut body, &ABOUT);
    }
    if shape == Shape::Request || about.get("expected").is_none() {
        move_labels(&mut body, &mut about)?;
    }
    let id = id.context("`id` must be a string or a number")?;
    ensure!(
        about.get("expected").is_some(),
        "`expected` is missing, and no question has a `label`. `expected` is null in a row that is not to be scored"
    );
    let mut name = |field: &str| match about.take(field) {
        Value::String(text) | Value::Number(text) => Ok(Some(text)),
        Value::Null => Ok(None),
        _ => bail!("`{field}` must be a string"),
    };
    let set = name("set")?.unwrap_or_else(|| stem.into());
    let family = name("family")?;
    let group = name("group")?;
    ensure!(body.get("state").is_some(), "`body` must be a request, with a `state`");
    let questions = match body.get("questions") {
        Some(Value::Object(questions)) if shape == Shape::Item => vec![item_question(&questions[0].1, about)?],
        Some(Value::Object(questions)) if !questions.is_empty() => asked(questions, about.take("expected"), labels)?,
        _ => bail!("`body` must be a request, with an object of named `questions`"),
    };
    Ok(Case { id, set, family, group, body, questions })
}

/// Removes the fields of these `names` from an object, and returns them as another.
fn split_off(object: &mut Value, names: &[&str]) -> Value {
    let Value::Object(fields) = object else { return Value::object([]) };
    Value::Object(fields.extract_if(.., |(name, _)| names.contains(&name.as_str())).collect())
}

/// Moves the labels that questions carry to `expected`, so that no server is sent them.
fn move_labels(body: &mut Value, about: &mut Value) -> Result<()> {
    let (Some(Value::Object(questions)), Value::Object(about)) = (body.get_mut("questions"), about) else {
        return Ok(());
    };
    let mut labels = Vec::new();
    for (name, question) in questions {
        let Value::Object(mut own) = split_off(question, &["label", "expected"]) else { continue };
        ensure!(own.len() < 2, "the question {name:?} has both a `label` and `expected`");
        labels.extend(own.pop().map(|(_, label)| (name.clone(), label)));
    }
    if let Some((name, _)) = labels.first() {
        let has_expected = about.iter().any(|(field, _)| field == "expected");
        ensure!(!has_expected, "it has `expected`, and the question {name:?} has a label too. Keep one of the two");
        about.push(("expected".into(), Value::Object(labels)));
    }
    Ok(())
}

fn kind(question: &Value) -> String {
    question.get("type").and_then(Value::as_str).unwrap_or_default().into()
}

fn asked(questions: &[(String, Value)], expected: Value, reader: &mut Labels) -> Result<Vec<Asked>> {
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
        let expected = label.map(|label| reader.find(label, name, question, &labels)).transpose();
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
        let found = label::find_among(&label, &labels).ok();
        found.with_context(|| format!("`expected` is {label}, which is neither null nor one of the labels {labels:?}"))
    };
    let expected = label.map(find).transpose()?;
    Ok(Asked { name: QUESTION.into(), kind: kind(question), labels, expected })
}
