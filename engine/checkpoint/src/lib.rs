//! Turns a checkpoint's files into a model, its tokenizer and its family.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

pub mod catalogue;
mod config;
mod family;
mod files;
pub mod joint;
mod module;
pub mod output;
mod quantization;
pub mod random;
pub mod sha256;
mod shard;
mod tensors;
#[cfg(test)]
mod tests;
pub mod text;
mod token_floor;
mod tokenizer;
pub mod tower;
pub mod verify;
mod weights;
pub mod writer;

pub use config::{Architecture, Backbone, CONVERTED_MARKER, LayerKind, SYNTHETIC_MARKER};
pub use family::{joint_config::joint_config, unknown};
pub use safetensors::Dtype;
pub use shard::evict_shards;
pub use tensors::{Stored, Tensors};
pub use tokenizer::{Pipeline, Tokenizer};

use anyhow::{Context, Result, bail, ensure};
use config::Config;
use family::Recognized;
use hunch_core::family::{Family, FamilyName};
use hunch_core::image::IMAGE_TOKENS;
use hunch_core::model::Model;
use hunch_core::tower::Tower;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Instant;

pub struct Checkpoint {
    /// The model, whose large tensors are views of the mapped files.
    pub model: Model,
    /// The vision tower. The family takes images only if there is one.
    pub tower: Option<Tower>,
    pub tokenizer: Tokenizer,
    pub family: Family,
    /// Whether `hunch synth` wrote it, so that its weights are random.
    pub synthetic: bool,
}

/// A reason not to read a folder that the user has a way round.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// Its files are of two families, so one must be named.
    #[error("{0}")]
    TwoFamilies(String),
    /// It is quantized by a scheme that is not read. Its BF16 original can be requantized at load.
    #[error("{0}")]
    OtherQuantization(String),
}

/// A checkpoint whose tokenizer, which takes seconds to build, may still be under way.
pub struct Opening {
    pub model: Model,
    pub tower: Option<Tower>,
    pub family: Family,
    /// The time at which the tokenizer was begun.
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

/// Whether a folder that lacks only its weights holds a model that hunch computes and, unless any prompt is taken,
/// knows how to ask. `signs` are the [`unknown::is_sign`] files of its repository.
pub fn check_before_weights(dir: &Path, takes_any_prompt: bool, signs: &[String]) -> Result<()> {
    let config = Config::read(dir)?;
    if takes_any_prompt { Ok(()) } else { family::check_before_weights(dir, &config, signs) }
}

fn cannot_load(dir: &Path) -> String {
    format!("cannot load the model in {}", dir.display())
}

impl Checkpoint {
    /// Maps a folder's weights and checks every shape and scale. It writes nothing and checks no hashes.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::begin(dir, None)?.finish()?.0)
    }

    /// Opens a folder as [`Checkpoint::open`] does, but returns as soon as the model is whole. With no `family`, the
    /// files tell it.
    pub fn begin(dir: &Path, family: Option<FamilyName>) -> Result<Opening> {
        ensure!(dir.is_dir(), "{} is not a folder. Name the folder that holds the model's config.json", dir.display());
        Opening::read(dir, family).with_context(|| cannot_load(dir))
    }
}

impl Opening {
    fn read(dir: &Path, family: Option<FamilyName>) -> Result<Self> {
        if family.is_none() {
            unknown::refuse_named(&unknown::file_names(dir)?)?;
        }
        let config = Config::read(dir)?;
        let recognized = Recognized::read(dir, &config, family)?;
        let began = Instant::now();
        let folder = dir.to_owned();
        let known = recognized.clone();
        let vocabulary = config.architecture.vocabulary;
        let building = std::thread::spawn(move || {
            matching_tokenizer(&folder, &known, vocabulary).map(|tokenizer| (tokenizer, Instant::now()))
        });
        let tensors = Tensors::open(dir)?;
        let mut model = config.architecture.assemble(&tensors)?;
        let mut tokenizer = Pending { building: Some(building), built: None };
        let mut family = recognized.complete(dir, &config, &tensors, &mut model, || tokenizer.wait())?;
        let tower = tower::read(&files::read_object(&dir.join("config.json"))?, &tensors, model.geometry.hidden);
        family.images = match &tower {
            Ok(Some(_)) => family.images,
            Ok(None) => Err("The model has no vision tower.".into()),
            Err(fault) => Err(tower::unsupported(fault)),
        };
        let tower = tower.ok().flatten().filter(|_| family.images.is_ok());
        Ok(Self { model, tower, family, began, dir: dir.into(), synthetic: config.synthetic, tokenizer })
    }

    /// Waits for the tokenizer, and says when that was ready.
    pub fn finish(self) -> Result<(Checkpoint, Instant)> {
        let Self { model, tower, mut family, dir, synthetic, tokenizer, .. } = self;
        let finish = || {
            let (tokenizer, ended) = tokenizer.finish()?;
            if let Some(token) = family.control_tokens().iter().find(|token| tokenizer.added_token(token).is_none()) {
                bail!("tokenizer.json has no added token {token}, which the {} prompt needs", family.name());
            }
            if tower.is_some() && IMAGE_TOKENS.iter().any(|token| tokenizer.added_token(token).is_none()) {
                family.images = Err(format!("The model's tokenizer.json lacks one of {}.", IMAGE_TOKENS.join(", ")));
            }
            let tower = tower.filter(|_| family.images.is_ok());
            Ok((Checkpoint { model, tower, tokenizer, family, synthetic }, ended))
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
    if let Recognized::Readout(decision) = recognized {
        decision.check_codes(&tokenizer)?;
    }
    Ok(tokenizer)
}
