//! ./start.sh with a binary that is built already, from its flags to the curl line.

use crate::common::{Running, assert_has, fails, isolated, succeeds, tiny_model, write};
use hunch_checkpoint::sha256;
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

/// Offline, with no home.
fn start(model: &Path, flags: &[&str]) -> Command {
    let mut command = isolated(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/start.sh")));
    command.env("HUNCH_BIN", env!("CARGO_BIN_EXE_hunch")).env_remove("HOME").env_remove("XDG_CACHE_HOME");
    // A relative folder is the caller's, not the repository's.
    command.current_dir(model.parent().unwrap()).arg("--model").arg(model.file_name().unwrap());
    command.env("HUNCH_PORT", "0").args(flags);
    command
}

/// The server, and what was printed up to the curl line.
fn until_curl_line(command: &mut Command) -> (Running, Vec<String>) {
    let mut server = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = Vec::new();
    let mut output = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
    while !lines.last().is_some_and(|line: &String| line.starts_with("curl ")) {
        lines.push(output.next().unwrap_or_else(|| panic!("it ended after {lines:?}")).unwrap());
    }
    (server, lines)
}

fn write_sums(dir: &Path) {
    let line = |name: &str| format!("{}  {name}\n", sha256::of_file(&dir.join(name)).unwrap());
    write(&dir.join("SHA256SUMS"), ["config.json", "readout.safetensors"].map(line).concat());
}

#[test]
fn it_answers_a_request_and_prints_a_line_that_asks_it_again() {
    let model = tiny_model("d3-ultra-nvfp4");
    // A proxy that never answers: requests to the server must pass it by.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", proxy.local_addr().unwrap());
    let (mut server, lines) = until_curl_line(start(model.path(), &[]).env("http_proxy", &proxy));
    let answer = lines.iter().find(|line| line.starts_with('{')).unwrap();
    let response: Value = serde_json::from_str(answer).unwrap();
    assert!(response["answers"]["unhappy"]["noul"].is_f64() && response["answers"]["team"]["choice"].is_string());

    let mut again = isolated(Command::new("bash"));
    assert_eq!(succeeds(again.args(["-c", lines.last().unwrap()]).env("http_proxy", &proxy)).trim(), answer);

    // The script's process is the server, so a signal to it leaves nothing running.
    succeeds(Command::new("bash").args(["-c", &format!("kill {}", server.0.id())]));
    server.0.wait().unwrap();
    assert!(TcpStream::connect(lines[0].strip_prefix("listening on http://").unwrap()).is_err());
}

#[test]
fn a_damaged_file_stops_the_start_unless_the_check_is_waived() {
    let model = tiny_model("d3-lite");
    write_sums(model.path());
    let readout = model.path().join("readout.safetensors");
    let mut bytes = fs::read(&readout).unwrap();
    // The loader cannot tell: the lowest bit of the last weight.
    let last_weight = bytes.len() - 4;
    bytes[last_weight] ^= 1;
    write(&readout, &bytes);
    assert_has(&fails(&mut start(model.path(), &[])), &["error: readout.safetensors is wrong", "--verify none"]);
    until_curl_line(&mut start(model.path(), &["--verify", "none"]));

    // The loader fails too, but the error with the remedy is the one shown.
    write(&readout, &bytes[..bytes.len() / 2]);
    assert_has(&fails(&mut start(model.path(), &[])), &["error: readout.safetensors is cut short", "Copy or download"]);
}

#[test]
fn a_first_request_that_fails_stops_the_server() {
    let dir = tempfile::tempdir().unwrap();
    let broken = crate::common::http::Server::new(|_, stream| crate::common::http::respond(stream, 500, "", b"broken"));
    let server = format!("echo listening on {}; echo ready: x; exec sleep 60", broken.url());
    crate::common::write_script(&dir.path().join("hunch"), &server);
    let output = start(dir.path(), &[]).env("HUNCH_BIN", dir.path().join("hunch")).output().unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), &["did not answer its first request: broken HTTP 500"]);
}
