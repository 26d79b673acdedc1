//! Finds the cards, and says which kernels each runs and how much it holds.

use crate::driver::{self, Attribute, Context, Device};
use crate::suite::Suite;
use hunch_core::formats::Precision;
use hunch_core::{Error, Result};
use std::sync::Arc;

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
        let target = match self.capability {
            (9, 0) => "sm_90a",
            (10, _) => "sm_100f",
            (12, 1) => "sm_121a",
            (12, _) => "sm_120f",
            (major, minor) => {
                return Err(Error(format!(
                    "{} has compute capability {major}.{minor}; hunch has kernels for 9.0 (Hopper), 10.x and 12.x \
                     (Blackwell).\nPass --device cpu to run without it.",
                    self.name
                )));
            }
        };
        if self.cuda_version < 13_000 {
            return Err(Error(format!(
                "the NVIDIA driver is {}, and hunch needs CUDA 13.0.\nInstall driver 580 or newer, or pass --device cpu.",
                self.driver()
            )));
        }
        Ok(target)
    }

    /// The suite written for it.
    pub fn own_suite(&self) -> Suite {
        match self.capability.0 {
            9 => Suite::Sm90,
            10 => Suite::Sm100,
            _ => Suite::Sm121,
        }
    }

    /// Whether it would run that suite over the twins of its instructions.
    pub fn twins(&self, suite: Suite) -> bool {
        self.own_suite() == Suite::Sm90 && matches!(suite, Suite::Sm121 | Suite::Sm100)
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
    /// activations stay in L2 while the weights go by.
    pub(crate) fn panel_rows(&self, suite: Suite) -> usize {
        if suite == Suite::Sm121 { (self.modelled(suite).l2_bytes / (12 << 20)).clamp(2, 8) * 576 } else { 4608 }
    }

    /// Such as "sm_121a-block-scaled", for receipts.
    pub fn kernels_name(&self, suite: Suite) -> Result<String> {
        let name = match (suite, self.twins(suite)) {
            (Suite::Portable, _) => "portable",
            (Suite::Sm90, _) => "wgmma",
            (Suite::Sm90PortableMixers, _) => "wgmma-portable-mixers",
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
            return Err(Error(format!(
                "the twins are built for Hopper alone, not for {}.\nLeave out --kernels.",
                self.name
            )));
        }
        if suite.precisions().contains(&precision) {
            return Ok(());
        }
        let offered: Vec<_> = suite.precisions().iter().map(|precision| precision.name()).collect();
        Err(Error(format!(
            "the {kernels} kernels on {} do not compute {}.\nPass --precision {}, or --device cpu to simulate it.",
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
    /// What can be allocated now. On an integrated card the driver leaves out the page cache, which gives way.
    pub fn free_bytes(&self) -> Result<u64> {
        if !self.card.integrated {
            return self.context.free_bytes();
        }
        let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        available_bytes(&meminfo).ok_or_else(|| {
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

fn available_bytes(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn available_memory_counts_the_page_cache() {
        let spark = "MemTotal:       125511680 kB\nMemFree:        50331648 kB\nMemAvailable:   111149056 kB\n";
        assert_eq!(available_bytes(spark), Some(106 << 30));
        assert_eq!(available_bytes("MemFree: 1 kB\n"), None);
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
