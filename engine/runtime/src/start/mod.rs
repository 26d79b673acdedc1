//! From options and a folder to an engine, with as much as can be done side by side.
//!
//! Hashing and building the tokenizer each take seconds, so each has a thread from the first instant. Meanwhile the
//! driver starts, the kernels are checked and the weights go up, in that order: the model meets no kernel that has not
//! passed the check. The warm-up waits for all three.

mod files;
mod phases;

pub use files::{Files, open_checkpoint};

use crate::demand::{Demand, TowerDemand};
use crate::device::{Hardware, Loaded};
use crate::device_info::DeviceInfo;
use crate::engine::Engine;
use crate::error::{Error, classify};
use crate::event::Event;
use crate::info::{ImageInfo, Info, KernelCheckInfo, TemperatureInfo};
use crate::ladder::{self, Attempt, Check, Failure};
use crate::options::{KernelCheck, Options};
use crate::prompter::Prompter;
use crate::session::Session;
use crate::token_cache::TokenCache;
use crate::warmup::{self, GoldenCheck, Verdict, WarmupCheck};
use anyhow::{Context, Result};
use files::{Opened, Settled};
use hunch_checkpoint::catalogue::golden::Golden;
use hunch_checkpoint::verify::Source;
use hunch_core::family::{Family, Limits, Temperatures};
use hunch_core::image::ImageSupport;
use phases::Phases;
use std::path::Path;
use std::time::{Duration, Instant};

impl Engine {
    /// Verifies the model in `folder`, puts it on a device, and checks it there.
    ///
    /// The weights are mapped, not copied. A file that is cut short during a pass ends the process with SIGBUS.
    pub fn load(folder: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let start = Start::new(options)?;
        let source = Source::of_folder(folder.as_ref()).map_err(classify)?;
        let files = start.read(source);
        let hardware = start.choose_hardware()?;
        start.finish(&hardware, files)
    }
}

/// A load under way. Its steps are apart so that a caller can choose a model for the hardware.
pub struct Start {
    options: Options,
    phases: Phases,
}

/// A model on a device, where it has passed every check.
struct Passed {
    session: Session,
    device: DeviceInfo,
    verdict: Option<Verdict>,
    /// Which images it takes there.
    images: ImageSupport,
}

impl Start {
    /// Starts the clock, unless an option is wrong for any model.
    pub fn new(options: Options) -> Result<Self, Error> {
        options.check()?;
        Ok(Self { phases: Phases::begin(&options), options })
    }

