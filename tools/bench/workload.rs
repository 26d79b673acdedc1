//! The items of a run, and where they came from.

use super::filler::Filler;
use super::items::{self, Item};
use super::jevbench::{TIERS, tier_of};
use anyhow::{Context, Result};
use hunch_checkpoint::sha256;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// All 231 public items, as their hashes show.
    Jevbench,
    /// Meaningless prompts of their lengths.
    Synthetic,
    /// Any other files.
    Items,
}

#[derive(Clone, Debug, Serialize)]
pub struct File {
    /// Without its folder.
    pub name: String,
    pub sha256: String,
    pub jevbench_tier: Option<&'static str>,
}

pub struct Workload {
    pub kind: Kind,
    pub files: Vec<File>,
    pub items: Vec<Item>,
}

impl Workload {
    pub fn synthetic(filler: &Filler) -> Workload {
        Workload { kind: Kind::Synthetic, files: Vec::new(), items: filler.jevbench() }
    }

    pub fn fetch(cache_root: Option<PathBuf>) -> Result<Workload> {
        let cache = cache_root.map(|root| root.join("jevbench"));
        Workload::of(TIERS.iter().map(|tier| Ok((tier.file_name().into(), tier.fetch(cache.as_deref())?))))
    }

    pub fn read(paths: &[PathBuf]) -> Result<Workload> {
        Workload::of(paths.iter().map(|path| {
            Ok((path.clone(), std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?))
        }))
    }

    fn of(contents: impl Iterator<Item = Result<(PathBuf, Vec<u8>)>>) -> Result<Workload> {
        let (mut files, mut items) = (Vec::new(), Vec::new());
        for content in contents {
            let (path, bytes) = content?;
            items::read(&bytes, &mut items).with_context(|| path.display().to_string())?;
            let (name, sha256) =
                (path.file_name().unwrap_or_default().to_string_lossy().into(), sha256::of_bytes(&bytes));
            files.push(File { name, jevbench_tier: tier_of(&sha256), sha256 });
        }
        // No tier can be there twice: its ids would repeat.
        let is_jevbench = files.len() == TIERS.len() && files.iter().all(|file| file.jevbench_tier.is_some());
        Ok(Workload { kind: if is_jevbench { Kind::Jevbench } else { Kind::Items }, files, items })
    }
}
