//! The families and the masks, and what flags, files and requests call them.

use crate::pass::Mask;
use crate::request::is_space;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FamilyName {
    D3,
    Intern,
    Lightning,
    Clef,
    Tern,
    Chat,
}

impl FamilyName {
    pub const ALL: [Self; 6] = [Self::D3, Self::Intern, Self::Lightning, Self::Clef, Self::Tern, Self::Chat];

    /// The spelling of `--family`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::D3 => "d3",
            Self::Intern => "intern-decision",
            Self::Lightning => "h2o-lightning",
            Self::Clef => "clef",
            Self::Tern => "tern",
            Self::Chat => "chat",
        }
    }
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

    /// Those spellings and H2O-Lightning's, trimmed and in any case.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim_matches(is_space).to_ascii_lowercase().as_str() {
            "one-way" | "one_way" | "oneway" => Some(Self::Causal),
            "bidirectional" | "two-way" | "two_way" | "twoway" => Some(Self::Full),
            other => Self::ALL.into_iter().find(|mode| mode.name() == other),
        }
    }

    pub(super) fn mask(self) -> Mask {
        if self == Self::Causal { Mask::Causal } else { Mask::Bidirectional }
    }
}
