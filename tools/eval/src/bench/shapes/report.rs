//! What was measured of a shape, and the table that a run prints.

use crate::bench::gauge::MemorySource;
use crate::table::{Column, Table, columns, decimals, or_dash};
use serde::Serialize;

/// What the server did with a shape.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShapeStatus {
    Answered,
    /// Answered, but the server counted too little of the state.
    Truncated,
    /// Refused with a 400, 413 or 422.
    Refused,
    Failed,
}

#[derive(Serialize)]
pub struct Shape {
    pub state_tokens: usize,
    /// For a trace, what each warm request added to the state of the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_tokens: Option<usize>,
    pub questions: usize,
    /// How many requests the questions were split into. Times and counts are their sum.
    pub requests: usize,
    pub outcome: ShapeStatus,
    pub cause: Option<String>,
    pub input_tokens: Option<usize>,
    /// The state's share of `input_tokens`, once. `None` if the server gives no count.
    pub counted_state_tokens: Option<usize>,
    pub cold_ms: Option<f64>,
    /// The median of `warm_latencies_ms`.
    pub warm_ms: Option<f64>,
    pub warm_latencies_ms: Vec<f64>,
    pub peak_mib: Option<u64>,
    pub memory_source: Option<MemorySource>,
    pub memory_samples: usize,
    /// Why `peak_mib` is `None`.
    pub memory_unknown: Option<&'static str>,
}

fn row(shape: &Shape) -> Vec<String> {
    let cause = shape.cause.as_deref().unwrap_or_default();
    let remark = match shape.outcome {
        ShapeStatus::Answered => String::new(),
        ShapeStatus::Truncated => format!("TRUNCATED: {cause}"),
        ShapeStatus::Refused => format!("refused: {cause}"),
        ShapeStatus::Failed => format!("failed: {cause}"),
    };
    vec![
        super::spell_state(shape.state_tokens, shape.step_tokens),
        shape.questions.to_string(),
        or_dash(shape.counted_state_tokens),
        or_dash(shape.input_tokens),
        shape.requests.to_string(),
        decimals(shape.cold_ms, 1),
        decimals(shape.warm_ms, 1),
        or_dash(shape.peak_mib),
        remark,
    ]
}

pub fn table(shapes: &[Shape]) -> String {
    let headings =
        ["state tokens", "questions", "counted", "input tokens", "requests", "cold ms", "warm ms", "peak MiB"];
    let columns = columns(&[], &headings).into_iter().chain([Column::Words("")]);
    let table = Table::new(columns, shapes.iter().map(row).collect());
    let mut notes = Vec::new();
    for shape in shapes {
        if shape.cold_ms.is_none() {
            continue;
        }
        let memory = match shape.memory_source {
            Some(MemorySource::GpuProcess) => "The peak is the GPU memory of the server's process.".into(),
            Some(MemorySource::GpuCard) => {
                "The peak is that of this machine's whole card, for all its processes.".into()
            }
            Some(MemorySource::Resident) => "The peak is the resident memory of the server's process.".into(),
            None => format!("A peak is unknown: {}.", shape.memory_unknown.unwrap_or_default()),
        };
        let sizing = match (shape.input_tokens, shape.counted_state_tokens) {
            (None, _) => Some("The server gives no count of tokens, so a character was taken for one."),
            (_, None) => Some("A state's size is unconfirmed: the short states got no counts, or none that grew."),
            _ => None,
        };
        for note in [memory].into_iter().chain(sizing.map(String::from)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    format!("{table}{}", notes.join("\n"))
}
