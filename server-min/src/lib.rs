//! A small HTTP server for the System One protocol. It knows no model and no device.
//!
//! The event loop owns every socket, a few threads decompress and prepare the requests that wait, and the caller's
//! own thread steps the [`Model`]. Only `event_loop`, `workers` and `log` touch sockets or threads; the rest is
//! handed its bytes and its time.

mod budget;
mod desk;
mod encoding;
mod event_loop;
mod http;
mod keys;
mod log;
mod metrics;
mod model;
mod pages;
mod routes;
mod workers;

pub use keys::Keys;
pub use model::{Call, Description, Metric, Model, Reply};

use desk::Desk;
use event_loop::{EventLoop, Mailbox, Notice};
use hunch_core::refusal::Refusal;
use pages::Pages;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use workers::Inbox;

/// The largest request body, before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Options {
    /// Requests that may be waiting or running; one more gets a 529.
    pub max_queue: usize,
    /// One more gets a 529.
    pub max_connections: usize,
    pub keys: Keys,
    /// The status of a request that is over a token limit.
    pub over_limit_status: u16,
    /// Whether every request gets a line on standard error. One that gets a 500 always does.
    pub logs_requests: bool,
}

impl Options {
    pub const DEFAULT: Options = Options {
        max_queue: 256,
        max_connections: 1024,
        keys: Keys::NONE,
        over_limit_status: 400,
        logs_requests: false,
    };
}

/// A bound port. The model's routes answer 503 until [`Server::serve`] is called.
pub struct Server {
    address: SocketAddr,
    max_queue: usize,
    mailbox: Arc<Mailbox>,
    jobs: Inbox,
    event_loop: JoinHandle<io::Result<()>>,
}

impl Server {
    pub fn bind(address: SocketAddr, options: Options) -> io::Result<Server> {
        let listener = mio::net::TcpListener::bind(address)?;
        let (address, max_queue) = (listener.local_addr()?, options.max_queue);
        let (to_workers, jobs) = workers::channel();
        let (event_loop, mailbox) = EventLoop::new(listener, Desk::new(options, to_workers)?)?;
        let event_loop = std::thread::Builder::new().name("event loop".into()).spawn(|| event_loop.run())?;
        Ok(Server { address, max_queue, mailbox, jobs, event_loop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.mailbox.clone())
    }

    /// Answers requests until a drain has ended, which is `Ok`, or until a fault.
    ///
    /// `prepare` turns calls into work on threads of its own while `model` steps on this one. Once `on_ready` is
    /// called, no request gets a 503 before a drain.
    pub fn serve<M: Model>(
        self,
        description: Description,
        on_ready: impl FnOnce(),
        prepare: impl Fn(Call) -> Result<M::Work, Refusal> + Sync,
        model: M,
    ) -> io::Result<()> {
        self.mailbox.post(Notice::Ready(Pages::new(description, self.max_queue)));
        on_ready();
        let answered = workers::run(self.jobs, &self.mailbox, prepare, model);
        let ended = self.event_loop.join().unwrap_or_else(|_| Err(io::Error::other("the event loop panicked")));
        answered.map_err(io::Error::other).and(ended)
    }
}

/// Ends a server from another thread, whether or not its model is ready.
pub struct Stopper(Arc<Mailbox>);

impl Stopper {
    /// Requests that have begun are answered, and later ones get a 503.
    pub fn drain(&self) {
        self.0.post(Notice::Drain);
    }

    /// Requests that are still unanswered get a 503 too, and [`Server::serve`] returns an error.
    pub fn cut_short(&self) {
        self.0.post(Notice::Fail(routes::draining()));
    }

    /// Whether the last response has left and the log is written.
    pub fn has_ended(&self) -> bool {
        self.0.is_closed()
    }
}
