//! What a model runs on, as `/v1/info`, receipts and the log report it.

use crate::options::{Placement, Requantize};
use hunch_core::formats::Precision;
use serde::{Serialize, Serializer};

pub const MIB: u64 = 1 << 20;

/// An amount such as "16851 MiB", rounded down.
pub fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes / MIB)
}

/// How reports name a precision and a set of kernels together.
pub fn path_name(precision: Precision, kernels: &str) -> String {
    format!("{} with {kernels} kernels", precision.name())
}

/// A device, and how it computes a model.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceInfo {
    /// The GPU's name, or the processor's.
    pub card: String,
    /// The GPU's driver; `None` on a CPU.
    pub driver: Option<String>,
    /// What happens to the activations of projections.
    #[serde(serialize_with = "precision_name")]
    pub precision: Precision,
    /// How `w4a8` is computed; `None` under the other precisions.
    pub way: Option<&'static str>,
    /// The row of each segment from which attention's keys are INT8; `None` if none are.
    pub int8_keys_from: Option<usize>,
    /// The name of the kernels, with their target.
    pub kernels: String,
    /// Where the weights are read from. A CPU always computes from the map.
    pub weights: Placement,
    /// The format that the projections were re-encoded in, if they were.
    pub requantize: Option<Requantize>,
    /// The GPU's memory plan; `None` on a CPU.
    pub memory: Option<MemoryInfo>,
}

fn precision_name<S: Serializer>(precision: &Precision, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(precision.name())
}

/// A GPU's memory plan.
#[derive(Clone, Debug, Serialize)]
pub struct MemoryInfo {
    /// The budget that was asked for, if one was.
    pub budget_bytes: Option<u64>,
    /// All that the process holds on the card.
    pub total_bytes: u64,
    /// The bytes of the weights.
    pub weight_bytes: u64,
    /// The bytes of the buffers of passes.
    pub arena_bytes: u64,
    /// The bytes of the vision tower with its buffers; 0 if none is loaded.
    pub tower_bytes: u64,
    /// The bytes of the pool of packs.
    pub pack_bytes: u64,
    /// The bytes set aside for the CUDA context and the kernels.
    pub context_bytes: u64,
    /// The most rows of a panel.
    pub panel_rows: usize,
    /// What `panel_rows` would be with room to spare.
    #[serde(skip)]
    pub wanted_panel_rows: usize,
}

impl std::fmt::Display for MemoryInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&mib(self.total_bytes))?;
        if let Some(budget_bytes) = self.budget_bytes {
            write!(f, " of a budget of {}", mib(budget_bytes))?;
        }
        write!(f, ": weights {}, arena {}", mib(self.weight_bytes), mib(self.arena_bytes))?;
        if self.tower_bytes > 0 {
            write!(f, ", vision tower {}", mib(self.tower_bytes))?;
        }
        if self.pack_bytes > 0 {
            write!(f, ", packs {}", mib(self.pack_bytes))?;
        }
        write!(f, ", CUDA context {}; panels of {} rows", mib(self.context_bytes), self.panel_rows)?;
        if self.panel_rows < self.wanted_panel_rows {
            write!(f, ", cut from {} to fit", self.wanted_panel_rows)?;
        }
        Ok(())
    }
}
