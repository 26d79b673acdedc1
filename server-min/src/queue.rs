//! The requests that the model has: which of them it is given, which it is told to drop, and what it answers.

use crate::Model;
use crate::admission::{Admission, Overload, Ticket};
use crate::mailbox::{Mailbox, Notice, Origin, Outcome};
use hunch_core::schedule::Forecast;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A request that the model has.
struct Queued {
    origin: Origin,
    render: Duration,
    /// What admission knows of it, unless it is exempt.
    ticket: Option<Ticket>,
    /// The time of the work that was ahead of it when it came.
    wait: Duration,
}

/// A model, and the requests that it has.
pub struct Queue<'a, M> {
    model: &'a mut M,
    mailbox: &'a Mailbox,
    admission: Admission,
    requests: HashMap<u64, Queued>,
    next_id: u64,
}

impl<'a, M: Model> Queue<'a, M> {
    pub fn new(model: &'a mut M, mailbox: &'a Mailbox, max_wait: Duration) -> Self {
        Self { model, mailbox, admission: Admission::new(max_wait), requests: HashMap::new(), next_id: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.model.is_idle()
    }

    /// Gives the model a request that took `render` to prepare, or turns it away.
    pub fn submit(&mut self, origin: Origin, work: M::Work, render: Duration) {
        let forecast = self.model.forecast(&work);
        let Origin { key_number, arrived, .. } = origin;
        let ticket = forecast.map(|Forecast { alone, .. }| Ticket { key_number, arrived, alone });
        if let Some((ticket, forecast)) = ticket.zip(forecast)
            && let Err(overload) = self.admission.admit(&ticket, forecast, Instant::now())
        {
            return self.mailbox.post(Notice::Finished(origin, Outcome::Overloaded(overload)));
        }
        let wait = forecast.map_or(Duration::ZERO, |forecast| forecast.wait);
        self.requests.insert(self.next_id, Queued { origin, render, ticket, wait });
        self.model.submit(self.next_id, work);
        self.next_id += 1;
    }

    /// Drops the requests whose clients have gone, and those whose clients would have before the answer.
    pub fn prune(&mut self) {
        let now = Instant::now();
        for (id, Queued { origin, ticket, .. }) in self.requests.extract_if(|_, queued| queued.origin.is_gone()) {
            if let Some((ticket, running)) = ticket.zip(self.model.running_time(id)) {
                self.admission.note_lost(&ticket, now - running, now);
            }
            self.model.abandon(id);
            self.mailbox.post(Notice::Finished(origin, Outcome::Abandoned));
        }
        let is_too_late = |id: &u64, Queued { ticket, wait, .. }: &mut Queued| {
            let is_late = !wait.is_zero() && ticket.is_some_and(|ticket| self.admission.is_too_late(&ticket, now));
            is_late && self.model.running_time(*id).is_none()
        };
        for (id, Queued { origin, wait, .. }) in Vec::from_iter(self.requests.extract_if(is_too_late)) {
            self.model.abandon(id);
            let waited = now - origin.arrived;
            let overload = Overload { wait: wait.max(waited), allowed: waited };
            self.mailbox.post(Notice::Finished(origin, Outcome::Overloaded(overload)));
        }
    }

    /// Has the model do a step, if it has work, and posts what that ended. The error is the model's fault.
    pub fn step(&mut self) -> Result<(), String> {
        let mut finished = Vec::new();
        let stepped = if self.model.is_idle() { Ok(()) } else { self.model.step(&mut finished) };
        for (id, result) in finished {
            let Some(Queued { origin, render, ticket, .. }) = self.requests.remove(&id) else { continue };
            if let Some(ticket) = ticket {
                self.admission.note_answered(&ticket);
            }
            let outcome = result.map_or_else(Outcome::Refused, |reply| Outcome::Answered { reply, render });
            self.mailbox.post(Notice::Finished(origin, outcome));
        }
        stepped
    }
}
