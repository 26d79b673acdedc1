//! Reading a mapped file past its end raises SIGBUS, which ends a process without a word. This gives the word.

use hunch_checkpoint::verify::REPLACEMENT_ADVICE;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Made beforehand, since a signal's handler may not allocate.
static MESSAGE: OnceLock<String> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// From now on, such a read ends the process with status 1 and an error that names `dir`.
pub fn explain(dir: &Path) {
    let cause = "was cut short while in use, as copying over it does, or its disk failed";
    MESSAGE.get_or_init(|| {
        format!("error: a mapped file of the model in {} {cause}.\n{REPLACEMENT_ADVICE}\n", dir.display())
    });
    // SAFETY: a `sigaction` of zeros is valid, and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: libc::c_int, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, the message is never freed, and every call is async-signal-safe.
    unsafe {
        let Some(message) = MESSAGE.get().filter(|_| (*info).si_code == libc::BUS_ADRERR) else {
            // It has another cause, so it ends the process as it would have.
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        };
        // All the threads of a pass meet the file's end at once. The first speaks for them.
        while IS_ENDING.swap(true, Ordering::Relaxed) {
            libc::pause();
        }
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1);
    }
}
