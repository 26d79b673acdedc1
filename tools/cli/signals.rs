//! The signals that ask a command to stop.

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Whether the process was started deaf to a signal, as `nohup` starts it.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes the present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// From now on Ctrl-C, SIGTERM and SIGHUP set `is_interrupted`.
///
/// A second SIGINT or SIGTERM ends the process at once. A second SIGHUP does not, since a terminal that closes sends
/// one through the shell and another through the kernel.
pub fn note_interruptions(is_interrupted: &Arc<AtomicBool>) -> Result<()> {
    let failed = "cannot watch for signals";
    for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)) {
        if signal != SIGHUP {
            let has_come = Arc::new(AtomicBool::new(false));
            flag::register_conditional_default(signal, has_come.clone()).context(failed)?;
            flag::register(signal, has_come).context(failed)?;
        }
        flag::register(signal, is_interrupted.clone()).context(failed)?;
    }
    Ok(())
}
