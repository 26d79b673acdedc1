//! `hunch compare`: paired statistics on two receipts, and thresholds that set the exit status.

mod figures;
mod html;
mod pairs;
mod plots;
mod report;
pub mod rows;
pub mod statistics;
pub mod table;
mod tables;
mod thresholds;

use crate::receipt;
use anyhow::{Context, Result, ensure};
use pairs::Pairing;
use report::Report;
use serde::Serialize;
use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The incumbent's receipt, from `hunch eval` or `hunch bench`
    a: PathBuf,
    /// The candidate's, on the same rows
    b: PathBuf,
    #[command(flatten)]
    thresholds: thresholds::Thresholds,
    /// Also write a report with plots, as one page that needs nothing else
    #[arg(long, env = "HUNCH_HTML", value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON in place of tables
    #[arg(long, env = "HUNCH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    /// Seeds the bootstrap
    #[arg(long, env = "HUNCH_SEED", default_value_t = 0)]
    seed: u64,
}

/// The comparison was made, and B fell short. It has an exit status of its own.
#[derive(Debug)]
pub struct ThresholdFailed;

impl Display for ThresholdFailed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a threshold failed")
    }
}

impl std::error::Error for ThresholdFailed {}

pub fn run(args: &Args) -> Result<()> {
    let paths = [&args.a, &args.b];
    let receipts = [receipt::read(&args.a)?, receipt::read(&args.b)?];
    let pairing = Pairing::new(&receipts)
        .with_context(|| format!("cannot compare {} (A) with {} (B)", args.a.display(), args.b.display()))?;
    let names = paths.map(|path| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
    let report = Report::new(&names, &receipts, &pairing, args.thresholds, args.seed)?;
    if let Some(page) = &args.html {
        ensure!(
            !paths.iter().any(|receipt| is_same_file(receipt, page)),
            "--html would replace the receipt {}.\nName another file.",
            page.display()
        );
        std::fs::write(page, html::page(&report, &pairing.pairs))
            .with_context(|| format!("cannot write the report {}", page.display()))?;
        eprintln!("report: {}", page.display());
    }
    print(&report, args.json)?;
    ensure!(report.passed != Some(false), ThresholdFailed);
    Ok(())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// A reader that leaves early does not change the exit status.
pub fn print(report: &(impl Serialize + Display), as_json: bool) -> Result<()> {
    let text = if as_json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}
