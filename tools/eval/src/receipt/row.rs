//! What a receipt says of one question, and the hash over all of that.

use hunch_checkpoint::sha256::Hasher;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A valid answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The probabilities, in the order of the question's labels.
    pub probabilities: Vec<f64>,
    pub predicted: usize,
}

/// One question of one item, and what came of it.
///
/// It holds none of the user's text but names: labels are given by their index. An item's rows stand together, and
/// each has the whole item's tokens and times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub question: String,
    pub set: String,
    pub family: Option<String>,
    pub group: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    /// A hash of the state, the question and its labels in order.
    pub digest: String,
    /// What else of the request shapes the answer. Release 0.1.0 did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Context>,
    /// The name of each label, unless the options could be the item's own text. Release 0.1.0 did not record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Vec<String>>,
    /// `None` if no response came.
    pub status: Option<u16>,
    /// Why there is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    pub input_tokens: Option<usize>,
    pub latency_ms: f64,
    pub pass_ms: Option<f64>,
    pub answer: Option<Answer>,
    pub expected: Option<usize>,
}

/// Digests of a request's fields, each `None` if the request lacks it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    /// The digest of `knowledge` or `knowledge_name`.
    pub knowledge: Option<String>,
    pub attention_mode: Option<String>,
}

/// The rows of each item.
pub fn by_item(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.id == b.id)
}

/// One for each item, however many questions it has.
pub fn latencies_ms(rows: &[Row]) -> Vec<f64> {
    by_item(rows).map(|item| item[0].latency_ms).collect()
}

/// The hash of a receipt's rows: of the values and not of their spelling, so that a receipt still passes once another
/// program has saved it.
pub fn sha256(rows: &Value) -> String {
    let mut hasher = Hasher::default();
    hasher.update(canonical(rows).as_bytes());
    hasher.finish()
}

/// JSON with no spaces and sorted keys, each number written as the 16 hex digits of its double.
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) => format!("{:016x}", (number.as_f64().unwrap_or(f64::NAN) + 0.0).to_bits()),
        Value::Array(list) => format!("[{}]", list.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| *key);
            let field = |(key, value): (&String, &Value)| format!("{}:{}", Value::from(&**key), canonical(value));
            format!("{{{}}}", fields.into_iter().map(field).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

#[test]
fn the_hashed_text_is_the_documented_one() {
    let rows = serde_json::from_str(r#"[{"z": [1, 1.0, -0.0, 0.5], "id": "é\n", "a": null}]"#).unwrap();
    let numbers = "3ff0000000000000,3ff0000000000000,0000000000000000,3fe0000000000000";
    assert_eq!(canonical(&rows), format!(r#"[{{"a":null,"id":"é\n","z":[{numbers}]}}]"#));
}
