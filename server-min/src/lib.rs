//! A small HTTP server for the System One protocol. It knows no model and no device.
//!
//! Three threads form a pipeline: the event loop owns every socket, a second thread decompresses and
//! prepares the requests that wait, and the caller's own thread answers them. Only `event_loop` and
//! `workers` touch sockets, threads or clocks; the rest is handed its bytes and its time.

mod encoding;
mod event_loop;
mod http;
mod queue;
mod routes;
mod workers;

pub use routes::Description;

use event_loop::{EventLoop, Mailbox, Notice};
use hunch_core::refusal::Refusal;
use queue::Queue;
use routes::Routes;
use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use workers::Inbox;

/// The largest request body, before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;

/// A bound port. Its routes answer 503 until [`Server::serve`] is called.
pub struct Server {
    address: SocketAddr,
    max_queue: usize,
    mailbox: Mailbox,
    jobs: Inbox,
    event_loop: JoinHandle<io::Error>,
}

impl Server {
    /// `max_queue` bounds the requests that are waiting or running; one more gets a 529.
    pub fn bind(address: SocketAddr, max_queue: usize) -> io::Result<Server> {
        let listener = mio::net::TcpListener::bind(address)?;
        let address = listener.local_addr()?;
        let (event_loop, mailbox, jobs) = EventLoop::new(listener, Queue::new(max_queue))?;
        let event_loop = std::thread::Builder::new().name("event loop".into()).spawn(|| event_loop.run())?;
        Ok(Server { address, max_queue, mailbox, jobs, event_loop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests in the order they came, for as long as the event loop lives, and returns what ended it.
    ///
    /// `prepare` turns a request's JSON into work, on a thread of its own while `answer` is turning earlier work
    /// into the body of a 200 on this one. Once `on_ready` is called, no request gets a 503.
    pub fn serve<Work: Send>(
        self,
        description: Description,
        on_ready: impl FnOnce(),
        prepare: impl FnMut(&[u8]) -> Result<Work, Refusal> + Send,
        answer: impl FnMut(Work) -> Result<Vec<u8>, Refusal>,
    ) -> io::Error {
        self.mailbox.post(Notice::Ready(Routes::new(description, self.max_queue)));
        on_ready();
        workers::run(self.jobs, &self.mailbox, prepare, answer);
        self.event_loop.join().unwrap_or_else(|_| io::Error::other("the event loop panicked"))
    }
}
