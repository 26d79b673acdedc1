//! `hunch bench`: JevBench's items over HTTP, a sweep of pass time by rows, and a receipt of both.

mod ceilings;
mod check;
mod filler;
mod gemms;
mod kernels;
mod memory;
mod pins;
mod profile;
mod published;
mod report;
mod scaling;
mod shapes;
mod sweep;
mod target;
#[cfg(test)]
mod tests;

use crate::eval::report::say;
use crate::eval::session::{Rules, Session};
use crate::eval::workload::Workload;
use crate::eval::{self, client};
use crate::input::labelled::TableArgs;
use crate::receipt::{self, Destination, Kind, Receipt};
use anyhow::Result;
use clap::builder::BoolishValueParser;
use filler::Filler;
use serde::Serialize;
use std::path::PathBuf;
use target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// A file of labelled rows, as for `hunch eval`; may be repeated [default: the 231 public items, fetched at their pin]
    #[arg(long, env = "HUNCH_ITEMS", value_name = "FILE", num_args = 1..)]
    items: Vec<PathBuf>,
    /// Download nothing: random weights in d3-ultra-nvfp4's format, written under TMPDIR, unless --model or --url is
    /// given; and prompts of JevBench's lengths, unless --items is given
    #[arg(long, env = "HUNCH_SYNTHETIC", value_parser = BoolishValueParser::new())]
    synthetic: bool,
    /// Make the random weights tiny, to try the benchmark without a GPU
    #[arg(long, env = "HUNCH_TINY", requires = "synthetic", conflicts_with_all = ["model", "url"], value_parser = BoolishValueParser::new())]
    tiny: bool,
    /// Send only the first N items
    #[arg(long, env = "HUNCH_LIMIT", value_name = "N")]
    limit: Option<usize>,
    /// The rows of the passes to time after the items, or none [default: 96,288,1056,4128; with --shapes, none]
    #[arg(long, env = "HUNCH_SWEEP", value_name = "ROWS,...")]
    sweep: Option<sweep::Rows>,
    /// Requests to time after the sweep, each as its state's tokens and its questions, such as 3000x1,3000x16
    #[arg(long, env = "HUNCH_SCALING", value_name = "TOKENSxQUESTIONS,...", value_delimiter = ',')]
    scaling: Vec<scaling::Size>,
    /// The folder for the receipt
    #[arg(long, env = "HUNCH_RESULTS", value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// The commit that the receipt names; bench.sh gives the checkout's
    #[arg(long, env = "HUNCH_COMMIT")]
    commit: Option<String>,
    #[command(flatten)]
    shapes: shapes::Args,
    /// Run nothing: recompute the summary of these receipts from their rows, and verify their hashes
    #[arg(long, env = "HUNCH_CHECK", value_name = "RECEIPT", num_args = 1..)]
    check: Vec<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    target: target::Args,
}

/// The fields that only this command's receipts have.
#[derive(Default, Serialize)]
struct Timings {
    published: Option<published::Comparison>,
    sweep: Vec<sweep::Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scaling: Vec<scaling::Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shapes: Vec<shapes::Shape>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceilings: Option<ceilings::Ceilings>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<profile::Profile>,
}

pub fn run(args: Args) -> Result<()> {
    if !args.check.is_empty() {
        return check::run(&args.check);
    }
    // Whatever can fail quickly comes before the model.
    let workload = match (&args.items[..], args.synthetic) {
        ([], _) if args.shapes.shapes => Some(Workload { kind: Kind::Shapes, files: Vec::new(), cases: Vec::new() }),
        ([], true) => None,
        ([], false) => Some(Workload::fetch(args.target.server.cache_root())?),
        (files, _) => Some(Workload::read(files, &args.table)?),
    };
    measure(args, workload)
}

/// With no workload, the items are filler.
fn measure(args: Args, workload: Option<Workload>) -> Result<()> {
    let results = Destination::folder(&args.results)?;
    let sweep = args.sweep.unwrap_or(sweep::Rows(if args.shapes.shapes { vec![] } else { vec![96, 288, 1056, 4128] }));
    let context = args.shapes.shapes.then_some(shapes::CONTEXT_TOKENS);
    let (target, own) = target::reach(&args.target, args.synthetic, args.tiny, &sweep.0, context)?;
    let has_items = !args.shapes.shapes || !args.items.is_empty();
    let needs_hunch = has_items || !sweep.0.is_empty() || !args.scaling.is_empty();
    let Target { client, server } = if needs_hunch { target.require_hunch()? } else { target };
    let session = Session::new(client, &server, args.target.server.max_questions(), Rules::Harness);
    let Session { client, model, .. } = &session;

    let workload = match workload {
        Some(workload) => workload,
        None => Workload::synthetic(Filler::measure(client, model)?.jevbench()),
    };
    let cases = workload.first(args.limit);
    say(format_args!("{}", eval::report::heading(&server, &workload)));
    eval::interrupt::catch();
    // Before all else, so that they meet a cold server.
    let shapes = shapes::run(&args.shapes, &session, &server, own.is_some());
    let (answered, outcome) = eval::run::run(&session, cases);
    let rows = eval::run::rows(cases, &answered);
    let mut receipt = Receipt::new(receipt::BENCH, &server, args.commit, &workload, rows, Timings::default())?;
    receipt.max_questions = session.max_questions();
    let is_on_own_gpu = own.is_some() && !server.info["driver"].is_null();
    if let Some(measured) = own {
        (receipt.own.ceilings, receipt.own.profile) = (measured.ceilings, measured.profile);
    }
    if has_items {
        let comparison = published::compare(&receipt.server, receipt.workload, &receipt.summary);
        say(format_args!("{}\n{}", report::items(&receipt), published::statement(&comparison)));
        receipt.own.published = comparison.ok();
    } else {
        receipt.notes.iter().for_each(|note| say(format_args!("{note}")));
    }

    // A run that fails midway still leaves its receipt.
    let outcome = outcome.and_then(|()| {
        sweep::run(client, &server, sweep, |point| {
            say(format_args!("{}", report::point(&point, receipt.own.sweep.is_empty())));
            receipt.own.sweep.push(point);
        })
    });
    let outcome = outcome.and_then(|()| {
        scaling::run(client, model, &args.scaling, is_on_own_gpu, |point| {
            say(format_args!("{}", report::scaling(&point, receipt.own.scaling.is_empty())));
            receipt.own.scaling.push(point);
        })
    });
    let outcome = outcome.and_then(|()| shapes::check(&shapes));
    receipt.own.shapes = shapes;
    say(format_args!("\nreceipt: {}", results.publish(&receipt, &server)?.display()));
    outcome
}
