//! The server as a process: its signals, its way out and its descriptors.

use anyhow::{Context, Result};
use hunch_server::Stopper;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How often the watch looks at the server.
const TICK: Duration = Duration::from_millis(100);
/// How long the main thread has to end the process itself once the last response has left. A device that hangs or a
/// log that nobody reads can hold it for ever.
const GRACE: Duration = Duration::from_secs(3);
/// Descriptors that are not for connections: the driver's, the model's files, and connections being turned away.
const OWN_DESCRIPTORS: u64 = 160;

/// Where the handler writes a byte for each signal.
static SIGNALS: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_signal(_: libc::c_int) {
    // SAFETY: `write` may be called in a handler, its one byte is static, and the descriptor is never closed.
    unsafe { libc::write(SIGNALS.load(SeqCst), b"!".as_ptr().cast(), 1) };
}

/// A thread that turns SIGTERM and SIGINT into a drain, and makes sure that the process ends when its server has.
#[derive(Default)]
pub struct Watch {
    is_ready: AtomicBool,
    has_succeeded: OnceLock<bool>,
}

impl Watch {
    pub fn start(stopper: Stopper, drain: Duration) -> Result<Arc<Watch>> {
        let failed = "cannot watch for signals";
        let (signals, handlers_end) = UnixStream::pair().context(failed)?;
        signals.set_read_timeout(Some(TICK)).and(handlers_end.set_nonblocking(true)).context(failed)?;
        SIGNALS.store(handlers_end.into_raw_fd(), SeqCst);
        for signal in [libc::SIGTERM, libc::SIGINT] {
            // SAFETY: the handler has the signature that `signal` expects, and does only what a handler may.
            unsafe { libc::signal(signal, on_signal as extern "C" fn(libc::c_int) as libc::sighandler_t) };
        }
        let watch = Arc::new(Watch::default());
        let own = watch.clone();
        let thread = std::thread::Builder::new().name("signals".into());
        thread.spawn(move || own.run(signals, &stopper, drain)).context(failed)?;
        Ok(watch)
    }

    pub fn note_ready(&self) {
        self.is_ready.store(true, SeqCst);
    }

    pub fn note_outcome(&self, has_succeeded: bool) {
        let _ = self.has_succeeded.set(has_succeeded);
    }

    fn run(&self, mut signals: UnixStream, stopper: &Stopper, drain: Duration) {
        let (mut first_signal, mut is_cut_short) = (None::<Instant>, false);
        while !stopper.has_ended() && self.has_succeeded.get().is_none() {
            let is_signalled = signals.read(&mut [0]).is_ok();
            match first_signal {
                None if is_signalled => {
                    first_signal = Some(Instant::now());
                    stopper.drain();
                }
                Some(first) if (is_signalled || first.elapsed() >= drain) && !stopper.has_ended() => {
                    is_cut_short = true;
                    stopper.cut_short();
                }
                _ => {}
            }
        }
        // A load cannot be interrupted, and need not be: whatever it writes is resumed or written again.
        let is_loading = !self.is_ready.load(SeqCst) && self.has_succeeded.get().is_none();
        if !is_loading {
            std::thread::sleep(GRACE);
        }
        let has_succeeded =
            self.has_succeeded.get().copied().unwrap_or(is_loading && first_signal.is_some() && !is_cut_short);
        // SAFETY: `_exit` has no preconditions. Unlike `exit`, it runs no destructors under the threads that go on.
        unsafe { libc::_exit(if has_succeeded { 0 } else { 1 }) }
    }
}

/// Raises the limit on descriptors as far as `connections` need and the system allows, and returns how many fit.
pub fn make_room_for(connections: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the call to write.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return connections;
    }
    let raised = libc::rlimit { rlim_cur: (connections as u64 + OWN_DESCRIPTORS).min(limit.rlim_max), ..limit };
    // SAFETY: `raised` is valid for the call to read.
    if raised.rlim_cur > limit.rlim_cur && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
        limit = raised;
    }
    let descriptors = limit.rlim_cur;
    let room = (descriptors - OWN_DESCRIPTORS.min(descriptors / 2)).min(connections as u64) as usize;
    if room < connections {
        eprintln!(
            "warning: the process may open {descriptors} files, so --max-connections is {room}, not {connections}. \
             Raise the hard limit (ulimit -Hn, or LimitNOFILE)."
        );
    }
    room
}
