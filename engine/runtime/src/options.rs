//! What a load is asked for.

use crate::error::Error;
use crate::event::Event;
use hunch_core::answer::Scoring;
use hunch_core::family::{self, AttentionMode, FamilyName, SpecialTokens, TEMPERATURES};
use hunch_core::formats::{Format, Precision};
use hunch_core::image::{LARGEST_MOST_PIXELS, LEAST_PIXELS};
use hunch_core::model::Model;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// How a model is loaded and asked. Start from [`Options::default`], and set fields on it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Where the model runs.
    pub device: Device,
    /// What happens to the activations of projections. By default, what is fastest on the device.
    pub precision: Option<Precision>,
    /// The threads of the CPU back end. By default, one a core.
    pub threads: Option<usize>,
    /// Re-encodes the projections in fewer bits, to save memory. It changes the answers.
    pub requantize: Option<Requantize>,
    /// Whether keys far into a long state are INT8, under `w4a8` and `w4a4` on the cards that gain by it. On by default.
    pub int8_keys: bool,
    /// The most GPU memory to hold, as `nvidia-smi` counts it. By default, what is free.
    pub memory_budget_bytes: Option<u64>,
    /// The most memory for encoded knowledge and states. By default 2 GiB, or twice a state of the whole context if that
    /// is more, as far as there is room. A GPU gives no more than the model leaves.
    pub pack_bytes: Option<u64>,
    /// Whether the rows of long states are kept for later requests. On by default. It changes no bit of an answer.
    pub reuse: bool,
    /// The most tokens of one prompt, such as the state and one question. By default 32,768, or all that the model
    /// reads if that is less.
    pub max_context: Option<usize>,
    /// Whether the model's vision tower is loaded, if it has one and the device has room. On by default. Without it,
    /// a request with an image is refused.
    pub images: bool,
    /// The most pixels of an image once it is resized, from 65,536 to 16,777,216. It takes a token for every 1,024. By
    /// default the model's own limit, which for most is 1,638,400.
    pub max_image_pixels: Option<usize>,
    /// What divides the logits, after the model's own temperature.
    pub temperatures: Temperatures,
    /// Whether the files are checked against their hashes. On by default.
    pub verify: bool,
    /// Whether a catalogued decision model must answer a few obvious questions. On by default.
    pub warmup_check: bool,
    /// Where a GPU's kernels are checked against the CPU, before they run the model.
    pub kernel_check: KernelCheck,
    /// A folder for what makes later loads faster. With none, which is the default, nothing is written.
    pub cache_dir: Option<PathBuf>,
    /// Is given each [`Event`] of a load, from any of its threads. Warnings arrive only here.
    pub on_event: Option<Listener>,
    #[doc(hidden)]
    pub advanced: Advanced,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            precision: None,
            threads: None,
            requantize: None,
            int8_keys: true,
            memory_budget_bytes: None,
            pack_bytes: None,
            reuse: true,
            max_context: None,
            images: true,
            max_image_pixels: None,
            temperatures: Temperatures::default(),
            verify: true,
            warmup_check: true,
            kernel_check: KernelCheck::InProcess,
            cache_dir: None,
            on_event: None,
            advanced: Advanced::default(),
        }
    }
}

impl Options {
    /// Refuses the values that are wrong for any model.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.threads == Some(0) {
            return Err(Error::of_option("threads", "a model cannot run on 0 threads"));
        }
        if let Some(wrong) =
            self.max_image_pixels.filter(|pixels| !(LEAST_PIXELS..=LARGEST_MOST_PIXELS).contains(pixels))
        {
            let message = format!("an image's most pixels are {LEAST_PIXELS} to {LARGEST_MOST_PIXELS}, not {wrong}");
            return Err(Error::of_option("max_image_pixels", message));
        }
        let Temperatures { noul, choice, score } = self.temperatures;
        match [noul, choice, score].into_iter().flatten().find(|temperature| !TEMPERATURES.contains(temperature)) {
            Some(wrong) => Err(Error::of_option("temperatures", format!("a temperature is 1e-6 to 1e6, not {wrong}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn tell(&self, event: Event) {
        if let Some(listener) = &self.on_event {
            listener(&event);
        }
    }
}

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU if there is one, and else the CPU.
    Auto,
    /// The CPU.
    Cpu,
    /// The NVIDIA card of this number, counting from 0.
    Cuda(usize),
}

/// The format that projections are re-encoded in, by ModelOpt's "max" recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Requantize {
    /// 8 bits a weight. What is FP8 or NVFP4 already stays so.
    Fp8,
    /// 4.5 bits a weight.
    Nvfp4,
}

