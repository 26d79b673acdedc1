//! Times the phases of a start, each of which becomes an event.

use crate::event::Event;
use crate::options::Options;
use std::time::{Duration, Instant};

/// A start's clock. Each of its threads has a clone.
#[derive(Clone)]
pub struct Phases {
    began: Instant,
    options: Options,
}

impl Phases {
    pub fn begin(options: &Options) -> Self {
        Self { began: Instant::now(), options: options.clone() }
    }

    pub fn time<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = work();
        self.note(name, began, Instant::now());
        outcome
    }

    pub fn note(&self, name: &'static str, began: Instant, ended: Instant) {
        self.options.tell(Event::Phase { name, began: began - self.began, ended: ended - self.began });
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}
