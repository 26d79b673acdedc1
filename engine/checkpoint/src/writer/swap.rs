//! Puts a whole folder in the place of an earlier one.

use crate::output;
use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A hidden name beside `dir`, which is resolved.
pub fn beside(dir: &Path, ending: &str) -> PathBuf {
    dir.with_file_name(format!(".{}.{ending}", dir.file_name().unwrap_or_default().to_string_lossy()))
}

/// Fails if another folder cannot take the name of `dir`, which is resolved.
pub fn check(dir: &Path) -> Result<()> {
    let name = dir.display();
    let found = dir.metadata()?;
    ensure!(
        found.dev() == output::folder_of(dir).metadata()?.dev(),
        "{name} is a mount point, so what it holds cannot be replaced in one step. Empty it, or name a folder in it"
    );
    tempfile::tempfile_in(output::folder_of(dir)).with_context(|| {
        format!("cannot write beside {name}, as replacing it needs. Empty it, or name another folder")
    })?;
    // The user's shell would be left in the folder that is removed.
    ensure!(
        !fs::metadata(".").is_ok_and(|working| output::is_same_file(&working, &found)),
        "{name} is the working folder, so it cannot be replaced. Run the command from outside it"
    );
    Ok(())
}

/// Gives `draft` the name `dir`, and returns where the earlier folder then is.
pub fn swap(draft: &Path, dir: &Path) -> io::Result<PathBuf> {
    fs::set_permissions(draft, dir.metadata()?.permissions())?;
    for entry in fs::read_dir(draft)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    output::sync_folder(draft);
    let earlier = match renameat_with(CWD, draft, CWD, dir, RenameFlags::EXCHANGE) {
        Ok(()) => draft.into(),
        // NFS has no exchange. Between these two steps both folders are whole, and neither has the name.
        Err(Errno::INVAL | Errno::NOSYS) => {
            let aside = beside(dir, &format!("earlier-{}", std::process::id()));
            fs::rename(dir, &aside)?;
            fs::rename(draft, dir).inspect_err(|_| drop(fs::rename(&aside, dir)))?;
            aside
        }
        Err(error) => return Err(error.into()),
    };
    output::sync_folder(output::folder_of(dir));
    Ok(earlier)
}
