//! A calibration in words.

use super::fit::Scores;
use super::{Fit, LEAST_ROWS, LEAST_UNITS, Outcome, Report};
use crate::compare::table::{Table, decimals, visible};
use std::fmt;

impl Fit {
    /// Why a type that has rows keeps its temperature.
    pub(super) fn explanation(&self) -> Option<String> {
        let reason = match self.outcome {
            Outcome::Fitted | Outcome::NoRows => return None,
            Outcome::NoulFloor => "the run's noul floor hides its logits. Run it again with --noul-floor 0".into(),
            Outcome::TooFew => format!(
                "a fit needs {LEAST_ROWS} rows in {LEAST_UNITS} groups or requests, and it has {} in {}",
                self.rows, self.units
            ),
            Outcome::AtBound if self.factor < Some(1.0) => {
                "the fit runs to its lower bound, as when no answer is wrong. Add harder rows".into()
            }
            Outcome::AtBound => "the fit runs to its upper bound, as when the answers are no better than chance".into(),
            Outcome::NoGain => "the fit does not lower the NLL of held-out rows".into(),
        };
        Some(format!("{} keeps its temperature: {reason}.", self.kind))
    }

    fn cells(&self) -> Vec<String> {
        let both = |figure: fn(Scores) -> f64| [self.before.map(figure), self.after.map(figure)];
        let figures = [both(|scores| scores.nll), both(|scores| scores.ece), [self.run_temperature, self.temperature]];
        let action = if self.outcome == Outcome::Fitted { "change" } else { "keep" };
        let first = [self.kind.into(), action.into(), self.rows.to_string(), decimals(self.factor, 3)];
        first.into_iter().chain(figures.into_iter().flatten().map(|figure| decimals(figure, 4))).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let table = Table {
            title: "Temperatures by least NLL; the figures after are on held-out rows".into(),
            header: &[
                "Type",
                "",
                "Rows",
                "Factor",
                "NLL before",
                "after",
                "ECE before",
                "after",
                "T of run",
                "T to serve",
            ],
            rows: self.types.iter().map(Fit::cells).collect(),
            word_columns: 2,
        };
        writeln!(out, "{table}")?;
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))?;
        match &self.temperature {
            Some(value) => writeln!(out, "Serve with: --temperature {value}"),
            None if self.types.iter().any(|fit| fit.outcome == Outcome::Fitted) => writeln!(
                out,
                "The receipt records no temperatures, so there is no flag: multiply the server's by the factors marked `change`."
            ),
            None => writeln!(out, "Keep the run's temperatures."),
        }
    }
}
