//! `hunch bench` and bench.sh on tiny random models.

mod faulty;
mod outputs;
mod probes;
mod shapes;

use crate::common::server::Served;
use crate::common::{fails, hunch, isolated, reference_data, succeeds, tiny_model};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A folder for one test's items and receipts.
pub struct Bench(pub TempDir);

impl Bench {
    pub fn new() -> Bench {
        Bench(tempfile::tempdir().unwrap())
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = hunch();
        command.arg("bench").args(flags).env("HUNCH_SWEEP", "none").current_dir(self.0.path());
        command
    }

    pub fn write_items(&self, items: &[Value]) {
        let lines: Vec<String> = items.iter().map(Value::to_string).collect();
        std::fs::write(self.0.path().join("items.jsonl"), lines.join("\n")).unwrap();
    }

    /// The receipt that a run's output names, and its text.
    pub fn receipt(&self, output: &str) -> (Value, String) {
        let path = output.lines().last().unwrap().strip_prefix("receipt: ").unwrap();
        let text = std::fs::read_to_string(self.0.path().join(path)).unwrap();
        (serde_json::from_str(&text).unwrap(), text)
    }
}

pub fn choice(id: &str, state: &str, expected: &str) -> Value {
    let question =
        json!({"criteria": {"heron": null, "otter": null}, "instructions": "Which beast?", "type": "choice"});
    json!({"id": id, "state": state, "question": question, "labels": ["otter", "heron"], "expected": expected})
}

pub fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Takes away the mark of random weights, so that they are scored as trained ones would be.
pub fn pass_off_as_trained(model: &Path) {
    let path = model.join("config.json");
    let mut config: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    config.as_object_mut().unwrap().remove("hunch_synthetic").unwrap();
    std::fs::write(path, config.to_string()).unwrap();
}

#[test]
fn the_script_runs_the_synthetic_benchmark_without_cargo_or_git_and_cleans_up() {
    let bench = Bench::new();
    let scratch = tempfile::tempdir().unwrap();
    let programs = tempfile::tempdir().unwrap();
    for name in ["bash", "dirname", "readlink", "mktemp", "rm"] {
        let found = ["/usr/bin", "/bin"].map(|dir| Path::new(dir).join(name)).into_iter().find(|path| path.exists());
        std::os::unix::fs::symlink(found.unwrap(), programs.path().join(name)).unwrap();
    }
    let mut script = isolated(Command::new(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("bench.sh")));
    script.args([
        "--synthetic",
        "--tiny",
        "--limit",
        "4",
        "--sweep",
        "96,288,9000",
        "--max-context",
        "5000",
        "--results",
    ]);
    script.arg(bench.0.path()).env("PATH", programs.path()).env("TMPDIR", scratch.path());
    let output = succeeds(script.env("HUNCH_BIN", env!("CARGO_BIN_EXE_hunch")).env("HUNCH_COMMIT", "abc123"));
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
    assert!(output.contains("The weights are random") && output.contains("210/231"), "{output}");
    assert!(output.contains("No comparison with the published accuracy: the weights are random."), "{output}");

    let (receipt, text) = bench.receipt(&output);
    for (field, value) in
        [("format", "hunch-bench"), ("commit", "abc123"), ("weights", "random"), ("workload", "synthetic")]
    {
        assert_eq!(receipt[field], value);
    }
    assert_eq!([&receipt["version"], &receipt["summary"]["items"], &receipt["summary"]["valid"]], [1, 231, 4]);
    assert_eq!(column(&receipt["items"], "input_tokens"), [177, 178, 180, 181]);
    assert_eq!(column(&receipt["sweep"], "rows"), [96, 288]);
    for point in receipt["sweep"].as_array().unwrap() {
        let median = point["median_ms"].as_f64();
        let passes = point["passes_ms"].as_array().unwrap();
        let faster = passes.iter().filter(|pass| pass.as_f64() < median).count();
        assert!(passes.len() >= 3 && faster <= passes.len() / 2 && median > Some(0.0));
        assert!(["outside_ms", "outside_kept_open_ms", "render_ms"].iter().all(|ms| point[ms].as_f64() > Some(0.0)));
    }
    assert!(!text.contains("sm_clock_mhz"), "a CPU has no SM clock");
    assert!(receipt["server"]["sha256"]["readout.safetensors"].is_string() && receipt["server"]["card"].is_string());
    assert!(!text.contains(scratch.path().to_str().unwrap()) && !text.contains("accuracy"));
}

