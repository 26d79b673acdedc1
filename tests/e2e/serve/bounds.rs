//! No request costs much more memory or time than its size suggests.

use crate::common::server::Served;
use crate::common::{hunch, reference_data, succeeds, tiny_model};
use serde_json::{Value, json};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

fn asking(state: &str, questions: usize) -> Value {
    let question = json!({"type": "noul", "instructions": "Odd?"});
    let questions: Value = (0..questions).map(|name| (name.to_string(), question.clone())).collect();
    json!({"state": state, "questions": questions})
}

fn metric(served: &Served, name: &str) -> f64 {
    let page = served.get("/metrics").text;
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

/// The processor time that the server has used, in the kernel's ticks, which a busy machine does not stretch.
fn ticks(served: &Served) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", served.id())).unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn a_state_that_every_question_repeats_waits_in_memory_once_and_is_counted() {
    let model = tiny_model("d3-lite");
    let served = Served::start(model.path(), &["--threads", "1"]);
    let state = "7".repeat(32_000);
    assert_eq!(served.get("/v1/limits").json["max_request_rows"], 32 * 32_768);
    let refused = served.ask(&asking(&state, 33));
    assert!(refused.status == 400 && refused.text.contains("rows; the limit is 1048576"), "{}", refused.text);

    // Written out, the passes of each would take 4 MB, and their tokens once take 128 KB.
    const WAITING: f64 = 60.0;
    let body = asking(&state, 32).to_string();
    let before = metric(&served, "hunch_anonymous_memory_bytes");
    let send = |_| {
        let mut socket = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
        write!(socket, "POST /v1/systemone HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket
    };
    let _sockets: Vec<_> = (0..WAITING as usize).map(send).collect();
    let least_counted = WAITING * (128_000 + body.len() - (64 << 10)) as f64;
    let began = Instant::now();
    while metric(&served, "hunch_buffered_bytes") < least_counted {
        assert!(began.elapsed() < Duration::from_secs(60), "the prompts do not count against the buffer limit");
        std::thread::sleep(Duration::from_millis(20));
    }
    // The rest is for the pass that is running.
    let grown = metric(&served, "hunch_anonymous_memory_bytes") - before;
    assert!(grown < WAITING * 2.5e6, "{grown} bytes");
}

#[test]
fn padding_and_empty_gzip_members_cost_no_more_than_digits() {
    let Some(packed) = reference_data("d3/tokenizer.json.xz") else { return };
    let dir = tempfile::tempdir().unwrap();
    let tokenizer = dir.path().join("tokenizer.json");
    let model = dir.path().join("model");
    std::fs::write(&tokenizer, succeeds(Command::new("xz").arg("-dc").arg(packed))).unwrap();
    succeeds(
        hunch().args(["synth", "--tiny", "--like", "d3-lite", "--tokenizer"]).arg(tokenizer).arg("--out").arg(&model),
    );
    let served = Served::start(&model, &[]);
    let cost = |headers: &[(&str, &str)], body: &[u8], words: &str| {
        let before = ticks(&served);
        let reply = served.post(headers, body);
        assert!(reply.text.contains(words), "{}", reply.text);
        ticks(&served) - before
    };
    let of_state = |state: String, words| cost(&[], asking(&state, 1).to_string().as_bytes(), words);

    let digits = of_state("7".repeat(30_000_000), "at least");
    let empty_member = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x03\0\0\0\0\0\0\0\0\0";
    let costs = [
        of_state(" ".repeat(4_000_000), "Unbroken runs"),
        of_state("-".repeat(2_000_000), "Unbroken runs"),
        cost(&[("Content-Encoding", "gzip")], &empty_member.repeat(1_500_000), "compressed blocks"),
    ];
    assert!(costs.iter().all(|&ticks| ticks <= 3 * digits), "{costs:?} ticks against {digits}");
}

#[test]
fn an_overdue_step_fails_its_request_and_health_and_ends_the_process() {
    let model = tiny_model("d3-lite");
    let mut served = Served::start(model.path(), &["--max-step-seconds", "0.002", "--threads", "1"]);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(served.get("/health").status, 200, "an idle server is not hung");
    let failed = served.ask(&asking(&"7".repeat(20_000), 1));
    assert!(failed.status == 500 && failed.text.contains("--max-step-seconds"), "{}", failed.text);
    assert_eq!(served.get("/health").status, 503);
    assert_eq!(served.exit_code(), Some(1));
}
