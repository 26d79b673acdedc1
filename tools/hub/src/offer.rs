//! Finds a pinned model's files on the hub: at the pinned commit, or on `main` if that commit is gone.

use crate::hub::{Hub, Refused};
use anyhow::{Context, Result, bail};
use hunch_checkpoint::sha256;
use hunch_checkpoint::verify::hashes::{self, Digest, Expected, Hashes};

pub const CHECK_MIRROR: &str = "Check HF_ENDPOINT: a mirror may hold other files.";

/// Where the pinned files can be downloaded.
pub struct Offer {
    pub commit: String,
    /// The pinned hashes, with the hub's sizes.
    pub files: Hashes,
}

impl Offer {
    pub fn find(repository: &str, commit: &str, pinned: &Hashes) -> Result<Offer> {
        if pinned.values().all(|expected| expected.bytes.is_some()) {
            return Ok(Offer { commit: commit.into(), files: pinned.clone() });
        }
        let hub = Hub::from_environment()?;
        match hub.listing(repository, commit) {
            Ok(listing) => Offer::of_listing(commit, pinned, &listing),
            Err(gone) if gone.downcast_ref().is_some_and(Refused::is_not_found) => {
                Offer::on_main(&hub, repository, commit, pinned, gone)
            }
            Err(error) => Err(error),
        }
    }

    fn of_listing(commit: &str, pinned: &Hashes, listing: &Hashes) -> Result<Offer> {
        if let Some(name) = hashes::contradiction(pinned, listing) {
            bail!("the hub's {name} at {commit} does not have the catalogue's SHA-256.\n{CHECK_MIRROR}");
        }
        let sized = |(name, expected): (&String, &Expected)| {
            let listed =
                listing.get(name).with_context(|| format!("the hub has no {name} at {commit}.\n{CHECK_MIRROR}"))?;
            Ok((name.clone(), Expected { bytes: listed.bytes, ..expected.clone() }))
        };
        Ok(Offer { commit: commit.into(), files: pinned.iter().map(sized).collect::<Result<_>>()? })
    }

    /// A repository whose history was squashed has lost its commits and kept its files. If `main` has other files,
    /// the error is `gone`, the hub's refusal of the pinned commit.
    fn on_main(hub: &Hub, repository: &str, commit: &str, pinned: &Hashes, gone: anyhow::Error) -> Result<Offer> {
        let listed = hub.commit(repository, "main").and_then(|main| Ok((hub.listing(repository, &main)?, main)));
        let (listing, main) = match listed {
            Err(error) if error.is::<Refused>() => return Err(gone),
            listed => listed?,
        };
        for (name, expected) in pinned {
            let found = match listing.get(name).map(|listed| &listed.digest) {
                Some(Digest::Sha256(hex)) => Some(hex.clone()),
                Some(Digest::GitBlob(_)) => Some(sha256::of_bytes(&hub.small_file(repository, &main, name)?)),
                None => None,
            };
            if found.as_deref() != Some(expected.digest.hex()) {
                return Err(gone.context(format!("the pinned commit is gone, and main lacks the pinned {name}")));
            }
        }
        log::info!("the hub no longer has {commit}; taking the same files from main, at {main}");
        Offer::of_listing(&main, pinned, &listing)
    }
}
