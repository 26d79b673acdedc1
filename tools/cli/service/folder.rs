//! Knowledge documents as files: `NAME.txt` or `NAME.md`, holding the text and nothing else.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const BYTE_ORDER_MARK: &str = "\u{feff}";
const PARTIAL: &str = ".partial-";
/// A write that has taken this long was cut short, and is not another replica's.
const STALE: Duration = Duration::from_secs(3600);
/// The largest file of a document. No request can carry more.
const MAX_BYTES: u64 = 64 << 20;

pub struct Folder {
    pub path: PathBuf,
    /// Whether it is in the user's state folder. Then nobody else may read it, and it is made when it gets its first document.
    pub is_private: bool,
}

/// The folder takes no changes, and asking again would not help.
#[derive(Debug)]
pub struct Unwritable(ErrorKind);

impl std::fmt::Display for Unwritable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the server's knowledge folder cannot be written ({})", self.0)
    }
}

impl std::error::Error for Unwritable {}

/// An error of writing with only its kind, since a client must not learn the folder's path.
fn unwritable(error: io::Error) -> Unwritable {
    Unwritable(error.kind())
}

/// The only one of a name's files, if it has any.
fn only(mut files: Vec<String>) -> Result<Option<String>> {
    files.sort();
    ensure!(files.len() <= 1, "{} have the same name in the knowledge folder. Remove one", files.join(" and "));
    Ok(files.pop())
}

impl Folder {
    /// A folder that the user named. It is made if need be.
    pub fn named(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)
            .with_context(|| format!("--knowledge-dir {} is not a folder and cannot be made one", path.display()))?;
        Ok(Self { path: path.into(), is_private: false }.swept())
    }

    pub fn private(path: PathBuf) -> Self {
        Self { path, is_private: true }.swept()
    }

    /// Removes what killed writes have left.
    fn swept(self) -> Self {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|data| data.modified()).ok().and_then(|time| time.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(PARTIAL) && age.is_some_and(|age| age > STALE) {
                let _ = fs::remove_file(entry.path());
            }
        }
        self
    }

    /// The names of its text files, by stem. Hidden ones do not count.
    pub fn files(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        if self.is_private && !self.path.is_dir() {
            return Ok(files);
        }
        for entry in fs::read_dir(&self.path).context("cannot list the knowledge folder")? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().into_owned();
            let Some((stem, kind)) = file.rsplit_once('.').filter(|_| !file.starts_with('.')) else { continue };
            let is_text = ["txt", "md"].iter().any(|known| kind.eq_ignore_ascii_case(known));
            if is_text && !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.entry(stem.into()).or_default().push(file);
            }
        }
        Ok(files)
    }

    fn files_of(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.files()?.remove(name).unwrap_or_default())
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        self.read_one_of(self.files_of(name)?)
    }

    /// The text of the document whose entry in [`Folder::files`] this is.
    pub fn read_one_of(&self, files: Vec<String>) -> Result<Option<String>> {
        let Some(file) = only(files)? else { return Ok(None) };
        let path = self.path.join(&file);
        let read = || {
            let data = fs::metadata(&path)?;
            ensure!(data.is_file() && data.len() <= MAX_BYTES, "it is not a plain file of at most {MAX_BYTES} bytes");
            decode(fs::read(&path)?)
        };
        match read() {
            // Another replica has just deleted it.
            Err(_) if path.symlink_metadata().is_err() => Ok(None),
            text => text.map(Some).with_context(|| format!("cannot read {file} in the knowledge folder")),
        }
    }

    /// Whenever the process or the machine stops, the file is the old text or the new, whole.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let file = only(self.files_of(name)?)?.unwrap_or_else(|| format!("{name}.txt"));
        if self.is_private {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path).map_err(unwritable)?;
        }
        let permissions = fs::Permissions::from_mode(if self.is_private { 0o600 } else { 0o666 });
        let partial = tempfile::Builder::new().prefix(PARTIAL).permissions(permissions).tempfile_in(&self.path);
        let partial = partial.map_err(unwritable)?;
        partial.as_file().write_all(encode(text).as_bytes()).map_err(unwritable)?;
        let keep = || -> Result<()> {
            partial.as_file().sync_all()?;
            partial.persist(self.path.join(&file)).map_err(|error| error.error)?;
            self.sync()
        };
        keep().with_context(|| format!("cannot write {file} in the knowledge folder"))
    }

    /// Whether there was such a document.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let Some(file) = only(self.files_of(name)?)? else { return Ok(false) };
        match fs::remove_file(self.path.join(&file)) {
            Ok(()) => self.sync().map(|()| true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(unwritable(error).into()),
        }
    }

    fn sync(&self) -> Result<()> {
        Ok(File::open(&self.path)?.sync_all()?)
    }
}

/// A mark goes before the few texts that `decode` would otherwise misread.
fn encode(text: &str) -> String {
    [if text.starts_with(BYTE_ORDER_MARK) || text.contains('\0') { BYTE_ORDER_MARK } else { "" }, text].concat()
}

/// A document's text. Only one that [`encode`] marked may hold U+0000, which is how UTF-16 with no mark reads.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let text = hunch_checkpoint::text::decode(&bytes)?;
    ensure!(
        !text.contains('\0') || bytes.starts_with(BYTE_ORDER_MARK.as_bytes()),
        "it holds zero bytes, as UTF-16 with no byte order mark would. Save it as UTF-8"
    );
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn files_are_read_as_editors_save_them_or_refused_with_the_cause() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}Café 🙂\n".encode_utf16().flat_map(unit).collect();
        for bytes in ["\u{feff}Café 🙂\n".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(bytes).unwrap(), "Café 🙂\n");
        }
        for (bytes, cause) in [
            (&b"a\nCaf\xe9"[..], "line 2"),
            (b"a\0b\0", "zero bytes"),
            (b"\xff\xfea", "not UTF-16LE"),
            (b"\xff\xfe\0\0a\0\0\0", "zero bytes"),
        ] {
            assert!(decode(bytes.into()).unwrap_err().to_string().contains(cause), "{bytes:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_text_comes_back_as_it_was_written(text in "(\u{feff}|\u{fffe}|\0|\r\n|.){0,6}") {
            prop_assert_eq!(decode(encode(&text).into()).unwrap(), text);
        }
    }
}
