//! Which types of question get a new temperature, and why the others keep theirs.

use super::fit::{self, BOUNDS, Sample, Scores};
use crate::receipt::{Row, Stored, Weights};
use crate::receipt::{Unit, by_key};
use crate::statistics::MIN_PROBABILITY;
use anyhow::{Result, ensure};
use hunch_core::family::TEMPERATURES;
use serde::Serialize;
use serde_json::Value;

/// The fewest rows to fit on. With fewer rows or units than these, even the held-out figures are mostly noise.
const MIN_ROWS: usize = 30;
const MIN_UNITS: usize = 10;

/// The fits of one receipt.
#[derive(Serialize)]
pub struct Calibration {
    format: &'static str,
    version: u32,
    pub(super) types: [Fit; 3],
    /// The value for `--temperature`. `None` if nothing is to change, or the receipt records no temperatures.
    pub(super) temperature: Option<String>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FitStatus {
    /// The only one that changes the temperature.
    Fitted,
    NoRows,
    NoulFloor,
    TooFew,
    AtBound,
    NoGain,
}

#[derive(Serialize)]
pub(super) struct Fit {
    #[serde(rename = "type")]
    pub(super) kind: &'static str,
    pub(super) rows: usize,
    units: usize,
    pub(super) outcome: FitStatus,
    /// The factor on top of the run's temperature, from all the rows.
    pub(super) factor: Option<f64>,
    pub(super) run_temperature: Option<f64>,
    /// The temperature to serve with.
    pub(super) temperature: Option<f64>,
    pub(super) before: Option<Scores>,
    /// The scores of held-out rows under the fit.
    pub(super) after: Option<Scores>,
}

impl Fit {
    /// Why a type that has rows keeps its temperature.
    fn explanation(&self) -> Option<String> {
        let reason = match self.outcome {
            FitStatus::Fitted | FitStatus::NoRows => return None,
            FitStatus::NoulFloor => "the run's noul floor hides its logits. Run it again with --noul-floor 0".into(),
            FitStatus::TooFew => format!(
                "a fit needs {MIN_ROWS} rows in {MIN_UNITS} groups or requests, and it has {} in {}",
                self.rows, self.units
            ),
            FitStatus::AtBound if self.factor < Some(1.0) => {
                "the fit runs to its lower bound, as when no answer is wrong. Add harder rows".into()
            }
            FitStatus::AtBound => {
                "the fit runs to its upper bound, as when the answers are no better than chance".into()
            }
            FitStatus::NoGain => "the fit does not lower the NLL of held-out rows".into(),
        };
        Some(format!("{} keeps its temperature: {reason}.", self.kind))
    }

    fn new(kind: &'static str, rows: &[&Row], server: &Value) -> Self {
        let samples: Vec<Sample> = rows.iter().filter(|row| row.kind == kind).filter_map(|row| sample(row)).collect();
        let units = fit::units(&samples).len();
        // An answer at the floor could have been anywhere under it, so the logits cannot be had back.
        let is_floored = kind == "noul" && server["noul_floor"].as_f64().is_some_and(|floor| floor > 0.0);
        let factor = (!samples.is_empty() && !is_floored).then(|| fit::best_factor(samples.iter()));
        let before = Scores::of(&samples, |_| 1.0);
        let after = factor.and_then(|_| Scores::held_out(&samples));
        let run_temperature = server["temperatures"][kind].as_f64();
        // `--temperature` replaces the run's, so it is given the product.
        let composed = run_temperature.zip(factor).map(|(had, factor)| four_digits(had * factor));
        let outcome = match factor {
            _ if samples.is_empty() => FitStatus::NoRows,
            None => FitStatus::NoulFloor,
            _ if samples.len() < MIN_ROWS || units < MIN_UNITS => FitStatus::TooFew,
            Some(factor) if BOUNDS.contains(&factor) => FitStatus::AtBound,
            _ if composed.is_some_and(|composed| !TEMPERATURES.contains(&composed)) => FitStatus::AtBound,
            _ if before.zip(after).is_some_and(|(before, after)| after.nll < before.nll) => FitStatus::Fitted,
            _ => FitStatus::NoGain,
        };
        let temperature = if outcome == FitStatus::Fitted { composed } else { run_temperature };
        Self { kind, rows: samples.len(), units, outcome, factor, run_temperature, temperature, before, after }
    }
}

/// A row as a sample for the fit, if it can be one. No temperature changes an answer with one option.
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

impl Calibration {
    pub fn new(receipt: &Stored) -> Result<Self> {
        ensure!(receipt.weights != Weights::Random, "its weights are random, so it keeps no labels");
        let rows: Vec<&Row> = by_key(&receipt.rows)?.into_values().collect();
        let types = ["noul", "choice", "score"].map(|kind| Fit::new(kind, &rows, &receipt.server));
        let used: usize = types.iter().map(|fit| fit.rows).sum();
        ensure!(used > 0, "none of its {} rows has both a label and an answer of several options", rows.len());

        // Every type is named, since one that is left out would go back to the catalogue's temperature.
        let settings: Option<Vec<String>> =
            types.iter().map(|fit| Some(format!("{}={}", fit.kind, fit.temperature?))).collect();
        let is_any_fitted = types.iter().any(|fit| fit.outcome == FitStatus::Fitted);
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
            notes.push(format!("{zeros} rows have a probability of 0, which is counted as {MIN_PROBABILITY:e}."));
        }
        let overrides = receipt.server["overrides"].as_array().into_iter().flatten().filter_map(Value::as_str);
        notes.extend(overrides.map(|flag| format!("The run had {flag}: the fit holds for a server with the same.")));
        notes.extend(receipt.notes.iter().cloned());
        Ok(Self { format: "hunch-calibrate", version: 1, types, temperature, notes })
    }
}
