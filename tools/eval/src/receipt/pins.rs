//! Tells a catalogued model by the hashes that a server gives for its files.

use hunch_checkpoint::catalogue::{ENTRIES, Entry, Files};
use hunch_checkpoint::verify::pinned_hashes;
use serde_json::Value;

/// The entry's files, each with its SHA-256, if the catalogue has those.
pub fn of(entry: &Entry) -> Vec<(String, String)> {
    let Files::Hashed(sums) = entry.files else { return Vec::new() };
    pinned_hashes(sums).into_iter().map(|(name, file)| (name, file.digest.hex().into())).collect()
}

/// The entry's files that `server`, which is `/v1/info`, lacks or has with another hash.
pub fn differing(entry: &Entry, server: &Value) -> Vec<String> {
    of(entry).into_iter().filter(|(name, sha256)| server["sha256"][name] != *sha256).map(|(name, _)| name).collect()
}

/// The entry whose every file the server has. A name proves nothing: any folder can take it.
pub fn identify(server: &Value) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| !of(entry).is_empty() && differing(entry, server).is_empty())
}

pub fn has_hashes(server: &Value) -> bool {
    server["sha256"].as_object().is_some_and(|files| !files.is_empty())
}
