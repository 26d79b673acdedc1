//! Sends the cases one at a time, in order, and keeps a row for each question.

use super::report::warn;
use super::session::{Answered, Session};
use crate::input::labelled::Case;
use crate::receipt::Row;
use anyhow::{Result, anyhow};
use hunch_checkpoint::sha256;
use hunch_core::json::Value;
use std::time::{Duration, Instant};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// The receipt has the cause of every refusal.
const MAX_WARNINGS: usize = 20;
const DIGEST_DIGITS: usize = 32;

/// What came of each case that was sent, and why the run stopped if it did not reach the end.
pub fn run(session: &Session, cases: &[Case]) -> (Vec<Answered>, Result<()>) {
    let (mut all, mut warnings, mut reported) = (Vec::new(), 0, Instant::now());
    for (case, number) in cases.iter().zip(1..) {
        let stopped = |reason: &str| Err(anyhow!("the run stopped at item {number} of {}: {reason}", cases.len()));
        let answered = match session.send(case) {
            Ok(answered) => answered,
            Err(error) => return (all, stopped(&error.to_string())),
        };
        if let Some(refusal) = answered.refusals.iter().flatten().next() {
            warnings += 1;
            if warnings <= MAX_WARNINGS || answered.stop.is_some() {
                warn(format_args!("warning: item {:?} failed: {}", case.id, refusal.detail));
            } else if warnings == MAX_WARNINGS + 1 {
                warn(format_args!("warning: more items fail; the receipt names each."));
            }
        }
        let stop = answered.stop;
        all.push(answered);
        if let Some(reason) = stop {
            return (all, stopped(reason));
        }
        if reported.elapsed() >= PROGRESS_EVERY {
            warn(format_args!("{number} of {} items", cases.len()));
            reported = Instant::now();
        }
    }
    (all, Ok(()))
}

pub fn rows(cases: &[Case], answered: &[Answered]) -> Vec<Row> {
    let mut rows = Vec::new();
    for (case, answered) in cases.iter().zip(answered) {
        let outcomes = answered.answers.iter().zip(&answered.refusals);
        for ((asked, digest), (answer, refusal)) in case.questions.iter().zip(digests(case)).zip(outcomes) {
            rows.push(Row {
                id: case.id.clone(),
                question: Some(asked.name.clone()),
                set: Some(case.set.clone()),
                family: case.family.clone(),
                group: case.group.clone(),
                kind: asked.kind.clone(),
                digest: Some(digest),
                status: refusal.as_ref().map_or(Some(200), |refusal| refusal.status),
                cause: refusal.as_ref().map(|refusal| refusal.cause.clone()),
                input_tokens: answered.input_tokens,
                latency_ms: answered.latency_ms,
                pass_ms: answered.pass_ms,
                answer: answer.clone(),
                expected: asked.expected,
            });
        }
    }
    rows
}

/// For each question, what tells whether two receipts asked the same thing under the same id.
fn digests(case: &Case) -> impl Iterator<Item = String> {
    let field = |of: Option<&Value>, name| of.and_then(|of| of.get(name)).unwrap_or(&Value::Null).to_string();
    let state = sha256::of_bytes(field(Some(&case.body), "state").as_bytes());
    case.questions.iter().map(move |asked| {
        let question = case.body.get("questions").and_then(|questions| questions.get(&asked.name));
        let question = ["type", "instructions", "criteria"].map(|name| field(question, name)).join("\n");
        let labels = Value::Array(asked.labels.iter().map(|label| label.as_str().into()).collect());
        sha256::of_bytes(format!("{state}\n{question}\n{labels}").as_bytes())[..DIGEST_DIGITS].into()
    })
}
