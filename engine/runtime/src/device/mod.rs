//! Chooses where a model runs, and puts it there. What only a GPU needs is in `gpu`.

mod backend;
mod cpu;
mod fit;
mod guarded;

pub use backend::{Backend, Loaded};
pub use fit::{Fit, Machine, Need};
pub use guarded::Guarded;

use crate::demand::Demand;
use crate::event::Event;
#[cfg(feature = "cuda")]
use crate::gpu::{self, Gpu};
use crate::ladder::Attempt;
use crate::options::{KernelCheck, Options};
use anyhow::Result;
use cpu::Cpu;
use hunch_core::model::Model;
use std::path::Path;

/// A device, with the precision and kernels that it is to use.
#[derive(Clone, Debug)]
pub enum Hardware {
    /// The host's processor.
    Cpu(Cpu),
    /// An NVIDIA card.
    #[cfg(feature = "cuda")]
    Gpu(Gpu),
}

/// Hardware that has passed its check, and has room for a model.
pub enum Admitted<'a> {
    Cpu(&'a Cpu),
    #[cfg(feature = "cuda")]
    Gpu(gpu::Admitted<'a>),
}

impl Hardware {
    /// A GPU that is there is used, or the reason why not is a warning or the error.
    pub fn choose(options: &Options) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = gpu::choose(options)? {
            return Ok(Self::Gpu(gpu));
        }
        #[cfg(not(feature = "cuda"))]
        cpu::do_without_gpu(options)?;

        if options.memory_budget_bytes.is_some() {
            let message = "a memory budget bounds a GPU's memory, and none is in use. The host's is not bounded.";
            options.tell(Event::Warning { message: message.into(), option: Some("memory_budget_bytes") });
        }
        Ok(Self::Cpu(Cpu::new(options)))
    }

    /// Whether it is a card.
    pub fn is_gpu(&self) -> bool {
        !matches!(self, Self::Cpu(_))
    }

    /// The card's name, or "the CPU".
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Cpu(_) => "the CPU",
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => &gpu.card.name,
        }
    }

    /// Whether it is a GPU that takes its memory from the host's.
    pub(crate) fn is_integrated(&self) -> bool {
        match self {
            Self::Cpu(_) => false,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.card.integrated,
        }
    }

    /// What would in fact run the model, and the slower way on the same device that is left if that fails a check.
    pub(crate) fn rungs(&self, stored: &Model) -> (Self, Option<Self>) {
        match self {
            Self::Cpu(cpu) => {
                let first = cpu.narrowed_to(stored);
                (Self::Cpu(first), first.fallback().map(Self::Cpu))
            }
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => {
                let first = gpu.narrowed_to(stored);
                let fallback = first.fallback();
                (Self::Gpu(first), fallback.map(Self::Gpu))
            }
        }
    }

    /// Checks the kernels, and plans a GPU's memory. A model that does not fit is the error.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables, reason = "a CPU has no plan"))]
    pub(crate) fn admit(&self, demand: Demand, check: &KernelCheck) -> Attempt<Admitted<'_>> {
        match self {
            Self::Cpu(cpu) if matches!(check, KernelCheck::Off) => Ok(Ok(Admitted::Cpu(cpu))),
            Self::Cpu(cpu) => Ok(cpu.check().map(|()| Admitted::Cpu(cpu))),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => Ok(gpu::admit(gpu, demand, check)?.map(Admitted::Gpu)),
        }
    }

    /// Loads a model with no check and no fallback, for a tool that measures the kernels' errors itself.
    pub fn load_unchecked(&self, demand: Demand) -> Result<Loaded> {
        let (first, _) = self.rungs(demand.model);
        let admitted = first.admit(demand, &KernelCheck::Off)?.expect("a check that is off does not fail");
        admitted.load(demand, None)
    }
}

impl Admitted<'_> {
    /// Puts what it was admitted for on the device. `source` is its folder, if that is known.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn load(self, demand: Demand, source: Option<&Path>) -> Result<Loaded> {
        match self {
            Self::Cpu(cpu) => cpu.load(demand),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.load(demand, source),
        }
    }
}
