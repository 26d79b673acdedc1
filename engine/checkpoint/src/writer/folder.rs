//! Writes a checkpoint so that its folder loads only once it is whole.
//!
//! `config.json` is written first under another name and renamed last. Until then the folder
//! does not load, and that file marks it as one that a later run may clear. Where a whole checkpoint
//! is to be replaced, all that happens in a folder beside it, and the two then change places.

use super::{Contents, WeightFile, swap};
use crate::output;
use crate::sha256;
use crate::verify::hashes::SUMS;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::fs::{self, File, TryLockError};
use std::{collections::BTreeMap, io, path::Path, thread};

const CONFIG: &str = "config.json";

/// A subcommand that writes checkpoints, and how it knows its own.
pub struct FolderWriter {
    pub command: &'static str,
    /// Whether it wrote this `config.json`.
    pub wrote_config: fn(&Value) -> bool,
    /// Whether it wrote a file of this name beside that config.
    pub wrote_file: fn(&Value, &str) -> bool,
}

impl FolderWriter {
    fn pending_config(&self) -> String {
        format!("{CONFIG}.{}-pending", self.command)
    }

    /// Fails if `dir` holds anything that `write` would not replace.
    pub fn check_replaceable(&self, dir: &Path) -> Result<()> {
        let dir = output::resolve(dir)?;
        if dir.exists() {
            self.own_files(&dir)?;
        }
        if dir.join(CONFIG).exists() { swap::check(&dir) } else { Ok(()) }
    }

    /// Returns the bytes of the weights' tensors. `confirm` is asked once they are written, and may still call it off.
    pub fn write<T: Contents>(
        &self,
        dir: &Path,
        config: &[u8],
        small: &[(&str, Vec<u8>)],
        weights: &[&WeightFile<T>],
        confirm: impl Fn() -> Result<()>,
    ) -> Result<usize> {
        let dir = &output::resolve(dir)?;
        let bytes = weights.iter().flat_map(|file| &file.tensors).map(T::bytes).sum();
        let fill = |dir: &Path| {
            self.clear(dir)?;
            self.fill(dir, config, small, weights, &confirm).map_err(|error| {
                // What was written is of no use and may be filling the disk. The first error is the one to report.
                self.clear(dir).ok();
                error.context(format!("cannot write {bytes} bytes of weights to {}", dir.display()))
            })
        };
        let _lock = self.lock(dir)?;
        self.check_replaceable(dir)?;
        let draft = swap::beside(dir, &format!("{}-draft", self.command));
        if dir.join(CONFIG).exists() {
            self.replace(dir, &draft, fill)?;
        } else {
            // A run that was killed may have left it.
            self.discard(&draft);
            fill(dir)?;
        }
        Ok(bytes)
    }

    /// Makes the folder if need be, and keeps other runs out of it while the result is held.
    fn lock(&self, dir: &Path) -> Result<File> {
        let folder = fs::create_dir_all(dir).and_then(|()| File::open(dir));
        let folder = folder.with_context(|| format!("cannot make the folder {}", dir.display()))?;
        // A file system without locks still gets its checkpoint.
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            bail!("another `hunch {}` is writing to {}", self.command, dir.display());
        }
        Ok(folder)
    }

    /// The checkpoint in `dir` stays as it is until the one that `fill` writes is whole.
    fn replace(&self, dir: &Path, draft: &Path, fill: impl Fn(&Path) -> Result<()>) -> Result<()> {
        let kept = || format!("{} is left as it was", dir.display());
        let _lock = self.lock(draft).with_context(kept)?;
        // The user may have put a file into `dir` meanwhile.
        let swapped = fill(draft).and_then(|()| self.own_files(dir)).and_then(|_| Ok(swap::swap(draft, dir)?));
        self.discard(swapped.as_deref().unwrap_or(draft));
        swapped.map(drop).with_context(kept)
    }

    /// Removes a folder of this command's, if there is one.
    fn discard(&self, dir: &Path) {
        if dir.exists()
            && let Err(error) = self.clear(dir).and_then(|()| Ok(fs::remove_dir(dir)?))
        {
            log::warn!("{} could not be removed: {error:#}", dir.display());
        }
    }

    /// What a folder holds, provided that it is nothing but an earlier run's files, whole or not.
    fn own_files(&self, dir: &Path) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = fs::read_dir(dir).and_then(|entries| entries.map(name).collect::<io::Result<Vec<_>>>());
        let names = names.with_context(|| format!("cannot read the folder {}", dir.display()))?;
        if names.is_empty() {
            return Ok(names);
        }
        let command = self.command;
        let pending = self.pending_config();
        let is_whole = dir.join(CONFIG).exists();
        let text = fs::read(dir.join(if is_whole { CONFIG } else { &pending })).unwrap_or_default();
        let config = serde_json::from_slice(&text).unwrap_or_default();
        ensure!(
            if is_whole { (self.wrote_config)(&config) } else { names.contains(&pending) },
            "{} is not empty, and `hunch {command}` did not write it. Name a new or empty folder",
            dir.display()
        );
        let is_ours = |name: &str| [CONFIG, &pending, SUMS].contains(&name) || (self.wrote_file)(&config, name);
        if let Some(name) = names.iter().find(|name| !is_ours(name)) {
            bail!(
                "{} holds {name}, which `hunch {command}` did not write. Move that away, or name another folder",
                dir.display()
            );
        }
        Ok(names)
    }

    fn clear(&self, dir: &Path) -> Result<()> {
        let names = self.own_files(dir)?;
        let pending = self.pending_config();
        if names.is_empty() {
            return Ok(());
        }
        if dir.join(CONFIG).exists() {
            fs::rename(dir.join(CONFIG), dir.join(&pending))?;
        }
        for name in names.iter().filter(|name| ![CONFIG, &pending].contains(&name.as_str())) {
            fs::remove_file(dir.join(name)).with_context(|| format!("cannot remove {}", dir.join(name).display()))?;
        }
        Ok(fs::remove_file(dir.join(pending))?)
    }

    fn fill<T: Contents>(
        &self,
        dir: &Path,
        config: &[u8],
        small: &[(&str, Vec<u8>)],
        weights: &[&WeightFile<T>],
        confirm: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let pending = dir.join(self.pending_config());
        fs::write(&pending, config).context(CONFIG)?;
        let mut sums = BTreeMap::from([(CONFIG, sha256::of_bytes(config))]);
        for (name, bytes) in small {
            fs::write(dir.join(name), bytes).context(name.to_string())?;
            sums.insert(name, sha256::of_bytes(bytes));
        }
        // A file's hash is one thread's work, so all the files are written at once.
        let hashes: Vec<_> = thread::scope(|scope| {
            let writers: Vec<_> = weights.iter().map(|file| scope.spawn(|| file.write(dir))).collect();
            writers.into_iter().map(|writer| writer.join().expect("a writer does not panic")).collect()
        });
        for (file, hash) in weights.iter().zip(hashes) {
            sums.insert(&file.name, hash.with_context(|| file.name.clone())?);
        }
        confirm()?;
        let lines: String = sums.iter().map(|(name, hash)| format!("{hash}  {name}\n")).collect();
        fs::write(dir.join(SUMS), lines).context(SUMS)?;
        fs::rename(pending, dir.join(CONFIG)).context(CONFIG)
    }
}
