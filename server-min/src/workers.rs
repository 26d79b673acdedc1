//! The two stages behind the queue. Preparing a request overlaps answering the one before it.

use crate::event_loop::{Mailbox, Notice};
use crate::http::Response;
use crate::queue::{Job, Origin};
use hunch_core::refusal::Refusal;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// Returns when the event loop has ended.
pub fn run<Work: Send>(
    jobs: Receiver<Job>,
    mailbox: &Mailbox,
    mut prepare: impl FnMut(&[u8]) -> Result<Work, Refusal> + Send,
    mut answer: impl FnMut(Work) -> Result<Vec<u8>, Refusal>,
) {
    // The queue's tickets bound this channel too.
    let (to_answer, prepared) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for Job { origin, encoding, body } in jobs {
                match stage(&origin, || prepare(&encoding.decode(body)?)) {
                    Ok((work, render)) => drop(to_answer.send((origin, work, render))),
                    Err(response) => mailbox.post(Notice::Finished(origin, response)),
                }
            }
        });
        for (origin, work, render) in prepared {
            let response = match stage(&origin, || answer(work)) {
                Ok((body, backend)) => {
                    let timing = server_timing(render, backend, origin.arrived.elapsed());
                    Some(Response::ok(body).with("Server-Timing", timing))
                }
                Err(response) => response,
            };
            mailbox.post(Notice::Finished(origin, response));
        }
    });
}

/// Does one stage's work and times it. The error is the response that ends the request, or `None` if its client
/// has gone.
fn stage<T>(origin: &Origin, work: impl FnOnce() -> Result<T, Refusal>) -> Result<(T, Duration), Option<Response>> {
    if origin.presence.strong_count() == 0 {
        return Err(None);
    }
    let started = Instant::now();
    // The panic's own message is on standard error by now.
    let panicked = |_| Err(hunch_core::Error("the engine panicked; the server's log has the cause".into()).into());
    match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked) {
        Ok(result) => Ok((result, started.elapsed())),
        Err(refusal) => Err(Some(refusal.into())),
    }
}

fn server_timing(render: Duration, backend: Duration, total: Duration) -> String {
    let queue = total.saturating_sub(render + backend);
    let phases = [("render", render), ("queue", queue), ("backend", backend), ("total", total)];
    phases.map(|(name, time)| format!("{name};dur={:.3}", time.as_secs_f64() * 1e3)).join(", ")
}
