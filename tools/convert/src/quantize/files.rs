//! The source's files that are copied as they are: its tokenizer, its family's settings and head, its licence.

use super::declaration;
use anyhow::{Context, Result};
use hunch_checkpoint::Stored;
use hunch_checkpoint::writer::{INDEX, SUMS};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io, path::Path};

pub const HEADS: [&str; 3] = ["readout.safetensors", "joint_head.safetensors", "clef_head.safetensors"];
/// The files that describe the source's weights. They are written anew or replaced by [`SUMS`].
const REPLACED: [&str; 6] =
    ["config.json", declaration::FILE, INDEX, SUMS, "MODEL_MANIFEST.json", "release-manifest.json"];
/// Other copies of the weights, which would not be converted.
const WEIGHTS: [&str; 9] = [".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".h5", ".msgpack", ".index.json"];
/// More than any tokenizer takes.
const MOST_BYTES: u64 = 256 << 20;

/// The files to copy, by name. What is left behind is warned of, but for hidden files.
pub fn carried(dir: &Path, stored: &BTreeMap<String, Stored>) -> Result<Vec<(String, Vec<u8>)>> {
    let shards: BTreeSet<&str> = stored.values().map(|tensor| &*tensor.file).collect();
    let names = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: io::Result<BTreeSet<_>> = names;
    let mut carried = Vec::new();
    let mut left = Vec::new();
    for name in names.with_context(|| format!("cannot read the folder {}", dir.display()))? {
        let path = dir.join(&name);
        let text = name.to_string_lossy().into_owned();
        if text.starts_with('.') || REPLACED.contains(&&*text) || shards.contains(&*text) {
            continue;
        }
        // `sha256sum` would need the others escaped.
        let is_plain = name.to_str().is_some_and(|name| !name.contains(['\\', '\n', '\r']));
        let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MOST_BYTES);
        if HEADS.contains(&&*text) || is_plain && is_small && !WEIGHTS.iter().any(|end| text.ends_with(end)) {
            carried.push((text, fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?));
        } else {
            left.push(text);
        }
    }
    if !left.is_empty() {
        log::info!("not copied, since hunch does not read them: {left:?}");
    }
    Ok(carried)
}

pub fn read_json(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(serde_json::from_str(&hunch_checkpoint::text::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
