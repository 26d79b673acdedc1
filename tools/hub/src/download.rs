//! Brings files from the hub into a folder. Each grows in `.partial/`, where a later run resumes it, and takes its
//! name only once it is whole, checked and on the disk. The caller holds the repository's lock.

use crate::hub::{self, Failure, Hub, Retries};
use crate::progress::{Progress, grouped};
use anyhow::{Context, Result, anyhow, ensure};
use hunch_checkpoint::verify::check::{self, Fault};
use hunch_checkpoint::verify::hashes::{Expected, Hashes};
use indicatif::DecimalBytes;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

/// Files in flight at once. One connection rarely fills a fast line.
const CONNECTIONS: usize = 4;
/// How often a transfer is tried again. With the waits doubling from a quarter of a second, this rides out a minute
/// without a network.
const RETRIES: u32 = 8;

pub fn partial_dir(dir: &Path) -> PathBuf {
    dir.join(".partial")
}

/// Gives a finished file its name in `dir`. After a crash the name is either absent or stands for the whole file.
pub fn publish(partial: &Path, target: &Path) -> Result<()> {
    let published = File::open(partial).and_then(|file| file.sync_all()).and_then(|()| fs::rename(partial, target));
    published.map_err(|error| cannot_write(target, error))
}

pub fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "The disk is full. Free some space, or give",
        _ => "Give",
    };
    anyhow!("cannot write {}: {error}.\n{remedy} --cache-dir another folder.", path.display())
}

/// Stops before the first byte rather than after the last that fits.
pub fn ensure_room(dir: &Path, needed_bytes: u64) -> Result<()> {
    let free_bytes = match rustix::fs::statvfs(dir) {
        Ok(stats) if stats.f_blocks > 0 => stats.f_bavail.saturating_mul(stats.f_frsize),
        // Some network file systems report no size at all. There the writes will tell.
        _ => return Ok(()),
    };
    ensure!(
        needed_bytes <= free_bytes,
        "it needs {} more on the disk of {}, which has {} free.\nFree some space, or give --cache-dir another folder.",
        DecimalBytes(needed_bytes),
        dir.display(),
        DecimalBytes(free_bytes)
    );
    Ok(())
}

/// Downloads `files`, whose sizes are known, into `dir`. The weights come only once the others have passed `check`.
pub fn all(
    hub: &Hub,
    repository: &str,
    commit: &str,
    files: &Hashes,
    dir: &Path,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let transfer = |(name, expected)| Transfer {
        name,
        expected,
        bytes: expected.bytes.unwrap_or_default(),
        partial: partial_dir(dir).join(name),
    };
    let mut transfers: Vec<_> = files.iter().map(|(name, expected)| transfer((name.as_str(), expected))).collect();
    // Small files first, so that a refusal or a wrong hash shows before the long wait.
    transfers.sort_by_key(|transfer| transfer.bytes);
    let total_bytes = transfers.iter().fold(0u64, |sum, transfer| sum.saturating_add(transfer.bytes));
    let done_bytes = transfers.iter().map(Transfer::held_bytes).sum();
    ensure_room(dir, total_bytes - done_bytes)?;
    let resumed = if done_bytes > 0 { format!(", resuming after {}", DecimalBytes(done_bytes)) } else { String::new() };
    log::info!("downloading {repository} ({}{resumed}) to {}", DecimalBytes(total_bytes), dir.display());

    let progress = Progress::new(done_bytes, total_bytes);
    let job = Job { hub, repository, commit, progress, has_failed: AtomicBool::new(false) };
    let (weights, descriptions): (Vec<_>, Vec<_>) =
        transfers.into_iter().partition(|transfer| transfer.name.ends_with(".safetensors"));
    job.complete_all(&descriptions, dir)?;
    if !weights.is_empty() {
        check().context("hunch cannot run it, so its weights are not downloaded")?;
    }
    job.complete_all(&weights, dir)
}

struct Transfer<'a> {
    name: &'a str,
    expected: &'a Expected,
    bytes: u64,
    partial: PathBuf,
}

impl Transfer<'_> {
    fn held_bytes(&self) -> u64 {
        self.partial.metadata().map_or(0, |found| found.len().min(self.bytes))
    }
}

struct Job<'a> {
    hub: &'a Hub,
    repository: &'a str,
    commit: &'a str,
    progress: Progress,
    has_failed: AtomicBool,
}

