//! `hunch check-kernels`: the child in which a start checks a GPU's kernels.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// What to check, as the parent wrote it
    order: String,
}

pub fn run(args: &Args) -> Result<()> {
    hunch_runtime::internal::check_as_child(&args.order, |line| println!("{line}"))
}
