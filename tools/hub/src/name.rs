//! What `--model` names: a folder, a catalogue entry or a hub repository.

use anyhow::{Result, bail, ensure};
use hunch_checkpoint::catalogue::{self, Entry};
use hunch_checkpoint::verify::hashes::{is_hex, is_plain_path};
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub enum Name {
    Folder(PathBuf),
    Pinned(&'static Entry),
    /// `revision` is a branch, a tag or a commit.
    Hub {
        repository: String,
        revision: String,
    },
}

impl Name {
    /// A folder that exists comes first, as it does in transformers.
    pub fn of(model: &Path) -> Result<Name> {
        match model.metadata() {
            Ok(found) if found.is_dir() => Ok(Name::Folder(model.into())),
            Ok(_) => bail!("{} is a file. --model takes the folder that holds config.json.", model.display()),
            Err(error) if model.is_absolute() || model.starts_with(".") || model.starts_with("..") => {
                bail!("cannot open the folder {}: {error}", model.display())
            }
            Err(_) => Name::of_remote(&model.to_string_lossy()),
        }
    }

    fn of_remote(text: &str) -> Result<Name> {
        let (name, revision) = text.split_once('@').map_or((text, None), |(name, revision)| (name, Some(revision)));
        let entry = catalogue::find(name);
        let repository = entry.map_or(name, |entry| entry.repository);
        let at =
            |commit| catalogue::ENTRIES.iter().find(|entry| (entry.repository, entry.revision) == (repository, commit));
        if let Some(entry) = revision.map_or(entry, at) {
            return Ok(Name::Pinned(entry));
        }
        ensure!(
            is_repository(repository),
            "{text:?} is not a folder, a name in the catalogue or a hub repository (OWNER/NAME[@REVISION]).\n\
             The catalogue has {}.",
            catalogue::ENTRIES.iter().map(|entry| entry.name).collect::<Vec<_>>().join(", ")
        );
        let revision = revision.unwrap_or("main");
        ensure!(is_plain_path(revision), "{revision:?} in {text:?} is not a branch, a tag or a commit");
        Ok(Name::Hub { repository: repository.into(), revision: revision.into() })
    }
}

/// The name of a hub repository's model. It keeps its owner where it would pass for another owner's catalogued model.
pub fn served_as(repository: &str) -> String {
    let name = repository.rsplit('/').next().unwrap_or_default();
    let is_taken = catalogue::find(name).is_some_and(|entry| !entry.repository.eq_ignore_ascii_case(repository));
    if is_taken { repository.to_lowercase() } else { name.to_lowercase() }
}

/// The hub forbids `--` in a repository's name, which is what lets caches write it for the slash.
pub fn is_repository(name: &str) -> bool {
    is_plain_path(name) && name.matches('/').count() == 1 && !name.contains("--")
}

pub fn is_commit(revision: &str) -> bool {
    is_hex(revision, 40)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::Component;

    #[test]
    fn a_catalogued_repository_is_pinned_unless_another_revision_is_named() {
        let lite = catalogue::find("d3-lite").unwrap();
        for text in ["d3-lite", "D3-Lite", "vllm-sr/d3-lite", &format!("vllm-sr/d3-lite@{}", lite.revision)] {
            assert_eq!(Name::of_remote(text).unwrap(), Name::Pinned(lite));
        }
        let older = catalogue::find("h2o-lightning-4b-v1.2.1").unwrap();
        assert_eq!(
            Name::of_remote(&format!("h2oai/h2o-lightning-4b@{}", older.revision)).unwrap(),
            Name::Pinned(older)
        );
        let hub =
            |repository: &str, revision: &str| Name::Hub { repository: repository.into(), revision: revision.into() };
        assert_eq!(Name::of_remote("d3-lite@v3.1.0").unwrap(), hub("vllm-sr/d3-lite", "v3.1.0"));
        assert_eq!(Name::of_remote("a/b").unwrap(), hub("a/b", "main"));
        assert_eq!(Name::of_remote("a/b@refs/pr/7").unwrap(), hub("a/b", "refs/pr/7"));
        for text in ["", "d3-light", "a/b/c", "a/", "a/b@", "a/b@..", "a--b/c", "a/b c", "~/model"] {
            assert!(Name::of_remote(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_leaves_the_cache(text in "[ab./]{1,4}/[ab./?]{1,4}(@[ab./#]{0,6})?") {
            if let Ok(Name::Hub { repository, revision }) = Name::of_remote(&text) {
                let path = Path::new(&repository).join(revision);
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
                prop_assert!(!text.contains(['?', '#']));
            }
        }
    }
}
