//! The figures of a run. All but the count of items follow from its rows.

use super::metrics::Quality;
use super::row::{self, Row};
use crate::statistics::quantile;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub items: usize,
    pub attempted: usize,
    /// The items whose every question got a valid answer.
    pub valid: usize,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub quality: Option<Quality>,
    pub questions: usize,
    /// The questions with no valid answer, by cause.
    pub refusals: BTreeMap<String, usize>,
    pub by_set: BTreeMap<String, Part>,
    pub by_type: BTreeMap<String, Part>,
}

/// Some of the rows.
#[derive(Debug, Serialize)]
pub struct Part {
    pub questions: usize,
    pub refused: usize,
    pub quality: Option<Quality>,
}

impl Part {
    pub(super) fn of(rows: &[&Row]) -> Part {
        let scored: Vec<_> = rows.iter().filter_map(|row| Some((row.expected?, row.answer.as_ref()))).collect();
        let refused = rows.iter().filter(|row| row.answer.is_none()).count();
        Part { questions: rows.len(), refused, quality: Quality::of(&scored) }
    }

    fn by(rows: &[Row], name: impl Fn(&Row) -> &String) -> BTreeMap<String, Part> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            parts.entry(name(row)).or_default().push(row);
        }
        parts.into_iter().map(|(name, rows)| (name.clone(), Part::of(&rows))).collect()
    }
}

impl Summary {
    pub fn of(items: usize, rows: &[Row]) -> Summary {
        let latencies = row::latencies_ms(rows);
        let mut refusals = BTreeMap::new();
        for cause in rows.iter().filter_map(|row| row.cause.clone()) {
            *refusals.entry(cause).or_default() += 1;
        }
        Summary {
            items,
            attempted: latencies.len(),
            valid: row::by_item(rows).filter(|item| item.iter().all(|row| row.answer.is_some())).count(),
            p50_ms: quantile(&latencies, 0.5),
            p95_ms: quantile(&latencies, 0.95),
            quality: Part::of(&rows.iter().collect::<Vec<_>>()).quality,
            questions: rows.len(),
            refusals,
            by_set: Part::by(rows, |row| &row.set),
            by_type: Part::by(rows, |row| &row.kind),
        }
    }
}
