//! The one rule for what a command writes: a file is replaced only by a complete one of its own kind, atomically.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use tempfile::NamedTempFile;

/// The most links that are followed in one path, as in Linux.
const MAX_LINKS: usize = 40;

/// What a command writes, and how it knows an earlier one.
pub struct Kind {
    /// Completes "it is no …".
    pub name: &'static str,
    pub recognizes: fn(&Path) -> bool,
}

impl Kind {
    /// Fails unless `path` is free, an empty file, or a file of this kind that may be written.
    pub fn check_replaceable(&self, path: &Path) -> Result<()> {
        let name = path.display();
        let real = resolve(path)?;
        let is_folder = real.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(!is_folder, "{name} is a folder. Name a file");
        let Ok(found) = real.metadata() else { return Ok(()) };
        ensure!(
            found.is_file() && (found.len() == 0 || (self.recognizes)(&real)),
            "{name} exists and is no {}, so it is not replaced. Name another file",
            self.name
        );
        ensure!(!found.permissions().readonly(), "{name} is read-only, so it is not replaced. Name another file");
        Ok(())
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.check_replaceable(path)?;
        let mut draft = Draft::of(path)?;
        draft.append(bytes)?;
        draft.replace().map(drop)
    }
}

/// A file that has a hidden name until it is complete. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    /// What errors call it: the file that it is to replace, with its links followed, or else its folder.
    target: PathBuf,
}

impl Draft {
    /// Begins a file that is to get a new name in `folder`.
    pub fn in_folder(folder: &Path) -> Result<Draft> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".hunch-draft-").permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Draft { file, target: folder.into() })
    }

    /// Begins the next `path`, which keeps the permissions of the last. A link is written through.
    pub fn of(path: &Path) -> Result<Draft> {
        let target = resolve(path)?;
        let Draft { file, .. } = Draft::in_folder(folder_of(&target))?;
        if let Ok(earlier) = target.metadata() {
            file.as_file().set_permissions(earlier.permissions()).with_context(|| cannot_write(path))?;
        }
        Ok(Draft { file, target })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file().write_all(bytes).with_context(|| cannot_write(&self.target))
    }

    /// Takes the place of whatever has the name. Returns the file, still open at its end.
    pub fn replace(self) -> Result<File> {
        let Draft { file, target } = self;
        file.as_file().sync_all().with_context(|| cannot_write(&target))?;
        let file = file.persist(&target).with_context(|| cannot_write(&target))?;
        sync_folder(folder_of(&target));
        Ok(file)
    }

    /// Replaces nothing: takes the first free name of `STEM.json`, `STEM-2.json` and so on, in the draft's folder.
    pub fn keep_as_new(self, stem: &str) -> Result<String> {
        let Draft { mut file, target } = self;
        file.as_file().sync_all().with_context(|| cannot_write(&target))?;
        let folder = folder_of(file.path()).to_owned();
        let mut name = format!("{stem}.json");
        for next in 2.. {
            match file.persist_noclobber(folder.join(&name)) {
                Ok(_) => break,
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
                Err(other) => return Err(other.error).with_context(|| cannot_write(&target)),
            }
            name = format!("{stem}-{next}.json");
        }
        sync_folder(&folder);
        Ok(name)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Makes a new name outlast a power cut, on the file systems that allow it.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Where `path` leads once its missing folders are made: absolute, with no link and no `..`. It need not exist.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut rest = std::path::absolute(path).with_context(|| format!("cannot find {path:?}"))?;
    'links: for _ in 0..=MAX_LINKS {
        let mut real = PathBuf::new();
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            if part == Component::ParentDir {
                real.pop();
                continue;
            }
            real.push(part);
            if let Ok(link) = fs::read_link(&real) {
                real.pop();
                rest = real.join(link).components().chain(parts).collect();
                continue 'links;
            }
        }
        return Ok(real);
    }
    bail!("{} leads through over {MAX_LINKS} links", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    const GREETING: Kind =
        Kind { name: "greeting", recognizes: |path| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"hello")) };

    #[test]
    fn a_path_is_resolved_through_links_and_folders_that_do_not_exist() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        for (link, to) in [("deep", "a/b"), ("dangling", "deep/new"), ("loop", "loop")] {
            symlink(to, root.join(link)).unwrap();
        }
        for (path, real) in [("x/../a/y", "a/y"), ("x/../deep/../y", "a/y"), ("dangling/./z", "a/b/new/z")] {
            assert_eq!(resolve(&root.join(path)).unwrap(), root.join(real));
        }
        assert!(resolve(&root.join("loop")).is_err());
    }

    #[test]
    fn only_a_complete_file_of_the_same_kind_replaces_one() {
        let dir = tempfile::tempdir().unwrap();
        let [file, link, foreign] = ["file", "link", "foreign"].map(|name| dir.path().join(name));
        symlink("file", &link).unwrap();
        GREETING.write(&link, b"hello").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        Draft::of(&link).unwrap().append(b"hello, but cut sh").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"hello");

        GREETING.write(&link, b"hello again").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"hello again");
        assert!(link.is_symlink() && file.metadata().unwrap().mode() & 0o777 == 0o600);

        fs::write(&foreign, "rows").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o400)).unwrap();
        for (path, cause) in [("foreign", "is no greeting"), ("x/../foreign", "is no greeting"), ("link", "read-only")]
        {
            assert!(GREETING.write(&dir.path().join(path), b"hello").unwrap_err().to_string().contains(cause));
        }
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
    }
}
