//! Tells a checkpoint's family from its files, and reads that family's settings and head.

pub mod decision;
mod inference_py;
pub mod joint_config;
mod joint_head;
pub mod serve_config;
pub mod unknown;

use crate::config::Config;
use crate::{Backbone, Pipeline, Tensors, Tokenizer, files, weights};
use anyhow::{Context, Result, bail, ensure};
use decision::Decision;
use hunch_core::family::{
    DECISION_MARKER, Family, FamilyName, SpecialTokens, Template, Tokenizer as _, single_token_codes,
};
use hunch_core::image::{LARGEST_MOST_PIXELS, LEAST_PIXELS};
use hunch_core::model::{Head, Model};
use serde_json::Value;
use std::path::Path;

/// What is known of a family before its tokenizer is built.
#[derive(Clone)]
pub enum Recognized {
    /// d3 or pplx-decider, whose head is in a file of its own.
    Readout(Decision),
    Joint(Family),
    Lightning(Family),
    /// Intern-Decision or a chat model. Unless one is named, the tokenizer tells which.
    ByTokenizer(Option<FamilyName>),
}

impl Recognized {
    pub fn read(dir: &Path, config: &Config, named: Option<FamilyName>) -> Result<Self> {
        let shown = if named.is_some() { None } else { by_files(dir)? };
        let name = named.or(shown.map(|(_, name)| name));
        let is_llama = config.architecture.backbone == Backbone::Llama;
        if let Some(name) = name.filter(|&name| is_llama && name != FamilyName::Chat) {
            let cause = shown.map_or("the family that was named", |(file, _)| file);
            bail!("{cause} on a Llama backbone is not supported: {} models are Qwen3.5", name.as_str());
        }
        if shown == Some((decision::FILE, FamilyName::D3)) {
            unknown::refuse_early_decider(&files::read_object(&dir.join(decision::FILE))?)?;
        }
        Ok(match name {
            Some(FamilyName::D3) => Self::Readout(Decision::read(dir, config)?),
            Some(FamilyName::Decider) => Self::Readout(joint_config::read(dir, config.max_positions)?),
            Some(FamilyName::Lightning) => Self::Lightning(serve_config::read(dir, config.max_positions)?),
            Some(FamilyName::Clef) => Self::Joint(Family::joint(Template::Clef, config.max_positions)),
            Some(FamilyName::Tern) => Self::Joint(Family::joint(Template::Tern, config.max_positions)),
            Some(FamilyName::Intern | FamilyName::Chat) | None => Self::ByTokenizer(name),
        })
    }

    /// How the family's runtime splits text.
    pub fn pipeline(&self) -> Pipeline {
        match self {
            Self::Readout(Decision { family, .. }) | Self::Joint(family) | Self::Lightning(family) => {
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
            Self::Readout(decision) => {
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
            Self::ByTokenizer(name) => by_tokenizer(dir, config, tensors, tokenizer()?, name)?,
        };
        model.head =
            Head::Codes(weights::lm_head_rows(tensors, &model.embedding, config.ties_embedding(tensors), &tokens)?);
        Ok(family)
    }
}

/// Refuses a folder that lacks only its weights, if its other files already show that no family can ask it. `names`
/// are those of all its files.
pub fn check_before_weights(dir: &Path, config: &Config, names: &[String]) -> Result<()> {
    let Recognized::ByTokenizer(_) = Recognized::read(dir, config, None)? else { return Ok(()) };
    match unknown::sign(names, &files::read_object(&dir.join("config.json"))?, &[]) {
        Some(sign) if !is_intern(config, &Tokenizer::open(dir, Pipeline::AsWritten)?) => Err(unknown::refusal(&sign)),
        _ => Ok(()),
    }
}

/// The family that the folder's files show, if they show one, with the first file that does.
fn by_files(dir: &Path) -> Result<Option<(&'static str, FamilyName)>> {
    let top = files::read_object(&dir.join("config.json"))?;
    let is_tern = !top["clef_head"].is_null() || top["architectures"][0] == "ClefQwenMoeForPooling";
    let signs = FamilyName::ALL.into_iter().flat_map(|name| name.facts().signs.iter().map(move |&file| (file, name)));
    let signs = signs.filter(|(file, _)| dir.join(file).exists());
    let present: Vec<_> = signs.chain(is_tern.then_some(("config.json", FamilyName::Tern))).collect();

    let reads = |name: FamilyName, file| name.facts().own_files.contains(&file) || name.facts().head_file == Some(file);
    let is_another_s = |file, name| present.iter().any(|&(_, other)| other != name && reads(other, file));
    let mut signs = present.iter().copied().filter(|&(file, name)| !is_another_s(file, name));
    let Some((file, name)) = signs.next() else { return Ok(None) };
    if let Some((other_file, other)) = signs.find(|(_, other)| *other != name) {
        let name = name.as_str();
        let other = other.as_str();
        bail!(crate::Obstacle::TwoFamilies(format!("{file} is of the {name} family, but {other_file} of {other}")));
    }
    Ok(Some((file, name)))
}

fn is_intern(config: &Config, tokenizer: &Tokenizer) -> bool {
    config.architecture.backbone == Backbone::Qwen35 && tokenizer.added_token(DECISION_MARKER).is_some()
}

/// The family, and the tokens whose rows of the LM head it reads.
fn by_tokenizer(
    dir: &Path,
    config: &Config,
    tensors: &Tensors,
    tokenizer: &Tokenizer,
    name: Option<FamilyName>,
) -> Result<(Family, Vec<u32>)> {
    let has_marker = is_intern(config, tokenizer);
    if name.map_or(has_marker, |name| name == FamilyName::Intern) {
        ensure!(has_marker, "tokenizer.json has no added token {DECISION_MARKER}, so this is no Intern-Decision model");
        let family = Family::intern(inference_py::temperature(dir)?, config.max_positions);
        return code_tokens(tokenizer, "", &family).map(|tokens| (family, tokens));
    }
    if name.is_none() {
        let top = files::read_object(&dir.join("config.json"))?;
        if let Some(sign) = unknown::sign(&unknown::file_names(dir)?, &top, &tensors.unread()) {
            return Err(unknown::refusal(&sign));
        }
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

/// The `max_pixels` of a family's settings.
fn most_pixels(settings: &Value, default: usize) -> Result<usize> {
    let most_pixels = files::optional(settings, "max_pixels")?.unwrap_or(default);
    ensure!(
        (LEAST_PIXELS..=LARGEST_MOST_PIXELS).contains(&most_pixels),
        "`max_pixels` is {most_pixels}, but it must be from {LEAST_PIXELS} to {LARGEST_MOST_PIXELS}"
    );
    Ok(most_pixels)
}
