//! `hunch ask`: rows to answers, in order, from a model that it loads or from a running server.

use crate::bulk::{self, Answerer, Extras, Remote, Run};
use crate::flags::{TableArgs, concurrency_parser};
use crate::start;
use crate::target::{ClientArgs, Settings};
use anyhow::Result;
use clap::builder::BoolishValueParser;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A request, JSON Lines of them, an array of them, or with --questions a table [default: standard input]
    #[arg(env = "HUNCH_FILE")]
    file: Option<PathBuf>,
    /// Write the answers here, as a table if it ends in .csv or .tsv. The same command goes on from where a run stopped
    #[arg(long, env = "HUNCH_ANSWERS", value_name = "FILE")]
    out: Option<PathBuf>,
    /// Put the table's own columns beside the answers
    #[arg(long, env = "HUNCH_KEEP_COLUMNS", requires = "questions", value_parser = BoolishValueParser::new())]
    keep_columns: bool,
    /// Name, under needs_review, each row's questions whose answer has less than this probability, such as 0.8
    #[arg(long, env = "HUNCH_REVIEW_BELOW", value_name = "P", value_parser = parse_probability)]
    review_below: Option<f64>,
    /// Answer again the rows of --out that got an error, as after a larger --max-context, and keep the others
    #[arg(long, env = "HUNCH_RETRY_ERRORS", requires = "out", value_parser = BoolishValueParser::new())]
    retry_errors: bool,
    // `HUNCH_URL` names the server under test, and must not send a user's rows there unasked.
    /// Load no model, and ask the server at this base URL or route
    #[arg(long, env = "HUNCH_ASK_URL", hide_env_values = true)]
    url: Option<String>,
    /// How many requests to have in flight at --url
    #[arg(long, env = "HUNCH_CONCURRENCY", value_name = "N", default_value_t = 8, value_parser = concurrency_parser())]
    concurrency: usize,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    settings: Settings,
}

fn parse_probability(text: &str) -> Result<f64, &'static str> {
    let probability = text.trim().parse().ok().filter(|probability| (0.0..=1.0).contains(probability));
    probability.ok_or("expected a probability from 0 to 1, such as 0.8")
}

pub fn run(args: Args) -> Result<()> {
    // All that can be refused without the model comes before it, since it can take minutes to arrive.
    let run = Run::open(bulk::Options {
        file: args.file,
        table: args.table.options(),
        out: args.out,
        extras: Extras { keep_columns: args.keep_columns, review_below: args.review_below },
        retry_errors: args.retry_errors,
    })?;
    let engine = &args.settings.engine;
    let answerer = match &args.url {
        Some(url) => {
            let target = args.client.reach(url, &args.settings)?;
            Answerer::Server(Remote::new(target, args.client.model_name.is_some(), args.concurrency).into())
        }
        None => {
            let mut options = engine.options();
            options.precision = options.precision.or(run.earlier_precision());
            Answerer::Engine(start::engine(&engine.model, options)?.into())
        }
    };
    run.answer(&answerer)
}
