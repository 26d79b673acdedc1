//! A model's files on their way through a start: being read, opened, and settled.

use super::phases::Phases;
use crate::error::{Error, ErrorKind};
use crate::event::Event;
use crate::options::Options;
use anyhow::{Context, Result};
use hunch_checkpoint::verify::{Held, Source, Verified};
use hunch_checkpoint::{Checkpoint, Opening, Tokenizer};
use hunch_core::family::{Family, FamilyName, SpecialTokens, Tokenizer as _};
use hunch_core::model::Model;
use hunch_core::tower::Tower;
use std::path::Path;
use std::thread::{self, JoinHandle};

/// Files that are being hashed and opened. The threads are not scoped, so that a refusal need not wait for them.
pub struct Files {
    pub(super) source: Source,
    held: Result<Held>,
    hashing: JoinHandle<Result<Verified>>,
    opening: JoinHandle<Result<Opening>>,
}

/// Files whose model is mapped. The hashes and the tokenizer may still be under way.
pub struct Opened {
    pub source: Source,
    pub model: Model,
    pub tower: Option<Tower>,
    pub family: Family,
    /// Waits for the rest. It is taken when it is called.
    wait: Option<Box<dyn FnOnce() -> Result<Settled>>>,
    settled: Option<Settled>,
}

/// Files that are whole, verified, and the same that were opened.
pub struct Settled {
    pub checkpoint: Checkpoint,
    pub verified: Verified,
    pub held: Held,
}

impl Files {
    pub(super) fn read(source: Source, options: &Options, phases: &Phases) -> Self {
        let held = Held::new(&source.dir);
        let shared = (source.clone(), options.clone(), phases.clone());
        let hashing = {
            let (source, options, phases) = shared.clone();
            thread::spawn(move || phases.time("hashing", || verify(&source, &options)))
        };
        let opening = {
            let (source, options, phases) = shared;
            thread::spawn(move || phases.time("mapping", || open_checkpoint(&source.dir, &options)))
        };
        Self { source, held, hashing, opening }
    }

    /// Waits until the model is mapped. With `expects_long_texts`, the tokenizer will be made ready for those.
    pub(super) fn opened(self, phases: &Phases, expects_long_texts: bool) -> Result<Opened> {
        let Self { source, held, hashing, opening } = self;
        let opening = match join(opening) {
            Ok(opening) => opening,
            // A damaged file breaks the loader too, but only the verifier knows the cause.
            Err(error) => return join(hashing).and(Err(error)),
        };
        let model = opening.model.clone();
        let tower = opening.tower.clone();
        let family = opening.family.clone();
        let phases = phases.clone();
        let wait = move || {
            let began = opening.began;
            let finished = opening.finish();
            if let Ok((checkpoint, ended)) = &finished {
                phases.note("tokenizer", began, *ended);
                if expects_long_texts {
                    phases.time("long text", || warm_up_for_long_texts(&checkpoint.tokenizer));
                }
            }
            let verified = join(hashing)?;
            let mut held = held?;
            held.settle(&verified).map_err(changed)?;
            Ok(Settled { checkpoint: finished?.0, verified, held })
        };
        Ok(Opened { source, model, tower, family, wait: Some(Box::new(wait)), settled: None })
    }
}

impl Opened {
    /// Waits for the hashes and the tokenizer, if it has not yet.
    pub fn settle(&mut self) -> Result<&mut Settled> {
        if let Some(wait) = self.wait.take() {
            self.settled = Some(wait()?);
        }
        self.settled.as_mut().context("the model's files could not be read")
    }

    pub fn into_settled(mut self) -> Result<(Source, Settled)> {
        self.settle()?;
        Ok((self.source, self.settled.expect("it has just been settled")))
    }
}

impl Settled {
    pub fn ensure_unchanged(&mut self) -> Result<(), Error> {
        self.held.ensure_unchanged().map_err(changed)
    }
}

/// Begins to open a checkpoint, with the family, the mask and the images that the options name. It checks no hashes.
pub fn open_checkpoint(dir: &Path, options: &Options) -> Result<Opening> {
    let mut opening = Checkpoint::begin(dir, options.advanced.family)?;
    let family = &mut opening.family;
    let trained = family.attention;
    if let Some(mode) = options.advanced.attention_mode.filter(|&mode| mode != trained) {
        family.set_attention(mode).map_err(|error| Error::of_option("attention_mode", error))?;
        if family.template.family() == FamilyName::D3 {
            let message =
                format!("this model was trained under {}, so another mask may make it less accurate.", trained.name());
            options.tell(Event::Warning { message, option: Some("attention_mode") });
        }
    }
    if let (Ok(rules), Some(most_pixels)) = (&mut family.images, options.max_image_pixels) {
        rules.most_pixels = most_pixels;
    }
    if !options.images && opening.tower.take().is_some() {
        family.images = Err("It was started with `images` off.".into());
        options.tell(Event::Note("images are off: the model reads text only".into()));
    }
    Ok(opening)
}

fn verify(source: &Source, options: &Options) -> Result<Verified> {
    if !options.verify {
        return Ok(Verified::skipped());
    }
    let verified = source.verify(options.cache_dir.as_deref())?;
    if let Some(warning) = &verified.warning {
        options.tell(Event::warning(warning));
    }
    Ok(verified)
}

fn changed(error: anyhow::Error) -> Error {
    Error::new(ErrorKind::ModelChanged, format!("{error:#}"))
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The first text of over 64 KiB has the tokenizer start threads and build caches, which would cost a request tens of
/// milliseconds.
fn warm_up_for_long_texts(tokenizer: &Tokenizer) {
    let _ = tokenizer.encode(&"Day 7: it was calm, and we sailed 40 miles.\n".repeat(4096), SpecialTokens::Text);
}
