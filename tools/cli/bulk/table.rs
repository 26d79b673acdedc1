//! Answers as CSV or TSV, for a spreadsheet.

use super::source::{Asked, Place};
use anyhow::{Result, bail, ensure};
use hunch_core::answer::{Answer, likeliest};
use hunch_core::json::Value;
use hunch_core::request::{Kind, MAX_QUESTIONS};
use hunch_eval::input::text_of;
use hunch_eval::level_names;
use hunch_eval::receipt::Weights;
use std::collections::BTreeSet;

/// The column, or the field, that names a row's doubtful answers.
pub const REVIEW: &str = "needs_review";

pub struct Table {
    pub delimiter: char,
    pub questions: Vec<Asked>,
    /// The headings of the input's own columns, which come before the answers.
    kept: Vec<String>,
    has_review: bool,
}

/// A spreadsheet runs a cell that begins with one of these signs, quoted or not, unless an apostrophe comes first.
/// One goes before a text's own apostrophe too, so that taking one off always gives the text back.
pub fn cell(text: &str) -> String {
    let is_risky = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\n', '\'']);
    format!("\"{}{}\"", if is_risky { "'" } else { "" }, text.replace('"', "\"\""))
}

/// One of the input's own cells. A negative number is no formula, and stays a number.
fn kept_cell(value: &Value) -> String {
    let text = text_of(value);
    let is_digits = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    match value {
        Value::Null => String::new(),
        Value::Number(_) => text.into(),
        _ if text.len() > 1 && text.strip_prefix('-').is_some_and(is_digits) => format!("\"{text}\""),
        _ => cell(&text),
    }
}

/// What follows a question's name in each of its columns.
fn endings(question: &Asked) -> &'static [&'static str] {
    if question.is_score {
        &["", ".score", ".probability", ".probabilities"]
    } else {
        &["", ".probability", ".probabilities"]
    }
}

/// As much of an answer as a table shows.
pub enum Shown {
    /// Each option's name and probability, and the score of a score.
    Options(Vec<(String, f64)>, Option<f64>),
    /// A box's edges as JSON, and its confidence.
    Box(String, f64),
}

impl Shown {
    pub fn of(kind: &Kind, answer: &Answer) -> Shown {
        if let &Answer::Box { top, bottom, left, right, confidence } = answer {
            let edges = serde_json::json!({"top": top, "bottom": bottom, "left": left, "right": right});
            return Shown::Box(edges.to_string(), confidence);
        }
        let names = match kind {
            Kind::Noul(_) => vec!["no".into(), "yes".into()],
            Kind::Choice(options) => options.iter().map(|(key, _)| key.clone()).collect(),
            Kind::Score(levels) => level_names(levels),
            Kind::Box => Vec::new(),
        };
        let score = if let Answer::Score { score, .. } = answer { Some(*score) } else { None };
        Shown::Options(names.into_iter().zip(answer.probabilities()).collect(), score)
    }

    /// The probability of the likeliest option, or a box's confidence.
    pub fn probability(&self) -> f64 {
        match self {
            Shown::Options(options, _) => options.iter().map(|(_, probability)| *probability).fold(0.0, f64::max),
            Shown::Box(_, confidence) => *confidence,
        }
    }

    /// A cell for each of the question's `endings`.
    fn cells(&self, question: &Asked) -> Vec<String> {
        let (name, probability, score, all) = match self {
            Shown::Box(edges, confidence) => (edges, confidence, None, String::new()),
            Shown::Options(options, score) => {
                let probabilities: Vec<f64> = options.iter().map(|(_, probability)| *probability).collect();
                let (name, probability) = &options[likeliest(&probabilities)];
                (name, probability, *score, cell(&serde_json::Value::from_iter(options.iter().cloned()).to_string()))
            }
        };
        let mut cells = vec![cell(name)];
        if question.is_score {
            cells.push(score.map(|score| score.to_string()).unwrap_or_default());
        }
        cells.extend([probability.to_string(), all]);
        cells
    }
}

impl Table {
    pub fn new(delimiter: char, questions: Vec<Asked>, kept: Vec<String>, has_review: bool) -> Result<Table> {
        ensure!(questions.len() <= MAX_QUESTIONS, "the rows ask over {MAX_QUESTIONS} questions. Write JSON Lines");
        let mut table = Table { delimiter, questions, kept: Vec::new(), has_review };
        let mut seen = BTreeSet::from(["id".into()]);
        if let Some(repeated) = table.columns().into_iter().find(|name| !seen.insert(name.clone())) {
            bail!("two columns would be named {repeated:?}. Rename the question");
        }
        // Spreadsheets and databases take names that differ only in case for the same.
        let mut taken: BTreeSet<String> = seen.iter().map(|name| name.to_lowercase()).collect();
        for mut name in kept {
            while !taken.insert(name.to_lowercase()) {
                name.insert_str(0, "input.");
            }
            table.kept.push(name);
        }
        Ok(table)
    }

