//! How an answer is written, and how one that was written is known again.

use super::flow::Answer;
use super::source::{Place, Survey};
use anyhow::{Context, Result, ensure};
use hunch_core::json::{self, Value};
use hunch_core::request::MAX_QUESTIONS;
use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::path::Path;

pub enum Format {
    /// JSON Lines in which a bare request gets the server's body and nothing more.
    Bodies,
    /// JSON Lines that each begin with an `id`.
    Json,
    /// With columns for each of these questions.
    Csv(Vec<String>),
}

fn columns(questions: &[String]) -> Vec<String> {
    let own =
        questions.iter().flat_map(|name| ["", ".probability", ".probabilities"].map(|end| format!("{name}{end}")));
    ["id".into()].into_iter().chain(own).chain(["error".into()]).collect()
}

/// A spreadsheet runs a cell that begins with one of these signs, quoted or not, unless an apostrophe comes first.
/// One goes before a text's own apostrophe too, so that taking one off always gives the text back.
fn cell(text: &str) -> String {
    let is_risky = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\n', '\'']);
    format!("\"{}{}\"", if is_risky { "'" } else { "" }, text.replace('"', "\"\""))
}

/// The likeliest answer, its probability, and those of all.
fn answer_cells(answer: &Value) -> Option<[String; 3]> {
    let number = |value: &Value| value.show().parse::<f64>().ok();
    let probabilities: Vec<(&str, f64)> = match answer.get("probabilities") {
        Some(Value::Object(all)) => all.iter().map(|(key, p)| Some((&**key, number(p)?))).collect::<Option<_>>()?,
        _ => number(answer.get("noul")?).map(|yes| vec![("no", 1.0 - yes), ("yes", yes)])?,
    };
    let (label, probability) = probabilities.iter().reduce(|best, next| if next.1 > best.1 { next } else { best })?;
    let all = serde_json::Value::from_iter(probabilities.iter().copied());
    Some([cell(label), probability.to_string(), cell(&all.to_string())])
}

impl Format {
    pub fn of(path: &Path, survey: &Survey) -> Result<Format> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return Ok(Format::Json);
        }
        let questions = survey.questions.clone();
        ensure!(questions.len() <= MAX_QUESTIONS, "the rows ask over {MAX_QUESTIONS} questions. Write JSON Lines");
        let mut seen = BTreeSet::new();
        let repeated = columns(&questions).into_iter().find(|name| !seen.insert(name.clone()));
        ensure!(
            repeated.is_none(),
            "two columns would be named {:?}. Rename the question",
            repeated.unwrap_or_default()
        );
        Ok(Format::Csv(questions))
    }

    /// Without the byte order mark, Excel takes UTF-8 for a local code page.
    pub fn header(&self) -> String {
        let Format::Csv(questions) = self else { return String::new() };
        let names: Vec<String> = columns(questions)[1..].iter().map(|name| cell(name)).collect();
        format!("\u{feff}id,{}\n", names.join(","))
    }

    /// How the line of this row begins, whatever its answer.
    pub fn opening(&self, place: &Place) -> String {
        match self {
            Format::Bodies if place.is_bare => "{".into(),
            Format::Bodies | Format::Json => format!("{{\"id\": {}, ", place.id),
            Format::Csv(_) => format!("{},", cell(&place.id.show())),
        }
    }

    pub fn line(&self, place: &Place, answer: Answer) -> Result<Vec<u8>> {
        let rest = match (self, answer) {
            (Format::Csv(questions), Ok(body)) => {
                let answers = json::parse(&body)?.take("answers");
                let cells = |name: &String| answers.get(name).map_or(Some(Default::default()), answer_cells);
                let cells: Option<Vec<_>> = questions.iter().map(cells).collect();
                (cells.context("an answer has no probabilities")?.concat().join(",") + ",").into()
            }
            (Format::Csv(questions), Err(refusal)) => {
                (",,,".repeat(questions.len()) + &cell(&format!("line {}: {refusal}", place.line))).into()
            }
            (_, Ok(body)) => body[1..].to_vec(),
            (Format::Bodies, Err(refusal)) if place.is_bare => refusal.body()[1..].to_vec(),
            (_, Err(refusal)) => [format!("\"line\": {}, ", place.line).as_bytes(), &refusal.body()[1..]].concat(),
        };
        Ok([self.opening(place).as_bytes(), &rest, b"\n"].concat())
    }

    /// The next line, with any line breaks in its cells, and whether it is whole.
    pub fn read_line(&self, file: &mut impl BufRead) -> io::Result<(Vec<u8>, bool)> {
        let (mut line, mut quotes) = (Vec::new(), 0);
        loop {
            let start = line.len();
            if file.read_until(b'\n', &mut line)? == 0 || !line.ends_with(b"\n") {
                return Ok((line, false));
            }
            quotes += line[start..].iter().filter(|&&byte| byte == b'"').count();
            if quotes % 2 == 0 || !matches!(self, Format::Csv(_)) {
                return Ok((line, true));
            }
        }
    }

    /// Whether a whole line holds a refusal. `None` if it holds neither that nor an answer.
    pub fn is_refusal(&self, line: &[u8]) -> Option<bool> {
        if let Format::Csv(questions) = self {
            let unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
            let commas = unquoted.filter(|&&byte| byte == b',').count();
            return (commas == 3 * questions.len() + 1).then(|| !line.ends_with(b",\n"));
        }
        let value = json::parse(line).ok()?;
        value.get("detail").map(|_| true).or(value.get("answers").map(|_| false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hunch_core::refusal::Refusal;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cell_is_no_formula_and_gives_its_text_back(text in "[-=+@'\" \t\r\n,a]{0,5}") {
            let written = cell(&text);
            let read = written[1..written.len() - 1].replace("\"\"", "\"");
            prop_assert!(!read.trim_start().starts_with(['=', '+', '-', '@']));
            prop_assert_eq!(read.strip_prefix('\'').unwrap_or(&read), text);
        }

        #[test]
        fn a_line_is_whole_only_with_its_last_byte(text in "[\"\n,\\\\é]{0,5}", is_refused: bool, is_csv: bool) {
            let format = if is_csv { Format::Csv(vec!["absent".into(), "q".into()]) } else { Format::Json };
            let body = serde_json::json!({"answers": {"q": {"probabilities": {&text: 1.0}}}}).to_string();
            let answer = if is_refused { Err(Refusal::usage(400, &text)) } else { Ok(body.into()) };
            let line = format.line(&Place { line: 1, id: text.as_str().into(), is_bare: true }, answer).unwrap();
            for cut in 0..=line.len() {
                prop_assert_eq!(format.read_line(&mut &line[..cut]).unwrap(), (line[..cut].to_vec(), cut == line.len()));
            }
            prop_assert_eq!(format.is_refusal(&line), Some(is_refused));
        }
    }
}
