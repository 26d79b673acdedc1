//! `hunch synth` as a user runs it.

use crate::common::{fails, hunch, succeeds, tiny_model};
use hunch_checkpoint::{Checkpoint, sha256};
use std::process::{Command, Stdio};
use std::{fs, path::Path, time::Duration};

fn synth(like: &str, out: &Path) -> Command {
    let mut command = hunch();
    command.args(["synth", "--like", like, "--out"]).arg(out);
    command
}

pub fn sums(dir: &Path) -> String {
    fs::read_to_string(dir.join("SHA256SUMS")).unwrap()
}

#[test]
fn each_tiny_model_loads_is_marked_and_lists_its_hashes() {
    for (like, family, quantized) in
        [("d3-ultra-NVFP4", "d3", true), ("d3-lite", "d3", false), ("smollm2-135m-instruct", "chat", false)]
    {
        let dir = tiny_model(like);
        let checkpoint = Checkpoint::open(dir.path()).unwrap();
        assert!(checkpoint.synthetic && checkpoint.model.codes() == 255);
        assert_eq!((checkpoint.family.name(), checkpoint.model.is_quantized()), (family, quantized));
        let sums = sums(dir.path());
        assert_eq!(sums.lines().count() + 1, fs::read_dir(&dir).unwrap().count());
        for (hash, name) in sums.lines().map(|line| line.split_once("  ").unwrap()) {
            assert_eq!(sha256::of_file(&dir.path().join(name)).unwrap(), hash, "{name}");
        }
    }
}

#[test]
fn the_files_depend_on_the_seed_and_not_on_the_threads_or_an_earlier_run() {
    let first = tiny_model("d3-lite");
    let second = tiny_model("d3-ultra-nvfp4");
    succeeds(synth("d3-lite", second.path()).arg("--tiny").env("RAYON_NUM_THREADS", "5"));
    assert_eq!(sums(first.path()), sums(second.path()));
    assert_eq!(fs::read_dir(&first).unwrap().count(), fs::read_dir(&second).unwrap().count());

    succeeds(synth("d3-lite", second.path()).env("HUNCH_TINY", "1").env("HUNCH_SEED", "1"));
    let first = sums(first.path());
    let second = sums(second.path());
    assert!(first.lines().filter(|line| line.ends_with(".safetensors")).all(|line| !second.contains(line)));
}

#[test]
fn files_that_it_did_not_write_are_left_alone() {
    let dir = tiny_model("d3-lite");
    let before = sums(dir.path());
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    assert!(fails(synth("d3-lite", dir.path()).arg("--tiny")).contains("notes.txt"));
    fs::remove_file(dir.path().join("notes.txt")).unwrap();

    let config = dir.path().join("config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("hunch_synthetic", "trained")).unwrap();
    assert!(fails(synth("d3-ultra-nvfp4", dir.path()).arg("--tiny")).contains("is not empty"));
    assert!(!Checkpoint::open(dir.path()).unwrap().synthetic && sums(dir.path()) == before);
    assert!(fails(synth("d3-lite", &config).arg("--tiny")).contains("cannot make the folder"));
}

#[test]
fn a_killed_run_leaves_nothing_that_loads_and_the_next_run_clears_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = synth("d3-lite", dir.path()).stdout(Stdio::null()).spawn().unwrap();
    while !dir.path().join("model-00001-of-00001.safetensors").exists() {
        assert!(writer.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(1));
    }
    // Stopped, it still holds its lock, and cannot finish however long the second run takes.
    succeeds(Command::new("sh").args(["-c", &format!("kill -STOP {}", writer.id())]));
    let second = synth("d3-lite", dir.path()).arg("--tiny").output();
    writer.kill().unwrap();
    writer.wait().unwrap();
    assert!(String::from_utf8(second.unwrap().stderr).unwrap().contains("another `hunch synth`"));
    assert!(format!("{:#}", Checkpoint::open(dir.path()).err().unwrap()).contains("config.json is missing"));

    succeeds(synth("d3-lite", dir.path()).arg("--tiny"));
    assert_eq!(sums(dir.path()), sums(tiny_model("d3-lite").path()));
}

#[test]
fn a_failed_write_names_its_file_and_leaves_the_folder_empty() {
    let dir = tempfile::tempdir().unwrap();
    let mut limited = crate::common::isolated(Command::new("sh"));
    let script = r#"trap '' XFSZ; ulimit -f 1000; exec "$0" synth --tiny --like d3-lite --out "$1""#;
    let error = fails(limited.args(["-c", script, env!("CARGO_BIN_EXE_hunch")]).arg(dir.path()));
    assert!(error.contains("cannot write") && error.contains("model-00001-of-00001.safetensors"), "{error}");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_given_tokenizer_is_copied_if_it_can_spell_the_prompt() {
    let dir = tiny_model("d3-lite");
    let given = dir.path().join("given.json");
    let out = dir.path().join("new/model");
    let run = |text: &str| {
        fs::write(&given, text).unwrap();
        let mut command = synth("d3-lite", &out);
        command.args(["--tiny", "--tokenizer"]).arg(&given);
        command
    };
    let generated = fs::read_to_string(dir.path().join("tokenizer.json")).unwrap();
    assert!(fails(&mut run("{}")).contains("given.json"));
    assert!(fails(&mut run(&generated.replace("<think>", "<ponder>"))).contains("no <think>"));
    assert!(!out.exists());

    let renamed = generated.replace("<|endoftext|>", "<|end|>");
    succeeds(&mut run(&renamed));
    assert_eq!(fs::read_to_string(out.join("tokenizer.json")).unwrap(), renamed);
    assert!(Checkpoint::open(&out).unwrap().tokenizer.added_token("<|end|>").is_some());
}

#[test]
fn a_trace_replaces_only_a_trace_and_only_when_it_is_complete() {
    let model = tiny_model("d3-lite");
    let work = tempfile::tempdir().unwrap();
    let logits = work.path().join("logits.f32");
    let trace = |token: u32| {
        let pass = model.path().join("pass.txt");
        fs::write(&pass, format!(r#"{{"state": [1, 2], "questions": [[{token}]]}}"#)).unwrap();
        let mut command = hunch();
        command.arg("trace").args([model.path(), &pass, work.path()]);
        command
    };
    fs::write(&logits, "mine").unwrap();
    assert!(fails(&mut trace(3)).contains("logits.f32 exists and is no file of `hunch trace`"));
    fs::remove_file(&logits).unwrap();
    succeeds(&mut trace(3));
    let first = fs::read(&logits).unwrap();
    fails(&mut trace(u32::MAX));
    assert!(fs::read(&logits).unwrap() == first && fs::read_dir(&work).unwrap().count() == 4);
    succeeds(&mut trace(4));
    assert_ne!(fs::read(&logits).unwrap(), first);
}
