//! Reads a checkpoint's small files, with errors that name them.

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{fs, io, path::Path};

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

pub fn unreadable(path: &Path, error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{} is missing. Download or copy the whole model again", name(path)),
        _ => anyhow!("cannot read {}: {error}", name(path)),
    }
}

/// A clone made without Git LFS has these in place of its large files.
pub fn refuse_lfs_pointer(path: &Path, bytes: &[u8]) -> Result<()> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder",
        name(path)
    );
    Ok(())
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|error| unreadable(path, error))?;
    refuse_lfs_pointer(path, &bytes)?;
    crate::text::decode(&bytes).with_context(|| name(path))
}

/// A file that holds one JSON object.
pub fn read_object(path: &Path) -> Result<Value> {
    let value: Value =
        serde_json::from_str(&read_text(path)?).with_context(|| format!("{} is not valid JSON", name(path)))?;
    ensure!(value.is_object(), "{} does not hold a JSON object", name(path));
    Ok(value)
}

/// A field of an object, where null is the same as absent.
pub fn optional<T: DeserializeOwned>(object: &Value, key: &str) -> Result<Option<T>> {
    let present = object.get(key).filter(|value| !value.is_null());
    present.map(|value| T::deserialize(value).with_context(|| format!("`{key}` is wrong"))).transpose()
}

pub fn required<T: DeserializeOwned>(object: &Value, key: &str) -> Result<T> {
    optional(object, key)?.with_context(|| format!("`{key}` is missing"))
}

/// Refuses a setting that is present with any value but the one that the engine implements.
pub fn only(object: &Value, key: &str, supported: impl Into<Value>) -> Result<()> {
    let found = &object[key];
    let supported = supported.into();
    let same = *found == supported || found.as_f64().is_some_and(|number| Some(number) == supported.as_f64());
    ensure!(found.is_null() || same, "`{key}` is {found}, but only {supported} is supported");
    Ok(())
}
