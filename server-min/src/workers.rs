//! The stages behind the queue: threads that decompress and prepare, threads that decode images, and the one that
//! steps the model.
//!
//! Small and large bodies are prepared by different threads, so a short request never waits for a long one's
//! tokens. A small one that finds the server idle is prepared by the model's thread, which saves waking another,
//! unless it may need a file: that thread never waits for a disk.

use crate::budget::MAX_BUFFERED_BYTES;
use crate::encoding::{Encoding, Unusable};
use crate::mailbox::{Mailbox, Notice, Origin, Outcome};
use crate::multipart::{self, Form};
use crate::queue::Queue;
use crate::watchdog::Pulse;
use crate::{Call, MAX_BODY_BYTES, Model, Received};
use hunch_core::json;
use hunch_core::refusal::Refusal;
use hunch_core::request::may_name_a_document;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

/// The most bytes of a small body, decompressed. That is about 4,000 tokens, which take a millisecond or two.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// The threads for small bodies, and as many for large. It also bounds the memory of preparing, which for the largest
/// bodies is several times their size.
const THREADS_PER_SIZE: usize = 2;
/// The threads that decode images. It also bounds the memory that the decoders take beside the pixels.
const DECODING_THREADS: usize = 2;
const PANICKED: &str = "the engine panicked; standard error has the cause";

/// An admitted request on its way to the workers.
pub struct Admitted {
    pub origin: Origin,
    pub call: Call,
    /// Whether its state may be reused and kept.
    pub reuses: bool,
    pub encoding: Encoding,
    /// The `Content-Type` of a multipart body.
    pub multipart_type: Option<String>,
    pub body: Vec<u8>,
}

impl Admitted {
    fn may_need_files(&self) -> bool {
        !self.call.is_decision() || self.encoding != Encoding::Identity || may_name_a_document(&self.body)
    }
}

/// What the model's thread does next.
enum Turn {
    Whole(Admitted),
    /// Take what another thread has prepared.
    Prepared,
    End,
}

/// The event loop's end of the way to the workers. The queue's limit bounds every channel here.
pub struct Outbox {
    small: Sender<Admitted>,
    large: Sender<Admitted>,
    turns: Sender<Turn>,
}

/// The workers' end of the way from the event loop.
pub struct Inbox {
    small: Receiver<Admitted>,
    large: Receiver<Admitted>,
    turns: Receiver<Turn>,
    to_large: Sender<Admitted>,
    to_model: Sender<Turn>,
}

pub fn channel() -> (Outbox, Inbox) {
    let (to_small, small) = mpsc::channel();
    let (to_large, large) = mpsc::channel();
    let (to_model, turns) = mpsc::channel();
    let outbox = Outbox { small: to_small, large: to_large.clone(), turns: to_model.clone() };
    (outbox, Inbox { small, large, turns, to_large, to_model })
}

