//! What a model would need of this machine, and whether it has that, without loading it.

use super::Hardware;
use crate::demand::Demand;
#[cfg(feature = "cuda")]
use crate::gpu::Gpu;
use crate::options::Requantize;
use anyhow::Result;
use std::fmt;

/// A device, and the memory that it and the host have now.
pub struct Machine {
    hardware: Hardware,
    /// What is free on the card, if that is the device.
    #[cfg(feature = "cuda")]
    free_bytes: Option<u64>,
    host_bytes: Option<u64>,
}

/// The memory that a model would take, and whether the machine has it.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// The bytes under the device's own options, with room to spare. Shorter panels may make it fit in less.
    pub bytes: u64,
    /// Whether the machine has room for it.
    pub fit: Fit,
}

/// Whether a model fits a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It fits as it is.
    Yes,
    /// It fits only when requantized. This is the format that loses least.
    Requantized(Requantize),
    /// The card cannot run it at any size, and the host has the room.
    OnTheCpu,
    /// It fits in no way.
    No,
    /// The host's memory could not be read.
    Unknown,
}

impl Machine {
    /// Reads what is free, for which it opens the card.
    pub fn new(hardware: Hardware) -> Result<Self> {
        Ok(Self {
            #[cfg(feature = "cuda")]
            free_bytes: match &hardware {
                Hardware::Cpu(_) => None,
                Hardware::Gpu(gpu) => Some(gpu.card.open()?.free_bytes()?),
            },
            host_bytes: available_host_bytes(),
            hardware,
        })
    }

    /// What is free on the GPU, or the budget if that is less; `None` for the CPU.
    pub fn gpu_capacity_bytes(&self) -> Option<u64> {
        match &self.hardware {
            Hardware::Cpu(_) => None,
            #[cfg(feature = "cuda")]
            Hardware::Gpu(gpu) => self.free_bytes.into_iter().chain(gpu.budget_bytes).min(),
        }
    }

    /// Plans or estimates a model here.
    pub fn need(&self, demand: Demand) -> Result<Need> {
        match &self.hardware {
            Hardware::Cpu(cpu) => self.on_the_cpu(demand, cpu.requantize),
            #[cfg(feature = "cuda")]
            Hardware::Gpu(gpu) => self.on_the_gpu(demand, gpu),
        }
    }

    fn on_the_cpu(&self, demand: Demand, asked: Option<Requantize>) -> Result<Need> {
        let bytes =
            |requantize| hunch_cpu::estimated_bytes(&Requantize::apply(requantize, demand.model), demand.max_pass_rows);
        let fit = match self.host_bytes {
            Some(host_bytes) => first_fit(asked, |requantize| Ok(bytes(requantize)? <= host_bytes))?,
            None => Fit::Unknown,
        };
        Ok(Need { bytes: bytes(asked)?, fit })
    }

    #[cfg(feature = "cuda")]
    fn on_the_gpu(&self, demand: Demand, gpu: &Gpu) -> Result<Need> {
        gpu.mapped_in()?;
        // What is left to go wrong with a plan is that the kernels cannot run the model.
        let Ok(roomy) = Gpu { budget_bytes: None, ..gpu.clone() }.plan(demand, None) else {
            let need = self.on_the_cpu(demand, gpu.requantize)?;
            return Ok(Need { fit: if need.fit == Fit::Yes { Fit::OnTheCpu } else { Fit::No }, ..need });
        };
        let fit =
            first_fit(gpu.requantize, |requantize| Gpu { requantize, ..gpu.clone() }.fits(demand, self.free_bytes))?;
        Ok(Need { bytes: roomy.total_bytes(), fit })
    }
}

fn first_fit(asked: Option<Requantize>, fits: impl Fn(Option<Requantize>) -> Result<bool>) -> Result<Fit> {
    if fits(asked)? {
        return Ok(Fit::Yes);
    }
    for format in [Requantize::Fp8, Requantize::Nvfp4] {
        if fits(Some(format))? {
            return Ok(Fit::Requantized(format));
        }
    }
    Ok(Fit::No)
}

