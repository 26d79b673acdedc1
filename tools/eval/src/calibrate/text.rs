//! A calibration in words.

use super::calibration::{Calibration, Fit, FitStatus};
use super::fit::Scores;
use crate::table::{Table, columns, decimals, visible};
use std::fmt;

impl Fit {
    fn cells(&self) -> Vec<String> {
        let both = |figure: fn(Scores) -> f64| [self.before.map(figure), self.after.map(figure)];
        let figures = [both(|scores| scores.nll), both(|scores| scores.ece), [self.run_temperature, self.temperature]];
        let action = if self.outcome == FitStatus::Fitted { "change" } else { "keep" };
        let first = [self.kind.into(), action.into(), self.rows.to_string(), decimals(self.factor, 3)];
        first.into_iter().chain(figures.into_iter().flatten().map(|figure| decimals(figure, 4))).collect()
    }
}

impl fmt::Display for Calibration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let figures = ["Rows", "Factor", "NLL before", "after", "ECE before", "after", "T of run", "T to serve"];
        let table = Table::new(columns(&["Type", ""], &figures), self.types.iter().map(Fit::cells).collect());
        let table = table.titled("Temperatures by least NLL; the figures after are on held-out rows");
        writeln!(out, "{table}")?;
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))?;
        match &self.temperature {
            Some(value) => writeln!(out, "Serve with: --temperature {value}"),
            None if self.types.iter().any(|fit| fit.outcome == FitStatus::Fitted) => writeln!(
                out,
                "The receipt records no temperatures, so there is no flag: multiply the server's by the factors marked `change`."
            ),
            None => writeln!(out, "Keep the run's temperatures."),
        }
    }
}
