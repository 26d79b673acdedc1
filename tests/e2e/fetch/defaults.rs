//! The catalogue against the recorded facts, and the model that is taken when none is named.

use crate::common::http::respond;
use crate::common::hub::User;
use crate::common::{assert_has, fails, reference_data, succeeds, write, write_script};
use hunch_checkpoint::sha256;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;
use std::process::Command;

const ULTRA_COMMIT: &str = "90766bbda88697ac63106f06c38fe6f8f2c327b5";

/// A catalogued model's hashes and file names.
pub fn pins(model: &str) -> Vec<(String, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("engine/checkpoint/src/catalogue/{model}.sha256"));
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| line.split_once("  ").map(|(hex, name)| (hex.into(), name.into())).unwrap()).collect()
}

#[test]
fn the_pins_are_the_published_hashes() {
    let Some(data) = reference_data("d3") else { return };
    let published = fs::read_to_string(data.join("d3-ultra-nvfp4.sha256")).unwrap();
    for (hex, name) in pins("d3-ultra-nvfp4") {
        assert_has(&published, &[&format!("{hex}  {name}\n")]);
    }
    let mut compared = 0;
    for model in ["d3-ultra", "d3-turbo", "d3", "d3-flash", "d3-mini", "d3-nano", "d3-lite", "d3-edge"] {
        for (hex, name) in pins(model).iter().filter(|(_, name)| data.join(model).join(name).exists()) {
            assert_eq!(&sha256::of_file(&data.join(model).join(name)).unwrap(), hex, "{model}/{name}");
            compared += 1;
        }
    }
    assert_eq!(compared, 15);
}

/// As far as a first run can be played without the weights: three of the real files exist among the reference data.
#[test]
fn the_large_model_is_asked_for_at_its_pin_and_its_real_configs_are_accepted() {
    let Some(real) = reference_data("d3/d3-ultra-NVFP4") else { return };
    let exact = ["config.json", "hf_quant_config.json", "model.safetensors.index.json"];
    let item = |(hex, name): (String, String)| match exact.contains(&&*name) {
        true => json!({"path": name, "oid": "0".repeat(40), "size": real.join(&name).metadata().unwrap().len()}),
        false => json!({"path": name, "oid": "0".repeat(40), "size": 999_999, "lfs": {"oid": hex, "size": 999_999}}),
    };
    let listing: Value = pins("d3-ultra-nvfp4").into_iter().map(item).collect();
    let user = User::new(move |request, stream| {
        match request.path.strip_prefix(&format!("/Enntity/d3-ultra-NVFP4/resolve/{ULTRA_COMMIT}/")) {
            Some(name) if exact.contains(&name) => respond(stream, 200, "", &fs::read(real.join(name)).unwrap()),
            Some(_) => respond(stream, 503, "Retry-After: 60\r\n", b""),
            None if request.path == format!("/api/models/Enntity/d3-ultra-NVFP4/tree/{ULTRA_COMMIT}") => {
                respond(stream, 200, "", listing.to_string().as_bytes());
            }
            None => respond(stream, 404, "", b""),
        }
    });
    let dir = user.home().join(".cache/hunch/models/Enntity--d3-ultra-NVFP4").join(ULTRA_COMMIT);
    let mut fetch = user.hunch(&["fetch", "--model", "d3-ultra-nvfp4"]);
    let mut fetch = crate::common::Running(fetch.stderr(std::process::Stdio::null()).spawn().unwrap());
    crate::common::wait_until(|| exact.iter().all(|name| dir.join(name).exists()));
    assert!(fetch.0.try_wait().unwrap().is_none());

    let lacking = "lacks decision_config.json, model-00001-of-00003.safetensors, model-00002-of-00003.safetensors, \
                   model-00003-of-00003.safetensors, readout.safetensors, tokenizer.json, tokenizer_config.json, and";
    assert_has(&fails(&mut user.hunch(&["verify", "--model", "Enntity/d3-ultra-NVFP4"])), &[lacking]);
}

#[test]
fn a_mirror_with_other_weights_is_caught_before_the_download() {
    let item =
        |(_, name)| json!({"path": name, "oid": "0".repeat(40), "size": 1, "lfs": {"oid": "0".repeat(64), "size": 1}});
    let listing: Value = pins("d3-lite").into_iter().map(item).collect();
    let user = User::new(move |_, stream| respond(stream, 200, "", listing.to_string().as_bytes()));
    assert_has(&fails(&mut user.hunch(&["fetch", "--model", "d3-lite"])), &["does not have the catalogue's SHA-256"]);
    assert!(user.hub.asked("/resolve/").is_empty());
}

