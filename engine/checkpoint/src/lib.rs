//! Turns a checkpoint's files into a model, its tokenizer and its family.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod config;
mod decision;
mod files;
pub mod joint;
pub mod sha256;
mod shard;
mod tensors;
#[cfg(test)]
mod tests;
mod token_floor;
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
use hunch_core::model::{Head, Model};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Instant;

pub struct Checkpoint {
    /// Its large tensors are views of the mapped files.
    pub model: Model,
    pub tokenizer: Tokenizer,
    pub family: Family,
    /// Whether `hunch synth` wrote it, so that its weights are random.
    pub synthetic: bool,
}

/// A checkpoint whose tokenizer, which takes seconds to build, may still be under way.
pub struct Opening {
    pub model: Model,
    pub family: Family,
    /// When the tokenizer was begun.
    pub began: Instant,
    dir: PathBuf,
    synthetic: bool,
    tokenizer: Pending,
}

enum Pending {
    Building(JoinHandle<Result<(Tokenizer, Instant)>>),
    Built(Box<(Tokenizer, Instant)>),
}

impl Pending {
    fn wait(self) -> Result<(Tokenizer, Instant)> {
        match self {
            Self::Building(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Self::Built(built) => Ok(*built),
        }
    }
}

fn cannot_load(dir: &Path) -> String {
    format!("cannot load the model in {}", dir.display())
}

impl Checkpoint {
    /// Maps a folder's weights and checks every shape and scale. It writes nothing and checks no hashes.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::begin(dir)?.finish()?.0)
    }

    /// The same, returning as soon as the model is whole.
    pub fn begin(dir: &Path) -> Result<Opening> {
        ensure!(dir.is_dir(), "{} is not a folder. Name the folder that holds the model's config.json", dir.display());
        Opening::read(dir).with_context(|| cannot_load(dir))
    }
}

impl Opening {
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
        let (began, folder, codes, vocabulary) =
            (Instant::now(), dir.to_owned(), decision.clone(), architecture.vocabulary);
        let building = std::thread::spawn(move || {
            matching_tokenizer(&folder, codes.as_ref(), vocabulary).map(|tokenizer| (tokenizer, Instant::now()))
        });
        let tensors = Tensors::open(dir)?;
        let (mut model, mut tokenizer) = (architecture.assemble(&tensors)?, Pending::Building(building));

        let family = if let Some(decision) = decision {
            model.head = Head::Codes(decision.readout(dir, architecture.geometry.hidden)?);
            decision.family
        } else {
            // A chat model's head is the rows of its codes' tokens.
            let built = tokenizer.wait()?;
            let (codes, tokens): (Vec<_>, Vec<_>) = single_token_codes(&built.0).into_iter().unzip();
            ensure!(codes.len() >= 2, "tokenizer.json has no single tokens for the option codes A to Z");
            model.head =
                Head::Codes(weights::lm_head_rows(&tensors, &model.embedding, config.tied_embedding, &tokens)?);
            tokenizer = Pending::Built(Box::new(built));
            Family::chat(codes, config.max_positions)
        };
        Ok(Self { model, family, began, dir: dir.into(), synthetic: config.synthetic, tokenizer })
    }

    /// Waits for the tokenizer, and says when that was ready.
    pub fn finish(self) -> Result<(Checkpoint, Instant)> {
        let Self { model, family, dir, synthetic, tokenizer, .. } = self;
        let finish = || {
            let (tokenizer, ended) = tokenizer.wait()?;
            if let Some(token) = family.control_tokens().iter().find(|token| tokenizer.added_token(token).is_none()) {
                bail!("tokenizer.json has no added token {token}, which the {} prompt needs", family.name());
            }
            Ok((Checkpoint { model, tokenizer, family, synthetic }, ended))
        };
        finish().with_context(|| cannot_load(&dir))
    }
}

fn matching_tokenizer(dir: &Path, decision: Option<&Decision>, vocabulary: usize) -> Result<Tokenizer> {
    let tokenizer = Tokenizer::open(dir, if decision.is_some() { Pipeline::D3 } else { Pipeline::AsWritten })?;
    ensure!(
        tokenizer.ids() <= vocabulary,
        "tokenizer.json has {} token ids, but config.json's vocab_size is {vocabulary}: they belong to different models",
        tokenizer.ids(),
    );
    decision.map_or(Ok(()), |decision| decision.check_codes(&tokenizer))?;
    Ok(tokenizer)
}
