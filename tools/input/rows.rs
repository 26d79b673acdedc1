//! The rows of a file in any format, one at a time, each as a request and what stands beside it.

use super::TableArgs;
use super::records::{Record, Records};
use super::table::Table;
use super::text::Text;
use anyhow::Result;
use hunch_core::json::{ParseError, Value};
use hunch_core::refusal::Refusal;
use std::io::BufRead;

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
}

pub struct Content {
    pub body: Value,
    /// The fields that no model may see, such as `expected`.
    pub about: Value,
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

pub enum Rows<'a> {
    Json(Box<Records<'a>>),
    Table(Box<Table<'a>>),
}

impl<'a> Rows<'a> {
    pub fn open(input: impl BufRead + Send + 'a, args: &TableArgs) -> Result<Self> {
        let text = Text::new(input, args.encoding)?;
        Ok(match &args.questions {
            Some(questions) => Rows::Table(Box::new(Table::open(text, questions, args)?)),
            None => Rows::Json(Box::new(Records::new(text))),
        })
    }

    /// An error means that the rest cannot be read.
    pub fn read(&mut self) -> Result<Option<Row>> {
        match self {
            Rows::Json(records) => Ok(records.read()?.map(from_json)),
            Rows::Table(table) => table.read(),
        }
    }

    /// Tells the user how a table was understood.
    pub fn explain(&self, name: &str) {
        if let Rows::Table(table) = self {
            eprintln!("{name}: {table}");
        }
    }
}

/// What to add to the error of a file's first row.
pub fn hint(error: &ParseError) -> &'static str {
    if error.column <= 1 || error.cause.ends_with("','") { ". For CSV, give --questions" } else { "" }
}

pub fn question_names(body: &Value) -> impl Iterator<Item = &str> {
    let questions = if let Some(Value::Object(questions)) = body.get("questions") { &questions[..] } else { &[] };
    questions.iter().map(|(name, _)| name.as_str())
}

fn from_json(Record { line, value }: Record) -> Row {
    let mut fields = match value {
        Ok(fields) => fields,
        Err(error) => return Row { line, shape: Shape::Request, id: None, content: Err(Fault::Json(error)) },
    };
    let id = fields.get("id").filter(|id| matches!(id, Value::String(_) | Value::Number(_))).cloned();
    let has = |field| fields.get(field).is_some();
    let (shape, body) = if has("questions") {
        (Shape::Request, Ok(std::mem::take(&mut fields)))
    } else if has("body") {
        (Shape::Wrapped, Ok(fields.take("body")))
    } else if has("question") && has("labels") {
        (Shape::Item, item_request(&mut fields))
    } else {
        (Shape::Request, Ok(std::mem::take(&mut fields)))
    };
    Row { line, shape, id, content: body.map(|body| Content { body, about: fields }) }
}

/// As JevBench's harness sends it.
fn item_request(item: &mut Value) -> Result<Value, Fault> {
    if item.get("state").is_none() {
        return Err(Fault::Other("`state` is missing".into()));
    }
    let Value::Object(mut question) = item.take("question") else {
        return Err(Fault::Other("`question` must be an object".into()));
    };
    question.retain(|(key, value)| ["type", "instructions", "criteria"].contains(&&**key) && *value != Value::Null);
    let questions = Value::object([(QUESTION, Value::Object(question))]);
    Ok(Value::object([("state", item.take("state")), ("questions", questions)]))
}
