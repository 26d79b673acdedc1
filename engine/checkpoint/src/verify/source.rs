//! A model's folder on this machine, and its verification.

use super::check::{self, Fault};
use super::folder::{self, Against};
use super::hashes::{MANIFEST, SUMS};
use super::states::States;
use crate::catalogue::{D3_ULTRA_NVFP4, ENTRIES, Entry, Files};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A folder, and what is known of the model in it.
#[derive(Clone, Debug)]
pub struct Source {
    /// The name to serve it under: the catalogue's, else the repository's in lower case, else the folder's.
    pub name: String,
    pub dir: PathBuf,
    /// The hub's commit, where that is known.
    pub revision: Option<String>,
    /// The catalogue's entry, which a copy of a catalogued model has too.
    pub entry: Option<&'static Entry>,
}

/// What a folder's files were found to be.
#[derive(Clone, Debug)]
pub struct Verified {
    pub against: Against,
    /// The SHA-256 of each file that is read, by name. Empty if the check was skipped.
    pub files: BTreeMap<String, String>,
    /// Names the files that had no hash to be checked against, if there were any.
    pub warning: Option<String>,
}

impl Verified {
    /// The result of not checking at all.
    pub fn skipped() -> Verified {
        Verified { against: Against::Nothing, files: BTreeMap::new(), warning: None }
    }
}

/// Some of a folder's files are wrong, short or missing.
#[derive(Debug, thiserror::Error)]
#[error("{faults}The folder is {}, checked against {}.", dir.display(), against.origin())]
pub struct Damaged {
    /// A line for each file.
    faults: String,
    dir: PathBuf,
    against: Against,
}

impl Source {
    /// A folder of the user's own, named after itself unless it is a copy of a catalogued model.
    pub fn of_folder(dir: &Path) -> Result<Source> {
        let whole = dir.canonicalize().with_context(|| format!("cannot open the folder {}", dir.display()))?;
        let name = whole.file_name().unwrap_or("model".as_ref()).to_string_lossy();
        // d3's makers, whose packages have a manifest, publish other weights under the name of Enntity's repository.
        let is_namesake = name.eq_ignore_ascii_case(D3_ULTRA_NVFP4.name) && dir.join(MANIFEST).exists();
        let name = if is_namesake { format!("vllm-sr/{}", D3_ULTRA_NVFP4.name).into() } else { name };
        Ok(Source::named(&name, dir.into(), None))
    }

    /// A folder that goes by `name` unless it is a copy of a catalogued model.
    pub fn named(name: &str, dir: PathBuf, revision: Option<String>) -> Source {
        let entry = folder::recognize(&dir, &ENTRIES);
        Source { name: entry.map_or(name, |entry| entry.name).into(), dir, revision, entry }
    }

    /// Hashes the files, several at once. Under `cache_root` it keeps what makes the next check faster.
    ///
    /// A damaged file usually breaks the loader too. [`Damaged`] is then the error to show: it names the cause.
    pub fn verify(&self, cache_root: Option<&Path>) -> Result<Verified> {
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
        let states = States::new(cache_root)?;
        let results = check::in_parallel(&names, check::hashing_threads(), |&name| match expected.get(name) {
            Some(expected) => {
                check::file_hashed_by(&self.dir.join(name), expected, |path| states.sha256(path, Some(expected)))
            }
            None => Ok(states.sha256(&self.dir.join(name), None)?),
        });

        let mut files = BTreeMap::new();
        let mut faults = String::new();
        for (name, result) in BTreeMap::from_iter(names.into_iter().zip(results)) {
            match result {
                Ok(sha256) => drop(files.insert(name.clone(), sha256)),
                Err(Fault(fault)) => faults += &format!("{name} {fault}.\n"),
            }
        }
        if !faults.is_empty() {
            bail!(Damaged { faults, dir: self.dir.clone(), against });
        }
        Ok(Verified { against, files, warning: self.warning(against, &unlisted) })
    }

    fn warning(&self, against: Against, unlisted: &[String]) -> Option<String> {
        if against == Against::Nothing {
            let programs = if unlisted.iter().any(|name| name.ends_with(".py")) { " *.py" } else { "" };
            let command = format!("sha256sum *.json *.safetensors{programs} > {SUMS}");
            let dir = self.dir.display();
            return Some(format!("{dir} comes with no hashes, so it is not verified. `{command}` there records them."));
        }
        if unlisted.is_empty() {
            return None;
        }
        Some(format!("not verified, for want of a hash in {}: {}", against.origin(), unlisted.join(", ")))
    }
}
