//! Who answers the rows: an engine in this process, or a server.

use super::answers::{Answers, Outcome};
use super::flow::Flow;
use super::remote::Remote;
use super::source::{Place, Source};
use anyhow::Result;
use hunch_core::request::Request;
use hunch_eval::receipt::{Server, Weights};
use hunch_runtime::Engine;
use indicatif::ProgressBar;
use serde_json::{Map, Value};
use std::sync::Arc;

/// A request whose answer tells apart weights that have no hashes, and kernels that round differently.
const TRIAL: &str =
    r#"{"state": "Rain.", "questions": {"q": {"type": "choice", "criteria": {"wet": null, "dry": null}}}}"#;

pub enum Answerer {
    Engine(Arc<Engine>),
    Server(Box<Remote>),
}

/// The outcomes of a source's rows, in order.
pub trait Outcomes {
    /// An error in reading or answering comes after the outcomes of all the rows before it.
    fn next(&mut self) -> Result<Option<(Place, Outcome)>>;

    /// How many passes the rows have taken, where that is known.
    fn passes(&self) -> Option<u64> {
        None
    }

    /// How many of the rows' tokens were held from earlier ones, as far as that is known.
    fn cached_tokens(&self) -> usize {
        0
    }
}

struct Computed<'a> {
    engine: &'a Engine,
    flow: Flow<'a>,
    cached_tokens: usize,
}

impl Outcomes for Computed<'_> {
    fn next(&mut self) -> Result<Option<(Place, Outcome)>> {
        let Some((place, response)) = self.flow.next()? else { return Ok(None) };
        self.cached_tokens += response.as_ref().map_or(0, |response| response.usage.cached_tokens);
        Ok(Some((place, response.map(|response| Answers::of(&response, self.engine.info().signature())))))
    }

    fn passes(&self) -> Option<u64> {
        Some(self.flow.passes())
    }

    fn cached_tokens(&self) -> usize {
        self.cached_tokens
    }
}

impl Answerer {
    pub(super) fn weights(&self) -> Weights {
        match self {
            Answerer::Engine(engine) => Weights::of(engine.info().synthetic, engine.info().demo),
            Answerer::Server(remote) => Weights::of(remote.server.synthetic, remote.server.demo),
        }
    }

    /// All that shapes an answer. An engine and a server of the same model give the same, so either continues a file.
    pub(super) fn settings(&self) -> Result<Map<String, Value>> {
        let (mut settings, trial) = match self {
            Answerer::Engine(engine) => {
                let info = serde_json::to_value(engine.info())?;
                let per_question_context = Some(engine.prompter().limits().per_question_context);
                let prepared = engine.prompter().prepare(Request::parse(TRIAL.as_bytes(), "")?);
                let response = prepared.ok().and_then(|prepared| engine.session().answer(prepared).ok());
                let trial = response.map(|response| Answers::of(&response, engine.info().signature()));
                (Server { info, per_question_context, ..Server::default() }.settings(), trial)
            }
            Answerer::Server(remote) if remote.server.is_hunch => {
                (remote.server.settings(), remote.ask(hunch_core::json::parse(TRIAL.as_bytes())?)?.ok())
            }
            // Another engine need not give the same bits twice, so only its address and its model's name tell it.
            Answerer::Server(remote) => {
                let mut settings = remote.server.settings();
                settings.insert("url".into(), remote.server.info["url"].clone());
                (settings, None)
            }
        };
        let trial = trial.and_then(|trial| {
            let body = hunch_core::json::Value::Object(trial.fields);
            serde_json::from_str::<Value>(&body.to_string()).ok()?.pointer("/answers/q/probabilities").cloned()
        });
        settings.insert("trial_answer".into(), trial.unwrap_or_default());
        Ok(settings)
    }

    /// Warnings are written above `bar`.
    pub(super) fn start(&self, source: Source, bar: ProgressBar) -> Box<dyn Outcomes + '_> {
        match self {
            Answerer::Engine(engine) => {
                Box::new(Computed { engine, flow: Flow::start(engine, source, bar), cached_tokens: 0 })
            }
            Answerer::Server(remote) => Box::new(remote.start(source)),
        }
    }
}
