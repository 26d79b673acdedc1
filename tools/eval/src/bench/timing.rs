//! The one loop that times a request again and again.

use crate::client::Timed;
use crate::statistics::median;
use std::time::{Duration, Instant};

/// How many times a request is sent.
pub struct Repetition {
    pub min: usize,
    pub max: usize,
    /// The time after which no more are sent, once `min` have been.
    pub budget: Duration,
}

impl Repetition {
    /// Calls `send` with 0, 1 and so on. Returns its results, and the error that ended them if one did.
    pub fn run<T, E>(&self, mut send: impl FnMut(usize) -> Result<T, E>) -> (Vec<T>, Result<(), E>) {
        let started = Instant::now();
        let mut results = Vec::new();
        while results.len() < self.min || (results.len() < self.max && started.elapsed() < self.budget) {
            match send(results.len()) {
                Ok(result) => results.push(result),
                Err(error) => return (results, Err(error)),
            }
        }
        (results, Ok(()))
    }
}

/// The median of some figure of `requests`, of which there is at least one.
pub fn median_ms<'a>(requests: impl IntoIterator<Item = &'a Timed>, figure: impl Fn(&Timed) -> f64) -> f64 {
    let figures: Vec<f64> = requests.into_iter().map(figure).collect();
    to_microseconds(median(&figures).expect("a request was timed"))
}

/// A time in milliseconds, rounded to the microsecond.
pub fn to_microseconds(time_ms: f64) -> f64 {
    (time_ms * 1e3).round() / 1e3
}

#[test]
fn a_request_is_sent_until_the_budget_the_most_or_an_error() {
    let sent = |budget, failing| {
        Repetition { min: 2, max: 4, budget }.run(|turn| if turn == failing { Err(turn) } else { Ok(turn) })
    };
    assert_eq!(sent(Duration::ZERO, 9), (vec![0, 1], Ok(())));
    assert_eq!(sent(Duration::MAX, 9), (vec![0, 1, 2, 3], Ok(())));
    assert_eq!(sent(Duration::MAX, 1), (vec![0], Err(1)));
}