impl Job<'_> {
    fn complete_all(&self, transfers: &[Transfer], dir: &Path) -> Result<()> {
        let results = check::in_parallel(transfers, CONNECTIONS, |transfer| {
            match self.complete(transfer).and_then(|()| publish(&transfer.partial, &dir.join(transfer.name))) {
                // The first failure stops the other transfers, and is the only one worth reporting.
                Err(error) if !self.has_failed.swap(true, Ordering::Relaxed) => {
                    Err(error.context(transfer.name.to_owned()))
                }
                _ => Ok(()),
            }
        });
        results.into_iter().collect()
    }

    /// Leaves the whole, checked file at `transfer.partial`.
    fn complete(&self, transfer: &Transfer) -> Result<()> {
        let attempt = || -> Result<Option<Fault>> {
            self.receive_with_retries(transfer)?;
            let fault = check::file(&transfer.partial, transfer.expected).err();
            if fault.is_some() {
                self.discard(transfer)?;
            }
            Ok(fault)
        };
        // What an earlier run left may be damaged, so one wrong result is not yet the hub's fault.
        let Some(Fault(fault)) = attempt()? else { return Ok(()) };
        self.progress.note(&format!("{} {fault}; downloading it again", transfer.name));
        match attempt()? {
            None => Ok(()),
            Some(Fault(fault)) => Err(anyhow!(
                "downloaded twice, and it {fault}.\nThe hub or a proxy is sending other bytes: check HF_ENDPOINT and https_proxy."
            )),
        }
    }

    fn discard(&self, transfer: &Transfer) -> Result<()> {
        self.progress.retreat(transfer.held_bytes());
        File::create(&transfer.partial).map(drop).map_err(|error| cannot_write(&transfer.partial, error))
    }

    fn receive_with_retries(&self, transfer: &Transfer) -> Result<()> {
        let mut retries = Retries::new(RETRIES);
        let mut furthest_bytes = transfer.held_bytes();
        while let Err(failure) = self.receive(transfer) {
            // Only new ground counts, or a server that ignores ranges and always breaks off would be tried for ever.
            if transfer.held_bytes() > furthest_bytes {
                furthest_bytes = transfer.held_bytes();
                retries.reset();
            }
            retries.wait(failure, |line| self.progress.note(&format!("{}: {line}", transfer.name)))?;
        }
        Ok(())
    }

    /// One request for the bytes that are still missing.
    fn receive(&self, transfer: &Transfer) -> Result<(), Failure> {
        let unwritable = |error| Failure::Final(cannot_write(&transfer.partial, error));
        let go_on = || match self.has_failed.load(Ordering::Relaxed) {
            true => Err(Failure::Final(anyhow!("another file failed"))),
            false => Ok(()),
        };
        go_on()?;
        let mut file = File::options().create(true).append(true).open(&transfer.partial).map_err(unwritable)?;
        let mut offset = transfer.held_bytes();
        if offset == transfer.bytes {
            return Ok(());
        }
        let mut response = self.hub.file(self.repository, self.commit, transfer.name, offset)?;
        let range = hub::header(&response, "content-range").unwrap_or_default();
        if offset > 0 && !(response.status() == 206 && range.starts_with(&format!("bytes {offset}-"))) {
            self.progress.note(&format!("{}: the server does not resume; starting the file again", transfer.name));
            self.discard(transfer).map_err(Failure::Final)?;
            offset = 0;
            if response.status() != 200 {
                response = self.hub.file(self.repository, self.commit, transfer.name, 0)?;
            }
        }
        let mut body = response.into_body().into_reader().take(transfer.bytes - offset);
        let mut buffer = vec![0; 256 << 10];
        while offset < transfer.bytes {
            go_on()?;
            let received = match body.read(&mut buffer) {
                Ok(received @ 1..) => received,
                ended => {
                    let cause = ended.err().map_or("the server sent no more".into(), |error| error.to_string());
                    let error =
                        anyhow!("broken off at byte {} of {}: {cause}", grouped(offset), grouped(transfer.bytes));
                    return Err(Failure::Passing(error, None));
                }
            };
            file.write_all(&buffer[..received]).map_err(unwritable)?;
            offset += received as u64;
            self.progress.advance(received as u64);
        }
        Ok(())
    }
}
