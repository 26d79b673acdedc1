//! A family turns a request into passes, and the logits of the rows read into each question's option logits.
//!
//! Each family has one file, with its prompt and its row of [`Facts`]: `d3`, `intern`, `lightning`, `clef`, `decider`
//! and `chat`. `facts` lists them. The other files are what they share.

mod attention;
mod chat;
mod clef;
mod count;
mod d3;
mod decider;
mod excess;
mod facts;
mod intern;
mod length_bound;
mod lightning;
mod limits;
mod prompt;
mod temperature;
mod tokens;
mod writer;

pub use attention::AttentionMode;
pub use chat::single_token_codes;
pub use count::Tally;
pub use facts::{Facts, FamilyName, Template};
pub use intern::DECISION_MARKER;
pub use lightning::Lightning;
pub use limits::Limits;
pub use prompt::Prompt;
pub use temperature::{TEMPERATURES, TemperatureTable, Temperatures};
pub use tokens::{SpecialTokens, Tokenizer};

use crate::Error;
use crate::image::{Image, ImageRules, ImageSupport};
use crate::refusal::Refusal;
use crate::request::{Kind, MAX_CHOICE_OPTIONS, Question, Request};
use crate::schedule::{Block, Job};
use alloc::{format, string::String, sync::Arc, vec::Vec};
use tokens::Blocks;
use writer::Writer;

const TURN_TOKENS: [&str; 2] = ["<|im_start|>", "<|im_end|>"];
const THOUGHT_TOKENS: [&str; 2] = ["<think>", "</think>"];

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
    pub images: ImageSupport,
}

impl Family {
    /// A causal model whose own temperature is 1, and which takes images as its family does.
    pub fn new(template: Template, codes: Vec<String>, context_tokens: usize) -> Self {
        let temperature = TemperatureTable::constant(1.0);
        let images = match template.family().facts().most_images {
            0 => Err("The model's family has no place for images.".into()),
            most_images => Ok(ImageRules { most_images, ..ImageRules::default() }),
        };
        Self { template, attention: AttentionMode::Causal, codes, temperature, context_tokens, images }
    }

