//! Chooses where a model runs, and puts it there.

mod check;
mod cuda;
mod fit;
mod room;
mod size;

pub use check::KernelCheck;
pub use cuda::Cuda;
pub use fit::{Fit, Machine, Need};
pub use room::MemoryInfo;
pub use size::parse as parse_size;

use crate::kernels::IMAGES;
use crate::store::{Mode, ModelArgs, Source};
use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use hunch_core::backend::Backend;
use hunch_core::formats::{Format, Precision};
use hunch_core::forward::{Forward, Stepper};
use hunch_core::model::Model;
use hunch_cuda::Card;
use serde::{Serialize, Serializer};
use std::borrow::Cow;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Args, Clone, Debug)]
pub struct DeviceArgs {
    /// Where the model runs: auto, cpu, cuda or cuda:N
    #[arg(long, env = "HUNCH_DEVICE", default_value = "auto", value_parser = parse_place)]
    pub device: Place,
    /// Activations of quantized projections: exact, w4a8 or w4a4 [default: the device's fastest]
    #[arg(long, env = "HUNCH_PRECISION", value_parser = parse_precision)]
    pub precision: Option<Precision>,
    /// Which GPU kernels to use
    #[arg(long, env = "HUNCH_KERNELS", value_enum, default_value_t = Kernels::Auto)]
    pub kernels: Kernels,
    /// Where a GPU reads the weights from.
    #[arg(long, env = "HUNCH_WEIGHTS", value_enum, default_value_t = Placement::Device)]
    pub weights: Placement,
    /// The most GPU memory to hold, as nvidia-smi counts it, such as 16851MiB, 16GiB or 17GB [default: what is free]
    #[arg(long, env = "HUNCH_MEMORY_BUDGET", value_name = "SIZE", value_parser = size::parse)]
    pub memory_budget: Option<u64>,
    /// Set by `serve` alone. Elsewhere knowledge runs with each request, to the same bits.
    #[arg(skip)]
    pub pack_bytes: u64,
    /// Re-encode the projections in fewer bits at load, to save memory. It changes the answers
    #[arg(long, env = "HUNCH_REQUANTIZE", value_name = "FORMAT", value_enum)]
    pub requantize: Option<Requantize>,
    /// How long the start-up check of a GPU's kernels may take before it counts as hung.
    #[arg(long, env = "HUNCH_KERNEL_CHECK_SECONDS", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    pub kernel_check_seconds: u16,
    /// Threads of the CPU back end [default: every core]
    #[arg(long, env = "HUNCH_THREADS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Auto,
    Cpu,
    Cuda(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kernels {
    /// The fastest that the card has
    Auto,
    /// Only those that run on every card
    Portable,
    /// On Hopper: the DGX Spark's, over software twins of its instructions. For testing.
    Sm121Twin,
    /// On Hopper: the B200's, likewise, and very slowly.
    Sm100Twin,
    /// On Hopper: its own GEMMs around the attention and DeltaNet that other cards run, to time those.
    #[value(hide = true)]
    Sm90PortableMixers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// A copy in device memory.
    Device,
    /// A tiled file in the cache folder, read in place.
    Mapped,
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Device { "device" } else { "mapped" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Requantize {
    /// 8 bits a weight, by ModelOpt's "max" recipe. What is FP8 or NVFP4 already stays so
    Fp8,
    /// 4.5 bits a weight, by ModelOpt's "max" recipe
    Nvfp4,
}

impl std::fmt::Display for Requantize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Fp8 { "fp8" } else { "nvfp4" })
    }
}

impl Requantize {
    /// The model that a back end is given.
    fn apply(flag: Option<Self>, model: &Model) -> Cow<'_, Model> {
        let format = |flag| if flag == Self::Fp8 { Format::Fp8 } else { Format::Nvfp4 };
        flag.map_or(Cow::Borrowed(model), |flag| Cow::Owned(model.requantized(format(flag))))
    }
}

fn parse_place(text: &str) -> Result<Place, &'static str> {
    match text {
        "auto" => Ok(Place::Auto),
        "cpu" => Ok(Place::Cpu),
        "cuda" => Ok(Place::Cuda(0)),
        _ => {
            let ordinal = text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
            ordinal.map(Place::Cuda).ok_or("expected auto, cpu, cuda or cuda:N")
        }
    }
}

fn parse_precision(text: &str) -> Result<Precision, &'static str> {
    let precision = Precision::ALL.into_iter().find(|precision| precision.spelling() == text);
    precision.ok_or("expected exact, w4a8, w4a4 or w4a8-two-terms")
}

/// What a model runs on, as `/v1/info` and receipts report it.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceInfo {
    /// The GPU's name, or the processor's.
    pub card: String,
    /// `None` on a CPU.
    pub driver: Option<String>,
    #[serde(serialize_with = "precision_name")]
    pub precision: Precision,
    /// How `w4a8` is computed; `None` under the other precisions.
    pub way: Option<&'static str>,
    pub kernels: String,
    /// A CPU always computes from the map.
    pub weights: Placement,
    pub requantize: Option<Requantize>,
    /// `None` on a CPU.
    pub memory: Option<MemoryInfo>,
}

