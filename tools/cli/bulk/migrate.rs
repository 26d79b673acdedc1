//! Rewrites the lines that a run with a note of version 1 wrote.
//!
//! Its CSV had three columns for each question and gave a score's levels by their places. Any other name, `.tsv`
//! too, got JSON Lines. Nothing marked the answers of random weights.

use super::answers::{Answers, probability};
use super::lines::{Format, identified_line};
use super::source::Place;
use super::table::{self, Shown, Table};
use hunch_core::json::{self, Value};
use hunch_eval::input::cells::Splitter;
use hunch_eval::receipt::Weights;

const ENDINGS: [&str; 3] = ["", ".probability", ".probabilities"];

fn csv(format: &Format) -> Option<&Table> {
    match format {
        Format::Table(table) if table.delimiter == ',' => Some(table),
        _ => None,
    }
}

/// A format whose lines begin and end as the earlier ones do.
pub fn framing(format: &Format) -> &Format {
    if csv(format).is_some() { format } else { &Format::Json }
}

/// The earlier header.
pub fn header(format: &Format) -> String {
    let Some(table) = csv(format) else { return String::new() };
    let mut names = String::new();
    for question in &table.questions {
        names.extend(ENDINGS.map(|ending| table::cell(&format!("{}{ending}", question.name)) + ","));
    }
    format!("\u{feff}id,{names}\"error\"\n")
}

/// Today's line for a whole earlier one, which answered `request`. `None` if no run can have written it.
pub fn line(format: &Format, earlier: &[u8], place: &Place, request: &Value, weights: Weights) -> Option<Vec<u8>> {
    if let Some(table) = csv(format) {
        return csv_line(table, earlier, place, request, weights).map(Vec::from);
    }
    let fields = json::parse(earlier).ok()?;
    let line = match (format, fields.get("detail")) {
        (Format::Table(table), Some(detail)) => {
            let cause = detail.get("message").unwrap_or(detail).show();
            table.refused(place, &format!("line {}: {cause}", place.line))
        }
        // A line is marked already if a run was killed between its migration and its new note.
        (_, detail) if detail.is_some() || fields.get("x_synthetic").is_some() => return Some(earlier.into()),
        (Format::Table(table), _) => table.answered(place, &Answers::read(request, fields)?.shown, &[], weights),
        _ => {
            fields.get("answers")?;
            let Value::Object(mut fields) = fields else { return None };
            fields.retain(|(key, _)| key != "id");
            identified_line(place, fields, weights)
        }
    };
    Some(line.into())
}

fn csv_line(table: &Table, earlier: &[u8], place: &Place, request: &Value, weights: Weights) -> Option<String> {
    let cells = Splitter::new(b',', false).read(&mut &earlier[..]).ok()?.cells;
    let [_id, own @ .., error] = &cells[..] else { return None };
    if own.len() != ENDINGS.len() * table.questions.len() {
        return None;
    }
    if !error.is_empty() {
        return Some(table.refused(place, str::from_utf8(error).ok()?));
    }
    let mut answers = Vec::new();
    for (asked, [_, _, probabilities]) in table.questions.iter().zip(own.as_chunks().0) {
        if !probabilities.is_empty() {
            let Value::Object(options) = json::parse(probabilities).ok()? else { return None };
            let probabilities = options.iter().map(|(_, value)| probability(value)).collect::<Option<_>>()?;
            let question = request.get("questions")?.get(&asked.name)?;
            answers.push((asked.name.clone(), Shown::with_probabilities(question, probabilities)?));
        }
    }
    Some(table.answered(place, &answers, &[], weights))
}