    /// The names of the columns after `id`.
    fn columns(&self) -> Vec<String> {
        let mut names = self.kept.clone();
        for question in &self.questions {
            names.extend(endings(question).iter().map(|ending| format!("{}{ending}", question.name)));
        }
        names.extend(self.has_review.then(|| REVIEW.into()));
        names.extend(["x_warning".into(), "error".into()]);
        names
    }

    fn join(&self, cells: &[String]) -> String {
        cells.join(&self.delimiter.to_string()) + "\n"
    }

    /// Without the byte order mark, Excel takes UTF-8 for a local code page.
    pub fn header(&self) -> String {
        let names: Vec<String> = self.columns().iter().map(|name| cell(name)).collect();
        format!("\u{feff}id{}{}", self.delimiter, self.join(&names))
    }

    pub fn opening(&self, place: &Place) -> String {
        format!("{}{}", cell(&place.id.show()), self.delimiter)
    }

    /// The line of a row that has these `answers`, by name, of which those named in `doubtful` are to be reviewed.
    pub fn answered(&self, place: &Place, answers: &[(String, Shown)], doubtful: &[&str], weights: Weights) -> String {
        let warning = match weights {
            Weights::Trained => "",
            Weights::Demo => "demo model",
            Weights::Random => "random weights",
        };
        self.line(place, answers, [&doubtful.join(", "), warning, ""])
    }

    pub fn refused(&self, place: &Place, error: &str) -> String {
        self.line(place, &[], ["no answer", "", error])
    }

    fn line(&self, place: &Place, answers: &[(String, Shown)], [review, warning, error]: [&str; 3]) -> String {
        let mut cells: Vec<String> = place.kept.iter().map(|(_, value)| kept_cell(value)).collect();
        cells.resize(self.kept.len(), String::new());
        for question in &self.questions {
            match answers.iter().find(|(name, _)| *name == question.name) {
                Some((_, answer)) => cells.extend(answer.cells(question)),
                None => cells.extend(endings(question).iter().map(|_| String::new())),
            }
        }
        let remarks = self.has_review.then_some(review).into_iter().chain([warning, error]);
        cells.extend(remarks.map(|text| if text.is_empty() { String::new() } else { cell(text) }));
        self.opening(place) + &self.join(&cells)
    }

    /// The cells of a line, with `id`, `x_warning` and `error`.
    fn width(&self) -> usize {
        let answers: usize = self.questions.iter().map(|question| endings(question).len()).sum();
        self.kept.len() + answers + usize::from(self.has_review) + 3
    }

    /// Whether a whole line holds a refusal. `None` if it is not as wide as the table.
    pub fn is_refusal(&self, line: &[u8]) -> Option<bool> {
        let delimiter = self.delimiter as u8;
        let unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
        let delimiters = unquoted.filter(|&&byte| byte == delimiter).count();
        (delimiters + 1 == self.width()).then(|| !line.ends_with(&[delimiter, b'\n']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn line(levels: [&str; 2], weights: Weights) -> String {
        let table = Table::new(',', vec![Asked { name: "q".into(), is_score: true }], Vec::new(), false).unwrap();
        let kind = Kind::Score(levels.map(Value::from).into());
        let answer = hunch_core::answer::Scoring::default().answer(&kind, vec![0.25, 0.75]);
        let place = Place { number: 1, line: 1, id: "a".into(), is_bare: false, kept: Vec::new() };
        table.answered(&place, &[("q".into(), Shown::of(&kind, &answer))], &[], weights)
    }

    #[test]
    fn a_level_is_written_as_its_text_and_only_an_untrained_model_is_marked() {
        let stars = ["1", "2"];
        let cells = r#""a","2",0.75,0.75,"{""1"":0.25,""2"":0.75}""#;
        assert_eq!(line(stars, Weights::Trained), format!("{cells},,\n"));
        assert_eq!(line(stars, Weights::Demo), format!("{cells},\"demo model\",\n"));
        let alike = line(["so-so", "so-so"], Weights::Trained);
        assert!(alike.starts_with(r#""a","so-so (1)",0.75,0.75,"{""so-so (0)"":0.25,"#), "{alike}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cell_is_no_formula_and_gives_its_text_back(text in "[-=+@'\" \t\r\n,a]{0,5}") {
            let written = cell(&text);
            let read = written[1..written.len() - 1].replace("\"\"", "\"");
            prop_assert!(!read.trim_start().starts_with(['=', '+', '-', '@']));
            prop_assert_eq!(read.strip_prefix('\'').unwrap_or(&read), text);
        }
    }
}
