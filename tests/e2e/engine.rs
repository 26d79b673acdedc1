//! A whole engine: the warm-up check, the catalogue's temperatures, logits that are not finite, requantizing, the
//! start's log, and `hunch trace`.

use crate::common::impostor::{MODEL, impostor, poison};
use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

fn ask(scratch: &Path, state: &str) -> Command {
    let request = scratch.join("request.jsonl");
    let body = json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Is it?"}}});
    fs::write(&request, body.to_string()).unwrap();
    let mut command = hunch();
    command.arg("ask").arg(request).args(["--verify", "none"]);
    command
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
    let stderr = fails(ask_impostor(&cache).args(["--max-context", "200", "--precision", "exact"]));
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

#[test]
fn the_distance_from_the_makers_answers_is_in_the_log_and_the_receipt() {
    let cache = impostor();
    let rows = cache.path().join("rows.jsonl");
    let body = json!({"state": "s", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}});
    let row = json!({"id": "a", "body": body, "expected": {"q": true}});
    fs::write(&rows, row.to_string()).unwrap();
    let receipt = cache.path().join("receipt.json");
    let mut eval = hunch();
    eval.args(["eval", "--model", MODEL, "--verify", "none", "--skip-warmup-check", "--cache-dir"]).arg(cache.path());
    let said = String::from_utf8(eval.arg("--out").arg(&receipt).arg(rows).output().unwrap().stderr).unwrap();

    // A receipt's `server` is /v1/info.
    let receipt: Value = serde_json::from_slice(&fs::read(receipt).expect(&said)).unwrap();
    let check = &receipt["server"]["golden_check"];
    let difference = check["largest_difference"].as_f64().unwrap();
    assert!(difference > 0.03 && check["limit"].is_null(), "{check}");
    assert!(said.contains(&format!("\ngolden answers: at most {difference:.4} from")), "{said}");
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

/// The logits of a choice of 100 options, less their mean. Each option draws the rounding's error anew.
fn logits(model: &TempDir, flags: &[&str]) -> Vec<f64> {
    let options: serde_json::Map<_, _> = (0..100).map(|option| (option.to_string(), Value::Null)).collect();
    let question = json!({"type": "choice", "instructions": "Which?", "criteria": options});
    let request = model.path().join("request.jsonl");
    fs::write(&request, json!({"state": "It is.", "questions": {"q": question}}).to_string()).unwrap();
    let response = succeeds(hunch().args(["ask", "--model"]).arg(model.path()).arg(request).args(flags));
    let response: Value = serde_json::from_str(&response).unwrap();
    let probabilities = response["answers"]["q"]["probabilities"].as_object().unwrap();
    let logits: Vec<_> = probabilities.values().map(|probability| probability.as_f64().unwrap().ln()).collect();
    let mean = logits.iter().sum::<f64>() / logits.len() as f64;
    logits.iter().map(|logit| logit - mean).collect()
}

fn rms_difference(ours: &[f64], theirs: &[f64]) -> f64 {
    let squares: f64 = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).powi(2)).sum();
    (squares / ours.len() as f64).sqrt()
}

#[test]
fn requantizing_moves_the_logits_as_far_as_each_format_rounds() {
    // The most error, as a share of the logits' spread. Scrambled weights would give √2. Rounding also changes which
    // experts Tern's rows choose, and its head tells these options apart only narrowly.
    for (like, share) in [(MODEL, 1.0 / 3.0), ("d3-lite", 1.0 / 3.0), ("tern-35b-a3b", 1.0)] {
        let model = tiny_model(like);
        let stored = logits(&model, &[]);
        let nvfp4 = logits(&model, &["--requantize", "nvfp4"]);
        let fp8_error = rms_difference(&stored, &logits(&model, &["--requantize", "fp8"]));
        let nvfp4_error = rms_difference(&stored, &nvfp4);
        let spread = rms_difference(&stored, &vec![0.0; stored.len()]);
        let figures = format!("{like}: {fp8_error} in FP8 and {nvfp4_error} in NVFP4, of {spread}");
        assert!(nvfp4_error > 0.0 && nvfp4_error < share * spread, "{figures}");
        // FP8 rounds a quarter as coarsely, and has nothing to shrink in the quantized model.
        assert!((fp8_error == 0.0) == (like == MODEL) && fp8_error < nvfp4_error / 2.0, "{figures}");
        // Even a model that was all BF16 now has activations to quantize.
        assert_ne!(logits(&model, &["--requantize", "nvfp4", "--precision", "w4a4"]), nvfp4, "{like}");
    }
}

fn yes(model: &TempDir, flags: &[&str]) -> f64 {
    let response = succeeds(ask(model.path(), "It is.").arg("--model").arg(model.path()).args(flags));
    serde_json::from_str::<Value>(&response).unwrap()["answers"]["q"]["noul"].as_f64().unwrap()
}

#[test]
fn the_same_nvfp4_weights_answer_alike_under_compressed_tensors_names() {
    let model = tiny_model(MODEL);
    let expected = yes(&model, &[]);
    let path = |name: &str| model.path().join(name);
    let read = |name| serde_json::from_slice::<Value>(&fs::read(path(name)).unwrap()).unwrap();
    let mut config = read("config.json");
    let index = read("model.safetensors.index.json");
    let mut moved = serde_json::Map::new();
    let mut packed = 0;
    for shard in BTreeSet::from_iter(index["weight_map"].as_object().unwrap().values().filter_map(Value::as_str)) {
        let bytes = fs::read(path(shard)).unwrap();
        let (header, data) = bytes[8..].split_at(u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize);
        let mut renamed = serde_json::Map::new();
        let mut data = data.to_vec();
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
    let model = tiny_model(MODEL);
    let scratch = tempfile::tempdir().unwrap();
    let mut command = ask(scratch.path(), "It is.");
    let output = command.arg("--model").arg(model.path()).env("HUNCH_MEMORY_BUDGET", "1MiB").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("The host's is not bounded. See --memory-budget."), "{said}");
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
