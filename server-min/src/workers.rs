//! The two stages behind the queue: threads that decompress and prepare, and the one that steps the model.
//!
//! Small and large bodies are prepared by different threads, so a short request never waits for a long one's
//! tokens. A small one that finds the server idle is prepared by the model's thread, which saves waking another.

use crate::budget::Lease;
use crate::encoding::Encoding;
use crate::event_loop::{Mailbox, Notice};
use crate::routes::Errand;
use crate::{Call, MAX_BODY_BYTES, Model, Reply};
use hunch_core::json;
use hunch_core::refusal::Refusal;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

/// Decompressed. About 4,000 tokens, which take a millisecond or two.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// Also bounds the memory of preparing, which for the largest bodies is several times their size.
const THREADS_PER_SIZE: usize = 2;
const PANICKED: &str = "the engine panicked; standard error has the cause";

/// An admitted request on its way to the workers.
pub struct Job {
    pub origin: Origin,
    pub errand: Errand,
    pub encoding: Encoding,
    pub body: Vec<u8>,
}

/// What travels with a request through the workers and back.
pub struct Origin {
    pub client: usize,
    /// Dead once nobody waits for the response.
    pub presence: Weak<()>,
    pub lease: Lease,
}

impl Origin {
    pub fn is_gone(&self) -> bool {
        self.presence.strong_count() == 0
    }
}

pub enum Outcome {
    Answered { reply: Reply, render: Duration },
    Refused(Refusal),
    Abandoned,
}

/// What the model's thread does next.
enum Turn {
    Whole(Job),
    /// Take what another thread has prepared.
    Prepared,
    End,
}

/// The event loop's end of the way to the workers. The queue's limit bounds every channel here.
pub struct Outbox {
    small: Sender<Job>,
    large: Sender<Job>,
    turns: Sender<Turn>,
}

pub struct Inbox {
    small: Receiver<Job>,
    large: Receiver<Job>,
    turns: Receiver<Turn>,
    to_large: Sender<Job>,
    to_model: Sender<Turn>,
}

pub fn channel() -> (Outbox, Inbox) {
    let ((to_small, small), (to_large, large), (to_model, turns)) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let outbox = Outbox { small: to_small, large: to_large.clone(), turns: to_model.clone() };
    (outbox, Inbox { small, large, turns, to_large, to_model })
}

impl Outbox {
    pub fn send(&self, job: Job, is_alone: bool) {
        // A send fails only after a fault, when the loop answers every request itself.
        match job.body.len() {
            ..=SMALL_BODY_BYTES if is_alone => drop(self.turns.send(Turn::Whole(job))),
            ..=SMALL_BODY_BYTES => drop(self.small.send(job)),
            _ => drop(self.large.send(job)),
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let _ = self.turns.send(Turn::End);
    }
}

struct Prepared<Work> {
    origin: Origin,
    work: Work,
    render: Duration,
}

/// Returns when the event loop has ended. The error is the model's fault.
pub fn run<M: Model>(
    Inbox { small, large, turns, to_large, to_model }: Inbox,
    mailbox: &Mailbox,
    prepare: impl Fn(Call) -> Result<M::Work, Refusal> + Sync,
    mut model: M,
) -> Result<(), String> {
    let (small, large, prepare) = (Mutex::new(small), Mutex::new(large), &prepare);
    let (hand_over, prepared) = mpsc::channel();
    std::thread::scope(|scope| {
        for (jobs, to_large) in [(&small, Some(&to_large)), (&large, None)].repeat(THREADS_PER_SIZE) {
            let (to_large, hand_over, to_model) = (to_large.cloned(), &hand_over, &to_model);
            scope.spawn(move || {
                let jobs = std::iter::from_fn(|| jobs.lock().ok()?.recv().ok());
                for work in jobs.filter_map(|job| make_ready(job, to_large.as_ref(), mailbox, prepare)) {
                    let _ = (hand_over.send(work), to_model.send(Turn::Prepared));
                }
            });
        }
        // It owns the last way to the threads for large bodies that is not the loop's or another thread's.
        let take = move |turn| match turn {
            Turn::Whole(job) => make_ready(job, Some(&to_large), mailbox, prepare),
            Turn::Prepared | Turn::End => prepared.try_recv().ok(),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| step_until_the_end(&mut model, &turns, take, mailbox)));
        let outcome = outcome.unwrap_or_else(|_| Err(PANICKED.into()));
        outcome.inspect_err(|fault| mailbox.post(Notice::Fail(hunch_core::Error(fault.clone()).into())))
    })
}

/// With `to_large`, a body that turns out to be large is sent there.
fn make_ready<Work>(
    mut job: Job,
    to_large: Option<&Sender<Job>>,
    mailbox: &Mailbox,
    prepare: impl Fn(Call) -> Result<Work, Refusal>,
) -> Option<Prepared<Work>> {
    if job.origin.is_gone() {
        mailbox.post(Notice::Finished(job.origin, Outcome::Abandoned));
        return None;
    }
    let started = Instant::now();
    let work = catch_unwind(AssertUnwindSafe(|| {
        let body =
            job.encoding.decode(&job.body, if to_large.is_some() { SMALL_BODY_BYTES } else { MAX_BODY_BYTES })?;
        job.origin.lease.hold(json::parsed_bytes(&body))?;
        prepare(job.errand.call(&body))
    }));
    // The panic's own message is on standard error by now.
    match (work.unwrap_or_else(|_| Err(hunch_core::Error(PANICKED.into()).into())), to_large) {
        (Ok(work), _) => return Some(Prepared { origin: job.origin, work, render: started.elapsed() }),
        (Err(Refusal { status: 413, .. }), Some(to_large)) => drop(to_large.send(job)),
        (Err(refusal), _) => mailbox.post(Notice::Finished(job.origin, Outcome::Refused(refusal))),
    }
    None
}

fn step_until_the_end<M: Model>(
    model: &mut M,
    turns: &Receiver<Turn>,
    take: impl Fn(Turn) -> Option<Prepared<M::Work>>,
    mailbox: &Mailbox,
) -> Result<(), String> {
    let (mut in_model, mut finished, mut next_id) = (HashMap::<u64, (Origin, Duration)>::new(), Vec::new(), 0);
    loop {
        let awaited = model.is_idle().then(|| turns.recv().unwrap_or(Turn::End));
        for turn in awaited.into_iter().chain(turns.try_iter()) {
            if matches!(turn, Turn::End) {
                return Ok(());
            }
            if let Some(Prepared { origin, work, render }) = take(turn) {
                in_model.insert(next_id, (origin, render));
                model.submit(next_id, work);
                next_id += 1;
            }
        }
        for (id, (origin, _)) in in_model.extract_if(|_, (origin, _)| origin.is_gone()) {
            model.abandon(id);
            mailbox.post(Notice::Finished(origin, Outcome::Abandoned));
        }
        let stepped = if model.is_idle() { Ok(()) } else { model.step(&mut finished) };
        for (id, result) in finished.drain(..) {
            if let Some((origin, render)) = in_model.remove(&id) {
                let outcome = result.map_or_else(Outcome::Refused, |reply| Outcome::Answered { reply, render });
                mailbox.post(Notice::Finished(origin, outcome));
            }
        }
        stepped?;
    }
}
