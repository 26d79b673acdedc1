//! The named knowledge documents. With a folder, that is the only copy, so replicas can share one.

use super::folder::{Folder, Unwritable};
use anyhow::{Result, anyhow, bail, ensure};
use hunch_core::refusal::Refusal;
use hunch_core::request::trim_knowledge;
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_DOCUMENTS: usize = 64;
const NAME_RULE: &str =
    "A name has 1 to 64 ASCII letters, digits, `.`, `_` and `-`, and starts with a letter or digit.";
const STORAGE_REMEDY: &str = "Serve with --knowledge-dir and a folder that can be written, or with --knowledge-dir \
    none to keep documents in memory until exit.";

pub enum Library {
    Memory(Mutex<BTreeMap<String, String>>),
    Folder(Folder),
    /// Documents are to outlast the process, and the user has no state folder.
    Nowhere,
}

/// A document's name, and its text or why it has none.
pub type Entry = (String, Result<String>);

fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The string form of a 422, which these routes' clients expect.
pub fn unfit(message: &str) -> Refusal {
    Refusal { status: 422, detail: message.into() }
}

/// The folder's faults are the operator's, not the request's. One that no retry can mend gets no 5xx.
fn fault(error: anyhow::Error) -> Refusal {
    if error.is::<Unwritable>() {
        return unfit(&format!("Nothing was changed: {error:#}. {STORAGE_REMEDY}"));
    }
    hunch_core::Error(format!("{error:#}")).into()
}

fn lock<T>(documents: &Mutex<T>) -> MutexGuard<'_, T> {
    documents.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where the XDG Base Directory specification keeps what outlasts a restart.
fn state_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    given.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).filter(|path| path.is_absolute())
}

/// A file's text as a request's `knowledge` would be: not blank, and without trailing whitespace.
fn as_knowledge(name: &str, mut text: String) -> Result<String> {
    text.truncate(trim_knowledge(&text).len());
    ensure!(!text.is_empty(), "the document {name} in the knowledge folder is blank");
    Ok(text)
}

impl Library {
    /// `flag` is `--knowledge-dir`. Without it, a server that will have the same `port` again gets a folder of its own.
    pub fn open(flag: Option<&Path>, port: Option<NonZeroU16>) -> Result<Self> {
        let library = match (flag, port) {
            (Some(path), _) if path.as_os_str() != "none" => Self::Folder(Folder::named(path)?),
            (None, Some(port)) => match state_folder() {
                Some(state) => Self::Folder(Folder::private(state.join(format!("hunch/knowledge/{port}")))),
                None => Self::Nowhere,
            },
            _ => Self::Memory(Mutex::default()),
        };
        // What needs no model to be found wrong is found before the model is loaded.
        if matches!(&library, Self::Folder(folder) if !folder.is_private) {
            library.check(|_| Ok(()))?;
        }
        Ok(library)
    }

    /// Tries every document on `usable`. A bad one in a folder that the user named is an error. In the state folder,
    /// where another model or `--max-context` may have left it, it is a warning.
    pub fn check(&self, usable: impl Fn(&str) -> Result<(), Refusal>) -> Result<()> {
        let Self::Folder(folder) = self else { return Ok(()) };
        let path = folder.path.display();
        let mut documents = 0;
        for (name, text) in self.entries().map_err(|refusal| anyhow!("{path}: {refusal}"))? {
            match text.and_then(|text| Ok(usable(&text)?)) {
                Ok(()) => documents += 1,
                Err(error) if folder.is_private => {
                    eprintln!("warning: the document {name:?} in {path} cannot be used: {error:#}")
                }
                Err(error) => {
                    bail!("the document {} in --knowledge-dir cannot be used: {error:#}", name.escape_debug())
                }
            }
        }
        if folder.is_private && documents > 0 {
            eprintln!("knowledge: {documents} registered, in {path}");
        }
        Ok(())
    }

    fn names(&self) -> Result<Vec<String>, Refusal> {
        Ok(match self {
            Self::Memory(documents) => lock(documents).keys().cloned().collect(),
            Self::Folder(folder) => folder.files().map_err(fault)?.into_keys().filter(|name| is_name(name)).collect(),
            Self::Nowhere => Vec::new(),
        })
    }

    /// A document's text, as a request's `knowledge` would be: not blank, and without trailing whitespace.
    pub fn get(&self, name: &str) -> Result<Option<String>, Refusal> {
        match self {
            Self::Memory(documents) => Ok(lock(documents).get(name).cloned()),
            Self::Folder(folder) if is_name(name) => {
                let text = folder.read(name).map_err(fault)?;
                text.map(|text| as_knowledge(name, text)).transpose().map_err(fault)
            }
            Self::Folder(_) | Self::Nowhere => Ok(None),
        }
    }

    /// Sorted by name. The folder is listed once, and each file is read when its turn comes.
    pub fn entries(&self) -> Result<Box<dyn Iterator<Item = Entry> + '_>, Refusal> {
        let Self::Folder(folder) = self else {
            let entry = |name: String| self.get(&name).ok().flatten().map(|text| (name, Ok(text)));
            return Ok(Box::new(self.names()?.into_iter().filter_map(entry)));
        };
        let entry = |(name, files): (String, Vec<String>)| {
            let text = if is_name(&name) {
                folder.read_one_of(files).transpose()?.and_then(|text| as_knowledge(&name, text))
            } else {
                Err(anyhow!("{:?} cannot be a document. {NAME_RULE} Rename it", files[0]))
            };
            Some((name, text))
        };
        Ok(Box::new(folder.files().map_err(fault)?.into_iter().filter_map(entry)))
    }

    /// Whether `put` would take a document of this name.
    pub fn admit(&self, name: &str) -> Result<(), Refusal> {
        if !is_name(name) {
            return Err(unfit(NAME_RULE));
        }
        let names = self.names()?;
        if names.len() >= MAX_DOCUMENTS && !names.iter().any(|known| known == name) {
            return Err(unfit(&format!("The library is full: it holds {} documents. Delete one first.", names.len())));
        }
        Ok(())
    }

    pub fn put(&self, name: &str, text: &str) -> Result<(), Refusal> {
        match self {
            Self::Memory(documents) => drop(lock(documents).insert(name.into(), text.into())),
            Self::Folder(folder) => folder.write(name, text).map_err(fault)?,
            Self::Nowhere => {
                return Err(unfit(&format!("The server has no home folder to keep documents in. {STORAGE_REMEDY}")));
            }
        }
        Ok(())
    }

    /// Whether there was such a document.
    pub fn remove(&self, name: &str) -> Result<bool, Refusal> {
        match self {
            Self::Memory(documents) => Ok(lock(documents).remove(name).is_some()),
            Self::Folder(folder) => Ok(is_name(name) && folder.remove(name).map_err(fault)?),
            Self::Nowhere => Ok(false),
        }
    }
}
