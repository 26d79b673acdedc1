//! Every command with a standard output or error that cannot be written.

use crate::common::server::Served;
use crate::common::{hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::process::Stdio;

fn full() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

fn unread() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

fn request() -> Value {
    json!({"state": "Rain.", "questions": {"q": {"type": "noul", "instructions": "Wet?"}}})
}

#[test]
fn lost_messages_change_nothing_and_lost_output_is_an_error() {
    let work = tempfile::tempdir().unwrap();
    let command = |line: &str| {
        let mut command = hunch();
        command.args(line.split(' ')).current_dir(&work);
        command
    };
    let row = json!({"id": 1, "body": request(), "expected": "yes"});
    fs::write(work.path().join("rows.jsonl"), row.to_string()).unwrap();
    for line in [
        "synth --tiny --like d3-lite --out model",
        "convert --model ./model --recipe fp8 --out fp8",
        "ask --model ./model rows.jsonl",
        "eval --model ./model rows.jsonl --out receipt.json",
        "bench --synthetic --tiny --limit 0 --sweep none",
        "bench --check receipt.json",
        "compare receipt.json receipt.json",
        "fetch --model ./model",
        "verify --model ./model",
        "models",
        "kernels",
    ] {
        let lost = command(line).stdout(full()).output().unwrap();
        let said = String::from_utf8(lost.stderr).unwrap();
        assert!(lost.status.code() == Some(1) && said.contains("cannot write to standard output"), "{line}: {said}");
        assert_eq!(command(line).stdout(unread()).stderr(full()).status().unwrap().code(), Some(0), "{line}");
    }
    assert_eq!(command("ask absent.jsonl").stderr(unread()).status().unwrap().code(), Some(1));
    assert_eq!(command("ask --no-such-flag").stderr(full()).status().unwrap().code(), Some(2));

    fs::remove_file(work.path().join("receipt.json")).unwrap();
    command("eval --model ./model rows.jsonl --out receipt.json").stdout(full()).stderr(full()).status().unwrap();
    succeeds(&mut command("bench --check receipt.json"));
}

#[test]
fn a_server_whose_log_cannot_be_written_answers_and_drains() {
    let model = tiny_model("d3-lite");
    for log in [full(), unread()] {
        let mut served =
            Served::listening(hunch().args(["serve", "--port", "0", "--model"]).arg(model.path()).stderr(log));
        served.wait_until_ready();
        assert_eq!(served.ask(&request()).status, 200);
        served.signal(libc::SIGTERM);
        assert_eq!(served.exit_code(), Some(0));
    }
}
