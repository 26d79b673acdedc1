//! The time and the GPU memory of whole requests, by the length of the state and the number of questions.

use super::gauge::SmClock;
use super::timing::{Repetition, median_ms};
use super::{filler, gauge};
use crate::client::Client;
use anyhow::{Context, Result};
use hunch_core::json::Value;
use serde::Serialize;
use std::time::Duration;

const REQUESTS: Repetition = Repetition { min: 1, max: 7, budget: Duration::from_secs(3) };
/// The largest sizes, far past every model's limits. They only keep a slip of the finger from filling the client's
/// memory.
const MAX_STATE_TOKENS: usize = 10_000_000;
const MAX_QUESTIONS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub(super) state_tokens: usize,
    pub(super) questions: usize,
}

impl std::str::FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Size, String> {
        let count = |text: &str, most| text.parse().ok().filter(|count| (1..=most).contains(count));
        let size = text.trim().split_once('x').and_then(|(state, questions)| {
            Some(Size { state_tokens: count(state, MAX_STATE_TOKENS)?, questions: count(questions, MAX_QUESTIONS)? })
        });
        size.ok_or_else(|| {
            format!("expected 1 to {MAX_STATE_TOKENS} tokens, x, and 1 to {MAX_QUESTIONS} questions, such as 3000x16")
        })
    }
}

impl Size {
    fn request(self, model: &str) -> Value {
        let questions = Value::Object(filler::questions(self.questions));
        let state = Value::String(filler::state(self.state_tokens));
        Value::object([("state", state), ("model", model.into()), ("questions", questions)])
    }
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub state_tokens: usize,
    pub questions: usize,
    pub rows: usize,
    /// The client's time.
    pub median_ms: f64,
    pub latencies_ms: Vec<f64>,
    pub pass_ms: f64,
    /// The process's GPU memory, as nvidia-smi counts it afterwards. In a container it seldom knows the process.
    pub process_mib: Option<u64>,
    /// The GPU memory of every process, on a machine with one card.
    pub card_mib: Option<u64>,
    /// The median of the SM clock during the requests, if they ran on this process's GPU and it could be sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sm_clock_mhz: Option<u64>,
}

/// Hands over each point as it is measured. A size that fails does not keep the others from being timed.
pub fn run(
    client: &Client,
    model: &str,
    sizes: &[Size],
    is_on_own_gpu: bool,
    mut on_point: impl FnMut(Point),
) -> Result<()> {
    let mut failures = Vec::new();
    for &size in sizes {
        let Size { state_tokens, questions } = size;
        match measure(client, model, size, is_on_own_gpu).with_context(|| format!("{state_tokens}x{questions}")) {
            Ok(point) => on_point(point),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    anyhow::ensure!(failures.is_empty(), "--scaling could not time {}", failures.join("\nnor "));
    Ok(())
}

fn measure(client: &Client, model: &str, size: Size, is_on_own_gpu: bool) -> Result<Point> {
    let request = size.request(model);
    let clock = SmClock::new(is_on_own_gpu);
    let ((requests, outcome), sm_clock_mhz) = clock.during(|| REQUESTS.run(|_| client.time(&request)));
    outcome?;
    Ok(Point {
        state_tokens: size.state_tokens,
        questions: size.questions,
        rows: requests[0].rows,
        median_ms: median_ms(&requests, |timed| timed.latency_ms),
        latencies_ms: requests.iter().map(|timed| timed.latency_ms).collect(),
        pass_ms: median_ms(&requests, |timed| timed.pass_ms),
        process_mib: is_on_own_gpu.then(|| gauge::process_mib(std::process::id())).flatten(),
        card_mib: is_on_own_gpu.then(gauge::card_mib).flatten(),
        sm_clock_mhz,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_size_is_read_exactly(state_tokens in 1..=MAX_STATE_TOKENS, questions in 1..=MAX_QUESTIONS) {
            prop_assert_eq!(format!(" {state_tokens}x{questions}").parse(), Ok(Size { state_tokens, questions }));
        }

        #[test]
        fn whatever_is_accepted_is_a_size(text in "(-?[0-9]{0,3}|[0-9]{21}|3k|é)(x(-?[0-9]{0,7}|é)){0,2}") {
            if let Ok(Size { state_tokens, questions }) = text.parse() {
                let numbers: Vec<_> = text.split('x').map(str::parse).collect();
                prop_assert_eq!(numbers, [Ok(state_tokens), Ok(questions)]);
                prop_assert!(state_tokens > 0 && (1..=MAX_QUESTIONS).contains(&questions));
            }
        }
    }
}
