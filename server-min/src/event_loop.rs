//! The thread that owns the sockets. It sleeps until one is ready, a worker posts a notice or a deadline passes.

use crate::budget::busy;
use crate::desk::{Client, Desk};
use crate::http::Connection;
use crate::pages::Pages;
use crate::workers::{Origin, Outcome};
use hunch_core::refusal::Refusal;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

const LISTENER: Token = Token(0);
const MAILBOX: Token = Token(1);
const FIRST_CLIENT: usize = 2;
const READ_BYTES: usize = 64 << 10;
/// A client gets this many reads and writes before the others have their turn, and the listener as many accepts.
const ROUNDS_PER_TURN: usize = 16;
/// The wait before accepting again after the process ran out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// So many connections over the limit stay open for a moment, to let their 529 arrive.
const MAX_TURNED_AWAY: usize = 16;
/// How long the refusals of [`Notice::Fail`] have to leave.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub enum Notice {
    Ready(Pages),
    Finished(Origin, Outcome),
    Drain,
    /// Give this to every request that has begun, and end.
    Fail(Refusal),
}

/// How the other threads reach the loop.
pub struct Mailbox {
    notices: Sender<Notice>,
    waker: Waker,
    is_closed: AtomicBool,
}

impl Mailbox {
    pub fn post(&self, notice: Notice) {
        // Either fails only if the loop has ended, which the workers learn from their own channel.
        let _ = self.notices.send(notice);
        let _ = self.waker.wake();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}

pub struct EventLoop {
    poll: Poll,
    listener: TcpListener,
    mailbox: Arc<Mailbox>,
    notices: Receiver<Notice>,
    /// A key is never used twice, so a late response cannot reach another client.
    clients: HashMap<usize, (TcpStream, Client)>,
    next_client: usize,
    /// The clients that came over the limit.
    turned_away: BTreeSet<usize>,
    /// Clients that may have something to do. Readiness comes only on edges, so it has to be remembered.
    due: BTreeSet<usize>,
    /// No later than any deadline.
    alarm: Option<Instant>,
    /// Set by [`Notice::Fail`].
    ends_by: Option<Instant>,
    buffer: Vec<u8>,
    desk: Desk,
}

impl EventLoop {
    pub fn new(mut listener: TcpListener, desk: Desk) -> io::Result<(EventLoop, Arc<Mailbox>)> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (to_loop, notices) = mpsc::channel();
        let waker = Waker::new(poll.registry(), MAILBOX)?;
        let mailbox = Arc::new(Mailbox { notices: to_loop, waker, is_closed: AtomicBool::new(false) });
        let event_loop = EventLoop {
            poll,
            listener,
            mailbox: mailbox.clone(),
            notices,
            clients: HashMap::new(),
            next_client: FIRST_CLIENT,
            turned_away: BTreeSet::new(),
            due: BTreeSet::new(),
            alarm: None,
            ends_by: None,
            buffer: vec![0; READ_BYTES],
            desk,
        };
        Ok((event_loop, mailbox))
    }

