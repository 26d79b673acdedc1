//! The ChatML turns that every family's prompt is made of.
//!
//! Control tokens are encoded apart from the request's text. A tokenizer cuts at them first, so the tokens are those of
//! the whole prompt.

use super::tokens::Blocks;
use super::{Limits, SpecialTokens, Tokenizer};
use crate::Error;
use crate::json::Value;
use crate::refusal::Refusal;
use crate::request::{Question, Request};
use alloc::{format, vec::Vec};

pub(super) const SYSTEM_ROLE: &str = "system\n";
pub(super) const USER_ROLE: &str = "user\n";
pub(super) const TURN_END: &str = "<|im_end|>\n";
/// From the end of the user's turn to the end of an empty thought.
pub(super) const THOUGHT: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>";
pub(super) const CLOSING: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const TURN_START: &str = "<|im_start|>";

#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub tokenizer: &'a dyn Tokenizer,
    pub special_tokens: SpecialTokens,
    pub limits: Limits,
}

fn unspellable(path: &[Value], error: Error) -> Refusal {
    Refusal::invalid(path, "value_error", &error.0)
}

pub(super) fn path(question: &Question) -> [Value; 2] {
    ["questions".into(), question.name.as_str().into()]
}

impl Writer<'_> {
    /// For the template's own text alone.
    pub fn control(self, text: &str) -> Result<Vec<u32>, Refusal> {
        Ok(self.tokenizer.encode(text, SpecialTokens::Parse)?)
    }

    pub fn state(self, text: &str) -> Result<Vec<u32>, Refusal> {
        self.tokenizer.encode(text, self.special_tokens).map_err(|error| unspellable(&["state".into()], error))
    }

    pub fn question(self, question: &Question, text: &str) -> Result<Vec<u32>, Refusal> {
        self.tokenizer.encode(text, self.special_tokens).map_err(|error| unspellable(&path(question), error))
    }

    /// Without the token that ends it. With nothing to say there is no turn.
    pub fn system_turn(self, system: &str, knowledge: Option<&str>) -> Result<Vec<u32>, Refusal> {
        let text = match (system, knowledge) {
            ("", None) => return Ok(Vec::new()),
            (_, None) => self.tokenizer.encode(&[SYSTEM_ROLE, system].concat(), SpecialTokens::Text),
            ("", Some(text)) => self.tokenizer.encode_recurring(&[SYSTEM_ROLE, text].concat()),
            (_, Some(text)) => self.tokenizer.encode_recurring(&format!("{SYSTEM_ROLE}{system}\n\n{text}")),
        };
        let text = text.map_err(|error| unspellable(&["knowledge".into()], error))?;
        Ok([self.control(TURN_START)?, text].concat())
    }

    /// The system turn and the start of the user's, all of it the state block.
    pub fn open(self, system: &str, request: &Request, user: &str) -> Result<Blocks, Refusal> {
        let mut opening = self.system_turn(system, request.knowledge.as_deref())?;
        let knowledge_tokens = if request.knowledge.is_some() { opening.len() } else { 0 };
        opening.extend(self.control(&[if opening.is_empty() { "" } else { TURN_END }, TURN_START].concat())?);
        opening.extend(self.state(&[USER_ROLE, user].concat())?);
        Ok(Blocks { state_tokens: opening.len(), opening, knowledge_tokens, ..Blocks::default() })
    }
}
