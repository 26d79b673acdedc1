//! `hunch eval` against mocks and a tiny model, and `bench --check` on what it writes.

use crate::bench::{Bench, choice, column, pass_off_as_trained};
use crate::common::mock::{Call, Mock};
use crate::common::server::Served;
use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::process::{Command, Stdio};

impl Bench {
    pub fn eval(&self, flags: &[&str]) -> Command {
        let mut command = hunch();
        command.args(["eval", "items.jsonl"]).args(flags).current_dir(self.0.path());
        command
    }

    /// The standard error and the receipt of a run that must stop.
    fn stopped(&self, command: &mut Command) -> (String, Value) {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        (String::from_utf8(output.stderr).unwrap(), self.receipt(&String::from_utf8(output.stdout).unwrap()).0)
    }
}

pub fn ticket(id: &str, set: &str, state: &str, is_urgent: bool) -> Value {
    let questions = json!({
        "urgent": {"type": "noul", "instructions": "Must it be done today?"},
        "trade": {"type": "choice", "instructions": "Who goes?", "criteria": {"plumber": null, "glazier": null}},
        "size": {"type": "score", "instructions": "How large?", "criteria": ["small", "large"]},
    });
    let expected = json!({"urgent": is_urgent, "trade": "plumber", "size": 1});
    json!({"id": id, "set": set, "body": {"state": state, "questions": questions}, "expected": expected})
}

/// A foreign server: it has one route, and gives the first option, or yes, the probability `p`.
pub fn foreign(call: &Call, p: f64) -> (u16, Value) {
    let Some(questions) = call.body["questions"].as_object() else { return (404, json!("no such page")) };
    let answer = |question: &Value| match &question["criteria"] {
        Value::Object(options) => json!({"probabilities": options.keys().zip([p, 1.0 - p]).collect::<Value>()}),
        Value::Array(_) => json!({"probabilities": {"0": p, "1": 1.0 - p}}),
        _ => json!({"noul": p}),
    };
    let answers: Value = questions.iter().map(|(name, question)| (name, answer(question))).collect();
    (200, json!({"model": "theirs-2", "answers": answers, "usage": {"input_tokens": 10}}))
}

pub fn choices(count: usize) -> Bench {
    let bench = Bench::new();
    bench.write_items(
        &(0..count).map(|id| choice(&id.to_string(), &format!("state {id}"), "heron")).collect::<Vec<_>>(),
    );
    bench
}

