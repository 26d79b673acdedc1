//! Refuses a request that is far too long without tokenizing it, by a count that is never too high.

use super::SpecialTokens;
use super::writer::Writer;
use crate::refusal::Refusal;
use crate::request::{Question, Request};
use alloc::{format, vec::Vec};

/// Up to here the exact count takes milliseconds, and makes the better refusal.
const ALWAYS_TOKENIZED_BYTES: usize = 256 << 10;

impl Writer<'_> {
    pub fn screen_knowledge(self, text: &str) -> Result<(), Refusal> {
        if text.len() <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        within(
            "The knowledge",
            self.tokenizer.fewest_tokens(text, SpecialTokens::Text),
            self.limits.per_question_context,
        )
    }

    /// Indenting can make JSON a hundred times longer, so its members are counted before it is written. Each has a line.
    pub fn screen_indented(self, what: &str, members: usize) -> Result<(), Refusal> {
        within(what, members, self.limits.per_request_context)
    }

    /// Counts the state and each question's `texts`, which stand whole in the prompt between ASCII spaces or punctuation.
    pub fn screen(
        self,
        request: &Request,
        state: &str,
        asked: &[&Question],
        texts: &[Vec<impl AsRef<str>>],
    ) -> Result<(), Refusal> {
        let knowledge = request.knowledge.as_deref().unwrap_or_default();
        let bytes =
            state.len() + knowledge.len() + texts.iter().flatten().map(|text| text.as_ref().len()).sum::<usize>();
        if bytes <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        let fewest = |text: &str| self.tokenizer.fewest_tokens(text, self.special_tokens);
        let shared = fewest(state) + self.tokenizer.fewest_tokens(knowledge, SpecialTokens::Text);
        within("The state block", shared, self.limits.per_question_context)?;
        let mut total = shared;
        for (question, texts) in asked.iter().zip(texts) {
            let tokens: usize = texts.iter().map(|text| fewest(text.as_ref())).sum();
            let what = format!("With the question `{}`, the state block", question.name);
            within(&what, shared + tokens, self.limits.per_question_context)?;
            total += tokens;
        }
        within(&format!("With the {} questions, the state block", asked.len()), total, self.limits.per_request_context)
    }
}

fn within(what: &str, fewest_tokens: usize, limit: usize) -> Result<(), Refusal> {
    if fewest_tokens <= limit {
        return Ok(());
    }
    let message = format!("{what} has at least {fewest_tokens} tokens; the limit is {limit}. Nothing was cut.");
    Err(Refusal::max_tokens_exceeded(&message))
}
