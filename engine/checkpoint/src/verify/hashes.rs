//! Lists of what a model's files should hash to, and the three spellings they come in: `sha256sum` lines, a d3
//! package's manifest, and the hub's listing.

use anyhow::{Context, Result, bail, ensure};
use hunch_core::family::FamilyName;
use serde::Deserialize;
use std::collections::BTreeMap;

pub const SUMS: &str = "SHA256SUMS";
pub const MANIFEST: &str = "MODEL_MANIFEST.json";

/// A file's hash, in lower-case hex.
#[derive(Clone, Debug, PartialEq)]
pub enum Digest {
    Sha256(String),
    /// Git's SHA-1 object name, which is all that the hub gives for a small file.
    GitBlob(String),
}

impl Digest {
    /// The hub's name for a file's content, which its caches keep too.
    pub fn of_etag(etag: &str) -> Option<Digest> {
        let hex = etag.to_ascii_lowercase();
        if is_hex(etag, 40) { Some(Digest::GitBlob(hex)) } else { is_hex(etag, 64).then_some(Digest::Sha256(hex)) }
    }

    pub fn hex(&self) -> &str {
        let (Digest::Sha256(hex) | Digest::GitBlob(hex)) = self;
        hex
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub digest: Digest,
    pub bytes: Option<u64>,
}

/// What is expected of each file, by file name.
pub type Hashes = BTreeMap<String, Expected>;

/// Whether hunch reads a file of this name. Model cards, other scripts and other runtimes' weights are neither
/// downloaded nor missed.
pub fn is_model_file(name: &str) -> bool {
    const COMMON_FILES: [&str; 5] = [
        "config.json",
        "hf_quant_config.json",
        "model.safetensors.index.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ];
    let is_a_family_s = FamilyName::ALL.iter().any(|family| family.facts().own_files.contains(&name));
    let is_weights = name.ends_with(".safetensors") && is_plain_path(name) && !name.contains('/');
    COMMON_FILES.contains(&name) || is_a_family_s || is_weights
}

/// Whether `text` can stand in a URL and in a path as it is, and stays below the folder it is joined to.
pub fn is_plain_path(text: &str) -> bool {
    text.split('/').all(|part| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
        !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_plain)
    })
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A file to which two lists give different SHA-256s.
pub fn contradiction(one: &Hashes, other: &Hashes) -> Option<String> {
    let differs = |(name, expected): &(&String, &Expected)| match (&expected.digest, other.get(*name)) {
        (Digest::Sha256(ours), Some(Expected { digest: Digest::Sha256(theirs), .. })) => ours != theirs,
        _ => false,
    };
    one.iter().find(differs).map(|(name, _)| name.clone())
}

fn add_sha256(hashes: &mut Hashes, name: &str, hex: &str, bytes: Option<u64>) -> Result<()> {
    ensure!(is_hex(hex, 64), "{hex:?}, given for {name}, is not a SHA-256 of 64 hex digits");
    let name = name.trim_start_matches("./").trim_start_matches(".\\");
    let expected = Expected { digest: Digest::Sha256(hex.to_ascii_lowercase()), bytes };
    if is_model_file(name) && hashes.insert(name.into(), expected.clone()).is_some_and(|earlier| earlier != expected) {
        bail!("{name} is listed twice, with different hashes");
    }
    Ok(())
}

/// The model's files in the output of `sha256sum`, with or without `--binary` or `--tag`.
pub fn parse_sums(text: &str) -> Result<Hashes> {
    let mut hashes = Hashes::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // A leading backslash marks a name with escapes, and no model file's name has any.
        let line = line.strip_prefix('\\').unwrap_or(line);
        let fields = match line.strip_prefix("SHA256 (") {
            Some(tagged) => tagged.rsplit_once(") = "),
            None => line.split_once([' ', '\t']).map(|(hex, name)| (name.trim_start().trim_start_matches('*'), hex)),
        };
        let (name, hex) = fields.with_context(|| format!("line {number} is not a hash and a file name: {line:?}"))?;
        add_sha256(&mut hashes, name, hex, None).with_context(|| format!("line {number}"))?;
    }
    Ok(hashes)
}

/// The model's files in a manifest of the schema `d3-package-manifest/1`.
pub fn parse_manifest(text: &str) -> Result<Hashes> {
    #[derive(Deserialize)]
    struct Manifest {
        files_sha256: BTreeMap<String, String>,
        files_bytes: Option<BTreeMap<String, u64>>,
    }
    let Manifest { files_sha256, files_bytes } = serde_json::from_str(text)?;
    let mut hashes = Hashes::new();
    for (name, hex) in &files_sha256 {
        add_sha256(&mut hashes, name, hex, files_bytes.as_ref().and_then(|sizes| sizes.get(name).copied()))?;
    }
    Ok(hashes)
}

