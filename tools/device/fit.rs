//! What a model would need of this machine, and whether it has that, without loading it.

use super::room::Demand;
use super::{Cuda, Device, Requantize};
use anyhow::Result;
use hunch_core::model::Model;
use std::fmt;

pub struct Machine {
    pub(super) device: Device,
    /// On the card, if that is the device.
    pub(super) free_bytes: Option<u64>,
    pub(super) host_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Under the device's own flags, with room to spare. Shorter panels may make it fit in less.
    pub bytes: u64,
    pub fit: Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Yes,
    /// Only so. It is the format that loses least.
    Requantized(Requantize),
    /// The card cannot run it at any size, and the host has the room.
    OnTheCpu,
    No,
    Unknown,
}

impl Machine {
    /// It opens the card.
    pub fn new(device: Device) -> Result<Self> {
        let free_bytes = device.gpu().map(|card| card.open()?.free_bytes()).transpose()?;
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let host_bytes = host_bytes(&read("/proc/meminfo"), &read("/sys/fs/cgroup/memory.max"));
        Ok(Self { device, free_bytes, host_bytes })
    }

    pub fn need(&self, model: &Model, max_pass_rows: usize) -> Result<Need> {
        let demand = Demand { model, max_pass_rows, free_bytes: self.free_bytes };
        let cuda = match &self.device {
            Device::Cpu { requantize, .. } => return self.on_the_cpu(demand, *requantize),
            Device::Cuda(cuda) => cuda,
        };
        cuda.mapped_in()?;
        // What is left to go wrong with a plan is that the kernels cannot run the model.
        let Ok(roomy) = Cuda { budget_bytes: None, ..cuda.clone() }.plan(Demand { free_bytes: None, ..demand }) else {
            let need = self.on_the_cpu(demand, cuda.requantize)?;
            return Ok(Need { fit: if need.fit == Fit::Yes { Fit::OnTheCpu } else { Fit::No }, ..need });
        };
        let fit = first_fit(cuda.requantize, |requantize| {
            Ok(Cuda { requantize, ..cuda.clone() }.plan(demand)?.fits(cuda.budget_bytes, self.free_bytes))
        })?;
        Ok(Need { bytes: roomy.total_bytes(), fit })
    }

    fn on_the_cpu(&self, demand: Demand, asked: Option<Requantize>) -> Result<Need> {
        let bytes = |flag| hunch_cpu::estimated_bytes(&Requantize::apply(flag, demand.model), demand.max_pass_rows);
        let fit = self.host_bytes.map_or(Ok(Fit::Unknown), |host| first_fit(asked, |flag| Ok(bytes(flag)? <= host)))?;
        Ok(Need { bytes: bytes(asked)?, fit })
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

/// What the kernel says is available, or a container's limit if that is less.
fn host_bytes(meminfo: &str, container_limit: &str) -> Option<u64> {
    let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.trim().strip_suffix(" kB"))?;
    let available = kibibytes.parse::<u64>().ok()?.checked_mul(1024)?;
    Some(container_limit.trim().parse().map_or(available, |limit| available.min(limit)))
}

impl fmt::Display for Machine {
    /// What a [`Need`] is a need of.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = |bytes: Option<u64>| {
            bytes.map_or("an unknown amount".into(), |bytes| format!("{:.1} GB", bytes as f64 / 1e9))
        };
        let Device::Cuda(cuda) = &self.device else {
            return write!(f, "an estimate for the CPU, which has {} available", amount(self.host_bytes));
        };
        write!(f, "the plan for full speed on {}, which has {} free", cuda.card.name, amount(self.free_bytes))?;
        cuda.budget_bytes.map_or(Ok(()), |budget| write!(f, " and a budget of {}", amount(Some(budget))))
    }
}

#[test]
fn a_container_has_no_more_than_its_limit() {
    let meminfo = "MemTotal:  9000 kB\nMemAvailable:    4000 kB\n";
    let found = ["max\n", "", "1000000\n", "9999999999\n"].map(|limit| host_bytes(meminfo, limit));
    assert_eq!(found, [4_096_000, 4_096_000, 1_000_000, 4_096_000].map(Some));
    assert_eq!(host_bytes("MemTotal: 9000 kB\n", "max\n"), None);
}
