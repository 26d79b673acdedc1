//! A small HTTP server for the System One protocol. It knows no model and no device.
//!
//! The event loop owns every socket, a few threads decompress and prepare the requests that wait, and the caller's
//! own thread steps the [`Model`]. Only `event_loop`, `workers`, `watchdog` and `log` touch sockets or threads;
//! `dispatcher` reads the date and the process's memory, `queue` the clock, and the rest is handed its bytes and its time.

mod access;
mod admission;
mod budget;
mod dispatcher;
mod encoding;
mod event_loop;
mod http;
mod keys;
mod log;
mod mailbox;
mod metrics;
mod model;
mod multipart;
mod page;
mod pages;
mod queue;
mod routes;
mod watchdog;
mod workers;

pub use access::Access;
pub use keys::Keys;
pub use model::{Call, Description, Metric, Model, Received, Reply};

use dispatcher::Dispatcher;
use event_loop::EventLoop;
use hunch_core::refusal::Refusal;
use mailbox::{Mailbox, Notice};
use pages::Pages;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use workers::Inbox;

/// The largest request body, before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;

/// Who may call a server, and how much it takes on.
#[derive(Clone)]
pub struct Options {
    /// The most requests that may be waiting or running; one more gets a 529.
    pub max_queue: usize,
    /// The most open connections; one more gets a 529.
    pub max_connections: usize,
    pub keys: Keys,
    pub access: Access,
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
        access: Access::OWN,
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
        let address = listener.local_addr()?;
        let max_queue = options.max_queue;
        let (to_workers, jobs) = workers::channel();
        let (event_loop, mailbox) = EventLoop::new(listener, Dispatcher::new(options, address, to_workers)?)?;
        let event_loop = std::thread::Builder::new().name("event loop".into()).spawn(|| event_loop.run())?;
        Ok(Server { address, max_queue, mailbox, jobs, event_loop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.mailbox.clone())
    }

    /// Answers requests until a drain has ended, which is `Ok`, or until a fault. After a step that never ends,
    /// this never returns, and [`Stopper::has_ended`] tells another thread to end the process.
    ///
    /// `prepare` turns requests into work on threads of its own, while `model` steps on
    /// this one. Once `on_ready` is called, no request gets a 503 before a drain.
    pub fn serve<M: Model>(
        self,
        description: Description,
        on_ready: impl FnOnce(),
        prepare: impl Fn(Received) -> Result<M::Work, Refusal> + Sync,
        model: M,
    ) -> io::Result<()> {
        let Description { step_limit, max_wait, .. } = description;
        let (heeded, until_heeded) = std::sync::mpsc::channel();
        self.mailbox.post(Notice::Ready(Pages::new(description, self.max_queue), heeded));
        // A loop that is in the middle of a client's turn would still give that client a 503.
        let _ = until_heeded.recv();
        on_ready();
        let answered = workers::run(self.jobs, &self.mailbox, prepare, model, step_limit, max_wait);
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

/// The settings of every property test here.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
