//! A whole engine: the warm-up check, the catalogue's temperatures, logits that are not finite, requantizing, the
//! start's log, and `hunch trace`.

mod common;

use common::{fails, hunch, succeeds, tiny_model};
use hunch_checkpoint::Checkpoint;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

const MODEL: &str = "d3-ultra-nvfp4";
const IN_CACHE: &str = "models/Enntity--d3-ultra-NVFP4/90766bbda88697ac63106f06c38fe6f8f2c327b5";

fn ask(scratch: &Path, state: &str) -> Command {
    let request = scratch.join("request.jsonl");
    let body = json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Is it?"}}});
    fs::write(&request, body.to_string()).unwrap();
    let mut command = hunch();
    command.arg("ask").arg(request).args(["--verify", "none"]);
    command
}

/// A cache in which random weights stand where the decision model should be. They answer as broken kernels would.
fn impostor() -> TempDir {
    let cache = tempfile::tempdir().unwrap();
    let dir = cache.path().join(IN_CACHE);
    succeeds(hunch().args(["synth", "--tiny", "--like", MODEL, "--out"]).arg(&dir));
    cache
}

fn ask_impostor(cache: &TempDir) -> Command {
    let mut command = ask(cache.path(), "It is.");
    command.args(["--model", MODEL, "--cache-dir"]).arg(cache.path());
    command
}

#[test]
fn a_decision_model_that_misses_on_both_paths_does_not_start() {
    let cache = impostor();
    let stderr = fails(ask_impostor(&cache).args(["--precision", "w4a8"]));
    let (warning, error) = stderr.split_once("error: ").unwrap();
    assert!(warning.contains("Falling back to portable exact"), "{stderr}");
    assert!(["w4a8 with", "exact with", "--skip-warmup-check"].iter().all(|part| error.contains(part)), "{stderr}");

    // A limit too low for the check's own questions does not get round it.
    let stderr = fails(ask_impostor(&cache).args(["--max-context", "200"]));
    assert!(stderr.contains("obvious questions") && !stderr.contains("Falling back"), "{stderr}");
}

#[test]
fn the_check_can_be_skipped_and_the_catalogue_gives_the_temperatures() {
    let cache = impostor();
    let log_odds = |flags: &[&str]| {
        let response = succeeds(ask_impostor(&cache).arg("--skip-warmup-check").args(flags));
        let yes = serde_json::from_str::<Value>(&response).unwrap()["answers"]["q"]["noul"].as_f64().unwrap();
        (yes / (1.0 - yes)).ln()
    };
    let fitted = log_odds(&[]);
    assert!((log_odds(&["--temperature", "1"]) / fitted - 2.366).abs() < 1e-9);
    assert_eq!(log_odds(&["--temperature", "choice=1,score=1"]), fitted);
}

/// Makes the embedding of `text`'s first token NaN.
fn poison(dir: &Path, text: &str) {
    use hunch_core::family::{SpecialTokens, Tokenizer};

    let checkpoint = Checkpoint::open(dir).unwrap();
    let token = checkpoint.tokenizer.encode(text, SpecialTokens::Parse).unwrap()[0];
    let row = checkpoint.model.embedding.row_values(token as usize).to_vec();
    drop(checkpoint);
    let shard = dir.join("model-00001-of-00003.safetensors");
    let mut bytes = fs::read(&shard).unwrap();
    let start = bytes.windows(row.len()).position(|window| window == row).unwrap();
    bytes[start..][..row.len()].fill(0xFF);
    fs::write(shard, bytes).unwrap();
}

#[test]
fn logits_that_are_not_finite_are_an_error_and_never_an_answer() {
    let model = tiny_model(MODEL);
    let scratch = tempfile::tempdir().unwrap();
    poison(model.path(), "~");
    succeeds(ask(scratch.path(), "plain").arg("--model").arg(model.path()));
    let stderr = fails(ask(scratch.path(), "~").arg("--model").arg(model.path()));
    assert!(stderr.contains("not finite") && !stderr.contains("warm-up pass"), "{stderr}");

    poison(model.path(), "<|im_start|>");
    let stderr = fails(ask(scratch.path(), "plain").arg("--model").arg(model.path()));
    assert!(stderr.contains("the warm-up pass failed: the model produced a logit that is not finite"), "{stderr}");
}

