//! `hunch eval`: labelled rows against a model or any System One server.

use crate::flags::{ShapeArgs, TableArgs, concurrency_parser};
use crate::{signals, start, target};
use anyhow::Result;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use hunch_eval::evaluate::{self, probes};
use hunch_eval::receipt::Destination;
use hunch_eval::{OptionNames, Workload};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Labelled rows: requests with their labels in JSON, JevBench's items, or a table with --questions
    #[arg(env = "HUNCH_ITEMS", value_name = "FILE", required = true)]
    items: Vec<PathBuf>,
    /// The receipt's file. A run that finishes replaces an earlier receipt, and nothing else [default: a new name under --results]
    #[arg(long, env = "HUNCH_OUT", value_name = "FILE")]
    out: Option<PathBuf>,
    /// The folder for the receipt, without --out
    #[arg(long, env = "HUNCH_RESULTS", value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// Send only the first N items
    #[arg(long, env = "HUNCH_LIMIT", value_name = "N")]
    limit: Option<usize>,
    /// How many items to have in flight at once. With more than one, a latency includes the wait for others
    #[arg(long, env = "HUNCH_CONCURRENCY", value_name = "N", default_value_t = 1, value_parser = concurrency_parser())]
    concurrency: usize,
    /// Which options the receipt names: shared (those that several items offer), all or none
    #[arg(long, env = "HUNCH_OPTION_NAMES", value_name = "WHICH", default_value = "shared", value_parser = parse_option_names)]
    option_names: OptionNames,
    /// How many items to send a second time, to see whether the answers have the same bits
    #[arg(long, env = "HUNCH_REPEATS", value_name = "N", default_value_t = 5)]
    repeats: usize,
    /// The commit that the receipt names
    #[arg(long, env = "HUNCH_COMMIT")]
    commit: Option<String>,
    /// Then test whether answers depend on the options' order or names, on the other questions or on where in a long
    /// state the evidence stands, and whether the server cuts a long state silently
    #[arg(long, env = "HUNCH_PROBES", value_parser = BoolishValueParser::new())]
    probes: bool,
    /// The most rows that a probe asks again; the probe of depth takes a quarter as many
    #[arg(long, env = "HUNCH_PROBE_ROWS", value_name = "N", default_value_t = 32,
        value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    probe_rows: usize,
    /// The longest prompt that the probes send
    #[arg(long, env = "HUNCH_PROBE_TOKENS", value_name = "TOKENS", default_value_t = 40_000,
        value_parser = RangedU64ValueParser::<usize>::new().range(probes::MIN_TOKENS as u64..=1 << 22))]
    probe_tokens: usize,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    target: target::Args,
}

fn parse_option_names(text: &str) -> Result<OptionNames, &'static str> {
    match text {
        "all" => Ok(OptionNames::All),
        "shared" => Ok(OptionNames::Shared),
        "none" => Ok(OptionNames::None),
        _ => Err("expected shared, all or none"),
    }
}

pub fn run(args: Args) -> Result<()> {
    // Whatever can fail quickly comes before the model.
    let workload = Workload::read(&args.items, &args.table.options())?;
    let destination = match &args.out {
        Some(file) => Destination::file(file, args.limit.is_some_and(|limit| limit < workload.cases.len()))?,
        None => Destination::folder(&args.results)?,
    };
    let shapes = args.shapes.shapes();
    let running = args.target.find(true)?;
    let server_process = args.shapes.server_process(running.is_none());
    let target = match running {
        Some(target) => target,
        None => {
            let engine = args.target.engine();
            let mut options = engine.options();
            options.advanced.default_context = shapes.context_tokens();
            args.target.serve(start::engine(&engine.model, options)?)?
        }
    };
    let options = evaluate::Options {
        destination,
        limit: args.limit,
        max_questions: args.target.max_questions(),
        concurrency: args.concurrency,
        option_names: args.option_names,
        shapes,
        server_process,
        repeats: args.repeats,
        probes: args.probes.then_some(probes::Options { max_rows: args.probe_rows, max_tokens: args.probe_tokens }),
        commit: args.commit,
    };
    signals::note_interruptions(target.client.interruption())?;
    evaluate::run(target, &workload, &options, &|text| println!("{text}"))
}
