//! Reads what Hugging Face's own tools keep on the disk. Nothing here writes.

use crate::{name, path_variable, user_cache_dir, variable};
use hunch_checkpoint::verify::hashes::{Digest, Expected};
use hunch_checkpoint::verify::snapshot::blob_digest;
use std::fs;
use std::path::{Path, PathBuf};

fn home() -> Option<PathBuf> {
    path_variable("HF_HOME").or_else(|| Some(user_cache_dir()?.join("huggingface")))
}

/// The cache that `hf download` and transformers fill.
pub fn default_root() -> Option<PathBuf> {
    path_variable("HF_HUB_CACHE")
        .or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(home()?.join("hub")))
}

/// `HF_TOKEN`, else what `hf auth login` saved.
pub fn token() -> Option<String> {
    let saved =
        || hunch_checkpoint::text::read(&path_variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    variable("HF_TOKEN").or_else(saved).map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// One repository's folder in a cache, whether or not it exists.
pub struct Repository(PathBuf);

impl Repository {
    pub fn new(root: &Path, repository: &str) -> Repository {
        Repository(root.join(format!("models--{}", repository.replace('/', "--"))))
    }

    pub fn commit(&self, revision: &str) -> Option<String> {
        read_commit(&self.0.join("refs").join(revision))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.0.join("snapshots").join(commit)
    }

    /// The files that may be this one, the likeliest first. Other revisions count: most of them change no weight.
    pub fn candidates(&self, name: &str, expected: &Expected) -> Vec<PathBuf> {
        let snapshots = fs::read_dir(self.0.join("snapshots")).into_iter().flatten().flatten();
        let may_match = |path: &PathBuf| match (blob_digest(path), &expected.digest) {
            (Some(Digest::Sha256(found)), Digest::Sha256(wanted)) => found == *wanted,
            _ => true,
        };
        let named = snapshots.map(|snapshot| snapshot.path().join(name)).filter(may_match);
        let mut found = Vec::new();
        for path in [self.0.join("blobs").join(expected.digest.hex())].into_iter().chain(named) {
            found.extend(path.canonicalize().ok().filter(|path| !found.contains(path)));
        }
        found
    }
}

pub fn read_commit(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|commit| name::is_commit(commit))
}