    /// What holds for every checkpoint of this one's family.
    pub fn facts(&self) -> &'static Facts {
        self.template.family().facts()
    }

    pub fn name(&self) -> &'static str {
        self.facts().name
    }

    /// Whether the answers only show that the plumbing works.
    pub fn is_demo(&self) -> bool {
        self.template == Template::Chat
    }

    /// The added tokens that the template needs the tokenizer to have.
    pub fn control_tokens(&self) -> Vec<&'static str> {
        let thought: &[&str] = if self.template == Template::Chat { &[] } else { &THOUGHT_TOKENS };
        [&TURN_TOKENS, thought, self.facts().own_tokens].concat()
    }

    /// The most options that one question may have.
    pub fn most_options(&self) -> usize {
        if self.facts().has_joint_head { MAX_CHOICE_OPTIONS } else { self.codes.len().min(MAX_CHOICE_OPTIONS) }
    }

    /// A mask's name, as this family's makers call it.
    pub fn attention_name(&self, attention: AttentionMode) -> &'static str {
        let own = self.facts().masks.iter().find(|(mode, _)| *mode == attention);
        own.map_or(attention.name(), |(_, name)| name)
    }

    /// Replaces the mask, if the model was trained under this one too.
    pub fn set_attention(&mut self, attention: AttentionMode) -> crate::Result<()> {
        if !self.masks().any(|(mode, _)| mode == attention) {
            let offered: Vec<_> = self.masks().map(|(_, name)| name).collect();
            return Err(Error(format!(
                "that mask does not apply: this {} model was trained under no mask but {}",
                self.name(),
                offered.join(" and ")
            )));
        }
        self.attention = attention;
        Ok(())
    }

    /// The model's own temperature for each type of question under that mask, beside its [`TemperatureTable`].
    pub fn temperatures_by_type(&self, attention: AttentionMode) -> Temperatures {
        self.lightning().and_then(|release| release.temperatures(attention)).unwrap_or(Temperatures::ONE)
    }

    /// The tokens that a prompt with this knowledge starts with, and the job that has them held. Where the state is
    /// not shared there are no packs, and the job does nothing.
    pub fn pack(&self, knowledge: &str, tokenizer: &dyn Tokenizer, limits: Limits) -> Result<(usize, Job), Refusal> {
        let writer = Writer { tokenizer, special_tokens: SpecialTokens::Text, limits, images: &[], is_counting: false };
        writer.bound_knowledge_length(knowledge)?;
        let tokens = writer.system_turn(self.system(), Some(knowledge))?;
        let count = tokens.len();
        let limit = limits.per_question_context;
        if count >= limit {
            let cause = format!(
                "The knowledge and the system prompt come to {count} tokens; the limit, with a state and a question, \
                 is {limit}."
            );
            return Err(limits.refuse(&cause, &format!("Shorten the knowledge, or raise {}.", limits.setting)));
        }
        let block = Block { tokens, images: Vec::new(), mask: self.attention.mask() };
        let knowledge = self.shares_state(self.attention).then_some(block);
        Ok((count, Job { knowledge, ..Job::default() }))
    }

    /// [`Self::prompt_with_images`] for a request that has none.
    pub fn prompt(
        &self,
        request: &Request,
        tokenizer: &dyn Tokenizer,
        special_tokens: SpecialTokens,
        limits: Limits,
    ) -> Result<Prompt, Refusal> {
        self.prompt_with_images(request, &[], tokenizer, special_tokens, limits)
    }

    /// Writes, tokenizes and packs a request. One that is over a limit is refused with its counts, never cut.
    ///
    /// The request was read under this family's rules on images. `images` has one for each of its files, whose rows
    /// may still be to come.
    pub fn prompt_with_images(
        &self,
        request: &Request,
        images: &[Arc<Image>],
        tokenizer: &dyn Tokenizer,
        special_tokens: SpecialTokens,
        limits: Limits,
    ) -> Result<Prompt, Refusal> {
        let writer = Writer { tokenizer, special_tokens, limits, images, is_counting: false };
        let (asked, blocks) = self.write(request, writer)?;
        let attention = blocks.requested_attention.unwrap_or(self.attention);
        writer.check(&blocks, &asked)?;
        Prompt::new(self, &asked, attention, blocks, limits)
    }

    /// The questions that are put to the model, and the request's tokens.
    fn write<'a>(&self, request: &'a Request, writer: Writer) -> Result<(Vec<&'a Question>, Blocks), Refusal> {
        if writer.images.len() != request.images.files.len() {
            return Err(Error("the request's images have not been measured".into()).into());
        }
        let asked: Vec<&Question> = request.questions.iter().filter(|question| self.asks(question)).collect();
        let has_too_many = |kind: &Kind| *kind != Kind::Box && kind.options() > self.most_options();
        if let Some(question) = asked.iter().find(|question| has_too_many(&question.kind)) {
            let codes = self.most_options();
            let options = question.kind.options();
            let path = ["questions".into(), question.name.as_str().into(), "criteria".into()];
            let message = format!("This model tells at most {codes} options apart, not {options}.");
            return Err(Refusal::invalid(&path, "too_long", &message));
        }
        let blocks =
            if asked.is_empty() { Blocks::default() } else { (self.facts().blocks)(self, request, &asked, writer)? };
        Ok((asked, blocks))
    }

    /// The settings of a release that keeps its prompt's texts and its temperatures in a file, as H2O-Lightning's do.
    fn lightning(&self) -> Option<&Lightning> {
        match &self.template {
            Template::Lightning(release) => Some(release),
            _ => None,
        }
    }

    /// The family's masks that this checkpoint has, each with its name.
    fn masks(&self) -> impl Iterator<Item = (AttentionMode, &'static str)> {
        let is_trained = |mode| self.lightning().is_none_or(|release| release.temperatures(mode).is_some());
        self.facts().masks.iter().copied().filter(move |&(mode, _)| is_trained(mode))
    }

    fn system(&self) -> &str {
        match &self.template {
            Template::Lightning(release) => release.system(),
            Template::DeciderNumbered => decider::NUMBERED_SYSTEM,
            _ => self.facts().system,
        }
    }

    /// Whether the state's rows can be computed apart from the questions'. A joint head reads them all again.
    fn shares_state(&self, attention: AttentionMode) -> bool {
        attention != AttentionMode::Full && !self.facts().has_joint_head
    }

    /// Whether the question is put to the model. One that is not stays out of the header and the count.
    fn asks(&self, question: &Question) -> bool {
        self.facts().asks_one_level || !is_one_level(question)
    }
}

/// d3's fixed texts and then the family's own longer ones, for building a vocabulary that covers them.
pub fn template_texts(family: FamilyName) -> Vec<&'static str> {
    [d3::TEXTS, family.facts().texts].concat()
}

fn is_one_level(question: &Question) -> bool {
    matches!(&question.kind, Kind::Score(levels) if levels.len() == 1)
}
