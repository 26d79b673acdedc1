//! Turns a checkpoint's files into a model, its tokenizer and its family.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod config;
mod decision;
mod files;
pub mod sha256;
mod shard;
mod tensors;
#[cfg(test)]
mod tests;
mod tokenizer;
mod weights;

pub use config::{Architecture, Backbone, LayerKind, SYNTHETIC_MARKER};
pub use safetensors::Dtype;
pub use shard::evict_shards;
pub use tensors::{Stored, Tensors};
pub use tokenizer::{Pipeline, Tokenizer};

use anyhow::{Context, Result, bail, ensure};
use config::Config;
use decision::Decision;
use hunch_core::family::{Family, single_token_codes};
use hunch_core::model::Model;
use std::path::Path;

pub struct Checkpoint {
    /// Its large tensors are views of the mapped files.
    pub model: Model,
    pub tokenizer: Tokenizer,
    pub family: Family,
    /// Whether `hunch synth` wrote it, so that its weights are random.
    pub synthetic: bool,
}

impl Checkpoint {
    /// Maps a folder's weights and checks every shape and scale. It writes nothing and checks no hashes.
    pub fn open(dir: &Path) -> Result<Self> {
        ensure!(dir.is_dir(), "{} is not a folder. Name the folder that holds the model's config.json", dir.display());
        Self::read(dir).with_context(|| format!("cannot load the model in {}", dir.display()))
    }

    fn read(dir: &Path) -> Result<Self> {
        let config = Config::read(dir)?;
        let architecture = &config.architecture;
        let decision = match architecture.backbone {
            Backbone::Qwen35 => Some(Decision::read(dir, &config)?),
            Backbone::Llama if dir.join(decision::FILE).exists() => {
                bail!("{} on a Llama backbone is not supported: d3 models are Qwen3.5", decision::FILE)
            }
            Backbone::Llama => None,
        };
        let tensors = Tensors::open(dir)?;
        let pipeline = if decision.is_some() { Pipeline::D3 } else { Pipeline::AsWritten };
        let (tokenizer, model) = rayon::join(|| Tokenizer::open(dir, pipeline), || architecture.assemble(&tensors));
        let (mut model, tokenizer) = (model?, tokenizer?);
        ensure!(
            tokenizer.ids() <= architecture.vocabulary,
            "tokenizer.json has {} token ids, but config.json's vocab_size is {}: they belong to different models",
            tokenizer.ids(),
            architecture.vocabulary
        );

        let family = if let Some(decision) = decision {
            decision.check_codes(&tokenizer)?;
            model.head = decision.readout(dir, architecture.geometry.hidden)?;
            decision.family
        } else {
            let (codes, tokens): (Vec<_>, Vec<_>) = single_token_codes(&tokenizer).into_iter().unzip();
            ensure!(codes.len() >= 2, "tokenizer.json has no single tokens for the option codes A to Z");
            model.head = weights::lm_head_rows(&tensors, &model.embedding, config.tied_embedding, &tokens)?;
            Family::chat(codes, config.max_positions)
        };
        if let Some(token) = family.control_tokens().iter().find(|token| tokenizer.added_token(token).is_none()) {
            bail!("tokenizer.json has no added token {token}, which the {} prompt needs", family.name());
        }
        Ok(Self { model, tokenizer, family, synthetic: config.synthetic })
    }
}
