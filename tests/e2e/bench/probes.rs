//! `hunch eval --probes`: each probe catches its own fault, and no other.

use super::faulty::{Faults, Faulty};
use crate::common::{hunch, succeeds, tiny_model};
use serde_json::{Value, json};

const FAULTS: [&str; 3] = ["seized winch", "blown fuse", "burst main"];
const TRADES: [&str; 3] = ["rigger", "electrician", "plumber"];

/// Six rows of a choice and a noul, whose answers all need the state.
fn rows() -> Vec<Value> {
    let row = |number: usize| {
        let criteria = json!({"rigger": FAULTS[0], "electrician": FAULTS[1], "plumber": FAULTS[2], "welder": "crack"});
        let questions = json!({
            "trade": {"type": "choice", "instructions": "Who attends?", "criteria": criteria},
            "hurry": {"type": "noul", "instructions": "urgent"},
        });
        let text = format!("An urgent call about a {}.", FAULTS[number % 3]);
        let state = if number == 0 { json!({"note": text}) } else { json!(text) };
        let expected = json!({"trade": TRADES[number % 3], "hurry": "yes"});
        json!({"id": format!("r{number}"), "body": {"state": state, "questions": questions}, "expected": expected})
    };
    (0..6).map(row).collect()
}

/// The receipt's `probes`, and what was printed.
fn probe(rows: &[Value], flags: &[&str]) -> (Value, String) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("rows.jsonl"), rows.iter().map(|row| format!("{row}\n")).collect::<String>())
        .unwrap();
    let mut eval = hunch();
    eval.args(["eval", "--probes", "--out", "out.json", "rows.jsonl"]).args(flags).current_dir(dir.path());
    let output = succeeds(&mut eval);
    let text = std::fs::read_to_string(dir.path().join("out.json")).unwrap();
    for word in ["winch", "attends", "urgent"] {
        assert!(!text.contains(word) && !output.contains(word), "{word}");
    }
    (serde_json::from_str::<Value>(&text).unwrap()["probes"].take(), output)
}

fn against(faults: Faults) -> (Value, String) {
    probe(&rows(), &["--url", &Faulty::start(faults).url, "--probe-tokens", "8000"])
}

fn flips(probes: &Value) -> [u64; 4] {
    ["rotated", "reversed", "renamed", "alone"].map(|probe| probes[probe]["flips"].as_u64().unwrap())
}

fn lost(probes: &Value) -> Vec<Value> {
    super::column(&probes["depth"]["depths"], "lost")
}

#[test]
fn a_sound_server_passes_and_only_the_control_flips() {
    let (probes, output) = against(Faults::default());
    for (probe, tried) in [("rotated", 6), ("reversed", 6), ("renamed", 6), ("alone", 12)] {
        assert!(probes[probe]["tried"] == tried && probes[probe]["unanswered"] == 0, "{probes}");
        assert!(probes[probe]["flips"] == 0 && probes[probe]["mean_change"] == 0.0, "{probes}");
    }
    assert_eq!(probes["depth"]["control"], json!({"tried": 6, "unanswered": 0, "flips": 6, "mean_change": 0.5}));
    assert_eq!(super::column(&probes["depth"]["depths"], "mean_change"), [0.0; 5]);
    assert!(probes["length"]["verdict"] == "grows" && output.contains("input_tokens grew"), "{output}");
}

#[test]
fn a_liking_for_a_place_a_name_or_company_shows_in_its_own_probe() {
    let (probes, output) = against(Faults { picks_first_place: true, ..Faults::default() });
    assert_eq!(flips(&probes), [6, 6, 0, 0]);
    assert!(probes["rotated"]["stayed"] == 6 && probes["reversed"]["stayed"] == 6);
    assert!(probes["rotated"]["mean_change"] == 0.5 && output.contains("6 stayed with the place"), "{output}");
    // Such a server needs no evidence for a choice, and the control shows it.
    assert_eq!(probes["depth"]["control"]["flips"], 3);

    let (probes, output) = against(Faults { picks_name: Some("plumber"), ..Faults::default() });
    assert_eq!(flips(&probes), [0, 0, 6, 0]);
    assert!(probes["renamed"]["stayed"] == 6 && output.contains("6 stayed with the name"), "{output}");

    let (probes, _) = against(Faults { minds_company: true, ..Faults::default() });
    assert_eq!(flips(&probes), [0, 0, 0, 6]);
}

