//! A loaded model, on whichever back end was chosen.

use crate::device_info::DeviceInfo;
use crate::vision::LoadedTower;
use hunch_core::forward::{DynForward, Forward};

/// A model on its device.
pub enum Backend {
    /// The model on the CPU.
    Cpu(Box<Forward<hunch_cpu::Cpu>>),
    /// The model on a card.
    #[cfg(feature = "cuda")]
    Cuda(Box<Forward<hunch_cuda::Cuda>>),
}

/// What a load has put on a device.
pub struct Loaded {
    /// The model.
    pub backend: Backend,
    /// The tower, if one was demanded, or in a sentence why the device did not take it.
    pub tower: Option<Result<LoadedTower, String>>,
    /// The device, and how it computes them.
    pub info: DeviceInfo,
}

impl Backend {
    pub(super) fn forward(&self) -> &dyn DynForward {
        match self {
            Self::Cpu(forward) => &**forward,
            #[cfg(feature = "cuda")]
            Self::Cuda(forward) => &**forward,
        }
    }

    pub(super) fn forward_mut(&mut self) -> &mut dyn DynForward {
        match self {
            Self::Cpu(forward) => &mut **forward,
            #[cfg(feature = "cuda")]
            Self::Cuda(forward) => &mut **forward,
        }
    }
}
