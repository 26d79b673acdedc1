//! What users stored with an earlier release opens whole. tests/stored/README.md says how each file was made.

use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

/// Another CPU's sums differ from the stored ones in the last bits of an `f32`.
const ROUNDING: f64 = 1e-5;

/// A copy of a release's files.
struct Release(TempDir);

impl Release {
    fn first() -> Release {
        let dir = tempfile::tempdir().unwrap();
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/0.1.0/.");
        succeeds(Command::new("cp").args(["-R", stored]).arg(dir.path()));
        Release(dir)
    }

    fn run(&self, line: &str) -> Command {
        let mut command = hunch();
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    /// Returns standard error. The run fails, since one of the rows is bad.
    fn ask(&self, out: &str) -> String {
        fails(&mut self.run(&format!("ask --model ./converted --questions questions.json reviews.csv --out {out}")))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

/// The same text, but for the rounding of its numbers.
#[track_caller]
fn assert_alike(one: &str, other: &str) {
    let words = |text: &str| Vec::from_iter(text.split([',', '\t', ':', '}', ' ']).map(String::from));
    assert_eq!(words(one).len(), words(other).len(), "{one}\n{other}");
    for (a, b) in words(one).iter().zip(words(other)) {
        let is_close = a.parse::<f64>().is_ok_and(|a| b.parse::<f64>().is_ok_and(|b| (a - b).abs() < ROUNDING));
        assert!(*a == b || is_close, "{a} is not {b} in\n{one}\n{other}");
    }
}

#[test]
fn a_half_written_output_ends_as_a_new_run_would_write_it() {
    let release = Release::first();
    for ending in ["csv", "tsv", "jsonl"] {
        let [stored, new] = ["answers", "new"].map(|stem| format!("{stem}.{ending}"));
        let note_name = format!("{stored}.resume");
        // That release's default. The stored file is resumed with no flag, whatever this processor's default is.
        release.ask(&format!("{new} --precision exact"));

        // On a GPU, that release's kernels gave other bits.
        let mut note = release.json(&note_name);
        let trial = release.json(&format!("{new}.resume"))["settings"]["trial_answer"].take();
        assert_alike(&note["settings"]["trial_answer"].to_string(), &trial.to_string());
        note["settings"]["trial_answer"] = json!({"wet": 0.0625, "dry": 0.9375});
        release.write(&note_name, note.to_string());

        let half = release.read(&stored);
        let other =
            format!("ask --model ./converted --questions questions.json reviews.csv --temperature 2 --out {stored}");
        assert!(fails(&mut release.run(&other)).contains("was begun with temperatures"));
        assert_eq!(release.read(&stored), half);

        let said = release.ask(&stored);
        assert!(said.contains("has all 5 rows; this run added 2") && said.contains("1 of 5 requests"), "{said}");
        let whole = release.read(&stored);
        assert_alike(&whole, &release.read(&new));
        assert!(whole.contains("0.5728671903308625"), "the stored answers are kept: {whole}");
        assert_eq!(release.json(&note_name)["version"], 2);

        // As after a kill between the migration and the new note.
        release.write(&note_name, note.to_string());
        assert!(release.ask(&stored).contains("this run added 0"));
        assert_eq!(release.read(&stored), whole);
    }
}

#[test]
fn the_receipts_pass_the_check_and_pair_with_a_new_one() {
    let release = Release::first();
    let checked = succeeds(&mut release.run("bench --check eval.json bench.json"));
    assert_eq!(checked.matches("the hash of the 12 rows").count(), 2, "{checked}");
    let report = |line: &str| serde_json::from_str::<Value>(&succeeds(&mut release.run(line))).unwrap();
    let compared = report("compare eval.json bench.json --max-changed 0 --json");
    assert_eq!([&compared["verdict"], &compared["pooled"]["accuracy"]["labelled"]], [&json!("pass"), &json!(12)]);
    for name in ["eval.json", "bench.json"] {
        assert_eq!(report(&format!("calibrate {name} --json"))["types"][0]["rows"], 4);
    }

    release.write("rows.csv", release.read("reviews.csv").replace("b,one,cell,too,many,here\n", ""));
    let eval = "eval --model ./converted --questions questions.json --score-labels text rows.csv --out";
    succeeds(&mut release.run(&format!("{eval} new.json")));
    let compared = report("compare eval.json new.json --json");
    assert_eq!(compared["pooled"]["kl"]["rows"], 12);
    assert!(compared["notes"].to_string().contains("does not record the knowledge"), "{compared}");
    assert!(fails(&mut release.run(&format!("{eval} bench.json"))).contains("is no receipt of `hunch eval`"));
    succeeds(&mut release.run(&format!("{eval} eval.json")));
}

#[test]
fn the_converted_folder_is_verified_and_can_be_replaced() {
    let release = Release::first();
    assert!(succeeds(&mut release.run("verify --model ./converted")).contains("model-00001-of-00001.safetensors"));
    let source = tiny_model("smollm2-135m-instruct");
    succeeds(release.run("convert --recipe fp8 --out converted --model").arg(source.path()));
    assert_eq!(release.json("converted/config.json")["hunch_converted"]["recipe"], "fp8");
}
