//! Puts cases to one server, in as many requests as its cap on questions needs, and knows when to give up.

use super::answer;
use super::http::{Client, Reply};
use crate::ignored::IgnoredFields;
use crate::input::labelled::{Asked, Case};
use crate::receipt::Answer;
use crate::receipt::Server;
use anyhow::{Result, bail};
use hunch_core::json::Value;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const MAX_RETRIES: u32 = 4;
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    /// JevBench's: no retry, and only a 422 is a verdict on the item.
    Harness,
    /// A busy server is asked again, and a run of rows that are too long stops nothing.
    Patient,
}

/// Puts cases to one server.
pub struct Caller {
    pub client: Client,
    /// The name that is sent.
    pub model: String,
    max_questions: Option<usize>,
    max_tokens: Option<usize>,
    rules: Rules,
    failures_in_a_row: AtomicUsize,
    ignored: Mutex<IgnoredFields>,
}

/// What came of one case. The tokens and the times are sums over its requests.
#[derive(Clone, Debug)]
pub struct Answered {
    /// The answer to each question, if it got a valid one.
    pub answers: Vec<Option<Answer>>,
    /// The cause, for each question that has no answer.
    pub refusals: Vec<Option<NoAnswer>>,
    pub input_tokens: Option<usize>,
    /// The first that is not 200, if there is one. `None` if no response came.
    pub status: Option<u16>,
    pub latency_ms: f64,
    pub pass_ms: Option<f64>,
    /// The name that the response gave.
    pub model: Option<String>,
    /// Why no further case should be sent.
    pub stop: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct NoAnswer {
    pub status: Option<u16>,
    /// A few words that quote nothing, for the receipt.
    pub cause: String,
    /// The cause in the server's own words, which may quote the request.
    pub detail: String,
}

/// The case's body as it goes on the wire.
pub fn request(case: &Case, model: &str) -> Value {
    let Value::Object(mut fields) = case.body.clone() else { return case.body.clone() };
    fields.retain(|(key, _)| key != "model");
    let at = fields.iter().position(|(key, _)| key == "questions").unwrap_or(fields.len());
    fields.insert(at, ("model".into(), model.into()));
    Value::Object(fields)
}

fn keep_only(request: &mut Value, part: &[Asked]) {
    let Value::Object(fields) = request else { return };
    if let Some((_, Value::Object(questions))) = fields.iter_mut().find(|(key, _)| key == "questions") {
        questions.retain(|(name, _)| part.iter().any(|asked| asked.name == *name));
    }
}

impl Caller {
    pub fn new(client: Client, server: &Server, max_questions: Option<usize>, rules: Rules) -> Caller {
        let model = server.model_name.clone();
        let max_tokens = server.per_question_context;
        Caller {
            client,
            model,
            max_questions,
            max_tokens,
            rules,
            failures_in_a_row: AtomicUsize::new(0),
            ignored: Mutex::default(),
        }
    }

    /// The most tokens of a state and one question, if the server tells.
    pub fn max_tokens(&self) -> Option<usize> {
        self.max_tokens
    }

    pub fn max_questions(&self) -> Option<usize> {
        self.max_questions
    }

    /// A refusal is an outcome. An error means that the run must stop.
    pub fn ask(&self, case: &Case) -> Result<Answered> {
        match self.send(case)? {
            Answered { stop: Some(reason), .. } => bail!(reason),
            answered => Ok(answered),
        }
    }

    /// Fails only if the run was interrupted. Whether to go on is left to the caller.
    pub fn send(&self, case: &Case) -> Result<Answered> {
        let mut all = Answered {
            answers: Vec::new(),
            refusals: Vec::new(),
            input_tokens: Some(0),
            status: Some(200),
            latency_ms: 0.0,
            pass_ms: Some(0.0),
            model: None,
            stop: None,
        };
        for part in case.questions.chunks(self.max_questions.unwrap_or(usize::MAX)) {
            let mut request = request(case, &self.model);
            if part.len() < case.questions.len() {
                keep_only(&mut request, part);
            }
            let (reply, latency_ms) = self.call(&request)?;
            let status = reply.as_ref().ok().map(|reply| reply.status);
            let answered = reply.as_ref().ok().filter(|reply| reply.status == 200);
            for asked in part {
                let outcome = self.outcome(asked, &reply);
                all.refusals.push(outcome.as_ref().err().cloned());
                all.answers.push(outcome.ok());
            }
            let tokens = all.input_tokens.zip(answered.and_then(Reply::input_tokens));
            all.input_tokens = tokens.and_then(|(sum, more)| sum.checked_add(more));
            all.pass_ms = all.pass_ms.zip(answered.and_then(|reply| reply.pass_ms)).map(|(sum, more)| sum + more);
            all.latency_ms += latency_ms;
            all.model = answered.and_then(|reply| reply.body["model"].as_str()).map(|name| self.client.shown(name));
            if all.status == Some(200) {
                all.status = status;
            }
            all.stop = reason_to_stop(self.rules, &self.failures_in_a_row, status);
            if all.stop.is_some() {
                break;
            }
        }
        let unsent = NoAnswer { status: None, cause: "not sent".into(), detail: "not sent".into() };
        all.answers.resize(case.questions.len(), None);
        all.refusals.resize(case.questions.len(), Some(unsent));
        Ok(all)
    }

