//! `hunch fetch`: downloads a model, replaces its damaged files, and prints its folder.

use crate::device::{Device, DeviceArgs};
use crate::store::{Mode, ModelArgs, Source};
use anyhow::Result;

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

pub fn hide(flag: clap::Arg, names: &[&str]) -> clap::Arg {
    if names.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

impl Args {
    pub fn obtain(&self, mode: Mode) -> Result<Source> {
        let is_default = self.model.model.is_none();
        self.model.obtain(if is_default { Device::choose(&self.device, None)?.capacity_bytes()? } else { None }, mode)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut source = args.obtain(Mode::Complete)?;
    match source.verify() {
        Err(_) if source.is_repairable() => {
            source = args.obtain(Mode::Repair)?;
            source.verify()?
        }
        verified => verified?,
    };
    println!("{}", source.dir.display());
    Ok(())
}
