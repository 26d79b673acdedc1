//! What a server does with ever longer states: counts them, refuses them, or cuts them and says nothing.

use super::known::first;
use super::padding;
use crate::client::Caller;
use crate::input::labelled::{Asked, Case};
use anyhow::Result;
use hunch_core::json::Value;
use serde::Serialize;

pub const MIN_TOKENS: usize = 512;
/// The first two states, which are taken to be read whole.
const FIRST_BYTES: [usize; 2] = [100, 700];
/// The bytes of a token, for a server that gives no count. English prose has about as many.
const ASSUMED_BYTES_A_TOKEN: f64 = 4.0;
/// The padding is uniform, so a count that gains less than this share of its due has lost text.
const MIN_GROWTH: f64 = 0.8;
/// The share of a known limit that is filled. The rest is for the error of the estimate.
const USABLE: f64 = 0.97;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    /// The count grew with every state.
    Grows,
    /// The state grew until the server refused one with a 400, 413 or 422.
    Refuses,
    /// The server answered, and its count fell behind the state.
    Truncates,
    /// The server answers without a count.
    Uncounted,
    /// A request failed in a way that is no refusal of its length.
    Fails,
}

#[derive(Serialize)]
pub struct Rung {
    pub state_bytes: usize,
    /// What the count should be, by the first two steps.
    pub expected_tokens: usize,
    pub status: Option<u16>,
    pub answered: bool,
    pub input_tokens: Option<usize>,
}

#[derive(Serialize)]
pub struct Ladder {
    pub verdict: Growth,
    pub steps: Vec<Rung>,
    #[serde(skip)]
    pub scale: Scale,
    #[serde(skip)]
    pub is_counted: bool,
}

/// A prompt's tokens by its padding's bytes.
#[derive(Clone, Copy)]
pub struct Scale {
    fixed_tokens: f64,
    bytes_a_token: f64,
}

impl Scale {
    const ASSUMED: Scale = Scale { fixed_tokens: 0.0, bytes_a_token: ASSUMED_BYTES_A_TOKEN };

    fn between(short: &Rung, long: &Rung) -> Option<Scale> {
        let gained = long.input_tokens?.checked_sub(short.input_tokens?).filter(|&gained| gained > 0)?;
        let bytes_a_token = (long.state_bytes - short.state_bytes) as f64 / gained as f64;
        let fixed_tokens = short.input_tokens? as f64 - short.state_bytes as f64 / bytes_a_token;
        Some(Scale { fixed_tokens, bytes_a_token })
    }

    pub fn tokens(self, bytes: usize) -> usize {
        (self.fixed_tokens + bytes as f64 / self.bytes_a_token).round() as usize
    }

    /// The padding that takes a prompt of `from` tokens to `to`.
    pub fn bytes(self, from: usize, to: usize) -> usize {
        (to.saturating_sub(from) as f64 * self.bytes_a_token) as usize
    }
}

impl Ladder {
    pub fn longest_answered(&self) -> Option<&Rung> {
        self.steps.iter().rfind(|step| step.answered)
    }
}

/// Doubles the state up to `max_tokens`, and stops at the first step that is not answered in full.
pub fn run(caller: &Caller, max_tokens: usize) -> Result<Ladder> {
    let mut steps = FIRST_BYTES.iter().map(|&bytes| step(caller, bytes, Scale::ASSUMED)).collect::<Result<Vec<_>>>()?;
    let measured = Scale::between(&steps[0], &steps[1]);
    let mut scale = measured.unwrap_or(Scale::ASSUMED);
    for step in steps.iter_mut() {
        step.expected_tokens = scale.tokens(step.state_bytes);
    }

    let mut sizes: Vec<usize> = (0..).map(|power| MIN_TOKENS << power).take_while(|&n| n < max_tokens).collect();
    sizes.push(max_tokens);
    sizes.extend(caller.max_tokens().map(|limit| (limit as f64 * USABLE) as usize).filter(|&n| n < max_tokens));
    sizes.sort_unstable();
    let mut is_cut = false;
    for tokens in sizes {
        let last = steps.last().expect("there are two steps");
        if !last.answered || is_cut {
            break;
        }
        let bytes = scale.bytes(scale.tokens(0), tokens);
        // A shorter stride would drown in the rounding to whole lines.
        if bytes < last.state_bytes + FIRST_BYTES[1] {
            continue;
        }
        let next = step(caller, bytes, scale)?;
        if let (Some(_), Some(before), Some(after)) = (measured, last.input_tokens, next.input_tokens) {
            let due = (next.state_bytes - last.state_bytes) as f64 / scale.bytes_a_token;
            is_cut = (after as f64 - before as f64) < MIN_GROWTH * due;
            // A longer span gives a finer scale.
            scale = Scale::between(&steps[0], &next).filter(|_| !is_cut).unwrap_or(scale);
        }
        steps.push(next);
    }

    let last = steps.last().expect("there are two steps");
    // A count that never moves, such as a constant 0, is no count.
    let is_counted = measured.is_some() && steps.iter().all(|step| !step.answered || step.input_tokens.is_some());
    let verdict = match last.status {
        _ if is_cut => Growth::Truncates,
        _ if last.answered && is_counted => Growth::Grows,
        _ if last.answered => Growth::Uncounted,
        Some(400 | 413 | 422) if steps[0].answered => Growth::Refuses,
        _ => Growth::Fails,
    };
    Ok(Ladder { verdict, steps, scale, is_counted })
}

fn step(caller: &Caller, bytes: usize, scale: Scale) -> Result<Rung> {
    let state = padding::lines(bytes).concat();
    let state_bytes = state.len();
    let question = Value::object([("type", "noul".into()), ("instructions", "Is it raining?".into())]);
    let body = Value::object([("state", Value::String(state)), ("questions", Value::object([("rain", question)]))]);
    let labels = vec!["no".into(), "yes".into()];
    let questions = vec![Asked { name: "rain".into(), kind: "noul".into(), labels, expected: None }];
    let case = Case { id: "padding".into(), set: String::new(), family: None, group: None, body, questions };
    // A server that drops the connection on a long state has failed the probe, not the run.
    let reply = caller.send(&case)?;
    Ok(Rung {
        state_bytes,
        expected_tokens: scale.tokens(state_bytes),
        status: reply.status,
        answered: first(&reply).is_some(),
        input_tokens: reply.input_tokens,
    })
}
