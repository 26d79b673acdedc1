//! Short and long requests together. Everything is judged by counts of passes, and nothing by time.

use super::knowledge::{Response, call, metric};
use crate::common::server::Served;
use crate::common::{tiny_model, wait_until};
use serde_json::{Map, Value, json};
use std::io::Write;
use std::net::TcpStream;
use std::thread;

/// The long request's questions. d3-lite computes the state again for each, and each prompt fills a pass.
const LONG_PASSES: usize = 32;

fn request(state: &str, questions: usize) -> Value {
    let question = |number| (format!("q{number}"), json!({"type": "noul", "instructions": format!("Is {number} on?")}));
    json!({"state": state, "questions": (0..questions).map(question).collect::<Map<_, _>>()})
}

fn ask_at_once(url: &str, requests: &[Value]) -> Vec<Response> {
    thread::scope(|scope| {
        let ask = |request| scope.spawn(move || call(url, "POST", "/v1/systemone", request));
        let calls: Vec<_> = requests.iter().map(ask).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}

#[test]
fn short_requests_share_passes_beside_a_long_one_which_stops_when_its_client_goes() {
    let model = tiny_model("d3-lite");
    let served = Served::start(model.path(), &["--max-context", "4096"]);
    let url = &served.url;
    let passes = || metric(&served, "hunch_passes_total") as usize;
    let shorts: Vec<_> = (0..12).map(|number| request(&format!("Pump {number}."), 1)).collect();
    let alone: Vec<_> = shorts.iter().map(|short| call(url, "POST", "/v1/systemone", short).text).collect();

    // A digit is a token, so two of these prompts do not fit one pass.
    let long_state = "7".repeat(3000);
    let long = request(&long_state, LONG_PASSES).to_string();
    let before = passes();
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(stream, "POST /v1/systemone HTTP/1.1\r\nContent-Length: {}\r\n\r\n{long}", long.len()).unwrap();
    wait_until(|| passes() > before);

    // A busy machine may start the clients so far apart that none meet, so they try until some do.
    let mut short_passes = 0.0;
    let have_merged = (0..20).any(|_| {
        let together = ask_at_once(url, &shorts);
        assert!(together.iter().map(|response| &response.text).eq(&alone));
        let merged: Vec<f64> = together.iter().map(|each| each.header("x-hunch-merged").parse().unwrap()).collect();
        short_passes += merged.iter().map(|requests| requests.recip()).sum::<f64>();
        merged.iter().any(|&requests| requests > 1.0)
    });
    assert!(have_merged);

    // Long requests run one at a time, so the first has ended once this one is answered.
    drop(stream);
    assert_eq!(call(url, "POST", "/v1/systemone", &request(&long_state, 1)).status, 200);
    let abandoned_passes = passes() - before - short_passes.round() as usize - 1;
    assert!((1..LONG_PASSES).contains(&abandoned_passes), "the long request ran {abandoned_passes} passes");

    // The count above would have shown a request that ran on.
    let before = passes();
    assert_eq!(call(url, "POST", "/v1/systemone", &request(&long_state, 2)).status, 200);
    assert_eq!(passes() - before, 2);
}