/// The model's files, and its own lists of hashes, in one page of the hub's `tree` route.
pub fn parse_listing(text: &str) -> Result<Hashes> {
    #[derive(Deserialize)]
    struct Object {
        oid: String,
        size: u64,
    }
    #[derive(Deserialize)]
    struct Item {
        path: String,
        #[serde(flatten)]
        object: Option<Object>,
        lfs: Option<Object>,
    }
    let items: Vec<Item> = serde_json::from_str(text)?;
    let wanted = items.into_iter().filter(|item| is_model_file(&item.path) || [SUMS, MANIFEST].contains(&&*item.path));
    wanted
        .map(|Item { path, object, lfs }| {
            let object = lfs.or(object).with_context(|| format!("{path} has no hash or no size"))?;
            let digest = Digest::of_etag(&object.oid).with_context(|| {
                format!("the hash of {path} is hidden, as in a gated repository: accept its terms and set HF_TOKEN")
            })?;
            Ok((path, Expected { digest, bytes: Some(object.size) }))
        })
        .collect()
}

/// The files in one page of the hub's `tree` route that can show a model to be no chat model.
pub fn parse_signs(text: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Item {
        path: String,
    }
    let items: Vec<Item> = serde_json::from_str(text)?;
    let paths = items.into_iter().map(|item| item.path);
    Ok(paths.filter(|path| !path.contains('/') && crate::unknown::is_sign(path)).collect())
}

/// The inverse of [`parse_listing`] and [`parse_signs`]. A sign that is not downloaded is listed by its name alone.
pub fn write_listing(hashes: &Hashes, signs: &[String]) -> String {
    let item = |(name, expected): (&String, &Expected)| serde_json::json!({"path": name, "oid": expected.digest.hex(), "size": expected.bytes});
    let unread = signs.iter().filter(|name| !is_model_file(name)).map(|name| serde_json::json!({"path": name}));
    format!("{:#}\n", serde_json::Value::from_iter(hashes.iter().map(item).chain(unread)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_bad_line_is_named() {
        let a = "a".repeat(64);
        let b = "b".repeat(64);
        let error = |text: String| format!("{:#}", parse_sums(&text).unwrap_err());
        assert!(error(format!("{a}  config.json\n{a}\n")).starts_with("line 2 is not a hash and a file name"));
        assert!(error(format!("\n{}  config.json", &a[..32])).starts_with("line 2: \"aaaa"));
        assert!(error(format!("{a}  config.json\n{b}  ./config.json")).contains("config.json is listed twice"));
    }

    #[test]
    fn a_listing_gives_the_hash_of_a_large_file_and_not_of_its_pointer() {
        let pointer = "1".repeat(40);
        let content = "2".repeat(64);
        let text = serde_json::json!([
            {"type": "directory", "path": "onnx", "oid": pointer, "size": 0},
            {"type": "file", "path": "../model.safetensors", "oid": pointer, "size": 1},
            {"type": "file", "path": "config.json", "oid": pointer, "size": 5},
            {"type": "file", "path": "model.safetensors", "oid": pointer, "size": 9, "lfs": {"oid": content, "size": 9}},
        ]);
        let hashes = parse_listing(&text.to_string()).unwrap();
        assert_eq!(hashes.len(), 2);
        assert_eq!(hashes["config.json"], Expected { digest: Digest::GitBlob(pointer), bytes: Some(5) });
        assert_eq!(hashes["model.safetensors"], Expected { digest: Digest::Sha256(content), bytes: Some(9) });
        let signs = ["head.pt".to_string()];
        assert_eq!(parse_listing(&write_listing(&hashes, &signs)).unwrap(), hashes);
        assert_eq!(parse_signs(&write_listing(&hashes, &signs)).unwrap(), signs);
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn every_spelling_of_a_list_reads_the_same(
            files in prop::collection::btree_map("model-[0-9]{1,3}\\.safetensors", ("[0-9a-fA-F]{64}", 0..5), 0..6),
            end in "\r?\n(# note\n|\n)?",
        ) {
            let text: String = files.iter().map(|(name, (hex, spelling))| match spelling {
                0 => format!("{hex}  {name}{end}"),
                1 => format!("{hex} *{name}{end}"),
                2 => format!("{hex}\t./{name} {end}"),
                3 => format!("{hex}  {name}{end}\\{hex}  a\\nb{end}"),
                _ => format!("SHA256 ({name}) = {hex}{end}"),
            }).collect();
            let hashes = parse_sums(&text).unwrap();
            let read = hashes.iter().map(|(name, expected)| (name, expected.digest.hex().to_owned()));
            prop_assert!(read.eq(files.iter().map(|(name, (hex, _))| (name, hex.to_lowercase()))));
            let table: BTreeMap<_, _> = files.iter().map(|(name, (hex, _))| (name, hex)).collect();
            prop_assert_eq!(parse_manifest(&serde_json::json!({"files_sha256": table}).to_string()).unwrap(), hashes);
        }

        #[test]
        fn any_text_is_read_or_refused(text in "(SHA256 \\(|\\) = |[0-9a-f]{64}|config.json|[ \t\n*\\\\]|\\PC){0,12}") {
            for hashes in [parse_sums(&text), parse_manifest(&text), parse_listing(&text)].into_iter().flatten() {
                prop_assert!(hashes.iter().all(|(name, file)| is_model_file(name) && is_hex(file.digest.hex(), 64)));
            }
        }
    }
}
