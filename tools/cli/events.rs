//! The engine's events, as lines on standard error.

use crate::remedy::flag_of;
use hunch_runtime::{Event, Options};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A phase's name, start and end.
type Span = (&'static str, Duration, Duration);

/// The default options, with their events printed.
pub fn printing_options() -> Options {
    let phases = Mutex::new(Vec::new());
    let mut options = Options::default();
    options.on_event =
        Some(Arc::new(move |event| print(event, &mut phases.lock().unwrap_or_else(PoisonError::into_inner))));
    options
}

/// Prints an event, or keeps it in `phases` for the line that ends a start.
fn print(event: &Event, phases: &mut Vec<Span>) {
    match event {
        Event::Loading { model, device } => eprintln!("loading {model} on {device}"),
        &Event::Phase { name, began, ended } => phases.push((name, began, ended)),
        Event::Memory { summary, .. } => eprintln!("memory: {summary}"),
        Event::Note(note) => eprintln!("{note}"),
        Event::Warning { message, option } => {
            let flag = option.map(|option| format!(" See {}.", flag_of(option))).unwrap_or_default();
            for line in format!("{message}{flag}").lines() {
                eprintln!("warning: {line}");
            }
        }
        Event::Ready { took } => {
            phases.sort_by_key(|&(_, began, _)| began);
            let spans: Vec<_> = phases.iter().map(describe).collect();
            eprintln!("started in {:.2} s: {}", took.as_secs_f64(), spans.join(", "));
        }
        other => eprintln!("{other:?}"),
    }
}

/// A phase as "hashing 0.00-8.30".
fn describe((name, began, ended): &Span) -> String {
    format!("{name} {:.2}-{:.2}", began.as_secs_f64(), ended.as_secs_f64())
}
