//! A model that is verified, loaded and warm, and turns requests into answers. `start` makes one.

use crate::answers::Answers;
use crate::error::Error;
use crate::info::Info;
use crate::prompter::{Prepared, Prompter};
use crate::request::Request;
use crate::session::Session;
use std::sync::{Mutex, MutexGuard};

/// Once its decoded pictures take this much, a window of requests takes no more.
const WINDOW_PICTURE_BYTES: usize = 128 << 20;

/// A model on its device.
///
/// It is `Send` and `Sync`. Calls from several threads take turns at the device, so for throughput give
/// [`Engine::decide_many`] many requests at once. A request's answers have the same bits either way.
pub struct Engine {
    prompter: Prompter,
    session: Mutex<Session>,
    info: Info,
}

impl Engine {
    pub(crate) fn new(prompter: Prompter, session: Session, info: Info) -> Self {
        Self { prompter, session: Mutex::new(session), info }
    }

    /// Answers a request's questions.
    pub fn decide(&self, request: &Request) -> Result<Answers, Error> {
        let prepared = self.prepare(request)?;
        self.session().answer(prepared).map(Answers::new)
    }

    /// Answers several requests, which share passes. Each has a result of its own, in order.
    pub fn decide_many(&self, requests: &[Request]) -> Vec<Result<Answers, Error>> {
        let mut results = Vec::with_capacity(requests.len());
        while results.len() < requests.len() {
            let mut prepared = Vec::new();
            let mut picture_bytes = 0;
            for request in requests[results.len()..].iter().take(Session::WINDOW_REQUESTS) {
                let ready = self.prepare(request);
                picture_bytes += ready.as_ref().map_or(0, |ready| ready.pictures.held_bytes());
                prepared.push(ready);
                if picture_bytes >= WINDOW_PICTURE_BYTES {
                    break;
                }
            }
            let responses = self.session().answer_all(prepared);
            results.extend(responses.into_iter().map(|response| response.map(Answers::new)));
        }
        results
    }

    fn prepare(&self, request: &Request) -> Result<Prepared, Error> {
        let checked = request.checked(self.prompter.reader(std::slice::from_ref(&self.info.model)));
        checked.and_then(|request| self.prompter.prepare(request)).map_err(Error::of_refusal)
    }

    #[doc(hidden)]
    pub fn info(&self) -> &Info {
        &self.info
    }

    #[doc(hidden)]
    pub fn prompter(&self) -> &Prompter {
        &self.prompter
    }

    /// Has the device to itself until it is dropped. What an earlier holder left unfinished, if it panicked, is
    /// abandoned: a pass keeps its state to itself.
    #[doc(hidden)]
    pub fn session(&self) -> MutexGuard<'_, Session> {
        let mut session = self.session.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        session.abandon_all();
        session
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("model", &self.info.model).field("on", &self.info.device.card).finish()
    }
}
