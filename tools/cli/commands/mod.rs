//! The commands, a file each: its own flags, and the calls that do its work.

mod ask;
mod bench;
mod calibrate;
mod check_kernels;
mod compare;
mod convert;
mod eval;
mod fetch;
mod kernels;
mod models;
mod remove;
mod selftest;
mod serve;
mod synth;
mod tokenize;
mod trace;
mod verify;

use clap::{Parser, Subcommand};

/// Each help opens with what the command does and with its example, which is its `before_help`.
const HELP: &str = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}";

/// Answers typed questions about a state with probabilities, from one pass of a decision model.
#[derive(Parser)]
#[command(name = "hunch", version, before_help = "Example: hunch serve --model d3-lite", help_template = HELP)]
#[command(mut_subcommands(|command| command.help_template(HELP)))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serves a model on POST /v1/systemone
    #[command(before_help = "Example: hunch serve --model d3-lite --port 8015")]
    Serve(serve::Args),
    /// Answers a request, or JSON Lines of them, with no server
    #[command(before_help = "Example: hunch ask tickets.csv --questions questions.json --out answers.csv")]
    Ask(ask::Args),
    /// Scores a model or a server on labelled rows, and writes a receipt
    #[command(before_help = "Example: hunch eval labelled.jsonl --model d3-lite --out receipt.json")]
    Eval(eval::Args),
    /// Measures accuracy and latency on JevBench, and writes a receipt
    #[command(before_help = "Example: hunch bench --synthetic --sweep 288,1056")]
    Bench(bench::Args),
    /// Compares candidates' receipts with an incumbent's; exits with 3 if a threshold fails, and 4 if the rows cannot tell
    #[command(before_help = "Example: hunch compare before.json after.json --max-drop 0.02")]
    Compare(compare::Args),
    /// Fits temperatures to a receipt's labelled rows
    #[command(before_help = "Example: hunch calibrate receipt.json")]
    Calibrate(calibrate::Args),
    /// Downloads a model, replaces its damaged files, and prints its folder
    #[command(before_help = "Example: hunch fetch --model d3-lite")]
    Fetch(fetch::Args),
    /// Checks the hashes of a model that is on this machine
    #[command(before_help = "Example: hunch verify --model d3-lite")]
    Verify(verify::Args),
    /// Lists the catalogue, and what is in the cache
    #[command(before_help = "Example: hunch models --memory-budget 16GiB")]
    Models(models::Args),
    /// Deletes a downloaded model from the cache, with its tiles
    #[command(before_help = "Example: hunch remove d3-lite")]
    Remove(remove::Args),
    /// Writes a BF16 model as NVFP4 or FP8, in ModelOpt's format
    #[command(before_help = "Example: hunch convert --model d3-lite --recipe mixed --out d3-lite-nvfp4")]
    Convert(convert::Args),
    /// Writes a checkpoint of seeded random weights in a real model's format
    #[command(before_help = "Example: hunch synth --like d3-lite --tiny --out tiny-d3")]
    Synth(synth::Args),
    /// Checks every GPU kernel against the CPU, on this card
    #[command(before_help = "Example: hunch selftest --quick")]
    Selftest(selftest::Args),
    /// Lists the GPU code inside this binary
    #[command(before_help = "Example: hunch kernels --dump images")]
    Kernels(kernels::Args),
    /// Prints the token ids of texts or requests, for the oracle
    #[command(hide = true)]
    Tokenize(tokenize::Args),
    /// Writes the residual between the layers of one pass, for the oracle
    #[command(hide = true)]
    Trace(trace::Args),
    /// Checks a GPU's kernels for a start in another process
    #[command(name = hunch_runtime::internal::CHECK_COMMAND, hide = true)]
    CheckKernels(check_kernels::Args),
}

/// Returns the exit status.
pub fn run(Cli { command }: Cli) -> anyhow::Result<u8> {
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Ask(args) => ask::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Compare(args) => return compare::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Fetch(args) => fetch::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Models(args) => models::run(args),
        Command::Remove(args) => remove::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Synth(args) => synth::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Kernels(args) => kernels::run(&args),
        Command::Tokenize(args) => tokenize::run(args),
        Command::Trace(args) => trace::run(args),
        Command::CheckKernels(args) => check_kernels::run(&args),
    };
    outcome.map(|()| 0)
}
