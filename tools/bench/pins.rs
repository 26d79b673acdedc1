//! Tells a catalogued model by the hashes that a server gives for its files.

use crate::catalogue::{ENTRIES, Entry, Files};
use serde_json::Value;

/// Each file's name and SHA-256. Empty if the catalogue has none.
pub fn of(entry: &Entry) -> Vec<(&'static str, &'static str)> {
    let Files::Hashed(sums) = entry.files else { return Vec::new() };
    sums.lines().filter_map(|line| line.split_once("  ")).map(|(sha256, name)| (name, sha256)).collect()
}

/// The entry's files that `server`, which is `/v1/info`, lacks or has with another hash.
pub fn differing(entry: &Entry, server: &Value) -> Vec<&'static str> {
    of(entry).into_iter().filter(|(name, sha256)| server["sha256"][name] != *sha256).map(|(name, _)| name).collect()
}

/// The entry whose every file the server has. A name proves nothing: any folder can take it.
pub fn identify(server: &Value) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| !of(entry).is_empty() && differing(entry, server).is_empty())
}

pub fn has_hashes(server: &Value) -> bool {
    server["sha256"].as_object().is_some_and(|files| !files.is_empty())
}
