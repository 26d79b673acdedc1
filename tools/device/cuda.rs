//! A card, with the kernels, precision and placement chosen for it.

use super::room::Demand;
use super::{DeviceArgs, DeviceInfo, Kernels, MemoryInfo, Placement, Requantize};
use crate::kernels::IMAGES;
use anyhow::{Context, Result};
use hunch_checkpoint::sha256::Hasher;
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use hunch_cuda::{Card, Choices, OpenCard, Settings, Suite};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Cuda {
    pub card: Card,
    pub suite: Suite,
    pub precision: Precision,
    pub placement: Placement,
    /// The model's, for naming a `--max-context` that would fit.
    pub prompts_a_pass: usize,
    pub(super) requantize: Option<Requantize>,
    pub(super) budget_bytes: Option<u64>,
    pub(super) pack_bytes: u64,
    /// Keeps the card open from the check of its kernels to the load.
    pub(super) open: Option<Arc<OpenCard>>,
    pub(super) check_deadline: Duration,
    /// For tiled weights and timed choices. `None` where there is nowhere to write.
    pub(super) cache: Option<PathBuf>,
}

impl Cuda {
    pub(super) fn new(card: &Card, args: &DeviceArgs, cache: Option<PathBuf>) -> Result<Self> {
        let suite = match args.kernels {
            Kernels::Auto => card.own_suite(),
            Kernels::Portable => Suite::Portable,
            Kernels::Sm121Twin => Suite::Sm121,
            Kernels::Sm100Twin => Suite::Sm100,
            Kernels::Sm90PortableMixers => Suite::Sm90PortableMixers,
        };
        // Each suite has its own way of doing w4a8.
        let offered = suite.precisions();
        let precision = args.precision.map_or(offered[0], |asked| {
            offered.iter().copied().find(|offered| offered.name() == asked.spelling()).unwrap_or(asked)
        });
        card.check(suite, precision)?;
        let check_deadline = Duration::from_secs(args.kernel_check_seconds.into());
        let (card, placement, requantize, budget_bytes) =
            (card.clone(), args.weights, args.requantize, args.memory_budget);
        Ok(Self {
            card,
            suite,
            precision,
            placement,
            prompts_a_pass: 2,
            requantize,
            budget_bytes,
            pack_bytes: args.pack_bytes,
            open: None,
            check_deadline,
            cache,
        })
    }

    /// The flag that gives its suite.
    pub(super) fn kernels(&self) -> Kernels {
        match self.suite {
            Suite::Portable => Kernels::Portable,
            Suite::Sm90PortableMixers => Kernels::Sm90PortableMixers,
            suite if !self.card.twins(suite) => Kernels::Auto,
            Suite::Sm100 => Kernels::Sm100Twin,
            _ => Kernels::Sm121Twin,
        }
    }

    pub fn at(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// What would in fact run the model.
    pub fn narrowed_to(&self, model: &Model) -> Self {
        let precision = if model.is_quantized() { self.precision } else { Precision::Exact };
        Self { suite: self.suite.used_by(model, precision), precision, ..self.clone() }
    }

    /// Portable `exact` from device memory, unless that is what this is.
    pub fn fallback(&self) -> Option<Self> {
        let (suite, precision, placement) = (Suite::Portable, Precision::Exact, Placement::Device);
        let plainest = Self { suite, precision, placement, open: None, ..self.clone() };
        ((self.suite, self.placement) != (suite, placement)).then_some(plainest)
    }

    /// The folder for tiled weights; `None` if they go to device memory.
    pub(super) fn mapped_in(&self) -> Result<Option<PathBuf>> {
        if self.placement == Placement::Device {
            return Ok(None);
        }
        let cache =
            self.cache.as_ref().context("--weights mapped needs a folder for the tiled weights. Name a --cache-dir")?;
        Ok(Some(cache.join("tiles")))
    }

    /// The same for a test model: a temporary one, on the file system that a real model's would be on.
    pub fn scratch_folder(&self) -> Result<Option<tempfile::TempDir>> {
        let Some(folder) = self.mapped_in()? else { return Ok(None) };
        let made = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder));
        made.map(Some).with_context(|| {
            format!("cannot write in {} for --weights mapped. Name another --cache-dir", folder.display())
        })
    }

    pub fn settings<'a>(&self, max_pass_rows: usize, mapped_in: Option<&'a Path>) -> Settings<'a> {
        let Self { suite, precision, budget_bytes, pack_bytes, .. } = *self;
        Settings { suite, precision, max_pass_rows, panel_rows: None, mapped_in, budget_bytes, pack_bytes }
    }

    pub fn load(&self, model: &Model, max_pass_rows: usize) -> Result<(Forward<hunch_cuda::Cuda>, DeviceInfo)> {
        let open = self.open.clone().map_or_else(|| self.card.open().map(Arc::new), Ok)?;
        let plan = self.admit(Demand { model, max_pass_rows, free_bytes: Some(open.free_bytes()?) })?;
        let model = &*Requantize::apply(self.requantize, model);
        let (this, folder) = (self.narrowed_to(model), self.mapped_in()?);
        let settings = Settings {
            panel_rows: Some(plan.panel_rows),
            pack_bytes: plan.pack_bytes,
            ..this.settings(max_pass_rows, folder.as_deref())
        };
        let mut forward = hunch_cuda::load(&this.card, IMAGES, model, settings)?;
        let info = DeviceInfo {
            card: this.card.name.clone(),
            driver: Some(this.card.driver()),
            precision: this.precision,
            way: this.precision.way(),
            kernels: this.card.kernels_name(this.suite)?,
            weights: this.placement,
            requantize: this.requantize,
            memory: Some(MemoryInfo::new(&plan, this.budget_bytes)),
        };
        this.tune(&mut forward.backend, &info)?;
        Ok((forward, info))
    }

    /// The file only saves time: one that is missing, damaged or cannot be written means timing again.
    fn tune(&self, backend: &mut hunch_cuda::Cuda, info: &DeviceInfo) -> Result<()> {
        let mut key = Hasher::default();
        key.update(
            format!("{:?}", (&info.card, self.card.multiprocessors, &info.driver, &info.kernels, info.weights))
                .as_bytes(),
        );
        let target = self.card.target()?;
        IMAGES.iter().filter(|image| image.target == target).for_each(|image| key.update(image.cubin));
        let path =
            self.cache.as_ref().map(|cache| cache.join("tuning").join(&key.finish()[..16]).with_extension("json"));

        let remembered = path.as_deref().and_then(recall).unwrap_or_default();
        let mut choices = remembered.clone();
        backend.tune(&mut choices)?;
        if let Some(path) = path.filter(|_| choices != remembered) {
            let _ = remember(&path, &choices);
        }
        Ok(())
    }
}

fn recall(path: &Path) -> Option<Choices> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

fn remember(path: &Path, choices: &Choices) -> Result<()> {
    let folder = path.parent().context("the file is in a folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec_pretty(choices)?)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_come_back_whole_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("tuning/card.json");
        let choices = Choices::from([("w4a4 5120x17408 96".into(), 2), ("w8a8 5120x6144 288".into(), 0)]);
        assert_eq!(recall(&path), None);
        remember(&path, &choices).unwrap();
        assert_eq!(recall(&path), Some(choices));

        let whole = std::fs::read(&path).unwrap();
        for damaged in (0..whole.len()).map(|end| &whole[..end]).chain([&br#"{"a": -1}"#[..], b"[1]", b"\xff\xfe{\0"]) {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(recall(&path), None);
        }
    }
}
