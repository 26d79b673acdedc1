//! From a help desk's export to a file to hand on: any format, its own columns, doubts, a server, and a second try.

use super::bulk::{ask, values};
use crate::common::mock::Mock;
use crate::common::server::Served;
use crate::common::{assert_has, fails, hunch, reference_data, succeeds, tiny_model};
use crate::eval::foreign;
use serde_json::{Value, json};
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

const QUESTIONS: &str = r#"{"open": {"type": "noul", "instructions": "Is it open?"},
    "size": {"type": "score", "criteria": ["small", "large"]}}"#;

fn write_rows(folder: &Path, rows: &str) {
    fs::write(folder.join("questions.txt"), QUESTIONS).unwrap();
    fs::write(folder.join("rows.csv"), rows).unwrap();
}

fn ask_server(folder: &Path, url: &str, flags: &str) -> Command {
    let mut command = hunch();
    command.current_dir(folder).env_remove("HUNCH_DEVICE");
    command.args(["ask", "--url", url, "--questions", "questions.txt", "rows.csv"]).args(flags.split(' '));
    command
}

#[test]
fn an_export_gets_the_same_answers_in_each_format() {
    let Some(field) = reference_data("field") else { return };
    let model = tiny_model("d3-lite");
    let [csv, jsonl, xlsx] = ["csv", "jsonl", "xlsx"].map(|ending| {
        let mut command = ask(model.path(), "--state-column Subject --state-column Description --questions");
        command.arg(field.join("questions.json")).arg(field.join(format!("tickets.{ending}")));
        let mut lines = values(str::from_utf8(&command.output().unwrap().stdout).unwrap());
        assert_has(&lines.pop().unwrap()["detail"].to_string(), &["is blank"]);
        lines
    });
    assert_eq!([&jsonl, &xlsx], [&csv; 2]);
    assert!(csv.len() == 3 && csv[0]["answers"] != csv[1]["answers"]);
}

