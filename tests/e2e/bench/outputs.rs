//! What becomes of a receipt when a run is cut short, and what it lets `hunch compare` see.

use super::{Bench, choice};
use crate::common::mock::Mock;
use crate::common::{fails, hunch, reference_data, succeeds, tiny_model};
use crate::eval::{choices, foreign, ticket};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

#[test]
fn only_a_finished_run_replaces_a_receipt() {
    let bench = choices(6);
    let sound = Mock::start(|call| foreign(call, 0.75));
    let broken = Mock::start(|_| (500, json!({})));
    let read = |name: &str| fs::read_to_string(bench.0.path().join(name)).unwrap();
    let run = |mock: &Mock| bench.eval(&["--url", &mock.url, "--out", "r.json"]);
    for limit in ["2", "3", "6"] {
        succeeds(run(&sound).args(["--limit", limit]));
        assert!(read("r.json").contains(&format!("\"attempted\": {limit}")));
    }
    let complete = read("r.json");
    for name in ["r.incomplete.json", "r.incomplete-2.json"] {
        assert!(fails(&mut run(&broken)).contains("r.json is left as it was"));
        assert!(read(name).contains("status 500"));
    }
    assert!(fails(run(&sound).args(["--limit", "5"])).contains("a run with --limit does not replace"));
    assert_eq!(read("r.json"), complete);
    assert_eq!(fs::read_dir(&bench.0).unwrap().count(), 4);
}

#[test]
fn a_terminal_that_hangs_up_leaves_the_receipt() {
    for is_eval in [true, false] {
        let (arrived, arrival) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let mock = Mock::start(move |call| {
            if call.body["state"] == "state 2" {
                arrived.send(()).unwrap();
                released.recv().unwrap()
            }
            let info = json!({"model": "m", "card": "c", "precision": "exact", "demo": false, "synthetic": false});
            if call.body.is_null() { (200, info) } else { foreign(call, 0.75) }
        });
        let bench = choices(2000);
        let mut command = if is_eval { bench.eval(&[]) } else { bench.command(&["--items", "items.jsonl"]) };
        command.args(["--url", &mock.url]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let reset = || {
            // SAFETY: the default action needs no handler.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec. It undoes a `nohup` that the tests run under.
        unsafe { command.pre_exec(reset) };
        let mut child = command.spawn().unwrap();
        arrival.recv_timeout(Duration::from_secs(60)).unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        // The shell sends one, and the kernel another.
        for _ in 0..2 {
            // SAFETY: `kill` takes no pointers, and the child has not been waited for, so the id is still its own.
            assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGHUP) }, 0);
            std::thread::sleep(Duration::from_millis(100));
        }
        release.send(()).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let mut paths = fs::read_dir(bench.0.path().join("results")).unwrap().map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.extension().is_some_and(|ending| ending == "json")).unwrap();
        let valid = bench.receipt(&format!("receipt: {}", path.display())).0["summary"]["valid"].as_u64().unwrap();
        assert!((2..=3).contains(&valid), "{valid}");
    }
}

#[test]
fn no_items_are_downloaded_when_none_are_to_be_sent() {
    let bench = Bench::new();
    let model = tiny_model("d3-lite");
    let proxy = Mock::start(|_| (502, Value::Null));
    let mut command = bench.command(&["--limit", "0", "--sweep", "96", "--cache-dir", "cache", "--model"]);
    let output = command.arg(model.path()).env_remove("HF_HUB_OFFLINE").env("ALL_PROXY", &proxy.url).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !said.contains("fetching"), "{said}");
    let (receipt, text) = bench.receipt(&String::from_utf8(output.stdout).unwrap());
    assert_eq!([&receipt["files"], &receipt["sweep"][0]["rows"]], [&json!([]), &json!(96)]);
    fs::write(bench.0.path().join("r.json"), text).unwrap();
    succeeds(&mut bench.command(&["--check", "r.json"]));
}

#[test]
fn a_comparison_names_what_else_shaped_the_answers() {
    let bench = Bench::new();
    let mock = Mock::start(|call| foreign(call, 0.75));
    let evaluate = |row: &Value, out: &str, cap: &str| {
        bench.write_items(&[row.clone(), choice("b", "It swims.", "otter")]);
        succeeds(&mut bench.eval(&["--url", &mock.url, "--out", out, "--max-questions", cap]));
    };
    let mut plain = ticket("a", "home", "A pipe burst.", true);
    plain["body"]["knowledge"] = json!("Pipes are urgent.");
    evaluate(&plain, "a.json", "3");
    let with = |field: &str, value: Value| {
        let mut row = plain.clone();
        row["body"][field] = value;
        row
    };
    let mut more = plain["body"]["questions"].clone();
    more["wet"] = json!({"type": "noul", "instructions": "Is it wet?"});
    for (row, cap, differences) in [
        (plain.clone(), "9", &[][..]),
        (with("knowledge", json!("Pipes can wait.")), "9", &["The knowledge differs"]),
        (with("knowledge", Value::Null), "9", &["The knowledge differs"]),
        (with("attention_mode", json!("causal")), "9", &["The mask that the request asks for differs"]),
        (with("questions", more), "9", &["The sibling questions, or their order, differ"]),
        (plain.clone(), "2", &["The splitting into requests (--max-questions) differs"]),
    ] {
        evaluate(&row, "b.json", cap);
        let report = succeeds(hunch().args(["compare", "a.json", "b.json"]).current_dir(&bench.0));
        let notes = report.lines().filter_map(|line| line.strip_prefix("note: ")?.split_once(" in 3 of 4 paired rows"));
        assert_eq!(notes.map(|(what, _)| what).collect::<Vec<_>>(), differences, "{report}");
    }
}

#[test]
fn the_tables_that_were_misread_stop_with_the_flag_that_settles_them() {
    let Some(field) = reference_data("field") else { return };
    let bench = Bench::new();
    let mock = Mock::start(|call| foreign(call, 0.75));
    let eval = |name: &str| {
        let mut command = hunch();
        command.args(["eval", "--url", &mock.url, "--questions", "questions.json", name, "--results"]);
        command.arg(bench.0.path()).current_dir(&field);
        command
    };
    assert!(fails(&mut eval("label-leak.csv")).contains("--label-column angry=COLUMN"));
    assert!(fails(&mut eval("priority-from-1.csv")).contains("--score-labels from-1"));
    assert!(mock.posts().is_empty());
    succeeds(eval("label-leak.csv").args(["--label-column", "angry=is_angry"]));
    assert_eq!(mock.posts()[0].body["state"], "Charged twice");
    let (receipt, _) = bench.receipt(&succeeds(eval("priority-from-1.csv").args(["--score-labels", "from-1"])));
    assert_eq!([2, 5, 8].map(|row| &receipt["items"][row]["expected"]), [0, 2, 1]);
}

#[test]
fn each_field_that_the_server_ignores_is_named_once() {
    let bench = Bench::new();
    let model = tiny_model("d3-lite");
    let mut rows = ["a", "b"].map(|id| ticket(id, "home", "A pipe burst.", true));
    rows.iter_mut().for_each(|row| row["body"]["keep_alive"] = json!("5m"));
    bench.write_items(&rows);
    let said = String::from_utf8(bench.eval(&["--model"]).arg(model.path()).output().unwrap().stderr).unwrap();
    assert_eq!(said.matches("unknown fields: keep_alive\n").count(), 1, "{said}");
}