/// The host's memory that this process could take now, if that can be read.
pub(super) fn available_host_bytes() -> Option<u64> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    host_bytes(&read("/proc/meminfo"), &read("/sys/fs/cgroup/memory.max"))
}

/// What the kernel says is available, or a container's limit if that is less.
fn host_bytes(meminfo: &str, container_limit: &str) -> Option<u64> {
    let available = hunch_core::meminfo::bytes(meminfo, "MemAvailable")?;
    Some(container_limit.trim().parse().map_or(available, |limit| available.min(limit)))
}

fn amount(bytes: Option<u64>) -> String {
    bytes.map_or("an unknown amount".into(), |bytes| format!("{:.1} GB", bytes as f64 / 1e9))
}

/// Says what a [`Need`] is a need of.
impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hardware {
            Hardware::Cpu(_) => write!(f, "an estimate for the CPU, which has {} available", amount(self.host_bytes)),
            #[cfg(feature = "cuda")]
            Hardware::Gpu(gpu) => {
                write!(f, "the plan for full speed on {}, which has {} free", gpu.card.name, amount(self.free_bytes))?;
                if gpu.budget_bytes.is_some() {
                    write!(f, " and a budget of {}", amount(gpu.budget_bytes))?;
                }
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_has_no_more_than_its_limit() {
        let meminfo = "MemTotal:  9000 kB\nMemAvailable:    4000 kB\n";
        let found = ["max\n", "", "1000000\n", "9999999999\n"].map(|limit| host_bytes(meminfo, limit));
        assert_eq!(found, [4_096_000, 4_096_000, 1_000_000, 4_096_000].map(Some));
        assert_eq!(host_bytes("MemTotal: 9000 kB\n", "max\n"), None);
    }

    #[cfg(feature = "cuda")]
    #[test]
    fn a_listing_names_the_mildest_format_in_which_a_start_is_admitted() {
        use crate::error::{Alternative, classify};
        use crate::gpu::examples::{demand, on_an_h100, outlined};
        use crate::options::Options;

        let model = outlined("d3-ultra");
        let llama = outlined("smollm2-135m-instruct");
        let gpu = on_an_h100(|_| {});
        let fp8 = Fit::Requantized(Requantize::Fp8);
        let nvfp4 = Fit::Requantized(Requantize::Nvfp4);
        for (gibibytes, fit, admitted) in [(78, Fit::Yes, 3), (40, fp8, 2), (22, nvfp4, 1), (12, Fit::No, 0)] {
            let free_bytes = Some(gibibytes << 30);
            let machine = Machine { hardware: Hardware::Gpu(gpu.clone()), free_bytes, host_bytes: Some(1 << 32) };
            let need = machine.need(demand(&model, 32_768)).unwrap();
            let roomy = gpu.plan(demand(&model, 32_768), None).unwrap();
            assert_eq!((need.fit, need.bytes), (fit, roomy.total_bytes()));
            assert_eq!(machine.need(demand(&llama, 32_768)).unwrap().fit, Fit::OnTheCpu);

            let starts = [None, Some(Requantize::Fp8), Some(Requantize::Nvfp4)].map(|requantize| {
                Gpu { requantize, ..gpu.clone() }.fitting_plan(demand(&model, 32_768), free_bytes).map_err(classify)
            });
            assert_eq!(starts.iter().flatten().count(), admitted);
            let halved = Alternative::Smaller { requantize: Some(Requantize::Fp8), is_exact: false, max_context: None };
            assert_eq!(starts[0].as_ref().is_err_and(|refusal| refusal.alternatives().contains(&halved)), fit == fp8);

            let hardware = Hardware::Cpu(super::super::Cpu::new(&Options::default()));
            let host = Machine { hardware, free_bytes: None, host_bytes: free_bytes };
            assert_eq!(host.need(demand(&model, 32_768)).unwrap().fit, fit);
        }
    }
}
