//! Turns a checkpoint's files into a model, its tokenizer and its family.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod config;
mod decision;
mod family;
mod files;
mod inference_py;
pub mod joint;
mod quantization;
mod serve_config;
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
use family::Recognized;
use hunch_core::family::{Family, FamilyName};
use hunch_core::model::Model;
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

struct Pending {
    building: Option<JoinHandle<Result<(Tokenizer, Instant)>>>,
    built: Option<(Tokenizer, Instant)>,
}

impl Pending {
    fn wait(&mut self) -> Result<&Tokenizer> {
        if let Some(thread) = self.building.take() {
            self.built = Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(&self.built.as_ref().expect("a tokenizer that failed is not waited for again").0)
    }

    fn finish(mut self) -> Result<(Tokenizer, Instant)> {
        self.wait()?;
        Ok(self.built.expect("it was waited for"))
    }
}

fn cannot_load(dir: &Path) -> String {
    format!("cannot load the model in {}", dir.display())
}

impl Checkpoint {
    /// Maps a folder's weights and checks every shape and scale. It writes nothing and checks no hashes.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::begin(dir, None)?.finish()?.0)
    }

    /// The same, returning as soon as the model is whole. With no `family`, the files tell it.
    pub fn begin(dir: &Path, family: Option<FamilyName>) -> Result<Opening> {
        ensure!(dir.is_dir(), "{} is not a folder. Name the folder that holds the model's config.json", dir.display());
        Opening::read(dir, family).with_context(|| cannot_load(dir))
    }
}

impl Opening {
    fn read(dir: &Path, family: Option<FamilyName>) -> Result<Self> {
        let config = Config::read(dir)?;
        let recognized = Recognized::read(dir, &config, family)?;
        let (began, folder, known, vocabulary) =
            (Instant::now(), dir.to_owned(), recognized.clone(), config.architecture.vocabulary);
        let building = std::thread::spawn(move || {
            matching_tokenizer(&folder, &known, vocabulary).map(|tokenizer| (tokenizer, Instant::now()))
        });
        let tensors = Tensors::open(dir)?;
        let mut model = config.architecture.assemble(&tensors)?;
        let mut tokenizer = Pending { building: Some(building), built: None };
        let family = recognized.complete(dir, &config, &tensors, &mut model, || tokenizer.wait())?;
        Ok(Self { model, family, began, dir: dir.into(), synthetic: config.synthetic, tokenizer })
    }

    /// Waits for the tokenizer, and says when that was ready.
    pub fn finish(self) -> Result<(Checkpoint, Instant)> {
        let Self { model, family, dir, synthetic, tokenizer, .. } = self;
        let finish = || {
            let (tokenizer, ended) = tokenizer.finish()?;
            if let Some(token) = family.control_tokens().iter().find(|token| tokenizer.added_token(token).is_none()) {
                bail!("tokenizer.json has no added token {token}, which the {} prompt needs", family.name());
            }
            Ok((Checkpoint { model, tokenizer, family, synthetic }, ended))
        };
        finish().with_context(|| cannot_load(&dir))
    }
}

fn matching_tokenizer(dir: &Path, recognized: &Recognized, vocabulary: usize) -> Result<Tokenizer> {
    let tokenizer = Tokenizer::open(dir, recognized.pipeline())?;
    ensure!(
        tokenizer.ids() <= vocabulary,
        "tokenizer.json has {} token ids, but config.json's vocab_size is {vocabulary}: they belong to different models",
        tokenizer.ids(),
    );
    if let Recognized::D3(decision) = recognized {
        decision.check_codes(&tokenizer)?;
    }
    Ok(tokenizer)
}
