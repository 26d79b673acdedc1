//! What the hub does to real downloads: expired tokens, quotas, its file servers, lost commits and stale lists.

use crate::common::http::{Server, respond};
use crate::common::hub::{self, COMMIT, User, WEIGHTS, assert_whole, content, user_of_files};
use crate::common::{assert_has, fails, notes, succeeds, tiny_model, write};
use hunch_checkpoint::sha256;
use serde_json::{Value, json};
use std::fs;
use std::time::{Duration, Instant};

fn save_token(user: &User) {
    write(&user.home().join(".cache/huggingface/token"), "hf_expired\n");
}

fn requests_with_a_token(user: &User) -> usize {
    user.hub.asked("").iter().filter(|request| request.header("authorization").is_some()).count()
}

#[test]
fn an_expired_token_does_not_block_a_public_model() {
    let user = User::new(|request, stream| match request.header("authorization") {
        Some(_) => respond(stream, 401, "X-Error-Message: Invalid credentials\r\n", b""),
        None => hub::answer(request, stream),
    });
    save_token(&user);
    let said = notes(&mut user.fetch());
    assert_whole(&user.model_dir());
    assert_eq!((said.matches("the hub rejects the token").count(), requests_with_a_token(&user)), (1, 1), "{said}");

    let private = User::new(|request, stream| match request.header("authorization") {
        Some(_) => respond(stream, 401, "X-Error-Message: Invalid credentials\r\n", b""),
        None => respond(stream, 401, "", b""),
    });
    save_token(&private);
    assert_has(&fails(&mut private.fetch()), &["HTTP 401 (Invalid credentials)", "HF_TOKEN"]);
}

