//! `hunch bench --shapes`.

use super::faulty::{Faults, Faulty};
use super::{Bench, column};
use crate::common::server::Served;
use crate::common::{succeeds, tiny_model};
use crate::serve::knowledge::metric;
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

/// With no nvidia-smi but the one that a test puts in its folder.
fn command(bench: &Bench, server: &Faulty, flags: &[&str]) -> Command {
    let mut command = bench.command(&["--shapes", FOUR, "--url", &server.url]);
    command.args(flags).env_remove("HUNCH_SWEEP").env("PATH", bench.0.path());
    command
}

/// The default shapes that are not traces.
const FOUR: &str = "128x21,3000x16,32000x1,32000x16";

fn shapes(server: &Faulty, flags: &[&str]) -> (Value, String) {
    let bench = Bench::new();
    let output = succeeds(&mut command(&bench, server, flags));
    (bench.receipt(&output).0["shapes"].take(), output)
}

#[test]
fn states_are_sized_in_the_server_s_tokens_however_often_it_counts_them() {
    let none = Faults::default();
    for (faults, flags, requests, input_tokens) in [
        (none, &[][..], [1; 4], [368, 3190, 32_040, 32_190]),
        (Faults { counts_state_a_question: true, ..none }, &[], [1; 4], [2928, 48_190, 32_040, 512_190]),
        (
            Faults { most_questions: Some(8), ..none },
            &["--max-questions", "8"],
            [3, 2, 1, 2],
            [684, 6220, 32_040, 64_220],
        ),
    ] {
        let (shapes, output) = shapes(&Faulty::start(faults), flags);
        assert_eq!(column(&shapes, "outcome"), ["answered"; 4], "{output}");
        assert_eq!(column(&shapes, "questions"), [21, 16, 1, 16]);
        assert_eq!(column(&shapes, "counted_state_tokens"), [128, 3000, 32_000, 32_000]);
        assert_eq!([column(&shapes, "requests"), column(&shapes, "input_tokens")], [requests, input_tokens]);
        assert!(column(&shapes, "peak_mib").iter().all(Value::is_null) && output.contains("no --server-pid"));
    }
}

