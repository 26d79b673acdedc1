//! States that are kept from request to request, as a client sees them.

use super::knowledge::metric;
use crate::common::server::Served;
use crate::common::tiny_model;
use serde_json::{Value, json};

/// An answer's body, and the rows that ran and that were reused for it.
#[derive(Debug)]
struct Answered {
    text: String,
    rows: usize,
    reused_rows: usize,
}

fn ask(served: &Served, request: &Value, headers: &[(&str, &str)]) -> Answered {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let mut post = agent.post(format!("{}/v1/systemone", served.url));
    for (name, value) in headers {
        post = post.header(*name, *value);
    }
    let mut response = post.send(request.to_string()).unwrap();
    let count = |name| response.headers()[name].to_str().unwrap().parse().unwrap();
    let [rows, reused_rows] = ["x-hunch-rows", "x-hunch-reused-rows"].map(count);
    Answered { text: response.body_mut().read_to_string().unwrap(), rows, reused_rows }
}

/// A trace of so many steps, of which each is about 220 tokens, since a digit is one.
fn trace(steps: usize, question: &str) -> Value {
    let state = Value::from_iter((0..steps).map(|step| json!({"output": step.to_string().repeat(200)})));
    json!({"state": state, "questions": {"q": {"type": "noul", "instructions": question}}})
}

#[test]
fn each_family_reuses_what_its_mask_allows_and_answers_with_the_same_bits() {
    for (like, flags, gains_from_step, gains_from_question) in [
        ("intern-decision-4b", &[][..], true, true),
        ("clef-flash", &[], true, true),
        ("h2o-lightning-4b", &["--attention-mode", "causal"], true, true),
        ("d3-turbo", &[], false, true),
        ("d3-ultra-nvfp4", &[], false, false),
    ] {
        let model = tiny_model(like);
        let served = Served::start(model.path(), flags);
        let requests = [trace(6, "Done?"), trace(7, "Done?"), trace(7, "Safe?"), trace(7, "Safe?")];
        for (request, gains) in requests.iter().zip([false, gains_from_step, gains_from_question, true]) {
            let answered = ask(&served, request, &[]);
            let cold = ask(&served, request, &[("X-Hunch-Reuse", "off")]);
            assert_eq!((&answered.text, answered.rows + answered.reused_rows), (&cold.text, cold.rows), "{like}");
            assert_eq!((answered.reused_rows >= 960, cold.reused_rows), (gains, 0), "{like}: {answered:?}");
        }
        assert!(metric(&served, "hunch_reused_rows_total") >= 960.0 && metric(&served, "hunch_state_bytes") > 0.0);
    }
}

#[test]
fn a_key_gains_only_from_itself_and_nobody_does_with_reuse_off() {
    let model = tiny_model("d3-turbo");
    let request =
        json!({"knowledge": "Be fair.", "state": trace(6, "")["state"], "questions": trace(0, "Done?")["questions"]});
    let reused = |flags: &[&str]| {
        let served = Served::start(model.path(), &[&["--api-key", "one,two"], flags].concat());
        ["Bearer one", "Bearer two", "Bearer one"]
            .map(|key| ask(&served, &request, &[("Authorization", key)]).reused_rows)
    };
    let [first, other, again] = reused(&[]);
    assert!(first == 0 && other == 0 && again > 1024, "{first} {other} {again}");
    let [first, other, knowledge] = reused(&["--reuse", "off"]);
    assert!(first == 0 && other == 0 && (1..200).contains(&knowledge), "{first} {other} {knowledge}");
}
