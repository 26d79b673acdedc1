//! What a cache holds, and how large each part is. Nothing here writes.
//!
//! The cache's own folders, such as `models`, may be symbolic links. No link below them is a part of the cache.

use crate::download::partial_dir;
use crate::hf_cache::read_commit;
use crate::name;
use anyhow::{Context, Result};
use hunch_checkpoint::catalogue::{ENTRIES, Entry};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// The folders of a cache that belong to no model, each with what it is for.
const OTHER_FOLDERS: [(&str, &str); 3] = [
    ("hash-states", "notes that speed up verification"),
    ("toolchain", "the compilers that build hunch"),
    ("tuning", "this machine's choice of kernels"),
];

/// One part of a cache.
pub struct Item {
    /// What `hunch remove` calls it. For a download, `--model` takes that name too.
    pub name: String,
    pub path: PathBuf,
    /// The size of its files, with a download's tiles.
    pub bytes: u64,
    pub kind: Kind,
}

pub enum Kind {
    Download(Download),
    /// The tiles of mapped weights whose model is not among the downloads.
    Tiles,
    /// What `hunch remove` never touches, in words.
    Other(&'static str),
}

/// One commit of a repository.
pub struct Download {
    pub repository: String,
    pub commit: String,
    /// The branches and tags that stood for the commit when they were last fetched, each with its file.
    pub refs: Vec<(String, PathBuf)>,
    pub entry: Option<&'static Entry>,
    pub is_unfinished: bool,
    /// The folder of its tiles, if it was served with mapped weights.
    pub tiles: Option<PathBuf>,
    /// Its folder, or its repository's, is a symbolic link.
    pub is_linked: bool,
}

impl Item {
    /// What it is, in a few words.
    pub fn remark(&self) -> &'static str {
        match &self.kind {
            Kind::Download(Download { is_linked: true, .. }) => "a model elsewhere, through a symbolic link",
            Kind::Download(Download { is_unfinished: true, .. }) => "an unfinished download",
            Kind::Download(Download { tiles: Some(_), .. }) => "a model, with its tiles",
            Kind::Download(_) => "a model",
            Kind::Tiles => "tiles for --weights mapped",
            Kind::Other(remark) => remark,
        }
    }
}

/// The downloads, then the tiles of other models, then the rest.
pub fn inventory(root: &Path) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let mut tiles = children(&root.join("tiles"))?;
    for folder in children(&root.join("models"))? {
        let repository = file_name(&folder).replacen("--", "/", 1);
        if !folder.is_dir() || !name::is_repository(&repository) {
            items.push(foreign(root, folder));
            continue;
        }
        for path in children(&folder)? {
            match file_name(&path).as_str() {
                ".lock" | ".draft" | "refs" => {}
                commit if name::is_commit(commit) && path.is_dir() => {
                    let own_tiles = tiles.extract_if(.., |tiles| tiles.ends_with(commit) && !tiles.is_symlink()).next();
                    items.push(download(&repository, &folder, commit, own_tiles)?);
                }
                _ => items.push(foreign(root, path)),
            }
        }
    }
    for path in tiles {
        // A start that is checking its kernels has a temporary folder here.
        let is_passing = file_name(&path).starts_with(".tmp") || (path.is_file() && has_extension(&path, "lock"));
        if path.is_symlink() {
            items.push(foreign(root, path));
        } else if !is_passing {
            items.push(item(root, path, Kind::Tiles));
        }
    }
    for (folder, remark) in OTHER_FOLDERS {
        items.extend(root.join(folder).exists().then(|| item(root, root.join(folder), Kind::Other(remark))));
    }
    Ok(items)
}

fn download(repository: &str, folder: &Path, commit: &str, tiles: Option<PathBuf>) -> Result<Item> {
    let path = folder.join(commit);
    let mut ref_files = children(&folder.join("refs"))?;
    ref_files.retain(|file| read_commit(file).as_deref() == Some(commit));
    let refs: Vec<_> = ref_files.into_iter().map(|file| (file_name(&file).replace("%2F", "/"), file)).collect();
    let entry = ENTRIES.iter().find(|entry| entry.repository == repository && entry.revision == commit);
    let revision = refs.first().map_or(commit, |(name, _)| name);
    let name = entry.map_or_else(|| format!("{repository}@{revision}"), |entry| entry.name.into());
    let is_linked = folder.is_symlink() || path.is_symlink();
    let is_unfinished = partial_dir(&path).exists();
    let bytes = tiles.iter().chain([&path]).map(|path| bytes_of(path)).sum();
    let download =
        Download { repository: repository.into(), commit: commit.into(), refs, entry, is_unfinished, tiles, is_linked };
    Ok(Item { name, path, bytes, kind: Kind::Download(download) })
}

fn item(root: &Path, path: PathBuf, kind: Kind) -> Item {
    let name = path.strip_prefix(root).unwrap_or(&path).display().to_string();
    Item { name, bytes: bytes_of(&path), path, kind }
}

fn foreign(root: &Path, path: PathBuf) -> Item {
    item(root, path, Kind::Other("not written by hunch"))
}

/// What a folder holds, in the order of the names. A folder that is not there holds nothing.
pub(crate) fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    paths.sort();
    Ok(paths)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

/// The size of a file, or of all that can be read below a folder. A symbolic link counts for nothing.
fn bytes_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => children(path).unwrap_or_default().iter().map(|child| bytes_of(child)).sum(),
        Ok(found) if found.is_file() => found.len(),
        _ => 0,
    }
}
