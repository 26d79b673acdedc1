//! One client's connection: bytes in, requests out; responses in, bytes out.
//!
//! One request is open at a time, and the next is not read until the last response has left. That keeps
//! pipelined responses in order and bounds what a client that never reads can make the server hold.

use super::body::Body;
use super::head::{Framing, Head, MAX_HEAD_BYTES};
use super::response::{OPENING, Response};
use crate::budget::SMALL_BYTES;
use hunch_core::refusal::Refusal;
use std::time::{Duration, Instant};

/// Outlasts the 30 s for which the Python SDK keeps a connection, and the 60 s of common load balancers.
pub const IDLE: Duration = Duration::from_secs(75);
/// The time for a whole head, and the most that a body or a response may fall behind [`MIN_BYTES_PER_SECOND`].
pub const STALL: Duration = Duration::from_secs(30);
pub const MIN_BYTES_PER_SECOND: u32 = 16 << 10;
/// How long input is discarded after the last response: closing on unread bytes would reset the
/// connection, and a client still sending its body would lose the refusal.
pub const LINGER: Duration = Duration::from_secs(10);
/// How long input is discarded when the server is short of connections or of time.
const HURRIED_LINGER: Duration = Duration::from_secs(1);
/// The time between the first two probes of a client that has hung up. It doubles with each.
pub const PROBE: Duration = Duration::from_millis(100);
const READ_AHEAD_BYTES: usize = 2 * MAX_HEAD_BYTES;

/// A whole request.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    pub head: Head,
    /// The body, still compressed if it was sent so.
    pub body: Vec<u8>,
}

enum State {
    Head,
    Body(Box<Head>, Body),
    /// `probes` bytes of [`OPENING`] are out.
    Answering {
        keeps_alive: bool,
        omits_body: bool,
        probes: usize,
    },
    Closing,
    Closed,
}

/// One client's requests and responses, as bytes in and bytes out.
pub struct Connection {
    state: State,
    input: Vec<u8>,
    /// The client has shut its sending side, though some of its bytes may be unread.
    has_hung_up: bool,
    has_input_ended: bool,
    is_hurried: bool,
    output: Vec<u8>,
    sent_bytes: usize,
    /// The instant from which the deadline counts. Each byte of a body or a response moves it on, up to the present.
    since: Instant,
}

impl Connection {
    pub fn new(now: Instant) -> Connection {
        Connection {
            state: State::Head,
            input: Vec::new(),
            has_hung_up: false,
            has_input_ended: false,
            is_hurried: false,
            output: Vec::new(),
            sent_bytes: 0,
            since: now,
        }
    }

    pub fn wants_input(&self) -> bool {
        !self.has_input_ended && self.input.len() < READ_AHEAD_BYTES
    }

