//! Where models are kept and found: our cache, Hugging Face's, `--cache-dir`, and no network.

use crate::common::http::respond;
use crate::common::hub::{self, COMMIT, FILES, REPOSITORY, User, WEIGHTS, assert_whole, content};
use crate::common::{assert_has, fails, notes, succeeds, write};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Lays files out as `hf download` does, and returns the snapshot.
fn hf_download(root: &Path, commit: &str, names: &[&str]) -> PathBuf {
    let dir = root.join("models--acme--Judge");
    let snapshot = dir.join("snapshots").join(commit);
    fs::create_dir_all(&snapshot).unwrap();
    write(&dir.join("refs/main"), commit);
    for name in names {
        write(&dir.join("blobs").join(hub::etag(name)), content(name));
        std::os::unix::fs::symlink(format!("../../blobs/{}", hub::etag(name)), snapshot.join(name)).unwrap();
    }
    snapshot
}

fn hf_root(user: &User) -> PathBuf {
    user.home().join(".cache/huggingface/hub")
}

#[test]
fn a_whole_snapshot_is_used_where_it_lies() {
    for (variable, value, root) in [
        ("HF_HOME", "", ".cache/huggingface/hub"),
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HF_HUB_CACHE", "~/hub", "hub"),
        ("HUNCH_CACHE_DIR", "named", "named"),
    ] {
        let user = User::new(hub::answer);
        let snapshot = hf_download(&user.home().join(root), COMMIT, &FILES);
        for offline in ["1", "0"] {
            let printed = succeeds(user.fetch().env(variable, value).env("HF_HUB_OFFLINE", offline));
            assert_eq!(user.home().join(printed.trim()), snapshot);
            assert_eq!(user.hub.asked("").is_empty(), offline == "1");
        }
        assert!(user.hub.asked("/resolve/").is_empty());
        assert!(!user.home().join(".cache/hunch").exists());
        assert_has(&notes(user.verify().env(variable, value)), &["matches the hub's list"]);
    }
}

#[test]
fn files_of_another_revision_are_reused_and_outlive_their_cache() {
    let user = User::new(hub::answer);
    hf_download(&hf_root(&user), &"e".repeat(40), &[WEIGHTS, "config.json"]);
    assert_has(&notes(&mut user.fetch()), &["reusing model.safetensors", "reusing config.json"]);
    assert_eq!(user.hub.asked("/resolve/").len(), 1);
    fs::remove_dir_all(hf_root(&user)).unwrap();
    assert_whole(&user.model_dir());
}

#[test]
fn a_damaged_snapshot_is_named_and_repaired_without_a_write_to_it() {
    let user = User::new(hub::answer);
    let snapshot = hf_download(&hf_root(&user), COMMIT, &FILES);
    write(&snapshot.join(WEIGHTS), &content(WEIGHTS)[..5000]);
    assert_has(&fails(&mut user.verify()), &["model.safetensors is cut short", "fetch --model acme/Judge@0123"]);
    succeeds(&mut user.fetch());
    succeeds(&mut user.verify());
    assert_whole(&user.model_dir());
    assert_eq!(user.hub.asked("/resolve/").len(), 1);
    assert_eq!(snapshot.join(WEIGHTS).metadata().unwrap().len(), 5000);
}

#[test]
fn a_named_cache_holds_the_whole_model_and_can_be_moved() {
    let user = User::new(hub::answer);
    hf_download(&hf_root(&user), COMMIT, &FILES);
    succeeds(user.fetch().args(["--cache-dir", "big disk"]));
    assert!(user.hub.asked("/resolve/").is_empty());
    assert!(!user.home().join(".cache/hunch").exists());

    fs::remove_dir_all(hf_root(&user)).unwrap();
    fs::rename(user.home().join("big disk"), user.home().join("other disk")).unwrap();
    let dir = user.home().join("other disk/models/acme--Judge").join(COMMIT);
    assert_whole(&dir);
    succeeds(user.verify().args(["--cache-dir", "other disk"]).env_remove("HOME"));
    write(&dir.join("config.json"), "{}");
    assert_has(&fails(user.verify().args(["--cache-dir", "other disk"])), &["--cache-dir 'other disk'`"]);
}

