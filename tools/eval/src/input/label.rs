//! Which of a question's answers a label means.

use super::columns::is_same;
use super::options::ScoreLabels;
use anyhow::{Result, bail};
use hunch_core::json::Value;

/// `no` and `yes`, a choice's keys, or a score's places. `None` if the question is malformed.
pub fn answers(question: &Value) -> Option<Vec<String>> {
    Some(match (question.get("type")?.as_str()?, question.get("criteria")) {
        ("noul", _) => vec!["no".into(), "yes".into()],
        ("choice", Some(Value::Object(options))) => options.iter().map(|(key, _)| key.clone()).collect(),
        ("score", Some(Value::Array(levels))) => (0..levels.len()).map(|level| level.to_string()).collect(),
        _ => return None,
    })
}

/// A column of whole numbers with a gap in it is often saved as `1.0`.
fn plain(label: &str) -> &str {
    let label = label.trim();
    label.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(label)
}

fn truth(label: &str) -> Option<bool> {
    match &*plain(label).to_lowercase() {
        "yes" | "y" | "true" | "t" | "1" => Some(true),
        "no" | "n" | "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// The places of the `names` that are `label` exactly, or else but for case and space.
fn matching(names: &[String], label: &str) -> Vec<usize> {
    let loosely = || (0..names.len()).filter(|&at| is_same(plain(&names[at]), plain(label))).collect();
    names.iter().position(|name| name == label).map_or_else(loosely, |at| vec![at])
}

/// The texts of a score's levels. `None` for any other question.
fn levels(question: &Value) -> Option<Vec<String>> {
    match (question.get("type")?.as_str()?, question.get("criteria")?) {
        ("score", Value::Array(levels)) => Some(levels.iter().map(|level| level.show().into()).collect()),
        _ => None,
    }
}

/// The number that a score's label is, unless the label is a level's own text.
pub fn as_place(label: &Value, question: &Value) -> Option<usize> {
    let levels = levels(question)?;
    let text = label.show();
    let number = plain(&text).parse().ok()?;
    matching(&levels, &text).is_empty().then_some(number)
}

/// The levels that a score's label could mean.
fn find_level(label: &Value, levels: &[String], kind: Option<ScoreLabels>) -> Result<Vec<usize>> {
    let text = label.show();
    let by_text = matching(levels, &text);
    let first = usize::from(kind == Some(ScoreLabels::FromOne));
    let number = plain(&text).parse::<usize>().ok().filter(|_| kind != Some(ScoreLabels::Text));
    let by_place = number.and_then(|number| number.checked_sub(first)).filter(|&place| place < levels.len());
    match by_place {
        Some(place) if kind.is_some() || by_text.is_empty() || by_text == [place] => Ok(vec![place]),
        Some(_) => bail!("{label} could be a level's text, or its place from 0. Give --score-labels text or index"),
        None if kind.is_some() && number.is_some() => {
            bail!("{label} is not the place, from {first}, of one of the levels {levels:?}")
        }
        None if !by_text.is_empty() => Ok(by_text),
        None if number == Some(levels.len()) => {
            bail!(
                "{label} is past the levels {levels:?}, counted from 0. If they count from 1, give --score-labels from-1"
            )
        }
        None => bail!("{label} is neither one of the levels {levels:?} nor the place of one, from {first}"),
    }
}

/// The places of a noul's or a choice's `answers` that `text` could mean.
fn find_answer(text: &str, answers: &[String]) -> Vec<usize> {
    let mut found = matching(answers, text);
    if let ([], [one, other], Some(meant)) = (&found[..], answers, truth(text))
        && truth(one).zip(truth(other)).is_some_and(|(one, other)| one != other)
    {
        found.push(usize::from(truth(other) == Some(meant)));
    }
    found
}

/// The place of `label` among `answers`, which are those of `question` in its own order.
pub fn find(label: &Value, question: &Value, answers: &[String], kind: Option<ScoreLabels>) -> Result<usize> {
    match levels(question) {
        Some(levels) => only(label, &find_level(label, &levels, kind)?, answers),
        None => find_among(label, answers),
    }
}

/// The place of `label` among `answers`, by their spelling alone.
pub fn find_among(label: &Value, answers: &[String]) -> Result<usize> {
    only(label, &find_answer(&label.show(), answers), answers)
}

fn only(label: &Value, found: &[usize], answers: &[String]) -> Result<usize> {
    match *found {
        [only] => Ok(only),
        [] => bail!("{label} is none of the answers {answers:?}"),
        [one, other, ..] => bail!("{label} could be {:?} or {:?}. Spell it exactly", answers[one], answers[other]),
    }
}