#[test]
fn the_cold_request_is_the_first_of_its_kind_and_no_state_is_sent_twice() {
    /// Slow the first time it meets a count of questions on a long state or on a short one.
    fn compile(state_tokens: usize, questions: usize) {
        static SEEN: Mutex<BTreeSet<(usize, usize)>> = Mutex::new(BTreeSet::new());
        if SEEN.lock().unwrap().insert((state_tokens / 16_000, questions)) {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
    let server = Faulty::start(Faults { meanwhile: Some(compile), ..Faults::default() });
    for shape in shapes(&server, &[]).0.as_array().unwrap() {
        assert!(shape["cold_ms"].as_f64() >= Some(200.0) && shape["warm_ms"].as_f64().unwrap() < 200.0, "{shape}");
    }
    let requests = server.requests.lock().unwrap();
    let states = requests.iter().filter_map(|request| request["state"].as_str()).filter(|state| state.len() > 500);
    let openings: Vec<&str> = states.map(|state| &state[..16]).collect();
    assert!(openings.len() >= 12 && BTreeSet::from_iter(&openings).len() == openings.len());
}

#[test]
fn only_a_trace_reuses_rows_and_no_run_gains_from_an_earlier_one() {
    let bench = Bench::new();
    let model = tiny_model("intern-decision-0.8b");
    let served = Served::start(model.path(), &[]);
    let reused_rows = |flags: &[&str]| {
        let before = metric(&served, "hunch_reused_rows_total");
        let output = succeeds(bench.command(&["--url", &served.url]).env_remove("HUNCH_SWEEP").args(flags));
        (metric(&served, "hunch_reused_rows_total") - before, bench.receipt(&output).0["shapes"].take())
    };
    assert_eq!(reused_rows(&["--shapes", "1100x1", "--sweep", "1200"]).0, 0.0);
    for _ in 0..2 {
        let (rows, shapes) = reused_rows(&["--shapes", "1100+1x1"]);
        let steps = shapes[0]["warm_latencies_ms"].as_array().unwrap().len() as f64;
        assert!(shapes[0]["step_tokens"] == 1 && (960.0..=1280.0).contains(&(rows / steps)), "{rows} {shapes}");
    }
}

#[test]
fn a_shape_that_is_refused_cut_or_uncounted_says_so_and_the_rest_go_on() {
    let none = Faults::default();
    let (refused, output) = shapes(&Faulty::start(Faults { most_questions: Some(16), ..none }), &[]);
    assert_eq!(column(&refused, "outcome"), ["refused", "answered", "answered", "answered"]);
    assert!(refused[0]["cold_ms"].is_null() && output.contains("too many questions"), "{output}");

    let (cut, output) = shapes(&Faulty::start(Faults { cuts_at_tokens: Some(16_384), ..none }), &[]);
    assert_eq!(column(&cut, "outcome"), ["answered", "answered", "truncated", "truncated"]);
    assert!(cut[3]["counted_state_tokens"] == 16_384 && output.contains("TRUNCATED"), "{output}");

    let (uncounted, output) = shapes(&Faulty::start(Faults { counts_nothing: true, ..none }), &[]);
    assert!(column(&uncounted, "counted_state_tokens").iter().all(Value::is_null));
    assert!(output.contains("a character was taken for one"), "{output}");

    let bench = Bench::new();
    let broken = Faulty::start(Faults { breaks_over_tokens: Some(9000), ..none });
    let output = command(&bench, &broken, &[]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let (receipt, _) = bench.receipt(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(column(&receipt["shapes"], "outcome"), ["answered", "answered", "failed", "failed"]);
}

#[test]
#[cfg(target_os = "linux")]
fn memory_that_is_freed_before_the_answer_is_in_the_peak() {
    fn allocate(state_tokens: usize, questions: usize) {
        static ONCE: std::sync::Once = std::sync::Once::new();
        if (state_tokens, questions) == (32_000, 1) {
            ONCE.call_once(|| {
                let _held = std::hint::black_box(vec![1u8; 200 << 20]);
                std::thread::sleep(Duration::from_millis(300));
            });
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let server = Faulty::start(Faults { meanwhile: Some(allocate), ..Faults::default() });
    let (shapes, _) = shapes(&server, &["--server-pid", &std::process::id().to_string()]);
    assert_eq!(column(&shapes, "memory_source"), ["resident"; 4]);
    let peak = |shape: usize| shapes[shape]["peak_mib"].as_u64().unwrap();
    assert!(peak(2) > 200 && peak(2) > peak(1).max(peak(3)) + 100, "{shapes}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_gpu_s_memory_is_the_process_s_if_nvidia_smi_knows_it_and_else_the_card_s() {
    let slow = Faults { meanwhile: Some(|_, _| std::thread::sleep(Duration::from_millis(5))), ..Faults::default() };
    let bench = Bench::new();
    let server = Faulty::start(slow);
    let id = std::process::id().to_string();
    let script = format!(
        "#!/bin/sh\nwhile case $1 in *apps*) echo '{id}, 700'; echo '1, 5000';; *) echo 900;; esac; [ -n \"$3\" ]\n\
         do /bin/sleep 0.005; done"
    );
    // A shell writes it: a file that this process had open for writing could be busy in a child of another test.
    let write = "printf '%s\\n' \"$0\" >nvidia-smi && chmod +x nvidia-smi";
    succeeds(Command::new("sh").args(["-c", write, &script]).current_dir(bench.0.path()));
    for (flags, source, mib) in [(&["--server-pid", &id][..], "gpu_process", 700), (&[], "gpu_card", 900)] {
        let (receipt, _) = bench.receipt(&succeeds(&mut command(&bench, &server, flags)));
        assert!(receipt["shapes"][3]["memory_source"] == source && receipt["shapes"][3]["peak_mib"] == mib);
    }
}

#[test]
fn a_tiny_model_takes_the_shape_that_fits_and_refuses_the_others() {
    let bench = Bench::new();
    let model = tiny_model("smollm2-135m-instruct");
    let output = succeeds(bench.command(&["--shapes", "--max-context", "2000", "--model"]).arg(model.path()));
    let (receipt, _) = bench.receipt(&output);
    let shapes = &receipt["shapes"];
    assert_eq!(column(shapes, "outcome"), ["answered", "refused", "refused", "refused", "refused"]);
    assert!(shapes[0]["counted_state_tokens"] == 128 && output.contains("the limit is 2000"), "{output}");
    assert_eq!(receipt["summary"]["items"], 0);
    assert_eq!(shapes[0]["memory_source"] == "resident", cfg!(target_os = "linux"));
}
