//! Finds what a folder's files should hash to.

use super::hashes::{self, Hashes, MANIFEST, SUMS};
use super::{check, hf_cache};
use crate::catalogue::{Entry, Files};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, fs, io};

/// The hub's list of a downloaded folder's files.
pub const HUB_LISTING: &str = ".hub-listing.json";
const HEADS: [&str; 3] = ["readout.safetensors", "joint_head.safetensors", "clef_head.safetensors"];

/// Where the expected hashes came from, the most trusted first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Against {
    Catalogue,
    Sums,
    Manifest,
    Hub,
    /// The folder has no hashes, or `--verify none` was given.
    Nothing,
}

impl fmt::Display for Against {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Against::Catalogue => "catalogue",
            Against::Sums => SUMS,
            Against::Manifest => MANIFEST,
            Against::Hub => "hub",
            Against::Nothing => "none",
        })
    }
}

/// The names of the files in `dir` that hunch reads, and of the shards that its index calls for, sorted.
pub fn model_files(dir: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<_> = names.with_context(|| format!("cannot read the folder {}", dir.display()))?;
    let names = names.into_iter().filter_map(|name| name.into_string().ok());
    let names: BTreeSet<_> = names.chain(indexed_shards(dir).into_iter().flatten()).collect();
    Ok(names.into_iter().filter(|name| hashes::is_model_file(name)).collect())
}

/// None without an index that can be read. What is wrong with one is for its hash, or the loader, to say.
fn indexed_shards(dir: &Path) -> Option<BTreeSet<String>> {
    let index: serde_json::Value =
        serde_json::from_slice(&fs::read(dir.join("model.safetensors.index.json")).ok()?).ok()?;
    Some(index["weight_map"].as_object()?.values().filter_map(|shard| shard.as_str().map(String::from)).collect())
}

/// The hashes that the folder itself carries.
pub fn own_hashes(dir: &Path) -> Result<(Against, Hashes)> {
    type Parser = fn(&str) -> Result<Hashes>;
    let lists: [(_, _, Parser); 3] = [
        (Against::Sums, SUMS, hashes::parse_sums),
        (Against::Manifest, MANIFEST, hashes::parse_manifest),
        (Against::Hub, HUB_LISTING, hashes::parse_listing),
    ];
    for (against, name, parse) in lists {
        let path = dir.join(name);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            text => text.map_err(anyhow::Error::from),
        };
        let read = text.and_then(|text| parse(text.trim_start_matches('\u{feff}'))).and_then(|hashes| {
            ensure!(!hashes.is_empty(), "it lists none of the model's files by their names in this folder");
            Ok(hashes)
        });
        let remedy = "Mend it, or skip the check with --verify none.";
        let hashes = read.map_err(|error| anyhow::anyhow!("cannot use {}: {error:#}.\n{remedy}", path.display()))?;
        return Ok((against, hashes));
    }
    let recorded = hf_cache::recorded_hashes(dir, &model_files(dir)?);
    Ok((if recorded.is_empty() { Against::Nothing } else { Against::Hub }, recorded))
}

pub fn pinned_hashes(sums: &str) -> Hashes {
    hashes::parse_sums(sums).expect("a test parses every entry's list")
}

/// The catalogue entry that this folder is a copy of, so that a copy gets the same checks and temperatures.
///
/// Two small files tell: the config, and the head or, for a model with none, the tokenizer. A fine-tune may share
/// both, so a folder whose own hashes say that it is another model is taken at its word.
pub fn recognize<'a>(dir: &Path, entries: &'a [Entry]) -> Option<&'a Entry> {
    let own = own_hashes(dir).map(|(_, hashes)| hashes).unwrap_or_default();
    entries.iter().find(|entry| {
        let Files::Hashed(sums) = entry.files else { return false };
        let pinned = pinned_hashes(sums);
        let matches = |name: &str| check::file(&dir.join(name), &pinned[name]).is_ok();
        let telling = HEADS.into_iter().find(|head| pinned.contains_key(*head)).unwrap_or("tokenizer.json");
        hashes::contradiction(&pinned, &own).is_none() && matches("config.json") && matches(telling)
    })
}

#[test]
fn a_copy_is_recognized_even_when_damaged_and_a_fine_tune_is_not() {
    let line =
        |name: &str, content: &str| format!("{}  {name}\n", hunch_checkpoint::sha256::of_bytes(content.as_bytes()));
    let entries = ["first", "second"].map(|name| {
        let sums = [line("config.json", "{}"), line("readout.safetensors", name), line("model.safetensors", name)];
        Entry { name, files: Files::Hashed(sums.concat().leak()), ..crate::catalogue::DEMO }
    });
    let dir = tempfile::tempdir().unwrap();
    let after_writing = |name: &str, content: &str| {
        fs::write(dir.path().join(name), content).unwrap();
        recognize(dir.path(), &entries).map(|entry| entry.name)
    };
    assert_eq!(after_writing("config.json", "{}"), None);
    assert_eq!(after_writing("readout.safetensors", "second"), Some("second"));
    assert_eq!(after_writing("model.safetensors", "other"), Some("second"));
    assert_eq!(after_writing(SUMS, &line("model.safetensors", "other")), None);
    assert_eq!(after_writing(SUMS, &line("model.safetensors", "second")), Some("second"));
    assert_eq!(after_writing("config.json", "{ }"), None);
}