fn precision_name<S: Serializer>(precision: &Precision, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(precision.name())
}

/// How reports and `/v1/info` name what a check ran on.
pub fn path_name(precision: Precision, kernels: &str) -> String {
    format!("{} with {kernels} kernels", precision.name())
}

/// A closed standard error is no reason not to serve.
pub fn warn(log: &mut impl Write, text: &str) {
    text.lines().for_each(|line| drop(writeln!(log, "warning: {line}")));
}

/// `check` is the name of the one that failed, in capitals.
pub fn warn_of_fallback(log: &mut impl Write, check: &str, report: &str) {
    warn(log, &format!("THE {check} CHECK FAILED. {report}\nFalling back to portable exact, which is slower."));
}

pub struct Loaded {
    pub runner: Box<dyn Stepper>,
    pub info: DeviceInfo,
}

/// Work that needs the back end's own type, which is only known at run time.
pub trait Visitor {
    type Output;

    fn visit<B: Backend<Work: Send>>(self, forward: Forward<B>, info: DeviceInfo) -> Result<Self::Output>
    where
        Forward<B>: Send + 'static;
}

#[derive(Clone, Debug)]
pub enum Device {
    Cpu { precision: Precision, threads: Option<usize>, requantize: Option<Requantize>, pack_bytes: u64 },
    Cuda(Cuda),
}

const NO_KERNELS: &str = "this build has no GPU kernels, because it was made without nvcc";
const GET_KERNELS: &str = "Use ./start.sh, or build with NVCC set to a CUDA 13 compiler";

enum Picked<'a> {
    Card(&'a Card),
    Cpu { warning: Option<String> },
}

fn pick(place: Place, cards: &[Card], has_kernels: bool, has_driver: bool) -> Result<Picked<'_>> {
    let warning = match (place, cards.first()) {
        (Place::Cuda(ordinal), _) if !has_kernels => {
            bail!("cuda:{ordinal} was asked for, but {NO_KERNELS}.\n{GET_KERNELS}, or pass --device cpu.")
        }
        (Place::Cuda(ordinal), _) => {
            let missing =
                || format!("cuda:{ordinal} was asked for, but the number of NVIDIA cards found is {}", cards.len());
            return cards.get(ordinal).map(Picked::Card).with_context(missing);
        }
        (_, Some(card)) if has_kernels => return Ok(Picked::Card(card)),
        (_, Some(card)) => {
            Some(format!("{} is left unused and the CPU does the work: {NO_KERNELS}.\n{GET_KERNELS}.", card.name))
        }
        (_, None) => has_driver.then(|| {
            "this machine has an NVIDIA driver, but CUDA shows no card, so the CPU does the work.\n\
             Check CUDA_VISIBLE_DEVICES, and that libcuda.so.1 is installed."
                .into()
        }),
    };
    Ok(Picked::Cpu { warning })
}

impl Device {
    /// A GPU that is there is used, or the reason why not is printed or returned.
    pub fn choose(args: &DeviceArgs, cache: Option<PathBuf>) -> Result<Self> {
        let cpu = || {
            if args.memory_budget.is_some() {
                eprintln!(
                    "warning: --memory-budget bounds a GPU's memory, and none is in use. The host's is not bounded."
                );
            }
            let (precision, threads) = (args.precision.unwrap_or(Precision::Exact), args.threads.map(usize::from));
            Self::Cpu { precision, threads, requantize: args.requantize, pack_bytes: args.pack_bytes }
        };
        if args.device == Place::Cpu {
            return Ok(cpu());
        }
        let cards = Card::all().map_err(|error| {
            anyhow!("{error}.\nSee what nvidia-smi says (a new driver needs a reboot), or pass --device cpu.")
        })?;
        match pick(args.device, &cards, !IMAGES.is_empty(), Path::new("/dev/nvidiactl").exists())? {
            Picked::Card(card) => Cuda::new(card, args, cache).map(Self::Cuda),
            Picked::Cpu { warning } => {
                warning.iter().for_each(|warning| eprintln!("warning: {warning}"));
                Ok(cpu())
            }
        }
    }

    pub fn gpu(&self) -> Option<&Card> {
        let Self::Cuda(cuda) = self else { return None };
        Some(&cuda.card)
    }

    /// What is free on the GPU, or the budget if that is less. It opens the card.
    pub fn capacity_bytes(&self) -> Result<Option<u64>> {
        let Self::Cuda(cuda) = self else { return Ok(None) };
        Ok(Some(cuda.card.open()?.free_bytes()?.min(cuda.budget_bytes.unwrap_or(u64::MAX))))
    }

    /// The model that is named, or the default for this device, downloaded if need be but not verified.
    pub fn source(&self, args: &ModelArgs) -> Result<Source> {
        args.obtain(if args.model.is_none() { self.capacity_bytes()? } else { None }, Mode::Complete)
    }

