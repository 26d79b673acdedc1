//! The listing of the cache, and `hunch remove`.

use crate::common::hub::{self, COMMIT, Files, REPOSITORY, User, WEIGHTS, assert_whole, files_of, user_of_files};
use crate::common::server::Served;
use crate::common::{assert_has, fails, notes, succeeds, tiny_model, wait_until, write};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

fn cache(user: &User) -> PathBuf {
    user.home().join(".cache/hunch")
}

fn remove(user: &User, model: &str) -> Command {
    user.hunch(&["remove", model])
}

fn user_with_the_model() -> User {
    let user = User::new(hub::answer);
    succeeds(&mut user.fetch());
    user
}

/// The lines of the cache's table, with single spaces.
fn listed(user: &User) -> Vec<String> {
    let notes = notes(&mut user.hunch(&["models"]));
    let lines = notes.lines().skip_while(|line| !line.starts_with("In the cache")).skip(2);
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// Every path below the user's home, with its kind and size.
fn tree(user: &User) -> String {
    succeeds(Command::new("find").arg(user.home()).args(["-not", "-type", "d", "-printf", "%P %y %s\n"]))
}

#[track_caller]
fn assert_refused(user: &User, model: &str, parts: &[&str]) {
    let before = tree(user);
    assert_has(&fails(&mut remove(user, model)), parts);
    assert_eq!(tree(user), before);
}

#[test]
fn all_of_the_cache_is_listed_and_a_model_goes_with_its_tiles_and_nothing_else() {
    let user = user_with_the_model();
    let lite = hunch_checkpoint::catalogue::find("d3-lite").unwrap();
    let lite_dir = cache(&user).join("models/vllm-sr--d3-lite").join(lite.revision);
    write(&lite_dir.join(".partial/tokenizer.json"), [0; 2000]);
    write(&cache(&user).join("tiles").join(COMMIT).join("sm121-0.tiles"), [0; 500_000]);
    write(&cache(&user).join("tiles/mine/sm121-1.tiles"), [0; 3000]);
    write(&cache(&user).join("tiles/sm121-2.tiles"), [0; 4000]);
    write(&cache(&user).join("models/mine/config.json"), "{}");
    write(&cache(&user).join("toolchain/rust/cargo"), [0; 5000]);
    let kept = [
        "models/mine 2 B not written by hunch",
        "d3-lite 2.00 kB an unfinished download",
        "tiles/mine 3.00 kB tiles for --weights mapped",
        "tiles/sm121-2.tiles 4.00 kB tiles for --weights mapped",
        "toolchain 5.00 kB the compilers that build hunch",
    ];
    assert_eq!(listed(&user), [&["acme/Judge@main 1.50 MB a model, with its tiles"][..], &kept].concat());
    let table = succeeds(&mut user.hunch(&["models"]));
    assert_has(table.lines().last().unwrap(), &["acme/Judge@main", "yes", "acme/Judge@01234567"]);

    assert_eq!(succeeds(&mut remove(&user, REPOSITORY)), "removed acme/Judge@main, which frees 1.50 MB\n");
    assert_eq!(listed(&user), kept);
    assert_refused(&user, REPOSITORY, &["acme/Judge is not in", "hunch models"]);
    for other in ["models/mine", "toolchain"] {
        assert_refused(&user, other, &["it is no model"]);
    }
    for model in ["vllm-sr/d3-lite", "tiles/mine", "tiles/sm121-2.tiles"] {
        succeeds(&mut remove(&user, model));
    }
    assert_eq!(listed(&user), [kept[0], kept[4]]);
    succeeds(&mut user.fetch());
    assert_whole(&user.model_dir());
}

#[test]
fn each_revision_in_a_cache_of_the_first_release_is_removed_by_its_own_name() {
    let user = User::new(hub::answer);
    fs::create_dir_all(user.home().join(".cache")).unwrap();
    let written = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/cache-0.1.0");
    succeeds(Command::new("cp").args(["-r", written]).arg(cache(&user)));
    let unfinished = format!("{REPOSITORY}@{COMMIT}");
    assert_refused(&user, REPOSITORY, &["2 revisions", &unfinished, "acme/Judge@refs/pr/1"]);
    assert_refused(&user, "acme/Judge@main", &["is not in", "acme/Judge@refs/pr/1"]);

    succeeds(&mut remove(&user, &unfinished));
    assert_has(&notes(&mut user.hunch(&["verify", "--model", "acme/Judge@refs/pr/1"])), &["matches the hub's list"]);
    succeeds(&mut remove(&user, "acme/Judge@refs/pr/1"));
    assert_eq!(tree(&user), ".cache/hunch/models/acme--Judge/.lock f 0\n");
    assert!(listed(&user).is_empty() && user.hub.asked("").is_empty());
}

#[test]
fn a_users_own_folders_and_files_stay() {
    let user = user_with_the_model();
    hub::write_model(&user.home().join("mine"));
    for folder in ["mine", "./mine", ".", ".cache/hunch", ".cache/hunch/models/acme--Judge"] {
        assert_refused(&user, folder, &["is not a download in", "removes nothing else"]);
    }
    for own in ["notes.txt", "tuned.safetensors", "converted/config.json", ".partial/notes.txt"] {
        write(&user.model_dir().join(own), "mine");
        let top = user.model_dir().join(own.split('/').next().unwrap());
        assert_refused(&user, REPOSITORY, &["hunch did not write", top.to_str().unwrap()]);
        fs::rename(&top, user.home().join("mine").join(top.file_name().unwrap())).unwrap();
    }
    hub::write_model(&user.home().join(REPOSITORY));
    assert_refused(&user, REPOSITORY, &["from another folder"]);
    succeeds(&mut remove(&user, user.model_dir().to_str().unwrap()));
    assert!(!user.model_dir().exists());
    assert_whole(&user.home().join(REPOSITORY));
}

#[test]
fn nothing_is_removed_through_a_link_below_the_caches_own_folders() {
    let user = user_with_the_model();
    let moved = user.home().join("moved");
    let move_and_link = |path: &Path, to: &Path| {
        fs::rename(path, to).unwrap();
        symlink(to, path).unwrap();
    };
    for linked in [&user.model_dir(), user.model_dir().parent().unwrap()] {
        move_and_link(linked, &moved);
        assert_refused(&user, REPOSITORY, &["symbolic link", moved.to_str().unwrap()]);
        assert_refused(&user, user.model_dir().canonicalize().unwrap().to_str().unwrap(), &["symbolic link"]);
        fs::remove_file(linked).unwrap();
        fs::rename(&moved, linked).unwrap();
    }

    move_and_link(&user.model_dir().join(WEIGHTS), &moved);
    move_and_link(&cache(&user).join("models"), &user.home().join("disk"));
    write(&user.home().join("elsewhere/sm121-0.tiles"), "mine");
    fs::create_dir(cache(&user).join("tiles")).unwrap();
    symlink(user.home().join("elsewhere"), cache(&user).join("tiles").join(COMMIT)).unwrap();
    succeeds(&mut remove(&user, REPOSITORY));
    assert!(!user.model_dir().exists() && user.home().join("elsewhere/sm121-0.tiles").exists());
    assert!(fs::read(&moved).unwrap() == hub::content(WEIGHTS));
}

#[test]
fn hugging_faces_cache_stays_whole() {
    let user = User::new(hub::answer);
    let snapshot = user.home().join(".cache/huggingface/hub/models--acme--Judge/snapshots").join(COMMIT);
    hub::write_model(&snapshot);
    let model = format!("{REPOSITORY}@{COMMIT}");
    assert_refused(&user, &model, &["Hugging Face's cache", snapshot.to_str().unwrap()]);
    assert_refused(&user, snapshot.to_str().unwrap(), &["removes nothing else"]);

    succeeds(user.fetch().args(["--cache-dir", "named"]));
    assert_has(&notes(remove(&user, &model).args(["--cache-dir", "named"])), &["1.00 MB more stay on the disk"]);
    assert_whole(&snapshot);
}

#[test]
fn a_model_that_is_served_stays_until_its_server_stops() {
    let files: Files = files_of(tiny_model("micro").path());
    let user = user_of_files(COMMIT, files);
    let served_folder = succeeds(&mut user.fetch());
    let server = Served::start(Path::new(served_folder.trim()), &[]);
    assert_refused(&user, REPOSITORY, &[&format!("in use by process {} (", server.id())]);
    let mut files = fs::read_dir(user.model_dir()).unwrap().map(|entry| entry.unwrap().path());
    let weights = files.find(|path| path.extension().is_some_and(|kind| kind == "safetensors")).unwrap();
    let weights = File::open(weights).unwrap();
    assert!(weights.try_lock().is_err());
    drop(server);

    // The lock is all that shows of a server in another container.
    weights.lock_shared().unwrap();
    assert_refused(&user, REPOSITORY, &["in use by another process"]);
    weights.unlock().unwrap();
    succeeds(&mut remove(&user, REPOSITORY));
}

#[test]
fn a_download_under_way_is_left_to_finish() {
    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let hubs_gate = gate.clone();
    let user = User::with_fault(WEIGHTS, move |request, stream| {
        let _open = hubs_gate.lock();
        hub::answer(request, stream);
    });
    let mut fetch = user.fetch().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| !user.hub.asked(WEIGHTS).is_empty());
    assert_has(&fails(&mut remove(&user, REPOSITORY)), &["another hunch is downloading"]);
    drop(closed);
    assert!(fetch.wait().unwrap().success());
    assert_whole(&user.model_dir());
}
