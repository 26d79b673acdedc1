//! `hunch selftest`: every kernel against the CPU's reference, on this card.

use crate::flags::{CacheArgs, DeviceArgs, hide};
use anyhow::Result;
use hunch_runtime::internal::selftest;

#[derive(clap::Args)]
#[command(mut_args(|flag| hide(flag, &["requantize", "kernel_check_seconds", "threads"])))]
pub struct Args {
    /// Leave out the layers of full size
    #[arg(long, env = "HUNCH_QUICK", value_parser = clap::builder::BoolishValueParser::new())]
    quick: bool,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = args.device.options();
    options.cache_dir = args.cache.root();
    let checks = selftest(&options, args.quick, &mut |line| println!("{line}"))?;
    println!("all {checks} checks passed");
    Ok(())
}