    /// What is fit to run `model`, by the start-up check of a GPU's kernels.
    pub fn checked(&self, model: &Model, max_pass_rows: usize) -> Result<(Self, Option<KernelCheck>)> {
        let Self::Cuda(cuda) = self else { return Ok((self.clone(), None)) };
        cuda.checked(model, max_pass_rows).map(|(cuda, check)| (Self::Cuda(cuda), Some(check)))
    }

    /// Portable `exact` on the same card, unless that is what this is.
    pub fn fallback(&self) -> Option<Self> {
        match *self {
            Self::Cpu { precision: Precision::Exact, .. } => None,
            Self::Cpu { threads, requantize, pack_bytes, .. } => {
                Some(Self::Cpu { precision: Precision::Exact, threads, requantize, pack_bytes })
            }
            Self::Cuda(ref cuda) => cuda.fallback().map(Self::Cuda),
        }
    }

    /// Loads `model` for passes of up to `max_pass_rows`.
    pub fn load(&self, model: &Model, max_pass_rows: usize) -> Result<Loaded> {
        self.load_for(Boxing, model, max_pass_rows)
    }

    /// The same, handing the forward to `visitor`.
    pub fn load_for<V: Visitor>(&self, visitor: V, model: &Model, max_pass_rows: usize) -> Result<V::Output> {
        match *self {
            Self::Cpu { precision, threads, requantize, pack_bytes } => {
                let model = &*Requantize::apply(requantize, model);
                let precision = if model.is_quantized() { precision } else { Precision::Exact };
                let mut forward = hunch_cpu::load(model, precision, threads)?;
                forward.backend.set_pack_bytes(pack_bytes as usize);
                let card = format!("{}, {} threads", processor_name(), forward.backend.threads());
                let (kernels, way) = (format!("cpu-{}", forward.backend.instruction_set()), precision.way());
                let (driver, weights, memory) = (None, Placement::Mapped, None);
                visitor
                    .visit(forward, DeviceInfo { card, driver, precision, way, kernels, weights, requantize, memory })
            }
            Self::Cuda(ref cuda) => {
                cuda.load(model, max_pass_rows).and_then(|(forward, info)| visitor.visit(forward, info))
            }
        }
    }
}

struct Boxing;

impl Visitor for Boxing {
    type Output = Loaded;

    fn visit<B: Backend<Work: Send>>(self, forward: Forward<B>, info: DeviceInfo) -> Result<Loaded>
    where
        Forward<B>: Send + 'static,
    {
        Ok(Loaded { runner: Box::new(forward), info })
    }
}

/// Arm kernels give no model name.
fn processor_name() -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or_else(|| format!("{} CPU", std::env::consts::ARCH), |(_, name)| name.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_and_precisions_have_one_spelling() {
        let places = ["auto", "cpu", "cuda", "cuda:3"].map(parse_place);
        assert_eq!(places, [Place::Auto, Place::Cpu, Place::Cuda(0), Place::Cuda(3)].map(Ok));
        assert!(["", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:0,1"].iter().all(|text| parse_place(text).is_err()));
        assert_eq!(parse_precision("w4a8"), Ok(Precision::W4a8));
        assert!(parse_precision("fp8").is_err());
    }

    #[test]
    fn a_gpu_is_never_left_unused_in_silence() {
        let spark = [Card {
            ordinal: 0,
            name: "NVIDIA GB10".into(),
            capability: (12, 1),
            multiprocessors: 48,
            l2_bytes: 24 << 20,
            integrated: true,
            cuda_version: 13_000,
        }];
        let said = |place, cards, has_kernels, has_driver| match pick(place, cards, has_kernels, has_driver) {
            Ok(Picked::Card(card)) => card.name.clone(),
            Ok(Picked::Cpu { warning }) => warning.unwrap_or_default(),
            Err(error) => format!("error: {error}"),
        };
        assert_eq!(said(Place::Auto, &spark, true, true), "NVIDIA GB10");
        assert!(said(Place::Auto, &spark, false, true).starts_with("NVIDIA GB10 is left unused"));
        assert!(
            said(Place::Cuda(0), &spark, false, true).starts_with("error: cuda:0 was asked for, but this build has no")
        );
        assert!(said(Place::Auto, &[], true, true).contains("CUDA shows no card"));
        assert_eq!(said(Place::Auto, &[], true, false), "");
    }

    #[test]
    fn a_simulated_precision_falls_back_once() {
        let requantize = Some(Requantize::Nvfp4);
        let fallback =
            Device::Cpu { precision: Precision::W4a4, threads: Some(3), requantize, pack_bytes: 1 }.fallback().unwrap();
        assert!(matches!(
            fallback,
            Device::Cpu { precision: Precision::Exact, threads: Some(3), requantize: Some(_), pack_bytes: 1 }
        ));
        assert!(fallback.fallback().is_none());
    }
}
