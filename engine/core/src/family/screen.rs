//! Refuses a request that is far too long without tokenizing it, by a count that is never too high.

use super::{Limits, SpecialTokens, Tokenizer};
use crate::json::Value;
use crate::refusal::Refusal;
use crate::request::{Kind, Question, Request};
use alloc::{borrow::Cow, format, vec::Vec};

/// Up to here the exact count takes milliseconds, and makes the better refusal.
const ALWAYS_TOKENIZED_BYTES: usize = 256 << 10;

impl Limits {
    pub(super) fn screen_knowledge(self, text: &str, tokenizer: &dyn Tokenizer) -> Result<(), Refusal> {
        if text.len() <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        within("The knowledge", tokenizer.fewest_tokens(text, SpecialTokens::Text), self.per_question_context)
    }

    /// Counts the request's own texts, each of which stands whole in the prompt between ASCII spaces or punctuation.
    pub(super) fn screen(
        self,
        request: &Request,
        asked: &[&Question],
        tokenizer: &dyn Tokenizer,
        special_tokens: SpecialTokens,
    ) -> Result<(), Refusal> {
        let (state, knowledge) = (request.state.show(), request.knowledge.as_deref().unwrap_or_default());
        let questions: Vec<_> = asked.iter().map(|question| texts(question)).collect();
        let bytes = state.len() + knowledge.len() + questions.iter().flatten().map(|text| text.len()).sum::<usize>();
        if asked.is_empty() || bytes <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        let shared =
            tokenizer.fewest_tokens(&state, special_tokens) + tokenizer.fewest_tokens(knowledge, SpecialTokens::Text);
        within("The state block", shared, self.per_question_context)?;
        let mut total = shared;
        for (question, texts) in asked.iter().zip(questions) {
            let tokens: usize = texts.iter().map(|text| tokenizer.fewest_tokens(text, special_tokens)).sum();
            let what = format!("With the question `{}`, the state block", question.name);
            within(&what, shared + tokens, self.per_question_context)?;
            total += tokens;
        }
        within(&format!("With the {} questions, the state block", asked.len()), total, self.per_request_context)
    }
}

fn within(what: &str, fewest_tokens: usize, limit: usize) -> Result<(), Refusal> {
    if fewest_tokens <= limit {
        return Ok(());
    }
    let message = format!("{what} has at least {fewest_tokens} tokens; the limit is {limit}. Nothing was cut.");
    Err(Refusal::max_tokens_exceeded(&message))
}

fn texts(question: &Question) -> Vec<Cow<'_, str>> {
    let (keys, descriptions): (Vec<Cow<str>>, Vec<&Value>) = match &question.kind {
        Kind::Noul { no, yes } => (Vec::new(), [no, yes].into()),
        Kind::Choice(options) => options.iter().map(|(key, description)| (key.into(), description)).unzip(),
        Kind::Score(levels) => (Vec::new(), levels.iter().collect()),
    };
    let shown = descriptions.into_iter().chain([&question.instructions]).filter(|text| !text.is_falsy());
    shown.map(Value::show).chain(keys).collect()
}
