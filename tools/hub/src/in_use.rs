//! Tells whether files are in use, and keeps a download from starting on them.
//!
//! An engine holds a shared lock on its weights, which is seen from another container or user too. Any other program
//! is known by its mappings, as far as `/proc` shows them.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// Another process holds a lock on the file.
pub struct Taken;

/// Locks a file until the result is dropped. There is no lock where the file or its file system allows none.
pub fn lock(path: &Path) -> Result<Option<File>, Taken> {
    // NFS gives an exclusive lock only to a writer.
    let Ok(file) = File::options().write(true).open(path).or_else(|_| File::open(path)) else { return Ok(None) };
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Err(Taken),
        Err(TryLockError::Error(_)) => Ok(None),
    }
}

/// The id and the name of a process that has one of these files mapped.
pub fn mapped_by(files: &[PathBuf]) -> Option<String> {
    let canonical = files.iter().filter_map(|file| file.canonicalize().ok());
    let line_ends: Vec<String> = canonical.map(|file| format!(" {}\n", file.display())).collect();
    let has_one = |process: &fs::DirEntry| {
        let maps = fs::read(process.path().join("maps")).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        line_ends.iter().any(|end| maps.contains(end))
    };
    let process = fs::read_dir("/proc").ok()?.flatten().find(has_one)?;
    let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
    Some(format!("process {} ({})", process.file_name().display(), name.trim().escape_debug()))
}
