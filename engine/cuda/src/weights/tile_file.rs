//! The file in which mapped weights are read in place: a model's tiles, end to end.
//!
//! It has no header and is never trusted. Every start tiles the verified weights again and compares, and writes
//! only if a byte differs, so a stale, damaged or foreign file is simply replaced. A write after that
//! stops the model. No driver in here.

use hunch_core::stamp::{Stamp, Verdict};
use hunch_core::{Error, Result};
use memmap2::Mmap;
use rayon::prelude::*;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct TileFile {
    path: PathBuf,
    /// What is there already, if it has the right size.
    old: Option<(Mmap, Watch)>,
    same_bytes: usize,
    new: Option<Partial>,
}

/// A file being written beside the old one, under a lock. It is removed unless it was renamed.
struct Partial {
    file: File,
    path: PathBuf,
    _lock: File,
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The mapped file as it was when its bytes were known to be right.
pub struct Watch {
    path: PathBuf,
    file: File,
    then: Stamp,
}

fn stamp(file: &File) -> io::Result<Stamp> {
    let now = file.metadata()?;
    let modified = (now.mtime(), now.mtime_nsec());
    Ok(Stamp { bytes: now.len(), modified, changed: (now.ctime(), now.ctime_nsec()), links: now.nlink() })
}

impl Watch {
    /// Another start may replace the file, and a user delete it. Neither changes the bytes that are mapped.
    pub fn ensure_unchanged(&self) -> Result<()> {
        if stamp(&self.file).is_ok_and(|now| now.since(self.then) == Verdict::Unchanged) {
            return Ok(());
        }
        Err(Error(format!(
            "{} was changed while in use, so it may not hold the verified weights.\nStart again, which mends it.",
            self.path.display()
        )))
    }
}

fn map(path: &Path, file: File) -> io::Result<(Mmap, Watch)> {
    let then = stamp(&file)?;
    // SAFETY: the mapping is read-only, and hunch replaces this file by rename, never in place.
    let map = unsafe { Mmap::map(&file) }?;
    Ok((map, Watch { path: path.into(), file, then }))
}

/// Reading a mapping is bound by page faults, which threads take side by side.
fn starts_with(old: &[u8], tiles: &[u8]) -> bool {
    const PIECE: usize = 512 << 10;
    old.get(..tiles.len()).is_some_and(|old| old.par_chunks(PIECE).zip(tiles.par_chunks(PIECE)).all(|(a, b)| a == b))
}

impl TileFile {
    pub fn open(path: PathBuf, bytes: usize) -> Self {
        let old = File::open(&path).and_then(|file| map(&path, file)).ok();
        Self { old: old.filter(|(old, _)| old.len() == bytes), path, same_bytes: 0, new: None }
    }

    pub fn append(&mut self, tiles: &[u8]) -> Result<()> {
        let old = self.old.as_ref().map_or(&[][..], |(old, _)| old);
        if self.new.is_none() && starts_with(&old[self.same_bytes..], tiles) {
            self.same_bytes += tiles.len();
            return Ok(());
        }
        self.write(tiles).map_err(|error| self.explain(&error))
    }

    fn write(&mut self, tiles: &[u8]) -> io::Result<()> {
        let new = match &mut self.new {
            Some(new) => new,
            None => {
                fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
                let lock = File::create(self.path.with_extension("lock"))?;
                let path = self.path.with_extension("partial");
                lock.lock()?;
                let new = self.new.insert(Partial { file: File::create(&path)?, path, _lock: lock });
                if let Some((old, _)) = self.old.take() {
                    new.file.write_all(&old[..self.same_bytes])?;
                }
                new
            }
        };
        new.file.write_all(tiles)
    }

    /// A mapping of exactly what was appended.
    pub fn finish(mut self) -> Result<(Mmap, Watch)> {
        let Some(new) = &self.new else {
            return self.old.take().ok_or_else(|| Error("the model has no projections".into()));
        };
        let publish = || {
            let file = File::open(&new.path)?;
            fs::rename(&new.path, &self.path)?;
            map(&self.path, file)
        };
        publish().map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> Error {
        Error(format!(
            "cannot write {} for mapped weights: {error}.\nMake room there, name another cache folder, or keep the \
             weights in device memory.",
            self.path.display()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiled(path: &Path, pieces: &[&[u8]]) -> Result<(Vec<u8>, u64)> {
        let mut file = TileFile::open(path.into(), pieces.concat().len());
        pieces.iter().try_for_each(|piece| file.append(piece))?;
        Ok((file.finish()?.0.to_vec(), path.metadata().unwrap().ino()))
    }

    #[test]
    fn the_file_is_written_once_and_replaced_if_it_differs() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("tiles/model.tiles");
        let pieces = [&b"abc"[..], b"def", b"ghi"];
        let first = tiled(&path, &pieces).unwrap();
        assert_eq!(first.0, b"abcdefghi");
        assert_eq!(tiled(&path, &pieces).unwrap(), first);
        for damaged in [&b"abcdXfghi"[..], b"abcdefghX", b"abcdef", b"abcdefghi+", b""] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(tiled(&path, &pieces).unwrap().0, first.0);
            assert_eq!(fs::read(&path).unwrap(), first.0);
        }
    }

    #[test]
    fn a_difference_deep_in_a_large_piece_is_found() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("model.tiles");
        let mut tiles = vec![7; (3 << 19) + 1];
        tiled(&path, &[&tiles]).unwrap();
        tiles[3 << 19] = 8;
        assert!(tiled(&path, &[&tiles]).unwrap().0 == tiles);
    }

    #[test]
    fn a_write_in_place_is_noticed_and_a_replacement_or_a_removal_is_harmless() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("model.tiles");
        let watch = |tiles: &[u8]| {
            let mut file = TileFile::open(path.clone(), tiles.len());
            file.append(tiles).unwrap();
            file.finish().unwrap().1
        };
        let replaced = watch(b"abc");
        let [written, found] = [b"def"; 2].map(|tiles| watch(tiles));
        assert!([&replaced, &written, &found].iter().all(|watch| watch.ensure_unchanged().is_ok()));

        // The file system's clock ticks coarsely. A copy may put the old time back.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::write(&path, b"xyz").unwrap();
        File::open(&path).unwrap().set_modified(modified).unwrap();
        for watch in [written, found] {
            assert!(watch.ensure_unchanged().unwrap_err().0.contains("model.tiles was changed"));
        }

        let removed = watch(b"def");
        fs::remove_file(&path).unwrap();
        assert!(removed.ensure_unchanged().is_ok());
    }

    #[test]
    fn a_start_that_fails_leaves_no_partial_file() {
        let dir = tempfile::tempdir().unwrap();
        TileFile::open(dir.path().join("model.tiles"), 6).append(b"abc").unwrap();
        let names: Vec<_> = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(names, ["model.lock"]);
        let error = tiled(&dir.path().join("model.lock/model.tiles"), &[b"abc"]).unwrap_err();
        assert!(error.0.contains("model.tiles") && error.0.contains("another cache folder"), "{error}");
    }
}