    /// Does `work` as a phase of the start.
    pub fn time<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.phases.time(name, work)
    }

    /// Begins to hash and open a model's files, on other threads.
    pub fn read(&self, source: Source) -> Files {
        Files::read(source, &self.options, &self.phases)
    }

    /// Starts the driver, and chooses the device.
    pub fn choose_hardware(&self) -> Result<Hardware, Error> {
        self.time("driver", || Hardware::choose(&self.options)).map_err(classify)
    }

    /// Takes the model through its checks on the hardware, or on its fallback.
    pub fn finish(self, hardware: &Hardware, files: Files) -> Result<Engine, Error> {
        self.options.tell(Event::Loading { model: files.source.name.clone(), device: hardware.name().into() });
        self.assemble(hardware, files).map_err(classify)
    }

    fn assemble(&self, hardware: &Hardware, files: Files) -> Result<Engine> {
        let mut opened = files.opened(&self.phases, hardware.is_gpu())?;
        let limits = self.limits(&opened.family)?;
        let (first, fallback) = hardware.rungs(&opened.model);
        let mut checking = Duration::ZERO;
        let attempt = |rung: &Hardware| self.attempt(rung, &mut opened, limits, &mut checking);
        let (mut passed, failure) = ladder::climb(first, fallback, |event| self.options.tell(event), attempt)?;
        let golden_check = self.compare_with_makers(Golden::Text, &mut passed, &mut opened)?;
        let golden_image_check = self.compare_with_makers(Golden::Image, &mut passed, &mut opened)?;

        let is_checked = hardware.is_gpu() && self.options.kernel_check != KernelCheck::Off;
        let mut kernel_check = is_checked.then_some(KernelCheckInfo { ms: checking.as_millis(), fell_back_from: None });
        let Passed { session, device, mut verdict, images } = passed;
        match (failure, &mut kernel_check, &mut verdict) {
            (Some(Failure { check: Check::Kernel { .. }, path, .. }), Some(check), _) => {
                check.fell_back_from = Some(path)
            }
            (Some(Failure { check: Check::WarmUp, path, .. }), _, Some(verdict)) => verdict.fell_back_from = Some(path),
            _ => {}
        }

        let (source, Settled { checkpoint, verified, held }) = opened.into_settled()?;
        let advanced = &self.options.advanced;
        let family = Family { images, ..checkpoint.family };
        let fitted = source.entry.and_then(|entry| entry.temperatures).unwrap_or(Temperatures::ONE);
        let temperatures = self.options.temperatures.over(fitted);
        let info = Info {
            model: source.name,
            revision: source.revision,
            family: family.name(),
            attention_mode: family.attention_name(family.attention),
            noul_floor: advanced.scoring.noul_floor,
            confidence: advanced.scoring.confidence.name(),
            overrides: advanced.overrides.clone(),
            demo: family.is_demo(),
            synthetic: checkpoint.synthetic,
            verified_against: verified.against.to_string(),
            sha256: verified.files,
            device,
            temperatures: TemperatureInfo::new(&family, temperatures),
            special_tokens: advanced.special_tokens.name(),
            kernel_check,
            warmup_check: verdict,
            golden_check,
            golden_image_check,
            images: ImageInfo::new(&family.images),
            description: source.entry.map(|entry| entry.description),
        };
        // A new session, so that no figure counts the warm-up's passes.
        let (backend, tower) = session.into_loaded();
        let session = Session::new(backend, tower, limits.per_request_context, Some(held));
        let prompter = Prompter {
            family,
            tokenizer: TokenCache::new(checkpoint.tokenizer, limits.per_question_context),
            special_tokens: advanced.special_tokens,
            limits,
            temperatures,
            scoring: advanced.scoring,
            reuses: self.options.reuse,
            recent_images: session.recent_images(),
        };
        self.announce(&info);
        Ok(Engine::new(prompter, session, info))
    }

    fn limits(&self, family: &Family) -> Result<Limits, Error> {
        let advanced = &self.options.advanced;
        let default_context = advanced.default_context.map(|tokens| tokens.min(family.context_tokens));
        let limits = Limits::new(family, self.options.max_context.or(default_context));
        let limits = limits.map_err(|error| Error::of_option("max_context", error))?;
        Ok(Limits { setting: advanced.context_setting.unwrap_or(limits.setting), ..limits })
    }

    /// Takes one rung of the ladder through the check of its kernels, the load and the warm-up. The first of these
    /// adds its time to `checking`.
    fn attempt(
        &self,
        rung: &Hardware,
        opened: &mut Opened,
        limits: Limits,
        checking: &mut Duration,
    ) -> Attempt<Passed> {
        let began = Instant::now();
        let tower = opened.tower.as_ref().zip(opened.family.images.as_ref().ok());
        let tower = tower.map(|(tower, rules)| TowerDemand::new(tower, rules.most_pixels, limits));
        let state_mask = opened.family.attention.state_mask().filter(|_| self.options.reuse);
        let kept_state = state_mask.map(|mask| (mask, limits.per_question_context));
        let demand = Demand { tower, kept_state, ..Demand::new(&opened.model, limits) };
        let admitted = self.time("kernel check", || rung.admit(demand, &self.options.kernel_check))?;
        *checking += began.elapsed();
        let admitted = match admitted {
            Ok(admitted) => admitted,
            Err(failure) => return Ok(Err(failure)),
        };

        let pool = loading_pool()?;
        let loaded = self.time("weights", || pool.install(|| admitted.load(demand, Some(&opened.source.dir))));
        drop(pool);
        let source = opened.source.clone();
        // A damaged file breaks the load too, but only the verifier knows the cause.
        let settled = opened.settle()?;
        let Loaded { backend, tower, info: device } = loaded?;
        let (tower, images) = match tower.transpose() {
            Ok(tower) => (tower, settled.checkpoint.family.images.clone()),
            Err(reason) => {
                let message = format!("the model reads text only. {reason}");
                self.options.tell(Event::Warning { message, option: Some("images") });
                (None, Err(reason))
            }
        };
        if rung.is_integrated() {
            hunch_checkpoint::evict_shards(&source.dir);
        }

        let family = &settled.checkpoint.family;
        let tokenizer = &settled.checkpoint.tokenizer;
        let check = if self.options.warmup_check && source.entry.is_some_and(|entry| !entry.is_demo) {
            WarmupCheck::graded(family, tokenizer, rung.is_gpu())?
        } else {
            WarmupCheck::plain(family, tokenizer)?
        };
        let mut session = Session::new(backend, tower, limits.per_request_context, None);
        let ask = |prepared| Ok(session.answer(prepared)?.answers);
        let graded = self.time("warm-up", || check.run(&device, ask, |event| self.options.tell(event)));
        // A file that changed would be the cause of any miss.
        settled.ensure_unchanged()?;
        Ok(graded?.map(|verdict| Passed { session, device, verdict, images }))
    }

    /// Asks a request whose answers the model's makers recorded, if they did.
    fn compare_with_makers(
        &self,
        golden: Golden,
        passed: &mut Passed,
        opened: &mut Opened,
    ) -> Result<Option<GoldenCheck>> {
        let Some(recorded) = opened.source.entry.and_then(|entry| golden.recording(entry.name)) else {
            return Ok(None);
        };
        if golden == Golden::Image && passed.images.is_err() {
            return Ok(None);
        }
        let is_quantized = opened.model.is_quantized() || passed.device.requantize.is_some();
        let settled = opened.settle()?;
        let checkpoint = &settled.checkpoint;
        let ask =
            || warmup::ask_golden(golden, &recorded, &checkpoint.family, &checkpoint.tokenizer, &mut passed.session);
        let found = self.time(golden.name(), ask);
        settled.ensure_unchanged()?;
        let check = GoldenCheck::new(&found?, &recorded, is_quantized);
        self.options.tell(check.event(golden));
        Ok(Some(check))
    }

    fn announce(&self, info: &Info) {
        if let Some(memory) = &info.device.memory {
            self.options.tell(Event::Memory { total_bytes: memory.total_bytes, summary: memory.to_string() });
        }
        self.options.tell(Event::Ready { took: self.phases.elapsed() });
        if let Some(caveat) = info.caveat() {
            self.options.tell(Event::warning(format!("{}: {caveat}.", info.model)));
        }
    }
}

/// The threads that load the weights. A start ends when its slowest single thread does, so they leave a core to the
/// tokenizer's.
fn loading_pool() -> Result<rayon::ThreadPool> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    rayon::ThreadPoolBuilder::new().num_threads((cores - 1).max(1)).build().context("cannot start threads")
}
