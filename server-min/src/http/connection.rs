//! One client's connection: bytes in, requests out; responses in, bytes out.
//!
//! One request is open at a time, and the next is not read until the last response has left. That keeps
//! pipelined responses in order and bounds what a client that never reads can make the server hold.

use super::body::Body;
use super::head::{Head, MAX_HEAD_BYTES};
use super::response::{OPENING, Response};
use hunch_core::refusal::Refusal;
use std::time::{Duration, Instant};

/// Outlasts the 30 s for which the Python SDK keeps a connection, and the 60 s of common load balancers.
pub const IDLE: Duration = Duration::from_secs(75);
/// For a whole head, and between two pieces of a body or of a response.
pub const STALL: Duration = Duration::from_secs(30);
/// After the last response, input is discarded for this long: closing on unread bytes would reset the
/// connection, and a client still sending its body would lose the refusal.
pub const LINGER: Duration = Duration::from_secs(10);
const READ_AHEAD_BYTES: usize = 2 * MAX_HEAD_BYTES;

#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    pub head: Head,
    /// Still compressed, if it was sent so.
    pub body: Vec<u8>,
}

enum State {
    Head,
    Body(Head, Body),
    Answering { keeps_alive: bool, omits_body: bool, has_opened: bool },
    Closing,
    Closed,
}

pub struct Connection {
    state: State,
    input: Vec<u8>,
    has_input_ended: bool,
    output: Vec<u8>,
    sent_bytes: usize,
    /// The latest progress, from which the deadline counts.
    since: Instant,
}

impl Connection {
    pub fn new(now: Instant) -> Connection {
        let (input, output) = (Vec::new(), Vec::new());
        Connection { state: State::Head, input, has_input_ended: false, output, sent_bytes: 0, since: now }
    }

    pub fn wants_input(&self) -> bool {
        !self.has_input_ended && self.input.len() < READ_AHEAD_BYTES
    }

    /// No bytes mean that the client will send no more.
    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        self.has_input_ended |= bytes.is_empty();
        let begins_request = self.is_idle() && self.output.is_empty() && !is_blank(bytes);
        match self.state {
            State::Closing | State::Closed => return,
            State::Head if begins_request => self.since = now,
            State::Body(..) => self.since = now,
            State::Head | State::Answering { .. } => {}
        }
        self.input.extend_from_slice(bytes);
    }

    /// Advances as far as the input and the time allow. What it returns is owed one [`Connection::respond`].
    pub fn poll(&mut self, now: Instant) -> Option<Result<Message, Refusal>> {
        let is_late = self.deadline().is_some_and(|deadline| now >= deadline);
        match &mut self.state {
            _ if !self.output.is_empty() && is_late => self.state = State::Closed,
            _ if !self.output.is_empty() => {}
            State::Head | State::Body(..) => return self.next_message(is_late, now),
            // A client that has gone and one that only closed its sending side look alike until something is
            // sent: then the first resets the connection, and its work can be dropped.
            State::Answering { has_opened: has_opened @ false, .. } if self.has_input_ended => {
                *has_opened = true;
                self.send(OPENING.as_bytes(), now);
            }
            State::Closing if self.has_input_ended || is_late => self.state = State::Closed,
            State::Answering { .. } | State::Closing | State::Closed => {}
        }
        None
    }

    fn next_message(&mut self, is_late: bool, now: Instant) -> Option<Result<Message, Refusal>> {
        let outcome = match self.read(now) {
            Ok(Some(message)) => Ok(message),
            Err(refusal) => Err(refusal),
            Ok(None) if !is_late && !self.has_input_ended => return None,
            Ok(None) if self.is_idle() => {
                self.state = State::Closed;
                return None;
            }
            Ok(None) if is_late => {
                Err(Refusal::usage(408, &format!("The request was still unfinished after {} s.", STALL.as_secs())))
            }
            Ok(None) => Err(Refusal::usage(400, "The connection was closed before the request's end.")),
        };
        // After a framing error there is no telling where the next request starts.
        let head = outcome.as_ref().ok().map(|message| &message.head);
        self.state = State::Answering {
            keeps_alive: head.is_some_and(|head| head.keeps_alive),
            omits_body: head.is_some_and(|head| head.method == "HEAD"),
            has_opened: false,
        };
        Some(outcome)
    }

    fn read(&mut self, now: Instant) -> Result<Option<Message>, Refusal> {
        if let State::Head = self.state {
            let Some((head, length)) = Head::parse(&self.input)? else { return Ok(None) };
            self.input.drain(..length);
            let body = Body::new(head.framing)?;
            if head.expects_continue && !body.is_complete() && self.input.is_empty() {
                self.send(b"HTTP/1.1 100 Continue\r\n\r\n", now);
            }
            self.state = State::Body(head, body);
        }
        let State::Body(head, body) = &mut self.state else { return Ok(None) };
        let taken = body.read(&self.input)?;
        self.input.drain(..taken);
        Ok(body.is_complete().then(|| Message { head: head.clone(), body: std::mem::take(&mut body.bytes) }))
    }

    fn is_idle(&self) -> bool {
        matches!(self.state, State::Head) && is_blank(&self.input)
    }

    pub fn respond(&mut self, response: &Response, now: Instant) {
        let State::Answering { keeps_alive, omits_body, has_opened } = self.state else { return };
        if !has_opened {
            self.send(OPENING.as_bytes(), now);
        }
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
        self.since = now;
        if self.sent_bytes == self.output.len() {
            (self.output, self.sent_bytes) = (Vec::new(), 0);
        }
    }

    /// When [`Connection::poll`] must be called although nothing has happened.
    pub fn deadline(&self) -> Option<Instant> {
        let patience = match self.state {
            _ if !self.output.is_empty() => STALL,
            State::Head if self.is_idle() => IDLE,
            State::Head | State::Body(..) => STALL,
            State::Closing => LINGER,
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

/// Some clients send an empty line after a body.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| b"\r\n".contains(byte))
}