/// `hunch fetch` on a machine whose nvidia-smi lists these cards.
fn fetch_with_cards(user: &User, cards: &str) -> Command {
    write_script(&user.home().join("bin/nvidia-smi"), &format!("echo '{cards}'"));
    let mut fetch = user.hunch(&["fetch"]);
    fetch.env("PATH", user.home().join("bin"));
    fetch
}

#[test]
fn a_chat_model_stands_in_when_the_hub_refuses_the_default_on_a_machine_with_no_gpu() {
    for status in [401, 403, 404] {
        let user = User::new(move |_, stream| respond(stream, status, "", b""));
        let parts = [
            &format!("cannot get vllm-sr/d3-lite: the hub refused with HTTP {status}"),
            "taking smollm2-1.7b-instruct instead: a chat model that gets 42 of JevBench's 48 easy items and 31 of",
        ];
        // The stand-in is refused too, which ends the start. tests/run.sh serves the real one.
        assert_has(&fails(&mut fetch_with_cards(&user, "No devices were found")), &parts);
        let asked: Vec<_> = user.hub.asked("/tree/").into_iter().map(|request| request.path).collect();
        let lite = "/api/models/vllm-sr/d3-lite/tree/a8d25a91ef75552803f7009d25b7bd435991abd9";
        let stand_in = "/api/models/HuggingFaceTB/SmolLM2-1.7B-Instruct/tree/31b70e2e869a7173562077fd711b654946d38674";
        assert_eq!(asked, [lite, stand_in]);
    }
}

#[test]
fn in_every_other_case_a_failed_download_stops_the_start() {
    let refusing = User::new(|_, stream| respond(stream, 403, "", b""));
    let broken = User::new(|_, stream| respond(stream, 502, "Retry-After: 0\r\n", b""));
    let errors = [
        (fails(fetch_with_cards(&refusing, "").args(["--model", "d3-lite"])), "HTTP 403"),
        (fails(&mut fetch_with_cards(&refusing, "GPU 0: NVIDIA GB10 (UUID: GPU-0)")), "HTTP 403"),
        (fails(fetch_with_cards(&refusing, "").env("HF_HUB_OFFLINE", "1")), "HF_HUB_OFFLINE is set"),
        (fails(&mut fetch_with_cards(&broken, "")), "HTTP 502"),
        // A proxy's refusal is not the hub's.
        (fails(fetch_with_cards(&broken, "").env("http_proxy", refusing.hub.url())), "the proxy is 127.0.0.1"),
    ];
    for (error, cause) in errors {
        assert_has(&error, &["error: cannot get vllm-sr/d3-lite", cause]);
        assert!(!error.contains("smollm2"), "{error}");
    }
    assert!(refusing.hub.asked("SmolLM2").is_empty() && broken.hub.asked("SmolLM2").is_empty());
}

#[test]
fn models_says_which_are_here_and_the_catalogue_outranks_a_list_beside_them() {
    let user = User::new(|_, stream| respond(stream, 404, "", b""));
    let dir = user.home().join(".cache/hunch/models/Enntity--d3-ultra-NVFP4").join(ULTRA_COMMIT);
    for (_, name) in pins("d3-ultra-nvfp4") {
        write(&dir.join(name), "x");
    }
    let table = succeeds(&mut user.hunch(&["models"]));
    let row = |name: &str| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert_has(row("d3-ultra-nvfp4"), &["22.9 GB  yes", "Enntity/d3-ultra-NVFP4@90766bbd"]);
    assert_has(row("d3-lite"), &["1.7 GB  no"]);
    assert_has(row("smollm2-135m"), &["a demo of the plumbing"]);
    assert_has(row("smollm2-1.7b"), &["3.4 GB  no", "42 of JevBench's 48 easy items"]);

    write(&dir.join("SHA256SUMS"), format!("{}  config.json\n", sha256::of_bytes(b"x")));
    let parts = ["config.json is wrong", "checked against the catalogue", "fetch --model d3-ultra-nvfp4`"];
    assert_has(&fails(&mut user.hunch(&["verify", "--model", "d3-ultra-nvfp4"])), &parts);
    assert!(user.hub.asked("").is_empty());
}
