//! Finds the cards, and says which kernels each runs and how much it holds.

use crate::architecture::Architecture;
use crate::driver::{self, Attribute, Context, Device};
use crate::suite::Suite;
use hunch_core::formats::Precision;
use hunch_core::model::Geometry;
use hunch_core::{Error, Result};
use std::sync::Arc;

/// What an integrated card leaves to the host. A DGX Spark that runs out of memory often hangs, and gives no error.
pub const HOST_RESERVE_BYTES: u64 = 6 << 30;

#[derive(Clone, Debug)]
pub struct Card {
    pub ordinal: usize,
    pub name: String,
    /// Compute capability, major and minor.
    pub capability: (usize, usize),
    pub multiprocessors: usize,
    pub l2_bytes: usize,
    /// Whether it shares the host's memory, as a DGX Spark's does.
    pub integrated: bool,
    /// The newest CUDA that the driver runs, as 1000 major + 10 minor.
    pub cuda_version: usize,
}

impl Card {
    /// Empty if there is no driver or no card. An error means a driver that does not work.
    pub fn all() -> Result<Vec<Self>> {
        (0..driver::count_devices()?).map(Self::describe).collect()
    }

    fn describe(ordinal: usize) -> Result<Self> {
        let device = Device::new(ordinal)?;
        Ok(Self {
            ordinal,
            name: device.name()?,
            capability: (
                device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            l2_bytes: device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            integrated: device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            cuda_version: device.cuda_version()?,
        })
    }

    /// The build target whose kernels it runs.
    pub fn target(&self) -> Result<&'static str> {
        let Some(architecture) = Architecture::of(self.capability) else {
            let (major, minor) = self.capability;
            let cards: Vec<_> = Architecture::all().map(|architecture| architecture.cards).collect();
            return Err(Error(format!(
                "{} has compute capability {major}.{minor}; hunch has kernels for {}.",
                self.name,
                cards.join(", ")
            )));
        };
        if self.cuda_version < 13_000 {
            return Err(Error(format!(
                "the NVIDIA driver is {}, and hunch needs CUDA 13.0.\nInstall driver 580 or newer.",
                self.driver()
            )));
        }
        Ok(architecture.target)
    }

    /// The suite written for it.
    pub fn own_suite(&self) -> Suite {
        Architecture::of(self.capability).map_or(Suite::Portable, |architecture| architecture.suite)
    }

    /// This card in the place of an A100: its driver compiles that card's PTX, and work is cut for that card's size.
    pub fn as_a100(&self) -> Self {
        let name = format!("{} as an A100", self.name);
        Self { name, capability: (8, 0), multiprocessors: 108, l2_bytes: 40 << 20, ..self.clone() }
    }

    /// This card in the place of an RTX 4090, likewise.
    pub fn as_rtx_4090(&self) -> Self {
        let name = format!("{} as an RTX 4090", self.name);
        Self { name, capability: (8, 9), multiprocessors: 128, l2_bytes: 72 << 20, ..self.clone() }
    }

    /// Whether so many bytes leave too little of L2 for whatever streams past them.
    pub(crate) fn is_most_of_l2(&self, bytes: usize) -> bool {
        bytes > self.l2_bytes * 3 / 5
    }

    /// Whether it would run that suite over the twins of its instructions.
    pub fn twins(&self, suite: Suite) -> bool {
        self.own_suite() == Suite::Sm90 && suite.is_blackwell()
    }

    /// The card that work is cut for: itself, or the DGX Spark or B200 that it stands in for.
    pub(crate) fn modelled(&self, suite: Suite) -> Self {
        match suite {
            Suite::Sm121 if self.twins(suite) => Self { multiprocessors: 48, l2_bytes: 24 << 20, ..self.clone() },
            Suite::Sm100 if self.twins(suite) => Self { multiprocessors: 148, ..self.clone() },
            _ => self.clone(),
        }
    }

    /// Long enough that a weight's trip from DRAM hides behind its MMAs. On sm_12x, also short enough that a panel's
    /// activations stay in L2 while the weights go by. 256 rows are one wave of attention on a DGX Spark.
    /// A mixture reads all its experts for each panel and gives each few of its rows, so there the longest is best.
    pub(crate) fn panel_rows(&self, suite: Suite, geometry: &Geometry) -> usize {
        const MOST_ROWS: usize = 4608;
        if suite != Suite::Sm121 || geometry.experts.is_some() {
            return MOST_ROWS;
        }
        ((self.modelled(suite).l2_bytes / (12 << 20)).max(2) * 576).next_multiple_of(256).min(MOST_ROWS)
    }

