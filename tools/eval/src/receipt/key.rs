//! What identifies a receipt's row, and which rows are not independent of each other.

use super::row::Row;
use crate::input::labelled::QUESTION;
use anyhow::{Result, bail, ensure};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key<'a> {
    pub id: &'a str,
    pub question: &'a str,
}

impl<'a> Key<'a> {
    pub fn of(row: &'a Row) -> Self {
        Self { id: &row.id, question: &row.question }
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.question {
            QUESTION => write!(out, "{:?}", self.id),
            question => write!(out, "{:?} (question {question:?})", self.id),
        }
    }
}

/// What is resampled or held out whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit<'a> {
    Group(&'a str),
    Request(&'a str),
}

impl<'a> Unit<'a> {
    pub fn of(row: &'a Row) -> Self {
        row.group.as_deref().map_or(Self::Request(&row.id), Self::Group)
    }
}

/// Sorted, so that no figure depends on the rows' order.
pub fn by_key(rows: &[Row]) -> Result<BTreeMap<Key<'_>, &Row>> {
    ensure!(!rows.is_empty(), "it has no rows");
    let mut found = BTreeMap::new();
    for row in rows {
        let sum = row.answer.as_ref().map_or(1.0, |answer| answer.probabilities.iter().sum::<f64>());
        ensure!((sum - 1.0).abs() <= 0.02, "the probabilities of the row {} sum to {sum}", Key::of(row));
        if found.insert(Key::of(row), row).is_some() {
            bail!("it has the row {} twice", Key::of(row));
        }
    }
    Ok(found)
}
