//! The model's thread: hands work to the session, and turns what that ends into replies.

use super::prepare::{Document, Work};
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::schedule::{Cost, Forecast, Job, PackUse, PoolStats};
use hunch_runtime::Engine;
use hunch_runtime::internal::{Finished, ImageStats, Info, Session};
use hunch_server::{Metric, Model, Reply};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A document whose pack is being built.
struct Registration {
    document: Document,
    ignored_fields: Vec<String>,
}

/// What `/metrics` says of the session, as of its latest step.
#[derive(Clone, Copy, Default)]
struct Figures {
    passes: u64,
    pool: PoolStats,
    images: ImageStats,
}

/// An engine's session, as the server's model.
pub struct Served<'a> {
    info: &'a Info,
    session: MutexGuard<'a, Session>,
    registrations: HashMap<u64, Registration>,
    /// The replies to the calls that needed no pass.
    ready: Vec<(u64, Reply)>,
    published: Arc<Mutex<Figures>>,
}

fn pack_name(pack: Option<PackUse>) -> &'static str {
    match pack {
        Some(PackUse::Built) => "built",
        Some(PackUse::Held) => "held",
        Some(PackUse::Off) | None => "off",
    }
}

fn without_pass(body: Value, ignored_fields: Vec<String>) -> Reply {
    Reply { body: body.to_string().into(), ignored_fields, ..Reply::default() }
}

fn describe(Document { name, chars, pack_tokens }: Document, pack: Option<PackUse>) -> Value {
    Value::object([
        ("name", Value::String(name)),
        ("chars", chars.into()),
        ("pack_tokens", pack_tokens.into()),
        ("pack", pack_name(pack).into()),
    ])
}

impl<'a> Served<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let served = Self {
            info: engine.info(),
            session: engine.session(),
            registrations: HashMap::new(),
            ready: Vec::new(),
            published: Arc::default(),
        };
        served.publish();
        served
    }

    /// A reader of the figures that never waits for a pass.
    pub fn metrics(&self) -> impl Fn() -> Vec<Metric> + use<> {
        let published = self.published.clone();
        let planned = self.info.device.memory.as_ref().map_or(0, |memory| memory.total_bytes);
        move || {
            let Figures { passes, pool, images } = *published.lock().unwrap_or_else(PoisonError::into_inner);
            let figures = [
                ("hunch_passes_total", "Forward passes started.", passes),
                ("hunch_pack_builds_total", "Knowledge packs encoded.", pool.builds),
                ("hunch_pack_evictions_total", "Knowledge packs dropped to make room.", pool.evictions),
                ("hunch_packs_held", "Knowledge packs in the pool.", pool.held as u64),
                ("hunch_pack_bytes", "What knowledge and states take of the pool.", pool.held_bytes as u64),
                ("hunch_state_bytes", "What states take of the pool.", pool.state_bytes as u64),
                ("hunch_state_evicted_rows_total", "Rows of states dropped to make room.", pool.evicted_state_rows),
                ("hunch_pack_capacity_bytes", "The size of the pool.", pool.capacity_bytes as u64),
                ("hunch_tower_passes_total", "Passes of the vision tower started.", images.passes),
                ("hunch_images_encoded_total", "Images in those passes.", images.encoded),
                ("hunch_images_reused_total", "Images whose rows were still kept.", images.reused),
                ("hunch_image_rows_kept", "Rows of recent images that are kept.", images.recent_rows as u64),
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
        let figures = Figures {
            passes: self.session.passes(),
            pool: self.session.pool_stats(),
            images: self.session.image_stats(),
        };
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) = figures;
    }

    fn listing(&self, documents: Vec<(Document, Job)>, unusable: Vec<Value>) -> Value {
        let described = documents
            .into_iter()
            .map(|(document, job)| describe(document, self.session.holds_pack_of(&job).then_some(PackUse::Held)));
        let mut fields = vec![("knowledge".into(), Value::Array(described.collect()))];
        if !unusable.is_empty() {
            fields.push(("x_unusable".into(), Value::Array(unusable)));
        }
        Value::Object(fields)
    }

    fn reply(&self, Finished { response, cost }: Finished, registration: Option<Registration>) -> Reply {
        let Cost { rows, reused_rows, merged, pack, took, .. } = cost;
        let pass = Reply { rows, reused_rows, backend: took, merged, pack: Some(pack_name(pack)), ..Reply::default() };
        let Some(response) = response else {
            let Registration { document, ignored_fields } =
                registration.expect("only a document's job has no response");
            return Reply { body: describe(document, pack).to_string().into(), ignored_fields, ..pass };
        };
        Reply {
            body: response.body(self.info.signature()),
            input_tokens: response.usage.input_tokens,
            pack: pass.pack.filter(|_| response.request.knowledge.is_some()),
            ignored_fields: response.request.ignored_fields,
            ..pass
        }
    }
}

impl Model for Served<'_> {
    type Work = Work;

    fn held_bytes(work: &Work) -> usize {
        work.held_bytes()
    }

    fn decoding_bytes(work: &Work) -> usize {
        let Work::Ask(prepared) = work else { return 0 };
        prepared.pictures.decoding_bytes()
    }

    fn decode(work: &mut Work) -> Result<(), Refusal> {
        let Work::Ask(prepared) = work else { return Ok(()) };
        prepared.pictures.decode()
    }

    /// The library's work is exempt: its change is made by now, and can no longer be refused.
    fn forecast(&self, work: &Work) -> Option<Forecast> {
        let Work::Ask(prepared) = work else { return None };
        Some(self.session.forecast(prepared))
    }

    fn running_time(&self, id: u64) -> Option<Duration> {
        self.session.running_time(id)
    }

    fn submit(&mut self, id: u64, work: Work) {
        match work {
            Work::Ask(prepared) => self.session.submit(id, *prepared),
            Work::Register { document, job, ignored_fields } => {
                self.registrations.insert(id, Registration { document, ignored_fields });
                self.session.submit_pack(id, job);
            }
            Work::List { documents, unusable } => {
                self.ready.push((id, without_pass(self.listing(documents, unusable), Vec::new())))
            }
            Work::Done { body, ignored_fields } => self.ready.push((id, without_pass(body, ignored_fields))),
        }
    }

    fn abandon(&mut self, id: u64) {
        self.ready.retain(|(ready, _)| *ready != id);
        self.registrations.remove(&id);
        self.session.abandon(id);
        self.publish();
    }

    fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.session.is_idle()
    }

    fn step(&mut self, finished: &mut Vec<(u64, Result<Reply, Refusal>)>) -> Result<(), String> {
        if !self.ready.is_empty() {
            finished.extend(self.ready.drain(..).map(|(id, reply)| (id, Ok(reply))));
            return Ok(());
        }
        let ended = self.session.step().map_err(|fault| fault.to_string())?;
        self.publish();
        for (id, outcome) in ended {
            let registration = self.registrations.remove(&id);
            finished.push((id, outcome.map(|job| self.reply(job, registration)).map_err(Refusal::from)));
        }
        Ok(())
    }
}
