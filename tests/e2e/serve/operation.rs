//! What an operator sees of the process: keys, limits, the log, signals and exit codes.

use super::request;
use crate::common::server::Served;
use crate::common::{fails, hunch, isolated, tiny_model};
use serde_json::json;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

fn start(command: &mut Command, model: &Path, flags: &[&str], log: impl Into<Stdio>) -> Served {
    let mut served =
        Served::listening(command.args(["serve", "--port", "0", "--model"]).arg(model).args(flags).stderr(log));
    served.wait_until_ready();
    served
}

fn connect(served: &Served) -> TcpStream {
    TcpStream::connect(served.url.trim_start_matches("http://")).unwrap()
}

fn exchange(served: &Served, line: &str, body: &str) -> String {
    let mut socket = connect(served);
    write!(socket, "{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    std::io::read_to_string(socket).unwrap()
}

/// A request that is in flight until its body of `bytes` is sent.
fn begun(served: &Served, bytes: usize) -> TcpStream {
    let mut socket = connect(served);
    write!(socket, "POST /v1/systemone HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {bytes}\r\n\r\n").unwrap();
    socket.read_exact(&mut [0; 25]).unwrap();
    socket
}

#[test]
fn keys_come_from_the_variable_and_a_file_and_the_log_has_a_line_a_request_without_its_content() {
    let model = tiny_model("d3-lite");
    let dir = tempfile::tempdir().unwrap();
    let keys = dir.path().join("keys");
    let log = dir.path().join("log");
    std::fs::write(&keys, "\u{feff}secret-c\r\n\r\n# secret-d\r\n").unwrap();
    let flags = ["--api-key-file", keys.to_str().unwrap(), "--alias", "secret-alias"];
    let mut served = start(
        hunch().env("HUNCH_API_KEY", "secret-a, secret-b"),
        model.path(),
        &flags,
        std::fs::File::create(&log).unwrap(),
    );
    let mut body = request("secret\nstate");
    let mut expected = Vec::new();
    for (key, name, status) in [("a", "alias", 200), ("b", "alias", 200), ("c", "other", 422), ("d", "alias", 401)] {
        body["model"] = format!("secret-{name}").into();
        let reply = served.post(&[("Authorization", &format!("Bearer secret-{key}"))], body.to_string().as_bytes());
        assert_eq!(reply.status, status);
        let id = reply.headers["x-typesafe-request-id"].to_str().unwrap();
        expected.push([format!(" id={id} "), format!(" method=POST route=/v1/systemone status={status} ")]);
    }
    exchange(&served, "secret /secret?secret", "");
    expected.push([" method=other ".into(), " route=other status=404 ".into()]);
    served.signal(libc::SIGINT);
    assert_eq!(served.exit_code(), Some(0));

    let log = std::fs::read_to_string(log).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(" status=")).collect();
    assert!(lines.len() == expected.len() && !log.contains("secret"), "{log}");
    assert!(lines.iter().zip(expected).all(|(line, parts)| parts.iter().all(|part| line.contains(part))), "{log}");
}

#[test]
fn a_key_that_cannot_work_stops_the_start_and_is_not_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let serve = || {
        let mut command = hunch();
        command.args(["serve", "--port", "0", "--model", "/nowhere"]);
        command
    };
    assert!(fails(serve().env("HUNCH_API_KEY", "")).contains("a key is empty"));
    assert!(fails(serve().arg("--api-key-file").arg(file.path())).contains("holds no key"));
    std::fs::write(&file, "good\nsecret words\n").unwrap();
    let error = fails(serve().arg("--api-key-file").arg(file.path()));
    assert!(error.contains("line 2") && !error.contains("secret"), "{error}");
    assert!(!super::succeeds(serve().env("HUNCH_API_KEY", "secret").arg("--help")).contains("secret"));
}

#[test]
fn a_signal_drains_until_a_second_one_or_the_deadline() {
    let model = tiny_model("d3-lite");
    let body = request("s").to_string();
    for (seconds, second_signal, status, code) in [("600", false, 200, 0), ("600", true, 503, 1), ("0", false, 503, 1)]
    {
        let mut served = start(&mut hunch(), model.path(), &["--drain-seconds", seconds], Stdio::null());
        let mut socket = begun(&served, body.len());
        served.signal(libc::SIGTERM);
        if seconds != "0" {
            while served.get("/health").status == 200 {}
            if second_signal { served.signal(libc::SIGINT) } else { socket.write_all(body.as_bytes()).unwrap() }
        }
        let response = std::io::read_to_string(socket).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
        assert_eq!(served.exit_code(), Some(code));
    }
}

#[test]
fn hang_ups_drain_the_server_unless_it_was_started_deaf_to_them() {
    let model = tiny_model("d3-lite");
    let body = request("s").to_string();
    let started_with = |disposition: &str| {
        let mut command = isolated(Command::new("env"));
        start(command.args([disposition, env!("CARGO_BIN_EXE_hunch")]), model.path(), &[], Stdio::null())
    };
    let mut served = started_with("--default-signal=HUP");
    let mut socket = begun(&served, body.len());
    served.signal(libc::SIGHUP);
    while served.get("/health").status == 200 {}
    served.signal(libc::SIGHUP);
    socket.write_all(body.as_bytes()).unwrap();
    assert!(std::io::read_to_string(socket).unwrap().starts_with("HTTP/1.1 200 "));
    assert_eq!(served.exit_code(), Some(0));

    let deaf = started_with("--ignore-signal=HUP");
    deaf.signal(libc::SIGHUP);
    assert_eq!([deaf.ask(&request("s")).status, deaf.get("/health").status], [200, 200]);
}

