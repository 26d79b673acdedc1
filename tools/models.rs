//! `hunch models`: the catalogue, and which of its models are on this machine.

use crate::catalogue::ENTRIES;
use crate::store::{self, CacheArgs};
use anyhow::Result;
use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cache: CacheArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut table = String::new();
    let mut row = |name: &str, size: &str, here: &str, pin: &str, description: &str| {
        table += &format!("{name:<22} {size:>7}  {here:<4}  {pin:<44}  {description}\n");
    };
    row("NAME", "SIZE", "HERE", "REPOSITORY", "MODEL");
    for entry in &ENTRIES {
        let size = format!("{:.1} GB", entry.weight_bytes as f64 / 1e9);
        let here = if store::locate(&args.cache, entry).is_some() { "yes" } else { "no" };
        row(entry.name, &size, here, &format!("{}@{}", entry.repository, &entry.revision[..8]), entry.description);
    }
    Ok(std::io::stdout().write_all(table.as_bytes())?)
}
