//! Repositories of decision models whose prompt hunch does not know.

use crate::common::hub::{COMMIT, Files, REPOSITORY, User, files_of, listing_of, user_of_files};
use crate::common::{assert_has, fails, succeeds, tiny_model, write};
use std::process::Command;

const REQUEST: &str = r#"{"state": "Rain.", "questions": {"wet": {"type": "noul", "instructions": "Wet?"}}}"#;

fn with(mut files: Files, name: &str, text: &str) -> Files {
    files.insert(name.into(), text.into());
    files
}

fn ask(user: &User, model: &str) -> Command {
    write(&user.home().join("request.json"), REQUEST);
    user.hunch(&["ask", "request.json", "--model", model])
}

#[test]
fn they_are_refused_by_name_before_any_weights_are_fetched() {
    let chat = files_of(tiny_model("qwen3.5-4b").path());
    let decider = files_of(tiny_model("pplx-decider-flash-v1.2").path());
    let mut early_decider = decider.clone();
    early_decider.remove("joint_config.json");
    let kev = ["adapter_config.json", "adapter_model.safetensors", "head.pt"].map(|name| (name.into(), b"{}".into()));
    for (files, words) in [
        (with(chat.clone(), "knowline_server.py", ""), "this is KnowLine"),
        (with(chat, "head.safetensors", ""), "head.safetensors is the sign"),
        (kev.into(), "LoRA adapter"),
        (early_decider, "pplx-decider v1 and v1.1"),
        (with(decider, "joint_config.json", r#"{"version": 5}"#), "`version` is 5"),
    ] {
        let user = user_of_files(COMMIT, files);
        assert_has(&fails(&mut user.fetch()), &[words]);
        assert_has(&fails(&mut ask(&user, REPOSITORY)), &[words]);
        assert!(user.hub.asked("/resolve/").iter().all(|request| !request.path.ends_with(".safetensors")), "{words}");
    }
}

#[test]
fn a_known_family_may_have_such_files() {
    let user =
        user_of_files(COMMIT, with(files_of(tiny_model("intern-decision-0.8b").path()), "calibration.json", "{}"));
    assert_has(&succeeds(&mut ask(&user, REPOSITORY)), &["\"wet\""]);
}

#[test]
fn a_named_family_fetches_one_and_the_copy_is_refused_without_it() {
    let user = user_of_files(COMMIT, with(files_of(tiny_model("qwen3.5-4b").path()), "knowline_server.py", ""));
    assert_has(&succeeds(ask(&user, REPOSITORY).args(["--family", "chat"])), &["\"wet\""]);
    let dir = succeeds(user.fetch().args(["--family", "chat"]));
    assert!(user.hub.asked("knowline_server.py").is_empty());
    for model in [REPOSITORY, &format!("{REPOSITORY}@{COMMIT}"), dir.trim()] {
        assert_has(&fails(ask(&user, model).env("HF_HUB_OFFLINE", "1")), &["this is KnowLine"]);
    }
    succeeds(&mut user.hunch(&["remove", REPOSITORY]));
}

#[test]
fn a_copy_that_was_downloaded_without_its_signs_is_refused_too() {
    let files = files_of(tiny_model("qwen3.5-4b").path());
    let user = user_of_files(COMMIT, with(files.clone(), "temperatures.json", "{}"));
    for dir in [user.model_dir(), user.home().join(".cache/hunch/models/PelaAI--KnowLine-4B").join(COMMIT)] {
        files.iter().for_each(|(name, bytes)| write(&dir.join(name), bytes));
        write(&dir.join(".hub-listing.json"), listing_of(&files));
    }
    assert_has(&fails(&mut ask(&user, REPOSITORY)), &["temperatures.json is the sign"]);
    assert_has(&fails(ask(&user, REPOSITORY).env("HF_HUB_OFFLINE", "1")), &["temperatures.json is the sign"]);
    let knowline = format!("PelaAI/KnowLine-4B@{COMMIT}");
    assert_has(&fails(ask(&user, &knowline).env("HF_HUB_OFFLINE", "1")), &["this is KnowLine"]);
    assert!(user.hub.asked("/resolve/").is_empty());
}
