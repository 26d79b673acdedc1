//! What a row's line is made from, whether this process or a server answered it.

use super::table::Shown;
use hunch_core::answer::{Answer, Scoring};
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::Kind;
use hunch_core::response::{Response, Signature};
use hunch_eval::input::rows::questions;

pub type Outcome = Result<Answers, Refusal>;

pub struct Answers {
    /// The fields of the response's body.
    pub fields: Vec<(String, Value)>,
    /// What a table shows of each question, by name.
    pub shown: Vec<(String, Shown)>,
}

impl Answers {
    pub fn of(response: &Response, signature: Signature) -> Answers {
        let shown =
            response.answered().map(|(question, answer)| (question.name.clone(), Shown::of(&question.kind, answer)));
        Answers { fields: response.fields(signature), shown: shown.collect() }
    }

    /// Reads a server's response to `request`. `None` unless it answers every question.
    pub fn read(request: &Value, response: Value) -> Option<Answers> {
        let answers = response.get("answers")?;
        let read =
            |(name, question): &(String, Value)| Some((name.clone(), Shown::read(question, answers.get(name)?)?));
        let shown = questions(request).iter().map(read).collect::<Option<_>>()?;
        let Value::Object(mut fields) = response else { return None };
        // A line has the row's own id, and only a refusal's has a `detail`.
        fields.retain(|(key, _)| key != "id" && key != "detail");
        Some(Answers { fields, shown })
    }

    /// The names of the questions whose answer has less than this probability.
    pub fn below(&self, probability: f64) -> Vec<&str> {
        let doubtful = self.shown.iter().filter(|(_, shown)| shown.probability() < probability);
        doubtful.map(|(name, _)| name.as_str()).collect()
    }
}

/// What a question in JSON asks. It has been answered, so it is not held to the rules of a request again.
fn kind_of(question: &Value) -> Option<Kind> {
    Some(match (question.get("type")?.as_str()?, question.get("criteria").cloned()) {
        ("noul", _) => Kind::Noul(Value::Null),
        ("choice", Some(Value::Object(options))) => Kind::Choice(options),
        ("score", Some(Value::Array(levels))) => Kind::Score(levels),
        _ => return None,
    })
}

pub fn probability(value: &Value) -> Option<f64> {
    value.show().parse().ok().filter(|probability| (0.0..=1.0).contains(probability))
}

impl Shown {
    /// Reads the answer to a question, both in JSON.
    pub fn read(question: &Value, answer: &Value) -> Option<Shown> {
        if question.get("type")?.as_str() == Some("box") {
            let edges = answer.get("box")?;
            let [top, bottom, left, right] =
                ["top", "bottom", "left", "right"].map(|name| probability(edges.get(name)?));
            let confidence = probability(answer.get("confidence")?)?;
            let found = Answer::Box { top: top?, bottom: bottom?, left: left?, right: right?, confidence };
            return Some(Shown::of(&Kind::Box, &found));
        }
        let of_option = |key: &str| probability(answer.get("probabilities")?.get(key)?);
        let probabilities = match kind_of(question)? {
            Kind::Choice(options) => options.iter().map(|(key, _)| of_option(key)).collect(),
            Kind::Score(levels) => (0..levels.len()).map(|place| of_option(&place.to_string())).collect(),
            _ => probability(answer.get("noul")?).map(|yes| vec![1.0 - yes, yes]),
        };
        Shown::with_probabilities(question, probabilities?)
    }

    /// The answer to a question in JSON whose options have these probabilities, in order.
    pub fn with_probabilities(question: &Value, probabilities: Vec<f64>) -> Option<Shown> {
        let kind =
            kind_of(question).filter(|kind| !probabilities.is_empty() && probabilities.len() == kind.options())?;
        Some(Shown::of(&kind, &Scoring::default().answer(&kind, probabilities)))
    }
}
