//! The `hunch` command.
//!
//! `commands` has a file a command. They take what they share from `flags`, load a model through `start`, and leave
//! their work to the other crates or to three rooms here: `service` joins the server to a session, `bulk` answers
//! files of rows, and `measure` times a GPU's kernels.

// First, so that its printing macros hold in all the others.
#[macro_use]
mod streams;

mod bulk;
mod bus_error;
mod commands;
mod events;
mod flags;
#[cfg(test)]
mod flags_page;
mod locate;
mod measure;
mod remedy;
mod room;
mod service;
mod signals;
mod start;
mod target;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    streams::show_log();
    match commands::run(commands::Cli::parse()).and_then(|status| streams::check_output().map(|()| status)) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            eprintln!("error: {}", remedy::explain(error));
            ExitCode::FAILURE
        }
    }
}

/// The settings of every property test here.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