#[test]
fn requantizing_changes_the_answers_of_fp8_and_bf16_models_a_little() {
    for like in [MODEL, "d3-lite", "tern-35b-a3b"] {
        let model = tiny_model(like);
        let [stored, fp8, nvfp4] =
            [&[][..], &["--requantize", "fp8"], &["--requantize", "nvfp4"]].map(|flags| yes(&model, flags));
        let figures = format!("{like}: {stored}, {fp8}, {nvfp4}");
        assert!(stored != nvfp4 && (stored - nvfp4).abs() < 0.2, "{figures}");
        // FP8 rounds a quarter as coarsely, and has nothing to shrink in the quantized model.
        assert!((stored == fp8) == (like == MODEL) && (stored - fp8).abs() < 0.05, "{figures}");
        // Even a model that was all BF16 now has activations to quantize.
        assert_ne!(yes(&model, &["--requantize", "nvfp4", "--precision", "w4a4"]), nvfp4, "{like}");
    }
}

fn yes(model: &TempDir, flags: &[&str]) -> f64 {
    let response = succeeds(ask(model.path(), "It is.").arg("--model").arg(model.path()).args(flags));
    serde_json::from_str::<Value>(&response).unwrap()["answers"]["q"]["noul"].as_f64().unwrap()
}

#[test]
fn the_same_nvfp4_weights_answer_alike_under_compressed_tensors_names() {
    let model = tiny_model(MODEL);
    let (expected, path) = (yes(&model, &[]), |name: &str| model.path().join(name));
    let read = |name| serde_json::from_slice::<Value>(&fs::read(path(name)).unwrap()).unwrap();
    let (mut config, index) = (read("config.json"), read("model.safetensors.index.json"));
    let (mut moved, mut packed) = (serde_json::Map::new(), 0);
    for shard in BTreeSet::from_iter(index["weight_map"].as_object().unwrap().values().filter_map(Value::as_str)) {
        let bytes = fs::read(path(shard)).unwrap();
        let (header, data) = bytes[8..].split_at(u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize);
        let (mut renamed, mut data) = (serde_json::Map::new(), data.to_vec());
        for (mut name, mut tensor) in serde_json::from_slice::<serde_json::Map<_, _>>(header).unwrap() {
            if tensor["dtype"] == "U8" {
                (name, packed) = (name + "_packed", packed + 1);
            } else if name.ends_with("weight_scale_2") {
                let scale = data[tensor["data_offsets"][0].as_u64().unwrap() as usize..].first_chunk_mut().unwrap();
                *scale = f32::from_le_bytes(*scale).recip().to_le_bytes();
                (name, tensor["shape"]) = (name.replace("scale_2", "global_scale"), json!([1]));
            }
            moved.extend((name != "__metadata__").then(|| (name.clone(), shard.into())));
            renamed.insert(name, tensor);
        }
        let header = Value::from(renamed).to_string();
        fs::write(path(shard), [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()).unwrap();
    }
    config["quantization_config"] = json!({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"});
    fs::write(path("config.json"), config.to_string()).unwrap();
    fs::write(path("model.safetensors.index.json"), json!({"weight_map": moved}).to_string()).unwrap();
    // The reciprocal of a reciprocal may be off in its last bit.
    let found = yes(&model, &[]);
    assert!(packed == 12 && (found - expected).abs() < 1e-5, "{found} against {expected}, with {packed} renamed");
}

#[test]
fn a_start_logs_its_phases_and_says_that_a_budget_does_not_bound_a_cpu() {
    let (model, scratch) = (tiny_model(MODEL), tempfile::tempdir().unwrap());
    let mut command = ask(scratch.path(), "It is.");
    let output = command.arg("--model").arg(model.path()).env("HUNCH_MEMORY_BUDGET", "1MiB").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("warning: --memory-budget bounds a GPU's"), "{said}");
    let phases = said.lines().find(|line| line.starts_with("started in ")).expect(&said);
    assert!(["hashing", "tokenizer", "weights", "warm-up"].iter().all(|phase| phases.contains(phase)), "{phases}");
    assert!(fails(command.args(["--memory-budget", "16851"])).contains("such as 16851MiB"));
}

#[test]
fn trace_names_what_is_wrong_with_a_pass() {
    let model = tiny_model(MODEL);
    let scratch = tempfile::tempdir().unwrap();
    let pass = scratch.path().join("pass.json");
    for (text, cause) in [
        (r#"{"state": [1], "questions": []}"#, "no question"),
        (r#"{"state": [1], "questions": [[]]}"#, "no token"),
        (r#"{"state": [1], "questions": [[999999]]}"#, "999999"),
        (r#"{"state": [1], "question": [[2]]}"#, "unknown field"),
    ] {
        fs::write(&pass, text).unwrap();
        let stderr = fails(hunch().arg("trace").args([model.path(), &pass, scratch.path()]));
        assert!(stderr.contains(cause), "{stderr}");
    }
}
