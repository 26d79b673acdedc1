//! Sends the items one at a time, in order, and keeps a row for each.

use super::client::{Client, Reply};
use super::items::Item;
use super::metrics::Answer;
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::time::{Duration, Instant};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// What a receipt says of one item. It holds none of the item's text: labels are given by their index.
#[derive(Debug, Serialize)]
pub struct Row {
    pub id: String,
    pub family: Option<String>,
    pub group: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    /// `None` if no response came.
    pub status: Option<u16>,
    pub input_tokens: Option<usize>,
    pub latency_ms: f64,
    pub pass_ms: Option<f64>,
    pub answer: Option<Answer>,
    pub expected: Option<usize>,
}

/// The rows, and why the run stopped if it did not reach the end.
pub fn run(client: &Client, model: &str, items: &[Item]) -> (Vec<Row>, Result<()>) {
    let (mut rows, mut streak, mut reported) = (Vec::new(), Streak::default(), Instant::now());
    for item in items {
        let (reply, latency_ms) = client.ask(&item.request(model));
        let answered = reply.as_ref().ok().filter(|reply| reply.status == 200);
        let row = Row {
            id: item.id.clone(),
            family: item.family.clone(),
            group: item.group.clone(),
            kind: item.kind().into(),
            status: reply.as_ref().ok().map(|reply| reply.status),
            input_tokens: answered.and_then(Reply::input_tokens),
            latency_ms,
            pass_ms: answered.and_then(|reply| reply.pass_ms),
            answer: answered.and_then(|reply| Answer::read(item, &reply.body)),
            expected: item.expected,
        };
        if row.answer.is_none() {
            let cause = match &reply {
                Ok(reply) if reply.status == 200 => "its probabilities are no distribution over the labels".into(),
                Ok(reply) => reply.complaint(),
                Err(error) => format!("{error:#}"),
            };
            eprintln!("warning: item {:?} failed: {cause}", item.id);
        }
        let stop = streak.reason_to_stop(row.status);
        rows.push(row);
        if let Some(reason) = stop {
            let stopped = anyhow!("the run stopped at item {} of {}: {reason}", rows.len(), items.len());
            return (rows, Err(stopped));
        }
        if reported.elapsed() >= PROGRESS_EVERY {
            eprintln!("{} of {} items", rows.len(), items.len());
            reported = Instant::now();
        }
    }
    (rows, Ok(()))
}

/// The harness's rule for giving up.
#[derive(Default)]
struct Streak {
    failures: usize,
}

impl Streak {
    fn reason_to_stop(&mut self, status: Option<u16>) -> Option<&'static str> {
        match status {
            Some(401 | 403 | 429) => return Some("the server turns this client away"),
            Some(200 | 422) => self.failures = 0,
            _ => self.failures += 1,
        }
        (self.failures == 3).then_some("three requests in a row failed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops_at(statuses: &[Option<u16>]) -> Option<usize> {
        let mut streak = Streak::default();
        statuses.iter().position(|&status| streak.reason_to_stop(status).is_some())
    }

    #[test]
    fn three_failures_stop_a_run_but_a_422_starts_the_count_again() {
        assert_eq!(stops_at(&[Some(200), Some(400), None, Some(500), Some(200)]), Some(3));
        assert_eq!(stops_at(&[None, None, Some(422), None, None, Some(200), None]), None);
        assert_eq!(stops_at(&[Some(200), Some(429)]), Some(1));
    }
}
