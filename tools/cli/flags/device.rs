//! The flags that say where a model runs, and in how much memory.

use super::size;
use crate::events::printing_options;
use clap::{Args, ValueEnum};
use hunch_runtime::internal::{Kernels, Placement};
use hunch_runtime::{Device, KernelCheck, Options, Precision, Requantize};
use std::time::Duration;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// Where the model runs: auto, cpu, cuda or cuda:N
    #[arg(long, env = "HUNCH_DEVICE", default_value = "auto", value_parser = parse_device)]
    pub device: Device,
    /// Activations of projections: exact, bf16, w4a8 or w4a4 [default: the device's fastest]
    #[arg(long, env = "HUNCH_PRECISION", value_parser = parse_precision)]
    precision: Option<Precision>,
    /// Which GPU kernels to use
    #[arg(long, env = "HUNCH_KERNELS", value_enum, default_value = "auto")]
    kernels: KernelsFlag,
    /// Where a GPU reads the weights from
    #[arg(long, env = "HUNCH_WEIGHTS", value_enum, default_value = "device")]
    weights: WeightsFlag,
    /// The most GPU memory to hold, as nvidia-smi counts it, such as 16851MiB, 16GiB or 17GB [default: what is free]
    #[arg(long, env = "HUNCH_MEMORY_BUDGET", value_name = "SIZE", value_parser = size::parse)]
    memory_budget: Option<u64>,
    /// Re-encode the projections in fewer bits at load, to save memory. It changes the answers
    #[arg(long, env = "HUNCH_REQUANTIZE", value_name = "FORMAT", value_enum)]
    requantize: Option<RequantizeFlag>,
    /// Whether attention's keys are INT8 from the 2,560th token of a state on, under w4a8 and w4a4: on or off
    #[arg(long, env = "HUNCH_INT8_KEYS", value_name = "SWITCH", default_value = "on", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    int8_keys: bool,
    /// How long the start-up check of a GPU's kernels may take before it counts as hung
    #[arg(long, env = "HUNCH_KERNEL_CHECK_SECONDS", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    kernel_check_seconds: u16,
    /// Threads of the CPU back end [default: every core]
    #[arg(long, env = "HUNCH_THREADS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum KernelsFlag {
    /// The fastest that the card has
    Auto,
    /// Only those that run on every card
    Portable,
    /// On Hopper: the DGX Spark's, over software twins of its instructions, for testing
    Sm121Twin,
    /// On Hopper: the B200's, likewise, and very slowly
    Sm100Twin,
    /// On a later card: an A100's, which the driver compiles from their PTX, for testing
    Sm80Ptx,
    /// On a later card: an RTX 4090's, likewise
    Sm89Ptx,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum WeightsFlag {
    /// A copy in device memory
    Device,
    /// A tiled file in the cache folder, read in place
    Mapped,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum RequantizeFlag {
    /// 8 bits a weight, by ModelOpt's "max" recipe. What is FP8 or NVFP4 already stays so
    Fp8,
    /// 4.5 bits a weight, by ModelOpt's "max" recipe
    Nvfp4,
}

impl DeviceArgs {
    /// The options of these flags alone, with no cache and no packs. Their events are printed.
    pub fn options(&self) -> Options {
        let mut options = printing_options();
        options.device = self.device;
        options.precision = self.precision;
        options.threads = self.threads.map(usize::from);
        options.memory_budget_bytes = self.memory_budget;
        options.int8_keys = self.int8_keys;
        options.pack_bytes = Some(0);
        options.requantize = self.requantize.map(|flag| match flag {
            RequantizeFlag::Fp8 => Requantize::Fp8,
            RequantizeFlag::Nvfp4 => Requantize::Nvfp4,
        });
        options.kernel_check = KernelCheck::Child {
            // The running binary, even if its file has been replaced since.
            program: "/proc/self/exe".into(),
            deadline: Duration::from_secs(self.kernel_check_seconds.into()),
        };
        options.advanced.kernels = match self.kernels {
            KernelsFlag::Auto => Kernels::Auto,
            KernelsFlag::Portable => Kernels::Portable,
            KernelsFlag::Sm121Twin => Kernels::Sm121Twin,
            KernelsFlag::Sm100Twin => Kernels::Sm100Twin,
            KernelsFlag::Sm80Ptx => Kernels::Sm80Ptx,
            KernelsFlag::Sm89Ptx => Kernels::Sm89Ptx,
        };
        options.advanced.placement = match self.weights {
            WeightsFlag::Device => Placement::Device,
            WeightsFlag::Mapped => Placement::Mapped,
        };
        options
    }
}

fn parse_device(text: &str) -> Result<Device, &'static str> {
    match text {
        "auto" => Ok(Device::Auto),
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda(0)),
        _ => {
            let ordinal = text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
            ordinal.map(Device::Cuda).ok_or("expected auto, cpu, cuda or cuda:N")
        }
    }
}

fn parse_precision(text: &str) -> Result<Precision, &'static str> {
    Precision::spelled(text).ok_or("expected exact, bf16, w4a8, w4a4 or w4a8-two-terms")
}

#[test]
fn devices_and_precisions_have_one_spelling() {
    let devices = ["auto", "cpu", "cuda", "cuda:3"].map(parse_device);
    assert_eq!(devices, [Device::Auto, Device::Cpu, Device::Cuda(0), Device::Cuda(3)].map(Ok));
    assert!(["", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:0,1"].iter().all(|text| parse_device(text).is_err()));
    assert_eq!(parse_precision("w4a8"), Ok(Precision::W4a8));
    assert!(parse_precision("fp8").is_err());
}
