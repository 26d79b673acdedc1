//! Has a running server answer the rows, several at a time, and hands their outcomes back in order.

use super::answerer::Outcomes;
use super::answers::{Answers, Outcome};
use super::source::{Place, Source};
use anyhow::{Context, Result, anyhow, bail};
use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_eval::client::{Caller, Rules, Target};
use hunch_eval::receipt::Server;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// The rows that may wait to be written, for each in flight, so that one slow row does not leave the server idle.
const WINDOW_A_REQUEST: usize = 4;

/// A request, and where its outcome goes. An error there means that the run must stop.
type Job = (Value, SyncSender<Result<Outcome>>);

pub struct Remote {
    pub(super) server: Server,
    sender: Arc<Sender>,
    concurrency: usize,
}

struct Sender {
    caller: Caller,
    /// Whether the user's name for the model replaces a row's own.
    is_model_named: bool,
}

impl Sender {
    /// A verdict on the request is an outcome. What may be over by the next run is an error, and so gets no line.
    fn ask(&self, mut request: Value) -> Result<Outcome> {
        let needs_model = self.is_model_named || request.get("model").is_none();
        if let (true, Value::Object(fields)) = (needs_model, &mut request) {
            fields.retain(|(key, _)| key != "model");
            fields.push(("model".into(), self.caller.model.as_str().into()));
        }
        let url = self.caller.client.url();
        let (reply, _) = self.caller.call(&request)?;
        let reply = reply
            .map_err(|error| anyhow!("no response from {url}: {}", self.caller.client.shown(&format!("{error:#}"))))?;
        let mut body = json::parse(reply.body.to_string().as_bytes())?;
        match reply.status {
            200 => {
                Answers::read(&request, body).map(Ok).with_context(|| format!("{url} did not answer every question"))
            }
            status @ (400 | 413 | 422) => Ok(Err(match body.take("detail") {
                Value::Null => Refusal::usage(status, &reply.complaint()),
                detail => Refusal { status, detail },
            })),
            401 | 403 => bail!("{url} turns this client away: {}. Check --api-key", reply.complaint()),
            _ => bail!("{url} failed: {}", reply.complaint()),
        }
    }
}

impl Remote {
    pub fn new(Target { client, server }: Target, is_model_named: bool, concurrency: usize) -> Remote {
        let caller = Caller::new(client.reusing(), &server, None, Rules::Patient);
        Remote { server, sender: Arc::new(Sender { caller, is_model_named }), concurrency }
    }

    pub(super) fn ask(&self, request: Value) -> Result<Outcome> {
        self.sender.ask(request)
    }

    pub(super) fn start(&self, mut source: Source) -> Sent {
        let (offer, jobs) = mpsc::sync_channel::<Job>(0);
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..self.concurrency {
            let jobs = jobs.clone();
            let sender = self.sender.clone();
            let take = move || jobs.lock().ok()?.recv().ok();
            thread::spawn(move || {
                while let Some((request, done)) = take() {
                    let _ = done.send(sender.ask(request));
                }
            });
        }
        let name = source.name.clone();
        let (enqueue, rows) = mpsc::sync_channel(WINDOW_A_REQUEST * self.concurrency);
        let reader = thread::spawn(move || {
            while let Some((place, request)) = source.read()? {
                let (done, outcome) = mpsc::sync_channel(1);
                // Either fails only once nobody wants more.
                let is_wanted = enqueue.send((place, outcome)).is_ok()
                    && match request {
                        Ok(request) => offer.send((request, done)).is_ok(),
                        Err(refusal) => done.send(Ok(Err(refusal))).is_ok(),
                    };
                if !is_wanted {
                    break;
                }
            }
            Ok(())
        });
        Sent { name, rows, reader: Some(reader) }
    }
}

/// The rows between the reader and the writer.
pub struct Sent {
    /// The source's name.
    name: String,
    rows: Receiver<(Place, Receiver<Result<Outcome>>)>,
    /// The reading thread. It is joined only once it has ended: after an error here it may be waiting on a terminal.
    reader: Option<JoinHandle<Result<()>>>,
}

impl Outcomes for Sent {
    fn next(&mut self) -> Result<Option<(Place, Outcome)>> {
        let Ok((place, outcome)) = self.rows.recv() else {
            let ended = self.reader.take().map_or(Ok(Ok(())), JoinHandle::join);
            return ended.map_err(|_| anyhow!("the reader of the rows failed"))?.map(|()| None);
        };
        let outcome = outcome.recv()?.with_context(|| format!("{}, line {}", self.name, place.line))?;
        Ok(Some((place, outcome)))
    }
}