#[test]
fn the_running_server_is_scored_by_its_own_answers() {
    let bench = Bench::new();
    let model = tiny_model("d3-lite");
    pass_off_as_trained(model.path());
    let served = Served::start(model.path(), &["--verify", "none"]);
    let mut items = [choice("a", "It swims.", "otter"), choice("b", "It swims.", "heron"), choice("c", "", "otter")];
    items[2]["state"] = json!(7);
    bench.write_items(&items);
    let asked = served.ask(&json!({"state": "It swims.", "questions": {"q": items[0]["question"]}})).json;
    let [otter, heron] = ["otter", "heron"].map(|key| asked["answers"]["q"]["probabilities"][key].as_f64().unwrap());

    let mut run = bench.command(&["--items", "items.jsonl", "--port", served.port()]);
    let output = succeeds(run.env_remove("HUNCH_DEVICE"));
    assert!(output.contains("1/3 33.3%") && output.contains("no JevBench score"), "{output}");
    let (receipt, text) = bench.receipt(&output);
    assert_eq!((&receipt["server"], &receipt["weights"]), (&served.get("/v1/info").json, &json!("trained")));
    assert_eq!(receipt["items"][0]["answer"]["probabilities"], json!([otter, heron]));
    assert_eq!(column(&receipt["items"], "status"), [200, 200, 422]);
    assert_eq!(column(&receipt["items"], "expected"), [0, 1, 0]);
    let figure = |name: &str| receipt["summary"]["quality"][name].as_f64().unwrap();
    assert!((figure("brier") - (otter * otter + heron * heron)).abs() < 1e-12);
    assert!((figure("ece") - (otter.max(heron) - 0.5)).abs() < 1e-12);
    let mut latencies: Vec<f64> = column(&receipt["items"], "latency_ms").iter().filter_map(Value::as_f64).collect();
    latencies.sort_by(f64::total_cmp);
    assert_eq!(receipt["summary"]["p50_ms"], latencies[1]);
    assert!(["swims", "beast", "otter"].iter().all(|word| !text.contains(word)));

    // A second receipt stands beside the first.
    let again = succeeds(&mut bench.command(&["--items", "items.jsonl", "--url", &format!("{}/v1/", served.url)]));
    assert_eq!(bench.receipt(&again).0["summary"]["quality"], receipt["summary"]["quality"]);
    assert_eq!(bench.receipt(&output).1, text);

    // An engine flag is never ignored in favour of the running server.
    let mut own = bench.command(&["--items", "items.jsonl", "--port", served.port(), "--temperature", "3", "--model"]);
    let own = succeeds(own.arg(model.path()).args(["--verify", "none"]));
    assert_eq!(bench.receipt(&own).0["server"]["temperatures"]["choice"], 3.0);
}

#[test]
fn the_original_tier_is_recognized_and_random_weights_get_no_accuracy() {
    let Some(items) = reference_data("jevbench/original.jsonl") else { return };
    let bench = Bench::new();
    let model = tiny_model("smollm2-135m-instruct");
    let output = succeeds(bench.command(&["--items"]).arg(items).arg("--model").arg(model.path()));
    assert!(output.contains("items: 72, JevBench's original tier"), "{output}");
    let this_run = output.lines().find(|line| line.starts_with("this run")).unwrap();
    assert_eq!(this_run.split_whitespace().collect::<Vec<_>>()[2..5], ["-"; 3]);
    let (receipt, _) = bench.receipt(&output);
    assert_eq!(
        [&receipt["weights"], &receipt["workload"], &receipt["files"][0]["name"]],
        ["random", "items", "original.jsonl"]
    );
    assert!(receipt["summary"]["valid"] == 72 && receipt["summary"]["quality"].is_null());
    assert!(column(&receipt["items"], "expected").iter().all(Value::is_null));
}

