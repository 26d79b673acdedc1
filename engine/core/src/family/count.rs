//! Counts a request against each of its limits, also when it is over them.

use super::prompt::spread;
use super::writer::Writer;
use super::{Family, Limits, SpecialTokens, Tokenizer};
use crate::image::Image;
use crate::json::Value;
use crate::refusal::Refusal;
use crate::request::Request;
use alloc::{string::ToString, sync::Arc, vec, vec::Vec};

/// How long a request is, and whether the model would take it.
pub struct Tally {
    /// The `usage.input_tokens` of its answer.
    pub input_tokens: usize,
    /// Each limit's name, what the request uses of it, and the limit.
    pub limits: Vec<(&'static str, usize, usize)>,
    /// What it would get for its length, if it is too long.
    pub refusal: Option<Refusal>,
}

impl Family {
    /// Writes and tokenizes a request as [`Self::prompt_with_images`] does, and makes no pass of it.
    pub fn count(
        &self,
        request: &Request,
        images: &[Arc<Image>],
        tokenizer: &dyn Tokenizer,
        special_tokens: SpecialTokens,
        limits: Limits,
    ) -> Result<Tally, Refusal> {
        let writer = Writer { tokenizer, special_tokens, limits, images, is_counting: true };
        let (asked, blocks) = self.write(request, writer)?;
        let verdict = writer.check(&blocks, &asked);

        let mut used = vec![
            ("per_question_context", blocks.longest_prompt_tokens(), limits.per_question_context),
            ("per_request_context", blocks.request_tokens(), limits.per_request_context),
        ];
        if let Some(limit) = blocks.max_state_tokens {
            used.push(("max_state_tokens", writer.state(&blocks.state_text)?.len(), limit));
        }
        let attention = blocks.requested_attention.unwrap_or(self.attention);
        let shared_rows = if self.shares_state(attention) { blocks.state_tokens } else { 0 };
        let repeated_rows = blocks.opening.len() - shared_rows;
        // A state that fills a pass by itself would else be counted again for each question.
        let max_pass_rows = if verdict.is_ok() { limits.max_pass_rows } else { usize::MAX };
        let (_, rows) = spread(blocks.suffixes, shared_rows, repeated_rows, max_pass_rows);
        used.push(("max_request_rows", rows, limits.max_request_rows()));
        let refusal = verdict.and_then(|()| limits.check_rows(rows)).err();
        Ok(Tally { input_tokens: rows, limits: used, refusal })
    }
}

impl Tally {
    /// The body of `/v1/systemone/count`.
    pub fn body(&self) -> Value {
        let used = self.limits.iter().map(|&(name, used, _)| (name.into(), used.into()));
        let limits = self.limits.iter().map(|&(name, _, limit)| (name.into(), limit.into()));
        let message = self.refusal.as_ref().map_or(Value::Null, |refusal| Value::String(refusal.to_string()));
        Value::object([
            ("input_tokens", self.input_tokens.into()),
            ("fits", Value::Bool(self.refusal.is_none())),
            ("used", Value::Object(used.collect())),
            ("limits", Value::Object(limits.collect())),
            ("message", message),
        ])
    }
}
