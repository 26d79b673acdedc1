//! Writes checkpoints, for `hunch synth` and `hunch convert`.

mod folder;
mod swap;
mod weights;

pub use crate::verify::hashes::SUMS;
pub use folder::FolderWriter;
pub use weights::{Contents, INDEX, Shards, WeightFile, index, row_pieces};

/// A JSON file's bytes.
pub fn file(value: &serde_json::Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}
