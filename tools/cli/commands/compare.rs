//! `hunch compare`: paired statistics on receipts, and thresholds that set the exit status.

use crate::flags::size;
use crate::streams::print_report;
use anyhow::{Context, Result};
use hunch_eval::compare::{Receipts, Rule, Scope, Threshold, Thresholds, Verdict};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The incumbent's receipt, from `hunch eval` or `hunch bench`
    incumbent: PathBuf,
    /// Each candidate's, on the same rows
    #[arg(value_name = "CANDIDATE", required = true)]
    candidates: Vec<PathBuf>,
    /// Fail if the 95% interval of the change in accuracy reaches further below 0 than this: 0.02 is two points. Each
    /// limit is for the pool of all rows, or after SET= for that set. This one and --max-flips hold in every set too,
    /// unless they come after pool=. Repeat a flag for several sets
    #[arg(long, env = "HUNCH_MAX_DROP", value_name = "[SET=]SHARE", value_parser = scoped(parse_share, Rule::MaxDrop))]
    max_drop: Vec<Threshold>,
    /// Fail if accuracy, as measured, falls by more than this
    #[arg(long, env = "HUNCH_MAX_LOSS", value_name = "[SET=]SHARE", value_parser = scoped(parse_share, Rule::MaxLoss))]
    max_loss: Vec<Threshold>,
    /// Fail if more rows than this go from right to wrong
    #[arg(long, env = "HUNCH_MAX_FLIPS", value_name = "[SET=]ROWS", value_parser = scoped(parse_count, Rule::MaxFlips))]
    max_flips: Vec<Threshold>,
    /// Fail if more rows than this get another answer, right or wrong. It needs no labels
    #[arg(long, env = "HUNCH_MAX_CHANGED", value_name = "[SET=]ROWS", value_parser = scoped(parse_count, Rule::MaxChanged))]
    max_changed: Vec<Threshold>,
    /// Fail if the Brier score rises by more than this
    #[arg(long, env = "HUNCH_MAX_BRIER_RISE", value_name = "[SET=]RISE", value_parser = scoped(parse_share, Rule::MaxBrierRise))]
    max_brier_rise: Vec<Threshold>,
    /// Fail if the recall of any label of any question falls by more than this
    #[arg(long, env = "HUNCH_MAX_RECALL_DROP", value_name = "[SET=]SHARE", value_parser = scoped(parse_share, Rule::MaxRecallDrop))]
    max_recall_drop: Vec<Threshold>,
    /// Fail if the p95 latency is more than this many times the incumbent's
    #[arg(long, env = "HUNCH_MAX_P95_RATIO", value_name = "[SET=]TIMES", value_parser = scoped(parse_ratio, Rule::MaxP95Ratio))]
    max_p95_ratio: Vec<Threshold>,
    /// Fail if a shape's warm time is more than this many times the incumbent's. It needs receipts with --shapes
    #[arg(long, env = "HUNCH_MAX_SHAPE_RATIO", value_name = "TIMES", value_parser = parse_ratio)]
    max_shape_ratio: Option<f64>,
    /// Fail if the candidate's peak memory is over this, such as 20GiB. It needs a receipt with --shapes
    #[arg(long, env = "HUNCH_MAX_MEMORY", value_name = "SIZE", value_parser = size::parse)]
    max_memory: Option<u64>,
    /// Fail if the share of answers that a probe flips rises by more than this, or if only the candidate cuts long
    /// states silently. It needs receipts with --probes
    #[arg(long, env = "HUNCH_MAX_PROBE_RISE", value_name = "SHARE", value_parser = parse_share)]
    max_probe_rise: Option<f64>,
    /// Judge the rows that both runs have, though others are missing from one or both
    #[arg(long, env = "HUNCH_ALLOW_INCOMPLETE", value_parser = clap::builder::BoolishValueParser::new())]
    allow_incomplete: bool,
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

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("expected a share from 0 to under 1, such as 0.02 for two points of accuracy")
}

fn parse_count(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "expected a count of rows")
}

fn parse_ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text.trim().parse().ok().filter(|ratio: &f64| ratio.is_finite() && *ratio > 0.0);
    ratio.ok_or("expected a number above 0, such as 1.5")
}

/// Reads a limit, alone or after `pool=` or a set's name. `set:` before a name lets a set be called `pool`.
fn scoped<T>(
    parse_limit: fn(&str) -> Result<T, &'static str>,
    rule: fn(T) -> Rule,
) -> impl Fn(&str) -> Result<Threshold, &'static str> + Clone {
    move |text| {
        let (scope, limit) = match text.rsplit_once('=') {
            None => (Scope::Unnamed, text),
            Some(("pool", limit)) => (Scope::Pool, limit),
            Some((set, limit)) => (Scope::Set(set.strip_prefix("set:").unwrap_or(set).into()), limit),
        };
        Ok(Threshold { rule: rule(parse_limit(limit)?), scope })
    }
}

impl Args {
    fn thresholds(&self) -> Thresholds {
        let of_rows = [
            &self.max_drop[..],
            &self.max_loss,
            &self.max_flips,
            &self.max_changed,
            &self.max_brier_rise,
            &self.max_recall_drop,
            &self.max_p95_ratio,
        ];
        let of_runs = [
            self.max_shape_ratio.map(Rule::MaxShapeRatio),
            self.max_memory.map(Rule::MaxMemory),
            self.max_probe_rise.map(Rule::MaxProbeRise),
        ];
        let mut list = of_rows.concat();
        list.extend(of_runs.into_iter().flatten().map(|rule| Threshold { rule, scope: Scope::Pool }));
        Thresholds { list, allow_incomplete: self.allow_incomplete }
    }
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let receipts = Receipts::read(&args.incumbent, &args.candidates)?;
    let report = receipts.compare(&args.thresholds(), args.seed)?;
    if let Some(page) = &args.html {
        hunch_eval::compare::write_page(page, &report).context("--html")?;
        eprintln!("report: {}", page.display());
    }
    print_report(&report, args.json)?;
    Ok(report.verdict().map_or(0, Verdict::exit_status))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_set_can_be_given_a_limit(name in "pool|set:|[a-z= ]{0,5}", rows: usize) {
            let parse = scoped(parse_count, Rule::MaxChanged);
            let rule = Rule::MaxChanged(rows);
            prop_assert_eq!(parse(&format!("set:{name}={rows}")), Ok(Threshold { rule, scope: Scope::Set(name) }));
            prop_assert_eq!(parse(&format!("pool={rows}")), Ok(Threshold { rule, scope: Scope::Pool }));
        }

        #[test]
        fn a_share_is_read_exactly_and_points_are_refused(share in 0.0..1.0, points in 1.0..100.0) {
            prop_assert_eq!(parse_share(&format!("{share}")), Ok(share));
            for text in [format!("{points}"), format!("-{points}"), format!("{share}%"), "nan".into()] {
                prop_assert!(parse_share(&text).is_err());
            }
        }
    }
}
