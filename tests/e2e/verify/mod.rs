//! A folder against its own hashes.

mod overwriting;

use crate::common::hub::{self, FILES, WEIGHTS, content};
use crate::common::{assert_has, fails, hunch, notes, succeeds, write};
use hunch_checkpoint::sha256;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

fn sums() -> String {
    FILES.map(|name| format!("{}  {name}\n", sha256::of_bytes(&content(name)))).concat()
}

fn manifest() -> String {
    // A package lists files that hunch does not read, and that a user may not have downloaded.
    let table = |value: fn(&[u8]) -> Value| {
        FILES
            .into_iter()
            .chain(["d3_runtime.py", "assets/config.json"])
            .map(|name| (name, value(&content(name))))
            .collect::<Value>()
    };
    let hashes = table(|bytes| sha256::of_bytes(bytes).into());
    let sizes = table(|bytes| bytes.len().into());
    json!({"schema": "d3-package-manifest/1", "files_sha256": hashes, "files_bytes": sizes}).to_string()
}

fn folder(lists: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    hub::write_model(dir.path());
    for (name, text) in lists {
        write(&dir.path().join(name), text);
    }
    dir
}

fn command(name: &str, dir: &Path) -> Command {
    let mut command = hunch();
    command.env_remove("HOME").args([name, "--model"]).arg(dir);
    command
}

#[test]
fn every_wrong_short_or_missing_file_is_named() {
    for (list, text) in [("SHA256SUMS", sums()), ("MODEL_MANIFEST.json", manifest())] {
        let dir = folder(&[(list, &text)]);
        assert_eq!(succeeds(&mut command("verify", dir.path())), sums());

        write(&dir.path().join("config.json"), content("config.json").to_ascii_uppercase());
        write(&dir.path().join(WEIGHTS), &content(WEIGHTS)[..600_000]);
        fs::remove_file(dir.path().join("tokenizer.json")).unwrap();
        let parts = [
            "config.json is wrong: its SHA-256 is",
            "model.safetensors is cut short: its header describes 1,000,000 bytes, the file has 600,000.",
            "tokenizer.json is missing.",
            &format!("checked against its {list}"),
            "Copy or download these files again",
        ];
        assert_has(&fails(&mut command("verify", dir.path())), &parts);
        succeeds(command("fetch", dir.path()).args(["--verify", "none"]));
        fails(command("verify", dir.path()).env("HUNCH_VERIFY", "none"));
    }
}

#[test]
fn the_cause_is_named_where_the_file_shows_it() {
    let dir = folder(&[("SHA256SUMS", &sums())]);
    let mut flipped = content(WEIGHTS);
    flipped[999_999] ^= 1;
    for (bytes, cause) in [
        (&b""[..], "is empty"),
        (&content(WEIGHTS)[..100], "is cut short: it ends inside its header, after 100 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is only a Git LFS pointer"),
        (&flipped, "is wrong"),
    ] {
        write(&dir.path().join(WEIGHTS), bytes);
        assert_has(&fails(&mut command("verify", dir.path())), &[&format!("model.safetensors {cause}")]);
    }
}

#[test]
fn sums_come_before_the_hub_and_the_hub_before_the_manifest() {
    let note = format!("{}\n{}\n1700000000.5\n", hub::COMMIT, hub::etag(WEIGHTS));
    let sums = format!("\u{feff}{}", sums().replace('\n', "\r\n"));
    let manifest = manifest();
    let lists = [
        ("SHA256SUMS", &*sums),
        (".cache/huggingface/download/model.safetensors.metadata", &note),
        ("MODEL_MANIFEST.json", &manifest),
    ];
    for (first, origin) in ["its SHA256SUMS", "the hub's list", "its MODEL_MANIFEST.json"].iter().enumerate() {
        assert_has(&notes(&mut command("verify", folder(&lists[first..]).path())), &[&format!("matches {origin}")]);
    }
    // The manifest still covers what the hub's notes leave out.
    let dir = folder(&lists[1..]);
    write(&dir.path().join("tokenizer.json"), "{}");
    assert_has(&fails(&mut command("verify", dir.path())), &["tokenizer.json is cut short"]);
}

