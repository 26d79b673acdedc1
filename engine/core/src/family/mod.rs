//! A family turns a request into passes, and the logits of the rows read into each question's option logits.

mod chat;
mod d3;
mod limits;
mod prompt;
mod screen;
mod tokens;

pub use chat::single_token_codes;
pub use d3::{TemperatureTable, template_texts};
pub use limits::Limits;
pub use prompt::{Prompt, Temperatures};
pub use tokens::{SpecialTokens, Tokenizer};

use crate::pass::Mask;
use crate::refusal::Refusal;
use crate::request::{Kind, Question, Request};
use crate::schedule::Job;
use alloc::{format, string::String, vec::Vec};

/// Everything about a checkpoint that decides how it is asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    pub template: Template,
    pub attention: AttentionMode,
    /// What each option is called in the prompt. Row `i` of the model's head scores `codes[i]`.
    pub codes: Vec<String>,
    pub temperature: TemperatureTable,
    /// The most tokens that one question's whole prompt may have for this model.
    pub context_tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    /// d3's plain layout.
    Plain,
    /// d3's `header-v1`: all of the request's questions are listed before the state.
    Header,
    /// The plain layout for a chat model, which is a demo of the plumbing and no decision model.
    Chat,
}

/// What the attention layers let a prompt's rows see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionMode {
    /// The state block sees itself; a question block sees the state block and all of itself.
    PrefixBidirectional,
    /// Every row sees the whole prompt, so the state is computed again for each question.
    Full,
    Causal,
}

impl AttentionMode {
    pub const ALL: [Self; 3] = [Self::PrefixBidirectional, Self::Full, Self::Causal];

    /// The spelling of `attention_mode` in `decision_config.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::PrefixBidirectional => "prefix_bidir",
            Self::Full => "noncausal_full_attention",
            Self::Causal => "causal",
        }
    }

    fn mask(self) -> Mask {
        if self == Self::Causal { Mask::Causal } else { Mask::Bidirectional }
    }
}

impl Family {
    pub fn name(&self) -> &'static str {
        if self.is_demo() { "chat" } else { "d3" }
    }

    /// Whether the answers only show that the plumbing works.
    pub fn is_demo(&self) -> bool {
        self.template == Template::Chat
    }

    /// The added tokens that the template needs the tokenizer to have.
    pub fn control_tokens(&self) -> &'static [&'static str] {
        if self.is_demo() { &chat::CONTROL_TOKENS } else { &d3::CONTROL_TOKENS }
    }

    /// The tokens that a prompt with this knowledge starts with, and the job that has them held. Where every row
    /// sees the whole prompt there are no packs, and the job does nothing.
    pub fn pack(&self, knowledge: &str, tokenizer: &dyn Tokenizer, limits: Limits) -> Result<(usize, Job), Refusal> {
        limits.screen_knowledge(knowledge, tokenizer)?;
        let tokens = d3::system_turn(Some(knowledge), tokenizer)?;
        let (count, limit) = (tokens.len(), limits.per_question_context);
        if count >= limit {
            return Err(Refusal::max_tokens_exceeded(&format!(
                "The knowledge and the system prompt come to {count} tokens; the limit, with a state and a question, is {limit}. Nothing was cut."
            )));
        }
        let pack = (self.attention != AttentionMode::Full).then(|| (tokens, self.attention.mask()));
        Ok((count, Job { passes: Vec::new(), pack }))
    }

    /// Writes, tokenizes and packs a request. One that is over a limit is refused with its counts, never cut.
    pub fn prompt(
        &self,
        request: &Request,
        tokenizer: &dyn Tokenizer,
        special_tokens: SpecialTokens,
        limits: Limits,
    ) -> Result<Prompt, Refusal> {
        let asked: Vec<&Question> = request.questions.iter().filter(|question| is_asked(question)).collect();
        if let Some(question) = asked.iter().find(|question| question.kind.options() > self.codes.len()) {
            let (codes, options) = (self.codes.len(), question.kind.options());
            let path = ["questions".into(), question.name.as_str().into(), "criteria".into()];
            let message = format!("This model tells at most {codes} options apart, not {options}.");
            return Err(Refusal::invalid(&path, "too_long", &message));
        }
        limits.screen(request, &asked, tokenizer, special_tokens)?;
        let blocks = d3::blocks(self, request, &asked, tokenizer, special_tokens)?;
        limits.check(&blocks, &asked)?;
        Ok(Prompt::new(self, &blocks, limits.max_pass_rows()))
    }
}

/// d3 knows no score of one level. It has one possible answer, and stays out of the header and the question count.
fn is_asked(question: &Question) -> bool {
    !matches!(&question.kind, Kind::Score(levels) if levels.len() == 1)
}
