//! Tells a checkpoint's family from its files, and reads that family's settings and head.

use crate::config::Config;
use crate::decision::{self, Decision};
use crate::{Backbone, Pipeline, Tensors, Tokenizer, files, inference_py, joint, serve_config, weights};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::family::{
    DECISION_MARKER, Family, FamilyName, SpecialTokens, Template, Tokenizer as _, single_token_codes,
};
use hunch_core::model::{Head, Model};
use std::path::Path;

const JOINT_CONFIG: &str = "joint_head_config.json";
const JOINT_WEIGHTS: &str = "joint_head.safetensors";
const TERN_WEIGHTS: &str = "clef_head.safetensors";
const TERN_PREFIX: &str = "pooler.head.";

/// Any one of a family's files counts, so that a folder that lacks another is refused and not taken for a chat model.
const SIGNS: [(&str, FamilyName); 7] = [
    (decision::FILE, FamilyName::D3),
    (decision::READOUT, FamilyName::D3),
    (serve_config::FILE, FamilyName::Lightning),
    ("h2o_lightning_shim.py", FamilyName::Lightning),
    (JOINT_CONFIG, FamilyName::Clef),
    (JOINT_WEIGHTS, FamilyName::Clef),
    (TERN_WEIGHTS, FamilyName::Tern),
];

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
                let cause = if named.is_some() { "--family" } else { decision::FILE };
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

    pub fn pipeline(&self) -> Pipeline {
        if matches!(self, Self::D3(_) | Self::Lightning(_)) { Pipeline::D3 } else { Pipeline::AsWritten }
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
                model.head = joint_head(dir, config, tensors, model)?;
                return Ok(family);
            }
            Self::Lightning(family) => {
                let tokens = code_tokens(tokenizer()?, " ", &family).context(serve_config::FILE)?;
                (family, tokens)
            }
            Self::ByTokenizer(name) => by_tokenizer(dir, config, tokenizer()?, name)?,
        };
        model.head = Head::Codes(weights::lm_head_rows(tensors, &model.embedding, config.tied_embedding, &tokens)?);
        Ok(family)
    }
}

fn by_files(dir: &Path) -> Result<Option<FamilyName>> {
    let top = files::read_object(&dir.join("config.json"))?;
    let is_tern = !top["clef_head"].is_null() || top["architectures"][0] == "ClefQwenMoeForPooling";
    let signs = SIGNS.into_iter().filter(|(file, _)| dir.join(file).exists());
    let mut signs = signs.chain(is_tern.then_some(("config.json", FamilyName::Tern)));
    let Some((file, name)) = signs.next() else { return Ok(None) };
    if let Some((other_file, other)) = signs.find(|(_, other)| *other != name) {
        let (name, other) = (name.as_str(), other.as_str());
        bail!("{file} is of the {name} family, but {other_file} of {other}. Choose one with --family");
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
    Ok((Family { template, ..Family::chat(codes, config.max_positions) }, tokens))
}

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

/// In Clef's files or in Tern's, whichever prompt it is asked with.
fn joint_head(dir: &Path, config: &Config, tensors: &Tensors, model: &Model) -> Result<Head> {
    let embedding = &model.embedding;
    let lm_head = || match config.tied_embedding {
        true => Ok(embedding.clone()),
        false => tensors.projection("lm_head", embedding.rows, embedding.columns),
    };
    let top = files::read_object(&dir.join("config.json"))?;
    let joint = if top["clef_head"].is_null() {
        ensure!(dir.join(JOINT_CONFIG).exists(), "{JOINT_CONFIG} is missing, and config.json has no `clef_head`");
        let sizes = files::read_object(&dir.join(JOINT_CONFIG))?;
        joint::read(&sizes, &Tensors::open_file(dir, JOINT_WEIGHTS)?, "", lm_head()?).context(JOINT_CONFIG)?
    } else {
        files::only(&top, "clef_head_file", TERN_WEIGHTS).context("config.json")?;
        let is_indexed = tensors.contains(&format!("{TERN_PREFIX}hidden_norm.weight"));
        let apart = (!is_indexed).then(|| Tensors::open_file(dir, TERN_WEIGHTS)).transpose()?;
        let head = apart.as_ref().unwrap_or(tensors);
        joint::read(&top["clef_head"], head, TERN_PREFIX, lm_head()?).context("config.json's `clef_head`")?
    };
    Ok(Head::Joint(Box::new(joint)))
}
