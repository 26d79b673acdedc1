//! Remembers each large file's SHA-256 states, so that a later start can hash all of its pieces at once.
//!
//! They are kept in `ROOT/hash-states/`. They only save time: wrong or absent ones give the same digest.

use super::check::hashing_threads;
use super::hashes::{Digest, Expected};
use crate::output::Draft;
use crate::sha256;
use anyhow::{Context, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const PIECE_BYTES: u64 = 64 << 20;
/// The pieces take every core. This makes them give way to the single threads that a start waits for.
const NICENESS: i32 = 5;

pub struct States {
    /// The folder of the records. There is none where the user has no home and named no cache.
    folder: Option<PathBuf>,
    pool: ThreadPool,
}

impl States {
    pub fn new(cache_root: Option<&Path>) -> Result<States> {
        let give_way = |_| {
            // On Linux it changes the calling thread alone.
            let _ = rustix::process::nice(NICENESS);
        };
        let pool = ThreadPoolBuilder::new().num_threads(hashing_threads()).start_handler(give_way).build();
        let folder = cache_root.map(|root| root.join("hash-states"));
        Ok(States { folder, pool: pool.context("cannot start threads")? })
    }

    /// The SHA-256 of every byte of the file as it is now.
    pub fn sha256(&self, path: &Path, expected: Option<&Expected>) -> io::Result<String> {
        let is_large = path.metadata()?.len() > PIECE_BYTES;
        let Some(folder) = self.folder.as_ref().filter(|_| is_large) else { return sha256::of_file(path) };
        let wanted = expected.map(|expected| &expected.digest).filter(|digest| matches!(digest, Digest::Sha256(_)));
        let record = folder.join(match wanted {
            Some(digest) => digest.hex().to_owned(),
            None => sha256::of_bytes(path.canonicalize()?.as_os_str().as_bytes()),
        });
        let remembered = std::fs::read(&record).unwrap_or_default();
        let (digest, states) = sha256::of_pieces(path, PIECE_BYTES, &remembered, &self.pool)?;
        if states != remembered && wanted.is_none_or(|wanted| wanted.hex() == digest) {
            let _ = remember(folder, &record, &states);
        }
        Ok(digest)
    }
}

fn remember(folder: &Path, record: &Path, states: &[u8]) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut draft = Draft::of(record)?;
    draft.append(states)?;
    draft.replace().map(drop)
}
