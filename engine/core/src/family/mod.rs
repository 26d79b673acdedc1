//! A family turns a request into passes, and the logits of the rows read into each question's option logits.

mod chat;
mod clef;
mod d3;
mod intern;
mod lightning;
mod limits;
mod names;
mod prompt;
mod screen;
mod temperature;
mod tokens;
mod writer;

pub use chat::single_token_codes;
pub use intern::DECISION_MARKER;
pub use lightning::{Calibration, Lightning};
pub use limits::Limits;
pub use names::{AttentionMode, FamilyName};
pub use prompt::Prompt;
pub use temperature::{TemperatureTable, Temperatures};
pub use tokens::{SpecialTokens, Tokenizer};

use crate::Error;
use crate::refusal::Refusal;
use crate::request::{Kind, MAX_CHOICE_OPTIONS, Question, Request};
use crate::schedule::Job;
use alloc::{boxed::Box, format, string::String, vec::Vec};
use tokens::Blocks;
use writer::Writer;

const CONTROL_TOKENS: [&str; 5] = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", DECISION_MARKER];

/// Everything about a checkpoint that decides how it is asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    pub template: Template,
    pub attention: AttentionMode,
    /// What each option is called in the prompt. Row `i` of the model's head scores `codes[i]`. A joint head has none.
    pub codes: Vec<String>,
    pub temperature: TemperatureTable,
    /// The most tokens that one whole prompt may have for this model.
    pub context_tokens: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Template {
    /// d3's plain layout.
    Plain,
    /// d3's `header-v1`: all of the request's questions are listed before the state.
    Header,
    /// The plain layout without its empty thought, for a chat model that is a demo of the plumbing.
    Chat,
    /// The plain layout for a Qwen3.5 chat model.
    ThinkingChat,
    Intern,
    Lightning(Box<Lightning>),
    Clef,
    Tern,
}

