//! The items of a run, and where they came from.

use super::jevbench::{TIERS, tier_of};
use crate::input::labelled::{self, Case, TableArgs};
use crate::receipt::{File, Kind};
use anyhow::{Context, Result};
use hunch_checkpoint::sha256;
use std::path::PathBuf;

pub struct Workload {
    pub kind: Kind,
    pub files: Vec<File>,
    pub cases: Vec<Case>,
}

impl Workload {
    pub fn synthetic(cases: Vec<Case>) -> Workload {
        Workload { kind: Kind::Synthetic, files: Vec::new(), cases }
    }

    pub fn fetch(cache_root: Option<PathBuf>) -> Result<Workload> {
        let cache = cache_root.map(|root| root.join("jevbench"));
        let contents = TIERS.iter().map(|tier| Ok((tier.file_name().into(), tier.fetch(cache.as_deref())?)));
        Workload::of(contents, &TableArgs::default())
    }

    pub fn read(paths: &[PathBuf], table: &TableArgs) -> Result<Workload> {
        let content = |path: &PathBuf| {
            Ok((path.clone(), std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?))
        };
        Workload::of(paths.iter().map(content), table)
    }

    fn of(contents: impl Iterator<Item = Result<(PathBuf, Vec<u8>)>>, table: &TableArgs) -> Result<Workload> {
        let (mut files, mut cases) = (Vec::new(), Vec::new());
        for content in contents {
            let (path, bytes) = content?;
            let (sha256, before) = (sha256::of_bytes(&bytes), cases.len());
            labelled::read(&path.to_string_lossy(), &bytes, table, &mut cases)
                .with_context(|| path.display().to_string())?;
            let jevbench_tier = tier_of(&sha256).map(String::from);
            if let Some(tier) = &jevbench_tier {
                // Whatever the user's copy is called.
                cases[before..].iter_mut().for_each(|case| case.set.clone_from(tier));
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            files.push(File { name, sha256, jevbench_tier });
        }
        // No tier can be there twice: its ids would repeat.
        let is_jevbench = files.len() == TIERS.len() && files.iter().all(|file| file.jevbench_tier.is_some());
        Ok(Workload { kind: if is_jevbench { Kind::Jevbench } else { Kind::Items }, files, cases })
    }

    pub fn first(&self, limit: Option<usize>) -> &[Case] {
        &self.cases[..self.cases.len().min(limit.unwrap_or(usize::MAX))]
    }
}
