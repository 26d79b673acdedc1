//! Holds a model's files from before they are hashed, and tells when one is no longer what was verified.

use super::{Verified, folder};
use crate::sha256;
use anyhow::{Context, Result, bail};
use hunch_core::stamp::{Stamp, Verdict};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// What to do when a file changed under a running model.
pub const REPLACEMENT_ADVICE: &str = "Start again once the new files are complete. To replace a model that is in use, copy \
                                 the new one into another folder, or rename each new file over the old.";

pub struct Held {
    dir: PathBuf,
    files: BTreeMap<String, HeldFile>,
}

struct HeldFile {
    /// Follows the file that is mapped, whatever becomes of its name.
    handle: File,
    stamp: Stamp,
    /// Known once the model is loaded, unless it is not verified.
    sha256: Option<String>,
}

impl Held {
    /// Call it before anything reads the folder.
    pub fn new(dir: &Path) -> Result<Held> {
        Ok(Held { dir: dir.into(), files: hold_all(dir)? })
    }

    /// The verifier and the loader each opened the files by name. This fails unless they met the same ones.
    pub fn settle(&mut self, verified: &Verified) -> Result<()> {
        let now = hold_all(&self.dir)?;
        let identity = |file: &HeldFile| file.handle.metadata().map(|of| (of.dev(), of.ino())).ok();
        let is_replaced = |name: &&String| self.files.get(*name).map(identity) != now.get(*name).map(identity);
        if let Some(name) = self.files.keys().chain(now.keys()).find(is_replaced) {
            bail!("{} was replaced while the model was loading.\n{REPLACEMENT_ADVICE}", self.dir.join(name).display());
        }
        for (name, file) in &mut self.files {
            file.sha256 = verified.files.get(name).cloned();
        }
        self.ensure_unchanged()?;
        // The other files have been read for good.
        self.files.retain(|name, _| name.ends_with(".safetensors"));
        Ok(())
    }

    pub fn ensure_unchanged(&mut self) -> Result<()> {
        for (name, file) in &mut self.files {
            let path = || self.dir.join(name).display().to_string();
            if !file.is_unchanged().with_context(|| format!("{} can no longer be read", path()))? {
                bail!(
                    "{} was written to while in use, so it is not the model that was loaded.\n{REPLACEMENT_ADVICE}",
                    path()
                );
            }
        }
        Ok(())
    }
}

/// A file that cannot be held is for the verifier or the loader to report.
fn hold_all(dir: &Path) -> Result<BTreeMap<String, HeldFile>> {
    let held = |name: String| HeldFile::new(&dir.join(&name)).ok().map(|file| (name, file));
    Ok(folder::model_files(dir)?.into_iter().filter_map(held).collect())
}

fn stamp(file: &File) -> io::Result<Stamp> {
    let now = file.metadata()?;
    let modified = (now.mtime(), now.mtime_nsec());
    Ok(Stamp { bytes: now.len(), modified, changed: (now.ctime(), now.ctime_nsec()), links: now.nlink() })
}

impl HeldFile {
    fn new(path: &Path) -> io::Result<HeldFile> {
        // Without the flag, opening a pipe would wait for its writer.
        let handle =
            File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
        // It tells `hunch remove` that the file is in use. A file system without locks is no reason not to start.
        let _ = handle.try_lock_shared();
        Ok(HeldFile { stamp: stamp(&handle)?, handle, sha256: None })
    }

    fn is_unchanged(&mut self) -> io::Result<bool> {
        let now = stamp(&self.handle)?;
        let is_unchanged = match (now.since(self.stamp), &self.sha256) {
            (Verdict::Written, _) => false,
            (Verdict::Doubtful, Some(verified)) => {
                let path = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
                sha256::of_file(Path::new(&path))? == *verified
            }
            (Verdict::Unchanged, _) | (Verdict::Doubtful, None) => true,
        };
        if is_unchanged {
            self.stamp = now;
        }
        Ok(is_unchanged)
    }
}

#[test]
fn a_file_that_is_replaced_added_or_rewritten_during_the_load_is_named() {
    let verified = Verified::skipped();
    type Change = fn(&Path) -> io::Result<()>;
    let changes: [(Change, _); 3] = [
        (|dir| std::fs::rename(dir.join("new"), dir.join("model.safetensors")), "model.safetensors was replaced"),
        (|dir| std::fs::write(dir.join("tokenizer.json"), "{}"), "tokenizer.json was replaced"),
        (|dir| std::fs::write(dir.join("config.json"), "{ }"), "config.json was written to"),
    ];
    for (change, cause) in changes {
        let dir = tempfile::tempdir().unwrap();
        for name in ["config.json", "model.safetensors", "new"] {
            std::fs::write(dir.path().join(name), "{}").unwrap();
        }
        let mut held = Held::new(dir.path()).unwrap();
        change(dir.path()).unwrap();
        let error = held.settle(&verified).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