impl Requantize {
    /// The model that a back end is given.
    pub(crate) fn apply(requantize: Option<Self>, stored: &Model) -> Cow<'_, Model> {
        match requantize {
            None => Cow::Borrowed(stored),
            Some(Self::Fp8) => Cow::Owned(stored.requantized(Format::Fp8)),
            Some(Self::Nvfp4) => Cow::Owned(stored.requantized(Format::Nvfp4)),
        }
    }
}

impl std::fmt::Display for Requantize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Fp8 => "fp8",
            Self::Nvfp4 => "nvfp4",
        })
    }
}

/// A temperature for each type of question, from 1e-6 to 1e6. One that is left out is the catalogue's, or else 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Temperatures {
    /// The temperature of yes-or-no questions.
    pub noul: Option<f64>,
    /// The temperature of choices.
    pub choice: Option<f64>,
    /// The temperature of scores.
    pub score: Option<f64>,
}

impl Temperatures {
    pub(crate) fn over(self, defaults: family::Temperatures) -> family::Temperatures {
        family::Temperatures {
            noul: self.noul.unwrap_or(defaults.noul),
            choice: self.choice.unwrap_or(defaults.choice),
            score: self.score.unwrap_or(defaults.score),
        }
    }
}

/// Where a GPU's kernels are checked against the CPU. Kernels that fail give way to slower, portable ones.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelCheck {
    /// In this process. A kernel that traps ends its use of the card, and one that hangs holds the load for ever.
    InProcess,
    /// In a process of its own, so that the load outlives a trap or a hang.
    Child {
        /// A `hunch` binary that was built with the same kernels as this crate.
        program: PathBuf,
        /// How long the check may take before it counts as hung.
        deadline: Duration,
    },
    /// Nowhere.
    Off,
}

/// The settings that only the `hunch` command offers.
#[derive(Clone, Debug, Default)]
pub struct Advanced {
    /// Which of a GPU's kernels to use.
    pub kernels: Kernels,
    /// Where a GPU reads the weights from.
    pub placement: Placement,
    /// How the model is asked. By default its files tell.
    pub family: Option<FamilyName>,
    /// A mask in place of the model's own.
    pub attention_mode: Option<AttentionMode>,
    /// What becomes of a special token that is typed in a request.
    pub special_tokens: SpecialTokens,
    /// How probabilities become answers.
    pub scoring: Scoring,
    /// A default for `max_context` that gives way to a model that reads less.
    pub default_context: Option<usize>,
    /// What a refusal calls `max_context`, if not that.
    pub context_setting: Option<&'static str>,
    /// What `/v1/info` lists as having replaced a setting of the model's own.
    pub overrides: Vec<&'static str>,
}

/// Which of a GPU's kernels to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kernels {
    /// The fastest that the card has.
    #[default]
    Auto,
    /// Only those that run on every card.
    Portable,
    /// On Hopper, the DGX Spark's, over software twins of its instructions.
    Sm121Twin,
    /// On Hopper, the B200's, likewise.
    Sm100Twin,
    /// On a later card, an A100's, which the driver compiles from their PTX.
    Sm80Ptx,
    /// On a later card, an RTX 4090's, likewise.
    Sm89Ptx,
}

/// Where a GPU reads the weights from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// A copy in device memory.
    #[default]
    Device,
    /// A tiled file in the cache folder, read in place.
    Mapped,
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Mapped => "mapped",
        })
    }
}
