//! Finds what a folder's files should hash to.

use super::hashes::{self, Hashes, MANIFEST, SUMS};
use super::{check, snapshot};
use crate::catalogue::{Entry, Files};
use crate::text;
use anyhow::{Context, Result, ensure};
use hunch_core::family::FamilyName;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

/// The hub's list of a downloaded folder's files.
pub const HUB_LISTING: &str = ".hub-listing.json";

/// Where the expected hashes came from, the most trusted first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Against {
    Catalogue,
    Sums,
    Hub,
    Manifest,
    /// The folder has no hashes, or the check was skipped.
    Nothing,
}

impl Against {
    /// The source of the hashes, worded for a sentence.
    pub fn origin(self) -> String {
        match self {
            Against::Catalogue => "the catalogue".into(),
            Against::Hub => "the hub's list".into(),
            Against::Sums | Against::Manifest => format!("its {self}"),
            Against::Nothing => "nothing".into(),
        }
    }
}

/// A folder's own list of hashes cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}.", path.display())]
pub struct UnusableList {
    path: PathBuf,
    cause: String,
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

/// The shards that the index names, if there is one that can be read. What is wrong with an index is for its hash, or
/// the loader, to say.
fn indexed_shards(dir: &Path) -> Option<BTreeSet<String>> {
    let index: serde_json::Value =
        serde_json::from_str(&text::read(&dir.join("model.safetensors.index.json")).ok()?).ok()?;
    Some(index["weight_map"].as_object()?.values().filter_map(|shard| shard.as_str().map(String::from)).collect())
}

/// The hashes that the folder itself carries.
///
/// A `SHA256SUMS` of the user's comes first. The hub's hashes come next, before any list that came with the
/// repository, since its makers may have changed a file and left their list behind.
pub fn own_hashes(dir: &Path) -> Result<(Against, Hashes)> {
    let names = model_files(dir)?;
    let mut hub = match read_list(dir, HUB_LISTING, hashes::parse_listing)? {
        Some(listing) => listing,
        None => snapshot::recorded_hashes(dir, &[&names[..], &[SUMS.into()]].concat()),
    };
    let sums_came_along = hub.get(SUMS).is_some_and(|expected| check::file(&dir.join(SUMS), expected).is_ok());
    hub.retain(|name, _| hashes::is_model_file(name));
    let sums_come_first = dir.join(SUMS).exists() && !sums_came_along;
    if hub.is_empty() || sums_come_first {
        return listed_hashes(dir);
    }
    if names.iter().any(|name| !hub.contains_key(name)) {
        let (_, mut listed) = listed_hashes(dir)?;
        listed.retain(|name, _| names.contains(name) && !hub.contains_key(name));
        hub.extend(listed);
    }
    Ok((Against::Hub, hub))
}

fn listed_hashes(dir: &Path) -> Result<(Against, Hashes)> {
    if let Some(sums) = read_list(dir, SUMS, hashes::parse_sums)? {
        return Ok((Against::Sums, sums));
    }
    let manifest = read_list(dir, MANIFEST, hashes::parse_manifest)?;
    Ok(manifest.map_or((Against::Nothing, Hashes::new()), |manifest| (Against::Manifest, manifest)))
}

/// The hashes in one of the folder's lists, if it has that file.
fn read_list(dir: &Path, name: &str, parse: fn(&str) -> Result<Hashes>) -> Result<Option<Hashes>> {
    let path = dir.join(name);
    let text = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| text::decode(&bytes)),
    };
    let read = text.and_then(|text| parse(&text)).and_then(|hashes| {
        ensure!(!hashes.is_empty(), "it lists none of the model's files by their names in this folder");
        Ok(Some(hashes))
    });
    read.map_err(|error| UnusableList { path, cause: format!("{error:#}") }.into())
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
        let mut heads = FamilyName::ALL.into_iter().filter_map(|family| family.facts().head_file);
        let telling = heads.find(|head| pinned.contains_key(*head)).unwrap_or("tokenizer.json");
        !lists_another_model(&own, &pinned) && matches("config.json") && matches(telling)
    })
}

/// Whether a file has another hash, or the weights are in files of other names.
fn lists_another_model(own: &Hashes, pinned: &Hashes) -> bool {
    let has_more_weights = |one: &Hashes, other: &Hashes| {
        one.keys().any(|name| name.ends_with(".safetensors") && !other.contains_key(name))
    };
    hashes::contradiction(pinned, own).is_some() || (has_more_weights(own, pinned) && has_more_weights(pinned, own))
}

#[test]
fn a_copy_is_recognized_even_when_damaged_and_a_fine_tune_is_not() {
    let line = |name: &str, content: &str| format!("{}  {name}\n", crate::sha256::of_bytes(content.as_bytes()));
    let entries = ["first", "second"].map(|name| {
        let sums = [line("config.json", "{}"), line("readout.safetensors", name), line("model.safetensors", name)];
        Entry { name, files: Files::Hashed(sums.concat().leak()), ..crate::catalogue::STAND_IN }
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
    assert_eq!(after_writing(SUMS, &line("model-00001-of-00002.safetensors", "other")), None);
    assert_eq!(after_writing(SUMS, &line("model.safetensors", "second")), Some("second"));
    assert_eq!(after_writing("config.json", "{ }"), None);
}
