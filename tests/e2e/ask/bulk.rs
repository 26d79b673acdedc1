//! Many rows at once: tables, merged passes and an output that a later run continues.

use super::request;
use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const TABLE: &str = "Shops\n\nid;text;open\r\n=1+1;Shut;no\r\nb;too;many;cells\r\n\"c\nd\";Ajar;yes\r\n";

/// Runs in the model's folder, which also holds the test's files.
pub fn ask(folder: &Path, flags: &str) -> Command {
    let mut command = hunch();
    command.current_dir(folder).args(["ask", "--threads", "1", "--model"]).arg(folder).args(flags.split(' '));
    command
}

fn write_table(folder: &Path) {
    let who = json!({"type": "choice", "criteria": {"@cook": null, "-": null}});
    let questions = json!({"open": request("")["questions"]["q"], "who": who});
    fs::write(folder.join("questions.txt"), questions.to_string()).unwrap();
    fs::write(folder.join("rows.csv"), TABLE).unwrap();
}

pub fn values(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_table_is_answered_as_its_requests_are_and_no_cell_is_a_formula() {
    let model = tiny_model("d3-lite");
    let folder = model.path();
    let read = |name| fs::read_to_string(model.path().join(name)).unwrap();
    write_table(folder);
    let output = ask(folder, "--questions questions.txt rows.csv").output().unwrap();
    let [mut first, bad, last] = values(str::from_utf8(&output.stdout).unwrap()).try_into().unwrap();
    assert_eq!((output.status.code(), &bad["id"], &bad["line"]), (Some(1), &json!("b"), &json!(5)));
    assert_eq!((first.as_object_mut().unwrap().shift_remove("id"), &last["id"]), (Some(json!("=1+1")), &json!("c\nd")));
    assert_eq!(first.as_object_mut().unwrap().shift_remove("x_synthetic"), Some(json!(true)));
    fs::write(folder.join("alone.txt"), format!(r#"{{"state": "Shut", "questions": {}}}"#, read("questions.txt")))
        .unwrap();
    assert_eq!(values(&succeeds(&mut ask(folder, "alone.txt"))), [first.clone()]);

    fails(&mut ask(folder, "--questions questions.txt rows.csv --out out.csv"));
    let written = read("out.csv");
    let lines: Vec<&str> = written.lines().collect();
    assert!(lines[0].starts_with("\u{feff}id,\"open\",\"open.probability\",\"open.probabilities\",\"who\","));
    let yes = first["answers"]["open"]["noul"].as_f64().unwrap();
    let who = &first["answers"]["who"]["choice"];
    let open = if yes > 0.5 { "yes" } else { "no" };
    let who = who.as_str().unwrap();
    assert!(lines[1].starts_with(&format!("\"'=1+1\",\"{open}\",{},", yes.max(1.0 - yes))), "{written}");
    assert!(
        lines[1].contains(&format!(",\"'{who}\",")) && lines[2].starts_with("\"b\",,,,,,,,\"line 5: "),
        "{written}"
    );

    // In the header, and at the line break inside an id.
    for cut in [2, written.find("\nd").unwrap() + 1] {
        fs::write(folder.join("out.csv"), &written.as_bytes()[..cut]).unwrap();
        let stderr = fails(&mut ask(folder, "--questions questions.txt rows.csv --out out.csv"));
        assert!(stderr.contains("1 of 3 requests got no answer, the first at line 5"), "{stderr}");
        assert_eq!(read("out.csv"), written);
    }
}

#[test]
fn a_run_that_is_killed_goes_on_with_nothing_lost_or_doubled() {
    let model = tiny_model("d3-lite");
    let folder = model.path();
    let out = model.path().join("out.jsonl");
    let mut rows: Vec<_> = (0..24).map(|row| json!({"id": row, "body": request(&row.to_string())})).collect();
    // Its refusal overfills a pipe, so a run whose standard error nobody reads stays at this row until it is killed.
    rows[4]["body"]["questions"] = json!({"q".repeat(200_000): {}});
    fs::write(folder.join("rows.txt"), json!(rows).to_string()).unwrap();
    let whole = String::from_utf8(ask(folder, "rows.txt").output().unwrap().stdout).unwrap();
    assert!(values(&whole).iter().map(|line| line["id"].as_u64().unwrap()).eq(0..24));

    let run = || ask(folder, "rows.txt --out out.jsonl");
    let lines = || fs::read_to_string(&out).unwrap_or_default().matches('\n').count();
    let mut child = run().stderr(Stdio::piped()).spawn().unwrap();
    let started = Instant::now();
    while lines() < 4 && started.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let second = run().output().unwrap();
    child.kill().unwrap();
    assert_eq!((child.wait().unwrap().signal(), lines()), (Some(9), 4));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another run is writing out.jsonl"));

    let kept = fs::read(&out).unwrap().len();
    fs::File::options().append(true).open(&out).unwrap().write_all(&whole.as_bytes()[kept..kept + 30]).unwrap();
    let stderr = fails(&mut run());
    assert!(fs::read_to_string(&out).unwrap() == whole);
    let passes = stderr.split_once("this run added 20 in ").unwrap().1.split(' ').next().unwrap();
    assert!(passes.parse::<usize>().unwrap() < 19, "{passes}");
}

#[test]
fn an_output_is_continued_only_by_the_same_run() {
    let model = tiny_model("d3-lite");
    let folder = model.path();
    let out = model.path().join("out.jsonl");
    write_table(folder);
    fs::write(folder.join("rows.csv"), "id,a,b\n1,x,y\n2,y,x\n").unwrap();
    fs::write(folder.join("other.csv"), "id,a,b\n1,x,y\n2,y,z\n").unwrap();
    let run = |flags| ask(folder, &format!("--questions questions.txt --verify none --out out.jsonl {flags}"));
    let mut piped = run("-").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(&fs::read(folder.join("rows.csv")).unwrap()).unwrap();
    assert!(piped.wait().unwrap().success());
    let whole = fs::read_to_string(&out).unwrap();
    succeeds(&mut run("rows.csv"));
    assert_eq!((fs::read_to_string(&out).unwrap(), whole.lines().count()), (whole.clone(), 2));

    let refuses = |held: &str, flags, cause| {
        fs::write(&out, held).unwrap();
        let stderr = fails(&mut run(flags));
        assert!(stderr.contains(cause), "{stderr}");
        assert_eq!(fs::read_to_string(&out).unwrap(), held);
    };
    let torn = &whole[..whole.len() - 9];
    refuses(torn, "other.csv", "answers to another input");
    refuses(torn, "rows.csv --state-column a", "other questions or columns");
    refuses(torn, "rows.csv --confidence top", "begun with confidence \"rescaled\"");
    refuses(&whole.repeat(2), "rows.csv", "row 3 of out.jsonl is not as a run wrote it");
    refuses("my notes", "rows.csv", "row 1 of out.jsonl is not as a run wrote it");
    let mut readout = fs::read(folder.join("readout.safetensors")).unwrap();
    let data = 8 + u64::from_le_bytes(readout[..8].try_into().unwrap()) as usize;
    readout[data..data + 32].fill(0);
    fs::write(folder.join("readout.safetensors"), readout).unwrap();
    refuses(torn, "rows.csv", "weights or kernels that answer differently");
    fs::remove_file(folder.join("out.jsonl.resume")).unwrap();
    refuses(torn, "rows.csv", "out.jsonl exists");
}

#[test]
fn rows_that_wait_hold_their_state_once_however_many_questions_repeat_it() {
    const ROWS: usize = 100;
    const STATE_TOKENS: usize = 4000;
    const QUESTIONS: usize = 200;
    for like in ["d3-lite", "h2o-lightning-4b"] {
        let model = tiny_model(like);
        let questions: Value =
            (0..QUESTIONS).map(|at| (format!("q{at}"), request("")["questions"]["q"].take())).collect();
        let row = json!({"state": "7".repeat(STATE_TOKENS), "questions": questions});
        // Its warning shows that every row before it has been made ready, while the first is still being computed.
        let mut last = request("");
        last["is_last"] = json!(true);
        fs::write(model.path().join("rows.txt"), format!("{row}\n").repeat(ROWS) + &last.to_string()).unwrap();

        let mut child = ask(model.path(), "rows.txt").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let sign = said.find(|line| line.ends_with("is_last") || line.starts_with("rows.txt, line"));
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(sign.as_ref().is_some_and(|line| line.ends_with("is_last")), "{like}: {sign:?}");

        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        let resident_bytes = resident.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10;
        let copies_bytes = ROWS * QUESTIONS * STATE_TOKENS * size_of::<u32>();
        assert!(resident_bytes < copies_bytes * 2 / 3, "{like}: {resident_bytes} bytes");
    }
}

#[test]
fn a_resumed_run_keeps_the_precision_that_began_the_file() {
    let model = tiny_model("micro");
    let folder = model.path();
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    fs::write(folder.join("rows.jsonl"), format!("{}\n{}\n", request("Shut"), request("Ajar"))).unwrap();
    for (precision, other) in [("exact", "bf16"), ("bf16", "exact")] {
        let out = format!("{precision}.jsonl");
        succeeds(&mut ask(folder, &format!("rows.jsonl --out {out} --precision {precision}")));
        let whole = read(&out);
        fs::write(folder.join(&out), whole.split_inclusive('\n').next().unwrap()).unwrap();

        let refusal = fails(&mut ask(folder, &format!("rows.jsonl --out {out} --precision {other}")));
        assert!(refusal.contains(&format!("begun with precision \"{precision}\"")), "{refusal}");
        succeeds(&mut ask(folder, &format!("rows.jsonl --out {out}")));
        assert_eq!(read(&out), whole);
    }
    assert_ne!(read("exact.jsonl"), read("bf16.jsonl"));
}
