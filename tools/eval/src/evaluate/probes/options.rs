//! Whether a choice's answer follows its option to another place, and its description to another name.

use super::known::{Known, Probe, field_mut, sample};
use super::tally::{Tally, is_first};
use crate::client::Caller;
use crate::input::labelled::{Asked, Case};
use crate::receipt::Answer;
use anyhow::Result;
use hunch_core::json::Value;
use serde::Serialize;

type Options = [(String, Value)];

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Rotate,
    Reverse,
    /// The names rotate and the descriptions keep their places, so that a liking for a place does not show here.
    Rename,
}

impl Change {
    fn applies_to(self, options: &Options) -> bool {
        let is_own = |(index, (_, text)): (usize, &(String, Value))| {
            !text.is_falsy() && options[..index].iter().all(|(_, other)| other != text)
        };
        options.len() > 1 && (self != Change::Rename || options.iter().enumerate().all(is_own))
    }

    fn apply(self, options: &mut Options) {
        match self {
            Change::Rotate => options.rotate_left(1),
            Change::Reverse => options.reverse(),
            Change::Rename => {
                let mut names: Vec<String> = options.iter().map(|(name, _)| name.clone()).collect();
                names.rotate_left(1);
                for (option, name) in options.iter_mut().zip(names) {
                    option.0 = name;
                }
            }
        }
    }
}

#[derive(Default, Serialize)]
pub struct Moved {
    #[serde(flatten)]
    pub tally: Tally,
    /// The flips in which the answer stayed with its old place or, after a renaming, with its old name.
    pub stayed: usize,
}

pub fn run(caller: &Caller, known: &[Known], max_rows: usize, change: Change) -> Result<Probe<Moved>> {
    let choices = |row| changeable(row, change);
    let rows = sample(known.iter().filter(|&&row| !choices(row).is_empty()), max_rows);
    if rows.is_empty() {
        let skipped = match change {
            Change::Rename => "no answered choice has a different description for each of two or more options",
            _ => "no answered question is a choice of two or more options",
        };
        return Ok(Probe::Skipped { skipped });
    }
    let mut moved = Moved::default();
    for &row in rows {
        let mut case = row.case.clone();
        let choices = choices(row);
        for (_, asked, _) in &choices {
            let question = field_mut(&mut case.body, "questions").and_then(|all| field_mut(all, &asked.name));
            if let Some(Value::Object(options)) = question.and_then(|question| field_mut(question, "criteria")) {
                change.apply(options);
            }
        }
        let answers = caller.ask(&case)?.answers;
        for (index, asked, before) in choices {
            // For each label, the label that now stands where it stood.
            let heirs = heirs(asked, options(row.case, asked), options(&case, asked));
            let Some(after) = &answers[index] else {
                moved.tally.add(before, None);
                continue;
            };
            let by_place: Vec<f64> = heirs.iter().map(|&heir| after.probabilities[heir]).collect();
            let (followed, stayed) = match change {
                Change::Rename => (by_place, after.probabilities.clone()),
                _ => (after.probabilities.clone(), by_place),
            };
            let has_flipped = moved.tally.add(before, Some(&Answer { probabilities: followed, ..*after }));
            moved.stayed += usize::from(has_flipped && is_first(&stayed, before.predicted));
        }
    }
    Ok(Probe::Ran(moved))
}

fn changeable(row: Known<'_>, change: Change) -> Vec<(usize, &Asked, &Answer)> {
    row.answered().filter(|(_, asked, _)| change.applies_to(options(row.case, asked))).collect()
}

/// A question's options. It has none here unless it is a choice whose options are its labels.
fn options<'a>(case: &'a Case, asked: &Asked) -> &'a Options {
    let criteria = || case.body.get("questions")?.get(&asked.name)?.get("criteria");
    match criteria() {
        Some(Value::Object(options))
            if asked.kind == "choice"
                && options.len() == asked.labels.len()
                && options.iter().all(|(name, _)| asked.labels.contains(name)) =>
        {
            options
        }
        _ => &[],
    }
}

fn heirs(asked: &Asked, before: &Options, after: &Options) -> Vec<usize> {
    let label = |name: &String| asked.labels.iter().position(|label| label == name).expect("an option is a label");
    let mut heirs = vec![0; before.len()];
    for ((old, _), (new, _)) in before.iter().zip(after) {
        heirs[label(old)] = label(new);
    }
    heirs
}
