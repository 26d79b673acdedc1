//! What the probes share: the rows that were answered, and ways to choose and change them.

use crate::client::Answered;
use crate::input::labelled::{Asked, Case};
use crate::receipt::Answer;
use hunch_core::json::Value;
use serde::Serialize;

/// What one probe found, or why it did not run.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Probe<T> {
    Ran(T),
    Skipped { skipped: &'static str },
}

/// A row, and the answers that it got as it was written.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub case: &'a Case,
    pub answers: &'a [Option<Answer>],
}

impl<'a> Known<'a> {
    /// The questions that got a valid answer, with their indices.
    pub fn answered(self) -> impl Iterator<Item = (usize, &'a Asked, &'a Answer)> + Clone {
        let pairs = self.case.questions.iter().zip(self.answers).enumerate();
        pairs.filter_map(|(index, (asked, answer))| Some((index, asked, answer.as_ref()?)))
    }
}

/// Takes at most `most` of `all`, at even steps: files are often sorted by set or by label.
pub fn sample<T>(all: impl IntoIterator<Item = T>, most: usize) -> Vec<T> {
    let all: Vec<T> = all.into_iter().collect();
    let count = all.len();
    let taken = most.min(all.len());
    all.into_iter().enumerate().filter(|(index, _)| index * taken % count < taken).map(|(_, one)| one).collect()
}

pub fn field_mut<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let Value::Object(fields) = object else { return None };
    fields.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
}

/// `case` with only its question at `index`.
pub fn only(case: &Case, index: usize) -> Case {
    let mut case = case.clone();
    case.questions = vec![case.questions.swap_remove(index)];
    if let Some(Value::Object(questions)) = field_mut(&mut case.body, "questions") {
        questions.retain(|(name, _)| *name == case.questions[0].name);
    }
    case
}

pub fn first(answered: &Answered) -> Option<&Answer> {
    answered.answers.first()?.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_bounded_and_evenly_spread() {
        assert_eq!(sample(0..100, 4), [0, 25, 50, 75]);
        for count in 0..40 {
            for most in 1..50 {
                let taken = sample(0..count, most);
                assert_eq!(taken.len(), count.min(most));
                assert!(taken.windows(2).all(|pair| pair[1] - pair[0] <= count.div_ceil(most)));
            }
        }
    }
}
