//! Which requests may wait for the model. They run in the order they were admitted.

use crate::MAX_BODY_BYTES;
use crate::encoding::Encoding;
use hunch_core::refusal::Refusal;
use std::sync::Weak;
use std::time::Instant;

const MAX_QUEUE_BYTES: usize = 8 * MAX_BODY_BYTES;

/// A place in the queue, held until its response is ready.
#[must_use]
#[derive(Debug)]
pub struct Ticket {
    body_bytes: usize,
}

/// An admitted request on its way to the workers.
pub struct Job {
    pub origin: Origin,
    pub encoding: Encoding,
    pub body: Vec<u8>,
}

/// What travels with a request through the workers and back.
pub struct Origin {
    pub ticket: Ticket,
    pub client: usize,
    /// Dead once the client has gone.
    pub presence: Weak<()>,
    pub arrived: Instant,
}

pub struct Queue {
    max_requests: usize,
    requests: usize,
    body_bytes: usize,
}

impl Queue {
    pub fn new(max_requests: usize) -> Queue {
        Queue { max_requests, requests: 0, body_bytes: 0 }
    }

    pub fn admit(&mut self, body_bytes: usize) -> Result<Ticket, Refusal> {
        let busy = |cause: String| Err(Refusal::new(529, "overloaded_error", &format!("{cause} Try again shortly.")));
        if self.requests >= self.max_requests {
            return busy(format!("The queue is full: it holds {} requests.", self.requests));
        }
        if self.body_bytes + body_bytes > MAX_QUEUE_BYTES {
            return busy(format!("The queue is full: it holds {} of {MAX_QUEUE_BYTES} bytes.", self.body_bytes));
        }
        self.requests += 1;
        self.body_bytes += body_bytes;
        Ok(Ticket { body_bytes })
    }

    /// Waiting or running.
    pub fn requests(&self) -> usize {
        self.requests
    }

    pub fn release(&mut self, ticket: Ticket) {
        self.requests -= 1;
        self.body_bytes -= ticket.body_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_place_is_free_again() {
        let mut queue = Queue::new(2);
        let (first, _second) = (queue.admit(10).unwrap(), queue.admit(10).unwrap());
        assert_eq!(queue.admit(10).unwrap_err().status, 529);
        queue.release(first);
        assert!(queue.admit(10).is_ok());
    }

    #[test]
    fn large_bodies_fill_it_before_the_count_does() {
        let mut queue = Queue::new(100);
        let mut tickets: Vec<_> = (0..8).map(|_| queue.admit(MAX_BODY_BYTES).unwrap()).collect();
        assert_eq!(queue.admit(1).unwrap_err().status, 529);
        queue.release(tickets.pop().unwrap());
        assert!(queue.admit(MAX_BODY_BYTES).is_ok());
    }
}
