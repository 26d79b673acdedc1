//! Knowledge documents as files: `NAME.txt` or `NAME.md`, holding the text and nothing else.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const BYTE_ORDER_MARK: &str = "\u{feff}";
const PARTIAL: &str = ".partial-";
/// A write that has taken this long was cut short, and is not another replica's.
const STALE: Duration = Duration::from_secs(3600);
/// No request can carry more.
const MOST_BYTES: u64 = 64 << 20;

pub struct Folder(PathBuf);

impl Folder {
    /// Makes it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)
            .with_context(|| format!("--knowledge-dir {} is not a folder and cannot be made one", path.display()))?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|data| data.modified()).ok().and_then(|time| time.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(PARTIAL) && age.is_some_and(|age| age > STALE) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(Self(path.into()))
    }

    /// The names of its text files, by stem. Hidden ones do not count.
    pub fn files(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for entry in fs::read_dir(&self.0).context("cannot list the knowledge folder")? {
            let file = entry?.file_name().to_string_lossy().into_owned();
            let Some((stem, kind)) = file.rsplit_once('.').filter(|_| !file.starts_with('.')) else { continue };
            if ["txt", "md"].iter().any(|known| kind.eq_ignore_ascii_case(known)) {
                files.entry(stem.into()).or_default().push(file);
            }
        }
        Ok(files)
    }

    /// The one file of that name, if there is one.
    fn file(&self, name: &str) -> Result<Option<String>> {
        let mut files = self.files()?.remove(name).unwrap_or_default();
        files.sort();
        ensure!(files.len() <= 1, "{} have the same name in the knowledge folder. Remove one", files.join(" and "));
        Ok(files.pop())
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let Some(file) = self.file(name)? else { return Ok(None) };
        let path = self.0.join(&file);
        let read = || {
            let data = fs::metadata(&path)?;
            ensure!(data.is_file() && data.len() <= MOST_BYTES, "it is not a plain file of at most {MOST_BYTES} bytes");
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
        let file = self.file(name)?.unwrap_or_else(|| format!("{name}.txt"));
        let write = || -> Result<()> {
            let mut builder = tempfile::Builder::new();
            let mut partial = builder
                .prefix(PARTIAL)
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(&self.0)
                .map_err(|error| error.kind())
                .map_err(std::io::Error::from)?;
            partial.write_all(encode(text).as_bytes())?;
            partial.as_file().sync_all()?;
            partial.persist(self.0.join(&file)).map_err(|error| error.error)?;
            self.sync()
        };
        write().with_context(|| format!("cannot write {file} in the knowledge folder"))
    }

    /// Whether there was such a document.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let Some(file) = self.file(name)? else { return Ok(false) };
        match fs::remove_file(self.0.join(&file)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            removed => removed
                .with_context(|| format!("cannot remove {file} from the knowledge folder"))
                .and_then(|()| self.sync())
                .map(|()| true),
        }
    }

    fn sync(&self) -> Result<()> {
        Ok(File::open(&self.0)?.sync_all()?)
    }
}

/// A mark goes before the few texts that `decode` would otherwise misread.
fn encode(text: &str) -> String {
    [if text.starts_with(BYTE_ORDER_MARK) || text.contains('\0') { BYTE_ORDER_MARK } else { "" }, text].concat()
}

/// UTF-8, or UTF-16 with its byte order mark.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        let text = String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok()
            .filter(|text| rest.is_empty() && !text.starts_with('\0'))
            .context("its UTF-16 is broken. Save it as UTF-8")
    };
    let utf8 = |bytes: &[u8]| {
        str::from_utf8(bytes).map(String::from).or_else(|error| {
            let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            bail!("line {line} is not UTF-8. Save it as UTF-8")
        })
    };
    match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest),
        _ if bytes.contains(&0) => {
            bail!("it holds zero bytes, as UTF-16 with no byte order mark would. Save it as UTF-8")
        }
        _ => utf8(&bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn files_are_read_as_editors_save_them_or_refused_with_the_cause() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}Café 🙂\n".encode_utf16().flat_map(unit).collect();
        for bytes in ["\u{feff}Café 🙂\n".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(bytes).unwrap(), "Café 🙂\n");
        }
        for (bytes, cause) in [
            (&b"a\nCaf\xe9"[..], "line 2"),
            (b"a\0b\0", "zero bytes"),
            (b"\xff\xfea", "broken"),
            (b"\xff\xfe\0\0a\0\0\0", "broken"),
        ] {
            assert!(decode(bytes.into()).unwrap_err().to_string().contains(cause), "{bytes:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_text_comes_back_as_it_was_written(text in "(\u{feff}|\u{fffe}|\0|\r\n|.){0,6}") {
            prop_assert_eq!(decode(encode(&text).into()).unwrap(), text);
        }
    }
}
