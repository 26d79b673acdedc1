//! How an answer is written, and how one that was written is known again.

use super::answers::Answers;
use super::source::{Place, Survey};
use super::table::{REVIEW, Table};
use anyhow::{Result, bail};
use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_eval::receipt::Weights;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead};
use std::path::Path;

/// The endings of names that promise a format other than those written here.
const OTHER_FORMATS: &str = "xlsx xlsm xlsb xls ods numbers parquet arrow feather avro orc pkl pickle db sqlite sqlite3 \
                             duckdb gz bz2 xz zst zip html htm xml yaml yml pdf docx";

/// What a line has beside the answers. Each field is the flag of the same name.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub keep_columns: bool,
    pub review_below: Option<f64>,
}

pub enum Format {
    /// JSON Lines in which a bare request gets the server's body and nothing more.
    Bodies,
    /// JSON Lines that each begin with an `id`.
    Json,
    Table(Table),
}

impl Format {
    /// `kept` names the input's columns that stand beside the answers, and `has_review` asks for a column of doubts.
    pub fn of(path: &Path, survey: &Survey, kept: Vec<String>, has_review: bool) -> Result<Format> {
        let table = |delimiter| Table::new(delimiter, survey.questions.clone(), kept, has_review).map(Format::Table);
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match &*ending {
            "csv" => table(','),
            "tsv" | "tab" => table('\t'),
            _ if OTHER_FORMATS.split(' ').any(|other| other == ending) => bail!(
                "--out {}: hunch does not write .{ending}. Name a .csv or .tsv, which a spreadsheet opens, or a .jsonl",
                path.display()
            ),
            _ => Ok(Format::Json),
        }
    }

    pub fn header(&self) -> String {
        if let Format::Table(table) = self { table.header() } else { String::new() }
    }

    /// How the line of this row begins, whatever its answer.
    pub fn opening(&self, place: &Place) -> String {
        match self {
            Format::Bodies if place.is_bare => "{".into(),
            Format::Bodies | Format::Json => format!("{{\"id\": {}, ", place.id),
            Format::Table(table) => table.opening(place),
        }
    }

    /// The line of a row that was answered. `doubtful` names the questions to review, if that was asked for.
    pub fn answered(&self, place: &Place, answers: &Answers, doubtful: Option<&[&str]>, weights: Weights) -> String {
        if let Format::Table(table) = self {
            return table.answered(place, &answers.shown, doubtful.unwrap_or_default(), weights);
        }
        let mut fields = answers.fields.clone();
        let names = doubtful.map(|names| Value::Array(names.iter().copied().map(Value::from).collect()));
        fields.extend(names.map(|names| (REVIEW.into(), names)));
        match self {
            Format::Bodies if place.is_bare => json_line(fields),
            _ => identified_line(place, fields, weights),
        }
    }

    /// The line of a row that was refused.
    pub fn refused(&self, place: &Place, refusal: &Refusal) -> String {
        let detail = ("detail".into(), refusal.detail.clone());
        match self {
            Format::Table(table) => table.refused(place, &format!("line {}: {refusal}", place.line)),
            Format::Bodies if place.is_bare => json_line(vec![detail]),
            Format::Bodies | Format::Json => {
                json_line([row_fields(place), vec![("line".into(), place.line.into()), detail]].concat())
            }
        }
    }

    /// The next line, with any line breaks in its cells, and whether it is whole.
    pub fn read_line(&self, file: &mut impl BufRead) -> io::Result<(Vec<u8>, bool)> {
        let mut line = Vec::new();
        let mut quotes = 0;
        loop {
            let start = line.len();
            if file.read_until(b'\n', &mut line)? == 0 || !line.ends_with(b"\n") {
                return Ok((line, false));
            }
            quotes += line[start..].iter().filter(|&&byte| byte == b'"').count();
            if quotes % 2 == 0 || !matches!(self, Format::Table(_)) {
                return Ok((line, true));
            }
        }
    }

    /// Whether a whole line holds a refusal. `None` if it holds neither that nor an answer.
    pub fn is_refusal(&self, line: &[u8]) -> Option<bool> {
        if let Format::Table(table) = self {
            return table.is_refusal(line);
        }
        let value = json::parse(line).ok()?;
        value.get("detail").map(|_| true).or(value.get("answers").map(|_| false))
    }
}

fn json_line(fields: Vec<(String, Value)>) -> String {
    format!("{}\n", Value::Object(fields))
}

/// The fields that a line begins with: the row's id, and any of its columns that are kept.
fn row_fields(place: &Place) -> Vec<(String, Value)> {
    let mut fields = vec![("id".into(), place.id.clone())];
    if !place.kept.is_empty() {
        fields.push(("input".into(), Value::Object(place.kept.clone())));
    }
    fields
}

/// The fields of a response after the row's id, with a mark if the weights are random. A demo's has its own.
pub fn identified_line(place: &Place, mut fields: Vec<(String, Value)>, weights: Weights) -> String {
    fields.splice(..0, row_fields(place));
    if weights == Weights::Random {
        fields.push(("x_synthetic".into(), Value::Bool(true)));
    }
    json_line(fields)
}

/// Whether `line` begins with `opening`, or is torn inside it.
pub fn is_begun(line: &[u8], opening: &str) -> bool {
    line.iter().zip(opening.as_bytes()).all(|(one, other)| one == other)
}

#[cfg(test)]
mod tests {
    use super::super::source::Asked;
    use super::*;
    use hunch_core::answer::Scoring;
    use hunch_core::request::Request;
    use hunch_core::response::{Response, Signature};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_is_whole_only_with_its_last_byte(
            text in "[\"\n\t,\\\\é]{0,5}",
            name in "a\\.(csv|tsv|jsonl)",
            is_refused: bool,
            is_score: bool,
        ) {
            let questions = ["absent", "q"].map(|name| Asked { name: name.into(), is_score }).into();
            let format = Format::of(Path::new(&name), &Survey { questions, ..Survey::default() }, vec![text.clone()], true).unwrap();
            let question = serde_json::json!({"type": "choice", "criteria": {format!("{text}!"): null}});
            let body = serde_json::json!({"state": "s", "questions": {"q": question}});
            let request = Request::parse(body.to_string().as_bytes(), "").unwrap();
            let answers = Scoring::default().answers(&request.questions, &[vec![0.0]]).unwrap();
            let response = Response { request, answers, usage: Default::default() };
            let kept = vec![(text.clone(), text.as_str().into())];
            let place = Place { number: 1, line: 1, id: text.as_str().into(), is_bare: true, kept };
            let line = if is_refused {
                format.refused(&place, &Refusal::usage(400, &text))
            } else {
                format.answered(&place, &Answers::of(&response, Signature::default()), Some(&[&text]), Weights::Random)
            };
            let line = line.into_bytes();
            for cut in 0..=line.len() {
                prop_assert_eq!(format.read_line(&mut &line[..cut]).unwrap(), (line[..cut].to_vec(), cut == line.len()));
            }
            prop_assert_eq!(format.is_refusal(&line), Some(is_refused));
        }
    }
}
