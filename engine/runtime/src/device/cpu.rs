//! The CPU as a device.

use super::fit::available_host_bytes;
use super::{Backend, Loaded};
use crate::demand::Demand;
use crate::device_info::{DeviceInfo, path_name};
use crate::ladder::{Check, Failure};
use crate::options::{Options, Placement, Requantize};
use crate::vision::LoadedTower;
use anyhow::Result;
use hunch_core::formats::Precision;
use hunch_core::model::Model;

/// The default pool on a host that has no memory to spare, which still holds a document or two.
const LEAST_PACK_BYTES: u64 = 256 << 20;

/// The CPU, with the precision that it is to compute or simulate.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    precision: Precision,
    threads: Option<usize>,
    pub(super) requantize: Option<Requantize>,
    pack_bytes: Option<u64>,
}

impl Cpu {
    pub(super) fn new(&Options { precision, threads, requantize, pack_bytes, .. }: &Options) -> Self {
        Self { precision: precision.unwrap_or_else(hunch_cpu::fastest_precision), threads, requantize, pack_bytes }
    }

    /// Itself, or `exact` in place of a precision that quantizes, if the model has no quantized projection.
    pub(super) fn narrowed_to(self, stored: &Model) -> Self {
        if !self.precision.quantizes() || Requantize::apply(self.requantize, stored).is_quantized() {
            return self;
        }
        Self { precision: Precision::Exact, ..self }
    }

    /// `exact`, unless that is what this is.
    pub(super) fn fallback(self) -> Option<Self> {
        (self.precision != Precision::Exact).then_some(Self { precision: Precision::Exact, ..self })
    }

    /// Tries the processor's BF16 instructions, if it is to use them.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.precision != Precision::Bf16 {
            return Ok(());
        }
        hunch_cpu::check_bf16().map_err(|set| {
            let path = path_name(self.precision, &kernels_name(set));
            Failure { check: Check::Kernel { timed_out: false }, report: format!("{path} gets a product wrong."), path }
        })
    }

    /// The pool where no size is given. It leaves half of what the model does to the host's other programs.
    fn default_pack_bytes(&self, demand: Demand) -> Result<u64> {
        let model = Requantize::apply(self.requantize, demand.model);
        let model_bytes = hunch_cpu::estimated_bytes(&model, demand.max_pass_rows)?;
        let spare_bytes = available_host_bytes().map_or(u64::MAX, |bytes| bytes.saturating_sub(model_bytes) / 2);
        Ok(demand.default_pack_bytes(size_of::<f32>()).min(spare_bytes.max(LEAST_PACK_BYTES)))
    }

    pub(super) fn load(&self, demand: Demand) -> Result<Loaded> {
        let mut forward =
            hunch_cpu::load(&Requantize::apply(self.requantize, demand.model), self.precision, self.threads)?;
        let pack_bytes = self.pack_bytes.map_or_else(|| self.default_pack_bytes(demand), Ok)?;
        forward.backend.set_pack_bytes(pack_bytes as usize);
        let info = DeviceInfo {
            card: format!("{}, {} threads", processor_name(), forward.backend.threads()),
            driver: None,
            precision: self.precision,
            way: self.precision.way(),
            int8_keys_from: None,
            kernels: kernels_name(forward.backend.instruction_set()),
            weights: Placement::Mapped,
            requantize: self.requantize,
            memory: None,
        };
        let tower = demand.tower.map(|demand| forward.backend.load_tower(demand.tower, demand.most_patches));
        let tower = tower.map(|tower| Ok(Box::new(tower) as LoadedTower));
        Ok(Loaded { backend: Backend::Cpu(forward.into()), tower, info })
    }
}

fn kernels_name(instruction_set: &str) -> String {
    format!("cpu-{instruction_set}")
}

/// Refuses a GPU that was asked for, and warns of one that is left unused.
#[cfg(not(feature = "cuda"))]
pub(super) fn do_without_gpu(options: &Options) -> Result<(), crate::Error> {
    use crate::{Device, Error, ErrorKind, Event};
    const CAUSE: &str = "hunch-runtime was built without its feature `cuda`";
    match options.device {
        Device::Cuda(ordinal) => {
            return Err(Error::new(ErrorKind::GpuUnavailable, format!("cuda:{ordinal} was asked for, but {CAUSE}")));
        }
        Device::Auto if std::path::Path::new("/dev/nvidiactl").exists() => {
            options.tell(Event::warning(format!("the GPU is left unused and the CPU does the work: {CAUSE}.")));
        }
        Device::Auto | Device::Cpu => {}
    }
    Ok(())
}

/// The processor's model name. Arm kernels give none.
fn processor_name() -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or_else(|| format!("{} CPU", std::env::consts::ARCH), |(_, name)| name.trim().into())
}