#[test]
fn a_silent_cut_is_told_from_a_refusal_a_crash_and_a_missing_count() {
    let none = Faults::default();
    let at = Some(2500);
    for (faults, verdict, lost_by_depth, words) in [
        (Faults { cuts_at_tokens: at, ..none }, "truncates", [0, 0, 0, 6, 6], "but counted 2540"),
        (Faults { refuses_over_tokens: at, ..none }, "refuses", [0; 5], "were refused (status 400)"),
        (Faults { breaks_over_tokens: at, ..none }, "fails", [0; 5], "no valid answer (status 500)"),
        (Faults { counts_nothing: true, ..none }, "uncounted", [0; 5], "gives no count"),
        (Faults { counts_nothing: true, cuts_at_tokens: at, ..none }, "uncounted", [0, 0, 6, 6, 6], "lost 6 of the 6"),
        (Faults { skips_middle: true, ..none }, "grows", [0, 6, 6, 6, 0], "lost 6 of the 6"),
    ] {
        let (probes, output) = against(faults);
        assert!(probes["length"]["verdict"] == verdict && output.contains(words), "{output}");
        assert_eq!(output.contains("SILENT TRUNCATION"), verdict == "truncates");
        assert_eq!(lost(&probes), lost_by_depth, "{output}");
        assert_eq!(super::column(&probes["depth"]["depths"], "unanswered"), [0; 5], "{output}");
    }
}

#[test]
fn the_sample_is_bounded_and_the_same_each_time() {
    let run = || {
        let server = Faulty::start(Faults::default());
        let (probes, _) = probe(&rows(), &["--url", &server.url, "--probe-rows", "2", "--probe-tokens", "600"]);
        assert_eq!([&probes["rotated"], &probes["alone"], &probes["depth"]["control"]].map(|p| &p["tried"]), [2, 4, 1]);
        let requests = server.requests.lock().unwrap().clone();
        assert!(requests.iter().all(|request| request["state"].as_str().unwrap_or_default().len() <= 4 * 600));
        requests.iter().map(Value::to_string).collect::<Vec<_>>()
    };
    assert_eq!(run(), run());
}

#[test]
fn a_probe_that_does_not_apply_says_why() {
    let server = Faulty::start(Faults::default());
    let body = json!({"state": "", "questions": {"hurry": {"type": "noul", "instructions": "urgent"}}});
    let row = json!({"id": "a", "body": body, "expected": {"hurry": "no"}});
    let (probes, output) = probe(&[row], &["--url", &server.url, "--probe-tokens", "600"]);
    for probe in ["rotated", "reversed", "renamed", "alone", "depth"] {
        assert!(output.contains(probes[probe]["skipped"].as_str().unwrap()), "{output}");
    }

    let mut rows = rows();
    rows.iter_mut().for_each(|row| row["body"]["questions"]["trade"]["criteria"]["welder"] = Value::Null);
    let (probes, _) = probe(&rows, &["--url", &server.url, "--probe-tokens", "600", "--max-questions", "1"]);
    assert!(probes["alone"]["skipped"].as_str().unwrap().contains("--max-questions 1"));
    assert!(probes["renamed"]["skipped"].is_string() && probes["rotated"]["tried"] == 6);
}

#[test]
fn hunch_refuses_what_is_too_long_and_is_probed_up_to_its_limit() {
    let model = tiny_model("smollm2-135m-instruct");
    let flags = ["--model", model.path().to_str().unwrap(), "--max-context", "900", "--probe-rows", "1"];
    let (probes, output) = probe(&rows()[..1], &flags);
    assert_eq!(probes["length"]["verdict"], "refuses", "{output}");
    assert!((800..900).contains(&probes["depth"]["tokens"].as_u64().unwrap()), "{output}");
    assert_eq!(super::column(&probes["depth"]["depths"], "unanswered"), [0; 5]);
    // This family gives each question a prompt of its own, while any change to that prompt moves random weights.
    assert_eq!(probes["alone"], json!({"tried": 2, "unanswered": 0, "flips": 0, "mean_change": 0.0}));
    assert!(probes["rotated"]["mean_change"].as_f64() > Some(0.0));
}