#[test]
fn the_inputs_columns_stand_beside_the_answers_and_doubts_are_named() {
    let mock = Mock::start(|call| {
        let (status, mut body) = foreign(call, 0.75);
        if call.body["state"] == "sure" {
            body["answers"]["open"]["noul"] = json!(0.125);
        }
        (status, body)
    });
    let dir = tempfile::tempdir().unwrap();
    write_rows(dir.path(), "id,text,Open,sum\na,sure,007,-1.50\na,\"=1,\n\"\"2\"\"\",,+49\nc, ,x,\nd,short\n");
    let run = |flags: &str| fails(&mut ask_server(dir.path(), &mock.url, &format!("--state-column text {flags}")));
    let said = run("--keep-columns --review-below 0.875 --out out.csv");
    assert_has(
        &said,
        &["line 3: the id \"a\" is that of an earlier row", "2 of this run's 4 rows have an answer below"],
    );

    let size = r#""small",0.25,0.75,"{""small"":0.75,""large"":0.25}""#;
    let answers = r#""open","open.probability","open.probabilities","size","size.score","size.probability""#;
    let expected = [
        format!("\u{feff}id,\"text\",\"input.Open\",\"sum\",{answers},")
            + r#""size.probabilities","needs_review","x_warning","error""#,
        format!(r#""a","sure","007","-1.50","no",0.875,"{{""no"":0.875,""yes"":0.125}}",{size},"size",,"#),
        r#""a","'=1,"#.into(),
        format!(r#"""2""","","'+49","yes",0.75,"{{""no"":0.25,""yes"":0.75}}",{size},"open, size",,"#),
        r#""c"," ","x","",,,,,,,,"no answer",,"line 5: Every column that the model reads is blank.""#.into(),
    ];
    let written = fs::read_to_string(dir.path().join("out.csv")).unwrap();
    assert_eq!(Vec::from_iter(written.lines().take(5)), expected);
    assert_has(&written, &[r#""d",,,,,,,,,,,"no answer",,"line 6: "#]);
    assert_has(&run("--keep-columns --review-below 0.875 --out out.csv"), &["this run added 0"]);
    assert_has(&run("--keep-columns --review-below 0.5 --out out.csv"), &["another --keep-columns or --review-below"]);

    run("--keep-columns --review-below 0.75 --out out.jsonl");
    let lines = values(&fs::read_to_string(dir.path().join("out.jsonl")).unwrap());
    assert_eq!(lines[1]["input"], json!({"text": "=1,\n\"2\"", "Open": "", "sum": "+49"}));
    assert_eq!([&lines[1]["needs_review"], &lines[2]["input"]["Open"]], [&json!([]), &json!("x")]);
}

#[test]
fn errors_are_retried_in_place_by_a_model_or_its_server_to_the_same_file() {
    let model = tiny_model("d3-lite");
    let folder = model.path();
    let long = "7".repeat(400);
    write_rows(folder, &format!("id,text\na,{long}\nb,\"x\ny\"\nc,\nd,{long}1\ne,z\nf,w\n"));
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let own = |flags: &str| fails(&mut ask(folder, &format!("--questions questions.txt rows.csv {flags}")));
    let served = Served::start(folder, &["--max-context", "900", "--api-key", "swordfish"]);
    let remote = |flags: &str| fails(ask_server(folder, &served.url, flags).env("HUNCH_CLIENT_KEY", "swordfish"));

    own("--max-context 900 --out whole.csv");
    own("--max-context 900 --out whole.jsonl");
    remote("--out remote.jsonl");
    assert_eq!(read("remote.jsonl"), read("whole.jsonl"));
    assert_has(&fails(&mut ask_server(folder, &served.url, "--out keyless.csv")), &["Check --api-key"]);

    assert_has(&own("--max-context 300 --out out.csv"), &["3 of 6 requests"]);
    let refused = read("out.csv");
    assert_has(&remote("--out out.csv"), &["begun with max_context 300", "--retry-errors"]);
    assert_has(&own("--max-context 900 --temperature 2 --retry-errors --out out.csv"), &["begun with temperatures"]);
    assert_eq!(read("out.csv"), refused);

    // With its last row torn, so that the run both replaces lines and adds one.
    fs::write(folder.join("out.csv"), &refused[..refused.len() - 9]).unwrap();
    assert_has(&remote("--out out.csv --retry-errors"), &["this run added 4", "1 of 6 requests"]);
    assert_eq!(read("out.csv"), read("whole.csv"));
    assert_has(&own("--max-context 900 --out out.csv"), &["this run added 0"]);
}

#[test]
fn a_server_that_fails_stops_the_run_and_costs_no_line() {
    let mut statuses = [200, 422, 422, 500, 200, 0].into_iter();
    let mock = Mock::start(move |call| match if call.body.is_null() { 404 } else { statuses.next().unwrap_or(200) } {
        200 => foreign(call, 0.75),
        status => (status, json!({"error": "no"})),
    });
    let dir = tempfile::tempdir().unwrap();
    write_rows(dir.path(), "id,text\na,1\nb,2\nc,3\nd,4\n");
    let run = |flags: &str| ask_server(dir.path(), &mock.url, &format!("--concurrency 1 --out out.jsonl{flags}"));
    let answered = || {
        let lines = values(&fs::read_to_string(dir.path().join("out.jsonl")).unwrap());
        Vec::from_iter(lines.iter().map(|line| line["answers"].is_object()))
    };
    assert_has(&fails(&mut run("")), &["rows.csv, line 5", "status 500"]);
    assert_eq!(answered(), [true, false, false]);
    assert_has(&fails(&mut run(" --retry-errors")), &["rows.csv, line 4", "no response"]);
    assert_eq!(answered(), [true, true, false]);
    succeeds(&mut run(" --retry-errors"));
    assert_eq!(answered(), [true; 4]);
    assert!(mock.posts().iter().filter(|post| post.body["state"] == "1").count() == 1);
}

/// A server that answers nothing until `count` requests are in flight, and then the last first.
pub fn gathering_server(count: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut waiting = Vec::new();
        while waiting.len() < count {
            let (stream, _) = listener.accept().unwrap();
            let call = crate::common::mock::read(&stream).unwrap();
            // It has no other route, and says so by hanging up.
            if !call.body.is_null() {
                waiting.push((stream, call));
            }
        }
        for (mut stream, call) in waiting.into_iter().rev() {
            let p = call.body["state"].as_str().unwrap().parse().unwrap();
            let body = foreign(&call, p).1.to_string();
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    url
}

#[test]
fn several_requests_are_in_flight_and_their_lines_keep_the_rows_order() {
    let dir = tempfile::tempdir().unwrap();
    write_rows(dir.path(), "id,p\na,0.1\nb,0.2\nc,0.3\n");
    let lines = values(&succeeds(&mut ask_server(dir.path(), &gathering_server(3), "--timeout-seconds 20")));
    let read: Vec<Value> = lines.iter().map(|line| json!([line["id"], line["answers"]["open"]["noul"]])).collect();
    assert_eq!(read, [json!(["a", 0.1]), json!(["b", 0.2]), json!(["c", 0.3])]);
}