#[test]
fn the_token_can_be_withheld() {
    let user = User::new(hub::answer);
    save_token(&user);
    succeeds(user.fetch().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"));
    let mut unknown = user.hunch(&["fetch", "--model", "acme/private"]);
    unknown.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true").env("HF_TOKEN", "hf_mock");
    assert_has(&fails(&mut unknown), &["HF_HUB_DISABLE_IMPLICIT_TOKEN, which withholds HF_TOKEN"]);
    assert_eq!(requests_with_a_token(&user), 0);
}

#[test]
fn a_spent_quota_is_waited_out() {
    let user = User::with_fault("/tree/", |request, stream| match request.earlier {
        0 => respond(stream, 429, "RateLimit: \"api\";r=0;t=2\r\nRateLimit-Policy: \"api\";q=500;w=300\r\n", b""),
        _ => hub::answer(request, stream),
    });
    let began = Instant::now();
    assert_has(&notes(&mut user.fetch()), &["HTTP 429; trying again in 2s"]);
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_whole(&user.model_dir());
}

#[test]
fn a_file_servers_403_is_tried_again_through_the_hub_and_is_no_refusal() {
    let cdn = Server::new(|request, stream| match request.path.split_once("?signature=") {
        Some((_, "1")) => respond(stream, 200, "", &content(WEIGHTS)),
        _ => respond(stream, 403, "Retry-After: 0\r\n", b""),
    });
    let elsewhere = cdn.url();
    let user = User::with_fault(WEIGHTS, move |request, stream| {
        respond(stream, 302, &format!("Location: {elsewhere}/blob?signature={}\r\n", request.earlier), b"");
    });
    assert_has(&notes(&mut user.fetch()), &["file server 127.0.0.1 answered HTTP 403; trying again"]);
    assert_whole(&user.model_dir());

    fs::remove_file(user.model_dir().join(WEIGHTS)).unwrap();
    let error = fails(&mut user.fetch());
    assert!(error.contains("gave up after 9 tries") && !error.contains("refused"), "{error}");
}

/// The hub has lost d3-edge's pinned commit. `main` has its real config files, but for a change to the one named,
/// and lists the pinned hashes for the rest.
fn user_of_squashed_hub(changed: &'static str) -> Option<User> {
    let real = crate::common::reference_data("d3/d3-edge")?;
    let small = move |name: &str| {
        let bytes = fs::read(real.join(name)).ok()?;
        Some(if name == changed { bytes.to_ascii_uppercase() } else { bytes })
    };
    let item = |(hex, name): (String, String)| match small(&name) {
        Some(bytes) => json!({"path": name, "oid": "0".repeat(40), "size": bytes.len()}),
        None if name == changed => json!({"path": name, "lfs": {"oid": "0".repeat(64), "size": 999_999}}),
        None => json!({"path": name, "lfs": {"oid": hex, "size": 999_999}}),
    };
    let listing: Value = super::defaults::pins("d3-edge").into_iter().map(item).collect();
    Some(User::new(move |request, stream| match request.path.split_once(&format!("/resolve/{COMMIT}/")) {
        Some((_, name)) => match small(name) {
            Some(bytes) => respond(stream, 200, "", &bytes),
            None => respond(stream, 503, "Retry-After: 60\r\n", b""),
        },
        None if request.path.ends_with("/revision/main") => {
            respond(stream, 200, "", json!({"sha": COMMIT}).to_string().as_bytes());
        }
        None if request.path.ends_with(COMMIT) => respond(stream, 200, "", listing.to_string().as_bytes()),
        None => respond(stream, 404, "X-Error-Message: Invalid rev id\r\n", b""),
    }))
}

#[test]
fn a_pinned_commit_that_is_gone_is_taken_from_main_only_if_every_hash_matches() {
    let Some(user) = user_of_squashed_hub("nothing") else { return };
    let mut fetch = user.hunch(&["fetch", "--model", "d3-edge"]);
    let _fetch = crate::common::Running(fetch.stderr(std::process::Stdio::null()).spawn().unwrap());
    // Under the pinned commit, where later starts look.
    let dir = user.home().join(".cache/hunch/models/vllm-sr--d3-edge/18d61df78684675463af9ae732872478845c5a79");
    crate::common::wait_until(|| dir.join("config.json").exists() && dir.join("decision_config.json").exists());

    for changed in ["decision_config.json", "readout.safetensors"] {
        let user = user_of_squashed_hub(changed).unwrap();
        let error = fails(&mut user.hunch(&["fetch", "--model", "d3-edge"]));
        assert_has(&error, &[&format!("the pinned commit is gone, and main lacks the pinned {changed}"), "HTTP 404"]);
        assert!(user.hub.asked(".safetensors").is_empty() && !user.home().join(".cache").exists());
    }
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let files = [("config.json", r#"{"model_type": "gemma3"}"#), (WEIGHTS, "weights")];
    let user = user_of_files(COMMIT, files.map(|(name, text)| (name.into(), text.into())).into());
    for _ in 0..2 {
        assert_has(&fails(&mut user.fetch()), &["its weights are not downloaded", "`model_type` is \"gemma3\""]);
    }
    assert!(user.hub.asked(WEIGHTS).is_empty());
}

#[test]
fn the_hubs_hashes_outrank_a_stale_list_in_the_repository() {
    let stale = sha256::of_bytes(b"earlier weights");
    let manifest = json!({"files_sha256": {WEIGHTS: stale, "gone.safetensors": stale}}).to_string();
    for (list, text) in [("MODEL_MANIFEST.json", manifest), ("SHA256SUMS", format!("{stale}  {WEIGHTS}\n"))] {
        let files = hub::FILES.into_iter().map(|name| (name.into(), content(name)));
        let user = user_of_files(COMMIT, files.chain([(list.into(), text.into())]).collect());
        succeeds(&mut user.fetch());
        assert_has(&notes(&mut user.verify()), &["matches the hub's list"]);

        write(&user.model_dir().join("SHA256SUMS"), format!("# The user's own.\n{stale}  {WEIGHTS}\n"));
        assert_has(&fails(&mut user.verify()), &["model.safetensors is wrong", "its SHA256SUMS"]);
    }
}

#[test]
fn another_owners_model_is_not_served_under_a_catalogued_name() {
    let user = user_of_files(COMMIT, hub::files_of(tiny_model("d3-ultra-nvfp4").path()));
    let request = json!({"state": "s", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}});
    write(&user.home().join("request.json"), request.to_string());
    for (model, name) in [
        ("vllm-sr/d3-ultra-NVFP4@main", "vllm-sr/d3-ultra-nvfp4"),
        ("Enntity/d3-ultra-NVFP4@main", "d3-ultra-nvfp4"),
        ("acme/Judge", "judge"),
    ] {
        let response = succeeds(&mut user.hunch(&["ask", "--model", model, "request.json"]));
        assert_eq!(serde_json::from_str::<Value>(&response).unwrap()["model"], name);
    }
}
