//! What clients and browsers really send: fields that are not read, odd names and paths, and other sites' pages.

use super::request;
use crate::common::server::{Reply, Served};
use crate::common::{fails, hunch, reference_data, tiny_model};
use serde_json::{Value, json};

#[test]
fn every_case_from_the_field_holds() {
    let Some(cases) = reference_data("field/requests.jsonl") else { return };
    let model = tiny_model("d3-ultra-nvfp4");
    let served = Served::start(model.path(), &["--allow-origin", "http://localhost:5173"]);
    for line in std::fs::read_to_string(cases).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| case[field].as_str();
        let body = text("raw").map_or_else(|| case["body"].to_string(), String::from);
        let headers = case["headers"].as_object().unwrap().iter();
        let headers: Vec<_> = headers.map(|(name, value)| (name.as_str(), value.as_str().unwrap())).collect();
        let reply = served.send(text("method").unwrap(), text("path").unwrap(), &headers, body.as_bytes());
        // The case gives the status of a server that reads text only.
        let status = if case["name"] == "image-part-in-chat-state" { json!(200) } else { case["status"].clone() };
        assert_eq!(reply.status, status, "{}: {}", case["name"], reply.text);
        let expected = match text("name").unwrap() {
            "noul-criteria-keyed-yes-no" => {
                served.post(&[], body.replace("\"yes\"", "\"true\"").replace("\"no\"", "\"false\"").as_bytes()).text
            }
            "videos-field" => r#""type": "unsupported""#.into(),
            "choice-with-question-key" => "`instructions`".into(),
            "top-level-instructions" => "`knowledge`".into(),
            "foreign-host-replaces-knowledge" => "--allow-host".into(),
            "cross-site-plain-text-post" => "--allow-origin".into(),
            _ => text("detail_contains").unwrap_or_default().into(),
        };
        assert!(reply.text.contains(&expected), "{}: {}", case["name"], reply.text);
    }
    assert_eq!(served.get("/v1/knowledge").json, json!({"knowledge": []}));
}

#[test]
fn a_header_names_the_fields_that_were_not_read() {
    let model = tiny_model("d3-lite");
    let served = Served::start(model.path(), &[]);
    let plain = served.ask(&request("s"));
    assert!(plain.status == 200 && !plain.headers.contains_key("x-hunch-ignored-fields"));

    let mut body = request("s");
    body["attention_mode"] = "causal".into();
    body["a\r\nSet-Cookie: b"] = 1.into();
    body["questions"]["unsafe"]["threshold"] = 0.9.into();
    let Reply { headers, text, .. } = served.ask(&body);
    assert_eq!(headers["x-hunch-ignored-fields"], "attention_mode, a%0D%0ASet-Cookie%3A%20b, questions.*.threshold");
    assert_eq!(text, plain.text);
}

#[test]
fn four_hundred_questions_are_answered() {
    let sole = json!({"type": "choice", "instructions": "?", "criteria": {"a": null}});
    let questions: Value = (0..400).map(|name| (name.to_string(), sole.clone())).collect();
    let model = tiny_model("intern-decision-0.8b");
    let served = Served::start(model.path(), &[]);
    assert_eq!(served.get("/v1/limits").json["max_questions"], 400);
    let answers = served.ask(&json!({"state": "s", "questions": questions})).json["answers"].take();
    assert_eq!(answers.as_object().unwrap().len(), 400);
}

#[test]
fn the_flags_open_a_host_and_an_origin_or_say_what_is_wrong_with_them() {
    let model = tiny_model("d3-lite");
    let served = Served::start(model.path(), &["--allow-host", "a.example,b.example", "--allow-origin", "*"]);
    let status = |host| served.send("GET", "/v1/knowledge", &[("Host", host)], b"").status;
    assert_eq!(["b.example:8015", "c.example:8015"].map(status), [200, 403]);
    let shared = served.post(&[("Origin", "https://page.example")], request("s").to_string().as_bytes());
    assert!(shared.status == 200 && shared.headers["access-control-allow-origin"] == "https://page.example");

    for (flag, value) in [("--allow-host", "http://a.example"), ("--allow-origin", "localhost:5173")] {
        let error = fails(hunch().args(["serve", "--port", "0", "--model", "/nowhere", flag, value]));
        assert!(error.contains(flag) && error.contains("such as"), "{error}");
    }
}
