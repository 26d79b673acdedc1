//! `hunch remove`: frees the space of a downloaded model.

use crate::flags::CacheArgs;
use anyhow::Result;
use hunch_hub::{DecimalBytes, Mode, Removed};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "remove")]
pub struct Args {
    /// A name that `hunch models` lists in the cache
    model: PathBuf,
    #[command(flatten)]
    cache: CacheArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let Removed { name, freed_bytes, shared_bytes } = args.cache.store(Mode::Look).remove(&args.model)?;
    println!("removed {name}, which frees {}", DecimalBytes(freed_bytes));
    if shared_bytes > 0 {
        let shared = DecimalBytes(shared_bytes);
        eprintln!("{shared} more stay on the disk under another hard link, such as one in Hugging Face's cache");
    }
    Ok(())
}
