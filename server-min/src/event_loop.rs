//! The thread that owns the sockets. It sleeps until one is ready, a worker posts a notice or a deadline passes.

use crate::http::{Connection, Message, Response};
use crate::queue::{Job, Origin, Queue};
use crate::routes::{Routed, Routes, route};
use crate::workers::{self, Inbox, Outbox};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

const LISTENER: Token = Token(0);
const MAILBOX: Token = Token(1);
const FIRST_CLIENT: usize = 2;
const READ_BYTES: usize = 64 << 10;
/// A client gets this many reads and writes before the others have their turn.
const ROUNDS_PER_TURN: usize = 16;
/// The wait before accepting again after the process ran out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub enum Notice {
    Ready(Routes),
    /// No response if the client had gone.
    Finished(Origin, Option<Response>),
}

/// How the other threads reach the loop.
pub struct Mailbox {
    notices: Sender<Notice>,
    waker: Waker,
}

impl Mailbox {
    pub fn post(&self, notice: Notice) {
        // Either fails only if the loop has ended, which the workers learn from their own channel.
        let _ = self.notices.send(notice);
        let _ = self.waker.wake();
    }
}

struct Client {
    socket: TcpStream,
    connection: Connection,
    /// The workers hold its weak half.
    presence: Arc<()>,
}

pub struct EventLoop {
    poll: Poll,
    listener: TcpListener,
    notices: Receiver<Notice>,
    /// A key is never used twice, so a late response cannot reach another client.
    clients: HashMap<usize, Client>,
    next_client: usize,
    /// Clients that may have something to do. Readiness comes only on edges, so it has to be remembered.
    due: BTreeSet<usize>,
    /// No later than any deadline.
    alarm: Option<Instant>,
    buffer: Vec<u8>,
    desk: Desk,
}

impl EventLoop {
    pub fn new(mut listener: TcpListener, queue: Queue) -> io::Result<(EventLoop, Mailbox, Inbox)> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (to_loop, notices) = mpsc::channel();
        let mailbox = Mailbox { notices: to_loop, waker: Waker::new(poll.registry(), MAILBOX)? };
        let (to_workers, jobs) = workers::channel();
        let event_loop = EventLoop {
            poll,
            listener,
            notices,
            clients: HashMap::new(),
            next_client: FIRST_CLIENT,
            due: BTreeSet::new(),
            alarm: None,
            buffer: vec![0; READ_BYTES],
            desk: Desk { routes: None, queue, to_workers, run_id: RandomState::new().hash_one(0), responses: 0 },
        };
        Ok((event_loop, mailbox, jobs))
    }

    pub fn run(mut self) -> io::Error {
        let mut events = Events::with_capacity(256);
        loop {
            let until_alarm = self.alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, if self.due.is_empty() { until_alarm } else { Some(Duration::ZERO) }) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return error,
                _ => {}
            }
            let now = Instant::now();
            for event in &events {
                match event.token() {
                    LISTENER => self.accept(now),
                    MAILBOX => {}
                    Token(key) if event.is_error() => drop(self.clients.remove(&key)),
                    Token(key) => drop(self.due.insert(key)),
                }
            }
            if self.alarm.take_if(|alarm| now >= *alarm).is_some() {
                self.accept(now);
                self.check_deadlines(now);
            }
            self.read_notices(now);
            for key in std::mem::take(&mut self.due) {
                self.take_turn(key, now);
            }
        }
    }

    fn wake_by(&mut self, deadline: Option<Instant>) {
        self.alarm = self.alarm.into_iter().chain(deadline).min();
    }

    fn check_deadlines(&mut self, now: Instant) {
        let deadlines = self.clients.iter().filter_map(|(&key, client)| Some((key, client.connection.deadline()?)));
        let (passed, ahead): (Vec<_>, Vec<_>) = deadlines.partition(|&(_, deadline)| deadline <= now);
        self.due.extend(passed.into_iter().map(|(key, _)| key));
        self.wake_by(ahead.into_iter().map(|(_, deadline)| deadline).min());
    }

    fn accept(&mut self, now: Instant) {
        loop {
            let mut socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => return self.wake_by(Some(now + ACCEPT_RETRY)),
            };
            let key = self.next_client;
            self.next_client += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if socket.set_nodelay(true).and(self.poll.registry().register(&mut socket, Token(key), interest)).is_ok() {
                self.clients.insert(key, Client { socket, connection: Connection::new(now), presence: Arc::new(()) });
                self.due.insert(key);
            }
        }
    }

    fn read_notices(&mut self, now: Instant) {
        for notice in self.notices.try_iter() {
            match notice {
                Notice::Ready(routes) => self.desk.routes = Some(routes),
                Notice::Finished(origin, response) => {
                    self.desk.queue.release(origin.ticket);
                    if let (Some(client), Some(response)) = (self.clients.get_mut(&origin.client), response) {
                        self.desk.respond(client, response, now);
                        self.due.insert(origin.client);
                    }
                }
            }
        }
    }

    fn take_turn(&mut self, key: usize, now: Instant) {
        let Some(client) = self.clients.get_mut(&key) else { return };
        let mut is_busy = Ok(true);
        for _ in 0..ROUNDS_PER_TURN {
            match client.connection.poll(now) {
                Some(Ok(message)) => self.desk.take(key, client, message, now),
                Some(Err(refusal)) => self.desk.respond(client, refusal.into(), now),
                None => {}
            }
            is_busy = client.transfer(&mut self.buffer, now);
            if !matches!(is_busy, Ok(true)) {
                break;
            }
        }
        match is_busy {
            Ok(true) => drop(self.due.insert(key)),
            Ok(false) if !client.connection.is_closed() => {
                let deadline = client.connection.deadline();
                self.wake_by(deadline);
            }
            Ok(false) | Err(_) => drop(self.clients.remove(&key)),
        }
    }
}

