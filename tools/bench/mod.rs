//! `hunch bench`: JevBench's items over HTTP, a sweep of pass time by rows, and a receipt of both.

mod ceilings;
mod client;
mod filler;
mod gemms;
mod items;
mod jevbench;
mod kernels;
mod metrics;
mod profile;
mod receipt;
mod report;
mod run;
mod scaling;
mod sweep;
mod target;
mod workload;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use filler::Filler;
use receipt::{Folder, Receipt};
use std::path::PathBuf;
use target::Target;
use workload::Workload;

#[derive(clap::Args)]
pub struct Args {
    /// A file of items in JevBench's format; may be repeated [default: the 231 public items, fetched at their pin]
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
    /// The rows of the passes to time after the items, or none
    #[arg(long, env = "HUNCH_SWEEP", value_name = "ROWS,...", default_value = "96,288,1056,4128")]
    sweep: sweep::Rows,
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
    target: target::Args,
}

pub fn run(args: Args) -> Result<()> {
    // Whatever can fail quickly comes before the model.
    let workload = match (&args.items[..], args.synthetic) {
        ([], true) => None,
        ([], false) => Some(Workload::fetch(args.target.cache_root())?),
        (files, _) => Some(Workload::read(files)?),
    };
    let results = Folder::new(&args.results)?;
    let Target { client, server, own } = Target::reach(args.target, args.synthetic, args.tiny, &args.sweep.0)?;

    let workload = match workload {
        Some(workload) => workload,
        None => Workload::synthetic(&Filler::measure(&client, &server.model)?),
    };
    let items = &workload.items[..workload.items.len().min(args.limit.unwrap_or(usize::MAX))];
    println!("{}", report::heading(&server, &workload));
    let (rows, outcome) = run::run(&client, &server.model, items);
    let mut receipt = Receipt::new(&server, args.commit, &workload, rows);
    let is_on_own_gpu = own.is_some() && !server.info["driver"].is_null();
    if let Some(measured) = own {
        (receipt.ceilings, receipt.profile) = (measured.ceilings, measured.profile);
    }
    println!("{}", report::items(&receipt));

    // A run that fails midway still leaves its receipt.
    let outcome = outcome.and_then(|()| {
        sweep::run(&client, &server, args.sweep, |point| {
            println!("{}", report::point(&point, receipt.sweep.is_empty()));
            receipt.sweep.push(point);
        })
    });
    let outcome = outcome.and_then(|()| {
        scaling::run(&client, &server.model, &args.scaling, is_on_own_gpu, |point| {
            println!("{}", report::scaling(&point, receipt.scaling.is_empty()));
            receipt.scaling.push(point);
        })
    });
    println!("\nreceipt: {}", results.publish(&receipt, &server)?.display());
    outcome
}
