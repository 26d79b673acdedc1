//! The rows of a file in any format, one at a time, each as a request and what stands beside it.

pub use super::row::{Content, Fault, QUESTION, Row, Shape, questions};

use super::csv::Csv;
use super::images::ImagePaths;
use super::objects::{Fields, Objects, is_json};
use super::options::TableOptions;
use super::records::{Record, Records};
use super::sheet::Sheet;
use super::table::Table;
use super::text::{Text, ZIP_MARK};
use anyhow::{Result, ensure};
use hunch_core::json::{ParseError, Value};
use std::io::{BufRead, Seek, SeekFrom};

pub struct Rows<'a> {
    format: Format<'a>,
    images: ImagePaths,
}

enum Format<'a> {
    Json(Box<Records<'a>>),
    Table(Box<Table<'a>>),
}

impl<'a> Rows<'a> {
    /// Opens a file. A table in JSON is first read through, for the fields of all its rows.
    pub fn open(mut input: impl BufRead + Seek + Send + 'a, options: &TableOptions) -> Result<Self> {
        let mut fields = Fields::default();
        if options.questions.is_some() && !input.fill_buf()?.starts_with(ZIP_MARK) {
            let start = input.stream_position()?;
            fields = Fields::of_all(Text::new(&mut input, options.encoding)?)?;
            input.seek(SeekFrom::Start(start))?;
        }
        Rows::with_fields(input, options, fields)
    }

    /// Opens what can be read only once, such as a pipe.
    pub fn stream(input: impl BufRead + Send + 'a, options: &TableOptions) -> Result<Self> {
        Rows::with_fields(input, options, Fields::default())
    }

    fn with_fields(mut input: impl BufRead + Send + 'a, options: &TableOptions, fields: Fields) -> Result<Self> {
        let images = ImagePaths::new(options);
        let Some(questions) = &options.questions else {
            let records = Records::new(Text::new(input, options.encoding)?);
            return Ok(Rows { format: Format::Json(Box::new(records)), images });
        };
        let table = if input.fill_buf()?.starts_with(ZIP_MARK) {
            Table::open(questions, options, |wanted| Sheet::open(input, options, wanted))?
        } else {
            ensure!(options.sheet.is_none(), "--sheet is for a workbook, and this is text");
            let mut text = Text::new(input, options.encoding)?;
            if is_json(&mut text)? {
                Table::open(questions, options, |_| Objects::open(text, fields))?
            } else {
                Table::open(questions, options, |wanted| Csv::open(text, options, wanted))?
            }
        };
        Ok(Rows { format: Format::Table(Box::new(table)), images })
    }

    /// An error means that the rest cannot be read.
    pub fn read(&mut self) -> Result<Option<Row>> {
        let row = match &mut self.format {
            Format::Json(records) => records.read()?.map(from_json),
            Format::Table(table) => table.read()?,
        };
        Ok(row.map(|row| self.images.attach(row)))
    }

    /// The table that the rows are of, unless they are JSON.
    pub fn table(&self) -> Option<&Table<'a>> {
        match &self.format {
            Format::Json(_) => None,
            Format::Table(table) => Some(table),
        }
    }

    /// Tells the user how a table was understood.
    pub fn explain(&self, name: &str) {
        if let Some(table) = self.table() {
            log::info!("{name}: {table}");
        }
    }
}

/// What to add to the error of a file's first row.
pub fn hint(error: &ParseError) -> &'static str {
    if error.column <= 1 || error.cause.ends_with("','") { ". For CSV, give --questions" } else { "" }
}

fn from_json(Record { line, value }: Record) -> Row {
    let mut fields = match value {
        Ok(fields) => fields,
        Err(error) => {
            return Row { line, shape: Shape::Request, id: None, content: Err(Fault::Json(error)), cells: Vec::new() };
        }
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
    let content = body.map(|body| Content { body, about: fields, is_blank: false });
    Row { line, shape, id, content, cells: Vec::new() }
}

/// An item's request, as JevBench's harness sends it.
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
