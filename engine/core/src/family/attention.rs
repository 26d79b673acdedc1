//! The masks, and what flags, files and requests call them.

use crate::pass::Mask;
use crate::request::is_space;

/// What the attention layers let a prompt's rows see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionMode {
    /// The state block sees itself; a question block sees the state block and all of itself.
    PrefixBidirectional,
    /// Every row sees the whole prompt, so the state is computed again for each question.
    Full,
    /// Every row sees itself and the rows before it.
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

    /// Reads a mask's name, as d3 or H2O-Lightning spells it, trimmed and in any case.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim_matches(is_space).to_ascii_lowercase().as_str() {
            "one-way" | "one_way" | "oneway" => Some(Self::Causal),
            "bidirectional" | "two-way" | "two_way" | "twoway" => Some(Self::Full),
            other => Self::ALL.into_iter().find(|mode| mode.name() == other),
        }
    }

    /// The mask of a state that can be kept. Under the full mask none can, since its rows see the question.
    pub fn state_mask(self) -> Option<Mask> {
        (self != Self::Full).then(|| self.mask())
    }

    pub(super) fn mask(self) -> Mask {
        if self == Self::Causal { Mask::Causal } else { Mask::Bidirectional }
    }
}
