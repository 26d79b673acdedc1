//! The items of a run, and where they came from.

use crate::input::TableOptions;
use crate::input::labelled::{self, Case};
use crate::jevbench::{TIERS, tier_of};
use crate::receipt::{File, Items, Server, WorkloadKind};
use crate::table::visible;
use anyhow::{Context, Result};
use hunch_checkpoint::sha256;
use std::path::PathBuf;

pub struct Workload {
    pub kind: WorkloadKind,
    pub files: Vec<File>,
    pub cases: Vec<Case>,
}

impl Workload {
    pub fn empty(kind: WorkloadKind) -> Workload {
        Workload { kind, files: Vec::new(), cases: Vec::new() }
    }

    pub fn synthetic(cases: Vec<Case>) -> Workload {
        Workload { kind: WorkloadKind::Synthetic, files: Vec::new(), cases }
    }

    /// JevBench's public items, which `download` gets unless they are under `cache_root`.
    pub fn jevbench(cache_root: Option<PathBuf>, download: fn(&str) -> Result<Vec<u8>>) -> Result<Workload> {
        let cache = cache_root.map(|root| root.join("jevbench"));
        let contents = TIERS.iter().map(|tier| Ok((tier.file_name().into(), tier.fetch(cache.as_deref(), download)?)));
        Workload::of(contents, &TableOptions::default())
    }

    pub fn read(paths: &[PathBuf], table: &TableOptions) -> Result<Workload> {
        let content = |path: &PathBuf| {
            Ok((path.clone(), std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?))
        };
        Workload::of(paths.iter().map(content), table)
    }

    fn of(contents: impl Iterator<Item = Result<(PathBuf, Vec<u8>)>>, table: &TableOptions) -> Result<Workload> {
        let mut files = Vec::new();
        let mut cases = Vec::new();
        for content in contents {
            let (path, bytes) = content?;
            let sha256 = sha256::of_bytes(&bytes);
            let before = cases.len();
            labelled::read(&path.to_string_lossy(), &bytes, table, &mut cases)
                .with_context(|| path.display().to_string())?;
            let jevbench_tier = tier_of(&sha256).map(String::from);
            if let Some(tier) = &jevbench_tier {
                // Whatever the user's copy is called.
                for case in cases[before..].iter_mut() {
                    case.set.clone_from(tier);
                }
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            files.push(File { name, sha256, jevbench_tier });
        }
        // No tier can be there twice: its ids would repeat.
        let is_jevbench = files.len() == TIERS.len() && files.iter().all(|file| file.jevbench_tier.is_some());
        Ok(Workload { kind: if is_jevbench { WorkloadKind::Jevbench } else { WorkloadKind::Items }, files, cases })
    }

    /// What a receipt says of them.
    pub(crate) fn describe(&self) -> Items {
        Items { kind: self.kind, files: self.files.clone(), count: self.cases.len() }
    }

    /// The lines that open a run: the model, and the items.
    pub(crate) fn heading(&self, server: &Server) -> String {
        let files = self.files.iter().map(|file| match &file.jevbench_tier {
            Some(tier) => format!("JevBench's {tier} tier"),
            None => visible(&file.name),
        });
        let source = match self.kind {
            WorkloadKind::Jevbench => "JevBench's public set".into(),
            WorkloadKind::Synthetic => "filler of JevBench's lengths".into(),
            WorkloadKind::Shapes => "only the shapes".into(),
            WorkloadKind::Items if self.files.is_empty() => "none were asked for".into(),
            WorkloadKind::Items => files.collect::<Vec<_>>().join(", "),
        };
        let Server { model, card, precision, .. } = server;
        let model = match server.info["url"].as_str().filter(|_| !server.is_hunch) {
            Some(url) => format!("{model} at {url}"),
            None => format!("{model} on {card} ({precision})"),
        };
        format!("model: {}\nitems: {}, {source}", visible(&model), self.cases.len())
    }

    pub fn first(&self, limit: Option<usize>) -> &[Case] {
        &self.cases[..self.cases.len().min(limit.unwrap_or(usize::MAX))]
    }
}
