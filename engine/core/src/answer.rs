//! Option logits to the response's bytes. All of it is in f64, and nothing is rounded.

use crate::json::Value;
use crate::request::{Api, Echo, Kind, Question, Request};
use crate::{Error, Result};
use alloc::string::ToString;
use alloc::{format, vec, vec::Vec};

/// What a request cost, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Those of a pack included.
    pub input_tokens: usize,
    /// Of a pack that was held.
    pub cached_tokens: usize,
    /// Of a pack that was built for this request.
    pub cache_write_tokens: usize,
}

/// What `confidence` is, for a choice or a score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confidence {
    /// System One's formulas, by which an even spread has none.
    #[default]
    Rescaled,
    /// The largest probability.
    Top,
}

impl Confidence {
    /// The spelling of `--confidence`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rescaled => "rescaled",
            Self::Top => "top",
        }
    }
}

/// What shapes a response besides the request and the logits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style<'a> {
    pub model: &'a str,
    pub is_demo: bool,
    pub confidence: Confidence,
    /// A noul's likelier side is given no less than this. 0 is no floor.
    pub noul_floor: f64,
}

/// Any other would do nothing, or make every answer certain.
pub fn is_noul_floor(floor: f64) -> bool {
    floor == 0.0 || (0.5 < floor && floor < 1.0)
}

/// The body of a 200, in the request's own API. `logits` holds each question's option logits, already divided by
/// its temperature.
pub fn body(style: Style, request: &Request, logits: &[Vec<f64>], usage: Usage) -> Result<Vec<u8>> {
    let Api::Decisions(echoes) = &request.api else {
        return response(style, &request.questions, logits, usage.input_tokens);
    };
    let answers =
        echoes.iter().zip(answers(style, &request.questions, logits)?).map(|(echo, answer)| decision(echo, answer));
    let Usage { input_tokens, cached_tokens, cache_write_tokens } = usage;
    let cache = [("cached_tokens", cached_tokens.into()), ("cache_write_tokens", cache_write_tokens.into())];
    let usage = Value::object([
        ("input_tokens", input_tokens.into()),
        ("output_tokens", 0.into()),
        ("total_tokens", input_tokens.into()),
        ("input_tokens_details", Value::object(cache)),
        ("output_tokens_details", Value::object([("reasoning_tokens", 0.into())])),
    ]);
    Ok(envelope(style, Value::Array(answers.collect()), usage))
}

/// The same for System One.
pub fn response(style: Style, questions: &[Question], logits: &[Vec<f64>], input_tokens: usize) -> Result<Vec<u8>> {
    let answers = questions.iter().map(|question| question.name.clone()).zip(answers(style, questions, logits)?);
    let usage = Value::object([("input_tokens", input_tokens.into()), ("output_tokens", 0.into())]);
    Ok(envelope(style, Value::Object(answers.collect()), usage))
}

fn envelope(Style { model, is_demo, .. }: Style, answers: Value, usage: Value) -> Vec<u8> {
    let mut fields = vec![("model".into(), model.into()), ("answers".into(), answers), ("usage".into(), usage)];
    if is_demo {
        fields.push(("x_demo".into(), Value::Bool(true)));
    }
    Value::Object(fields).to_string().into_bytes()
}

fn answers(style: Style, questions: &[Question], logits: &[Vec<f64>]) -> Result<Vec<Value>> {
    if !questions.iter().map(|question| question.kind.options()).eq(logits.iter().map(Vec::len)) {
        return Err(Error("the model's logits do not match the questions' options".into()));
    }
    check_finite(logits.iter().flatten().copied())?;
    Ok(questions.iter().zip(logits).map(|(question, logits)| answer(style, &question.kind, &softmax(logits))).collect())
}

pub(crate) fn check_finite(logits: impl IntoIterator<Item = impl Into<f64>>) -> Result<()> {
    if !logits.into_iter().all(|logit| logit.into().is_finite()) {
        return Err(Error("the model produced a logit that is not finite".into()));
    }
    Ok(())
}

fn softmax(logits: &[f64]) -> Vec<f64> {
    let largest = logits.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = logits.iter().map(|logit| libm::exp(logit - largest)).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

fn number(value: f64) -> Value {
    Value::Number(format!("{value:e}"))
}

fn answer(style: Style, kind: &Kind, p: &[f64]) -> Value {
    let options = p.len() as f64;
    let mode = (0..p.len()).fold(0, |best, index| if p[index] > p[best] { index } else { best });
    let is_top = p.len() == 1 || style.confidence == Confidence::Top;
    let confidence = |rescaled: f64| number(if is_top { p[mode] } else { rescaled.clamp(0.0, 1.0) });
    let probabilities = p.iter().copied().map(number);
    match kind {
        Kind::Noul(_) => {
            let yes = if p[1] >= 0.5 { p[1].max(style.noul_floor) } else { p[1].min(1.0 - style.noul_floor) };
            Value::object([("type", "noul".into()), ("noul", number(yes))])
        }
        Kind::Choice(keys) => Value::object([
            ("type", "choice".into()),
            ("choice", keys[mode].0.as_str().into()),
            ("confidence", confidence((p[mode] - 1.0 / options) / (1.0 - 1.0 / options))),
            ("probabilities", Value::Object(keys.iter().map(|(key, _)| key.clone()).zip(probabilities).collect())),
        ]),
        Kind::Score(levels) => {
            let mean_distance = |from: usize| (0..).zip(p).map(|(i, p)| p * from.abs_diff(i) as f64).sum::<f64>();
            // The mean distance of a uniform answer from the middle level.
            let uniform_distance = (p.len() * p.len() - p.len() % 2) as f64 / (4.0 * options);
            let keys = || (0..p.len()).map(|level| level.to_string());
            Value::object([
                ("type", "score".into()),
                ("score", number(mean_distance(0).min(options - 1.0))),
                ("confidence", confidence(1.0 - mean_distance(mode) / uniform_distance)),
                ("legend", Value::Object(keys().zip(levels.iter().cloned()).collect())),
                ("probabilities", Value::Object(keys().zip(probabilities).collect())),
            ])
        }
    }
}

/// A System One answer in the Decisions API's words.
fn decision(echo: &Echo, mut answer: Value) -> Value {
    let name = ("name", echo.name.as_deref().map_or(Value::Null, Value::from));
    let Value::Object(probabilities) = answer.take("probabilities") else {
        return Value::object([("type", "predicate".into()), name, ("probability", answer.take("noul"))]);
    };
    let (choice, mut entries) = (answer.take("choice"), Vec::new());
    let mut result = ("score", answer.take("score"));
    for (index, ((key, probability), value)) in probabilities.into_iter().zip(&echo.values).enumerate() {
        if choice.as_str() == Some(&key) {
            result = ("choice", value.clone());
        }
        entries.push(match choice {
            Value::Null => {
                Value::object([("value", index.into()), ("label", value.clone()), ("probability", probability)])
            }
            _ => Value::object([("value", value.clone()), ("probability", probability)]),
        });
    }
    let (kind, confidence) = (("type", answer.take("type")), ("confidence", answer.take("confidence")));
    Value::object([kind, name, result, confidence, ("probabilities", Value::Array(entries))])
}