impl Outbox {
    pub fn send(&self, admitted: Admitted, is_alone: bool) {
        // A listing reads and tokenizes every document, however small its body.
        let is_small = admitted.body.len() <= SMALL_BODY_BYTES && admitted.call != Call::ListKnowledge;
        // A send fails only after a fault, when the loop answers every request itself.
        if !is_small {
            drop(self.large.send(admitted));
        } else if is_alone && !admitted.may_need_files() {
            drop(self.turns.send(Turn::Whole(admitted)));
        } else {
            drop(self.small.send(admitted));
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let _ = self.turns.send(Turn::End);
    }
}

/// A request on its way to the model's thread.
struct Prepared<Work> {
    origin: Origin,
    work: Work,
    /// The memory of its parsed body.
    parsed_bytes: usize,
    render: Duration,
}

/// Returns when the event loop has ended. The error is the model's fault.
pub fn run<M: Model>(
    Inbox { small, large, turns, to_large, to_model }: Inbox,
    mailbox: &Mailbox,
    prepare: impl Fn(Received) -> Result<M::Work, Refusal> + Sync,
    mut model: M,
    step_limit: Duration,
    max_wait: Duration,
) -> Result<(), String> {
    let small = Mutex::new(small);
    let large = Mutex::new(large);
    let prepare = &prepare;
    let (hand_over, prepared) = mpsc::channel();
    let hand_over = &|work| {
        let _ = hand_over.send(work);
        let _ = to_model.send(Turn::Prepared);
    };
    let (to_decoders, undecoded) = mpsc::channel();
    let undecoded = &Mutex::new(undecoded);
    let pulse = &Pulse::default();
    std::thread::scope(|scope| {
        let (_stepping, ended) = mpsc::channel();
        scope.spawn(move || {
            if pulse.wait_until_overdue(step_limit, &ended) {
                let seconds = step_limit.as_secs_f64();
                let cause = format!("a step of the model has not ended in {seconds} s (--max-step-seconds)");
                mailbox.post(Notice::Overdue(cause));
            }
        });
        for _ in 0..DECODING_THREADS {
            let queue = std::iter::from_fn(|| undecoded.lock().ok()?.recv().ok());
            scope.spawn(move || queue.filter_map(|prepared| decode::<M>(prepared, mailbox)).for_each(hand_over));
        }
        for (queue, to_large) in [(&small, Some(&to_large)), (&large, None)].repeat(THREADS_PER_SIZE) {
            let to_large = to_large.cloned();
            let to_decoders = to_decoders.clone();
            scope.spawn(move || {
                let queue = std::iter::from_fn(|| queue.lock().ok()?.recv().ok());
                let prepared =
                    queue.filter_map(|admitted| make_ready::<M>(admitted, to_large.as_ref(), mailbox, prepare));
                prepared.filter_map(|prepared| unless_undecoded::<M>(prepared, &to_decoders)).for_each(hand_over);
            });
        }
        // It owns the last ways to the other threads that are not the loop's or those threads' own.
        let take = move |turn| match turn {
            Turn::Whole(admitted) => {
                unless_undecoded::<M>(make_ready::<M>(admitted, Some(&to_large), mailbox, prepare)?, &to_decoders)
            }
            Turn::Prepared | Turn::End => prepared.try_recv().ok(),
        };
        let queue = Queue::new(&mut model, mailbox, max_wait);
        let outcome = catch_unwind(AssertUnwindSafe(|| step_until_the_end(queue, &turns, take, pulse)));
        let outcome = outcome.unwrap_or_else(|_| Err(PANICKED.into()));
        outcome.inspect_err(|fault| mailbox.post(Notice::Fail(hunch_core::Error(fault.clone()).into())))
    })
}

/// Decompresses and prepares a request, or posts why not. With `to_large`, a body that turns out to be large is sent
/// there.
fn make_ready<M: Model>(
    mut admitted: Admitted,
    to_large: Option<&Sender<Admitted>>,
    mailbox: &Mailbox,
    prepare: impl Fn(Received) -> Result<M::Work, Refusal>,
) -> Option<Prepared<M::Work>> {
    if admitted.origin.is_gone() {
        mailbox.post(Notice::Finished(admitted.origin, Outcome::Abandoned));
        return None;
    }
    let started = Instant::now();
    let max_bytes = if to_large.is_some() { SMALL_BODY_BYTES } else { MAX_BODY_BYTES };
    let work = catch_unwind(AssertUnwindSafe(|| {
        let body = admitted.encoding.decode(&admitted.body, max_bytes)?;
        let Form { request, uploads } = match &admitted.multipart_type {
            Some(content_type) => multipart::parse(content_type, &body)?,
            None => Form { request: &body, uploads: Vec::new() },
        };
        let parsed_bytes = json::parsed_bytes(request);
        admitted.origin.lease.hold(parsed_bytes + body.len() - request.len())?;
        let work = prepare(Received {
            call: &admitted.call,
            client: admitted.origin.key_number,
            reuses: admitted.reuses,
            body: request,
            uploads,
        })?;
        admitted.origin.lease.hold(parsed_bytes + M::held_bytes(&work))?;
        Ok((work, parsed_bytes))
    }));
    // The panic's own message is on standard error by now.
    let work = work.unwrap_or_else(|_| Err(Unusable::Refused(hunch_core::Error(PANICKED.into()).into())));
    match (work, to_large) {
        (Ok((work, parsed_bytes)), _) => {
            return Some(Prepared { origin: admitted.origin, work, parsed_bytes, render: started.elapsed() });
        }
        (Err(Unusable::TooLarge(_)), Some(to_large)) => drop(to_large.send(admitted)),
        (Err(unusable), _) => mailbox.post(Notice::Finished(admitted.origin, Outcome::Refused(unusable.into()))),
    }
    None
}

/// Returns work that is ready for the model, and sends other work to the decoding threads.
fn unless_undecoded<M: Model>(
    prepared: Prepared<M::Work>,
    to_decoders: &Sender<Prepared<M::Work>>,
) -> Option<Prepared<M::Work>> {
    if M::decoding_bytes(&prepared.work) == 0 {
        return Some(prepared);
    }
    let _ = to_decoders.send(prepared);
    None
}

/// Decodes a request's images if the buffer limit has room for their pixels, or posts why not.
fn decode<M: Model>(mut prepared: Prepared<M::Work>, mailbox: &Mailbox) -> Option<Prepared<M::Work>> {
    let Prepared { origin, work, parsed_bytes, render } = &mut prepared;
    if origin.is_gone() {
        mailbox.post(Notice::Finished(prepared.origin, Outcome::Abandoned));
        return None;
    }
    let started = Instant::now();
    // A request within its own limits can need a little more than all of the budget. It then needs it to itself.
    let mut hold = |bytes: usize| origin.lease.hold((*parsed_bytes + bytes).min(MAX_BUFFERED_BYTES));
    let decoded = catch_unwind(AssertUnwindSafe(|| {
        hold(M::held_bytes(work) + M::decoding_bytes(work))?;
        M::decode(work)?;
        hold(M::held_bytes(work))
    }));
    *render += started.elapsed();
    match decoded.unwrap_or_else(|_| Err(hunch_core::Error(PANICKED.into()).into())) {
        Ok(()) => return Some(prepared),
        Err(refusal) => mailbox.post(Notice::Finished(prepared.origin, Outcome::Refused(refusal))),
    }
    None
}

fn step_until_the_end<M: Model>(
    mut queue: Queue<M>,
    turns: &Receiver<Turn>,
    take: impl Fn(Turn) -> Option<Prepared<M::Work>>,
    pulse: &Pulse,
) -> Result<(), String> {
    loop {
        pulse.beat();
        let awaited = queue.is_idle().then(|| pulse.resting(|| turns.recv().unwrap_or(Turn::End)));
        for turn in awaited.into_iter().chain(turns.try_iter()) {
            if matches!(turn, Turn::End) {
                return Ok(());
            }
            if let Some(Prepared { origin, work, render, .. }) = take(turn) {
                queue.submit(origin, work, render);
            }
        }
        queue.prune();
        queue.step()?;
    }
}
