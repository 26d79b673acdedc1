//! An engine as the server's model: requests run one at a time, in the order they were prepared.

use crate::engine::{Engine, EngineArgs, Info};
use anyhow::{Context, Result};
use hunch_core::family::Prompt;
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_server::{Call, Description, Model, Reply, Server};
use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ServiceArgs {
    /// Another name that requests may call the model. Repeat it, or use commas, for several
    #[arg(long, env = "HUNCH_ALIAS", value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    alias: Vec<String>,
}

/// Starts the engine and answers on this thread, until a drain or a fault.
pub fn run(server: Server, engine: &EngineArgs, args: &ServiceArgs, on_ready: impl FnOnce(&Engine)) -> Result<()> {
    let engine = Engine::start(engine)?;
    let info = engine.info();
    let description = Description {
        name: info.model.clone(),
        aliases: args.alias.clone(),
        summary: info.caveat().or(engine.description()).unwrap_or("a decision model").into(),
        // No checkpoint records when it was released.
        release_date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[..10].into(),
        per_question_context: engine.limits().per_question_context,
        per_request_context: engine.limits().per_request_context,
        info: serde_json::to_vec(&Versioned { version: env!("CARGO_PKG_VERSION"), info })?,
        metrics: Box::new(Vec::new),
    };
    let names = [std::slice::from_ref(&info.model), &args.alias].concat();
    let prepare = |call: Call| {
        let request = match call {
            Call::SystemOne(body) => Request::system_one(body, &names)?,
            Call::Decisions(body) => Request::decisions(body, &names)?,
            _ => return Err(Refusal { status: 404, detail: "Not Found".into() }),
        };
        let prompt = engine.prepare(&request)?;
        Ok((request, prompt))
    };
    let model = OneAtATime { engine: &engine, waiting: VecDeque::new() };
    server.serve(description, || on_ready(&engine), prepare, model).context("the server stopped")
}

#[derive(serde::Serialize)]
struct Versioned<'a> {
    version: &'static str,
    #[serde(flatten)]
    info: &'a Info,
}

struct OneAtATime<'a> {
    engine: &'a Engine,
    waiting: VecDeque<(u64, (Request, Prompt))>,
}

impl Model for OneAtATime<'_> {
    type Work = (Request, Prompt);

    fn submit(&mut self, id: u64, work: Self::Work) {
        self.waiting.push_back((id, work));
    }

    fn abandon(&mut self, id: u64) {
        self.waiting.retain(|(waiting, _)| *waiting != id);
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    fn step(&mut self, finished: &mut Vec<(u64, Result<Reply, Refusal>)>) -> Result<(), String> {
        if let Some((id, (request, prompt))) = self.waiting.pop_front() {
            let (started, rows) = (Instant::now(), prompt.input_tokens);
            let reply = |body| Reply {
                body,
                rows,
                input_tokens: rows,
                backend: started.elapsed(),
                merged: rows.min(1),
                pack: None,
            };
            finished.push((id, self.engine.answer(&request, &prompt).map(reply)));
        }
        Ok(())
    }
}
