//! What logits are divided by.

use crate::request::Kind;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

/// The temperatures that a user may set in place of a checkpoint's.
pub const TEMPERATURES: RangeInclusive<f64> = 1e-6..=1e6;

/// The model's own temperature, which can depend on how many questions it is asked at once.
#[derive(Clone, Debug, PartialEq)]
pub struct TemperatureTable {
    /// The most questions, and the temperature for them. The first row that holds applies.
    pub rows: Vec<(usize, f64)>,
    pub otherwise: f64,
}

impl TemperatureTable {
    pub fn constant(temperature: f64) -> Self {
        Self { rows: Vec::new(), otherwise: temperature }
    }

    pub fn for_questions(&self, questions: usize) -> f64 {
        self.rows.iter().find(|(most, _)| questions <= *most).map_or(self.otherwise, |(_, temperature)| *temperature)
    }
}

/// A temperature for each type of question, applied on top of the model's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temperatures {
    pub noul: f64,
    pub choice: f64,
    pub score: f64,
}

impl Temperatures {
    /// Leaves the model's own distribution as it is.
    pub const ONE: Self = Self { noul: 1.0, choice: 1.0, score: 1.0 };

    pub(super) fn of(self, kind: &Kind) -> f64 {
        match kind {
            Kind::Noul(_) => self.noul,
            Kind::Choice(_) => self.choice,
            Kind::Score(_) => self.score,
            Kind::Box => 1.0,
        }
    }
}
