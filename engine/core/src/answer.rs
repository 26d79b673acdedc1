//! Option logits to typed answers. All of it is in f64, and nothing is rounded.

use crate::boxes::{self, STEPS};
use crate::request::{Kind, Question};
use crate::{Error, Result};
use alloc::{string::String, vec, vec::Vec};

/// The answer to one question.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Answer {
    /// The answer to a yes-or-no question.
    Noul {
        /// The probability of yes.
        yes: f64,
    },
    /// The answer to a question with named options.
    Choice {
        /// The likeliest option; of equals, the first.
        choice: String,
        /// How sure the model is, from 0 for an even spread to 1.
        confidence: f64,
        /// Each option with its probability, in the order asked.
        probabilities: Vec<(String, f64)>,
    },
    /// The answer to a question with ordered levels.
    Score {
        /// The mean level, counting from 0.
        score: f64,
        /// How sure the model is, from 0 for an even spread to 1.
        confidence: f64,
        /// The probability of each level, lowest first.
        probabilities: Vec<f64>,
    },
    /// The answer to a question that asks where in an image something is. The edges are fractions of the upright image.
    Box {
        /// The top edge, from 0 at the image's top to 1 at its bottom.
        top: f64,
        /// The bottom edge, on the same scale.
        bottom: f64,
        /// The left edge, from 0 at the image's left to 1 at its right.
        left: f64,
        /// The right edge, on the same scale.
        right: f64,
        /// The chance that this box and the true one share at least half of their union.
        confidence: f64,
    },
}

impl Answer {
    /// The probability of each option, in the order asked. A noul's options are no, then yes. A box has none.
    pub fn probabilities(&self) -> Vec<f64> {
        match self {
            Self::Noul { yes } => vec![1.0 - yes, *yes],
            Self::Choice { probabilities, .. } => probabilities.iter().map(|(_, probability)| *probability).collect(),
            Self::Score { probabilities, .. } => probabilities.clone(),
            Self::Box { .. } => Vec::new(),
        }
    }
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
    /// The name that `/v1/info` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rescaled => "rescaled",
            Self::Top => "top",
        }
    }
}

/// The rules by which probabilities become answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scoring {
    pub confidence: Confidence,
    /// The least probability that a noul's likelier side is given. 0 is no floor.
    pub noul_floor: f64,
}

/// Whether `floor` can be a noul's. Any other would do nothing, or make every answer certain.
pub fn is_noul_floor(floor: f64) -> bool {
    floor == 0.0 || (0.5 < floor && floor < 1.0)
}

impl Scoring {
    /// The answer to each question from its option logits, which are already divided by their temperature.
    pub fn answers(self, questions: &[Question], logits: &[Vec<f64>]) -> Result<Vec<Answer>> {
        let options = questions.iter().map(|question| question.kind.options());
        if !options.eq(logits.iter().map(Vec::len)) {
            return Err(Error("the model's logits do not match the questions' options".into()));
        }
        check_finite(logits.iter().flatten().copied())?;
        let answer = |(question, logits): (&Question, &Vec<f64>)| {
            let is_box = question.kind == Kind::Box;
            self.answer(
                &question.kind,
                if is_box { logits.chunks(STEPS).flat_map(softmax).collect() } else { softmax(logits) },
            )
        };
        Ok(questions.iter().zip(logits).map(answer).collect())
    }

    /// The answer to a question whose options have these probabilities, one each. A box's confidence is still raw.
    pub fn answer(self, kind: &Kind, probabilities: Vec<f64>) -> Answer {
        let count = probabilities.len();
        let top = likeliest(&probabilities);
        let top_probability = probabilities[top];
        let is_top = count == 1 || self.confidence == Confidence::Top;
        let confidence = |rescaled: f64| if is_top { top_probability } else { rescaled.clamp(0.0, 1.0) };
        match kind {
            Kind::Noul(_) => Answer::Noul { yes: self.floored(probabilities[1]) },
            Kind::Choice(options) => {
                let even = 1.0 / count as f64;
                Answer::Choice {
                    choice: options[top].0.clone(),
                    confidence: confidence((top_probability - even) / (1.0 - even)),
                    probabilities: options.iter().map(|(key, _)| key.clone()).zip(probabilities).collect(),
                }
            }
            Kind::Score(_) => {
                // The mean distance of an even spread from the middle level.
                let even_distance = (count * count - count % 2) as f64 / (4.0 * count as f64);
                Answer::Score {
                    score: mean_distance(&probabilities, 0).min(count as f64 - 1.0),
                    confidence: confidence(1.0 - mean_distance(&probabilities, top) / even_distance),
                    probabilities,
                }
            }
            Kind::Box => {
                let ([top, bottom, left, right], confidence) = boxes::locate(&probabilities);
                Answer::Box { top, bottom, left, right, confidence }
            }
        }
    }

    fn floored(self, yes: f64) -> f64 {
        if yes >= 0.5 { yes.max(self.noul_floor) } else { yes.min(1.0 - self.noul_floor) }
    }
}

/// The place of the largest probability; of equals, the first.
pub fn likeliest(probabilities: &[f64]) -> usize {
    let mut best = 0;
    for (place, &probability) in probabilities.iter().enumerate() {
        if probability > probabilities[best] {
            best = place;
        }
    }
    best
}

/// How many levels a score is from `level`, on average.
fn mean_distance(probabilities: &[f64], level: usize) -> f64 {
    probabilities.iter().enumerate().map(|(other, probability)| probability * level.abs_diff(other) as f64).sum()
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
