//! From `--model` to a folder of verified files: the choice of a default, the caches, downloads and hashes.

mod cache;
mod check;
mod download;
mod folder;
mod hashes;
mod hf_cache;
mod hub;
mod name;
mod network;
mod progress;
mod source;

pub use cache::Mode;
pub use folder::Against;
pub use network::agent;
pub use source::{Source, Verified, origin};

use crate::catalogue::{self, Entry, Files};
use anyhow::{Context, Result, anyhow};
use cache::Cache;
use name::Name;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args, Clone, Debug)]
pub struct ModelArgs {
    /// A name from `hunch models`, a hub repository (OWNER/NAME[@REVISION]) or a folder
    /// [default: d3-ultra-nvfp4 if the GPU holds it, else d3-lite]
    #[arg(long, env = "HUNCH_MODEL")]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheArgs,
    /// How the model's files are checked before use
    #[arg(long, env = "HUNCH_VERIFY", value_enum, default_value = "sha256")]
    pub verify: Verify,
}

#[derive(clap::Args, Clone, Debug)]
pub struct CacheArgs {
    /// Where downloaded models are kept [default: ~/.cache/hunch]
    #[arg(long, env = "HUNCH_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl CacheArgs {
    /// None where the user has no home and named no folder.
    pub fn root(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(default_root)
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Sha256,
    None,
}

/// The model, if it is named and finding it takes neither a device nor the network.
pub fn at_hand(args: &ModelArgs) -> Option<Source> {
    let name = Name::of(args.model.as_ref()?).ok().filter(|name| !matches!(name, Name::Hub { .. }))?;
    args.named(name, Mode::Look).ok()
}

/// Where a catalogued model is, if all of its files are on this machine.
pub fn locate(args: &CacheArgs, entry: &Entry) -> Option<PathBuf> {
    find(args, entry, Mode::Look).ok()
}

fn find(args: &CacheArgs, entry: &Entry, mode: Mode) -> Result<PathBuf> {
    let cache = Cache::new(args.cache_dir.as_deref(), entry.repository, mode);
    match entry.files {
        Files::Hashed(sums) => cache.pinned(entry.revision, &folder::pinned_hashes(sums)),
        Files::Named(names) => Ok(cache.needing(names).unpinned(entry.revision)?.0),
    }
}

impl ModelArgs {
    /// Finds the model, and downloads what `mode` says. Call `verify` on the result before trusting it.
    pub fn obtain(&self, gpu_capacity_bytes: Option<u64>, mode: Mode) -> Result<Source> {
        if let Some(model) = &self.model {
            return self.named(Name::of(model)?, mode);
        }
        let default = catalogue::default_for(gpu_capacity_bytes);
        match gpu_capacity_bytes {
            Some(bytes) => {
                eprintln!("no model named: taking {} for a GPU with {} GB", default.name, bytes / 1_000_000_000)
            }
            None => eprintln!("no model named: taking {} for the CPU", default.name),
        }
        match self.pinned(default, mode) {
            Err(error) if error.is::<hub::Refused>() && gpu_capacity_bytes.is_none() && !machine_has_gpu() => {
                eprintln!(
                    "warning: {error:#}.\nwarning: taking {} instead. It is a demo of the plumbing and not a decision \
                     model: its answers are no better than chance, and its responses carry x_demo.",
                    catalogue::DEMO.name
                );
                self.named(Name::Pinned(&catalogue::DEMO), mode)
            }
            result => result.map_err(explain_refusal),
        }
    }

    fn named(&self, name: Name, mode: Mode) -> Result<Source> {
        match name {
            Name::Folder(dir) => {
                let whole = dir.canonicalize().with_context(|| format!("cannot open the folder {}", dir.display()))?;
                let name = whole.file_name().unwrap_or("model".as_ref()).to_string_lossy();
                Ok(self.source(&name, folder::recognize(&dir, &catalogue::ENTRIES), dir, None, None))
            }
            Name::Pinned(entry) => self.pinned(entry, mode).map_err(explain_refusal),
            Name::Hub { repository, revision } => {
                let found = Cache::new(self.cache.cache_dir.as_deref(), &repository, mode).unpinned(&revision);
                let failed = || format!("cannot get {repository} (there is no folder of that name)");
                let (dir, commit) = found.with_context(failed).map_err(explain_refusal)?;
                let name = repository.rsplit('/').next().unwrap_or_default().to_lowercase();
                let fetch_as = format!("{repository}@{commit}");
                Ok(self.source(&name, folder::recognize(&dir, &catalogue::ENTRIES), dir, Some(commit), Some(&fetch_as)))
            }
        }
    }

    fn pinned(&self, entry: &'static Entry, mode: Mode) -> Result<Source> {
        let dir = find(&self.cache, entry, mode).with_context(|| format!("cannot get {}", entry.repository))?;
        Ok(self.source(entry.name, Some(entry), dir, Some(entry.revision.into()), Some(entry.name)))
    }

    fn source(
        &self,
        name: &str,
        entry: Option<&'static Entry>,
        dir: PathBuf,
        revision: Option<String>,
        fetch_as: Option<&str>,
    ) -> Source {
        let cache_flag = self.cache.cache_dir.as_ref().map(|dir| format!(" --cache-dir {}", quoted(dir)));
        // As it was called: after ./start.sh the binary is not on the PATH.
        let program = quoted(Path::new(&std::env::args_os().next().unwrap_or("hunch".into())));
        Source {
            name: entry.map_or(name, |entry| entry.name).into(),
            dir,
            revision,
            entry,
            repair_command: fetch_as
                .map(|model| format!("{program} fetch --model {model}{}", cache_flag.unwrap_or_default())),
            skips_check: self.verify == Verify::None,
        }
    }
}

fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<hub::Refused>() {
        return error;
    }
    anyhow!(
        "{error:#}.\nCheck the name, HF_ENDPOINT and, for a private or gated model, HF_TOKEN; or give --model a folder."
    )
}

/// Whether there is a card, even one that `--device cpu` or a build without kernels leaves unused.
fn machine_has_gpu() -> bool {
    Command::new("nvidia-smi").arg("-L").output().is_ok_and(|listed| listed.stdout.starts_with(b"GPU "))
}

/// As a shell would need it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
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
