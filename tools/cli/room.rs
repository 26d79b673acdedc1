//! Whether a catalogued model has room on this machine, by its memory plan and before any of its files is here.

use anyhow::{Result, bail};
use hunch_checkpoint::random::outline;
use hunch_core::family::Limits;
use hunch_runtime::Options;
use hunch_runtime::internal::{Demand, Fit, Hardware, Machine, Need};

/// What the catalogue's model of that name would take at `max_context`, or at the nearest context that it reads.
pub fn need(machine: &Machine, name: &str, max_context: Option<usize>) -> Result<Need> {
    let (model, family) = outline(name)?;
    let limits = Limits::new(&family, max_context.map(|tokens| tokens.clamp(1, family.context_tokens)))?;
    machine.need(Demand::new(&model, limits))
}

/// The context that a start with these options would plan for, unless that is the model's default.
pub fn context_of(options: &Options) -> Option<usize> {
    options.max_context.or(options.advanced.default_context)
}

/// A GPU as it is now, and the context that a model on it is to serve.
pub struct GpuRoom {
    machine: Machine,
    max_context: Option<usize>,
    /// What is free on the card, or the budget if that is less.
    pub capacity_bytes: u64,
}

impl GpuRoom {
    /// `None` for the CPU. It opens the card.
    pub fn of(hardware: Hardware, max_context: Option<usize>) -> Result<Option<Self>> {
        let machine = Machine::new(hardware)?;
        Ok(machine.gpu_capacity_bytes().map(|capacity_bytes| Self { machine, max_context, capacity_bytes }))
    }

    /// Whether a start of that model would be admitted.
    pub fn holds(&self, name: &str) -> Result<bool> {
        Ok(need(&self.machine, name, self.max_context)?.fit == Fit::Yes)
    }

    /// Fails unless it holds that model. `otherwise` is the remedy where requantizing is none.
    pub fn ensure_holds(&self, name: &str, otherwise: &str) -> Result<()> {
        let remedy = match need(&self.machine, name, self.max_context)?.fit {
            Fit::Yes => return Ok(()),
            Fit::Requantized(format) => format!("It fits with --requantize {format}."),
            Fit::OnTheCpu | Fit::No | Fit::Unknown => otherwise.into(),
        };
        bail!("{name} does not fit the {:.1} GB that the GPU has to give.\n{remedy}", self.capacity_bytes as f64 / 1e9)
    }
}
