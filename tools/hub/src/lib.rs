//! From a model's name to a folder on this machine: the caches, and downloads from the hub.
//!
//! Internal to hunch. It says what it is doing through the `log` crate.

mod cache;
mod download;
mod hf_cache;
mod hub;
mod in_use;
mod inventory;
mod name;
mod network;
mod offer;
mod progress;
mod removal;

pub use cache::Mode;
pub use indicatif::DecimalBytes;
pub use inventory::{Download, Item, Kind, inventory};
pub use network::download;
pub use removal::Removed;

use anyhow::{Context, Result, anyhow};
use cache::Cache;
use hunch_checkpoint::catalogue::{Entry, Files};
use hunch_checkpoint::verify::{Source, pinned_hashes};
use name::Name;
use std::path::{Path, PathBuf};

/// Where models are kept, and what may be downloaded.
#[derive(Clone, Copy)]
pub struct Store<'a> {
    /// The folder that the user named. With none, it is [`default_root`].
    pub cache_dir: Option<&'a Path>,
    pub mode: Mode,
    /// Whether a decision model of no known family is downloaded too, as it is when the user names a family.
    pub takes_any_prompt: bool,
}

/// A model on this machine, which is yet to be verified.
pub struct Found {
    pub source: Source,
    /// The name under which these very files can be downloaded again. None for a folder of the user's own.
    pub fetch_as: Option<String>,
}

impl Store<'_> {
    /// Finds a folder, a name of the catalogue or a hub repository.
    pub fn find(self, model: &Path) -> Result<Found> {
        match Name::of(model)? {
            Name::Folder(dir) => Ok(Found { source: Source::of_folder(&dir)?, fetch_as: None }),
            Name::Pinned(entry) => self.find_entry(entry).map_err(explain_refusal),
            Name::Hub { repository, revision } => {
                let found = Cache::new(self.cache_dir, &repository, self.mode)
                    .taking_any_prompt(self.takes_any_prompt)
                    .unpinned(&revision);
                let failed = || format!("cannot get {repository} (there is no folder of that name)");
                let (dir, commit) = found.with_context(failed).map_err(explain_refusal)?;
                let fetch_as = Some(format!("{repository}@{commit}"));
                Ok(Found { source: Source::named(&name::served_as(&repository), dir, Some(commit)), fetch_as })
            }
        }
    }

    /// Finds a model of the catalogue. Ask [`is_refusal`] about an error.
    pub fn find_entry(self, entry: &'static Entry) -> Result<Found> {
        let cache = Cache::new(self.cache_dir, entry.repository, self.mode);
        let dir = match entry.files {
            Files::Hashed(sums) => cache.pinned(entry.revision, pinned_hashes(sums)),
            Files::Named(names) => cache.needing(names).unpinned(entry.revision).map(|(dir, _)| dir),
        };
        let dir = dir.with_context(|| format!("cannot get {}", entry.repository))?;
        let source = Source { name: entry.name.into(), dir, revision: Some(entry.revision.into()), entry: Some(entry) };
        Ok(Found { source, fetch_as: Some(entry.name.into()) })
    }
}

/// Whether `model` is a folder or is pinned by the catalogue, so that the hub has nothing new to say of it.
pub fn is_fixed(model: &Path) -> bool {
    matches!(Name::of(model), Ok(Name::Folder(_) | Name::Pinned(_)))
}

/// Whether the hub answered, and its answer was no.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<hub::Refused>()
}

/// Adds the remedy to a refusal by the hub, and leaves any other error as it is.
pub fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    if !is_refusal(&error) {
        return error;
    }
    let token =
        if hub::withholds_token() { "HF_HUB_DISABLE_IMPLICIT_TOKEN, which withholds HF_TOKEN" } else { "HF_TOKEN" };
    anyhow!(
        "{error:#}.\nCheck the name, HF_ENDPOINT and, for a private or gated model, {token}; or give --model a folder."
    )
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A leading `~` is expanded, as Hugging Face's tools do: service files and Dockerfiles pass it on as it is.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(Path::new(&std::env::var_os("HOME")?).join(rest)),
        Err(_) => Some(path),
    }
}

/// The folder for downloads when `--cache-dir` names none. None where the user has no home.
pub fn default_root() -> Option<PathBuf> {
    Some(user_cache_dir()?.join("hunch"))
}

fn user_cache_dir() -> Option<PathBuf> {
    path_variable("XDG_CACHE_HOME").or_else(|| Some(path_variable("HOME")?.join(".cache")))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
