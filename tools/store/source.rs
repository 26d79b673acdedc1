//! A model's folder on this machine, and its verification.

use super::check::{self, Fault};
use super::folder::{self, Against};
use super::hashes::SUMS;
use crate::catalogue::{Entry, Files};
use anyhow::{Result, bail};
use hunch_checkpoint::sha256;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Debug)]
pub struct Source {
    /// The name to serve it under: the catalogue's, else the repository's own in lower case, else the folder's.
    pub name: String,
    pub dir: PathBuf,
    /// The hub's commit, where that is known.
    pub revision: Option<String>,
    /// Also set for a folder that is a copy of a catalogued model.
    pub entry: Option<&'static Entry>,
    /// The command that replaces damaged files. None for a folder of the user's own.
    pub(super) repair_command: Option<String>,
    pub(super) skips_check: bool,
}

#[derive(Clone, Debug)]
pub struct Verified {
    pub against: Against,
    /// The SHA-256 of each file that is read, by name. Empty with `--verify none`.
    pub files: BTreeMap<String, String>,
}

impl Source {
    /// Hashes the files, several at once. The error names every one that is wrong, short or missing.
    ///
    /// A damaged file usually breaks the loader too. This error is then the one to show: it has the remedy.
    pub fn verify(&self) -> Result<Verified> {
        if self.skips_check {
            return Ok(Verified { against: Against::Nothing, files: BTreeMap::new() });
        }
        let (against, expected) = match self.entry.map(|entry| entry.files) {
            Some(Files::Hashed(sums)) => (Against::Catalogue, folder::pinned_hashes(sums)),
            Some(Files::Named(_)) | None => folder::own_hashes(&self.dir)?,
        };
        let mut unlisted = folder::model_files(&self.dir)?;
        unlisted.retain(|name| !expected.contains_key(name));
        let mut names: Vec<_> = expected.keys().chain(&unlisted).collect();
        if !names.iter().any(|name| name.ends_with(".safetensors")) {
            bail!("{} holds no model: it has no weights in safetensors", self.dir.display());
        }
        // With fewer cores than files, the largest must not start last.
        let bytes = |name: &String| self.dir.join(name).metadata().map_or(0, |file| file.len());
        names.sort_by_cached_key(|name| std::cmp::Reverse(bytes(name)));
        let results = check::in_parallel(&names, check::hashing_threads(), |&name| match expected.get(name) {
            Some(expected) => check::file(&self.dir.join(name), expected),
            None => Ok(sha256::of_file(&self.dir.join(name))?),
        });

        let (mut files, mut faults) = (BTreeMap::new(), String::new());
        for (name, result) in BTreeMap::from_iter(names.into_iter().zip(results)) {
            match result {
                Ok(sha256) => drop(files.insert(name.clone(), sha256)),
                Err(Fault(fault)) => faults += &format!("{name} {fault}.\n"),
            }
        }
        let dir = self.dir.display();
        if !faults.is_empty() {
            bail!("{faults}The folder is {dir}, checked against {}.\n{}", origin(against), self.remedy());
        }
        if against == Against::Nothing {
            let programs = if unlisted.iter().any(|name| name.ends_with(".py")) { " *.py" } else { "" };
            eprintln!(
                "warning: {dir} comes with no hashes, so it is not verified. `sha256sum *.json *.safetensors{programs} > {SUMS}` there records them."
            );
        } else if !unlisted.is_empty() {
            eprintln!("warning: not verified, for want of a hash in {}: {}", origin(against), unlisted.join(", "));
        }
        Ok(Verified { against, files })
    }

    /// Whether the files came from the hub, and so can be fetched again.
    pub fn is_repairable(&self) -> bool {
        self.repair_command.is_some()
    }

    fn remedy(&self) -> String {
        match (&self.repair_command, self.entry) {
            (Some(command), _) => format!("Run `{command}` to replace what is damaged."),
            (None, Some(entry)) => format!(
                "Its config is that of {}. Copy these files again, or use --model {0} to download it. If you changed \
                 them on purpose, list the folder's files in a {SUMS}.",
                entry.name
            ),
            (None, None) => "Copy or download these files again. If you changed them on purpose, update their hashes \
                             or use --verify none."
                .into(),
        }
    }
}

/// For a sentence.
pub fn origin(against: Against) -> String {
    match against {
        Against::Catalogue => "the catalogue".into(),
        Against::Hub => "the hub's list".into(),
        Against::Sums | Against::Manifest => format!("its {against}"),
        Against::Nothing => "nothing".into(),
    }
}
