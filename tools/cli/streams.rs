//! Standard output and error, which may be full, hung up or no longer read.
//!
//! The standard library's printing macros panic then. These take their names, and so their place, in every module
//! that `main.rs` declares after this one.

use anyhow::{Result, bail};
use std::fmt::Arguments;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

macro_rules! print {
    ($($text:tt)*) => { $crate::streams::write_output(format_args!($($text)*)) };
}

macro_rules! println {
    () => { print!("\n") };
    ($($text:tt)*) => { print!("{}\n", format_args!($($text)*)) };
}

macro_rules! eprint {
    ($($text:tt)*) => { $crate::streams::write_message(format_args!($($text)*)) };
}

macro_rules! eprintln {
    () => { eprint!("\n") };
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

/// The first error that cost the user some of standard output.
static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// The command goes on after an error, so that it still writes its files. A reader that has left wants no more.
pub fn write_output(text: Arguments) {
    let mut output = io::stdout().lock();
    let written = output.write_fmt(text).and_then(|()| output.flush());
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
    {
        OUTPUT_ERROR.get_or_init(|| error);
    }
}

/// A message that cannot be written is dropped: there is nowhere left to say so.
pub fn write_message(text: Arguments) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// Fails if something that was printed did not reach standard output.
pub fn check_output() -> Result<()> {
    match OUTPUT_ERROR.get() {
        Some(error) => bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

/// From now on, what hunch's other crates log goes to standard error.
pub fn show_log() {
    log::set_logger(&Messages).expect("the logger is set once");
    log::set_max_level(log::LevelFilter::Info);
}

struct Messages;

impl log::Log for Messages {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("hunch")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let prefix = if record.level() <= log::Level::Warn { "warning: " } else { "" };
            eprintln!("{prefix}{}", record.args());
        }
    }

    fn flush(&self) {}
}

/// Prints a report for people, or as JSON.
pub fn print_report(report: &(impl serde::Serialize + std::fmt::Display), as_json: bool) -> Result<()> {
    if as_json {
        println!("{}", serde_json::to_string_pretty(report)?);
    } else {
        print!("{report}");
    }
    Ok(())
}
