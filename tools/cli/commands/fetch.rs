//! `hunch fetch`: downloads a model, replaces its damaged files, and prints its folder.

use crate::flags::{DeviceArgs, ModelArgs, hide};
use crate::locate::{self, Located};
use anyhow::Result;
use hunch_hub::Mode;
use hunch_runtime::internal::Hardware;

/// The device is here only to choose the model that `serve` would, when none is named.
#[derive(clap::Args)]
#[group(id = "fetch")]
#[command(mut_args(|flag| hide(flag, &["precision", "kernels", "weights", "requantize", "kernel_check_seconds", "threads"])))]
pub struct Args {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn obtain(&self, mode: Mode) -> Result<Located> {
        locate::obtain(&self.model, || Hardware::choose(&self.device.options())?.capacity_bytes(), mode)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut located = args.obtain(Mode::Complete)?;
    match located.verify() {
        Err(_) if located.is_repairable() => {
            located = args.obtain(Mode::Repair)?;
            located.verify()?
        }
        verified => verified?,
    };
    println!("{}", located.source.dir.display());
    Ok(())
}
