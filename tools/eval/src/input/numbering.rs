//! Whether the numbers that label a score count its levels from 0, which only a whole file can show.

use super::label;
use anyhow::{Result, bail};
use hunch_core::json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The numbers that were taken for places from 0 with no flag to say so, by question.
#[derive(Default)]
pub struct Numbering(BTreeMap<String, BTreeSet<usize>>);

impl Numbering {
    pub fn note(&mut self, name: &str, label: &Value, question: &Value) {
        if let Some(number) = label::as_place(label, question) {
            self.0.entry(name.into()).or_default().insert(number);
        }
    }

    /// Fails if the labels may count from 1. Only a 0 shows that numbers count from 0. JSON rows are in the API's
    /// terms, which do, so there it takes several
    /// numbers with no 0 among them to raise the doubt.
    pub fn check(&self, is_table: bool) -> Result<()> {
        for (name, numbers) in &self.0 {
            if !numbers.contains(&0) && (is_table || numbers.len() > 1) {
                bail!(
                    "the labels of {name:?} are the numbers {numbers:?}, which could count its levels from 0 or from 1. \
                     Give --score-labels from-1, or --score-labels index if they count from 0"
                );
            }
        }
        Ok(())
    }
}
