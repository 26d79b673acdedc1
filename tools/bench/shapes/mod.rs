//! `--shapes`: the cold and warm time and the peak memory of four kinds of request, on any System One server.

mod report;

use super::filler;
use super::memory::{Gauge, Host, Source};
use super::target::Server;
use crate::eval::session::Session;
use crate::receipt::quantile;
use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use hunch_core::json::Value;
use serde::Serialize;
use std::time::{Duration, Instant};

/// The state's tokens and the questions. 32,000 leaves a limit of 32,768 room for a template and a question.
const SHAPES: [(usize, usize); 4] = [(128, 21), (3000, 16), (32_000, 1), (32_000, 16)];
/// Takes every shape, also where all the questions are in one prompt.
pub const CONTEXT_TOKENS: usize = 36_864;
/// The characters of the two states that give the server's tokens a character. They are asked one question, so they
/// are like no shape, and they are too short for any server to cut.
const SIZING: [usize; 2] = [16, 272];
const MIN_WARM: usize = 2;
const MAX_WARM: usize = 15;
/// Past the fewest warm requests, a shape takes no more once it has used this long.
const BUDGET: Duration = Duration::from_secs(3);
/// A state that counts for less than this share of its due was cut.
const LEAST_COUNTED: f64 = 0.95;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Time four shapes of request, cold and warm, with their peak memory, on hunch or on any System One --url.
    /// No items are sent without --items
    #[arg(long, env = "HUNCH_SHAPES", conflicts_with_all = ["gemms", "profile"], value_parser = BoolishValueParser::new())]
    pub shapes: bool,
    /// The process whose memory --shapes samples, for a server that was already running on this machine
    #[arg(long, env = "HUNCH_SERVER_PID", value_name = "PID", requires = "shapes")]
    server_pid: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Answered,
    /// Answered, but the server counted too little of the state.
    Truncated,
    /// With a 400, 413 or 422.
    Refused,
    Failed,
}

#[derive(Serialize)]
pub struct Shape {
    pub state_tokens: usize,
    pub questions: usize,
    /// How many the questions were split into. Times and counts are their sum.
    pub requests: usize,
    pub outcome: Outcome,
    pub cause: Option<String>,
    pub input_tokens: Option<usize>,
    /// The state's share of `input_tokens`, once. `None` if the server gives no count.
    pub counted_state_tokens: Option<usize>,
    pub cold_ms: Option<f64>,
    /// The median of `warm_latencies_ms`.
    pub warm_ms: Option<f64>,
    pub warm_latencies_ms: Vec<f64>,
    pub peak_mib: Option<u64>,
    pub memory_source: Option<Source>,
    pub memory_samples: usize,
    /// Why `peak_mib` is `None`.
    pub memory_unknown: Option<&'static str>,
}

struct Sent {
    latency_ms: f64,
    input_tokens: Option<usize>,
}

/// Prints the shapes and returns them; none without `--shapes`. One that fails does not keep the others from being timed.
pub fn run(args: &Args, session: &Session, server: &Server, is_own: bool) -> Vec<Shape> {
    if !args.shapes {
        return Vec::new();
    }
    if is_own && args.server_pid.is_some() {
        eprintln!("warning: the benchmark has started its own server, so --server-pid is not used.");
    }
    let host = &Host {
        process: if is_own { Some(std::process::id()) } else { args.server_pid },
        is_on_gpu: server.is_hunch.then(|| !server.info["driver"].is_null()),
        is_loopback: is_loopback(session.client.url()),
    };
    let sender = &Sender(session);
    let rate = sender.sizing(1).map(|[short, long]| (long - short) / (SIZING[1] - SIZING[0]) as f64);
    let gauge = Gauge::start(host);
    let mut seeds = 1..;
    let mut shapes = Vec::from(SHAPES.map(|(state_tokens, questions)| {
        eprintln!("timing {state_tokens} tokens x {questions} questions");
        let characters = (state_tokens as f64 / rate.unwrap_or(1.0)).round() as usize;
        // No two requests share a state, so a server's prefix cache answers none of them.
        let states = seeds.by_ref().map(|seed| filler::seeded_state(characters, seed));
        let shape = measure(sender, &gauge, state_tokens, questions, states);
        if shape.outcome == Outcome::Failed {
            // The server may still be at work on it. These requests wait for that, so that the next shape does not.
            sender.sizing(1);
        }
        shape
    }));
    // These requests have a shape's questions, so they wait until every shape has been timed cold.
    if let Some(rate) = rate {
        shapes.iter_mut().for_each(|shape| count_state(sender, rate, shape));
    }
    println!("\n{}\n", report::table(&shapes));
    shapes
}

/// A refusal or a cut is a finding. A failure is an error, and so is a server that refuses everything.
pub fn check(shapes: &[Shape]) -> Result<()> {
    let failed = shapes.iter().filter(|shape| shape.outcome == Outcome::Failed).count();
    ensure!(failed == 0, "{failed} of the {} shapes failed. The table has the causes.", shapes.len());
    let is_any_timed = shapes.iter().any(|shape| shape.cold_ms.is_some());
    ensure!(is_any_timed || shapes.is_empty(), "the server refused every shape. The table has the causes.");
    Ok(())
}

fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<ureq::http::Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn measure(
    sender: &Sender,
    gauge: &Result<Gauge, &'static str>,
    state_tokens: usize,
    questions: usize,
    states: impl Iterator<Item = String>,
) -> Shape {
    let (mut sent, mut failure, mut samples_mib) = (Vec::new(), None, Vec::new());
    let (started, take) = (Instant::now(), || gauge.as_ref().map(Gauge::take).unwrap_or_default());
    for state in states {
        take();
        match sender.send(&state, questions) {
            Ok(one) => sent.push(one),
            Err(cause) => failure = Some(cause),
        }
        samples_mib.extend(take().into_iter().filter(|_| failure.is_none()));
        if failure.is_some() || sent.len() > MAX_WARM || (sent.len() > MIN_WARM && started.elapsed() > BUDGET) {
            break;
        }
    }
    let warm_latencies_ms: Vec<f64> = sent.iter().skip(1).map(|one| one.latency_ms).collect();
    let (outcome, cause) = failure.map_or((Outcome::Answered, None), |(outcome, cause)| (outcome, Some(cause)));
    let peak_mib = samples_mib.iter().copied().max();
    Shape {
        state_tokens,
        questions,
        requests: questions.div_ceil(sender.0.max_questions().unwrap_or(questions)),
        outcome,
        cause,
        input_tokens: sent.first().and_then(|cold| cold.input_tokens),
        counted_state_tokens: None,
        cold_ms: sent.first().map(|cold| cold.latency_ms),
        warm_ms: quantile(&warm_latencies_ms, 0.5).map(to_microseconds),
        warm_latencies_ms,
        peak_mib,
        memory_source: peak_mib.and(gauge.as_ref().ok()).map(|gauge| gauge.source),
        memory_samples: samples_mib.len(),
        memory_unknown: match gauge {
            _ if sent.is_empty() => Some("no request was answered"),
            Err(reason) => Some(reason),
            Ok(_) => peak_mib.is_none().then_some("no sample fell within a request"),
        },
    }
}

/// Works out the state's tokens from the whole count. The same questions on the two short states show what the
/// questions take, and how many times over the server counts a state.
fn count_state(sender: &Sender, rate: f64, shape: &mut Shape) {
    let Some(whole) = shape.input_tokens else { return };
    let Some([short, long]) = sender.sizing(shape.questions) else { return };
    let copies = ((long - short) / (SIZING[1] - SIZING[0]) as f64 / rate).round().max(1.0);
    let counted = (whole as f64 - short) / copies + SIZING[0] as f64 * rate;
    shape.counted_state_tokens = Some(counted.round() as usize);
    if shape.outcome == Outcome::Answered && counted < LEAST_COUNTED * shape.state_tokens as f64 {
        shape.outcome = Outcome::Truncated;
        shape.cause = Some(format!("the server answered, but counted only {counted:.0} tokens of the state"));
    }
}

fn to_microseconds(time_ms: f64) -> f64 {
    (time_ms * 1e3).round() / 1e3
}

struct Sender<'a>(&'a Session);

impl Sender<'_> {
    /// The counts for the two short states, if the server gives counts that grow.
    fn sizing(&self, questions: usize) -> Option<[f64; 2]> {
        let count = |characters| self.send(&filler::state(characters), questions).ok()?.input_tokens;
        let (short, long) = (count(SIZING[0])?, count(SIZING[1])?);
        (long > short).then_some([short as f64, long as f64])
    }

    fn send(&self, state: &str, questions: usize) -> Result<Sent, (Outcome, String)> {
        let mut sum = Sent { latency_ms: 0.0, input_tokens: Some(0) };
        for part in filler::questions(questions).chunks(self.0.max_questions().unwrap_or(questions)) {
            let asked = Value::Object(part.into());
            let request =
                Value::object([("state", state.into()), ("model", self.0.model.as_str().into()), ("questions", asked)]);
            let (reply, latency_ms) = self.0.client.ask(&request);
            let reply = reply.map_err(|error| (Outcome::Failed, self.0.client.shown(&format!("{error:#}"))))?;
            match reply.status {
                200 if part.iter().all(|(name, _)| reply.body["answers"][name]["noul"].is_number()) => {}
                200 => return Err((Outcome::Failed, "the response lacks an answer to a question".into())),
                400 | 413 | 422 => return Err((Outcome::Refused, reply.complaint())),
                _ => return Err((Outcome::Failed, reply.complaint())),
            }
            sum.latency_ms = to_microseconds(sum.latency_ms + latency_ms);
            sum.input_tokens = sum.input_tokens.zip(reply.input_tokens()).map(|(sum, more)| sum.saturating_add(more));
        }
        Ok(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_host_is_this_machine() {
        let hosts = ["127.0.0.2:80", "[::1]", "LocalHost:1/a", "localhost.example", "192.0.2.1/127.0.0.1"];
        assert_eq!(hosts.map(|host| is_loopback(&format!("http://{host}"))), [true, true, true, false, false]);
    }
}
