//! Every family in its real file layout, and the flags that override the files.

use super::check_answers;
use crate::common::server::Served;
use crate::common::{fails, hunch, tiny_model};
use serde_json::{Value, json};

fn request() -> Value {
    json!({"state": {"note": "The lift stops."}, "questions": {
        "trade": {"type": "choice", "instructions": "Who?", "criteria": {"mechanic": null, "cleaner": "Floors"}},
        "hurry": {"type": "score", "instructions": "How soon?", "criteria": ["Later", "Now"]},
        "unsafe": {"type": "noul", "instructions": "Unsafe?"},
    }})
}

fn with(field: &str, value: Value) -> Value {
    let mut request = request();
    request[field] = value;
    request
}

fn noul(served: &Served, request: &Value) -> f64 {
    served.ask(request).json["answers"]["unsafe"]["noul"].as_f64().unwrap()
}

#[test]
fn every_family_gives_the_one_answer_shape_and_reads_knowledge() {
    for (like, family, mask, pack) in [
        ("intern-decision-4b", "intern-decision", "causal", "built"),
        ("h2o-lightning-4b", "h2o-lightning", "bidirectional", "off"),
        ("h2o-lightning-4b-v1.2.1", "h2o-lightning", "causal", "built"),
        ("clef-flash", "clef", "causal", "off"),
        ("tern-35b-a3b", "tern", "causal", "off"),
        ("pplx-decider-flash-v1.2", "pplx-decider", "noncausal_full_attention", "off"),
        ("pplx-decider-flash-v1.3", "pplx-decider", "noncausal_full_attention", "off"),
        ("qwen3.5-4b", "chat", "causal", "built"),
    ] {
        let model = tiny_model(like);
        let served = Served::start(model.path(), &["--max-context", "1000"]);
        let info = served.get("/v1/info").json;
        assert_eq!(
            (&info["family"], &info["attention_mode"], &info["overrides"]),
            (&json!(family), &json!(mask), &json!([]))
        );
        let plain = served.ask(&request());
        let informed = served.ask(&with("knowledge", json!("Lifts are safe.")));
        [&plain, &informed].iter().for_each(|reply| check_answers(&request(), &reply.json, &info["model"]));
        assert_ne!(plain.json["answers"], informed.json["answers"], "{like}");
        assert!(informed.headers["server-timing"].to_str().unwrap().contains(&format!("pack;desc={pack}")), "{like}");

        let refused = served.ask(&with("state", json!("7".repeat(1000))));
        assert_eq!((refused.status, &refused.json["detail"]["type"]), (400, &json!("max_tokens_exceeded")), "{like}");
        let options = served.get("/v1/limits").json["max_choice_options"].clone();
        assert_eq!(options, if family == "intern-decision" { 62 } else { 255 }, "{like}");
    }
}

#[test]
fn a_request_that_v1_2_splits_is_answered_and_counted_as_its_halves() {
    let model = tiny_model("pplx-decider-flash-v1.2");
    let served = Served::start(model.path(), &["--max-context", "300"]);
    let asking = |names: std::ops::Range<usize>| {
        let question =
            |name| (format!("q{name}"), json!({"type": "noul", "instructions": format!("{name}").repeat(40)}));
        with("questions", names.map(question).collect())
    };
    let [whole, first, rest] = [0..5, 0..2, 2..5].map(|names| served.ask(&asking(names)).json);
    let halves = [&first, &rest].into_iter().flat_map(|half| half["answers"].as_object().unwrap().clone());
    assert_eq!(whole["answers"], halves.collect::<Value>());
    let tokens = |response: &Value| response["usage"]["input_tokens"].as_u64().unwrap();
    assert!(tokens(&whole) == tokens(&first) + tokens(&rest) && tokens(&rest) <= 300, "{whole}{rest}");
    let count = served.send("POST", "/v1/systemone/count", &[], asking(0..5).to_string().as_bytes()).json;
    assert_eq!((&count["fits"], count["input_tokens"].as_u64()), (&json!(true), Some(tokens(&whole))));
}

#[test]
fn the_flags_override_the_files_and_are_recorded() {
    let model = tiny_model("h2o-lightning-4b");
    let flags =
        ["--family", "h2o-lightning", "--attention-mode", "causal", "--noul-floor", "0.9999", "--confidence", "top"];
    let own = Served::start(model.path(), &[]);
    let overridden = Served::start(model.path(), &flags);
    let info = overridden.get("/v1/info").json;
    assert_eq!(
        ["attention_mode", "noul_floor", "confidence", "overrides"].map(|field| info[field].clone()),
        [json!("causal"), json!(0.9999), json!("top"), json!(["--family", "--attention-mode", "--noul-floor"])]
    );
    let trade = |served: &Served, request: Value| served.ask(&request).json["answers"]["trade"].clone();
    let found = trade(&overridden, request());
    let causal = trade(&own, with("attention_mode", json!("causal")));
    assert_eq!(found["probabilities"], causal["probabilities"]);
    assert_ne!(found["probabilities"], trade(&own, request())["probabilities"]);
    assert_eq!(found["confidence"], found["probabilities"][found["choice"].as_str().unwrap()]);
    let lean = |served| (noul(served, &request()) - 0.5).abs();
    assert!(lean(&own) < 0.499 && (lean(&overridden) - 0.4999).abs() < 1e-12);
}

#[test]
fn a_flag_that_does_not_apply_is_named() {
    for (like, flag, value, words) in [
        ("h2o-lightning-4b-v1.2.1", "--attention-mode", "bidirectional", "no mask but causal"),
        ("clef-flash", "--attention-mode", "bidirectional", "this clef model"),
        ("pplx-decider-v1.3", "--attention-mode", "causal", "no mask but noncausal_full_attention"),
        ("d3-lite", "--family", "clef", "joint_head_config.json is missing"),
        ("d3-lite", "--family", "d4", "intern-decision, h2o-lightning"),
        ("d3-lite", "--noul-floor", "0.3", "between 0.5 and 1"),
    ] {
        let model = tiny_model(like);
        let error = fails(hunch().args(["serve", "--port", "0", flag, value, "--model"]).arg(model.path()));
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_noul_is_the_models_own_probability_unless_a_floor_is_asked_for() {
    let model = tiny_model("h2o-lightning-4b-v1.2.1");
    assert!(std::fs::read_to_string(model.path().join("serve_config.json")).unwrap().contains("0.801"));
    // So warm that every answer is nearly even.
    let own = Served::start(model.path(), &["--temperature", "100"]);
    let floored = Served::start(model.path(), &["--temperature", "100", "--noul-floor", "0.801"]);
    let lean = |served| (noul(served, &request()) - 0.5).abs();
    assert!(lean(&own) < 0.1 && (lean(&floored) - 0.301).abs() < 1e-12);
    assert_eq!(own.get("/v1/info").json["noul_floor"], 0.0);
}
