//! One row of a file in any format: a request, and what stands beside it.

use hunch_core::json::{ParseError, Value};
use hunch_core::refusal::Refusal;

/// The name of a JevBench item's one question.
pub const QUESTION: &str = "decision";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A bare request, or what is none of the others.
    Request,
    /// A request under `body`.
    Wrapped,
    /// JevBench's.
    Item,
    Table,
}

pub struct Row {
    /// Where it starts, counted from 1.
    pub line: usize,
    pub shape: Shape,
    /// A string or a number.
    pub id: Option<Value>,
    pub content: Result<Content, Fault>,
    /// A table's own cells, one for each column. There are none if they cannot be put in their columns.
    pub cells: Vec<Value>,
}

pub struct Content {
    pub body: Value,
    /// The fields that no model may see, such as `expected`.
    pub about: Value,
    /// Whether it is a table's row with nothing in any column that the model reads.
    pub is_blank: bool,
}

/// What is wrong with one row alone.
pub enum Fault {
    Json(ParseError),
    Other(String),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Refusal {
        match fault {
            Fault::Json(error) => error.into(),
            Fault::Other(cause) => Refusal::usage(400, &format!("The row cannot be read: {cause}.")),
        }
    }
}

/// A request's questions, by name.
pub fn questions(body: &Value) -> &[(String, Value)] {
    if let Some(Value::Object(questions)) = body.get("questions") { questions } else { &[] }
}
