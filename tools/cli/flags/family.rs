//! The flags that override what a checkpoint's files say of how it is asked.

use crate::events::printing_options;
use anyhow::Result;
use clap::Args;
use hunch_checkpoint::Checkpoint;
use hunch_core::family::{AttentionMode, FamilyName, SpecialTokens};
use hunch_runtime::Options;
use hunch_runtime::internal::open_checkpoint;
use std::path::Path;

#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Asking")]
pub struct FamilyArgs {
    /// How to ask the model: d3, intern-decision, h2o-lightning, clef, tern, pplx-decider or chat [default: told from its files]
    #[arg(long, env = "HUNCH_FAMILY", value_name = "NAME", value_parser = parse_family)]
    pub family: Option<FamilyName>,
    /// The mask of a d3 or H2O-Lightning model: causal, bidirectional, or for d3 prefix_bidir [default: the model's]
    #[arg(long, env = "HUNCH_ATTENTION_MODE", value_name = "MODE", value_parser = parse_attention_mode)]
    pub attention_mode: Option<AttentionMode>,
    /// What a special token typed in a request is: text, or with parse the token itself
    #[arg(long, env = "HUNCH_SPECIAL_TOKENS", value_name = "MODE", default_value = "text", value_parser = parse_special_tokens)]
    pub special_tokens: SpecialTokens,
}

impl FamilyArgs {
    pub fn apply(self, options: &mut Options) {
        options.advanced.family = self.family;
        options.advanced.attention_mode = self.attention_mode;
        options.advanced.special_tokens = self.special_tokens;
    }

    /// Opens a checkpoint as these flags say, with no device and no check of its hashes.
    pub fn open(self, dir: &Path) -> Result<Checkpoint> {
        let mut options = printing_options();
        self.apply(&mut options);
        Ok(open_checkpoint(dir, &options)?.finish()?.0)
    }
}

pub fn parse_family(text: &str) -> Result<FamilyName, String> {
    let found = FamilyName::ALL.into_iter().find(|name| name.as_str().eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("expected one of {}", FamilyName::ALL.map(FamilyName::as_str).join(", ")))
}

fn parse_attention_mode(text: &str) -> Result<AttentionMode, &'static str> {
    AttentionMode::parse(text).ok_or("expected causal, bidirectional or prefix_bidir")
}

fn parse_special_tokens(text: &str) -> Result<SpecialTokens, &'static str> {
    [SpecialTokens::Text, SpecialTokens::Parse]
        .into_iter()
        .find(|mode| mode.name() == text)
        .ok_or("expected text or parse")
}
