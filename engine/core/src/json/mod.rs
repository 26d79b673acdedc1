//! JSON as Python reads and writes it, because that is what the models were trained on.

mod parse;
mod write;

pub use parse::{ParseError, parse, parse_records, parsed_bytes};
pub(crate) use write::{Layout, Notation, Spelling};

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

/// A JSON value. It displays as `json.dumps(value, ensure_ascii=False)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// The literal as it was written, so that an integer of any length survives.
    Number(String),
    String(String),
    Array(Vec<Value>),
    /// The fields in the order written, each key once.
    Object(Vec<(String, Value)>),
}

impl Value {
    pub fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
        Value::Object(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        let Value::Object(fields) = self else { return None };
        fields.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        let Value::Object(fields) = self else { return None };
        fields.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Moves a field's value out. An absent field is null.
    pub fn take(&mut self, key: &str) -> Value {
        self.get_mut(key).map(core::mem::take).unwrap_or_default()
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// What a prompt shows: a string as it is, anything else as JSON.
    pub fn show(&self) -> Cow<'_, str> {
        self.show_as(Spelling::default())
    }

    pub(crate) fn show_as(&self, spelling: Spelling) -> Cow<'_, str> {
        self.as_str().map_or_else(|| Cow::Owned(self.spelled(spelling).to_string()), Cow::Borrowed)
    }

    /// Python's `not value`.
    pub fn is_falsy(&self) -> bool {
        match self {
            Value::Null => true,
            Value::Bool(value) => !value,
            Value::Number(literal) => literal.parse() == Ok(0.0f64),
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
        }
    }

    /// The values inside it, at any depth.
    pub(crate) fn members(&self) -> usize {
        match self {
            Value::Array(items) => items.iter().map(|item| 1 + item.members()).sum(),
            Value::Object(fields) => fields.iter().map(|(_, value)| 1 + value.members()).sum(),
            _ => 0,
        }
    }

    /// Levels of nesting: 0 for a scalar, 1 for `[]`.
    pub(crate) fn depth(&self) -> usize {
        match self {
            Value::Array(items) => 1 + items.iter().map(Value::depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.iter().map(|(_, value)| value.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::String(text.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Value {
        Value::Number(count.to_string())
    }
}
