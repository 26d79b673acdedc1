//! Notices a model's thread that has stopped making steps, as it does behind a device that hangs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

/// A step is overdue when so many looks in a row have found it running. Looks are counted and not the clock, so a
/// process that was stopped or suspended in the middle of a step is not taken for hung.
const LOOKS: u32 = 20;

/// What the model's thread shows of its progress.
#[derive(Default)]
pub struct Pulse {
    steps: AtomicU64,
    /// False until it is first given work, and whenever it waits for more.
    is_working: AtomicBool,
}

impl Pulse {
    pub fn beat(&self) {
        self.steps.fetch_add(1, SeqCst);
    }

    /// Runs `wait`, which may take any time.
    pub fn resting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.is_working.store(false, SeqCst);
        let outcome = wait();
        self.beat();
        self.is_working.store(true, SeqCst);
        outcome
    }

    /// Returns true once one step has taken `limit`, and false once the sender of `ended` is dropped.
    pub fn wait_until_overdue(&self, limit: Duration, ended: &Receiver<()>) -> bool {
        let mut seen_steps = self.steps.load(SeqCst);
        let mut looks = 0;
        while looks < LOOKS {
            if ended.recv_timeout(limit / LOOKS) != Err(RecvTimeoutError::Timeout) {
                return false;
            }
            let steps = self.steps.load(SeqCst);
            looks = if steps == seen_steps && self.is_working.load(SeqCst) { looks + 1 } else { 0 };
            seen_steps = steps;
        }
        true
    }
}
