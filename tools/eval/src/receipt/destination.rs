//! Where a receipt goes. It appears there whole or not at all.

use super::record::{EVAL, Receipt};
use super::server::Server;
use super::stored::{self, Stored};
use super::summary::Summary;
use anyhow::{Context, Result, ensure};
use hunch_checkpoint::output::{self, Draft, Kind};
use serde::Serialize;
use std::path::{Path, PathBuf};

const EVAL_RECEIPT: Kind = Kind {
    name: "receipt of `hunch eval`",
    recognizes: |path| stored::read(path).is_ok_and(|stored| stored.format == EVAL),
};

/// A place that has been seen to take files.
pub enum Destination {
    /// The receipt gets a new name in it.
    Folder(PathBuf),
    File(PathBuf),
}

fn try_writing(dir: &Path, remedy: &str) -> Result<()> {
    let tried = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
    tried.map(drop).with_context(|| format!("cannot write a receipt in {}; {remedy}", dir.display()))
}

fn is_complete(stored: &Stored) -> bool {
    Summary::of(stored.items, &stored.rows).attempted >= stored.items
}

impl Destination {
    pub fn folder(dir: &Path) -> Result<Destination> {
        try_writing(dir, "name another folder with --results")?;
        Ok(Destination::Folder(dir.into()))
    }

    /// `is_limited` says that the run is to send only some of its items.
    pub fn file(path: &Path, is_limited: bool) -> Result<Destination> {
        EVAL_RECEIPT.check_replaceable(path).context("--out")?;
        let real = output::resolve(path)?;
        ensure!(
            !(is_limited && stored::read(&real).is_ok_and(|stored| is_complete(&stored))),
            "--out: {} is a complete receipt, which a run with --limit does not replace. Name another file",
            path.display()
        );
        try_writing(output::folder_of(&real), "name another file with --out")?;
        Ok(Destination::File(path.into()))
    }

    /// Where the unfinished run of this `name` keeps its answers.
    pub(crate) fn journal(&self, name: &str) -> PathBuf {
        match self {
            Destination::Folder(dir) => dir.join(format!(".eval.{name}.resume")),
            Destination::File(path) => path.with_added_extension(format!("{name}.resume")),
        }
    }

    /// Returns the receipt's path. That of a run which has not finished goes beside an earlier one, not over it.
    pub fn publish<T: Serialize>(&self, receipt: &Receipt<T>, server: &Server, has_finished: bool) -> Result<PathBuf> {
        let text = receipt.text()?;
        let keep_as_new = |dir: &Path, stem: &str| {
            let mut draft = Draft::in_folder(dir)?;
            draft.append(text.as_bytes())?;
            Ok(dir.join(draft.keep_as_new(stem)?))
        };
        match self {
            Destination::Folder(dir) => keep_as_new(dir, &stem(receipt, server)),
            Destination::File(path) => {
                let real = output::resolve(path)?;
                let is_taken = real.metadata().is_ok_and(|found| found.len() > 0);
                // Something else may have taken the name while the run lasted.
                if (has_finished || !is_taken) && EVAL_RECEIPT.check_replaceable(path).is_ok() {
                    return EVAL_RECEIPT.write(path, text.as_bytes()).map(|()| path.clone());
                }
                log::info!("{} is left as it was", path.display());
                let stem = real.file_stem().unwrap_or_default().to_string_lossy();
                let ending = if has_finished { "new" } else { "incomplete" };
                keep_as_new(output::folder_of(&real), &format!("{stem}.{ending}"))
            }
        }
    }
}

/// Fit for a file's name, whatever the server called itself.
fn stem<T>(receipt: &Receipt<T>, server: &Server) -> String {
    let ending = if receipt.format == EVAL { "eval".into() } else { format!("{:?}", receipt.workload) };
    let text = format!("{} {} {} {} {ending}", &receipt.date[..10], server.card, server.model, server.precision);
    let text = text.to_ascii_lowercase().replace("(r)", "").replace("(tm)", "");
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(200).collect()
}
