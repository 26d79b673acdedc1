//! `hunch calibrate`: a temperature for each type of question, from a receipt's labelled rows.

use crate::streams::print_report;
use anyhow::{Context, Result};
use hunch_eval::calibrate::Calibration;
use hunch_eval::receipt;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A receipt with labels, from `hunch eval` or `hunch bench`
    receipt: PathBuf,
    /// Print JSON in place of the table
    #[arg(long, env = "HUNCH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let stored = receipt::read(&args.receipt)?;
    let calibration =
        Calibration::new(&stored).with_context(|| format!("cannot calibrate from {}", args.receipt.display()))?;
    print_report(&calibration, args.json)
}
