//! `hunch fetch`: downloads a model, replaces its damaged files, and prints its folder.

use crate::flags::{DeviceArgs, ModelArgs, hide, parse_family};
use crate::locate::{self, Located};
use crate::room::GpuRoom;
use anyhow::Result;
use hunch_core::family::FamilyName;
use hunch_hub::Mode;
use hunch_runtime::internal::Hardware;

/// The device is here only to choose the model that `serve` would, when none is named.
#[derive(clap::Args)]
#[group(id = "fetch")]
#[command(mut_args(|flag| hide(flag, &["precision", "kernels", "weights", "requantize", "int8_keys", "kernel_check_seconds", "threads"])))]
pub struct Args {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Fetch it to be asked as this family, also if its files show a prompt that hunch does not know
    #[arg(long, env = "HUNCH_FAMILY", value_name = "NAME", value_parser = parse_family, help_heading = "Model")]
    family: Option<FamilyName>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn obtain(&self, mode: Mode) -> Result<Located> {
        let gpu = || GpuRoom::of(Hardware::choose(&self.device.options())?, None);
        locate::obtain(&self.model, self.family, gpu, mode)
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
