//! What the server asks of the engine behind it.

use hunch_core::refusal::Refusal;
use std::time::Duration;

/// A request that only the engine can answer. Bodies are decompressed; a name is percent-decoded and unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call<'a> {
    SystemOne(&'a [u8]),
    Decisions(&'a [u8]),
    PutKnowledge { name: &'a str, body: &'a [u8] },
    DeleteKnowledge { name: &'a str },
    ListKnowledge,
}

/// The body of a 200, and what it took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub body: Vec<u8>,
    /// Those that ran.
    pub rows: usize,
    pub input_tokens: usize,
    /// From its first step to its logits.
    pub backend: Duration,
    /// The requests in its pass; 0 if none ran.
    pub merged: usize,
    /// `built`, `held` or `off`, if it has knowledge.
    pub pack: Option<&'static str>,
}

/// Lives on the thread that called [`crate::Server::serve`].
pub trait Model {
    type Work: Send;

    fn submit(&mut self, id: u64, work: Self::Work);

    /// Its client has gone, and nothing more is to be heard of it.
    fn abandon(&mut self, id: u64);

    /// Nothing is waiting, running, or finished and unreported.
    fn is_idle(&self) -> bool;

    /// Does a few milliseconds of work. An error is a fault of the device: it ends the server, as does a panic.
    fn step(&mut self, finished: &mut Vec<(u64, Result<Reply, Refusal>)>) -> Result<(), String>;
}

/// One of the engine's own figures, for `/metrics`.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// In full, with `hunch_`.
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
    /// `YYYY-MM-DD`.
    pub release_date: String,
    /// In tokens: the state with its longest question, and with all of them.
    pub per_question_context: usize,
    pub per_request_context: usize,
    pub max_choice_options: usize,
    /// The body of `/v1/info`, as JSON.
    pub info: Vec<u8>,
    /// Called on the thread that owns the sockets, so it must never wait for a pass.
    pub metrics: Box<dyn Fn() -> Vec<Metric> + Send + Sync>,
}
