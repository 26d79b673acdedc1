//! From flags to a verified model on its device, with as much as can be done side by side.
//!
//! Hashing and building the tokenizer each take seconds on one core, so each has a thread from the first instant.
//! Meanwhile the driver starts, the kernels are checked and the weights go up, in that order: this process runs no
//! kernel that has not passed the check. Nothing is returned until all three are done.

use crate::device::{Device, KernelCheck, Loaded};
use crate::engine::EngineArgs;
use crate::family::FamilyArgs;
use crate::phases::Phases;
use crate::store::{self, Source, Verified, Verify};
use crate::warmup;
use anyhow::{Context, Result};
use hunch_checkpoint::{Checkpoint, Opening, Tokenizer};
use hunch_core::family::{Limits, SpecialTokens, Tokenizer as _};
use std::sync::Arc;
use std::thread::JoinHandle;

/// A model on its device, before anything has run.
pub struct Cold {
    pub source: Arc<Source>,
    pub verified: Verified,
    pub checkpoint: Checkpoint,
    pub limits: Limits,
    pub max_pass_rows: usize,
    pub is_integrated: bool,
    /// What to try if the warm-up fails.
    pub fallback: Option<Device>,
    pub kernel_check: Option<KernelCheck>,
    pub loaded: Loaded,
}

/// A model's files, being hashed and opened. The threads are not scoped, so that a refusal need not wait for them.
struct Files {
    source: Arc<Source>,
    hashing: JoinHandle<Result<Verified>>,
    opening: JoinHandle<Result<Opening>>,
}

impl Files {
    fn start(source: Source, family: FamilyArgs, phases: &Phases) -> Self {
        let source = Arc::new(source);
        let (hashed, clock) = (source.clone(), phases.clone());
        let hashing = std::thread::spawn(move || clock.time("hashing", || hashed.verify()));
        let (dir, clock) = (source.dir.clone(), phases.clone());
        let opening = std::thread::spawn(move || clock.time("mapping", || family.open(&dir)));
        Self { source, hashing, opening }
    }
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Cold {
    /// Downloads the model if need be.
    pub fn load(args: &EngineArgs, phases: &Phases) -> Result<Self> {
        // A download waits until the device's flags are known to be good.
        let at_hand = store::at_hand(&args.model).map(|source| Files::start(source, args.family, phases));
        let mut device = phases.time("driver", || Device::choose(&args.device, args.model.cache.root()))?;
        let Files { source, hashing, opening } = match at_hand {
            Some(files) => files,
            None => Files::start(phases.time("finding", || device.source(&args.model))?, args.family, phases),
        };
        eprintln!("loading {} on {}", source.name, device.gpu().map_or("the CPU", |card| &card.name));
        // A damaged file breaks the loader too, but only the verifier knows the remedy.
        let opening = match join(opening) {
            Ok(opening) => opening,
            Err(error) => return join(hashing).and(Err(error)),
        };

        let default_context = args.default_context.map(|tokens| tokens.min(opening.family.context_tokens));
        let limits = Limits::new(&opening.family, args.max_context.or(default_context))?;
        let max_pass_rows = limits.max_pass_rows.max(warmup::MOST_PASS_ROWS);
        if let Device::Cuda(cuda) = &mut device {
            cuda.prompts_a_pass = limits.prompts_a_pass();
        }
        let (device, kernel_check) = phases.time("kernel check", || device.checked(&opening.model, max_pass_rows))?;
        let pool = loading_pool(args.model.verify != Verify::None && !hashing.is_finished())?;
        let model = &opening.model;
        let loaded = phases.time("weights", || pool.install(|| device.load(model, max_pass_rows)));
        drop(pool);

        let (began, finished) = (opening.began, opening.finish());
        if let Ok((checkpoint, ended)) = &finished {
            phases.note("tokenizer", began, *ended);
            if device.gpu().is_some() {
                phases.time("long text", || warm_up_for_long_texts(&checkpoint.tokenizer));
            }
        }
        let (verified, loaded, (checkpoint, _)) = (join(hashing)?, loaded?, finished?);
        let (is_integrated, fallback) = (device.gpu().is_some_and(|card| card.integrated), device.fallback());
        Ok(Self { source, verified, checkpoint, limits, max_pass_rows, is_integrated, fallback, kernel_check, loaded })
    }
}

/// The first text of over 64 KiB has the tokenizer start threads and build caches, which would cost a request tens of
/// milliseconds.
fn warm_up_for_long_texts(tokenizer: &Tokenizer) {
    let _ = tokenizer.encode(&"Day 7: it was calm, and we sailed 40 miles.\n".repeat(4096), SpecialTokens::Text);
}

/// A start ends when its slowest single thread does, so the many that load leave those their cores: half of all
/// beside the hashing, which takes longer than loading on the other half, and else one for the tokenizer.
fn loading_pool(is_hashing: bool) -> Result<rayon::ThreadPool> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if is_hashing { cores / 2 } else { cores - 1 };
    rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build().context("cannot start threads")
}