#[test]
fn files_without_a_hash_get_a_warning_and_never_a_pass() {
    let dir = folder(&[]);
    assert_has(&notes(&mut command("fetch", dir.path())), &["warning:", "comes with no hashes"]);
    assert_has(&fails(&mut command("verify", dir.path())), &["there is nothing to check"]);

    write(&dir.path().join("SHA256SUMS"), sums().lines().next().unwrap());
    let warning = "warning: not verified, for want of a hash in its SHA256SUMS: model.safetensors, tokenizer.json";
    assert_has(&notes(&mut command("fetch", dir.path())), &[warning]);
    assert_has(&fails(&mut command("fetch", tempfile::tempdir().unwrap().path())), &["holds no model"]);
}

#[test]
fn a_list_that_cannot_be_read_is_an_error_and_not_a_folder_without_hashes() {
    for (list, text, cause) in [
        ("SHA256SUMS", String::new(), "lists none of the model's files"),
        ("SHA256SUMS", sums().replace("  ", "  judge/"), "lists none of the model's files"),
        ("SHA256SUMS", sums() + "d41d8cd98f00b204e9800998ecf8427e  config.json", "line 4"),
        ("MODEL_MANIFEST.json", manifest()[..50].into(), "EOF"),
        ("MODEL_MANIFEST.json", "{}".into(), "files_sha256"),
    ] {
        assert_has(&fails(&mut command("fetch", folder(&[(list, &text)]).path())), &[list, cause, "--verify none"]);
    }
}

#[test]
fn a_shard_that_only_the_index_knows_of_is_missed() {
    let index = r#"{"weight_map": {"a": "model.safetensors", "b": "more.safetensors"}}"#;
    let dir = folder(&[("SHA256SUMS", &sums()), ("model.safetensors.index.json", index)]);
    assert_has(&fails(&mut command("verify", dir.path())), &["more.safetensors is missing"]);
}

#[test]
fn remembered_states_hide_no_flipped_bit_and_stop_no_sound_file() {
    const PIECE_BYTES: u64 = 64 << 20;
    let dir = folder(&[]);
    let weights = fs::File::options().write(true).open(dir.path().join(WEIGHTS)).unwrap();
    weights.set_len(2 * PIECE_BYTES + 5).unwrap();
    let list = || {
        let digest = sha256::of_file(&dir.path().join(WEIGHTS)).unwrap();
        write(&dir.path().join("SHA256SUMS"), format!("{digest}  {WEIGHTS}\n"));
        dir.path().join("cache/hash-states").join(digest)
    };
    let verify = |cache: &str| {
        let mut verify = command("verify", dir.path());
        verify.arg("--cache-dir").arg(dir.path().join(cache));
        verify
    };
    let flip = |byte: u8| weights.write_all_at(&[byte], PIECE_BYTES + 9).unwrap();

    flip(1);
    let of_damaged = list();
    succeeds(&mut verify("cache"));
    flip(0);
    let record = list();
    let printed = succeeds(&mut verify("cache"));
    let states = fs::read(&record).unwrap();
    assert_eq!(succeeds(&mut verify("cache")), printed);
    // A file stands where the folder would be, so there is nowhere to write.
    assert_eq!(succeeds(&mut verify("config.json")), printed);

    flip(1);
    assert_has(&fails(&mut verify("cache")), &["model.safetensors is wrong"]);
    fs::copy(of_damaged, &record).unwrap();
    assert_has(&fails(&mut verify("cache")), &["model.safetensors is wrong"]);
    flip(0);
    assert_eq!(succeeds(&mut verify("cache")), printed);
    assert_eq!(fs::read(&record).unwrap(), states);
}
