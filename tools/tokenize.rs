//! `hunch tokenize`: a model's token ids for a list of texts, for `tools/oracle/test_tokenizer.py`.

use anyhow::{Context, Result};
use hunch_checkpoint::Checkpoint;
use hunch_core::family::{SpecialTokens, Tokenizer};
use serde_json::{Map, Value, json};
use std::{io, path::PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The model's folder, which is not verified
    folder: PathBuf,
}

/// Reads a JSON array of strings. Prints, for each mode of `--special-tokens`, each string's ids or why it has none.
pub fn run(args: Args) -> Result<()> {
    let texts: Vec<String> =
        serde_json::from_reader(io::stdin().lock()).context("standard input is not a JSON array of strings")?;
    let tokenizer = Checkpoint::open(&args.folder)?.tokenizer;
    let in_mode = |mode: SpecialTokens| {
        let encode = |text: &String| tokenizer.encode(text, mode).map_or_else(|error| json!(error.0), |ids| json!(ids));
        (mode.name().to_string(), texts.iter().map(encode).collect::<Value>())
    };
    let modes = Map::from_iter([SpecialTokens::Text, SpecialTokens::Parse].map(in_mode));
    Ok(serde_json::to_writer(io::BufWriter::new(io::stdout().lock()), &modes)?)
}
