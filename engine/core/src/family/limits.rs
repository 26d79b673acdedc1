//! How many tokens a request may have.

use super::Family;
use super::tokens::Blocks;
use crate::refusal::Refusal;
use crate::request::Question;
use crate::{Error, Result};
use alloc::format;

const DEFAULT_CONTEXT: usize = 32_768;

/// Both limits count the template, the header and the knowledge too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The state and the longest question.
    pub per_question_context: usize,
    /// The state once and every question.
    pub per_request_context: usize,
}

impl Limits {
    /// `max_context` is the limit for a question; a request may have twice as much.
    pub fn new(family: &Family, max_context: Option<usize>) -> Result<Self> {
        let most = family.context_tokens;
        if let Some(asked) = max_context.filter(|asked| !(1..=most).contains(asked)) {
            return Err(Error(format!("--max-context is {asked}, but this model reads 1 to {most} tokens")));
        }
        let context = max_context.unwrap_or(DEFAULT_CONTEXT);
        Ok(Self { per_question_context: context.min(most), per_request_context: context.saturating_mul(2) })
    }

    /// No pass of a request within the limits has more rows.
    pub fn max_pass_rows(self) -> usize {
        self.per_request_context
    }

    /// The largest `max_context` whose passes have at most `rows`.
    pub fn max_context_within(rows: usize) -> usize {
        rows / 2
    }

    pub(super) fn check(self, blocks: &Blocks, asked: &[&Question]) -> core::result::Result<(), Refusal> {
        let state = blocks.state_tokens;
        let refuse = |what: &str, tokens: usize, limit: usize, remedy: &str| {
            Err(Refusal::max_tokens_exceeded(&format!(
                "The state block ({state} tokens) and {what} ({tokens} tokens) come to {} tokens; the limit is {limit}. \
                 Nothing was cut. {remedy}",
                state + tokens
            )))
        };
        let longest = blocks.question_tokens().zip(asked).max_by_key(|(tokens, _)| *tokens);
        if let Some((tokens, question)) = longest.filter(|(tokens, _)| state + tokens > self.per_question_context) {
            let what = format!("the question `{}`", question.name);
            return refuse(&what, tokens, self.per_question_context, "Shorten the state or the question.");
        }
        let tokens: usize = blocks.question_tokens().sum();
        if state + tokens > self.per_request_context {
            let what = format!("the {} questions", asked.len());
            return refuse(&what, tokens, self.per_request_context, "Send fewer questions at a time.");
        }
        Ok(())
    }
}