#[test]
fn offline_asks_nothing_and_names_what_is_lacking() {
    let user = User::new(hub::answer);
    let offline = |value: &str| {
        let mut fetch = user.fetch();
        fetch.env("HF_HUB_OFFLINE", value);
        fetch
    };
    assert_has(&fails(&mut offline("1")), &["main is not in", "HF_HUB_OFFLINE is set"]);
    assert!(user.hub.asked("").is_empty());
    succeeds(&mut offline("false"));

    let asked = user.hub.asked("").len();
    succeeds(&mut offline("TRUE"));
    succeeds(&mut user.hunch(&["fetch", "--model", &format!("{REPOSITORY}@{COMMIT}")]));
    fs::remove_file(user.model_dir().join(WEIGHTS)).unwrap();
    assert_has(&fails(&mut offline("yes")), &["lacks model.safetensors, and HF_HUB_OFFLINE is set"]);
    assert_has(&fails(&mut user.verify()), &["lacks model.safetensors", "hunch fetch"]);
    assert_eq!(user.hub.asked("").len(), asked);
}

#[test]
fn a_model_that_is_here_outlasts_the_hub() {
    let user = User::with_fault("/revision/", |request, stream| match request.earlier {
        0 => hub::answer(request, stream),
        _ => respond(stream, 503, "Retry-After: 0\r\n", b""),
    });
    succeeds(&mut user.fetch());
    assert_has(&notes(&mut user.fetch()), &["warning:", "HTTP 503", "using the copy of acme/Judge on this machine"]);
}

#[test]
fn fetch_replaces_only_what_is_damaged() {
    let user = User::new(hub::answer);
    succeeds(&mut user.fetch());
    write(&user.model_dir().join("config.json"), content("config.json").to_ascii_uppercase());
    assert_has(&fails(&mut user.verify()), &["config.json is wrong", "to replace what is damaged"]);
    assert_has(&notes(&mut user.fetch()), &["config.json is damaged; replacing it"]);
    assert_whole(&user.model_dir());
    assert_eq!(user.hub.asked("/resolve/").len(), 4);
}

#[test]
fn with_nowhere_to_write_the_error_says_how_to_name_a_place() {
    let user = User::new(hub::answer);
    assert_has(&fails(user.fetch().env_remove("HOME")), &["HOME is not set", "--cache-dir"]);
    write(&user.home().join("file"), "");
    assert_has(&fails(user.fetch().args(["--cache-dir", "file"])), &["cannot write file/", "--cache-dir another"]);
}

/// `cache-0.1.0` is as hunch 0.1.0 left it after fetching one revision whole, and being killed while it fetched another.
#[test]
fn a_cache_that_the_first_release_wrote_opens_unchanged_and_its_download_resumes() {
    let user = User::new(hub::answer);
    let written = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/cache-0.1.0");
    let cache = user.home().join(".cache/hunch");
    fs::create_dir_all(cache.parent().unwrap()).unwrap();
    succeeds(Command::new("cp").args(["-r", written]).arg(&cache));

    let whole = ["--model", "acme/Judge@refs/pr/1"];
    assert_has(&notes(user.hunch(&["verify"]).args(whole)), &["matches the hub's list"]);
    let printed = succeeds(user.hunch(&["fetch"]).args(whole).env("HF_HUB_OFFLINE", "1"));
    assert_eq!(Path::new(printed.trim()), user.model_dir().with_file_name("a".repeat(40)));
    succeeds(Command::new("diff").args(["-r", written]).arg(&cache));

    succeeds(&mut user.fetch());
    assert_whole(&user.model_dir());
    assert_eq!((user.offsets(), user.hub.asked("/resolve/").len()), (vec![1200], 1));
}