#[test]
fn a_foreign_server_with_a_cap_is_scored_by_set_and_type() {
    let mock = Mock::start(|call| match call.body["state"].as_str() {
        Some("A secret essay.") => {
            let message = format!("{} is too long for {:?}", call.body["state"], call.authorization);
            (400, json!({"detail": {"error_type": "max_tokens_exceeded", "message": message}}))
        }
        _ => foreign(call, 0.75),
    });
    let bench = Bench::new();
    bench.write_items(&[
        ticket("a", "home", "A pipe burst.", true),
        ticket("b", "shop", "A secret essay.", true),
        ticket("c", "shop", "A tap drips.", false),
    ]);
    let url = format!("{}/inference/v1/systemone", mock.url);
    let mut eval =
        bench.eval(&["--url", &url, "--max-questions", "2", "--model-name", "theirs", "--out", "new/r.json"]);
    let output = eval.env("HUNCH_CLIENT_KEY", "sk-swordfish").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && stderr.contains("is too long") && !stderr.contains("swordfish"), "{stderr}");

    // Three items and two repeats, each in two requests.
    let posts = mock.posts();
    let sizes: Vec<_> = posts.iter().map(|post| post.body["questions"].as_object().unwrap().len()).collect();
    assert_eq!(sizes, [2, 1].repeat(5));
    for Call { path, authorization, body } in &posts {
        assert_eq!((&**path, authorization.as_deref()), ("/inference/v1/systemone", Some("Bearer sk-swordfish")));
        assert_eq!(body["model"], "theirs");
    }

    let (receipt, text) = bench.receipt(&stdout);
    assert!(["swordfish", "secret", "pipe"].iter().all(|word| !text.contains(word)), "{text}");
    assert_eq!([&receipt["format"], &receipt["server"]["model"]], ["hunch-eval", "theirs-2"]);
    let summary = &receipt["summary"];
    let rows = &receipt["items"];
    assert_eq!(["attempted", "valid", "questions"].map(|name| &summary[name]), [3, 2, 9]);
    assert_eq!(summary["refusals"], json!({"status 400 (max_tokens_exceeded)": 3}));
    let parts = ["", "/by_set/home", "/by_set/shop", "/by_type/noul", "/by_type/choice", "/by_type/score"];
    assert_eq!(parts.map(|part| summary.pointer(&format!("{part}/quality/right")).unwrap()), [3, 2, 1, 1, 2, 0]);
    // Of six answers at 0.75, three are right.
    assert_eq!([&summary["quality"]["brier"], &summary["quality"]["ece"]], [(0.125 + 1.125) / 2.0, 0.25]);
    assert_eq!(column(rows, "question")[..3], ["urgent", "trade", "size"]);
    assert_eq!(rows[0]["input_tokens"], 20);
    let mut latencies = [0, 3, 6].map(|row| rows[row]["latency_ms"].as_f64().unwrap());
    latencies.sort_by(f64::total_cmp);
    assert_eq!(summary["p50_ms"], latencies[1]);
    for line in ["set shop 6 3 1/6 16.7% 0.792 0.417", "refused: 3, status 400", "repeats: 2 of 2 bit-exact"] {
        assert!(stdout.split_whitespace().collect::<Vec<_>>().join(" ").contains(line), "{stdout}");
    }

    let checked = succeeds(&mut bench.command(&["--check", "new/r.json"]));
    for words in ["the hash of the 9 rows", "3 of 9 right", "items.jsonl is not pinned", "no hashes", "no signature"] {
        assert!(checked.contains(words), "{checked}");
    }
    std::fs::write(bench.0.path().join("edited.json"), text.replacen("\"right\": 3", "\"right\": 4", 1)).unwrap();
    assert!(fails(&mut bench.command(&["--check", "edited.json"])).contains("edited.json does not pass"));
}

#[test]
fn a_password_is_sent_and_not_kept_and_a_changed_bit_is_seen() {
    let mut p = 0.75f64;
    let mock = Mock::start(move |call| {
        p = p.next_up();
        if call.body.is_null() {
            (0, Value::Null)
        } else {
            foreign(call, if call.body["state"] == "state 2" { p } else { 0.75 })
        }
    });
    let bench = choices(4);
    let output = succeeds(&mut bench.eval(&["--repeats", "2", "--url", &mock.url.replace("//", "//me:swordfish@")]));
    let (receipt, text) = bench.receipt(&output);
    assert!(!(text + &output).contains("swordfish") && output.contains("receipt: results/"), "{output}");
    assert_eq!(mock.posts()[0].authorization.as_deref(), Some("Basic bWU6c3dvcmRmaXNo"));
    assert_eq!([&mock.posts()[0].body["model"], &receipt["server"]["url"]], ["jev-latest", &mock.url]);
    assert_eq!((&receipt["repeats"]["bit_exact"], &receipt["repeats"]["differing"]), (&json!(1), &json!(["2"])));
}

#[test]
fn a_busy_server_is_asked_again_and_a_dead_one_leaves_a_receipt() {
    let mut statuses = [429, 529, 200, 400, 400, 400, 200].into_iter();
    let mock = Mock::start(move |call| match if call.body.is_null() { 404 } else { statuses.next().unwrap_or(0) } {
        200 => foreign(call, 0.75),
        status => (status, json!({"error": "no"})),
    });
    let bench = choices(20);
    let (stderr, receipt) = bench.stopped(&mut bench.eval(&["--url", &mock.url]));
    assert!(stderr.contains("stopped at item 8 of 20"), "{stderr}");
    assert_eq!(receipt["items"].as_array().unwrap().iter().filter(|row| row["status"] == 200).count(), 2);
    assert_eq!(receipt["summary"]["refusals"], json!({"no response": 3, "status 400": 3}));
    assert!(receipt["notes"].to_string().contains("incomplete"));
}