#[test]
fn three_failures_in_a_row_stop_the_run_and_the_receipt_says_so() {
    let bench = Bench::new();
    bench.write_items(&["a", "b", "c", "d"].map(|id| choice(id, &"7".repeat(300), "otter")));
    let output =
        bench.command(&["--synthetic", "--tiny", "--items", "items.jsonl", "--max-context", "300"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains("stopped at item 3 of 4"), "{stderr}");
    assert!(stderr.contains("the limit is 300"), "{stderr}");
    let (receipt, text) = bench.receipt(&String::from_utf8(output.stdout).unwrap());
    assert!(receipt["summary"]["attempted"] == 3 && text.contains("incomplete"));
}

#[test]
fn scaling_times_each_size_that_fits_and_names_the_one_that_does_not() {
    let bench = Bench::new();
    let flags = ["--synthetic", "--tiny", "--limit", "0", "--max-context", "500", "--scaling", "10x1,900x1,50x1,10x3"];
    let output = bench.command(&flags).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains("could not time 900x1"), "{stderr}");
    assert!(stderr.contains("the limit is 500"), "{stderr}");

    let (receipt, _) = bench.receipt(&String::from_utf8(output.stdout).unwrap());
    let points = &receipt["scaling"];
    assert_eq!([column(points, "state_tokens"), column(points, "questions")], [[10, 50, 10], [1, 1, 3]]);
    let rows: Vec<u64> = column(points, "rows").iter().filter_map(Value::as_u64).collect();
    // The state is counted once, however many questions there are.
    assert!(rows[1] == rows[0] + 40 && (rows[0] + 1..3 * rows[0]).contains(&rows[2]), "{rows:?}");
    for point in points.as_array().unwrap() {
        assert!(point["median_ms"].as_f64() > point["pass_ms"].as_f64() && point["pass_ms"].as_f64() > Some(0.0));
        assert!(point["process_mib"].is_null() && point["card_mib"].is_null());
    }
    assert!(receipt.get("profile").is_none());
}

#[test]
fn what_cannot_work_is_named_before_any_model_is_loaded() {
    let bench = Bench::new();
    bench.write_items(&[choice("a", "s", "otter"), choice("b", "s", "stoat")]);
    for (flags, message) in [
        (&["--items", "items.jsonl", "--model", "/nowhere"][..], "items.jsonl: line 2: `expected` is \"stoat\""),
        (&["--items", "absent.jsonl", "--model", "/nowhere"], "cannot read absent.jsonl"),
        (&["--synthetic", "--tiny", "--results", "items.jsonl"], "cannot write a receipt"),
        (&["--synthetic", "--tiny", "--sweep", "96,many"], "counts of rows"),
        (&["--synthetic", "--tiny", "--scaling", "3000x1,3k"], "such as 3000x16"),
        (&["--synthetic", "--profile", "--model", "/nowhere"], "--profile measures GPU kernels, and no GPU is in use"),
        (&["--synthetic", "--gemms", "--model", "/nowhere"], "--gemms measures GPU kernels"),
        (&["--synthetic", "--profile", "--url", "127.0.0.1"], "cannot be used with"),
        (&["--synthetic"], "Add --tiny"),
        (&["--synthetic", "--url", "127.0.0.1"], "must start with http://"),
        (&["--synthetic", "--model", "/nowhere"], "/nowhere"),
    ] {
        let error = fails(&mut bench.command(flags));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn on_a_spark_the_script_times_both_precisions() {
    let programs = tempfile::tempdir().unwrap();
    let program = |name: &str, body: &str| {
        // A shell writes it: a file that this process had open for writing could be busy in a child of another test.
        let write = format!("printf '#!/bin/sh\\n%s\\n' \"$0\" >{name} && chmod +x {name}");
        succeeds(Command::new("sh").args(["-c", &write, body]).current_dir(programs.path()));
    };
    program("hunch", r#"echo "$HUNCH_PRECISION/$HUNCH_GEMMS $*""#);
    let runs = |capability: &str, flags: &[&str]| {
        program("nvidia-smi", &format!("echo {capability}"));
        let mut script = isolated(Command::new(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("bench.sh")));
        script.env("PATH", format!("{}:/usr/bin:/bin", programs.path().display())).env_remove("HUNCH_DEVICE");
        succeeds(script.env("HUNCH_BIN", programs.path().join("hunch")).args(flags))
    };
    assert_eq!(runs("12.1", &[]), "w4a4/1 bench\nw4a8/1 bench\n");
    assert_eq!(runs("12.1", &["--weights=mapped"]), "w4a4/1 bench --weights=mapped\nw4a8/1 bench --weights=mapped\n");
    assert_eq!(runs("12.1", &["--precision=w4a8"]), "/ bench --precision=w4a8\n");
    assert_eq!(runs("12.1", &["--device", "cpu"]), "/ bench --device cpu\n");
    assert_eq!(runs("12.1", &["--check", "r.json"]), "/ bench --check r.json\n");
    for capability in ["8.0", "8.6", "8.9", "9.0"] {
        assert_eq!(runs(capability, &[]), "/ bench\n");
    }
}
