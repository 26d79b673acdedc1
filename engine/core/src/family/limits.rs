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
    /// The longest prompt: the state, and the questions that are read with it.
    pub per_question_context: usize,
    /// The state once and every question.
    pub per_request_context: usize,
    /// No pass of a request within the limits has more rows. It is at least `per_question_context`.
    pub max_pass_rows: usize,
}

impl Limits {
    /// `max_context` is the limit for a question; a request of several prompts may have twice as much.
    pub fn new(family: &Family, max_context: Option<usize>) -> Result<Self> {
        let most = family.context_tokens;
        if let Some(asked) = max_context.filter(|asked| !(1..=most).contains(asked)) {
            return Err(Error(format!("--max-context is {asked}, but this model reads 1 to {most} tokens")));
        }
        let context = max_context.unwrap_or(DEFAULT_CONTEXT);
        let (one, two) = (context.min(most), context.saturating_mul(2));
        Ok(Self {
            per_question_context: one,
            per_request_context: if family.is_joint() { one } else { two },
            // Prompts that share nothing gain nothing from a longer pass, and the device's memory follows the longest.
            max_pass_rows: if family.shares_state(family.attention) { two } else { one },
        })
    }

    /// The rows of the longest pass for each token of `max_context`.
    pub fn prompts_a_pass(self) -> usize {
        if self.max_pass_rows > self.per_question_context { 2 } else { 1 }
    }

    pub(super) fn check(self, blocks: &Blocks, mut asked: &[&Question]) -> core::result::Result<(), Refusal> {
        let state = blocks.state_tokens;
        let refuse = |what: &str, tokens: usize, limit: usize, remedy: &str| {
            Err(Refusal::max_tokens_exceeded(&format!(
                "The state block ({state} tokens) and {what} ({tokens} tokens) come to {} tokens; the limit is {limit}. \
                 Nothing was cut. {remedy}",
                state + tokens
            )))
        };
        let (questions, lengths) =
            (asked.len(), blocks.endings.iter().map(|ending| blocks.opening.len() - state + ending.tokens.len()));
        let groups = blocks.endings.iter().filter_map(|ending| asked.split_off(..ending.questions()));
        match lengths.clone().zip(groups).max_by_key(|(tokens, _)| *tokens) {
            Some((tokens, [question])) if state + tokens > self.per_question_context => {
                let what = format!("the question `{}`", question.name);
                return refuse(&what, tokens, self.per_question_context, "Shorten the state or the question.");
            }
            Some((tokens, [first, .., last])) if state + tokens > self.per_question_context => {
                let what = format!("the questions `{}` to `{}`", first.name, last.name);
                let remedy = "This model reads them in one prompt: shorten the state, or send fewer at a time.";
                return refuse(&what, tokens, self.per_question_context, remedy);
            }
            _ => {}
        }
        let tokens: usize = lengths.sum();
        if state + tokens > self.per_request_context {
            let what = format!("the {questions} questions");
            return refuse(&what, tokens, self.per_request_context, "Send fewer questions at a time.");
        }
        Ok(())
    }
}
