//! Compares files with their expected hashes, and says in what way one is wrong.

use super::hashes::{Digest, Expected};
use crate::sha256;
use sha1::{Digest as _, Sha1};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What is wrong with a file, worded to follow its name.
#[derive(Debug)]
pub struct Fault(pub String);

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        Fault(if error.kind() == io::ErrorKind::NotFound {
            "is missing".into()
        } else {
            format!("cannot be read: {error}")
        })
    }
}

/// Returns the file's SHA-256 if it is the expected file.
pub fn file(path: &Path, expected: &Expected) -> Result<String, Fault> {
    file_hashed_by(path, expected, sha256::of_file)
}

/// Checks a file against what is expected of it, where `hash` gives a file's SHA-256.
pub fn file_hashed_by(
    path: &Path,
    expected: &Expected,
    hash: impl FnOnce(&Path) -> io::Result<String>,
) -> Result<String, Fault> {
    let bytes = path.metadata()?.len();
    if let Some(listed) = expected.bytes.filter(|&listed| listed != bytes) {
        let how = if bytes < listed { "is cut short" } else { "is too long" };
        let plain = || Fault(format!("{how}: it should have {} bytes, and has {}", grouped(listed), grouped(bytes)));
        return Err(diagnose(path, bytes).unwrap_or_else(plain));
    }
    let sha256 = hash(path)?;
    let (kind, found) = match expected.digest {
        Digest::Sha256(_) => ("SHA-256", sha256.clone()),
        Digest::GitBlob(_) => ("Git hash", git_blob(path, bytes)?),
    };
    if found == expected.digest.hex() {
        return Ok(sha256);
    }
    let plain = || Fault(format!("is wrong: its {kind} is {found}, and should be {}", expected.digest.hex()));
    Err(diagnose(path, bytes).unwrap_or_else(plain))
}

fn git_blob(path: &Path, bytes: u64) -> io::Result<String> {
    let header = Sha1::new_with_prefix(format!("blob {bytes}\0"));
    Ok(sha256::hex(&header.chain_update(std::fs::read(path)?).finalize()))
}

/// The cause of a mismatch, where the file itself shows it.
fn diagnose(path: &Path, bytes: u64) -> Option<Fault> {
    // The format's own limit on a header.
    const MAX_HEADER_BYTES: u64 = 100_000_000;
    if bytes == 0 {
        return Some(Fault("is empty".into()));
    }
    let mut file = File::open(path).ok()?;
    let mut start = [0; 8];
    file.read_exact(&mut start).ok()?;
    if &start == b"version " {
        return Some(Fault("is only a Git LFS pointer (`git lfs pull` gets the file)".into()));
    }
    let header_bytes = u64::from_le_bytes(start);
    if header_bytes > MAX_HEADER_BYTES || path.extension()? != "safetensors" {
        return None;
    }
    if 8 + header_bytes > bytes {
        return Some(Fault(format!("is cut short: it ends inside its header, after {} bytes", grouped(bytes))));
    }
    let header: serde_json::Value = serde_json::from_reader(io::BufReader::new(file.take(header_bytes))).ok()?;
    let data_bytes = header.as_object()?.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max()?;
    let described = data_bytes.checked_add(8 + header_bytes).filter(|&described| described > bytes)?;
    Some(Fault(format!(
        "is cut short: its header describes {} bytes, the file has {}",
        grouped(described),
        grouped(bytes)
    )))
}

/// Maps `items` in order on up to `threads` threads of its own, so that slow files never hold up the back ends' pool.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let worker = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(worker)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|results| results.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A thread a core: hashing is bound by the core, not by the disk.
pub fn hashing_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A number with commas between its thousands.
fn grouped(number: u64) -> String {
    let digits: Vec<char> = number.to_string().chars().collect();
    let thousands: Vec<String> = digits.rchunks(3).rev().map(String::from_iter).collect();
    thousands.join(",")
}