    /// Such as "sm_121a-block-scaled", for receipts.
    pub fn kernels_name(&self, suite: Suite) -> Result<String> {
        let name = match (suite, self.twins(suite)) {
            (Suite::Portable, _) => "portable",
            (Suite::Sm90, _) => "wgmma",
            (Suite::Sm121, false) => "block-scaled",
            (Suite::Sm100, false) => "tcgen05",
            (Suite::Sm121, true) => "sm121-twin",
            (Suite::Sm100, true) => "sm100-twin",
        };
        Ok(format!("{}-{name}", self.target()?))
    }

    /// Whether it can run that suite at that precision.
    pub fn check(&self, suite: Suite, precision: Precision) -> Result<()> {
        let kernels = self.kernels_name(suite)?;
        if suite != Suite::Portable && suite != self.own_suite() && self.own_suite() != Suite::Sm90 {
            return Err(Error(format!("the twins are built for Hopper alone, not for {}.", self.name)));
        }
        if suite.precisions().contains(&precision) {
            return Ok(());
        }
        let offered: Vec<_> = suite.precisions().iter().map(|precision| precision.name()).collect();
        Err(Error(format!(
            "the {kernels} kernels on {} do not compute {}, only {}. The CPU can simulate it.",
            self.name,
            precision.spelling(),
            offered.join(" or ")
        )))
    }

    /// Such as "580.95.05 (CUDA 13.0)".
    pub fn driver(&self) -> String {
        let cuda = format!("CUDA {}.{}", self.cuda_version / 1000, self.cuda_version % 1000 / 10);
        let banner = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        driver_release(&banner).map_or(cuda.clone(), |release| format!("{release} ({cuda})"))
    }

    /// Whether two processes may have it open at once, which they may not in exclusive mode.
    pub fn is_shareable(&self) -> bool {
        let mode =
            Device::new(self.ordinal).and_then(|device| device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
        mode == Ok(0)
    }

    pub fn open(&self) -> Result<OpenCard> {
        Ok(OpenCard { context: Context::open(self.ordinal)?, card: self.clone() })
    }
}

/// A card with this process's context on it. Opening one takes a good part of a second, unless it is open already.
pub struct OpenCard {
    pub(crate) context: Arc<Context>,
    card: Card,
}

impl OpenCard {
    /// What may be allocated now. On an integrated card that counts the page cache, which gives way and which the
    /// driver leaves out, and does not count [`HOST_RESERVE_BYTES`].
    pub fn free_bytes(&self) -> Result<u64> {
        if !self.card.integrated {
            return self.context.free_bytes();
        }
        let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        spare_bytes(&meminfo).ok_or_else(|| {
            Error(format!("{} shares the host's memory, but /proc/meminfo gives no MemAvailable", self.card.name))
        })
    }
}

impl std::fmt::Debug for OpenCard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.card.fmt(f)
    }
}

fn driver_release(banner: &str) -> Option<&str> {
    let is_release = |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    banner.lines().next()?.split_whitespace().find(is_release)
}

fn spare_bytes(meminfo: &str) -> Option<u64> {
    let available = hunch_core::meminfo::bytes(meminfo, "MemAvailable")?;
    Some(available.saturating_sub(HOST_RESERVE_BYTES))
}

#[cfg(test)]
impl Card {
    pub(crate) fn h100() -> Self {
        Self {
            ordinal: 0,
            name: "H100".into(),
            capability: (9, 0),
            multiprocessors: 132,
            l2_bytes: 50 << 20,
            integrated: false,
            cuda_version: 13_000,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_memory_counts_the_page_cache_and_leaves_six_gib_to_the_host() {
        let spark = "MemTotal:       125511680 kB\nMemFree:        50331648 kB\nMemAvailable:   111149056 kB\n";
        assert_eq!(spare_bytes(spark), Some(100 << 30));
        assert_eq!(spare_bytes("MemAvailable: 5242880 kB\n"), Some(0));
        assert_eq!(spare_bytes("MemFree: 1 kB\n"), None);
    }

    #[test]
    fn the_release_is_found_in_either_kernel_modules_banner() {
        let open =
            "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.95.05  Release Build\nGCC version: 13.3.0";
        assert_eq!(driver_release(open), Some("580.95.05"));
        assert_eq!(driver_release("NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.82  Tue"), Some("580.82"));
        assert_eq!(driver_release(""), None);
    }
}
