//! The shapes that two receipts timed, side by side.

use crate::bench::shapes::spell_state;
use crate::receipt::Stored;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What one run measured of a shape.
#[derive(Deserialize, Serialize)]
pub struct Timing {
    pub outcome: String,
    pub cold_ms: Option<f64>,
    pub warm_ms: Option<f64>,
    pub peak_mib: Option<u64>,
    pub memory_source: Option<String>,
}

impl Timing {
    pub fn is_answered(&self) -> bool {
        self.outcome == "answered"
    }
}

#[derive(Deserialize)]
struct Entry {
    state_tokens: usize,
    step_tokens: Option<usize>,
    questions: usize,
    #[serde(flatten)]
    timing: Timing,
}

#[derive(Serialize)]
pub struct Shape {
    /// As `--shapes` spells it.
    pub shape: String,
    pub a: Option<Timing>,
    pub b: Option<Timing>,
}

/// The shapes that either run timed, A's first.
pub fn pair(receipts: [&Stored; 2]) -> Result<Vec<Shape>> {
    let mut shapes: Vec<Shape> = Vec::new();
    for (receipt, is_a) in receipts.into_iter().zip([true, false]) {
        let entries = Option::<Vec<Entry>>::deserialize(&receipt.json["shapes"]).context("`shapes` is damaged")?;
        for Entry { state_tokens, step_tokens, questions, timing } in entries.unwrap_or_default() {
            let shape = format!("{}x{questions}", spell_state(state_tokens, step_tokens));
            if is_a {
                shapes.push(Shape { shape, a: Some(timing), b: None });
            } else if let Some(paired) = shapes.iter_mut().find(|other| other.shape == shape && other.b.is_none()) {
                paired.b = Some(timing);
            } else {
                shapes.push(Shape { shape, a: None, b: Some(timing) });
            }
        }
    }
    Ok(shapes)
}

/// The largest peak of some timings.
pub fn peak_mib<'a>(timings: impl Iterator<Item = &'a Option<Timing>>) -> Option<u64> {
    timings.flatten().filter_map(|timing| timing.peak_mib).max()
}
