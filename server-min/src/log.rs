//! Lines for standard error, written by a thread of their own: a reader that has stopped costs lines, never requests.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

const MAX_WAITING_LINES: usize = 8192;
/// How long the end of the server waits for the last lines.
const FLUSH: Duration = Duration::from_millis(500);

/// The way to the thread that writes the log.
pub struct Log {
    lines: SyncSender<String>,
    /// Disconnects when the thread has written everything.
    written: Receiver<()>,
    pub dropped_lines: usize,
}

impl Log {
    pub fn start() -> io::Result<Log> {
        // A descriptor of its own, so that a write that blocks does not hold the lock of `eprintln!`.
        let mut output = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let (lines, waiting) = mpsc::sync_channel::<String>(MAX_WAITING_LINES);
        let (done, written) = mpsc::channel();
        std::thread::Builder::new().name("log".into()).spawn(move || {
            // One write a line: a pipe takes a short one whole or not at all.
            waiting.into_iter().for_each(|line| drop(output.write_all(line.as_bytes())));
            drop(done);
        })?;
        Ok(Log { lines, written, dropped_lines: 0 })
    }

    /// `fields` is `name=value` pairs.
    pub fn write(&mut self, fields: &str) {
        let line = format!("time={} {fields}\n", humantime::format_rfc3339_millis(SystemTime::now()));
        self.dropped_lines += usize::from(self.lines.try_send(line).is_err());
    }

    pub fn finish(self) {
        drop(self.lines);
        let _ = self.written.recv_timeout(FLUSH);
    }
}

/// A value that stays on its line, moves no cursor, and keeps the line within what a pipe writes at once.
pub fn quoted(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(512)];
    format!("\"{}{}\"", kept.escape_default(), if kept.len() < text.len() { "..." } else { "" })
}

#[test]
fn a_quoted_value_is_short_printable_ascii() {
    assert_eq!(quoted("a\"\n\x1b[2J\u{202e}"), r#""a\"\n\u{1b}[2J\u{202e}""#);
    assert!(quoted(&"\x1b".repeat(9999)).len() < 3500);
}
