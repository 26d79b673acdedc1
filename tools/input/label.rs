//! Which of a question's answers a label means.

use super::columns::is_same;
use anyhow::{Result, bail};
use hunch_core::json::Value;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ScoreLabels {
    /// A level's place, counted from 0
    Index,
    /// A level's own text
    Text,
}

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

/// Those of `names` that are `label` exactly, or else but for case and space.
fn matching(names: &[String], label: &str) -> Vec<usize> {
    let loosely = || (0..names.len()).filter(|&at| is_same(plain(&names[at]), plain(label))).collect();
    names.iter().position(|name| name == label).map_or_else(loosely, |at| vec![at])
}

/// The place of `label` among `answers`, which are those of `question`.
pub fn find(label: &Value, question: &Value, answers: &[String], scores: Option<ScoreLabels>) -> Result<usize> {
    let text = label.show();
    let mut found = matching(answers, &text);
    if let (Some("score"), Some(Value::Array(levels))) =
        (question.get("type").and_then(Value::as_str), question.get("criteria"))
    {
        let levels: Vec<String> = levels.iter().map(|level| level.show().into()).collect();
        let by_text = matching(&levels, &text).into_iter().flat_map(|level| matching(answers, &level.to_string()));
        let by_text: Vec<usize> = by_text.collect();
        match scores {
            Some(ScoreLabels::Index) => {}
            Some(ScoreLabels::Text) => found = by_text,
            None if found.is_empty() => found = by_text,
            None if by_text.is_empty() || by_text == found => {}
            None => bail!("{label} could be a level's text, or its place from 0. Give --score-labels text or index"),
        }
        match (&found[..], scores) {
            ([], Some(ScoreLabels::Index)) => {
                bail!("{label} is not the place, from 0, of one of the levels {levels:?}")
            }
            ([], Some(ScoreLabels::Text)) => bail!("{label} is none of the levels {levels:?}"),
            ([], None) => bail!("{label} is neither one of the levels {levels:?} nor the place of one, from 0"),
            _ => {}
        }
    } else if let ([], [one, other], Some(meant)) = (&found[..], answers, truth(&text))
        && truth(one).zip(truth(other)).is_some_and(|(one, other)| one != other)
    {
        found.push(usize::from(truth(other) == Some(meant)));
    }
    match found[..] {
        [only] => Ok(only),
        [] => bail!("{label} is none of the answers {answers:?}"),
        [one, other, ..] => bail!("{label} could be {:?} or {:?}. Spell it exactly", answers[one], answers[other]),
    }
}
