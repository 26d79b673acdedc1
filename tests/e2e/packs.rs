//! `ask`, `eval` and `bench` hold the pack of a text that their rows share, as `serve` does.

use crate::bench::Bench;
use crate::common::{Running, hunch, tiny_model, wait_until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

const ROWS: usize = 3;

fn request(row: usize) -> Value {
    let questions = json!({"q": {"type": "noul", "instructions": "Is it covered?"}});
    json!({"knowledge": "Parcels are covered for a year.", "state": format!("Parcel {row}"), "questions": questions})
}

#[test]
fn ask_computes_a_shared_text_once_and_answers_with_the_same_bits() {
    let model = tiny_model("d3-ultra-nvfp4");
    let file = model.path().join("requests.jsonl");
    std::fs::write(&file, Value::from_iter((0..ROWS).map(request)).to_string()).unwrap();
    let [held, off] = [&[][..], &["--pack-memory", "0"]]
        .map(|flags| hunch().arg("ask").arg(&file).arg("--model").arg(model.path()).args(flags).output().unwrap());
    assert!(held.status.success() && held.stdout == off.stdout);

    let cached_tokens = |stderr: &[u8]| {
        let said = String::from_utf8_lossy(stderr);
        let line = said.lines().find_map(|line| line.strip_suffix(" tokens of knowledge and states"));
        line.map(|line| line.strip_prefix("reused: ").unwrap().parse::<usize>().unwrap())
    };
    assert!(cached_tokens(&held.stderr).is_some_and(|tokens| tokens.is_multiple_of(ROWS - 1)), "{held:?}");
    assert_eq!(cached_tokens(&off.stderr), None);
}

/// Runs a command whose standard output is full, so that it waits at its first line while its server is asked.
fn assert_its_server_holds_packs(mut command: Command, model: &Path) {
    let (_unread, mut output) = std::io::pipe().unwrap();
    output.write_all(&vec![0; pipe_bytes(&output)]).unwrap();
    command.arg("--model").arg(model).stdout(output).stderr(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    let mut said = BufReader::new(running.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = said.find_map(|line| Some(line.strip_prefix("starting a server at ")?.to_owned())).unwrap();

    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    wait_until(|| agent.get(format!("{url}/health")).call().is_ok());
    let packs = [0, 1].map(|row| {
        let response = agent.post(format!("{url}/v1/systemone")).send(request(row).to_string()).unwrap();
        response.headers()["Server-Timing"].to_str().unwrap().split_once("pack;desc=").unwrap().1.to_owned()
    });
    assert_eq!(packs, ["built", "held"]);
}

/// How much a pipe holds.
fn pipe_bytes(pipe: &impl std::os::fd::AsRawFd) -> usize {
    // SAFETY: this request of `fcntl` takes no pointer, and the descriptor is open.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_GETPIPE_SZ) }.try_into().unwrap()
}

#[test]
fn the_servers_of_eval_and_bench_hold_packs() {
    let model = tiny_model("d3-ultra-nvfp4");
    let bench = Bench::new();
    let item = |row: usize| json!({"id": row.to_string(), "body": request(row), "expected": {"q": true}});
    bench.write_items(&Vec::from_iter((0..ROWS).map(item)));
    assert_its_server_holds_packs(bench.eval(&[]), model.path());
    assert_its_server_holds_packs(bench.command(&["--items", "items.jsonl"]), model.path());
}