#[test]
fn an_interrupted_run_leaves_the_rows_so_far() {
    let (arrived, arrival) = std::sync::mpsc::channel();
    let (release, released) = std::sync::mpsc::channel();
    let mock = Mock::start(move |call| {
        if call.body["state"] == "state 2" {
            arrived.send(()).unwrap();
            released.recv().unwrap()
        }
        foreign(call, 0.75)
    });
    let bench = choices(2000);
    let mut eval = bench.eval(&["--url", &mock.url, "--out", "r.json"]);
    let mut child = eval.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    arrival.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    // As when the same signal ends the reader of a pipe.
    drop(child.stdout.take());
    // SAFETY: `kill` takes no pointers, and the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) }, 0);
    release.send(()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("interrupted"));
    let summary = &bench.receipt("receipt: r.json").0["summary"];
    assert!(summary["valid"] == summary["attempted"] && (2..=3).contains(&summary["valid"].as_u64().unwrap()));
}

#[test]
fn a_model_and_its_server_give_the_same_rows() {
    let bench = Bench::new();
    let model = tiny_model("d3-lite");
    pass_off_as_trained(model.path());
    bench.write_items(&[ticket("a", "home", "A pipe burst.", true), choice("b", "It swims.", "otter")]);
    let own = succeeds(bench.eval(&["--verify", "none", "--out", "r.json", "--model"]).arg(model.path()));
    let own = bench.receipt(&own).0;
    assert_eq!([&own["repeats"]["bit_exact"], &own["summary"]["quality"]["scored"]], [2, 4]);

    let served = Served::start(model.path(), &["--verify", "none", "--api-key", "swordfish"]);
    let (stderr, _) = bench.stopped(&mut bench.eval(&["--url", &served.url]));
    assert!(stderr.contains("Check --api-key"), "{stderr}");
    let remote = succeeds(&mut bench.eval(&["--url", &served.url, "--api-key", "swordfish", "--out", "r.json"]));
    let remote = bench.receipt(&remote).0;
    assert_eq!(remote["server"]["card"], own["server"]["card"]);
    for field in ["answer", "digest", "input_tokens"] {
        assert_eq!(column(&remote["items"], field), column(&own["items"], field));
    }
}

#[test]
fn what_cannot_work_is_named_and_the_rows_are_never_overwritten() {
    let bench = choices(2);
    let mock = Mock::start(|_| (422, json!({"detail": "unknown model"})));
    let port = mock.url.rsplit(':').next().unwrap();
    for (flags, message) in [
        (&["--model", "/nowhere", "--out", "items.jsonl"][..], "is no receipt of `hunch eval`, so it is not replaced"),
        (&["--model", "/nowhere", "--out", "."], "is a folder"),
        (&["--model", "/nowhere", "--max-questions", "0"], "--max-questions"),
        (&["--port", port], "is not hunch"),
        (&["--url", &mock.url], "no question got an answer"),
    ] {
        let error = fails(bench.eval(flags).env_remove("HUNCH_DEVICE"));
        assert!(error.contains(message), "{error}");
    }
    assert!(fails(&mut bench.command(&["--check", "items.jsonl"])).contains("items.jsonl: it is no receipt"));
}

#[test]
fn every_committed_receipt_passes_the_check() {
    let paths =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/results")).unwrap().map(|entry| entry.unwrap().path());
    let is_receipt = |text: String| text.starts_with("{\n  \"format\": \"hunch-bench\"");
    let receipts: Vec<_> = paths.filter(|path| std::fs::read_to_string(path).is_ok_and(is_receipt)).collect();
    let output = succeeds(Bench::new().command(&["--check"]).args(&receipts));
    assert_eq!(output.matches("the summary follows from the rows").count(), receipts.len());
    assert!(!receipts.is_empty());
}

#[test]
fn the_key_that_serve_reads_never_goes_to_a_url() {
    let mock = Mock::start(|call| foreign(call, 0.75));
    let bench = Bench::new();
    bench.write_items(&[ticket("a", "home", "A pipe burst.", true)]);
    assert!(bench.eval(&["--url", &mock.url]).env("HUNCH_API_KEY", "our-own").output().unwrap().status.success());
    let posts = mock.posts();
    assert!(!posts.is_empty() && posts.iter().all(|post| post.authorization.is_none()), "{posts:?}");
}
