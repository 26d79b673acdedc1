//! What a receipt says of one question, and the hash over all of that.

use hunch_checkpoint::sha256::Hasher;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A valid answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// In the order of the question's labels.
    pub probabilities: Vec<f64>,
    pub predicted: usize,
}

/// It holds none of the user's text but names: labels are given by their index. An item's rows stand together, and
/// each has the whole item's tokens and times. Early receipts have no `question`, `set`, `digest` or `cause`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub question: Option<String>,
    pub set: Option<String>,
    pub family: Option<String>,
    pub group: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    /// Of the state, the question and its labels in order.
    pub digest: Option<String>,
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

/// The rows of each item.
pub fn by_item(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.id == b.id)
}

/// One for each item, however many questions it has.
pub fn latencies_ms(rows: &[Row]) -> Vec<f64> {
    by_item(rows).map(|item| item[0].latency_ms).collect()
}

/// Of the values and not of their spelling, so that a receipt still passes once another program has saved it.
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
