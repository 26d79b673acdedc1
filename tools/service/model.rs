//! The model's thread: hands work to the scheduler, and turns what that ends into replies.

use super::prepare::{Document, Work};
use crate::engine::Engine;
use hunch_core::answer::Usage;
use hunch_core::family::Prompt;
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_core::schedule::{Outcome, PackUse, PoolStats, Scheduler};
use hunch_server::{Metric, Model, Reply};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

enum Waiting {
    Answer(Box<Request>, Prompt),
    Registration(Document),
}

pub struct Scheduled<'a> {
    engine: &'a Engine,
    scheduler: Scheduler,
    waiting: HashMap<u64, Waiting>,
    /// What needed no pass.
    ready: Vec<(u64, Value)>,
    started: Instant,
    /// The passes so far and the pool, as of the latest step.
    published: Arc<Mutex<(u64, PoolStats)>>,
}

fn pack_name(pack: Option<PackUse>) -> &'static str {
    match pack {
        Some(PackUse::Built) => "built",
        Some(PackUse::Held) => "held",
        Some(PackUse::Off) | None => "off",
    }
}

fn describe(Document { name, chars, pack_tokens }: Document, pack: Option<PackUse>) -> Value {
    let (name, pack) = (name.as_str().into(), pack_name(pack).into());
    Value::object([("name", name), ("chars", chars.into()), ("pack_tokens", pack_tokens.into()), ("pack", pack)])
}

impl<'a> Scheduled<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let scheduler = Scheduler::new(engine.device().room());
        let published = Arc::new(Mutex::new((0, scheduler.pool_stats())));
        Self { engine, scheduler, waiting: HashMap::new(), ready: Vec::new(), started: Instant::now(), published }
    }

    pub fn metrics(&self) -> impl Fn() -> Vec<Metric> + use<> {
        let published = self.published.clone();
        let planned = self.engine.info().device.memory.as_ref().map_or(0, |memory| memory.total_bytes);
        move || {
            let (passes, pool) = *published.lock().unwrap_or_else(PoisonError::into_inner);
            let figures = [
                ("hunch_passes_total", "Forward passes started.", passes),
                ("hunch_pack_builds_total", "Knowledge packs encoded.", pool.builds),
                ("hunch_pack_evictions_total", "Packs dropped to make room.", pool.evictions),
                ("hunch_packs_held", "Packs in the pool.", pool.held as u64),
                ("hunch_pack_bytes", "What they take.", pool.held_bytes as u64),
                ("hunch_pack_capacity_bytes", "The size of the pool.", pool.capacity_bytes as u64),
                ("hunch_gpu_memory_bytes", "GPU memory planned at start, context included; 0 on a CPU.", planned),
            ];
            let metric = |(name, help, value): (&'static str, _, u64)| Metric {
                name,
                help,
                is_counter: name.ends_with("_total"),
                value: value as f64,
            };
            figures.map(metric).into()
        }
    }

    fn publish(&self) {
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) =
            (self.scheduler.passes(), self.scheduler.pool_stats());
    }

    fn reply(&self, waiting: Waiting, Outcome { logits, rows, merged, pack, took }: Outcome) -> Result<Reply, Refusal> {
        let (body, input_tokens, has_knowledge) = match waiting {
            Waiting::Registration(document) => (describe(document, pack).to_string().into(), 0, true),
            Waiting::Answer(request, prompt) => {
                let tokens_if = |that| if pack == Some(that) { prompt.pack_tokens } else { 0 };
                let (cached_tokens, cache_write_tokens) = (tokens_if(PackUse::Held), tokens_if(PackUse::Built));
                let usage = Usage { input_tokens: prompt.input_tokens, cached_tokens, cache_write_tokens };
                (self.engine.body(&request, &prompt, &logits, usage)?, prompt.input_tokens, request.knowledge.is_some())
            }
        };
        Ok(Reply { body, rows, input_tokens, backend: took, merged, pack: has_knowledge.then(|| pack_name(pack)) })
    }
}

impl Model for Scheduled<'_> {
    type Work = Work;

    fn submit(&mut self, id: u64, work: Work) {
        let (job, waiting) = match work {
            Work::Ask(request, mut prompt) => (prompt.take_job(), Waiting::Answer(request, prompt)),
            Work::Register(document, job) => (job, Waiting::Registration(document)),
            Work::List(documents) => {
                let described = documents.into_iter().map(|(document, job)| {
                    describe(
                        document,
                        job.pack.filter(|(tokens, _)| self.scheduler.holds(tokens)).map(|_| PackUse::Held),
                    )
                });
                return self.ready.push((id, Value::object([("knowledge", Value::Array(described.collect()))])));
            }
            Work::Done(body) => return self.ready.push((id, body)),
        };
        self.waiting.insert(id, waiting);
        self.scheduler.submit(id, job);
    }

    fn abandon(&mut self, id: u64) {
        self.ready.retain(|(ready, _)| *ready != id);
        self.waiting.remove(&id);
        self.scheduler.abandon(id);
        self.publish();
    }

    fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.scheduler.is_idle()
    }

    fn step(&mut self, finished: &mut Vec<(u64, Result<Reply, Refusal>)>) -> Result<(), String> {
        if !self.ready.is_empty() {
            let reply = |body: Value| Reply { body: body.to_string().into(), ..Reply::default() };
            finished.extend(self.ready.drain(..).map(|(id, body)| (id, Ok(reply(body)))));
            return Ok(());
        }
        let ended =
            self.scheduler.step(&mut **self.engine.device(), &|| self.started.elapsed()).map_err(|error| error.0)?;
        self.publish();
        for (id, outcome) in ended {
            let waiting =
                self.waiting.remove(&id).expect("the scheduler ends only what was submitted and is still wanted");
            finished.push((id, outcome.map_err(Refusal::from).and_then(|outcome| self.reply(waiting, outcome))));
        }
        Ok(())
    }
}
