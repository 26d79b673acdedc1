//! How an evaluation runs: after a kill, several items at a time, with shapes, and what its receipt names.

use crate::ask::export::gathering_server;
use crate::bench::{Bench, column};
use crate::common::mock::Mock;
use crate::common::{Running, assert_has, hunch, notes, reference_data, succeeds, tiny_model};
use crate::eval::{choices, foreign, ticket};
use serde_json::{Value, json};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

impl Bench {
    fn journals(&self) -> Vec<std::path::PathBuf> {
        let paths = std::fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "resume")).collect()
    }
}

#[test]
fn a_killed_run_goes_on_unless_the_server_has_changed() {
    for (later_p, resumed, sent_again) in [(0.75, json!(6), 3 + 4), (0.25, Value::Null, 1 + 10)] {
        let (arrived, arrival) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let mut p = None;
        let mock = Mock::start(move |call| {
            if call.body["state"] == "state 6" && p.is_none() {
                arrived.send(()).unwrap();
                p = released.recv().ok();
            }
            foreign(call, p.unwrap_or(0.75))
        });
        let bench = choices(10);
        let eval = || bench.eval(&["--url", &mock.url, "--out", "r.json", "--repeats", "0"]);
        let running = Running(eval().stdout(Stdio::null()).spawn().unwrap());
        arrival.recv_timeout(Duration::from_secs(60)).unwrap();
        drop(running);
        release.send(later_p).unwrap();

        let [journal] = &bench.journals()[..] else { panic!() };
        let kept = std::fs::read_to_string(journal).unwrap();
        assert!(kept.lines().count() == 6 && !kept.contains("state") && !kept.contains("heron"), "{kept}");
        std::fs::write(journal, kept + "{\"item\": 6, \"ans").unwrap();

        let (receipt, _) = bench.receipt(&succeeds(&mut eval()));
        assert_eq!((&receipt["resumed"], mock.posts().len()), (&resumed, 7 + sent_again));
        let rows = receipt["items"].as_array().unwrap();
        assert!(rows.len() == 10 && rows.iter().all(|row| row["answer"]["probabilities"][1] == later_p));
        assert!(bench.journals().is_empty());
        succeeds(&mut bench.command(&["--check", "r.json"]));
    }
}

#[test]
fn items_in_flight_together_keep_their_order_and_the_receipt_says_so() {
    let bench = Bench::new();
    bench.write_items(&["0.1", "0.2", "0.3"].map(|p| ticket(p, "all", p, true)));
    let flags = ["--url", &gathering_server(3), "--concurrency", "3", "--repeats", "0", "--timeout-seconds", "20"];
    let (receipt, _) = bench.receipt(&succeeds(&mut bench.eval(&flags)));
    let yes = [0, 3, 6].map(|row| &receipt["items"][row]["answer"]["probabilities"][1]);
    assert_eq!((yes, &receipt["concurrency"]), ([&json!(0.1), &json!(0.2), &json!(0.3)], &json!(3)));
    assert_has(&receipt["notes"].to_string(), &["in flight at once"]);
}

#[test]
fn a_receipt_names_the_options_that_items_share_and_no_others_unasked() {
    let mock = Mock::start(|call| foreign(call, 0.75));
    let bench = Bench::new();
    let mut own = ticket("c", "all", "Who rang?", true);
    own["body"]["questions"] = json!({"who": {"type": "choice", "criteria": {"Ada Obi": null, "Bo Lind": null}}});
    own["expected"] = json!("Bo Lind");
    bench.write_items(&[ticket("a", "all", "A pipe burst.", true), ticket("b", "all", "A tap drips.", false), own]);
    for (flags, is_named) in
        [(&[][..], [true, false]), (&["--option-names", "all"], [true; 2]), (&["--option-names", "none"], [false; 2])]
    {
        let printed = succeeds(bench.eval(&["--url", &mock.url, "--out", "r.json"]).args(flags));
        let (_, text) = bench.receipt(&printed);
        assert_eq!(["plumber", "Ada Obi"].map(|name| text.contains(name)), is_named);
        let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(
            &words,
            &["urgent 0 1/2 50.0% 0.625 50.0% 0.00 no", "-> no -> yes no 1 - 0.0% 0 1 yes 1 50.0% 100.0% 0 1"],
        );
    }
}

#[test]
fn one_receipt_has_rows_and_the_shapes_that_were_named_for_compare_to_judge() {
    let model = tiny_model("d3-lite");
    let bench = choices(2);
    let flags = ["--shapes", "64x2,32x1", "--max-context", "1024", "--out", "r.json", "--model"];
    let (receipt, _) = bench.receipt(&succeeds(bench.eval(&flags).arg(model.path())));
    assert_eq!(
        [column(&receipt["shapes"], "state_tokens"), column(&receipt["shapes"], "questions")],
        [[64, 32], [2, 1]]
    );
    for (budget, status) in [("64GiB", 0), ("1MiB", 3)] {
        let flags = ["compare", "r.json", "r.json", "--max-shape-ratio", "1", "--max-memory", budget];
        assert_eq!(hunch().current_dir(bench.0.path()).args(flags).output().unwrap().status.code(), Some(status));
    }
}

#[test]
fn labels_in_the_questions_and_a_table_from_pandas_are_scored() {
    let Some(field) = reference_data("field") else { return };
    let mock = Mock::start(|call| foreign(call, 0.75));
    let bench = Bench::new();
    std::fs::write(bench.0.path().join("q.json"), r#"{"quiet": {"type": "noul", "instructions": "Is it quiet?"}}"#)
        .unwrap();
    let eval = |file: &str, flags: &[&str]| {
        let mut command = hunch();
        command.args(["eval", "--url", &mock.url, "--out", "r.json"]).arg(field.join(file)).args(flags);
        notes(command.current_dir(bench.0.path()));
        bench.receipt("receipt: r.json").0["items"].take()
    };
    assert_eq!(column(&eval("labels-in-questions.jsonl", &[]), "expected"), [0, 1, 1]);
    assert_eq!(column(&eval("pandas-index.csv", &["--questions", "q.json"]), "id"), ["0", "1"]);
    assert!(mock.posts().iter().all(|post| !post.body.to_string().contains("label")));
}
