//! Typed answers to JSON, with a writer for each API.

use crate::answer::{Answer, likeliest};
use crate::json::Value;
use crate::request::{Api, Echo, Kind, Question, Request};
use alloc::string::{String, ToString};
use alloc::{format, vec, vec::Vec};

/// What a request cost, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// All of the request's tokens, those of a pack included.
    pub input_tokens: usize,
    /// The tokens of a pack that was held.
    pub cached_tokens: usize,
    /// The tokens of a pack that was built for this request.
    pub cache_write_tokens: usize,
}

/// What every response says of the model that gave it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signature<'a> {
    pub model: &'a str,
    pub is_demo: bool,
}

/// A request with its answers.
#[derive(Clone, Debug)]
pub struct Response {
    pub request: Request,
    /// The answer to each of the request's questions, in order.
    pub answers: Vec<Answer>,
    pub usage: Usage,
}

impl Response {
    /// Each question with its answer.
    pub fn answered(&self) -> impl Iterator<Item = (&Question, &Answer)> {
        self.request.questions.iter().zip(&self.answers)
    }

    /// The fields of the body of a 200, in the API that the request came by.
    pub fn fields(&self, signature: Signature) -> Vec<(String, Value)> {
        let (answers, usage) = match &self.request.api {
            Api::SystemOne => self.system_one(),
            Api::Decisions(echoes) => self.decisions(echoes),
        };
        let mut fields =
            vec![("model".into(), signature.model.into()), ("answers".into(), answers), ("usage".into(), usage)];
        if signature.is_demo {
            fields.push(("x_demo".into(), Value::Bool(true)));
        }
        fields
    }

    /// The bytes of the body of a 200.
    pub fn body(&self, signature: Signature) -> Vec<u8> {
        Value::Object(self.fields(signature)).to_string().into_bytes()
    }

    /// System One's `answers` and `usage`.
    fn system_one(&self) -> (Value, Value) {
        let answers =
            self.answered().map(|(question, answer)| (question.name.clone(), system_one_answer(question, answer)));
        let usage = Value::object([("input_tokens", self.usage.input_tokens.into()), ("output_tokens", 0.into())]);
        (Value::Object(answers.collect()), usage)
    }

    /// The Decisions API's `answers` and `usage`.
    fn decisions(&self, echoes: &[Echo]) -> (Value, Value) {
        let answers = echoes.iter().zip(&self.answers).map(|(echo, answer)| decisions_answer(echo, answer));
        let Usage { input_tokens, cached_tokens, cache_write_tokens } = self.usage;
        let cache = [("cached_tokens", cached_tokens.into()), ("cache_write_tokens", cache_write_tokens.into())];
        let usage = Value::object([
            ("input_tokens", input_tokens.into()),
            ("output_tokens", 0.into()),
            ("total_tokens", input_tokens.into()),
            ("input_tokens_details", Value::object(cache)),
            ("output_tokens_details", Value::object([("reasoning_tokens", 0.into())])),
        ]);
        (Value::Array(answers.collect()), usage)
    }
}

fn number(value: f64) -> Value {
    Value::Number(format!("{value:e}"))
}

fn system_one_answer(question: &Question, answer: &Answer) -> Value {
    match answer {
        Answer::Noul { yes } => Value::object([("type", "noul".into()), ("noul", number(*yes))]),
        Answer::Choice { choice, confidence, probabilities } => {
            let probabilities = probabilities.iter().map(|(key, probability)| (key.clone(), number(*probability)));
            Value::object([
                ("type", "choice".into()),
                ("choice", choice.as_str().into()),
                ("confidence", number(*confidence)),
                ("probabilities", Value::Object(probabilities.collect())),
            ])
        }
        Answer::Score { score, confidence, probabilities } => {
            let Kind::Score(levels) = &question.kind else { unreachable!("an answer is of its question's kind") };
            Value::object([
                ("type", "score".into()),
                ("score", number(*score)),
                ("confidence", number(*confidence)),
                ("legend", by_level(levels.iter().cloned())),
                ("probabilities", by_level(probabilities.iter().copied().map(number))),
            ])
        }
        &Answer::Box { top, bottom, left, right, confidence } => {
            let edges = [("top", top), ("bottom", bottom), ("left", left), ("right", right)];
            let edges = Value::object(edges.map(|(name, edge)| (name, number(edge))));
            Value::object([("type", "box".into()), ("box", edges), ("confidence", number(confidence))])
        }
    }
}

/// An object whose keys count from `"0"`.
fn by_level(values: impl Iterator<Item = Value>) -> Value {
    Value::Object(values.enumerate().map(|(level, value)| (level.to_string(), value)).collect())
}

fn decisions_answer(echo: &Echo, answer: &Answer) -> Value {
    let name = echo.name.as_deref().map_or(Value::Null, Value::from);
    let probabilities = answer.probabilities();
    let options = echo.values.iter().cloned().zip(probabilities.iter().copied().map(number));
    match answer {
        Answer::Noul { yes } => {
            Value::object([("type", "predicate".into()), ("name", name), ("probability", number(*yes))])
        }
        Answer::Choice { confidence, .. } => {
            let entries =
                options.map(|(value, probability)| Value::object([("value", value), ("probability", probability)]));
            Value::object([
                ("type", "choice".into()),
                ("name", name),
                ("choice", echo.values[likeliest(&probabilities)].clone()),
                ("confidence", number(*confidence)),
                ("probabilities", Value::Array(entries.collect())),
            ])
        }
        Answer::Box { .. } => unreachable!("the Decisions API has no such question"),
        Answer::Score { score, confidence, .. } => {
            let entries = options.enumerate().map(|(level, (label, probability))| {
                Value::object([("value", level.into()), ("label", label), ("probability", probability)])
            });
            Value::object([
                ("type", "score".into()),
                ("name", name),
                ("score", number(*score)),
                ("confidence", number(*confidence)),
                ("probabilities", Value::Array(entries.collect())),
            ])
        }
    }
}
