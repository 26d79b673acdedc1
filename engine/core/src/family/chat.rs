//! The chat family: a ChatML model asked in d3's plain layout and read at its LM head.
//!
//! A Qwen3.5 is asked zero-shot. A Llama is a demo of the plumbing: it lets a small trained model run.

use super::{Facts, Family, SpecialTokens, Template, Tokenizer, d3};
use crate::request::MAX_CHOICE_OPTIONS;
use alloc::{format, string::String, vec::Vec};

pub(super) const FACTS: Facts = Facts { system: d3::SYSTEM, asks_one_level: false, ..Facts::new("chat", d3::blocks) };

/// The end of the user's turn and the start of the reply, with no thought in it.
pub(super) const CLOSING: &str = "<|im_end|>\n<|im_start|>assistant\n";

impl Family {
    /// A chat model that is a demo of the plumbing.
    pub fn chat(codes: Vec<String>, context_tokens: usize) -> Self {
        Self::new(Template::Chat, codes, context_tokens)
    }
}

/// The first 255 of `A`..`Z`, `AA`..`ZZ` that are one token each, with those tokens.
pub fn single_token_codes(tokenizer: &dyn Tokenizer) -> Vec<(String, u32)> {
    let letters = || 'A'..='Z';
    let pairs = letters().flat_map(|first| letters().map(move |second| format!("{first}{second}")));
    let with_token = |code: String| match tokenizer.encode(&code, SpecialTokens::Text).as_deref() {
        Ok(&[token]) => Some((code, token)),
        _ => None,
    };
    letters().map(String::from).chain(pairs).filter_map(with_token).take(MAX_CHOICE_OPTIONS).collect()
}
