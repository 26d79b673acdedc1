//! Lets Ctrl-C and SIGTERM end a run between two requests, so that its receipt is still written.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_ASKED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: libc::c_int) {
    IS_ASKED.store(true, Ordering::Relaxed);
}

/// Each signal is caught once: the second of a kind ends the process at once.
pub fn catch() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: all zeros is a valid `sigaction` with an empty mask, the pointers are valid or null for the calls,
        // and the handler only stores to an atomic, which a signal handler may do.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

pub fn check() -> anyhow::Result<()> {
    anyhow::ensure!(!IS_ASKED.load(Ordering::Relaxed), "it was interrupted");
    Ok(())
}