    /// No bytes mean that the client will send no more.
    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        self.has_input_ended |= bytes.is_empty();
        self.has_hung_up |= bytes.is_empty();
        if self.is_idle() && self.output.is_empty() && !is_blank(bytes) {
            self.since = now;
        }
        if !matches!(self.state, State::Closing | State::Closed) {
            self.input.extend_from_slice(bytes);
        }
    }

    /// The input's end has arrived, perhaps behind more pipelined requests than are read ahead.
    pub fn hang_up(&mut self) {
        self.has_hung_up = true;
    }

    /// The response that is leaving, or else the next, is the last.
    pub fn close_after_response(&mut self) {
        self.is_hurried = true;
        if matches!(self.state, State::Head) && !self.output.is_empty() {
            (self.state, self.input) = (State::Closing, Vec::new());
        }
    }

    /// Advances as far as the input and the time allow. A message is owed a [`Connection::respond`], and a refusal
    /// an [`Connection::interrupt`] before that.
    ///
    /// A large body is not read unless its head `is_wanted`: its message comes at once, empty, and is the last.
    pub fn poll(&mut self, now: Instant, is_wanted: impl Fn(&Head) -> bool) -> Option<Result<Message, Refusal>> {
        let is_late = self.is_late(now);
        match &mut self.state {
            _ if !self.output.is_empty() && is_late => self.state = State::Closed,
            _ if !self.output.is_empty() => {}
            State::Head | State::Body(..) => return self.next_message(now, is_wanted),
            // A client that has gone and one that only closed its sending side look alike until something is
            // sent: then the first resets the connection, and its work can be dropped. The second may leave later.
            State::Answering { probes, .. } if is_late => {
                let probe = &OPENING.as_bytes()[*probes..=*probes];
                *probes += 1;
                self.send(probe, now);
            }
            State::Closing if self.has_input_ended || is_late => self.state = State::Closed,
            State::Answering { .. } | State::Closing | State::Closed => {}
        }
        None
    }

    fn is_late(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline)
    }

    fn next_message(&mut self, now: Instant, is_wanted: impl Fn(&Head) -> bool) -> Option<Result<Message, Refusal>> {
        let (status, message) = match self.read(now, is_wanted) {
            Ok(Some(message)) => {
                let keeps_alive = message.head.keeps_alive;
                let omits_body = message.head.method == "HEAD";
                self.state = State::Answering { keeps_alive, omits_body, probes: 0 };
                return Some(Ok(message));
            }
            Err(refusal) => return Some(Err(refusal)),
            Ok(None) if !self.is_late(now) && !self.has_input_ended => return None,
            Ok(None) if self.is_idle() => {
                self.state = State::Closed;
                return None;
            }
            Ok(None) if self.has_input_ended => (400, "The connection was closed before the request's end.".into()),
            Ok(None) if self.is_reading_body() => {
                (408, format!("The body fell {} s behind {MIN_BYTES_PER_SECOND} bytes a second.", STALL.as_secs()))
            }
            Ok(None) => (408, format!("The headers were still unfinished after {} s.", STALL.as_secs())),
        };
        Some(Err(Refusal::usage(status, &message)))
    }

    fn read(&mut self, now: Instant, is_wanted: impl Fn(&Head) -> bool) -> Result<Option<Message>, Refusal> {
        if let State::Head = self.state {
            let Some((head, length)) = Head::parse(&self.input)? else { return Ok(None) };
            self.input.drain(..length);
            let framing = head.framing;
            let expects_continue = head.expects_continue;
            let is_small = matches!(framing, Framing::Length(bytes) if bytes <= SMALL_BYTES as u64);
            if framing != Framing::Length(0) && (expects_continue || !is_small) && !is_wanted(&head) {
                return Ok(Some(Message { head: Head { keeps_alive: false, ..head }, body: Vec::new() }));
            }
            let mut body = Body::default();
            let announced = body.announce(framing);
            (self.state, self.since) = (State::Body(Box::new(head), body), now);
            announced?;
            if expects_continue && framing != Framing::Length(0) && self.input.is_empty() {
                self.send(b"HTTP/1.1 100 Continue\r\n\r\n", now);
            }
        }
        let State::Body(head, body) = &mut self.state else { return Ok(None) };
        let before = body.bytes.len();
        let taken = body.read(&self.input)?;
        self.input.drain(..taken);
        self.since = earned(self.since, body.bytes.len() - before, now);
        Ok(body.is_complete().then(|| Message { head: Head::clone(head), body: std::mem::take(&mut body.bytes) }))
    }

    /// Stops reading, since there is no telling where the next request would start, and makes the next response the
    /// last. Returns the head of the request that was being read.
    pub fn interrupt(&mut self) -> Option<Head> {
        let last = |omits_body| State::Answering { keeps_alive: false, omits_body, probes: 0 };
        let head;
        (self.state, head) = match std::mem::replace(&mut self.state, State::Closed) {
            State::Head => (last(false), None),
            State::Body(head, _) => (last(head.method == "HEAD"), Some(*head)),
            State::Answering { omits_body, probes, .. } => {
                (State::Answering { keeps_alive: false, omits_body, probes }, None)
            }
            ended => (ended, None),
        };
        head
    }

    fn is_idle(&self) -> bool {
        matches!(self.state, State::Head) && is_blank(&self.input)
    }

    pub fn is_reading_body(&self) -> bool {
        matches!(self.state, State::Body(..))
    }

    /// A request has begun, and its response has not.
    pub fn is_owed_a_response(&self) -> bool {
        !self.is_idle() && !matches!(self.state, State::Closing | State::Closed)
    }

    /// Beside the little that is read ahead.
    pub fn buffered_bytes(&self) -> usize {
        self.output.len() + if let State::Body(_, body) = &self.state { body.bytes.len() } else { 0 }
    }

    pub fn respond(&mut self, response: &Response, now: Instant) {
        let State::Answering { keeps_alive, omits_body, probes } = self.state else { return };
        let keeps_alive = keeps_alive && !self.is_hurried;
        self.send(&OPENING.as_bytes()[probes..], now);
        self.send(response.head(keeps_alive).as_bytes(), now);
        if !omits_body {
            self.send(&response.body, now);
        }
        if keeps_alive {
            self.state = State::Head;
        } else {
            (self.state, self.input) = (State::Closing, Vec::new());
        }
    }

    fn send(&mut self, bytes: &[u8], now: Instant) {
        self.output.extend_from_slice(bytes);
        self.since = now;
    }

    pub fn output(&self) -> &[u8] {
        &self.output[self.sent_bytes..]
    }

    /// The first `bytes` of the output have left.
    pub fn sent(&mut self, bytes: usize, now: Instant) {
        self.sent_bytes += bytes;
        self.since = earned(self.since, bytes, now);
        if self.sent_bytes == self.output.len() {
            (self.output, self.sent_bytes, self.since) = (Vec::new(), 0, now);
        }
    }

    /// When [`Connection::poll`] must be called although nothing has happened.
    pub fn deadline(&self) -> Option<Instant> {
        let patience = match self.state {
            _ if !self.output.is_empty() => STALL,
            State::Head if self.is_idle() => IDLE,
            State::Head | State::Body(..) => STALL,
            State::Closing if self.is_hurried => HURRIED_LINGER,
            State::Closing => LINGER,
            State::Answering { probes, .. } if self.has_hung_up && probes < OPENING.len() => {
                PROBE * ((1 << probes) / 2)
            }
            State::Answering { .. } | State::Closed => return None,
        };
        Some(self.since + patience)
    }

    /// The last response has left, so the socket's sending side can be shut.
    pub fn has_output_ended(&self) -> bool {
        matches!(self.state, State::Closing) && self.output.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }
}

/// `since`, moved on by the time that `bytes` may take.
fn earned(since: Instant, bytes: usize, now: Instant) -> Instant {
    now.min(since + Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND)
}

/// Whether the bytes are only line ends, which some clients send after a body.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| b"\r\n".contains(byte))
}
