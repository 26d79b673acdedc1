//! `hunch ask` on a tiny random model.

mod bulk;
pub mod export;
mod outputs;

use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

fn request(state: &str) -> Value {
    json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Is it open?"}}})
}

fn ask(model: &Path, text: impl AsRef<[u8]>) -> Command {
    let file = model.join("requests.txt");
    std::fs::write(&file, text).unwrap();
    let mut command = hunch();
    command.args(["ask", "--model"]).args([model, &file]);
    command
}

#[test]
fn every_layout_of_the_same_requests_gets_the_same_answers() {
    let model = tiny_model("d3-ultra-nvfp4");
    let first = request("The café is shut.");
    let second = request("The door is ajar.");
    let answers = succeeds(&mut ask(model.path(), format!("{first}\n{second}\n")));
    let [one, other] = answers.lines().collect::<Vec<_>>()[..] else { panic!("{answers}") };
    assert_ne!(one, other);
    for text in [
        format!("\u{feff}{first}\r\n\r\n{second}"),
        format!("{first:#}\n{second:#}\n"),
        format!("{:#}", json!([first, second])),
    ] {
        assert_eq!(succeeds(&mut ask(model.path(), text)), answers);
    }
}

#[test]
fn a_refused_request_keeps_its_place_and_the_rest_are_answered() {
    let model = tiny_model("d3-ultra-nvfp4");
    let good = request("s");
    let long = request(&"7".repeat(400));
    let text = format!("{good}\n{{\"state\": \n\n{{}}\n{long}\n{good}\n");
    let output = ask(model.path(), text).args(["--max-context", "300"]).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<Value> = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let refused: Vec<bool> = lines.iter().map(|line| line.get("detail").is_some()).collect();
    assert_eq!((output.status.code(), refused), (Some(1), vec![false, true, true, true, false]));
    assert_eq!(lines[0], lines[4]);
    for part in ["line 2: The request is not valid JSON", "line 4: body.state", "line 5: This model", "3 of 5 requests"]
    {
        assert!(stderr.contains(part), "{stderr}");
    }
}

#[test]
fn a_line_on_standard_input_is_answered_before_the_next_is_sent() {
    let model = tiny_model("d3-lite");
    let mut command = hunch();
    command.args(["ask", "--model"]).arg(model.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for state in ["a", "b"] {
        writeln!(child.stdin.as_ref().unwrap(), "{}", request(state)).unwrap();
        assert!(answers.next().unwrap().unwrap().contains(r#"{"q": {"type": "noul", "noul": "#));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn input_that_is_absent_empty_or_not_json_is_named_before_the_model_is_looked_for() {
    let dir = tempfile::tempdir().unwrap();
    assert!(fails(&mut ask(dir.path(), "\n")).contains("requests.txt holds no request"));
    assert!(fails(&mut ask(dir.path(), "{\n\"state\": 1,\n}")).contains("found '}' at line 3, column 1"));
    assert!(fails(hunch().args(["ask", "--model", "/nowhere", "absent.json"])).contains("cannot open absent.json"));
}

#[test]
fn a_pass_that_gives_no_number_is_an_error_and_not_an_answer() {
    let model = tiny_model("d3-lite");
    // The readout rows of the 201st option and beyond become NaN.
    let path = model.path().join("readout.safetensors");
    let mut readout = std::fs::read(&path).unwrap();
    let data = 8 + u64::from_le_bytes(readout[..8].try_into().unwrap()) as usize;
    let row_bytes = (readout.len() - data) / 255;
    readout[data + 200 * row_bytes..].fill(0xff);
    std::fs::write(path, readout).unwrap();
    let options: Value = (0..201).map(|option| (option.to_string(), Value::Null)).collect();
    let wide = json!({"state": "s", "questions": {"q": {"type": "choice", "criteria": options}}});
    let output = ask(model.path(), wide.to_string()).args(["--verify", "none"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && output.stdout.is_empty() && stderr.contains("finite"), "{stderr}");
}
