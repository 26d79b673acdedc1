//! Refuses a request that is far too long, or far too slow to tokenize, without tokenizing it.

use super::SpecialTokens;
use super::excess::{Count, Parts, Scope};
use super::writer::Writer;
use crate::refusal::Refusal;
use crate::request::{Question, Request};
use alloc::{format, vec::Vec};

/// The size up to which a request is always tokenized: the exact count takes milliseconds, and makes the better refusal.
const ALWAYS_TOKENIZED_BYTES: usize = 256 << 10;
/// The length past which a run is long. No word, rule or margin is. A tokenizer merges such a run as one piece, at a hundredth of its usual speed.
const LONG_RUN_BYTES: usize = 1024;
/// The bytes that long runs may have for each token of a prompt's limit. One token can be 128 spaces, so the count of
/// tokens alone would let in megabytes of them.
const RUN_BYTES_A_TOKEN: usize = 8;
/// The floor up to which a request that is only counted is tokenized, whatever the limits.
const MOST_COUNTED_TOKENS: usize = 1 << 20;

impl Writer<'_> {
    /// Refuses `parts`, which are too few if anything, if they are over the limit.
    fn admit_floor(self, scope: Scope, parts: Parts) -> Result<(), Refusal> {
        let is_countable = self.is_counting && parts.total <= MOST_COUNTED_TOKENS;
        if is_countable || parts.total <= self.limits.of(scope) {
            return Ok(());
        }
        Err(self.limits.blame(scope, Count::Floor, parts))
    }

    pub fn bound_knowledge_length(self, text: &str) -> Result<(), Refusal> {
        if text.len() <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        let knowledge = self.tokenizer.fewest_tokens(text, SpecialTokens::Text);
        self.admit_floor(Scope::Prompt, Parts { total: knowledge, knowledge, ..Parts::default() })?;
        self.bound_runs(&[("the knowledge", long_run_bytes(text))])
    }

    /// Indenting can make JSON a hundred times longer, so its members are counted before it is written. Each has a line.
    pub fn bound_indented_length(self, state: usize, questions: usize, asked: &[&Question]) -> Result<(), Refusal> {
        let parts = Parts { total: state + questions, state, questions, asked, ..Parts::default() };
        self.admit_floor(Scope::Request, parts)
    }

    /// Counts the state and each question's `texts`, which stand whole in the prompt between ASCII spaces or punctuation.
    pub fn bound_length(
        self,
        request: &Request,
        state: &str,
        asked: &[&Question],
        texts: &[Vec<impl AsRef<str>>],
    ) -> Result<(), Refusal> {
        let knowledge = request.knowledge.as_deref().unwrap_or_default();
        let question_texts = || texts.iter().flatten().map(AsRef::as_ref);
        if state.len() + knowledge.len() + question_texts().map(str::len).sum::<usize>() <= ALWAYS_TOKENIZED_BYTES {
            return Ok(());
        }
        let fewest = |text: &str| self.tokenizer.fewest_tokens(text, self.special_tokens);
        let state_tokens = fewest(state);
        let knowledge_tokens = self.tokenizer.fewest_tokens(knowledge, SpecialTokens::Text);
        let with = |questions: usize, asked| Parts {
            total: knowledge_tokens + state_tokens + questions,
            knowledge: knowledge_tokens,
            state: state_tokens,
            images: 0,
            questions,
            asked,
        };
        let mut all_questions = 0;
        for (question, texts) in asked.chunks(1).zip(texts) {
            let tokens: usize = texts.iter().map(|text| fewest(text.as_ref())).sum();
            self.admit_floor(Scope::Prompt, with(tokens, question))?;
            all_questions += tokens;
        }
        self.admit_floor(Scope::Request, with(all_questions, asked))?;
        self.bound_runs(&[
            ("the knowledge", long_run_bytes(knowledge)),
            ("the state", long_run_bytes(state)),
            ("the questions", question_texts().map(long_run_bytes).sum()),
        ])
    }

    /// `parts` holds each part's name and its bytes in long runs.
    fn bound_runs(self, parts: &[(&str, usize)]) -> Result<(), Refusal> {
        let limit = ALWAYS_TOKENIZED_BYTES.max(RUN_BYTES_A_TOKEN * self.limits.per_question_context);
        let total: usize = parts.iter().map(|(_, bytes)| bytes).sum();
        let Some((name, _)) = parts.iter().max_by_key(|(_, bytes)| bytes).filter(|_| total > limit) else {
            return Ok(());
        };
        let cause = format!(
            "Unbroken runs of white space, letters or symbols, each over {LONG_RUN_BYTES} bytes, come to {total} \
             bytes; the limit is {limit}. Most are in {name}."
        );
        Err(self.limits.refuse(&cause, &format!("Take the padding out, or raise {}.", self.limits.setting)))
    }
}

/// The kinds of character between which a tokenizer cuts before it merges.
#[derive(PartialEq, Eq)]
enum Class {
    Space,
    Letter,
    /// A digit, which is a piece of its own.
    Digit,
    Symbol,
}

impl Class {
    fn of(character: char) -> Class {
        match character {
            _ if character.is_whitespace() => Class::Space,
            _ if character.is_alphabetic() => Class::Letter,
            _ if character.is_ascii_digit() => Class::Digit,
            _ => Class::Symbol,
        }
    }
}

/// The bytes of `text` that are in runs of one class longer than [`LONG_RUN_BYTES`].
fn long_run_bytes(text: &str) -> usize {
    let mut rest = text;
    let mut total = 0;
    while let Some(class) = rest.chars().next().map(Class::of) {
        let run_bytes = rest.find(|character| Class::of(character) != class).unwrap_or(rest.len());
        if run_bytes > LONG_RUN_BYTES && class != Class::Digit {
            total += run_bytes;
        }
        rest = &rest[run_bytes..];
    }
    total
}