impl Family {
    pub fn name(&self) -> &'static str {
        let name = match self.template {
            Template::Plain | Template::Header => FamilyName::D3,
            Template::Chat | Template::ThinkingChat => FamilyName::Chat,
            Template::Intern => FamilyName::Intern,
            Template::Lightning(_) => FamilyName::Lightning,
            Template::Clef => FamilyName::Clef,
            Template::Tern => FamilyName::Tern,
        };
        name.as_str()
    }

    /// Whether the answers only show that the plumbing works.
    pub fn is_demo(&self) -> bool {
        self.template == Template::Chat
    }

    /// The added tokens that the template needs the tokenizer to have.
    pub fn control_tokens(&self) -> &'static [&'static str] {
        match self.template {
            Template::Chat => &CONTROL_TOKENS[..2],
            Template::Intern => &CONTROL_TOKENS,
            _ => &CONTROL_TOKENS[..4],
        }
    }

    /// For one question.
    pub fn most_options(&self) -> usize {
        if self.is_joint() { MAX_CHOICE_OPTIONS } else { self.codes.len().min(MAX_CHOICE_OPTIONS) }
    }

    /// A mask as this family's makers call it.
    pub fn attention_name(&self, attention: AttentionMode) -> &'static str {
        match (&self.template, attention) {
            (Template::Lightning(_), AttentionMode::Full) => "bidirectional",
            _ => attention.name(),
        }
    }

    /// Follows `--attention-mode`.
    pub fn set_attention(&mut self, attention: AttentionMode) -> crate::Result<()> {
        let is_offered = |mode: &AttentionMode| match &self.template {
            Template::Plain | Template::Header => true,
            Template::Lightning(lightning) => lightning.calibration(*mode).is_some(),
            _ => *mode == AttentionMode::Causal,
        };
        if !is_offered(&attention) {
            let offered: Vec<_> =
                AttentionMode::ALL.into_iter().filter(is_offered).map(|mode| self.attention_name(mode)).collect();
            return Err(Error(format!(
                "--attention-mode does not apply: this {} model was trained under no mask but {}",
                self.name(),
                offered.join(" and ")
            )));
        }
        self.attention = attention;
        Ok(())
    }

    /// The model's own under that mask.
    pub fn calibration(&self, attention: AttentionMode) -> Calibration {
        let own =
            if let Template::Lightning(lightning) = &self.template { lightning.calibration(attention) } else { None };
        own.unwrap_or(Calibration { temperatures: Temperatures::ONE, noul_floor: 0.0 })
    }

    /// The tokens that a prompt with this knowledge starts with, and the job that has them held. Where the state is
    /// not shared there are no packs, and the job does nothing.
    pub fn pack(&self, knowledge: &str, tokenizer: &dyn Tokenizer, limits: Limits) -> Result<(usize, Job), Refusal> {
        let writer = Writer { tokenizer, special_tokens: SpecialTokens::Text, limits };
        writer.screen_knowledge(knowledge)?;
        let tokens = writer.system_turn(self.system(), Some(knowledge))?;
        let (count, limit) = (tokens.len(), limits.per_question_context);
        if count >= limit {
            return Err(Refusal::max_tokens_exceeded(&format!(
                "The knowledge and the system prompt come to {count} tokens; the limit, with a state and a question, is {limit}. Nothing was cut."
            )));
        }
        let pack = self.shares_state(self.attention).then(|| (tokens, self.attention.mask()));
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
        let asked: Vec<&Question> = request.questions.iter().filter(|question| self.asks(question)).collect();
        if let Some(question) = asked.iter().find(|question| question.kind.options() > self.most_options()) {
            let (codes, options) = (self.most_options(), question.kind.options());
            let path = ["questions".into(), question.name.as_str().into(), "criteria".into()];
            let message = format!("This model tells at most {codes} options apart, not {options}.");
            return Err(Refusal::invalid(&path, "too_long", &message));
        }
        let (writer, mut attention) = (Writer { tokenizer, special_tokens, limits }, self.attention);
        let blocks = match &self.template {
            _ if asked.is_empty() => Blocks::default(),
            Template::Plain | Template::Header | Template::Chat | Template::ThinkingChat => {
                d3::blocks(self, request, &asked, writer)?
            }
            Template::Intern => intern::blocks(self, request, &asked, writer)?,
            Template::Lightning(lightning) => {
                attention = lightning.requested_attention(request)?.unwrap_or(attention);
                lightning.blocks(&self.codes, request, &asked, writer)?
            }
            Template::Clef | Template::Tern => clef::blocks(self, request, &asked, writer)?,
        };
        limits.check(&blocks, &asked)?;
        Ok(Prompt::new(self, attention, blocks, limits.max_pass_rows))
    }

    fn system(&self) -> &str {
        match &self.template {
            Template::Plain | Template::Header | Template::Chat | Template::ThinkingChat => d3::SYSTEM,
            Template::Intern => intern::SYSTEM,
            Template::Lightning(lightning) => lightning.system(),
            Template::Clef | Template::Tern => clef::SYSTEM,
        }
    }

    fn is_joint(&self) -> bool {
        matches!(self.template, Template::Clef | Template::Tern)
    }

    /// Whether the state's rows can be computed apart from the questions'. A joint head reads them all again.
    fn shares_state(&self, attention: AttentionMode) -> bool {
        attention != AttentionMode::Full && !self.is_joint()
    }

    /// d3's prompt knows no score of one level. It has one possible answer, and stays out of the header and the count.
    fn asks(&self, question: &Question) -> bool {
        let is_d3s =
            matches!(self.template, Template::Plain | Template::Header | Template::Chat | Template::ThinkingChat);
        !(is_d3s && is_one_level(question))
    }
}

/// d3's fixed texts and then the family's own longer ones, for building a vocabulary that covers them.
pub fn template_texts(family: FamilyName) -> Vec<&'static str> {
    let own = match family {
        FamilyName::Intern => intern::TEXTS,
        FamilyName::Clef | FamilyName::Tern => clef::TEXTS,
        FamilyName::D3 | FamilyName::Lightning | FamilyName::Chat => &[],
    };
    [d3::TEXTS, own].concat()
}

fn is_one_level(question: &Question) -> bool {
    matches!(&question.kind, Kind::Score(levels) if levels.len() == 1)
}
