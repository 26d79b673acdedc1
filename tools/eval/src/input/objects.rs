//! A table in JSON: an object for each row, whose fields are its columns.

use super::grid::{Grid, Header, Line, MAX_COLUMNS};
use super::records::{Record, Records};
use super::row::Fault;
use super::text::Text;
use anyhow::{Context, Result, bail, ensure};
use hunch_core::json::Value;
use std::collections::HashMap;

/// How much of the first line is looked at to tell an array from a title in brackets.
const OPENING_BYTES: usize = 256;

/// Whether the text begins as rows of JSON do. Only blank lines are consumed.
pub fn is_json(text: &mut Text) -> Result<bool> {
    text.skip(b"\n")?;
    let opening = text.peek_line(OPENING_BYTES)?;
    let mut signs = opening.iter().filter(|byte| !byte.is_ascii_whitespace());
    Ok(matches!([signs.next(), signs.next()], [Some(b'{'), _] | [Some(b'['), None | Some(b'{' | b']')]))
}

/// The place of each field's column, in the order in which the fields were met.
#[derive(Default)]
pub struct Fields(HashMap<String, usize>);

impl Fields {
    /// The fields of all the rows, since an export may leave a field out where it is empty. CSV has none.
    pub fn of_all(mut text: Text) -> Result<Fields> {
        let mut fields = Fields::default();
        if !is_json(&mut text)? {
            return Ok(fields);
        }
        let mut records = Records::new(text);
        let mut first = None;
        let mut count = 0;
        while let Some(Record { value, .. }) = records.read()? {
            count += 1;
            if let Ok(Value::Object(row)) = value {
                fields.add(&row)?;
                first.get_or_insert(row);
            }
        }
        if let Some(only) = first.filter(|_| count == 1 && !records.has_met_array()) {
            refuse_wrapper(&only)?;
        }
        Ok(fields)
    }

    fn add(&mut self, row: &[(String, Value)]) -> Result<()> {
        for (name, _) in row {
            if !self.0.contains_key(name) {
                ensure!(self.0.len() < MAX_COLUMNS, "the rows have over {MAX_COLUMNS} different fields");
                self.0.insert(name.clone(), self.0.len());
            }
        }
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.0.len()];
        for (name, &at) in &self.0 {
            names[at].clone_from(name);
        }
        names
    }
}

/// An API's whole response, or pandas' default layout, would be answered as if it were a single row.
fn refuse_wrapper(only: &[(String, Value)]) -> Result<()> {
    let is_object = |value: &Value| matches!(value, Value::Object(_));
    let holds_rows = |value: &Value| match value {
        Value::Array(members) => matches!(members.first(), Some(Value::Object(_) | Value::Array(_))),
        _ => false,
    };
    if let Some((name, _)) = only.iter().find(|(_, value)| holds_rows(value)) {
        bail!("it is one object, and the rows could be those under {name:?}. Give an array of the rows");
    }
    ensure!(
        !only.iter().all(|(_, value)| is_object(value)),
        "it is one object of objects, which could be columns or rows. Give an array of rows, as orient=\"records\" \
         writes in pandas"
    );
    Ok(())
}

pub struct Objects<'a> {
    records: Records<'a>,
    first: Option<Record>,
    fields: Fields,
}

impl<'a> Objects<'a> {
    /// With no `fields` known beforehand, the first row sets the columns.
    pub fn open(text: Text<'a>, mut fields: Fields) -> Result<(Header, Self)> {
        let mut records = Records::new(text);
        let first = records.read()?.context("it holds no rows")?;
        let line = first.line;
        let row = match &first.value {
            Ok(row) => row,
            Err(error) => bail!("the row that starts at line {line} is not JSON: {error}"),
        };
        let request = row.get("body").unwrap_or(row);
        let has_questions = [request.get("questions"), row.get("question")].into_iter().flatten().any(is_question);
        ensure!(!has_questions, "line {line} has its own questions. Leave out --questions");
        let Value::Object(row) = row else { bail!("line {line}: a row must be an object") };
        fields.add(row)?;
        let header = Header { line: None, names: fields.names(), is_certain: true };
        Ok((header, Objects { records, first: Some(first), fields }))
    }

    fn cells(&self, row: Value) -> Result<Vec<Value>, Fault> {
        let Value::Object(row) = row else { return Err(Fault::Other("a row must be an object".into())) };
        let mut cells = vec![Value::Null; self.fields.0.len()];
        for (name, value) in row {
            let Some(&at) = self.fields.0.get(&name) else {
                return Err(Fault::Other(format!(
                    "the first row lacks the field {name:?}, and sets the columns of piped rows. Name the file instead"
                )));
            };
            cells[at] = value;
        }
        Ok(cells)
    }
}

/// Whether it is a question, or a request's `questions`.
fn is_question(value: &Value) -> bool {
    let Value::Object(fields) = value else { return false };
    value.get("type").is_some() || fields.iter().any(|(_, question)| question.get("type").is_some())
}

impl Grid for Objects<'_> {
    fn read(&mut self) -> Result<Option<Line>> {
        let record = match self.first.take() {
            Some(first) => Some(first),
            None => self.records.read()?,
        };
        Ok(record.map(|Record { line, value }| Line {
            number: line,
            cells: value.map_err(Fault::Json).and_then(|row| self.cells(row)),
        }))
    }
}
