//! The cold and warm time and the peak memory of some kinds of request, on any System One server.

mod list;
mod report;

pub use list::{Shapes, spell_state};
pub use report::{Shape, table};

use super::filler;
use super::gauge::{Gauge, Host, MemorySource};
use super::scaling::Size;
use super::timing::{Repetition, to_microseconds};
use crate::client::{Caller, Client};
use crate::receipt::Server;
use crate::statistics::median;
use anyhow::{Result, ensure};
use hunch_core::json::Value;
use list::Wanted;
use report::ShapeStatus;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// The characters of the two states that give the server's tokens a character. They are asked one question, so they
/// are like no shape, and they are too short for any server to cut.
const SIZING: [usize; 2] = [16, 272];
/// The first of a shape is its cold request, and the others are warm.
const REQUESTS: Repetition = Repetition { min: 3, max: 16, budget: Duration::from_secs(3) };
/// A state that counts for less than this share of its due was cut.
const MIN_COUNTED: f64 = 0.95;

struct Sent {
    latency_ms: f64,
    input_tokens: Option<usize>,
}

/// Times every shape: one that fails does not keep the others from being timed. `process` is the server's, if known.
pub fn run(Shapes(wanted): &Shapes, caller: &Caller, server: &Server, process: Option<u32>) -> Vec<Shape> {
    let is_on_gpu = server.is_hunch.then(|| server.is_on_gpu());
    let host = &Host { process, is_on_gpu, is_loopback: caller.client.is_loopback() };
    let sender = &Sender { caller, client: &caller.client };
    let rate = sender.sizing(1).map(|[short, long]| (long - short) / (SIZING[1] - SIZING[0]) as f64);
    let gauge = Gauge::of_memory(host);
    let mut seed = 0;
    let mut shapes = Vec::from_iter(wanted.iter().map(|&wanted| {
        let Wanted { size, step_tokens } = wanted;
        log::info!("timing {} tokens x {} questions", spell_state(size.state_tokens, step_tokens), size.questions);
        let text = |tokens: usize, seed| {
            Value::String(filler::seeded_state((tokens as f64 / rate.unwrap_or(1.0)).round() as usize, seed))
        };
        let shape = match step_tokens {
            // No two requests share a state, so a server's prefix cache answers none of them.
            None => measure(sender, &gauge, wanted, || {
                seed += 1;
                text(size.state_tokens, seed)
            }),
            Some(step_tokens) => {
                // No earlier run has sent this trace, so its first request is cold.
                let seeds = RandomState::new();
                let mut steps = Vec::new();
                measure(&Sender { caller, client: &caller.client.reusing() }, &gauge, wanted, || {
                    let tokens = if steps.is_empty() { size.state_tokens } else { step_tokens };
                    steps.push(text(tokens, seeds.hash_one(steps.len())));
                    Value::Array(steps.clone())
                })
            }
        };
        if shape.outcome == ShapeStatus::Failed {
            // The server may still be at work on it. These requests wait for that, so that the next shape does not.
            sender.sizing(1);
        }
        shape
    }));
    // These requests have a shape's questions, so they wait until every shape has been timed cold.
    if let Some(rate) = rate {
        for shape in shapes.iter_mut() {
            count_state(sender, rate, shape);
        }
    }
    shapes
}

/// A refusal or a cut is a finding. A failure is an error, and so is a server that refuses everything.
pub fn check(shapes: &[Shape]) -> Result<()> {
    let failed = shapes.iter().filter(|shape| shape.outcome == ShapeStatus::Failed).count();
    ensure!(failed == 0, "{failed} of the {} shapes failed. The table has the causes.", shapes.len());
    let is_any_timed = shapes.iter().any(|shape| shape.cold_ms.is_some());
    ensure!(is_any_timed || shapes.is_empty(), "the server refused every shape. The table has the causes.");
    Ok(())
}

fn measure(
    sender: &Sender,
    gauge: &Result<(Gauge, MemorySource), &'static str>,
    Wanted { size: Size { state_tokens, questions }, step_tokens }: Wanted,
    mut next_state: impl FnMut() -> Value,
) -> Shape {
    let take_samples = || gauge.as_ref().map(|(gauge, _)| gauge.take()).unwrap_or_default();
    let mut samples_mib = Vec::new();
    let (sent, outcome) = REQUESTS.run(|_| {
        let state = next_state();
        take_samples();
        let sent = sender.send(&state, questions)?;
        samples_mib.extend(take_samples());
        Ok(sent)
    });
    let failure: Option<(ShapeStatus, String)> = outcome.err();
    let warm_latencies_ms: Vec<f64> = sent.iter().skip(1).map(|one| one.latency_ms).collect();
    let (outcome, cause) = failure.map_or((ShapeStatus::Answered, None), |(outcome, cause)| (outcome, Some(cause)));
    let peak_mib = samples_mib.iter().copied().max();
    Shape {
        state_tokens,
        step_tokens,
        questions,
        requests: questions.div_ceil(sender.caller.max_questions().unwrap_or(questions)),
        outcome,
        cause,
        input_tokens: sent.first().and_then(|cold| cold.input_tokens),
        counted_state_tokens: None,
        cold_ms: sent.first().map(|cold| cold.latency_ms),
        warm_ms: median(&warm_latencies_ms).map(to_microseconds),
        warm_latencies_ms,
        peak_mib,
        memory_source: peak_mib.and(gauge.as_ref().ok()).map(|(_, source)| *source),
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
    if shape.outcome == ShapeStatus::Answered && counted < MIN_COUNTED * shape.state_tokens as f64 {
        shape.outcome = ShapeStatus::Truncated;
        shape.cause = Some(format!("the server answered, but counted only {counted:.0} tokens of the state"));
    }
}

struct Sender<'a> {
    caller: &'a Caller,
    client: &'a Client,
}

impl Sender<'_> {
    /// The counts for the two short states, if the server gives counts that grow.
    fn sizing(&self, questions: usize) -> Option<[f64; 2]> {
        let count = |characters| self.send(&Value::String(filler::state(characters)), questions).ok()?.input_tokens;
        let short = count(SIZING[0])?;
        let long = count(SIZING[1])?;
        (long > short).then_some([short as f64, long as f64])
    }

    fn send(&self, state: &Value, questions: usize) -> Result<Sent, (ShapeStatus, String)> {
        let mut sum = Sent { latency_ms: 0.0, input_tokens: Some(0) };
        for part in filler::questions(questions).chunks(self.caller.max_questions().unwrap_or(questions)) {
            let asked = Value::Object(part.into());
            let request = Value::object([
                ("state", state.clone()),
                ("model", self.caller.model.as_str().into()),
                ("questions", asked),
            ]);
            let (reply, latency_ms) = self.client.ask(&request);
            let reply = reply.map_err(|error| (ShapeStatus::Failed, self.client.shown(&format!("{error:#}"))))?;
            match reply.status {
                200 if part.iter().all(|(name, _)| reply.body["answers"][name]["noul"].is_number()) => {}
                200 => return Err((ShapeStatus::Failed, "the response lacks an answer to a question".into())),
                400 | 413 | 422 => return Err((ShapeStatus::Refused, reply.complaint())),
                _ => return Err((ShapeStatus::Failed, reply.complaint())),
            }
            sum.latency_ms = to_microseconds(sum.latency_ms + latency_ms);
            sum.input_tokens = sum.input_tokens.zip(reply.input_tokens()).map(|(sum, more)| sum.saturating_add(more));
        }
        Ok(sum)
    }
}
