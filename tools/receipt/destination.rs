//! Where a receipt goes. It appears there whole or not at all.

use super::{EVAL, Receipt};
use crate::eval::target::Server;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A folder that has been seen to take files, and the receipt's path if the user chose it.
pub struct Destination {
    dir: PathBuf,
    file: Option<PathBuf>,
}

fn try_writing(dir: &Path, remedy: &str) -> Result<()> {
    let tried = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
    tried.map(drop).with_context(|| format!("cannot write a receipt in {}; {remedy}", dir.display()))
}

impl Destination {
    /// Under a new name: no receipt there is ever replaced.
    pub fn folder(dir: &Path) -> Result<Destination> {
        try_writing(dir, "name another folder with --results")?;
        Ok(Destination { dir: dir.into(), file: None })
    }

    /// It replaces an earlier receipt or an empty file, and nothing else: a slip must not cost the user their rows.
    pub fn file(path: &Path) -> Result<Destination> {
        let name = path.display();
        ensure!(
            !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "--out {name} is a folder. Name a file, or give the folder as --results."
        );
        if let Ok(found) = path.metadata() {
            ensure!(
                found.is_file() && (found.len() == 0 || super::read(path).is_ok()),
                "--out {name} exists and is no receipt, so it is not replaced. Name another file."
            );
        }
        // A link is written through.
        let dir = match path.canonicalize() {
            Ok(real) => real.with_file_name(""),
            Err(_) => Path::new(".").join(path).with_file_name(""),
        };
        try_writing(&dir, "name another file with --out")?;
        Ok(Destination { dir, file: Some(path.into()) })
    }

    pub fn publish<T: Serialize>(&self, receipt: &Receipt<T>, server: &Server) -> Result<PathBuf> {
        let failed = || format!("cannot write the receipt in {}", self.dir.display());
        let readable = std::fs::Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(&self.dir).with_context(failed)?;
        draft.write_all(receipt.text()?.as_bytes()).and_then(|()| draft.as_file().sync_all()).with_context(failed)?;
        if let Some(file) = &self.file {
            draft.persist(file.canonicalize().as_ref().unwrap_or(file)).with_context(failed)?;
            return Ok(file.clone());
        }
        let ending = if receipt.format == EVAL { "eval".into() } else { format!("{:?}", receipt.workload) };
        let stem =
            slug(&format!("{} {} {} {} {ending}", &receipt.date[..10], server.card, server.model, server.precision));
        let mut path = self.dir.join(format!("{stem}.json"));
        for next in 2.. {
            match draft.persist_noclobber(&path) {
                Ok(_) => break,
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
                Err(other) => return Err(other.error).with_context(failed),
            }
            path.set_file_name(format!("{stem}-{next}.json"));
        }
        Ok(path)
    }
}

/// Fit for a file's name, whatever the server called itself.
fn slug(text: &str) -> String {
    let text = text.to_ascii_lowercase().replace("(r)", "").replace("(tm)", "");
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(200).collect()
}
