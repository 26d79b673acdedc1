//! Tells a checkpoint's family from its files, and reads that family's settings and head.

pub mod decision;
mod inference_py;
mod joint_head;
pub mod serve_config;

use crate::config::Config;
use crate::{Backbone, Pipeline, Tensors, Tokenizer, files, weights};
use anyhow::{Context, Result, bail, ensure};
use decision::Decision;
use hunch_core::family::{
    DECISION_MARKER, Family, FamilyName, SpecialTokens, Template, Tokenizer as _, single_token_codes,
};
use hunch_core::model::{Head, Model};
use std::path::Path;

/// What is known of a family before its tokenizer is built.
#[derive(Clone)]
pub enum Recognized {
    D3(Decision),
    Joint(Family),
    Lightning(Family),
    /// Intern-Decision or a chat model. Unless one is named, the tokenizer tells which.
    ByTokenizer(Option<FamilyName>),
}

impl Recognized {
    pub fn read(dir: &Path, config: &Config, named: Option<FamilyName>) -> Result<Self> {
        if config.architecture.backbone == Backbone::Llama {
            let name = named.or(dir.join(decision::FILE).exists().then_some(FamilyName::D3));
            if let Some(name) = name.filter(|&name| name != FamilyName::Chat) {
                let cause = if named.is_some() { "the family that was named" } else { decision::FILE };
                bail!("{cause} on a Llama backbone is not supported: {} models are Qwen3.5", name.as_str());
            }
            return Ok(Self::ByTokenizer(Some(FamilyName::Chat)));
        }
        let name = if named.is_some() { named } else { by_files(dir)? };
        Ok(match name {
            Some(FamilyName::D3) => Self::D3(Decision::read(dir, config)?),
            Some(FamilyName::Lightning) => Self::Lightning(serve_config::read(dir, config.max_positions)?),
            Some(FamilyName::Clef) => Self::Joint(Family::joint(Template::Clef, config.max_positions)),
            Some(FamilyName::Tern) => Self::Joint(Family::joint(Template::Tern, config.max_positions)),
            Some(FamilyName::Intern | FamilyName::Chat) | None => Self::ByTokenizer(name),
        })
    }

    /// How the family's runtime splits text.
    pub fn pipeline(&self) -> Pipeline {
        match self {
            Self::D3(Decision { family, .. }) | Self::Joint(family) | Self::Lightning(family) => {
                Pipeline::of(family.facts())
            }
            Self::ByTokenizer(_) => Pipeline::AsWritten,
        }
    }

    /// Gives `model` its head. It waits for the tokenizer only if that is rows of the LM head.
    pub fn complete<'a>(
        self,
        dir: &Path,
        config: &Config,
        tensors: &Tensors,
        model: &mut Model,
        tokenizer: impl FnOnce() -> Result<&'a Tokenizer>,
    ) -> Result<Family> {
        let (family, tokens) = match self {
            Self::D3(decision) => {
                model.head = Head::Codes(decision.readout(dir, model.geometry.hidden)?);
                return Ok(decision.family);
            }
            Self::Joint(family) => {
                model.head = joint_head::read(dir, config, tensors, model)?;
                return Ok(family);
            }
            Self::Lightning(family) => {
                let tokens = code_tokens(tokenizer()?, " ", &family).context(serve_config::FILE)?;
                (family, tokens)
            }
            Self::ByTokenizer(name) => by_tokenizer(dir, config, tokenizer()?, name)?,
        };
        model.head =
            Head::Codes(weights::lm_head_rows(tensors, &model.embedding, config.ties_embedding(tensors), &tokens)?);
        Ok(family)
    }
}

/// The family that the folder's files show, if they show one.
fn by_files(dir: &Path) -> Result<Option<FamilyName>> {
    let top = files::read_object(&dir.join("config.json"))?;
    let is_tern = !top["clef_head"].is_null() || top["architectures"][0] == "ClefQwenMoeForPooling";
    let signs = FamilyName::ALL.into_iter().flat_map(|name| name.facts().signs.iter().map(move |&file| (file, name)));
    let signs = signs.filter(|(file, _)| dir.join(file).exists());
    let mut signs = signs.chain(is_tern.then_some(("config.json", FamilyName::Tern)));
    let Some((file, name)) = signs.next() else { return Ok(None) };
    if let Some((other_file, other)) = signs.find(|(_, other)| *other != name) {
        let name = name.as_str();
        let other = other.as_str();
        bail!(crate::Obstacle::TwoFamilies(format!("{file} is of the {name} family, but {other_file} of {other}")));
    }
    Ok(Some(name))
}

/// The family, and the tokens whose rows of the LM head it reads.
fn by_tokenizer(
    dir: &Path,
    config: &Config,
    tokenizer: &Tokenizer,
    name: Option<FamilyName>,
) -> Result<(Family, Vec<u32>)> {
    let has_marker = tokenizer.added_token(DECISION_MARKER).is_some();
    if name.map_or(has_marker, |name| name == FamilyName::Intern) {
        ensure!(has_marker, "tokenizer.json has no added token {DECISION_MARKER}, so this is no Intern-Decision model");
        let family = Family::intern(inference_py::temperature(dir)?, config.max_positions);
        return code_tokens(tokenizer, "", &family).map(|tokens| (family, tokens));
    }
    let (codes, tokens): (Vec<_>, Vec<_>) = single_token_codes(tokenizer).into_iter().unzip();
    ensure!(codes.len() >= 2, "tokenizer.json has no single tokens for the option codes A to Z");
    let template =
        if config.architecture.backbone == Backbone::Llama { Template::Chat } else { Template::ThinkingChat };
    Ok((Family::new(template, codes, config.max_positions), tokens))
}

/// The token of each of the family's codes, written after `before`.
fn code_tokens(tokenizer: &Tokenizer, before: &str, family: &Family) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    for text in family.codes.iter().map(|code| [before, code].concat()) {
        match tokenizer.encode(&text, SpecialTokens::Text)?[..] {
            [token] if !tokens.contains(&token) => tokens.push(token),
            [_] => bail!("the option label {text:?} is the same token as an earlier one"),
            ref found => bail!("the option label {text:?} must be one token, but tokenizer.json makes it {found:?}"),
        }
    }
    Ok(tokens)
}
