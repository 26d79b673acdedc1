//! When each phase of a start began and ended, for one line of the log.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// A phase's name, start and end.
type Span = (&'static str, Instant, Instant);

/// Clones share their record, so that threads can add to it.
#[derive(Clone)]
pub struct Phases {
    began: Instant,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl Phases {
    pub fn begin() -> Self {
        Self { began: Instant::now(), spans: Arc::default() }
    }

    pub fn time<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (from, outcome) = (Instant::now(), work());
        self.note(name, from, Instant::now());
        outcome
    }

    pub fn note(&self, name: &'static str, from: Instant, to: Instant) {
        self.spans.lock().unwrap_or_else(PoisonError::into_inner).push((name, from, to));
    }

    /// Such as "started in 8.41 s: hashing 0.00-8.30, driver 0.00-0.31".
    pub fn line(&self) -> String {
        let mut spans = self.spans.lock().unwrap_or_else(PoisonError::into_inner).clone();
        spans.sort_by_key(|&(_, from, _)| from);
        let seconds = |at: Instant| (at - self.began).as_secs_f64();
        let span = |(name, from, to)| format!("{name} {:.2}-{:.2}", seconds(from), seconds(to));
        let spans: Vec<_> = spans.into_iter().map(span).collect();
        format!("started in {:.2} s: {}", seconds(Instant::now()), spans.join(", "))
    }
}
