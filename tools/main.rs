//! The `hunch` command. Each subcommand has its own file or folder.

#[allow(dead_code, reason = "no subcommand loads a model yet")]
mod device;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Answers typed questions about a state with probabilities, from one pass of a decision model.
#[derive(Parser)]
#[command(name = "hunch", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn run(command: Command) -> anyhow::Result<()> {
    match command {}
}

fn main() -> ExitCode {
    match Cli::try_parse().map(|cli| run(cli.command)).unwrap_or_else(|usage| usage.exit()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
