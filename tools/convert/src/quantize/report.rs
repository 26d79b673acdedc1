//! The bytes and the relative error of each group of tensors.

use super::linear::Squares;
use super::output::{Output, Values};
use hunch_checkpoint::writer::{Contents, WeightFile};
use hunch_core::formats::Format;
use indicatif::HumanCount;
use std::collections::BTreeMap;

#[derive(Default)]
struct Line {
    source_bytes: usize,
    bytes: usize,
    squares: Option<Squares>,
}

impl Line {
    fn add(&mut self, tensor: &Output) {
        self.bytes += tensor.bytes();
        match &tensor.values {
            Values::Kept(bytes) => self.source_bytes += bytes.len(),
            Values::Codes(linear) => {
                self.source_bytes += linear.source.values.len();
                self.squares = Some(self.squares.unwrap_or_default() + linear.squares());
            }
            Values::BlockScales(_) | Values::Scale(..) | Values::LmHead(_) => {}
        }
    }

    fn show(&self, group: &str, format: &str) -> String {
        let [source, written] = [self.source_bytes, self.bytes].map(|bytes| HumanCount(bytes as u64).to_string());
        let error = self.squares.map(|squares| format!("{:.2}%", percent(squares.errors, squares.weights)));
        let line = format!("{group:<11}{format:<7}{source:>16}{written:>16}{:>16}", error.unwrap_or_default());
        format!("{}\n", line.trim_end())
    }
}

/// The ratio of two norms, from their squares.
fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * (part / whole).sqrt() } else { 0.0 }
}

/// The table of the errors of shards that have been written.
pub fn table(shards: &[WeightFile<Output>], has_searched: bool) -> String {
    let mut lines = BTreeMap::<_, Line>::new();
    let mut total = Line::default();
    let mut nvfp4 = Line::default();
    for tensor in shards.iter().flat_map(|shard| &shard.tensors) {
        let key = match &tensor.values {
            Values::Codes(linear) | Values::BlockScales(linear) | Values::Scale(linear, _) => {
                let is_fp8 = linear.format() == Format::Fp8;
                if !is_fp8 {
                    nvfp4.add(tensor);
                }
                (0, linear.of.group, if is_fp8 { "FP8" } else { "NVFP4" })
            }
            Values::Kept(_) if tensor.name.contains("embed_tokens") => (1, "embedding", "kept"),
            Values::Kept(_) if tensor.name.contains("visual.") => (1, "vision", "kept"),
            Values::Kept(_) if tensor.name.starts_with("lm_head") => (2, "LM head", "kept"),
            Values::LmHead(_) => (2, "LM head", "added"),
            Values::Kept(_) => (3, "the rest", "kept"),
        };
        lines.entry(key).or_default().add(tensor);
        total.add(tensor);
    }
    let mut table =
        format!("{:<11}{:<7}{:>16}{:>16}{:>16}\n", "group", "format", "source bytes", "bytes", "relative error");
    table.extend(lines.iter().map(|((_, group, format), line)| line.show(group, format)));
    table += &Line { squares: None, ..total }.show("total", "");
    if let Some(Squares { weights, max_errors, errors }) = nvfp4.squares.filter(|_| has_searched) {
        let before = percent(max_errors, weights);
        let after = percent(errors, weights);
        let gain = if max_errors > 0.0 { 100.0 - percent(errors, max_errors) } else { 0.0 };
        table += &format!("the search lowered NVFP4's error from {before:.2}% to {after:.2}%, by {gain:.1}%\n");
    }
    table
}
