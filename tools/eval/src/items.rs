//! Sends the cases in order, and keeps a row for each question.

use crate::client::{Answered, Caller};
use crate::input::labelled::Case;
use crate::option_names::{Namer, OptionNames};
use crate::receipt::{Context, Row};
use anyhow::{Error, Result, anyhow, bail};
use hunch_checkpoint::sha256;
use hunch_core::json::Value;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// The receipt has the cause of every refusal.
const MAX_WARNINGS: usize = 20;
const DIGEST_DIGITS: usize = 32;

/// Is told what came of each case, with the case's place, as soon as that is known.
type Keep<'a> = &'a mut (dyn FnMut(usize, &Answered) -> Result<()> + Send);

/// What the senders share.
struct Progress<'a> {
    cases: &'a [Case],
    answered: Vec<Option<Answered>>,
    keep: Keep<'a>,
    /// The place from which to look for a case to send.
    next: usize,
    warnings: usize,
    reported: Instant,
    stop: Option<Error>,
}

impl Progress<'_> {
    /// The place of the next case to send, unless there is none or the run has stopped.
    fn take(&mut self) -> Option<usize> {
        let at = (self.next..self.cases.len()).find(|&at| self.answered[at].is_none());
        self.next = at.map_or(self.cases.len(), |at| at + 1);
        at.filter(|_| self.stop.is_none())
    }

    /// An error means that the run must stop.
    fn record(&mut self, at: usize, answered: Answered) -> Result<()> {
        if let Some(refusal) = answered.refusals.iter().flatten().next() {
            self.warnings += 1;
            if self.warnings <= MAX_WARNINGS || answered.stop.is_some() {
                log::warn!("item {:?} failed: {}", self.cases[at].id, refusal.detail);
            } else if self.warnings == MAX_WARNINGS + 1 {
                log::warn!("more items fail; the receipt names each.");
            }
        }
        if self.reported.elapsed() >= PROGRESS_EVERY {
            log::info!("{} of {} items", at + 1, self.cases.len());
            self.reported = Instant::now();
        }
        let answered = self.answered[at].insert(answered);
        (self.keep)(at, answered)?;
        match answered.stop {
            Some(reason) => bail!(reason),
            None => Ok(()),
        }
    }
}

/// Sends the cases one at a time. Returns what came of each that was sent, and why the run stopped if it did not reach
/// the end.
pub fn send(caller: &Caller, cases: &[Case]) -> (Vec<Answered>, Result<()>) {
    send_rest(caller, cases, vec![None; cases.len()], 1, &mut |_, _| Ok(()))
}

/// As [`send`], for the cases that are not yet `answered`, with up to `concurrency` in flight.
pub fn send_rest<'a>(
    caller: &Caller,
    cases: &'a [Case],
    answered: Vec<Option<Answered>>,
    concurrency: usize,
    keep: Keep<'a>,
) -> (Vec<Answered>, Result<()>) {
    let shared =
        Mutex::new(Progress { cases, answered, keep, next: 0, warnings: 0, reported: Instant::now(), stop: None });
    let progress = || shared.lock().expect("no sender panics");
    let send_each = || {
        loop {
            let Some(at) = progress().take() else { return };
            if let Err(reason) = caller.send(&cases[at]).and_then(|answered| progress().record(at, answered)) {
                let stop = anyhow!("the run stopped at item {} of {}: {reason:#}", at + 1, cases.len());
                progress().stop.get_or_insert(stop);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..concurrency {
            scope.spawn(send_each);
        }
        send_each();
    });
    let Progress { answered, stop, .. } = shared.into_inner().expect("no sender panics");
    (answered.into_iter().map_while(|answered| answered).collect(), stop.map_or(Ok(()), Err))
}

pub fn rows(cases: &[Case], answered: &[Answered], option_names: OptionNames) -> Vec<Row> {
    let namer = Namer::new(cases, option_names);
    let mut rows = Vec::new();
    for (case, answered) in cases.iter().zip(answered) {
        let context = context(&case.body);
        let outcomes = answered.answers.iter().zip(&answered.refusals);
        for ((asked, digest), (answer, refusal)) in case.questions.iter().zip(digests(case)).zip(outcomes) {
            rows.push(Row {
                id: case.id.clone(),
                question: asked.name.clone(),
                set: case.set.clone(),
                family: case.family.clone(),
                group: case.group.clone(),
                kind: asked.kind.clone(),
                digest,
                context: Some(context.clone()),
                options: namer.names(case, asked),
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

/// A digest of each question, which tells whether two receipts asked the same thing under the same id.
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

fn context(body: &Value) -> Context {
    let digest = |name: &str| {
        let value = body.get(name).filter(|value| !value.is_falsy())?;
        Some(sha256::of_bytes(format!("{name}\n{value}").as_bytes())[..DIGEST_DIGITS].into())
    };
    Context { knowledge: digest("knowledge").or(digest("knowledge_name")), attention_mode: digest("attention_mode") }
}
