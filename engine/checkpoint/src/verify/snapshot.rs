//! The hashes that Hugging Face's own tools leave beside the files that they download.

use super::hashes::{Digest, Expected, Hashes};
use std::fs;
use std::path::Path;

/// A snapshot's files are links to blobs that are named by the hub's hash.
pub fn blob_digest(path: &Path) -> Option<Digest> {
    let blob = fs::read_link(path).ok().filter(|blob| blob.parent().is_some_and(|dir| dir.ends_with("blobs")))?;
    Digest::of_etag(blob.file_name()?.to_str()?)
}

/// The hashes that the hub gave for these files, if `dir` is a snapshot or was filled by `hf download --local-dir`.
pub fn recorded_hashes(dir: &Path, names: &[String]) -> Hashes {
    // Three lines: the commit, the hash and the time.
    let noted = |name: &str| {
        let note = fs::read_to_string(dir.join(format!(".cache/huggingface/download/{name}.metadata"))).ok()?;
        Digest::of_etag(note.lines().nth(1)?.trim())
    };
    let expected = |name: &String| {
        let digest = blob_digest(&dir.join(name)).or_else(|| noted(name))?;
        Some((name.clone(), Expected { digest, bytes: None }))
    };
    names.iter().filter_map(expected).collect()
}
