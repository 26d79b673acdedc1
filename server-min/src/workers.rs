//! The two stages behind the queue. Preparing a request overlaps answering the one before it. A request that finds
//! the server idle is prepared by the thread that answers it, which saves waking another.

use crate::event_loop::{Mailbox, Notice};
use crate::http::Response;
use crate::queue::{Job, Origin};
use hunch_core::refusal::Refusal;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// What the answering thread does next.
enum Turn {
    Whole(Job),
    /// Take what the other thread has prepared.
    Prepared,
}

/// The event loop's end of the way to the workers. The queue's tickets bound every channel here.
pub struct Outbox {
    jobs: Sender<Job>,
    turns: Sender<Turn>,
}

pub struct Inbox {
    jobs: Receiver<Job>,
    turns: Receiver<Turn>,
    to_answer: Sender<Turn>,
}

pub fn channel() -> (Outbox, Inbox) {
    let ((to_prepare, jobs), (to_answer, turns)) = (mpsc::channel(), mpsc::channel());
    (Outbox { jobs: to_prepare, turns: to_answer.clone() }, Inbox { jobs, turns, to_answer })
}

impl Outbox {
    /// A job that `is_alone` has nothing before it to overtake.
    pub fn send(&self, job: Job, is_alone: bool) {
        // The workers outlive the event loop.
        if is_alone { drop(self.turns.send(Turn::Whole(job))) } else { drop(self.jobs.send(job)) }
    }
}

/// Returns when the event loop has ended.
pub fn run<Work: Send>(
    Inbox { jobs, turns, to_answer }: Inbox,
    mailbox: &Mailbox,
    prepare: impl FnMut(&[u8]) -> Result<Work, Refusal> + Send,
    mut answer: impl FnMut(Work) -> Result<Vec<u8>, Refusal>,
) {
    let prepare = Mutex::new(prepare);
    let prepare = &|Job { origin, encoding, body }| {
        let mut prepare = prepare.lock().unwrap_or_else(PoisonError::into_inner);
        match stage(&origin, || prepare(&encoding.decode(body)?)) {
            Ok((work, render)) => Some((origin, work, render)),
            Err(response) => {
                mailbox.post(Notice::Finished(origin, response));
                None
            }
        }
    };
    let (hand_over, prepared) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for work in jobs.into_iter().filter_map(prepare) {
                let _ = (hand_over.send(work), to_answer.send(Turn::Prepared));
            }
        });
        let take = |turn| match turn {
            Turn::Whole(job) => prepare(job),
            Turn::Prepared => prepared.recv().ok(),
        };
        for (origin, work, render) in turns.into_iter().filter_map(take) {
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
