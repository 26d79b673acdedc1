//! JevBench's public files: their pins, fetching them, and telling them by their hashes.
//!
//! JevBench is by Florian Standhartinger and contributors (github.com/fstandhartinger/jevbench, MIT licence).

use anyhow::{Context, Result, bail};
use hunch_checkpoint::sha256;
use std::path::Path;

/// The pinned commit, then InternLM's copy, which has the same items without their provenance.
const EDITIONS: [&str; 2] = [
    "https://raw.githubusercontent.com/fstandhartinger/jevbench/609a664e81f46e03731600bd7bd9f1b7a61257c5/datasets/public",
    "https://raw.githubusercontent.com/InternLM/Intern-Decision/63292c8b5e0f5d410a7159e0f1c14475b828839a/benchmarks/accuracy-v1/jevbench",
];

pub struct Tier {
    pub name: &'static str,
    /// The hash of the tier's file in each edition.
    pub sha256: [&'static str; 2],
}

/// The tiers, in the order that the harness sends them.
pub const TIERS: [Tier; 3] = [
    Tier {
        name: "easy",
        sha256: [
            "231df3c2c8e88a1a8c137ebe85de96ba70fabd330849098ac7b3c52c70b7172b",
            "3b8afa6e55e4decf1c8e116910443215690951dd51e15b7a6e4b813bc83c1eae",
        ],
    },
    Tier {
        name: "hard",
        sha256: [
            "89e9e6becb33ed88c1de7d42dcc87531b2fb64cfaef4e1986faf7c37b3f80ebb",
            "5ed49f0a43a468993747a22b007fe65fc1187ed433d3c3a95ff9b69a293a8e34",
        ],
    },
    Tier {
        name: "original",
        sha256: [
            "5c2414edb3006b8bfcb70fda433f0f9ca015759433849f8d3104328a1f7c4180",
            "157c355d5d07fba47d516acdb048607a5ee4ef14347bbf87cf67dac73d1a193e",
        ],
    },
];

/// The tier whose file has this hash.
pub fn tier_of(sha256: &str) -> Option<&'static str> {
    TIERS.iter().find(|tier| tier.sha256.contains(&sha256)).map(|tier| tier.name)
}

impl Tier {
    pub fn file_name(&self) -> String {
        format!("{}.jsonl", self.name)
    }

    /// The file's bytes, from `cache` if a sound copy is there.
    pub fn fetch(&self, cache: Option<&Path>, download: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let name = self.file_name();
        let held = cache.and_then(|dir| std::fs::read(dir.join(&name)).ok());
        if let Some(bytes) = held.filter(|bytes| self.sha256.contains(&sha256::of_bytes(bytes).as_str())) {
            return Ok(bytes);
        }
        let mut failures = String::new();
        for (edition, pinned) in EDITIONS.iter().zip(self.sha256) {
            let url = format!("{edition}/{name}");
            log::info!("fetching {url}");
            match download(&url).map(|bytes| (sha256::of_bytes(&bytes), bytes)) {
                Ok((found, bytes)) if found == pinned => {
                    if let Some(Err(error)) = cache.map(|dir| keep(dir, &name, &bytes)) {
                        log::warn!("{error:#}");
                    }
                    return Ok(bytes);
                }
                Ok((found, _)) => failures += &format!("{url} has the SHA-256 {found}, not {pinned}.\n"),
                Err(error) => failures += &format!("{url}: {error:#}.\n"),
            }
        }
        bail!("JevBench's {name} could not be fetched.\n{failures}Pass a copy with --items, or use --synthetic.")
    }
}

/// A copy cut short fails its hash at the next run and is fetched again.
fn keep(dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let written = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(dir.join(name), bytes));
    written.with_context(|| format!("{name} could not be kept in {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tier whose editions hold `a` and `b`.
    const TIER: Tier = Tier {
        name: "easy",
        sha256: [
            "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb",
            "3e23e8160039594a33894f6564e1b1348bbd7a0088d42c4acb73eeaed59c009d",
        ],
    };

    fn offline(_: &str) -> Result<Vec<u8>> {
        bail!("no network")
    }

    #[test]
    fn a_file_is_fetched_once_and_again_if_damaged() {
        let dir = tempfile::tempdir().unwrap();
        let cache = dir.path().join("jevbench");
        assert_eq!(TIER.fetch(Some(&cache), |_| Ok(b"a".into())).unwrap(), b"a");
        assert_eq!(TIER.fetch(Some(&cache), offline).unwrap(), b"a");
        std::fs::write(cache.join("easy.jsonl"), "").unwrap();
        assert!(TIER.fetch(Some(&cache), offline).is_err());
    }

    #[test]
    fn the_second_edition_stands_in_for_the_first() {
        let second_only = |url: &str| if url.contains("InternLM") { Ok(b"b".into()) } else { offline(url) };
        assert_eq!(TIER.fetch(None, second_only).unwrap(), b"b");
    }

    #[test]
    fn a_wrong_hash_is_never_used() {
        let error = TIER.fetch(None, |_| Ok(b"c".into())).unwrap_err().to_string();
        assert!(error.contains("/datasets/public/easy.jsonl has the SHA-256 2e7d2c03") && error.contains("--items"));
    }
}
