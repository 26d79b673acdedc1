//! What a family needs of a tokenizer, and the token blocks that it makes with one.

use super::AttentionMode;
use crate::Result;
use crate::boxes::EDGES;
use crate::image::PlacedImage;
use crate::pass::Field;
use alloc::{string::String, vec, vec::Vec};

/// What becomes of an added token, such as `<|im_end|>`, that is typed in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpecialTokens {
    /// It stays the characters that were typed.
    #[default]
    Text,
    /// It becomes that token, as in d3's own runtime.
    Parse,
}

impl SpecialTokens {
    /// The spelling of `--special-tokens`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Parse => "parse",
        }
    }
}

/// A byte-level tokenizer: a text's tokens spell out the normalized text, with nothing added or dropped.
pub trait Tokenizer {
    /// The tokens of a text. It fails only on one that the vocabulary cannot spell.
    fn encode(&self, text: &str, special_tokens: SpecialTokens) -> Result<Vec<u32>>;

    /// Encodes, with special tokens as text, a text that many requests repeat, and whose tokens are worth keeping.
    fn encode_recurring(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, SpecialTokens::Text)
    }

    /// Bytes of normalized text that a token stands for.
    fn token_bytes(&self, token: u32) -> usize;

    /// A bound, found without tokenizing: no more than the tokens that `text` adds where it stands between ASCII separators.
    fn fewest_tokens(&self, _text: &str, _special_tokens: SpecialTokens) -> usize {
        0
    }
}

/// A request's prompts. Each is `opening` followed by one of `suffixes`, which take the questions in order.
#[derive(Default)]
pub(super) struct Blocks {
    pub opening: Vec<u32>,
    /// The images among the opening's tokens. They are all in the state block, after the knowledge.
    pub images: Vec<PlacedImage>,
    /// The leading tokens of `opening` that are the state block. The others start every question block.
    pub state_tokens: usize,
    /// The leading tokens of those that end with the knowledge; 0 with none.
    pub knowledge_tokens: usize,
    /// The leading tokens that are the system turn, with the knowledge or without.
    pub system_tokens: usize,
    /// The state as the prompt shows it.
    pub state_text: String,
    /// The model's own limit on the tokens of that text, if it has one.
    pub max_state_tokens: Option<usize>,
    /// Whether the state block also lists every question.
    pub lists_questions: bool,
    /// The mask that the request chose in place of the model's.
    pub requested_attention: Option<AttentionMode>,
    pub suffixes: Vec<Suffix>,
    /// For each question that is asked and each option of its answer, that option's place in the prompt's list.
    pub orders: Vec<Vec<usize>>,
}

impl Blocks {
    pub fn longest_prompt_tokens(&self) -> usize {
        self.suffixes.iter().map(|suffix| self.opening.len() + suffix.tokens.len()).max().unwrap_or(0)
    }

    /// The tokens of the state block once, and of every question block.
    pub fn request_tokens(&self) -> usize {
        let repeated = self.opening.len() - self.state_tokens;
        self.state_tokens + self.suffixes.iter().map(|suffix| repeated + suffix.tokens.len()).sum::<usize>()
    }
}

/// The part of a prompt that follows the opening: one question, or a group that is read together.
pub(super) struct Suffix {
    pub tokens: Vec<u32>,
    /// The images among its tokens.
    pub images: Vec<PlacedImage>,
    pub readout: Readout,
}

/// Where the answers of a suffix's questions are read.
pub(super) enum Readout {
    /// For each question, the row whose code logits answer it, counted from the suffix's start.
    Rows(Vec<usize>),
    /// For one `box` question, the row of each edge, counted from the suffix's start.
    Edges([usize; EDGES]),
    /// For each question, the spans that the joint head pools, counted from the prompt's start.
    Joint(Vec<Field>),
}

impl Suffix {
    /// A suffix of text alone.
    pub fn new(tokens: Vec<u32>, readout: Readout) -> Self {
        Self { tokens, images: Vec::new(), readout }
    }

    /// A suffix that is read at its last token.
    pub fn of_one_question(tokens: Vec<u32>) -> Self {
        let readout = Readout::Rows(vec![tokens.len() - 1]);
        Self::new(tokens, readout)
    }

    pub fn questions(&self) -> usize {
        match &self.readout {
            Readout::Rows(rows) => rows.len(),
            Readout::Edges(_) => 1,
            Readout::Joint(fields) => fields.len(),
        }
    }
}