impl Client {
    /// One write or, failing that, one read. False if neither can be done until the socket is ready again.
    fn transfer(&mut self, buffer: &mut [u8], now: Instant) -> io::Result<bool> {
        let Client { socket, connection, .. } = self;
        if connection.is_closed() {
            return Ok(false);
        }
        if !connection.output().is_empty()
            && let Some(bytes) = unless_blocked(socket.write(connection.output()))?
        {
            connection.sent(bytes, now);
            if connection.has_output_ended() {
                socket.shutdown(Shutdown::Write)?;
            }
            return Ok(true);
        }
        if connection.wants_input()
            && let Some(bytes) = unless_blocked(socket.read(buffer))?
        {
            connection.receive(&buffer[..bytes], now);
            return Ok(true);
        }
        Ok(false)
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// Where whole requests are answered or sent on.
struct Desk {
    routes: Option<Routes>,
    queue: Queue,
    to_workers: Outbox,
    /// Random, so that request ids differ between restarts and replicas.
    run_id: u64,
    responses: u64,
}

impl Desk {
    fn take(&mut self, key: usize, client: &mut Client, Message { head, body }: Message, now: Instant) {
        let encoding = match route(&head, self.routes.as_ref()) {
            Routed::Answered(response) => return self.respond(client, response, now),
            Routed::ToModel(encoding) => encoding,
        };
        match self.queue.admit(body.len()) {
            Ok(ticket) => {
                let origin = Origin { ticket, client: key, presence: Arc::downgrade(&client.presence), arrived: now };
                self.to_workers.send(Job { origin, encoding, body }, self.queue.requests() == 1);
            }
            Err(refusal) => self.respond(client, refusal.into(), now),
        }
    }

    fn respond(&mut self, client: &mut Client, response: Response, now: Instant) {
        self.responses += 1;
        let response = response
            .with("Date", httpdate::fmt_http_date(SystemTime::now()))
            .with("x-typesafe-request-id", format!("{:016x}-{}", self.run_id, self.responses));
        client.connection.respond(&response, now);
    }
}
