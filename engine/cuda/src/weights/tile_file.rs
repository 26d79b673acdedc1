//! The file in which mapped weights are read in place: a model's tiles, end to end.
//!
//! It has no header and is never trusted. Every start tiles the verified weights again and compares, and writes
//! only if a byte differs, so a stale, damaged or foreign file is simply replaced. No driver in here.

use hunch_core::{Error, Result};
use memmap2::Mmap;
use rayon::prelude::*;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub struct TileFile {
    path: PathBuf,
    /// What is there already, if it has the right size.
    old: Option<Mmap>,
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

fn map(path: &Path) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and hunch replaces this file by rename, never in place.
    unsafe { Mmap::map(&File::open(path)?) }
}

/// Reading a mapping is bound by page faults, which threads take side by side.
fn starts_with(old: &[u8], tiles: &[u8]) -> bool {
    const PIECE: usize = 512 << 10;
    old.get(..tiles.len()).is_some_and(|old| old.par_chunks(PIECE).zip(tiles.par_chunks(PIECE)).all(|(a, b)| a == b))
}

impl TileFile {
    pub fn open(path: PathBuf, bytes: usize) -> Self {
        Self { old: map(&path).ok().filter(|old| old.len() == bytes), path, same_bytes: 0, new: None }
    }

    pub fn append(&mut self, tiles: &[u8]) -> Result<()> {
        let old = self.old.as_deref().unwrap_or_default();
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
                new.file.write_all(&self.old.take().as_deref().unwrap_or_default()[..self.same_bytes])?;
                new
            }
        };
        new.file.write_all(tiles)
    }

    /// A mapping of exactly what was appended.
    pub fn finish(mut self) -> Result<Mmap> {
        let Some(new) = &self.new else {
            return self.old.take().ok_or_else(|| Error("the model has no projections".into()));
        };
        let publish = || map(&new.path).and_then(|map| fs::rename(&new.path, &self.path).map(|()| map));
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
    use std::os::unix::fs::MetadataExt;

    fn tiled(path: &Path, pieces: &[&[u8]]) -> Result<(Vec<u8>, u64)> {
        let mut file = TileFile::open(path.into(), pieces.concat().len());
        pieces.iter().try_for_each(|piece| file.append(piece))?;
        Ok((file.finish()?.to_vec(), path.metadata().unwrap().ino()))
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
    fn a_start_that_fails_leaves_no_partial_file() {
        let dir = tempfile::tempdir().unwrap();
        TileFile::open(dir.path().join("model.tiles"), 6).append(b"abc").unwrap();
        let names: Vec<_> = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(names, ["model.lock"]);
        let error = tiled(&dir.path().join("model.lock/model.tiles"), &[b"abc"]).unwrap_err();
        assert!(error.0.contains("model.tiles") && error.0.contains("another cache folder"), "{error}");
    }
}
