//! A card, with the kernels, precision and placement chosen for it.

use crate::device_info::path_name;
use crate::error::{Error, ErrorKind};
use crate::options::{Kernels, Options, Placement, Requantize};
use anyhow::Result;
use hunch_checkpoint::sha256::Hasher;
use hunch_core::formats::Precision;
use hunch_core::model::Model;
use hunch_cuda::{Card, Image, Settings, Suite};
use std::path::{Path, PathBuf};

/// The GPU code of this build. It is empty if the build had no nvcc.
pub static IMAGES: &[Image] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

/// A card, and how it is to run a model.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub card: Card,
    pub kernels: Kernels,
    pub precision: Precision,
    pub placement: Placement,
    pub requantize: Option<Requantize>,
    pub allows_int8_keys: bool,
    pub budget_bytes: Option<u64>,
    pub pack_bytes: Option<u64>,
    /// The folder for tiled weights and timed choices, if there is anywhere to write.
    pub cache_dir: Option<PathBuf>,
}

fn suite_of(card: &Card, kernels: Kernels) -> Suite {
    match kernels {
        Kernels::Auto => card.own_suite(),
        Kernels::Portable | Kernels::Sm80Ptx | Kernels::Sm89Ptx => Suite::Portable,
        Kernels::Sm121Twin => Suite::Sm121,
        Kernels::Sm100Twin => Suite::Sm100,
    }
}

impl Gpu {
    /// Fails if the card cannot run the kernels or the precision that the options ask for.
    pub fn new(card: &Card, options: &Options) -> Result<Self> {
        let card = &match options.advanced.kernels {
            Kernels::Sm80Ptx => card.as_a100(),
            Kernels::Sm89Ptx => card.as_rtx_4090(),
            _ => card.clone(),
        };
        let suite = suite_of(card, options.advanced.kernels);
        let offered = suite.precisions();
        let precision = match options.precision {
            Some(Precision::Bf16) => Precision::Exact,
            // Each suite has its own way of doing w4a8.
            Some(asked) => offered.iter().copied().find(|offered| offered.name() == asked.spelling()).unwrap_or(asked),
            None => offered[0],
        };
        card.target().map_err(|error| Error::new(ErrorKind::GpuUnavailable, error))?;
        card.check(suite, offered[0]).map_err(|error| Error::of_option("kernels", error))?;
        card.check(suite, precision).map_err(|error| Error::of_option("precision", error))?;
        Ok(Self {
            card: card.clone(),
            kernels: options.advanced.kernels,
            precision,
            placement: options.advanced.placement,
            requantize: options.requantize,
            allows_int8_keys: options.int8_keys,
            budget_bytes: options.memory_budget_bytes,
            pack_bytes: options.pack_bytes,
            cache_dir: options.cache_dir.clone(),
        })
    }

    pub fn suite(&self) -> Suite {
        suite_of(&self.card, self.kernels)
    }

    /// The row of each segment from which its keys are INT8, if any are.
    pub fn int8_keys_from(&self) -> Option<usize> {
        self.suite().int8_keys_from(self.precision).filter(|_| self.allows_int8_keys)
    }

    /// How reports name its precision and kernels.
    pub fn path(&self) -> Result<String> {
        Ok(path_name(self.precision, &self.card.kernels_name(self.suite())?))
    }

    /// The same card at another precision.
    pub fn at(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// The kernels and precision that would in fact run the model.
    pub fn narrowed_to(&self, stored: &Model) -> Self {
        let model = Requantize::apply(self.requantize, stored);
        let precision = if model.is_quantized() { self.precision } else { Precision::Exact };
        let is_portable = self.suite().used_by(&model, precision) == Suite::Portable;
        Self { kernels: if is_portable { self.portable_kernels() } else { self.kernels }, precision, ..self.clone() }
    }

    /// The portable kernels. If these are, they stay, since they may also say which card this one stands in for.
    fn portable_kernels(&self) -> Kernels {
        if self.suite() == Suite::Portable { self.kernels } else { Kernels::Portable }
    }

    /// Portable `exact` from device memory, unless that is what this is.
    pub fn fallback(&self) -> Option<Self> {
        if self.suite() == Suite::Portable && self.placement == Placement::Device {
            return None;
        }
        Some(Self { kernels: self.portable_kernels(), placement: Placement::Device, ..self.at(Precision::Exact) })
    }

    /// The folder for tiled weights; `None` if they go to device memory.
    pub fn mapped_in(&self) -> Result<Option<PathBuf>> {
        match (self.placement, &self.cache_dir) {
            (Placement::Device, _) => Ok(None),
            (Placement::Mapped, Some(cache_dir)) => Ok(Some(cache_dir.join("tiles"))),
            (Placement::Mapped, None) => {
                Err(Error::of_option("cache_dir", "mapped weights need a folder for their tiles").into())
            }
        }
    }

    /// A temporary folder for a test model's tiled weights, on the file system that a real model's would be on.
    pub fn scratch_folder(&self) -> Result<Option<tempfile::TempDir>> {
        let Some(folder) = self.mapped_in()? else { return Ok(None) };
        let made = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder));
        let unwritable = |error| format!("cannot write mapped weights in {}: {error}", folder.display());
        Ok(Some(made.map_err(|error| Error::of_option("cache_dir", unwritable(error)))?))
    }

    /// The settings of a single pass: no tower, no middle lane and no pool.
    pub fn settings<'a>(&self, max_pass_rows: usize, mapped_in: Option<&'a Path>) -> Settings<'a> {
        let Self { precision, budget_bytes, .. } = *self;
        Settings {
            suite: self.suite(),
            precision,
            int8_keys_from: self.int8_keys_from(),
            max_pass_rows,
            middle_pass_rows: 0,
            panel_rows: None,
            mapped_in,
            budget_bytes,
            tower_bytes: 0,
            pack_bytes: 0,
        }
    }

    /// The SHA-256 of `prefix` and of this build's code for the card.
    pub fn kernels_digest(&self, prefix: &str) -> Result<String> {
        let target = self.card.target()?;
        let mut hasher = Hasher::default();
        hasher.update(prefix.as_bytes());
        for image in IMAGES.iter().filter(|image| image.target == target) {
            hasher.update(image.cubin);
        }
        Ok(hasher.finish())
    }
}

#[test]
fn keys_are_int8_only_in_a_quantizing_precision_on_hopper_and_sm12x_unless_that_is_turned_off() {
    use super::examples::{on_an_h100, outlined};
    let from = |change: fn(&mut Options)| on_an_h100(change).int8_keys_from();
    assert_eq!([from(|_| {}), from(|options| options.advanced.kernels = Kernels::Sm121Twin)], [Some(2560); 2]);
    assert_eq!(from(|options| options.int8_keys = false), None);
    assert_eq!(from(|options| options.precision = Some(Precision::Exact)), None);
    assert_eq!(from(|options| options.advanced.kernels = Kernels::Sm100Twin), None);
    assert_eq!(on_an_h100(|_| {}).narrowed_to(&outlined("d3-ultra")).int8_keys_from(), None);
}
