//! The figures of each question, which follow from a run's rows. tests/oracle/test_questions.py checks them against scikit-learn.

use super::row::Row;
use super::summary::Part;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

/// The least probabilities at which an answer might be taken without review.
const THRESHOLDS: [f64; 7] = [0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];

#[derive(Debug, Serialize)]
pub struct QuestionFigures<'a> {
    pub question: &'a str,
    #[serde(flatten)]
    pub part: Part,
    /// The commonest label, and the accuracy of always giving it. `None` where `options` is empty.
    pub majority: Option<Majority<'a>>,
    /// It is empty unless the question is scored, and every scored row names its options.
    pub options: Vec<OptionFigures<'a>>,
    /// It is empty unless the question is scored.
    pub coverage: Vec<Coverage>,
}

#[derive(Debug, Serialize)]
pub struct Majority<'a> {
    pub option: &'a str,
    pub accuracy: f64,
}

/// One option, over the scored rows.
#[derive(Debug, Default, Serialize)]
pub struct OptionFigures<'a> {
    pub option: &'a str,
    /// The rows that have it as their label.
    pub labelled: usize,
    /// The rows that got it as their answer.
    pub predicted: usize,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    /// How often each answer was given where this is the label: its row of the confusion table, without the zeros.
    pub answers: BTreeMap<&'a str, usize>,
}

/// The scored rows whose answer has at least the probability `threshold`.
#[derive(Debug, Serialize)]
pub struct Coverage {
    pub threshold: f64,
    pub answered: usize,
    /// Their share of all the scored rows.
    pub share: f64,
    pub accuracy: Option<f64>,
}

fn ratio(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// The figures of each name of a question, in the order met.
pub fn by_question(rows: &[Row]) -> Vec<QuestionFigures<'_>> {
    let mut places = HashMap::new();
    let mut questions: Vec<Vec<&Row>> = Vec::new();
    for row in rows {
        let at = *places.entry(&row.question).or_insert(questions.len());
        if at == questions.len() {
            questions.push(Vec::new());
        }
        questions[at].push(row);
    }
    questions.iter().map(|rows| figures(rows)).collect()
}

fn figures<'a>(rows: &[&'a Row]) -> QuestionFigures<'a> {
    let part = Part::of(rows);
    let scored = part.quality.as_ref().map_or(0, |quality| quality.scored);
    let options = options(rows).unwrap_or_default();
    // Of equals, `max_by_key` takes the last.
    let commonest = options.iter().rev().max_by_key(|option| option.labelled);
    let majority =
        commonest.and_then(|top| Some(Majority { option: top.option, accuracy: ratio(top.labelled, scored)? }));
    let coverage = THRESHOLDS.iter().filter_map(|&threshold| coverage(rows, scored, threshold)).collect();
    QuestionFigures { question: &rows[0].question, part, majority, options, coverage }
}

/// Options are told by name, so rows may list them in different orders. `None` if a scored row has no names.
fn options<'a>(rows: &[&'a Row]) -> Option<Vec<OptionFigures<'a>>> {
    let mut places = HashMap::new();
    let mut options = Vec::new();
    for row in rows {
        let Some(expected) = row.expected else { continue };
        let names = row.options.as_ref()?;
        for name in names {
            places.entry(name).or_insert_with(|| {
                options.push(OptionFigures { option: name, ..OptionFigures::default() });
                options.len() - 1
            });
        }
        let label = places[&names[expected]];
        options[label].labelled += 1;
        if let Some(answer) = &row.answer {
            let name = &names[answer.predicted];
            options[places[name]].predicted += 1;
            *options[label].answers.entry(name).or_default() += 1;
        }
    }
    for option in &mut options {
        let right = option.answers.get(option.option).copied().unwrap_or(0);
        option.precision = ratio(right, option.predicted);
        option.recall = ratio(right, option.labelled);
    }
    Some(options)
}

fn coverage(rows: &[&Row], scored: usize, threshold: f64) -> Option<Coverage> {
    let mut answered = 0;
    let mut right = 0;
    for row in rows {
        if let (Some(expected), Some(answer)) = (row.expected, &row.answer)
            && answer.probabilities[answer.predicted] >= threshold
        {
            answered += 1;
            right += usize::from(answer.predicted == expected);
        }
    }
    Some(Coverage { threshold, answered, share: ratio(answered, scored)?, accuracy: ratio(right, answered) })
}
