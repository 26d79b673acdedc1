//! What a family needs of a tokenizer, and the token blocks that it makes with one.

use crate::Result;
use crate::pass::Field;
use alloc::{vec, vec::Vec};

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
    /// Fails only on a text that the vocabulary cannot spell.
    fn encode(&self, text: &str, special_tokens: SpecialTokens) -> Result<Vec<u32>>;

    /// The same as text, for one that many requests repeat, and whose tokens are worth keeping.
    fn encode_recurring(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, SpecialTokens::Text)
    }

    /// Bytes of normalized text that a token stands for.
    fn token_bytes(&self, token: u32) -> usize;

    /// Without tokenizing it, no more than the tokens that `text` adds where it stands between ASCII separators.
    fn fewest_tokens(&self, _text: &str, _special_tokens: SpecialTokens) -> usize {
        0
    }
}

/// A request's prompts. Each is `opening` followed by one of `endings`, which take the questions in order.
#[derive(Default)]
pub(super) struct Blocks {
    pub opening: Vec<u32>,
    /// The leading tokens of `opening` that are the state block. The others start every question block.
    pub state_tokens: usize,
    /// The leading tokens of those that end with the knowledge; 0 with none.
    pub knowledge_tokens: usize,
    pub endings: Vec<Ending>,
    /// For each question that is asked and each option of its answer, that option's place in the prompt's list.
    pub orders: Vec<Vec<usize>>,
}

pub(super) struct Ending {
    pub tokens: Vec<u32>,
    pub readout: Readout,
}

/// Both have an entry for each of the ending's questions.
pub(super) enum Readout {
    /// Counted from the ending's start.
    Rows(Vec<usize>),
    /// Counted from the prompt's start.
    Joint(Vec<Field>),
}

impl Ending {
    /// It is read at its last token.
    pub fn of_one_question(tokens: Vec<u32>) -> Self {
        Self { readout: Readout::Rows(vec![tokens.len() - 1]), tokens }
    }

    pub fn questions(&self) -> usize {
        match &self.readout {
            Readout::Rows(rows) => rows.len(),
            Readout::Joint(fields) => fields.len(),
        }
    }
}
