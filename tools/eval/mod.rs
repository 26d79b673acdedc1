//! `hunch eval`: labelled rows against a model or any System One server. `hunch bench` runs on the same parts.

mod address;
mod answer;
pub mod client;
pub mod interrupt;
pub mod jevbench;
mod probes;
mod repeats;
pub mod report;
pub mod run;
pub mod session;
pub mod target;
pub mod workload;

use crate::input::labelled::TableArgs;
use crate::receipt::{self, Destination, Receipt};
use anyhow::{Result, ensure};
use repeats::Repeats;
use report::say;
use serde::Serialize;
use session::{Rules, Session};
use std::path::PathBuf;
use target::Target;
use workload::Workload;

#[derive(clap::Args)]
pub struct Args {
    /// Labelled rows: JevBench's items, JSON Lines of id, body and expected, or CSV with --questions
    #[arg(env = "HUNCH_ITEMS", value_name = "FILE", required = true)]
    items: Vec<PathBuf>,
    /// The receipt's file. It replaces an earlier receipt, and nothing else [default: a new name under --results]
    #[arg(long, env = "HUNCH_OUT", value_name = "FILE")]
    out: Option<PathBuf>,
    /// The folder for the receipt, without --out
    #[arg(long, env = "HUNCH_RESULTS", value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// Send only the first N items
    #[arg(long, env = "HUNCH_LIMIT", value_name = "N")]
    limit: Option<usize>,
    /// How many items to send a second time, to see whether the answers have the same bits
    #[arg(long, env = "HUNCH_REPEATS", value_name = "N", default_value_t = 5)]
    repeats: usize,
    /// The commit that the receipt names
    #[arg(long, env = "HUNCH_COMMIT")]
    commit: Option<String>,
    #[command(flatten)]
    probes: probes::Args,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    target: target::Args,
}

/// The fields that only this command's receipts have.
#[derive(Default, Serialize)]
struct Findings {
    repeats: Option<Repeats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    probes: Option<probes::Report>,
}

pub fn run(args: Args) -> Result<()> {
    // Whatever can fail quickly comes before the model.
    let workload = Workload::read(&args.items, &args.table)?;
    let destination = args.out.as_deref().map_or_else(|| Destination::folder(&args.results), Destination::file)?;
    let Target { client, mut server } = match args.target.find(true)? {
        Some(target) => target,
        None => args.target.start(args.target.engine(), |_| Ok(()))?.0,
    };
    let session = Session::new(client, &server, args.target.max_questions(), Rules::Patient);

    let cases = workload.first(args.limit);
    say(format_args!("{}", report::heading(&server, &workload)));
    interrupt::catch();
    let (answered, outcome) = run::run(&session, cases);
    server.learn_name(answered.iter().find_map(|answered| answered.model.as_deref()));
    let rows = run::rows(cases, &answered);
    let mut receipt = Receipt::new(receipt::EVAL, &server, args.commit, &workload, rows, Findings::default())?;
    receipt.max_questions = session.max_questions();
    say(format_args!("{}", report::results(&receipt)));

    // A run that fails midway still leaves its receipt.
    let outcome = outcome.and_then(|()| {
        let has_answer = answered.iter().any(|answered| answered.answers.iter().any(Option::is_some));
        ensure!(has_answer || cases.is_empty(), "no question got an answer. The warnings above have the causes.");
        receipt.own.repeats = repeats::run(&session, cases, &answered, args.repeats)?;
        receipt.own.repeats.iter().for_each(|repeats| say(format_args!("{repeats}")));
        if args.probes.probes {
            say(format_args!(
                "\n{}",
                receipt.own.probes.insert(probes::run(&args.probes, &session, cases, &answered)?)
            ));
        }
        Ok(())
    });
    say(format_args!("\nreceipt: {}", destination.publish(&receipt, &server)?.display()));
    outcome
}
