//! The models hunch knows by name, each pinned to a revision and, where they are published, to its files' hashes.

mod entries;
pub mod golden;

pub use entries::{D3_ULTRA_NVFP4, ENTRIES, STAND_IN};

use entries::D3_LITE;
use hunch_core::family::Temperatures;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The repository's own name, in lower case; for an older release, with its version; and with its owner where
    /// another's repository had the name first.
    pub name: &'static str,
    pub repository: &'static str,
    pub revision: &'static str,
    pub description: &'static str,
    /// The size of the tensors, for people to read. A download takes exact sizes from the hub.
    pub weight_bytes: u64,
    /// Whether it is no decision model. Its description then says how well it answers.
    pub is_demo: bool,
    /// The fit behind the model's published Brier score.
    pub temperatures: Option<Temperatures>,
    pub accuracy: Option<Accuracy>,
    pub files: Files,
}

/// Someone else's figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    pub figure: &'static str,
    /// What was measured, and by whom.
    pub source: &'static str,
}

/// The files of a model that are read, and so all that are downloaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    /// The files with their hashes, as `sha256sum` lists them.
    Hashed(&'static str),
    /// The names of files with no published hashes. They are checked against the hub's own at the pinned revision.
    Named(&'static [&'static str]),
}

/// What a GPU needs for d3-ultra-NVFP4: 16.8 GB of projections, and room for the arena at the default context.
/// The embedding stays in the map, and the vision tower and the LM head are not loaded.
const D3_ULTRA_NVFP4_GPU_BYTES: u64 = 22_000_000_000;

/// The entry with this name, or the newest of this repository, in any case.
pub fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name.eq_ignore_ascii_case(name) || entry.repository.eq_ignore_ascii_case(name))
}

/// The model to serve when none is named.
pub fn default_for(gpu_capacity_bytes: Option<u64>) -> &'static Entry {
    if gpu_capacity_bytes.is_some_and(|bytes| bytes >= D3_ULTRA_NVFP4_GPU_BYTES) { &D3_ULTRA_NVFP4 } else { &D3_LITE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_the_large_model_only_where_the_gpu_holds_it() {
        let default = |gibibytes: u64| default_for(Some(gibibytes << 30)).name;
        assert_eq!([default(110), default(79), default(31), default(23)], ["d3-ultra-nvfp4"; 4]);
        assert_eq!([default(16), default(0), default_for(None).name], ["d3-lite"; 3]);
    }

    #[test]
    fn a_name_is_its_repository_in_lower_case() {
        for entry in &ENTRIES {
            let name = entry.name.trim_end_matches("-v1.2.1");
            let repository = entry.repository.split_once('/').unwrap().1.to_lowercase();
            assert_eq!(repository, name.trim_end_matches("-vllm-sr"));
            assert_eq!(find(&entry.repository.to_uppercase()).unwrap().name, name);
            assert_eq!(find(entry.name), Some(entry));
            assert_eq!(entry.revision.len(), 40);
        }
    }
}
