//! The table of shapes that a run prints.

use super::{Outcome, Shape, Source};

pub fn table(shapes: &[Shape]) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let line = |cells: [String; 8]| cells.map(|cell| format!("{cell:>13}")).concat();
    let head = ["state tokens", "questions", "counted", "input tokens", "requests", "cold ms", "warm ms", "peak MiB"];
    let (mut lines, mut notes) = (vec![line(head.map(String::from))], Vec::new());
    for shape in shapes {
        let [cold, warm] = [shape.cold_ms, shape.warm_ms].map(|time| cell(time.map(|time| format!("{time:.1}"))));
        let counts = [shape.counted_state_tokens, shape.input_tokens, Some(shape.requests)];
        let [counted, input, requests] = counts.map(cell);
        let (state, questions) = (shape.state_tokens.to_string(), shape.questions.to_string());
        let row = line([state, questions, counted, input, requests, cold, warm, cell(shape.peak_mib)]);
        let cause = shape.cause.as_deref().unwrap_or_default();
        lines.push(match shape.outcome {
            Outcome::Answered => row,
            Outcome::Truncated => format!("{row}  TRUNCATED: {cause}"),
            Outcome::Refused => format!("{row}  refused: {cause}"),
            Outcome::Failed => format!("{row}  failed: {cause}"),
        });
        if shape.cold_ms.is_none() {
            continue;
        }
        let memory = match shape.memory_source {
            Some(Source::GpuProcess) => "The peak is the GPU memory of the server's process.".into(),
            Some(Source::GpuCard) => "The peak is that of this machine's whole card, for all its processes.".into(),
            Some(Source::Resident) => "The peak is the resident memory of the server's process.".into(),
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
    [lines, notes].concat().join("\n")
}
