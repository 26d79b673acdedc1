//! How the other threads reach the event loop, and what they tell it.

use crate::admission::Overload;
use crate::budget::Lease;
use crate::model::Reply;
use crate::pages::Pages;
use hunch_core::refusal::Refusal;
use mio::Waker;
use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

/// What travels with a request through the workers and back.
pub struct Origin {
    pub client: usize,
    /// The number of its API key.
    pub key_number: usize,
    pub arrived: Instant,
    /// A handle that is dead once nobody waits for the response.
    pub presence: Weak<()>,
    pub lease: Lease,
}

impl Origin {
    pub fn is_gone(&self) -> bool {
        self.presence.strong_count() == 0
    }
}

/// What became of a request that went to the workers.
pub enum Outcome {
    Answered { reply: Reply, render: Duration },
    Refused(Refusal),
    Overloaded(Overload),
    Abandoned,
}

/// Something that the event loop must act on.
pub enum Notice {
    /// The model is loaded. The sender is dropped once the loop knows it.
    Ready(Pages, Sender<()>),
    /// The workers are done with a request.
    Finished(Origin, Outcome),
    /// Answer the requests that have begun, and end.
    Drain,
    /// Give this to every request that has begun, and end.
    Fail(Refusal),
    /// The model's thread hangs. Fail every request with this cause, and end.
    Overdue(String),
}

/// The sending end of the notices. A post wakes the loop.
pub struct Mailbox {
    notices: Sender<Notice>,
    waker: Waker,
    is_closed: AtomicBool,
}

impl Mailbox {
    /// A mailbox, and the end that the loop reads.
    pub fn new(waker: Waker) -> (Mailbox, Receiver<Notice>) {
        let (notices, posted) = mpsc::channel();
        (Mailbox { notices, waker, is_closed: AtomicBool::new(false) }, posted)
    }

    pub fn post(&self, notice: Notice) {
        // Either fails only if the loop has ended, which the workers learn from their own channel.
        let _ = self.notices.send(notice);
        let _ = self.waker.wake();
    }

    /// Says that the loop has ended.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}
