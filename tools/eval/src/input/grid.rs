//! What every format of a table comes down to: the names of its columns, and lines of cells.

use super::row::Fault;
use anyhow::Result;
use hunch_core::json::Value;
use std::borrow::Cow;

/// The most columns of a table, which are as many as a spreadsheet has.
pub const MAX_COLUMNS: usize = 1 << 14;

pub struct Header {
    /// `None` in JSON, where every row names its own fields.
    pub line: Option<usize>,
    pub names: Vec<String>,
    /// Whether more than its place says that it is the header.
    pub is_certain: bool,
}

pub struct Line {
    /// Where it starts, counted from 1. In a workbook it is the row's number.
    pub number: usize,
    /// Strings in CSV. The other formats keep their numbers too, and JSON any value.
    pub cells: Result<Vec<Value>, Fault>,
}

/// The lines below a table's header.
pub trait Grid: Send {
    /// An error means that the rest cannot be read.
    fn read(&mut self) -> Result<Option<Line>>;

    /// What separates the cells, in a format where something does.
    fn delimiter(&self) -> Option<char> {
        None
    }
}

/// A cell as CSV would hold it. A number keeps its spelling.
pub fn text_of(cell: &Value) -> Cow<'_, str> {
    match cell {
        Value::Null => "".into(),
        Value::Number(literal) => literal.into(),
        Value::String(text) if text.contains('\r') => text.replace("\r\n", "\n").replace('\r', "\n").into(),
        other => other.show(),
    }
}
