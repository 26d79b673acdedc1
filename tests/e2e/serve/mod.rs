//! `hunch serve` on tiny random models, over loopback.

mod bounds;
mod clients;
mod families;
mod keeping;
pub mod knowledge;
mod operation;
mod reuse;
mod scheduling;

use crate::common::server::{Reply, Served};
use crate::common::{fails, hunch, reference_data, succeeds, tiny_model};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

fn request(state: &str) -> Value {
    json!({"state": state, "questions": {
        "trade": {"type": "choice", "instructions": "Who should attend?", "criteria": {"mechanic": null, "cleaner": null}},
        "unsafe": {"type": "noul", "instructions": "Could someone be hurt?"},
    }})
}

fn keys(object: &Value) -> Vec<&String> {
    object.as_object().unwrap().keys().collect()
}

/// Holds a 200 against the protocol's formulas.
fn check_answers(request: &Value, response: &Value, model: &Value) {
    let near = |value: &Value, expected: f64| assert!((value.as_f64().unwrap() - expected).abs() < 1e-9, "{response}");
    assert_eq!(keys(response), ["model", "answers", "usage"]);
    assert_eq!((&response["model"], &response["usage"]["output_tokens"]), (model, &json!(0)));
    assert!(response["usage"]["input_tokens"].is_u64());
    assert_eq!(keys(&response["answers"]), keys(&request["questions"]));
    for (name, question) in request["questions"].as_object().unwrap() {
        let answer = &response["answers"][name];
        assert_eq!(answer["type"], question["type"]);
        if question["type"] == "noul" {
            assert_eq!(keys(answer), ["type", "noul"]);
            assert!((0.0..=1.0).contains(&answer["noul"].as_f64().unwrap()));
            continue;
        }
        let p: Vec<f64> = answer["probabilities"].as_object().unwrap().values().map(|p| p.as_f64().unwrap()).collect();
        near(&json!(p.iter().sum::<f64>()), 1.0);
        let k = p.len() as f64;
        let top = p.iter().position(|a| p.iter().all(|b| a >= b)).unwrap();
        let mean = |of: &dyn Fn(f64) -> f64| (0..).zip(&p).map(|(i, p)| p * of(f64::from(i))).sum::<f64>();
        let confidence = if let Some(levels) = question["criteria"].as_array() {
            let legend: Value = levels.iter().enumerate().map(|(i, level)| (i.to_string(), level.clone())).collect();
            assert_eq!((&answer["legend"], keys(&answer["probabilities"])), (&legend, keys(&legend)));
            near(&answer["score"], mean(&|i| i));
            let uniform = (0..p.len()).map(|i| (i as f64 - (k - 1.0) / 2.0).abs()).sum::<f64>() / k;
            (1.0 - mean(&|i| (i - top as f64).abs()) / uniform).max(0.0)
        } else {
            assert_eq!(keys(&answer["probabilities"]), keys(&question["criteria"]));
            assert_eq!(answer["choice"], **keys(&question["criteria"])[top]);
            (p[top] - 1.0 / k) / (1.0 - 1.0 / k)
        };
        near(&answer["confidence"], if p.len() == 1 { 1.0 } else { confidence });
    }
}

