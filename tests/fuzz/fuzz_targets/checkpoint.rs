//! A small valid checkpoint with one file edited. Random bytes alone would never get past its first file.
#![no_main]

#[allow(dead_code, reason = "the checkpoint's tests use more of it")]
#[path = "../../../engine/checkpoint/src/tests/fixture.rs"]
mod fixture;

use fixture::Folder;
use hunch_checkpoint::{Checkpoint, Tokenizer};
use hunch_core::family::{Limits, SpecialTokens};
use hunch_core::request::Request;
use std::fs;

/// Of a shard, this is mostly its header.
const EDITED_BYTES: usize = 4096;

/// An offset, how many bytes go, how many come, and 8 bytes to take those from.
type Edit = (u16, u8, u8, [u8; 8]);

libfuzzer_sys::fuzz_target!(|input: (bool, u8, Vec<Edit>)| {
    let (is_d3, file, edits) = input;
    let dir = if is_d3 { Folder::d3() } else { Folder::llama() }.write();
    let mut paths: Vec<_> = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let path = &paths[usize::from(file) % paths.len()];
    let mut bytes = fs::read(path).unwrap();
    for (offset, going, coming, new) in edits {
        let start = usize::from(offset) % (bytes.len().min(EDITED_BYTES) + 1);
        let end = bytes.len().min(start + usize::from(going) % 9);
        bytes.splice(start..end, new.into_iter().take(usize::from(coming) % 9));
    }
    fs::write(path, bytes).unwrap();

    let Ok(Checkpoint { model, tokenizer, family, .. }) = Checkpoint::open(dir.path()) else { return };
    let stacks =
        model.layers.iter().flat_map(|layer| [layer.mixer.input(), &layer.mixer_output, &layer.gate_up, &layer.down]);
    for tensor in stacks.flat_map(|stack| stack.parts()).chain([&model.embedding]) {
        assert_eq!(tensor.values.len(), tensor.rows * tensor.row_bytes());
        tensor.decode_row(tensor.rows - 1, &mut vec![0.0; tensor.columns]);
    }
    let request = br#"{"state": "AB \u00e9", "questions": {"q": {"type": "noul", "instructions": "On?"}}}"#;
    let (request, limits) = (Request::parse(request, "").unwrap(), Limits::new(&family, None).unwrap());
    if let Ok(prompt) = family.prompt(&request, &tokenizer, SpecialTokens::Text, limits) {
        assert!(prompt.passes.first().unwrap().tokens().iter().all(|&token| (token as usize) < model.embedding.rows));
    }
});
