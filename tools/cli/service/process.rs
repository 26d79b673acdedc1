//! The server as a process: its signals, its way out and its descriptors.

use crate::signals::is_ignored;
use anyhow::{Context, Result};
use hunch_server::Stopper;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// How often the watch looks at the server.
const TICK: Duration = Duration::from_millis(100);
/// How long the main thread has to end the process itself once the last response has left. A device that hangs or a
/// log that nobody reads can hold it for ever.
const GRACE: Duration = Duration::from_secs(3);
/// Descriptors that are not for connections: the driver's, the model's files, and connections being turned away.
const OWN_DESCRIPTORS: u64 = 160;

/// A thread that turns SIGTERM, SIGINT and SIGHUP into a drain, and makes sure that the process ends when its server
/// has.
#[derive(Default)]
pub struct Watch {
    is_ready: AtomicBool,
    has_succeeded: OnceLock<bool>,
}

impl Watch {
    pub fn start(stopper: Stopper, drain: Duration) -> Result<Arc<Watch>> {
        let failed = "cannot watch for signals";
        let hang_up = Some(SIGHUP).filter(|&signal| !is_ignored(signal));
        let mut caught = Signals::new([SIGTERM, SIGINT].into_iter().chain(hang_up)).context(failed)?;
        let (send, signals) = mpsc::channel();
        let forward = move || caught.forever().try_for_each(|signal| send.send(signal));
        thread::Builder::new().name("signals".into()).spawn(forward).context(failed)?;

        let watch = Arc::new(Watch::default());
        let own = watch.clone();
        thread::Builder::new()
            .name("watch".into())
            .spawn(move || own.run(&signals, &stopper, drain))
            .context(failed)?;
        Ok(watch)
    }

    pub fn note_ready(&self) {
        self.is_ready.store(true, SeqCst);
    }

    pub fn note_outcome(&self, has_succeeded: bool) {
        let _ = self.has_succeeded.set(has_succeeded);
    }

    fn run(&self, signals: &Receiver<i32>, stopper: &Stopper, drain: Duration) {
        let mut first_signal: Option<Instant> = None;
        let mut is_cut_short = false;
        while !stopper.has_ended() && self.has_succeeded.get().is_none() {
            let signal = signals.recv_timeout(TICK).ok();
            // A terminal that closes sends two hang-ups, its own and the shell's. Neither asks for haste.
            let is_urged = signal.is_some_and(|signal| signal != SIGHUP);
            match first_signal {
                None if signal.is_some() => {
                    first_signal = Some(Instant::now());
                    stopper.drain();
                }
                Some(first) if (is_urged || first.elapsed() >= drain) && !stopper.has_ended() => {
                    is_cut_short = true;
                    stopper.cut_short();
                }
                _ => {}
            }
        }
        // A load cannot be interrupted, and need not be: whatever it writes is resumed or written again.
        let is_loading = !self.is_ready.load(SeqCst) && self.has_succeeded.get().is_none();
        if !is_loading {
            thread::sleep(GRACE);
        }
        let has_succeeded =
            self.has_succeeded.get().copied().unwrap_or(is_loading && first_signal.is_some() && !is_cut_short);
        // SAFETY: `_exit` has no preconditions. Unlike `exit`, it runs no destructors under the threads that go on.
        unsafe { libc::_exit(if has_succeeded { 0 } else { 1 }) }
    }
}

/// Raises the limit on descriptors as far as `connections` need and the system allows, and returns how many fit.
pub fn make_room_for(connections: usize) -> usize {
    let limit = getrlimit(Resource::Nofile);
    let Some(mut descriptors) = limit.current else { return connections };
    let wanted = (connections as u64 + OWN_DESCRIPTORS).min(limit.maximum.unwrap_or(u64::MAX));
    if wanted > descriptors && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok() {
        descriptors = wanted;
    }
    let room = (descriptors - OWN_DESCRIPTORS.min(descriptors / 2)).min(connections as u64) as usize;
    if room < connections {
        eprintln!(
            "warning: the process may open {descriptors} files, so --max-connections is {room}, not {connections}. \
             Raise the hard limit (ulimit -Hn, or LimitNOFILE)."
        );
    }
    room
}
