//! What the server asks of the engine behind it.

use hunch_core::refusal::Refusal;
use hunch_core::request::Upload;
use hunch_core::schedule::Forecast;
use std::time::Duration;

/// What a request asks that only the engine can answer. A document's name is percent-decoded and unchecked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    SystemOne,
    Decisions,
    /// The tokens of a System One request, with no pass.
    Count,
    PutKnowledge(String),
    DeleteKnowledge(String),
    ListKnowledge,
}

impl Call {
    /// Whether it asks questions.
    pub(crate) fn is_decision(&self) -> bool {
        matches!(self, Call::SystemOne | Call::Decisions)
    }
}

/// A request whose body has been decompressed and taken apart.
#[derive(Debug)]
pub struct Received<'a> {
    pub call: &'a Call,
    /// The number of its API key, counted from 1; 0 on a server with no keys. No cache may serve one number what
    /// another has left there.
    pub client: usize,
    /// Whether its state may be reused and kept, which `X-Hunch-Reuse: off` denies.
    pub reuses: bool,
    /// The JSON.
    pub body: &'a [u8],
    /// The other parts of a multipart body.
    pub uploads: Vec<Upload>,
}

/// The body of a 200, and what it took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub body: Vec<u8>,
    /// The rows that ran for it.
    pub rows: usize,
    /// The rows that did not have to, because they were held.
    pub reused_rows: usize,
    pub input_tokens: usize,
    /// The time from its first step to its logits.
    pub backend: Duration,
    /// The requests in its pass; 0 if none ran.
    pub merged: usize,
    /// What became of its knowledge's pack, if it has knowledge: `built`, `held` or `off`.
    pub pack: Option<&'static str>,
    /// The request's fields that were not read, escaped for a header.
    pub ignored_fields: Vec<String>,
}

/// The engine behind a server. It lives on the thread that called [`crate::Server::serve`].
pub trait Model {
    /// A call, made ready on another thread.
    type Work: Send;

    /// The memory that `work` holds until it is answered, beside that of its request's parsed body.
    fn held_bytes(work: &Self::Work) -> usize;

    /// The further memory that [`Model::decode`] needs for `work`; 0 if that has nothing to do.
    fn decoding_bytes(work: &Self::Work) -> usize;

    /// Decodes the images of `work`. It is slow, and has threads of its own.
    fn decode(work: &mut Self::Work) -> Result<(), Refusal>;

    /// How long `work` would wait and run if it were submitted now, or `None` if it is never to be refused for load.
    fn forecast(&self, work: &Self::Work) -> Option<Forecast>;

    /// The time since submitted work began to run, or `None` if it has not.
    fn running_time(&self, id: u64) -> Option<Duration>;

    /// Queues work. [`Model::step`] reports it under this id.
    fn submit(&mut self, id: u64, work: Self::Work);

    /// Drops work that will not be answered. No step reports it.
    fn abandon(&mut self, id: u64);

    /// Whether nothing is waiting, running, or finished and unreported.
    fn is_idle(&self) -> bool;

    /// Does a few milliseconds of work. An error is a fault of the device: it ends the server, as does a panic,
    /// and a step that takes longer than [`Description::step_limit`].
    fn step(&mut self, finished: &mut Vec<(u64, Result<Reply, Refusal>)>) -> Result<(), String>;
}

/// One of the engine's own figures, for `/metrics`.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// The whole name, with `hunch_`.
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub value: f64,
}

/// What the server says about the model that it serves.
pub struct Description {
    pub name: String,
    pub aliases: Vec<String>,
    pub summary: String,
    /// The model's date, as `YYYY-MM-DD`.
    pub release_date: String,
    /// The most tokens of a state with its longest question.
    pub per_question_context: usize,
    /// The most tokens of a state with all its questions.
    pub per_request_context: usize,
    /// The most rows that one request's passes may have together.
    pub max_request_rows: usize,
    pub max_choice_options: usize,
    /// The most images in a request; 0 if the model reads text only.
    pub max_images: usize,
    /// A step that takes this long is taken for hung.
    pub step_limit: Duration,
    /// A request that would wait longer than this for the work ahead of it gets a 529.
    pub max_wait: Duration,
    /// The body of `/v1/info`, as JSON.
    pub info: Vec<u8>,
    /// Reads the engine's figures. The thread that owns the sockets calls it, so it must never wait for a pass.
    pub metrics: Box<dyn Fn() -> Vec<Metric> + Send + Sync>,
}