    /// Returns `Ok` after a whole drain.
    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.turn_until_the_end();
        drop((self.listener, self.clients));
        self.desk.log.finish();
        self.mailbox.is_closed.store(true, Ordering::Release);
        outcome
    }

    fn turn_until_the_end(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.desk.is_draining || self.clients.values().any(|(_, client)| client.is_awaited) {
            self.wake_by(self.ends_by);
            let until_alarm = self.alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, if self.due.is_empty() { until_alarm } else { Some(Duration::ZERO) }) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let now = Instant::now();
            if self.ends_by.is_some_and(|end| now >= end) {
                break;
            }
            for event in &events {
                match event.token() {
                    MAILBOX => {}
                    Token(key) if event.is_error() && key >= FIRST_CLIENT => self.remove(key, now),
                    Token(key) => {
                        if let Some((_, client)) = self.clients.get_mut(&key).filter(|_| event.is_read_closed()) {
                            client.connection.hang_up();
                        }
                        self.due.insert(key);
                    }
                }
            }
            if self.alarm.take_if(|alarm| now >= *alarm).is_some() {
                self.due.insert(LISTENER.0);
                self.check_deadlines(now);
            }
            while let Ok(notice) = self.notices.try_recv() {
                self.heed(notice, now);
            }
            // The listener comes last, when those who have left have made room.
            for key in std::mem::take(&mut self.due).into_iter().rev() {
                if key == LISTENER.0 { self.accept(now) } else { self.take_turn(key, now) }
            }
        }
        self.ends_by.map_or(Ok(()), |_| Err(io::Error::other("the drain was cut short")))
    }

    fn wake_by(&mut self, deadline: Option<Instant>) {
        self.alarm = self.alarm.into_iter().chain(deadline).min();
    }

    fn check_deadlines(&mut self, now: Instant) {
        let deadlines =
            self.clients.iter().filter_map(|(&key, (_, client))| Some((key, client.connection.deadline()?)));
        let (passed, ahead): (Vec<_>, Vec<_>) = deadlines.partition(|&(_, deadline)| deadline <= now);
        self.due.extend(passed.into_iter().map(|(key, _)| key));
        self.wake_by(ahead.into_iter().map(|(_, deadline)| deadline).min());
    }

    fn accept(&mut self, now: Instant) {
        for _ in 0..ROUNDS_PER_TURN {
            let (mut socket, peer) = match self.listener.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => return self.wake_by(Some(now + ACCEPT_RETRY)),
            };
            let key = self.next_client;
            self.next_client += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if socket.set_nodelay(true).and(self.poll.registry().register(&mut socket, Token(key), interest)).is_err() {
                continue;
            }
            let (mut client, most) = (self.desk.client(key, peer, now), self.desk.options.max_connections);
            if self.desk.connections < most {
                self.desk.connections += 1;
            } else {
                if let Some(&oldest) = self.turned_away.first().filter(|_| self.turned_away.len() >= MAX_TURNED_AWAY) {
                    self.remove(oldest, now);
                }
                self.turned_away.insert(key);
                client.connection.close_after_response();
                self.desk.turn_away(
                    &mut client,
                    busy(&format!("The server has its limit of {most} connections.")),
                    now,
                );
            }
            self.clients.insert(key, (socket, client));
            self.take_turn(key, now);
        }
        self.due.insert(LISTENER.0);
    }

    fn remove(&mut self, key: usize, now: Instant) {
        if let Some((_, client)) = self.clients.remove(&key) {
            self.desk.connections -= usize::from(!self.turned_away.remove(&key));
            self.desk.forget(client, now);
        }
    }

    fn heed(&mut self, notice: Notice, now: Instant) {
        match notice {
            Notice::Ready(pages) => self.desk.pages = Some(pages),
            Notice::Finished(origin, outcome) => {
                self.desk.release();
                let Some((_, client)) = self.clients.get_mut(&origin.client).filter(|_| !origin.is_gone()) else {
                    return;
                };
                match outcome {
                    Outcome::Answered { reply, render } => self.desk.answer(client, reply, render, now),
                    Outcome::Refused(refusal) => self.desk.refuse(client, refusal, now),
                    Outcome::Abandoned => {}
                }
                self.due.insert(origin.client);
            }
            Notice::Drain => self.drain(),
            Notice::Fail(refusal) => {
                self.drain();
                self.ends_by.get_or_insert(now + LAST_WORDS);
                for (&key, (_, client)) in &mut self.clients {
                    if client.connection.is_owed_a_response() {
                        self.desk.turn_away(client, refusal.clone(), now);
                        self.due.insert(key);
                    }
                }
            }
        }
    }

    fn drain(&mut self) {
        if std::mem::replace(&mut self.desk.is_draining, true) {
            return;
        }
        for (&key, (_, client)) in &mut self.clients {
            client.is_awaited = client.connection.is_owed_a_response() || !client.connection.output().is_empty();
            client.connection.close_after_response();
            self.due.insert(key);
        }
        let awaited = self.clients.values().filter(|(_, client)| client.is_awaited).count();
        self.desk.log.write(&format!("event=draining requests={awaited}"));
    }

    fn take_turn(&mut self, key: usize, now: Instant) {
        let Some((socket, client)) = self.clients.get_mut(&key) else { return };
        let mut is_busy = Ok(true);
        for _ in 0..ROUNDS_PER_TURN {
            self.desk.attend(client, now);
            is_busy = transfer(socket, &mut client.connection, &mut self.buffer, now);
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
            Ok(false) | Err(_) => self.remove(key, now),
        }
    }
}

/// One write or, failing that, one read. False if neither can be done until the socket is ready again.
fn transfer(socket: &mut TcpStream, connection: &mut Connection, buffer: &mut [u8], now: Instant) -> io::Result<bool> {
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

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