#[test]
fn a_log_that_nobody_reads_loses_whole_lines_and_nothing_else() {
    let (model, (log, pipe)) = (tiny_model("d3-lite"), std::io::pipe().unwrap());
    let mut served = start(&mut hunch(), model.path(), &[], pipe);
    let mut socket = connect(&served);
    let mut writer = socket.try_clone().unwrap();
    let requests = "HEAD /health HTTP/1.1\r\n\r\n".repeat(10_000) + "GET /metrics HTTP/1.0\r\n\r\n";
    std::thread::spawn(move || writer.write_all(requests.as_bytes()));
    let responses = std::io::read_to_string(&mut socket).unwrap();
    assert_eq!(responses.matches("HTTP/1.1 200 ").count(), 10_001);
    assert!(!responses.contains("\nhunch_log_dropped_lines_total 0\n") && responses.contains("\nhunch_log_dropped"));
    assert_eq!(served.ask(&request("s")).status, 200);
    served.signal(libc::SIGTERM);
    assert_eq!(served.exit_code(), Some(0));
    let log = std::io::read_to_string(log).unwrap();
    assert!(
        log.ends_with('\n')
            && log.lines().skip_while(|line| !line.starts_with("time=")).all(|line| line.matches("_ms=").count() == 1)
    );
}

#[test]
fn few_descriptors_lower_the_limit_on_connections() {
    let model = tiny_model("d3-lite");
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut shell = isolated(Command::new("sh"));
    shell.args(["-c", r#"ulimit -Sn 50; ulimit -Hn 100; exec "$0" "$@""#, env!("CARGO_BIN_EXE_hunch")]);
    let served = start(&mut shell, model.path(), &["--log", "off"], log.reopen().unwrap());
    let sockets: Vec<_> = (0..150).map(|_| connect(&served)).collect();
    assert!(
        sockets[50..].iter().all(|socket| std::io::read_to_string(socket).unwrap().contains("limit of 50 connections"))
    );
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("--max-connections is 50, not 1024") && !log.contains("status="), "{log}");
}

#[test]
fn the_largest_bodies_are_refused_untokenized_in_little_memory() {
    let model = tiny_model("d3-ultra-nvfp4");
    let served = Served::start(model.path(), &["--over-limit-status", "422"]);
    let text = "It was calm. ";
    let bytes = (32 << 20) - 200;
    let text = text.repeat(bytes / text.len());
    let question = r#""questions": {"q": {"type": "noul", "instructions": "Calm?"}}"#;
    let post = "POST /v1/systemone";
    for (line, body, words) in [
        (post, format!(r#"{{"state": "{text}", {question}}}"#), "the state, with at least"),
        (post, format!(r#"{{"state": [{}0], {question}}}"#, "[0],".repeat(bytes / 4)), "1048576 JSON values"),
        ("PUT /v1/knowledge/a", format!(r#"{{"text": "{text}"}}"#), "the knowledge, with at least"),
    ] {
        let response = exchange(&served, line, &body);
        assert!(response.starts_with("HTTP/1.1 422 ") && response.contains(words), "{response}");
        assert!(
            response.contains(r#""message": "This model's maximum context length is 32768 tokens. "#),
            "{response}"
        );
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", served.id())).unwrap();
    let peak_kib: usize = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 512 << 10, "{peak_kib} KiB");
    assert_eq!(served.ask(&json!({"state": "s"})).status, 422);
}

#[test]
fn logits_that_are_not_finite_give_a_500_with_its_cause_in_the_log() {
    let model = tiny_model("d3-lite");
    let log = tempfile::NamedTempFile::new().unwrap();
    poison_the_embedding_of_byte(model.path(), 1);
    let mut served = start(&mut hunch(), model.path(), &["--verify", "none", "--log", "off"], log.reopen().unwrap());
    let fault = served.ask(&request("\x01"));
    assert!(fault.status == 500 && fault.text.contains("not finite"), "{}", fault.text);
    assert_eq!(served.ask(&request("s")).status, 200);
    served.signal(libc::SIGTERM);
    assert_eq!(served.exit_code(), Some(0));
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.matches(" status=").count() == 1 && log.contains("error=engine_fault cause="), "{log}");
}

fn poison_the_embedding_of_byte(model: &Path, byte: u8) {
    let tokenizer: serde_json::Value =
        serde_json::from_slice(&std::fs::read(model.join("tokenizer.json")).unwrap()).unwrap();
    let token = tokenizer["model"]["vocab"][hunch_checkpoint::Tokenizer::spell(byte).to_string()].as_u64().unwrap();
    let files = std::fs::read_dir(model).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "safetensors")) {
        let mut bytes = std::fs::read(&path).unwrap();
        let data = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        let header: serde_json::Map<_, _> = serde_json::from_slice(&bytes[8..data]).unwrap();
        if let Some((_, tensor)) = header.iter().find(|(name, _)| name.ends_with("embed_tokens.weight")) {
            let row = tensor["data_offsets"][0].as_u64().unwrap() + 2 * token * tensor["shape"][1].as_u64().unwrap();
            bytes[data + row as usize..][..2].copy_from_slice(&half::bf16::NAN.to_le_bytes());
            std::fs::write(path, bytes).unwrap();
        }
    }
}
