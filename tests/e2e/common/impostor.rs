//! Random weights under a decision model's name, and faults planted in them.

use super::{hunch, succeeds};
use hunch_checkpoint::Checkpoint;
use hunch_core::family::{SpecialTokens, Tokenizer};
use std::fs;
use std::path::Path;
use tempfile::TempDir;

pub const MODEL: &str = "d3-ultra-nvfp4";
pub const IN_CACHE: &str = "models/Enntity--d3-ultra-NVFP4/90766bbda88697ac63106f06c38fe6f8f2c327b5";

/// A cache in which random weights stand where the decision model should be. They answer as broken kernels would.
pub fn impostor() -> TempDir {
    let cache = tempfile::tempdir().unwrap();
    let dir = cache.path().join(IN_CACHE);
    succeeds(hunch().args(["synth", "--tiny", "--like", MODEL, "--out"]).arg(&dir));
    cache
}

/// Makes the embedding of `text`'s first token NaN.
pub fn poison(dir: &Path, text: &str) {
    let checkpoint = Checkpoint::open(dir).unwrap();
    let token = checkpoint.tokenizer.encode(text, SpecialTokens::Parse).unwrap()[0];
    let row = checkpoint.model.embedding.row_values(token as usize).to_vec();
    drop(checkpoint);
    let shard = dir.join("model-00001-of-00003.safetensors");
    let mut bytes = fs::read(&shard).unwrap();
    let start = bytes.windows(row.len()).position(|window| window == row).unwrap();
    bytes[start..][..row.len()].fill(0xFF);
    fs::write(shard, bytes).unwrap();
}
