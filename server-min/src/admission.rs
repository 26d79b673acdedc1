//! Admits a request by the work that would go ahead of it. It is handed the time and the model's forecasts.
//!
//! A queue that is longer than its clients' patience does nothing but begin requests whose clients are about to leave.
//! No client says how long it will wait, so that is learnt, for each API key, from those that left while their
//! requests ran. Until then, and again once that is long ago, only the fixed limit holds.

use hunch_core::schedule::Forecast;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A request is admitted if it should end within this share of its client's patience. The rest is for the error of
/// the forecast, and for shorter requests that will go ahead.
const ADMITTED_SHARE: f64 = 0.7;
/// One that has not begun is turned away after all once it can no longer end within this share.
const LATEST_SHARE: f64 = 0.85;
/// Any request may wait for this share of its own time, so none is refused by a device that is all but idle.
const LEAST_WAIT_SHARE: f64 = 0.25;
/// A wait of less than this share of a request's own time is not why its client left.
const BLAMELESS_WAIT_SHARE: f64 = 0.1;
/// Clients are taken to be timing out once more than so many requests' worth of work has been lost.
const LOST_REQUESTS: f64 = 2.5;
/// Each answer that is delivered makes up for this share of its work in lost work.
const FORGIVEN_SHARE: f64 = 0.25;
/// What was learnt of patience holds for so many times its length, and for at least [`LEAST_MEMORY`].
const MEMORY_IN_PATIENCES: u32 = 30;
const LEAST_MEMORY: Duration = Duration::from_secs(30);

/// What admission needs to know of a request.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The number of its API key.
    pub key_number: usize,
    pub arrived: Instant,
    /// The forecast of its time alone.
    pub alone: Duration,
}

/// Why a request is turned away, and for how long its like would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overload {
    /// The time of the work ahead of it.
    pub wait: Duration,
    /// The longest that it may wait.
    pub allowed: Duration,
}

impl Overload {
    /// The whole seconds until enough of the work ahead is done, if no more is admitted.
    pub fn retry_after_seconds(self) -> u64 {
        (self.wait.saturating_sub(self.allowed).as_secs_f64().ceil() as u64).max(1)
    }
}

/// What is known of the clients of one API key.
#[derive(Default)]
struct Clients {
    /// The work of the requests whose clients left while they ran, less what later answers have made up for.
    lost: Duration,
    /// How long they wait, and when that is to be forgotten.
    patience: Option<(Duration, Instant)>,
}

/// The limits on waiting.
pub struct Admission {
    max_wait: Duration,
    keys: HashMap<usize, Clients>,
}

impl Admission {
    pub fn new(max_wait: Duration) -> Self {
        Self { max_wait, keys: HashMap::new() }
    }

    /// Whether a request that has just been prepared may join the queue.
    pub fn admit(&self, ticket: &Ticket, Forecast { wait, .. }: Forecast, now: Instant) -> Result<(), Overload> {
        let in_time = self.spare_time(ticket, ADMITTED_SHARE, now).unwrap_or(Duration::MAX);
        let allowed = self.max_wait.min(in_time.max(ticket.alone.mul_f64(LEAST_WAIT_SHARE)));
        if wait <= allowed { Ok(()) } else { Err(Overload { wait, allowed }) }
    }

    /// Whether the client of a request that has waited its turn would leave before its answer, even if it began now.
    pub fn is_too_late(&self, ticket: &Ticket, now: Instant) -> bool {
        let has_waited = now - ticket.arrived > ticket.alone.mul_f64(2.0 * LEAST_WAIT_SHARE);
        has_waited && self.spare_time(ticket, LATEST_SHARE, now) == Some(Duration::ZERO)
    }

    /// How much longer a request can wait and still end within that share of its client's patience, if that is known.
    fn spare_time(&self, ticket: &Ticket, share: f64, now: Instant) -> Option<Duration> {
        let (patience, _) = self.keys.get(&ticket.key_number)?.patience.filter(|&(_, until)| now < until)?;
        Some(patience.mul_f64(share).saturating_sub(now - ticket.arrived + ticket.alone))
    }

    pub fn note_answered(&mut self, ticket: &Ticket) {
        if let Some(clients) = self.keys.get_mut(&ticket.key_number) {
            clients.lost = clients.lost.saturating_sub(ticket.alone.mul_f64(FORGIVEN_SHARE));
        }
    }

