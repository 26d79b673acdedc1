//! The named knowledge documents. With a folder, that is the only copy, so replicas can share one.

use super::folder::Folder;
use anyhow::Result;
use hunch_core::refusal::Refusal;
use hunch_core::request::trim_knowledge;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MOST_DOCUMENTS: usize = 64;
const NAME_RULE: &str =
    "A name has 1 to 64 ASCII letters, digits, `.`, `_` and `-`, and starts with a letter or digit.";

pub enum Library {
    Memory(Mutex<BTreeMap<String, String>>),
    Folder(Folder),
}

fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The string form of a 422, which these routes' clients expect.
pub fn unfit(message: &str) -> Refusal {
    Refusal { status: 422, detail: message.into() }
}

/// The folder's faults are the operator's, not the request's.
fn fault(error: anyhow::Error) -> Refusal {
    hunch_core::Error(format!("{error:#}")).into()
}

fn lock<T>(documents: &Mutex<T>) -> MutexGuard<'_, T> {
    documents.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Library {
    /// Refuses a folder with a text file that could not be served.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let Some(path) = folder else { return Ok(Self::Memory(Mutex::default())) };
        let folder = Folder::open(path)?;
        if let Some((_, files)) = folder.files()?.into_iter().find(|(name, _)| !is_name(name)) {
            anyhow::bail!("{:?} in {} cannot be a document. {NAME_RULE} Rename it.", files[0], path.display());
        }
        let library = Self::Folder(folder);
        library.all().map_err(|refusal| anyhow::anyhow!("{}: {refusal}.", path.display()))?;
        Ok(library)
    }

    fn names(&self) -> Result<Vec<String>, Refusal> {
        Ok(match self {
            Self::Memory(documents) => lock(documents).keys().cloned().collect(),
            Self::Folder(folder) => folder.files().map_err(fault)?.into_keys().filter(|name| is_name(name)).collect(),
        })
    }

    /// As a request's `knowledge` would be: not blank, and without trailing whitespace.
    pub fn get(&self, name: &str) -> Result<Option<String>, Refusal> {
        let text = match self {
            Self::Memory(documents) => lock(documents).get(name).cloned(),
            Self::Folder(folder) if is_name(name) => folder.read(name).map_err(fault)?,
            Self::Folder(_) => None,
        };
        match text.as_deref().map(trim_knowledge) {
            Some("") => Err(fault(anyhow::anyhow!("the document {name} in the knowledge folder is blank"))),
            text => Ok(text.map(String::from)),
        }
    }

    /// Names and texts, sorted.
    pub fn all(&self) -> Result<Vec<(String, String)>, Refusal> {
        let named = |name: String| self.get(&name).map(|text| Some((name, text?))).transpose();
        self.names()?.into_iter().filter_map(named).collect()
    }

    /// Whether `put` would take a document of this name.
    pub fn admit(&self, name: &str) -> Result<(), Refusal> {
        if !is_name(name) {
            return Err(unfit(NAME_RULE));
        }
        let names = self.names()?;
        if names.len() >= MOST_DOCUMENTS && !names.iter().any(|known| known == name) {
            return Err(unfit(&format!("The library is full: it holds {} documents. Delete one first.", names.len())));
        }
        Ok(())
    }

    pub fn put(&self, name: &str, text: &str) -> Result<(), Refusal> {
        match self {
            Self::Memory(documents) => drop(lock(documents).insert(name.into(), text.into())),
            Self::Folder(folder) => folder.write(name, text).map_err(fault)?,
        }
        Ok(())
    }

    /// Whether there was such a document.
    pub fn remove(&self, name: &str) -> Result<bool, Refusal> {
        match self {
            Self::Memory(documents) => Ok(lock(documents).remove(name).is_some()),
            Self::Folder(folder) => Ok(is_name(name) && folder.remove(name).map_err(fault)?),
        }
    }
}