/// What each refusal's body must hold, by its case's name.
fn expected_in_refusal(case: &str) -> &'static [&'static str] {
    match case {
        "256-options" => &[r#"["body", "questions", "shelf", "criteria"]"#, "255"],
        "eleven-levels" => &[r#"["body", "questions", "wear", "criteria"]"#, "10"],
        "bare-noul" => &[r#"["body", "questions", "hollow"]"#, "nothing to ask"],
        "capitalised-type" => &["`noul`, `choice` or `score`"],
        "score-criteria-as-object" => &["must be an array"],
        "null-level" => &[r#""criteria", 1]"#],
        "empty-questions" => &[r#"["body", "questions"]"#, r#""type": "too_short""#],
        "over-context-dense-digits" => &[r#""error_type": "max_tokens_exceeded""#, "come to 36", "limit is 32768"],
        "cut-off-json" => &["the text ends"],
        "nan-in-state" => &["NaN"],
        "gzip-header-plain-body" => &["not the gzip data"],
        "unknown-content-encoding" => &["identity, gzip and zstd"],
        "knowledge-and-name" => &["Only one of `knowledge` and `knowledge_name`"],
        "box-question" => &["needs one image"],
        _ => panic!("say what {case} must answer"),
    }
}

#[test]
fn every_reference_case_holds() {
    let Some(cases) = reference_data("requests/cases.jsonl") else { return };
    let model = tiny_model("d3-ultra-nvfp4");
    let served = Served::start(model.path(), &[]);
    let name = served.get("/v1/info").json["model"].take();
    let mut texts = std::collections::HashMap::new();
    for line in std::fs::read_to_string(cases).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let body = case["raw"].as_str().map_or_else(|| case["body"].to_string(), String::from);
        let headers = case["headers"].as_object().into_iter().flatten();
        let headers: Vec<_> = headers.map(|(name, value)| (name.as_str(), value.as_str().unwrap())).collect();
        let Reply { status, headers, text, json } = served.post(&headers, body.as_bytes());
        let case_name = case["name"].as_str().unwrap();
        assert_eq!(status, case["status"], "{case_name}: {text}");
        assert!(headers.contains_key("x-typesafe-request-id") && headers["content-type"] == "application/json");
        if status == 200 {
            let replaced = body.replace(r"\ud83c", "\u{fffd}");
            check_answers(&serde_json::from_str(&replaced).unwrap(), &json, &name);
            assert!(replaced == body || served.post(&[], replaced.as_bytes()).text == text);
        } else {
            assert!(if status == 422 { json["detail"].is_array() } else { json["detail"]["message"].is_string() });
            assert!(expected_in_refusal(case_name).iter().all(|part| text.contains(part)), "{case_name}: {text}");
        }
        texts.insert(case_name.to_owned(), text);
    }
    for same in ["unknown-fields", "form-content-type", "sdk-headers-without-server-key"] {
        assert_eq!(texts[same], texts["model-left-out"]);
    }
}

#[test]
fn the_routes_describe_the_model_and_its_limits() {
    let model = tiny_model("d3-ultra-nvfp4");
    let flags = ["--max-context", "500", "--max-queue", "3", "--precision", "w4a8", "--temperature", "noul=2"];
    let served = Served::start(model.path(), &flags);
    assert!(served.url.starts_with("http://127.0.0.1:"));
    assert_eq!(served.get("/health").json, json!({"status": "ok"}));

    let Reply { json: info, text, .. } = served.get("/v1/info");
    assert_eq!(
        [&info["precision"], &info["synthetic"], &info["temperatures"]["noul"]],
        [&json!("w4a8"), &json!(true), &json!(2.0)]
    );
    assert!(["version", "card", "way", "kernels"].iter().all(|field| info[field].is_string()), "{text}");
    let config = hunch_checkpoint::sha256::of_file(&model.path().join("config.json")).unwrap();
    assert_eq!(info["sha256"]["config.json"], config);
    assert!(!text.contains(model.path().to_str().unwrap()));

    for listed in served.get("/v1/models").json["models"].as_array().unwrap() {
        assert_eq!(keys(listed), ["name", "description", "release_date"]);
        humantime::parse_rfc3339(&format!("{}T00:00:00Z", listed["release_date"].as_str().unwrap())).unwrap();
        let mut named = request("s");
        named["model"] = listed["name"].clone();
        check_answers(&named, &served.ask(&named).json, &info["model"]);
    }

    let limits = served.get("/v1/limits").json;
    let limit = |name: &str| limits[name].as_u64().unwrap();
    assert_eq!(["per_question_context", "per_request_context", "max_concurrent_requests"].map(limit), [500, 1000, 3]);
    let digits = |count: u64| json!({"state": "7".repeat(count as usize), "questions": {"q": {"type": "noul", "instructions": "Odd?"}}});
    let room = 500 + 1 - served.ask(&digits(1)).json["usage"]["input_tokens"].as_u64().unwrap();
    assert_eq!(served.ask(&digits(room)).json["usage"]["input_tokens"], 500);
    let over = served.ask(&digits(room + 1));
    assert!(over.status == 400 && over.text.contains("501 tokens; the limit is 500"), "{}", over.text);
}

#[test]
fn the_same_request_gets_the_same_bytes_however_it_travels() {
    let model = tiny_model("d3-lite");
    let served = Served::start(model.path(), &[]);
    let body = request("The lift stops between floors.").to_string();
    let plain = served.post(&[], body.as_bytes()).text;
    assert_ne!(plain, served.ask(&request("The lift runs.")).text);

    let file = model.path().join("request.txt");
    std::fs::write(&file, &body).unwrap();
    let gzipped = Command::new("gzip").arg("-c").arg(&file).output().unwrap().stdout;
    assert_eq!(served.post(&[("Content-Encoding", "gzip")], &gzipped).text, plain);
    assert_eq!(succeeds(hunch().args(["ask", "--model"]).args([model.path(), &file])), plain.clone() + "\n");

    let mut socket = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    let head = "POST /v1/systemone HTTP/1.1\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\nConnection: close";
    write!(socket, "{head}\r\n\r\n").unwrap();
    let mut interim = [0; 25];
    socket.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    write!(socket, "5\r\n{}\r\n{:x}\r\n{}\r\n0\r\n\r\n", &body[..5], body.len() - 5, &body[5..]).unwrap();
    assert!(std::io::read_to_string(socket).unwrap().ends_with(&format!("\r\n\r\n{plain}")));

    std::thread::scope(|scope| {
        let replies: Vec<_> = (0..8).map(|_| scope.spawn(|| served.post(&[], body.as_bytes()).text)).collect();
        assert!(replies.into_iter().all(|reply| reply.join().unwrap() == plain));
    });
}

#[test]
fn a_demo_says_so_in_every_answer() {
    let model = tiny_model("smollm2-135m-instruct");
    let served = Served::start(model.path(), &[]);
    assert_eq!(served.ask(&request("s")).json["x_demo"], true);
    assert_eq!(served.get("/v1/info").json["demo"], true);
}

#[test]
fn the_port_answers_503_while_the_model_is_on_its_way_and_a_signal_ends_the_wait() {
    // A hub that accepts and never answers.
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let cache = tempfile::tempdir().unwrap();
    let mut serve = hunch();
    serve.args(["serve", "--port", "0", "--model", "someone/something", "--cache-dir"]).arg(cache.path());
    serve.env_remove("HF_HUB_OFFLINE").env("HF_HOME", cache.path());
    let mut served = Served::listening(serve.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap())));
    for reply in [served.get("/health"), served.ask(&request("s"))] {
        assert_eq!((reply.status, &reply.json["detail"]["error_type"]), (503, &json!("loading")));
    }
    served.signal(libc::SIGTERM);
    assert_eq!(served.exit_code(), Some(0));
}

#[test]
fn a_port_in_use_is_named_before_the_model_is_looked_for() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let error = fails(hunch().args(["serve", "--model", "/nowhere", "--port", &port]));
    assert!(error.contains(&format!("127.0.0.1:{port} is in use")) && error.contains("--port"), "{error}");
    assert!(fails(hunch().args(["serve", "--model", "/nowhere", "--port", "0"])).contains("/nowhere"));
}