    /// Notes a client that left while its request ran, which began at `began`.
    pub fn note_lost(&mut self, ticket: &Ticket, began: Instant, now: Instant) {
        let patience = now - ticket.arrived;
        let has_waited = began - ticket.arrived > ticket.alone.mul_f64(BLAMELESS_WAIT_SHARE);
        if !has_waited || patience < ticket.alone {
            return;
        }
        let clients = self.keys.entry(ticket.key_number).or_default();
        clients.lost += ticket.alone;
        if clients.lost > ticket.alone.mul_f64(LOST_REQUESTS) {
            clients.lost = Duration::ZERO;
            clients.patience = Some((patience, now + LEAST_MEMORY.max(MEMORY_IN_PATIENCES * patience)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    const TICK: Duration = Duration::from_millis(1);

    /// The share of ten minutes that goes to delivered answers, with four times the requests that the device can take
    /// from clients that leave after `patience`.
    fn delivered_share(mut admission: Option<Admission>, alone: Duration, patience: Duration) -> f64 {
        const TICKS: u32 = 600_000;
        let start = Instant::now();
        let mut queue: VecDeque<(Ticket, Option<Instant>)> = VecDeque::new();
        let mut delivered = Duration::ZERO;
        for tick in 0..TICKS {
            let now = start + tick * TICK;
            if u128::from(tick).is_multiple_of(alone.as_millis() / 4) {
                let ticket = Ticket { key_number: 0, arrived: now, alone };
                let done = queue.front().and_then(|(_, began)| *began).map_or(Duration::ZERO, |began| now - began);
                let forecast = Forecast { wait: alone * queue.len() as u32 - done, alone };
                if admission.as_ref().is_none_or(|admission| admission.admit(&ticket, forecast, now).is_ok()) {
                    queue.push_back((ticket, None));
                }
            }
            let Some((ticket, began)) = queue.front_mut() else { continue };
            let is_shed = began.is_none() && admission.as_ref().is_some_and(|it| it.is_too_late(ticket, now));
            let began = *began.get_or_insert(now);
            if now - began >= alone - TICK {
                delivered += alone;
                admission.iter_mut().for_each(|admission| admission.note_answered(ticket));
            } else if now - ticket.arrived >= patience {
                admission.iter_mut().for_each(|admission| admission.note_lost(ticket, began, now));
            } else if !is_shed {
                continue;
            }
            queue.pop_front();
        }
        delivered.div_duration_f64(TICKS * TICK)
    }

    #[test]
    fn at_four_times_its_capacity_the_device_still_works_for_clients_that_are_there() {
        for (alone_ms, patience_ms) in [(100, 1000), (500, 1000), (2000, 10_000), (200, 30_000)] {
            let [alone, patience] = [alone_ms, patience_ms].map(Duration::from_millis);
            let unguarded = delivered_share(None, alone, patience);
            let guarded = delivered_share(Some(Admission::new(Duration::from_secs(60))), alone, patience);
            assert!(unguarded < 0.1 && guarded > 0.85, "{alone:?}, {patience:?}: {unguarded} and {guarded}");
        }
    }

    #[test]
    fn patience_is_learnt_only_from_repeated_losses_to_waiting_and_only_for_their_key_and_for_a_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let ticket = |key_number, arrived, alone| Ticket { key_number, arrived, alone: Duration::from_secs(alone) };
        let retry_after = |admission: &Admission, key_number, seconds, [wait, alone]: [u64; 2]| {
            let ticket = ticket(key_number, at(seconds), alone);
            let forecast = Forecast { wait: Duration::from_secs(wait), alone: ticket.alone };
            admission.admit(&ticket, forecast, at(seconds)).err().map(Overload::retry_after_seconds)
        };
        let mut admission = Admission::new(Duration::from_secs(60));
        for _ in 0..10 {
            admission.note_lost(&ticket(1, start, 1), start, at(10));
            admission.note_lost(&ticket(1, start, 20), at(5), at(10));
        }
        for _ in 0..3 {
            assert_eq!([[60, 1], [65, 1]].map(|times| retry_after(&admission, 1, 10, times)), [None, Some(5)]);
            admission.note_lost(&ticket(1, start, 1), at(9), at(10));
        }
        let times = [[5, 1], [9, 1], [0, 500]];
        assert_eq!(times.map(|times| retry_after(&admission, 1, 10, times)), [None, Some(3), None]);
        assert_eq!([retry_after(&admission, 2, 10, [9, 1]), retry_after(&admission, 1, 311, [9, 1])], [None; 2]);
    }
}
