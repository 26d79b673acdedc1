//! The list of the families, and the row of facts that each one's file fills in.

use super::lightning::Lightning;
use super::tokens::Blocks;
use super::writer::Writer;
use super::{AttentionMode, Family, chat, clef, d3, decider, intern, lightning};
use crate::image::MOST_IMAGES;
use crate::refusal::Refusal;
use crate::request::{Question, Request};
use alloc::boxed::Box;

/// A kind of decision model: a prompt, a head, and the files that they are kept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FamilyName {
    /// vLLM Semantic Router's d3.
    D3,
    /// InternLM's Intern-Decision.
    Intern,
    /// H2O-Lightning.
    Lightning,
    /// Clef, whose joint head reads the whole prompt.
    Clef,
    /// Tern, which is Clef's design on a mixture of experts.
    Tern,
    /// Perplexity's pplx-decider, from v1.2 on.
    Decider,
    /// A chat model, asked zero-shot.
    Chat,
}

impl FamilyName {
    /// Every family.
    pub const ALL: [Self; 7] =
        [Self::D3, Self::Intern, Self::Lightning, Self::Clef, Self::Tern, Self::Decider, Self::Chat];

    /// The family's name, as a user writes it.
    pub fn as_str(self) -> &'static str {
        self.facts().name
    }

    /// What holds for every checkpoint of the family.
    pub fn facts(self) -> &'static Facts {
        match self {
            Self::D3 => &d3::FACTS,
            Self::Intern => &intern::FACTS,
            Self::Lightning => &lightning::FACTS,
            Self::Clef => &clef::CLEF,
            Self::Tern => &clef::TERN,
            Self::Decider => &decider::FACTS,
            Self::Chat => &chat::FACTS,
        }
    }
}

/// A family's prompt, in the form that one checkpoint has it.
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
    /// pplx-decider v1.2's: the questions are numbered in one sequence.
    DeciderNumbered,
    /// pplx-decider v1.3's: each question has a sequence of its own.
    DeciderApart,
}

impl Template {
    /// The family whose prompt this is.
    pub fn family(&self) -> FamilyName {
        match self {
            Self::Plain | Self::Header => FamilyName::D3,
            Self::Chat | Self::ThinkingChat => FamilyName::Chat,
            Self::Intern => FamilyName::Intern,
            Self::Lightning(_) => FamilyName::Lightning,
            Self::Clef => FamilyName::Clef,
            Self::Tern => FamilyName::Tern,
            Self::DeciderNumbered | Self::DeciderApart => FamilyName::Decider,
        }
    }
}

/// Writes and tokenizes the prompts for the questions of a request that are asked, of which there is at least one.
pub(super) type WriteBlocks = fn(&Family, &Request, &[&Question], Writer) -> Result<Blocks, Refusal>;

/// What holds for every checkpoint of a family. What differs between them is in [`Family`].
pub struct Facts {
    /// The name that a user writes, and that a server reports.
    pub name: &'static str,
    /// The function that writes the prompt.
    pub(super) blocks: WriteBlocks,
    /// The text of the system turn, unless the checkpoint's template has its own.
    pub(super) system: &'static str,
    /// The prompt's longer fixed texts, other than d3's. A generated vocabulary covers them.
    pub texts: &'static [&'static str],
    /// The added tokens that the prompt needs, beside those of ChatML's turns and thought.
    pub own_tokens: &'static [&'static str],
    /// The masks that its models can be read under, each with what its makers call it.
    pub masks: &'static [(AttentionMode, &'static str)],
    /// Whether a request's `attention_mode` chooses the mask.
    pub takes_requested_mask: bool,
    /// Whether the prompt can hold a score of one level. If not, that has its one answer without being asked.
    pub(super) asks_one_level: bool,
    /// The most images that its makers take in a request; 0 if its prompt has no place for any.
    pub most_images: usize,
    /// Whether a joint head scores the options from all of the prompt's rows, in place of one row's code logits.
    pub has_joint_head: bool,
    /// Whether its runtime splits text by d3's fixed pattern, whatever `tokenizer.json` says.
    pub has_d3_pipeline: bool,
    /// The file of its head's weights. With none, the head is rows of the LM head.
    pub head_file: Option<&'static str>,
    /// The small files of its own that are read, and so are downloaded and verified. No program among them is run.
    pub own_files: &'static [&'static str],
    /// The files of which any one shows a folder to be of this family, so that a folder that lacks another is refused
    /// and not taken for a chat model. A sign does not count beside that of a family which reads it too.
    pub signs: &'static [&'static str],
}

impl Facts {
    /// The row of a causal model that is read at its LM head and has no files of its own.
    pub(super) const fn new(name: &'static str, blocks: WriteBlocks) -> Self {
        Self {
            name,
            blocks,
            system: "",
            texts: &[],
            own_tokens: &[],
            masks: &[(AttentionMode::Causal, "causal")],
            takes_requested_mask: false,
            asks_one_level: true,
            most_images: MOST_IMAGES,
            has_joint_head: false,
            has_d3_pipeline: false,
            head_file: None,
            own_files: &[],
            signs: &[],
        }
    }
}
