//! The thread that owns the sockets. It sleeps until one is ready, a worker posts a notice or a deadline passes.

use crate::budget::busy;
use crate::dispatcher::{Client, Dispatcher};
use crate::http::Connection;
use crate::log;
use crate::mailbox::{Mailbox, Notice, Outcome};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const LISTENER: Token = Token(0);
const MAILBOX: Token = Token(1);
const FIRST_CLIENT: usize = 2;
const READ_BYTES: usize = 64 << 10;
/// A client gets this many reads and writes before the others have their turn, and the listener as many accepts.
const ROUNDS_PER_TURN: usize = 16;
/// The wait before accepting again after the process ran out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// The most connections over the limit that stay open for a moment, to let their 529 arrive.
const MAX_TURNED_AWAY: usize = 16;
/// How long the refusals of [`Notice::Fail`] have to leave.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How long the port stays open after [`Notice::Overdue`], so that a check of `/health` meets the 503.
const OVERDUE_LINGER: Duration = Duration::from_secs(2);

/// The listener, the clients' sockets, and whose turn it is.
pub struct EventLoop {
    poll: Poll,
    listener: TcpListener,
    mailbox: Arc<Mailbox>,
    notices: Receiver<Notice>,
    /// The clients by key. A key is never used twice, so a late response cannot reach another client.
    clients: HashMap<usize, (TcpStream, Client)>,
    next_client: usize,
    /// The clients that came over the limit.
    turned_away: BTreeSet<usize>,
    /// Clients that may have something to do. Readiness comes only on edges, so it has to be remembered.
    due: BTreeSet<usize>,
    /// When to wake, which is no later than any deadline.
    alarm: Option<Instant>,
    /// When the loop ends in any case, after a [`Notice::Fail`].
    ends_by: Option<Instant>,
    /// The cause that [`Notice::Overdue`] gave.
    overdue: Option<String>,
    buffer: Vec<u8>,
    dispatcher: Dispatcher,
}

impl EventLoop {
    pub fn new(mut listener: TcpListener, dispatcher: Dispatcher) -> io::Result<(EventLoop, Arc<Mailbox>)> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (mailbox, notices) = Mailbox::new(Waker::new(poll.registry(), MAILBOX)?);
        let mailbox = Arc::new(mailbox);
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
            overdue: None,
            buffer: vec![0; READ_BYTES],
            dispatcher,
        };
        Ok((event_loop, mailbox))
    }

    /// Returns `Ok` after a whole drain.
    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.turn_until_the_end();
        drop((self.listener, self.clients));
        self.dispatcher.log.finish();
        self.mailbox.close();
        outcome
    }

    fn turn_until_the_end(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.is_drained() {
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
        let cause = self.overdue.as_deref().unwrap_or("the drain was cut short");
        self.ends_by.map_or(Ok(()), |_| Err(io::Error::other(cause)))
    }

    fn is_drained(&self) -> bool {
        self.dispatcher.is_draining
            && self.overdue.is_none()
            && self.clients.values().all(|(_, client)| !client.is_awaited)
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
            let mut client = self.dispatcher.client(key, peer, now);
            let most = self.dispatcher.options.max_connections;
            if self.dispatcher.connections < most {
                self.dispatcher.connections += 1;
            } else {
                if let Some(&oldest) = self.turned_away.first().filter(|_| self.turned_away.len() >= MAX_TURNED_AWAY) {
                    self.remove(oldest, now);
                }
                self.turned_away.insert(key);
                client.connection.close_after_response();
                self.dispatcher.turn_away(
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
            self.dispatcher.connections -= usize::from(!self.turned_away.remove(&key));
            self.dispatcher.forget(client, now);
        }
    }

    fn heed(&mut self, notice: Notice, now: Instant) {
        match notice {
            Notice::Ready(pages, heeded) => {
                self.dispatcher.pages = Some(pages);
                drop(heeded);
            }
            Notice::Finished(origin, outcome) => {
                self.dispatcher.release();
                let Some((_, client)) = self.clients.get_mut(&origin.client).filter(|_| !origin.is_gone()) else {
                    return;
                };
                match outcome {
                    Outcome::Answered { reply, render } => self.dispatcher.answer(client, reply, render, now),
                    Outcome::Refused(refusal) => self.dispatcher.refuse(client, refusal, now),
                    Outcome::Overloaded(overload) => self.dispatcher.refuse_for_load(client, overload, now),
                    Outcome::Abandoned => {}
                }
                self.due.insert(origin.client);
            }
            Notice::Drain => self.drain(),
            Notice::Overdue(cause) => {
                self.dispatcher.log.write(&format!("event=overdue cause={}", log::quoted(&cause)));
                self.ends_by.get_or_insert(now + OVERDUE_LINGER);
                self.overdue = Some(cause.clone());
                self.heed(Notice::Fail(hunch_core::Error(cause).into()), now);
            }
            Notice::Fail(refusal) => {
                self.drain();
                self.ends_by.get_or_insert(now + LAST_WORDS);
                for (&key, (_, client)) in &mut self.clients {
                    if client.connection.is_owed_a_response() {
                        self.dispatcher.turn_away(client, refusal.clone(), now);
                        self.due.insert(key);
                    }
                }
            }
        }
    }

    fn drain(&mut self) {
        if std::mem::replace(&mut self.dispatcher.is_draining, true) {
            return;
        }
        for (&key, (_, client)) in &mut self.clients {
            client.is_awaited = client.connection.is_owed_a_response() || !client.connection.output().is_empty();
            client.connection.close_after_response();
            self.due.insert(key);
        }
        let awaited = self.clients.values().filter(|(_, client)| client.is_awaited).count();
        self.dispatcher.log.write(&format!("event=draining requests={awaited}"));
    }

    fn take_turn(&mut self, key: usize, now: Instant) {
        let Some((socket, client)) = self.clients.get_mut(&key) else { return };
        let mut is_busy = Ok(true);
        for _ in 0..ROUNDS_PER_TURN {
            self.dispatcher.attend(client, now);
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
