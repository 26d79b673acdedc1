//! How many tokens a request may have.

use super::Family;
use super::excess::{Count, Parts, Scope};
use super::tokens::Blocks;
use super::writer::Writer;
use crate::refusal::Refusal;
use crate::request::Question;
use crate::{Error, Result};
use alloc::format;

const DEFAULT_CONTEXT: usize = 32_768;
/// A request may compute as many rows as so many of the longest prompts.
const MAX_FULL_PROMPTS: usize = 32;

/// How long a request may be. Both limits count the template, the header and the knowledge too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest prompt: the state, and the questions that are read with it.
    pub per_question_context: usize,
    /// The state once and every question.
    pub per_request_context: usize,
    /// The most rows of a pass of a request within the limits. It is at least `per_question_context`.
    pub max_pass_rows: usize,
    /// What a refusal calls the setting that moves these limits.
    pub setting: &'static str,
}

impl Limits {
    /// `max_context` is the limit for a question; a request of several prompts may have twice as much.
    pub fn new(family: &Family, max_context: Option<usize>) -> Result<Self> {
        let most = family.context_tokens;
        if let Some(asked) = max_context.filter(|asked| !(1..=most).contains(asked)) {
            return Err(Error(format!("the context asked for is {asked}, but this model reads 1 to {most} tokens")));
        }
        let context = max_context.unwrap_or(DEFAULT_CONTEXT);
        let one_prompt = context.min(most);
        let two_prompts = context.saturating_mul(2);
        Ok(Self {
            per_question_context: one_prompt,
            per_request_context: if family.facts().has_joint_head { one_prompt } else { two_prompts },
            // Prompts that share nothing gain nothing from a longer pass, and the device's memory follows the longest.
            max_pass_rows: if family.shares_state(family.attention) { two_prompts } else { one_prompt },
            setting: "`max_context`",
        })
    }

    /// The rows of the longest pass for each token of `max_context`.
    pub fn prompts_a_pass(self) -> usize {
        if self.max_pass_rows > self.per_question_context { 2 } else { 1 }
    }

    /// The most rows that all of a request's passes may have. Only a model that reads the state again for each
    /// question can come to so many.
    pub fn max_request_rows(self) -> usize {
        MAX_FULL_PROMPTS * self.per_question_context
    }

    pub(super) fn check_rows(self, rows: usize) -> core::result::Result<(), Refusal> {
        let limit = self.max_request_rows();
        if rows <= limit {
            return Ok(());
        }
        let cause = format!(
            "It reads the state again for each question, so the request would compute {rows} rows; the limit is \
             {limit}, {MAX_FULL_PROMPTS} times {}.",
            self.setting
        );
        Err(self.refuse(&cause, "Send fewer questions at a time."))
    }
}

impl Writer<'_> {
    /// Holds the state, each prompt, and then the request, each against its limit.
    pub(super) fn check(self, blocks: &Blocks, asked: &[&Question]) -> core::result::Result<(), Refusal> {
        if let Some(limit) = blocks.max_state_tokens.filter(|&limit| blocks.state_tokens > limit) {
            let tokens = self.state(&blocks.state_text)?.len();
            if tokens > limit {
                let cause = format!("The state has {tokens} tokens; this model's limit for it is {limit}.");
                let remedy = format!("Shorten the state: {} does not move this limit.", self.limits.setting);
                return Err(self.limits.refuse(&cause, &remedy));
            }
        }
        let mut unread = asked;
        let mut longest = (0, asked);
        for suffix in &blocks.suffixes {
            let tokens = blocks.opening.len() + suffix.tokens.len();
            let group = unread.split_off(..suffix.questions()).unwrap_or_default();
            if tokens > longest.0 {
                longest = (tokens, if blocks.lists_questions { asked } else { group });
            }
        }
        for (scope, (total, asked)) in [(Scope::Prompt, longest), (Scope::Request, (blocks.request_tokens(), asked))] {
            if total > self.limits.of(scope) {
                // The state block holds more than the state, which is therefore counted again alone.
                let state = self.state(&blocks.state_text)?.len();
                let images = blocks.images.iter().map(|placed| placed.image.rows()).sum();
                let questions = total.saturating_sub(blocks.system_tokens + images + state);
                let parts = Parts { total, knowledge: blocks.knowledge_tokens, state, images, questions, asked };
                return Err(self.limits.blame(scope, Count::Exact, parts));
            }
        }
        Ok(())
    }
}
