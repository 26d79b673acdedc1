//! `hunch calibrate`: a temperature for each type of question, from a receipt's labelled rows.

mod fit;
mod text;

use crate::compare::rows::{Unit, by_key};
use crate::compare::statistics::LEAST_PROBABILITY;
use crate::receipt::{self, Row, Stored, Weights};
use anyhow::{Context, Result, ensure};
use fit::{BOUNDS, Sample, Scores};
use serde::Serialize;
use serde_json::Value;
use std::path::PathBuf;

/// With fewer, even the held-out figures are mostly noise.
const LEAST_ROWS: usize = 30;
const LEAST_UNITS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A receipt with labels, from `hunch eval` or `hunch bench`
    receipt: PathBuf,
    /// Print JSON in place of the table
    #[arg(long, env = "HUNCH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let receipt = receipt::read(&args.receipt)?;
    let report = Report::new(&receipt).with_context(|| format!("cannot calibrate from {}", args.receipt.display()))?;
    crate::compare::print(&report, args.json)
}

#[derive(Serialize)]
struct Report {
    format: &'static str,
    version: u32,
    types: [Fit; 3],
    /// The value for `--temperature`. `None` if nothing is to change, or the receipt records no temperatures.
    temperature: Option<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    /// The only one that changes the temperature.
    Fitted,
    NoRows,
    NoulFloor,
    TooFew,
    AtBound,
    NoGain,
}

#[derive(Serialize)]
struct Fit {
    #[serde(rename = "type")]
    kind: &'static str,
    rows: usize,
    units: usize,
    outcome: Outcome,
    /// On top of the run's temperature, from all the rows.
    factor: Option<f64>,
    run_temperature: Option<f64>,
    /// To serve with.
    temperature: Option<f64>,
    before: Option<Scores>,
    /// Held out.
    after: Option<Scores>,
}

impl Fit {
    fn new(kind: &'static str, rows: &[&Row], server: &Value) -> Self {
        let samples: Vec<Sample> = rows.iter().filter(|row| row.kind == kind).filter_map(|row| sample(row)).collect();
        let units = fit::units(&samples).len();
        // An answer at the floor could have been anywhere under it, so the logits cannot be had back.
        let is_floored = kind == "noul" && server["noul_floor"].as_f64().is_some_and(|floor| floor > 0.0);
        let factor = (!samples.is_empty() && !is_floored).then(|| fit::best_factor(samples.iter()));
        let (before, after) = (Scores::of(&samples, |_| 1.0), factor.and_then(|_| Scores::held_out(&samples)));
        let run_temperature = server["temperatures"][kind].as_f64();
        // `--temperature` replaces the run's, so it is given the product.
        let composed = run_temperature.zip(factor).map(|(had, factor)| four_digits(had * factor));
        let outcome = match factor {
            _ if samples.is_empty() => Outcome::NoRows,
            None => Outcome::NoulFloor,
            _ if samples.len() < LEAST_ROWS || units < LEAST_UNITS => Outcome::TooFew,
            Some(factor) if BOUNDS.contains(&factor) => Outcome::AtBound,
            _ if composed.is_some_and(|composed| !crate::engine::TEMPERATURES.contains(&composed)) => Outcome::AtBound,
            _ if before.zip(after).is_some_and(|(before, after)| after.nll < before.nll) => Outcome::Fitted,
            _ => Outcome::NoGain,
        };
        let temperature = if outcome == Outcome::Fitted { composed } else { run_temperature };
        Self { kind, rows: samples.len(), units, outcome, factor, run_temperature, temperature, before, after }
    }
}

/// No temperature changes an answer with one option.
fn sample(row: &Row) -> Option<Sample<'_>> {
    let answer = row.answer.as_ref().filter(|answer| answer.probabilities.len() > 1)?;
    Some(Sample::new(Unit::of(row), answer, row.expected?))
}

/// Another engine's floor is in no receipt, and nor is that of a mask which requests choose. But it leaves many
/// answers at one least confidence.
fn unrecorded_floor(rows: &[&Row]) -> Option<String> {
    let answers = rows.iter().filter(|row| row.kind == "noul").filter_map(|row| row.answer.as_ref());
    let confidences: Vec<f64> = answers.map(|answer| answer.probabilities[answer.predicted]).collect();
    let least = confidences.iter().copied().reduce(f64::min).filter(|&least| least > 0.5)?;
    let tied = confidences.iter().filter(|&&confidence| confidence - least < 1e-12).count();
    (tied >= 5.max(confidences.len() / 20)).then(|| {
        format!(
            "{tied} noul answers share the least confidence, {least:.4}. If the server has a floor there, \
             their fit is wrong: run again without it."
        )
    })
}

fn four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

impl Report {
    fn new(receipt: &Stored) -> Result<Self> {
        ensure!(receipt.weights != Weights::Random, "its weights are random, so it keeps no labels");
        let rows: Vec<&Row> = by_key(&receipt.rows)?.into_values().collect();
        let types = ["noul", "choice", "score"].map(|kind| Fit::new(kind, &rows, &receipt.server));
        let used: usize = types.iter().map(|fit| fit.rows).sum();
        ensure!(used > 0, "none of its {} rows has both a label and an answer of several options", rows.len());

        // Every type is named, since one that is left out would go back to the catalogue's temperature.
        let settings: Option<Vec<String>> =
            types.iter().map(|fit| Some(format!("{}={}", fit.kind, fit.temperature?))).collect();
        let is_any_fitted = types.iter().any(|fit| fit.outcome == Outcome::Fitted);
        let temperature = settings.filter(|_| is_any_fitted).map(|settings| settings.join(","));

        let mut notes: Vec<String> = types.iter().filter_map(Fit::explanation).collect();
        if types.iter().any(|fit| fit.kind == "noul" && fit.factor.is_some()) {
            notes.extend(unrecorded_floor(&rows));
        }
        if used < rows.len() {
            notes.push(format!("Left out for having no label, no answer or one option: {} rows.", rows.len() - used));
        }
        let labelled_answers = rows.iter().filter_map(|row| row.expected.and(row.answer.as_ref()));
        let zeros = labelled_answers.filter(|answer| answer.probabilities.contains(&0.0)).count();
        if zeros > 0 {
            notes.push(format!("{zeros} rows have a probability of 0, which is counted as {LEAST_PROBABILITY:e}."));
        }
        let overrides = receipt.server["overrides"].as_array().into_iter().flatten().filter_map(Value::as_str);
        notes.extend(overrides.map(|flag| format!("The run had {flag}: the fit holds for a server with the same.")));
        notes.extend(receipt.notes.iter().cloned());
        Ok(Self { format: "hunch-calibrate", version: 1, types, temperature, notes })
    }
}