    /// Sends a request, again if the server is busy and the rules allow. Returns the last attempt and its time.
    pub fn call(&self, request: &Value) -> Result<(Result<Reply>, f64)> {
        let mut retries = 0;
        loop {
            let (reply, latency_ms) = self.client.ask(request);
            if reply.is_err() {
                self.client.ensure_uninterrupted()?;
            }
            let answered = reply.iter().filter(|reply| reply.status == 200);
            let ignored = answered.flat_map(|reply| &reply.ignored_fields).map(String::as_str);
            if let Some(warning) = self.ignored.lock().expect("no caller panics").warning(ignored) {
                log::warn!("{warning}");
            }
            let busy = reply.as_ref().ok().filter(|reply| matches!(reply.status, 429 | 503 | 529));
            let Some(busy) = busy.filter(|_| self.rules == Rules::Patient && retries < MAX_RETRIES) else {
                return Ok((reply, latency_ms));
            };
            let wait = busy.retry_after.unwrap_or(Duration::from_secs(1 << retries)).min(MAX_WAIT);
            log::info!("the server is busy (status {}); asking again in {} s", busy.status, wait.as_secs());
            let started = Instant::now();
            while started.elapsed() < wait {
                self.client.ensure_uninterrupted()?;
                std::thread::sleep(Duration::from_millis(50));
            }
            retries += 1;
        }
    }

    fn outcome(&self, asked: &Asked, reply: &Result<Reply>) -> Result<Answer, NoAnswer> {
        let (cause, detail) = match reply {
            Ok(reply) if reply.status == 200 => match answer::read(asked, &reply.body) {
                Ok(answer) => return Ok(answer),
                Err(cause) => (cause.into(), cause.into()),
            },
            Ok(reply) => (reply.cause(), reply.complaint()),
            Err(error) => {
                let is_late = matches!(error.downcast_ref(), Some(ureq::Error::Timeout(_)));
                (if is_late { "timed out" } else { "no response" }.into(), self.client.shown(&format!("{error:#}")))
            }
        };
        Err(NoAnswer { status: reply.as_ref().ok().map(|reply| reply.status), cause, detail })
    }
}

fn reason_to_stop(rules: Rules, failures: &AtomicUsize, status: Option<u16>) -> Option<&'static str> {
    match status {
        Some(401 | 403) => return Some("the server turns this client away. Check --api-key."),
        Some(429) => return Some("the server turns this client away for asking too often"),
        Some(200 | 422) => {}
        Some(400 | 413) if rules == Rules::Patient => {}
        _ => return (failures.fetch_add(1, Relaxed) + 1 >= 3).then_some("three requests in a row failed"),
    }
    failures.store(0, Relaxed);
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops_at(rules: Rules, statuses: &[Option<u16>]) -> Option<usize> {
        let failures = AtomicUsize::new(0);
        statuses.iter().position(|&status| reason_to_stop(rules, &failures, status).is_some())
    }

    #[test]
    fn three_failures_stop_a_run_but_a_422_starts_the_count_again() {
        assert_eq!(stops_at(Rules::Harness, &[Some(200), Some(400), None, Some(500), Some(200)]), Some(3));
        assert_eq!(stops_at(Rules::Harness, &[None, None, Some(422), None, None, Some(200), None]), None);
        assert_eq!(stops_at(Rules::Harness, &[Some(200), Some(429)]), Some(1));
        assert_eq!(stops_at(Rules::Patient, &[Some(400), Some(413), Some(400), None, Some(404), Some(500)]), Some(5));
    }

    #[test]
    fn the_model_stands_before_the_questions_and_the_rest_keeps_its_order() {
        let body = hunch_core::json::parse(br#"{"model": "old", "state": {"z": 1, "a": 2}, "questions": {}, "x": 1}"#);
        let id = String::new();
        let set = String::new();
        let case = Case { id, set, family: None, group: None, body: body.unwrap(), questions: Vec::new() };
        assert_eq!(
            request(&case, "m").to_string(),
            r#"{"state": {"z": 1, "a": 2}, "model": "m", "questions": {}, "x": 1}"#
        );
    }
}
