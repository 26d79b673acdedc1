//! The `hunch` command. Each subcommand has its own file or folder.

mod ask;
mod bench;
mod calibrate;
mod catalogue;
mod compare;
mod convert;
mod device;
mod engine;
mod eval;
mod family;
mod fetch;
mod input;
mod kernels;
mod models;
mod phases;
mod receipt;
mod remembering;
mod selftest;
mod serve;
mod service;
mod start;
mod store;
mod synth;
mod tokenize;
mod trace;
mod verify;
mod warmup;
mod writer;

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
enum Command {
    /// Serves a model on POST /v1/systemone
    Serve(serve::Args),
    /// Answers a request, or JSON Lines of them, with no server
    Ask(ask::Args),
    /// Scores a model or a server on labelled rows, and writes a receipt
    Eval(eval::Args),
    /// Measures accuracy and latency on JevBench, and writes a receipt
    Bench(bench::Args),
    /// Compares two receipts row by row; exits with 3 if a threshold fails
    Compare(compare::Args),
    /// Fits temperatures to a receipt's labelled rows
    Calibrate(calibrate::Args),
    /// Downloads a model, replaces its damaged files, and prints its folder
    Fetch(fetch::Args),
    /// Checks the hashes of a model that is on this machine
    Verify(verify::Args),
    /// Lists the catalogue
    Models(models::Args),
    /// Writes a BF16 model as NVFP4 or FP8, in ModelOpt's format
    Convert(convert::Args),
    /// Writes a checkpoint of seeded random weights in a real model's format
    Synth(synth::Args),
    /// Checks every GPU kernel against the CPU, on this card
    Selftest(selftest::Args),
    /// Lists the GPU code inside this binary
    Kernels(kernels::Args),
    /// Prints the token ids of texts or requests, for the oracle
    #[command(hide = true)]
    Tokenize(tokenize::Args),
    /// Writes the residual between the layers of one pass, for the oracle
    #[command(hide = true)]
    Trace(trace::Args),
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Ask(args) => ask::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Compare(args) => compare::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Fetch(args) => fetch::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Models(args) => models::run(args),
        Command::Convert(args) => convert::run(&args),
        Command::Synth(args) => synth::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Kernels(args) => kernels::run(&args),
        Command::Tokenize(args) => tokenize::run(args),
        Command::Trace(args) => trace::run(args),
    }
}

fn main() -> ExitCode {
    match Cli::try_parse().map(|cli| run(cli.command)).unwrap_or_else(|usage| usage.exit()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<compare::ThresholdFailed>() => ExitCode::from(3),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
