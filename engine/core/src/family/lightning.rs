//! H2O-Lightning's prompt: a record and one question, under a mask that the request may choose.

use super::tokens::{Blocks, Ending};
use super::writer::{THOUGHT, Writer};
use super::{AttentionMode, SpecialTokens, Temperatures};
use crate::json::{Layout, Notation, Spelling, Value};
use crate::refusal::Refusal;
use crate::request::{Kind, Question, Request, is_space};
use alloc::string::{String, ToString};
use alloc::{borrow::Cow, format, vec, vec::Vec};

const RECORD: &str = "record: ";
/// What the questions share ends here: a space follows, and no token spans a colon and a space.
const QUESTION: &str = "\nquestion:";
const TRUE: &str = "the statement holds";
const FALSE: &str = "it does not";

const COMPACT: Spelling = Spelling { layout: Layout::Compact, notation: Notation::Json, sorts_keys: false };
const INDENTED: Spelling = Spelling { layout: Layout::Indented(1), notation: Notation::AsciiJson, sorts_keys: false };

/// What a release's `serve_config.json` sets, beside the labels and the default mask.
#[derive(Clone, Debug, PartialEq)]
pub struct Lightning {
    pub system: String,
    pub prefill: String,
    pub default_instructions: String,
    /// Past this the vendor would cut the state.
    pub max_state_tokens: Option<usize>,
    pub causal: Calibration,
    /// `None` for a release that was not trained under that mask.
    pub two_way: Option<Calibration>,
}

/// What a model's logits need under one mask, beside its [`super::TemperatureTable`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calibration {
    pub temperatures: Temperatures,
    /// As [`crate::answer::Style::noul_floor`].
    pub noul_floor: f64,
}

impl Lightning {
    pub(super) fn system(&self) -> &str {
        self.system.trim_matches(is_space)
    }

    /// `None` for a mask that this release does not have.
    pub(super) fn calibration(&self, attention: AttentionMode) -> Option<Calibration> {
        match attention {
            AttentionMode::Causal => Some(self.causal),
            AttentionMode::Full => self.two_way,
            AttentionMode::PrefixBidirectional => None,
        }
    }

    /// The mask that the request asks for, if it asks.
    pub(super) fn requested_attention(&self, request: &Request) -> Result<Option<AttentionMode>, Refusal> {
        if request.attention_mode == Value::Null {
            return Ok(None);
        }
        let mode = request.attention_mode.as_str().and_then(AttentionMode::parse);
        let known = if self.two_way.is_some() { "`causal` or `bidirectional`" } else { "`causal`, its only mask" };
        let message = format!("For this model `attention_mode` must be {known}.");
        let refusal = || Refusal::invalid(&["attention_mode".into()], "value_error", &message);
        mode.filter(|&mode| self.calibration(mode).is_some()).map(Some).ok_or_else(refusal)
    }

    pub(super) fn blocks(
        &self,
        labels: &[String],
        request: &Request,
        asked: &[&Question],
        writer: Writer,
    ) -> Result<Blocks, Refusal> {
        writer.screen_indented("The request", asked.iter().map(|question| question.instructions.members()).sum())?;
        let state = request.state.show_as(COMPACT);
        let texts: Vec<_> = asked.iter().map(|question| vec![self.question_text(question, labels)]).collect();
        writer.screen(request, &state, asked, &texts)?;

        let mut blocks = writer.open(self.system(), request, &[RECORD, &state, QUESTION].concat())?;
        if let Some(limit) = self.max_state_tokens.filter(|&limit| blocks.state_tokens > limit) {
            let tokens = writer.state(&state)?.len();
            if tokens > limit {
                return Err(Refusal::max_tokens_exceeded(&format!(
                    "The state has {tokens} tokens; this model's limit for it is {limit}. Nothing was cut. Shorten the state."
                )));
            }
        }
        let prefill = writer.tokenizer.encode(&["\n\n", &self.prefill].concat(), SpecialTokens::Text)?;
        let closing = [writer.control(THOUGHT)?, prefill].concat();
        for (question, text) in asked.iter().zip(texts.iter().flatten()) {
            blocks.endings.push(Ending::of_one_question([&writer.question(question, text)?[..], &closing].concat()));
            let is_noul = matches!(question.kind, Kind::Noul(_));
            blocks.orders.push(if is_noul { vec![1, 0] } else { (0..question.kind.options()).collect() });
        }
        Ok(blocks)
    }

    /// The rest of the user's turn.
    fn question_text(&self, question: &Question, labels: &[String]) -> String {
        let given = if question.has_instructions { question.instructions.show_as(INDENTED) } else { "".into() };
        let instructions = Some(given.trim_start_matches(is_space)).filter(|text| !text.is_empty());
        let mut text = format!(" {}\noptions:", instructions.unwrap_or(&self.default_instructions));
        for (label, (name, description)) in labels.iter().zip(options(&question.kind)) {
            text.extend(["\n", label, ") ", &name, ": ", &description]);
        }
        text.truncate(text.trim_end_matches(is_space).len());
        text
    }
}

fn options(kind: &Kind) -> Vec<(Cow<'_, str>, Cow<'_, str>)> {
    match kind {
        Kind::Noul(criteria) => {
            let option = |(name, other_key, otherwise): (&'static str, &str, &'static str)| {
                let given = criteria.get(name).or(criteria.get(other_key));
                let given = given.filter(|value| **value != Value::Null && value.as_str() != Some(""));
                (name.into(), given.map_or(otherwise.into(), Value::show))
            };
            [("true", "yes", TRUE), ("false", "no", FALSE)].map(option).into()
        }
        Kind::Choice(options) => (options.iter())
            .map(|(key, description)| {
                (key.into(), if *description == Value::Null { key.into() } else { description.show() })
            })
            .collect(),
        Kind::Score(levels) => {
            levels.iter().enumerate().map(|(at, level)| (at.to_string().into(), level.show())).collect()
        }
    }
}
