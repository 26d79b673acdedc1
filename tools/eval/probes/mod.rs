//! `hunch eval --probes`: asks some of the user's rows again, changed in ways that should not change the answer.
//! docs/probes.md has the method. The report holds counts, and none of the rows' text.

mod company;
mod depth;
mod length;
mod options;
mod padding;
mod report;
mod tally;

use super::session::{Answered, Session};
use crate::input::labelled::{Asked, Case};
use crate::receipt::Answer;
use anyhow::Result;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use hunch_core::json::Value;
use serde::Serialize;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Then test whether answers depend on the options' order or names, on the other questions or on where in a long
    /// state the evidence stands, and whether the server cuts a long state silently
    #[arg(long, env = "HUNCH_PROBES", value_parser = BoolishValueParser::new())]
    pub probes: bool,
    /// The most rows that a probe asks again; the probe of depth takes a quarter as many
    #[arg(long, env = "HUNCH_PROBE_ROWS", value_name = "N", default_value_t = 32,
        value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    probe_rows: usize,
    /// The longest prompt that the probes send
    #[arg(long, env = "HUNCH_PROBE_TOKENS", value_name = "TOKENS", default_value_t = 40_000,
        value_parser = RangedU64ValueParser::<usize>::new().range(length::LEAST_TOKENS as u64..=1 << 22))]
    probe_tokens: usize,
}

#[derive(Serialize)]
pub struct Report {
    rotated: Outcome<options::Moved>,
    reversed: Outcome<options::Moved>,
    renamed: Outcome<options::Moved>,
    alone: Outcome<tally::Tally>,
    depth: Outcome<depth::Depths>,
    length: length::Ladder,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome<T> {
    Ran(T),
    Skipped { skipped: &'static str },
}

/// A row, and the answers that it got as it was written.
#[derive(Clone, Copy)]
struct Known<'a> {
    case: &'a Case,
    answers: &'a [Option<Answer>],
}

impl<'a> Known<'a> {
    /// The questions that got a valid answer, with their indices.
    fn answered(self) -> impl Iterator<Item = (usize, &'a Asked, &'a Answer)> + Clone {
        let pairs = self.case.questions.iter().zip(self.answers).enumerate();
        pairs.filter_map(|(index, (asked, answer))| Some((index, asked, answer.as_ref()?)))
    }
}

pub fn run(args: &Args, session: &Session, cases: &[Case], answered: &[Answered]) -> Result<Report> {
    let known: Vec<Known> =
        cases.iter().zip(answered).map(|(case, answered)| Known { case, answers: &answered.answers }).collect();
    eprintln!("probing the options' order and names");
    let moved = |change| options::run(session, &known, args.probe_rows, change);
    let rotated = moved(options::Change::Rotate)?;
    let reversed = moved(options::Change::Reverse)?;
    let renamed = moved(options::Change::Rename)?;
    let alone = company::run(session, &known, args.probe_rows)?;
    eprintln!("probing states of up to {} tokens", args.probe_tokens);
    let length = length::run(session, args.probe_tokens)?;
    let depth = depth::run(session, &known, args.probe_rows.div_ceil(4), &length)?;
    Ok(Report { rotated, reversed, renamed, alone, depth, length })
}

/// At most `most` of `all`, at even steps: files are often sorted by set or by label.
fn sample<T>(all: impl IntoIterator<Item = T>, most: usize) -> Vec<T> {
    let all: Vec<T> = all.into_iter().collect();
    let (count, taken) = (all.len(), most.min(all.len()));
    all.into_iter().enumerate().filter(|(index, _)| index * taken % count < taken).map(|(_, one)| one).collect()
}

fn field_mut<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let Value::Object(fields) = object else { return None };
    fields.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
}

/// `case` with only its question at `index`.
fn only(case: &Case, index: usize) -> Case {
    let mut case = case.clone();
    case.questions = vec![case.questions.swap_remove(index)];
    if let Some(Value::Object(questions)) = field_mut(&mut case.body, "questions") {
        questions.retain(|(name, _)| *name == case.questions[0].name);
    }
    case
}

fn first(answered: &Answered) -> Option<&Answer> {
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
