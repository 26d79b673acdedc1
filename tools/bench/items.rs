//! Labelled items in JevBench's format, and the request that each becomes.

use crate::input::records::{Record, Records};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hunch_core::json::Value;
use hunch_core::request::{Kind, Request};
use std::collections::BTreeSet;

/// The name of every request's one question.
pub const QUESTION: &str = "decision";

#[derive(Clone, Debug)]
pub struct Item {
    pub id: String,
    pub family: Option<String>,
    pub group: Option<String>,
    pub state: Value,
    /// `type`, `instructions` and `criteria`, as they go on the wire.
    pub question: Value,
    pub labels: Vec<String>,
    /// An index into `labels`. `None` if the item is not scored.
    pub expected: Option<usize>,
}

impl Item {
    pub fn kind(&self) -> &str {
        self.question.get("type").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn request(&self, model: &str) -> Value {
        let questions = Value::object([(QUESTION, self.question.clone())]);
        Value::object([("state", self.state.clone()), ("model", model.into()), ("questions", questions)])
    }

    fn read(mut fields: Value) -> Result<Item> {
        let required = ["id", "state", "question", "labels", "expected"];
        if let Some(missing) = required.iter().find(|field| fields.get(field).is_none()) {
            bail!("`{missing}` is missing; an item is an object with {}", required.join(", "));
        }
        let mut name = |field: &str| match fields.take(field) {
            Value::String(text) | Value::Number(text) => Ok(Some(text)),
            Value::Null => Ok(None),
            _ => Err(anyhow!("`{field}` must be a string")),
        };
        let (id, family, group) = (name("id")?.context("`id` must be a string")?, name("family")?, name("group")?);

        let Value::Object(mut question) = fields.take("question") else { bail!("`question` must be an object") };
        question.retain(|(key, value)| ["type", "instructions", "criteria"].contains(&&**key) && *value != Value::Null);

        let Value::Array(labels) = fields.take("labels") else { bail!("`labels` must be an array") };
        let labels: Vec<String> = labels.iter().map(|label| label.show().into()).collect();
        let is_excluded = fields.take("provenance").get("exclude_reason").is_some_and(|reason| !reason.is_falsy());
        let expected = match fields.take("expected") {
            expected if expected == Value::Null || is_excluded => None,
            expected => Some(labels.iter().position(|label| *label == expected.show()).with_context(|| {
                format!("`expected` is {expected}, which is neither null nor one of the labels {labels:?}")
            })?),
        };
        let (state, question) = (fields.take("state"), Value::Object(question));
        let item = Item { id, family, group, state, question, labels, expected };
        item.check_labels().map(|()| item)
    }

    /// Other labels would make every answer invalid. A request that is itself invalid is the server's to refuse.
    fn check_labels(&self) -> Result<()> {
        let Ok(request) = Request::from_value(self.request(""), "") else { return Ok(()) };
        let mut options: Vec<String> = match &request.questions[0].kind {
            Kind::Noul { .. } => vec!["no".into(), "yes".into()],
            Kind::Choice(options) => options.iter().map(|(key, _)| key.clone()).collect(),
            Kind::Score(levels) => (0..levels.len()).map(|level| level.to_string()).collect(),
        };
        let mut labels = self.labels.clone();
        labels.sort();
        options.sort();
        ensure!(labels == options, "the labels are {labels:?}, but the question's answers are {options:?}");
        Ok(())
    }
}

/// Appends the items of one file. Any fault stops it: a score over some of the items would mislead.
pub fn read(bytes: &[u8], items: &mut Vec<Item>) -> Result<()> {
    let mut ids: BTreeSet<String> = items.iter().map(|item| item.id.clone()).collect();
    let before = items.len();
    for record in Records::new(bytes) {
        let Record { line, value } = record?;
        let value = value.with_context(|| format!("the item that starts at line {line} is not JSON"))?;
        let item = Item::read(value).with_context(|| format!("line {line}"))?;
        ensure!(ids.insert(item.id.clone()), "line {line}: the id {:?} is that of an earlier item", item.id);
        items.push(item);
    }
    ensure!(items.len() > before, "it holds no items");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn score_with(field: &str, value: serde_json::Value) -> String {
        let question = json!({"criteria": ["low", "high"], "instructions": "How?", "type": "score"});
        let mut item = json!({"id": "a", "state": "s", "question": question, "labels": ["0", "1"], "expected": 1});
        item[field] = value;
        item.to_string()
    }

    fn items(text: &str) -> Result<Vec<Item>, String> {
        let mut items = Vec::new();
        read(text.as_bytes(), &mut items).map(|()| items).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_request_keeps_the_files_order_and_leaves_out_null_criteria() {
        let text = r#"{"id": 1, "state": {"z": 1, "a": 2}, "labels": ["b", "a"], "expected": "a", "question":
            {"criteria": {"a": null, "b": "B"}, "type": "choice", "hint": "a"}}
            {"id": 2, "state": "", "labels": ["no", "yes"], "expected": null, "question":
            {"criteria": null, "instructions": "Is it?", "type": "noul"}}"#;
        let [choice, noul] = &items(text).unwrap()[..] else { panic!() };
        let question = r#"{"criteria": {"a": null, "b": "B"}, "type": "choice"}"#;
        let request =
            format!(r#"{{"state": {{"z": 1, "a": 2}}, "model": "m", "questions": {{"decision": {question}}}}}"#);
        assert_eq!(choice.request("m").to_string(), request);
        assert_eq!(noul.question.to_string(), r#"{"instructions": "Is it?", "type": "noul"}"#);
        assert_eq!((choice.expected, noul.expected), (Some(1), None));
    }

    #[test]
    fn an_excluded_item_is_not_scored() {
        let expected =
            |reason| items(&score_with("provenance", json!({"exclude_reason": reason}))).unwrap()[0].expected;
        assert_eq!((expected(json!("ambiguous")), expected(json!(null))), (None, Some(1)));
    }

    #[test]
    fn a_fault_names_its_line_and_cause() {
        let first = score_with("id", json!("first"));
        for (second, message) in [
            ("{\"id\": 1".into(), "starts at line 2 is not JSON: expected ',' or '}'"),
            ("{\"id\": 1}".into(), "line 2: `state` is missing"),
            (score_with("id", json!(null)), "line 2: `id` must be a string"),
            (score_with("question", json!("How?")), "line 2: `question` must be an object"),
            (score_with("expected", json!("high")), "line 2: `expected` is \"high\""),
            (score_with("labels", json!(["1", "2"])), "line 2: the labels are [\"1\", \"2\"]"),
            (first.clone(), "line 2: the id \"first\" is that of an earlier item"),
        ] {
            let error = items(&format!("{first}\n{second}")).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
        assert_eq!(items("\n").unwrap_err(), "it holds no items");
    }
}
