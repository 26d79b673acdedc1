//! `hunch synth`: a checkpoint of seeded random weights in a real model's exact format.

mod configs;
mod family_files;
mod plan;
#[cfg(test)]
mod tests;
mod vocabulary;

use anyhow::{Result, ensure};
use hunch_checkpoint::random::preset::{MICRO, Preset};
use hunch_checkpoint::writer::FolderWriter;
use hunch_checkpoint::{CONVERTED_MARKER, SYNTHETIC_MARKER};
use std::path::{Path, PathBuf};
use vocabulary::Vocabulary;

/// Which model to imitate, and where to write it.
pub struct Options {
    /// One of [`names`](hunch_checkpoint::random::preset::names) or [`MICRO`], in any case.
    pub like: String,
    /// Whether to write four narrow layers in place of the real size.
    pub tiny: bool,
    /// A `tokenizer.json` to use in place of a generated one.
    pub tokenizer: Option<PathBuf>,
    pub seed: u64,
    /// The folder to write: new, empty, or one that was written this way before.
    pub out: PathBuf,
}

impl Options {
    /// A tiny model with a generated tokenizer and the seed 0.
    pub fn tiny(like: &str, out: &Path) -> Options {
        Options { like: like.into(), tiny: true, tokenizer: None, seed: 0, out: out.into() }
    }
}

const WRITER: FolderWriter = FolderWriter {
    command: "synth",
    wrote_config: |config| config.get(SYNTHETIC_MARKER).is_some() && config.get(CONVERTED_MARKER).is_none(),
    wrote_file: |_, name| {
        let described = ["hf_quant_config", "model.safetensors.index", "tokenizer", "tokenizer_config"];
        name.strip_suffix(".json").is_some_and(|stem| described.contains(&stem))
            || family_files::is_family_file(name)
            || plan::is_weight_file(name)
    },
};

/// Returns the bytes of the weights.
pub fn write(options: &Options) -> Result<usize> {
    let preset = Preset::named(&options.like)?;
    let mut preset = if options.tiny { preset.shrunk() } else { preset };
    let vocabulary = Vocabulary::new(&preset, options.tokenizer.as_deref())?;
    let ids = vocabulary.tokenizer.ids();
    let rows = &mut preset.architecture.vocabulary;
    if options.tiny || preset.name == MICRO {
        *rows = ids.next_multiple_of(128);
    }
    ensure!(ids <= *rows, "the tokenizer has {ids} ids, the model only {rows}");

    let code_tokens: Vec<u32> = vocabulary.codes.iter().map(|(_, token)| *token).collect();
    let plan = plan::Plan::new(&preset, options.seed, vocabulary.first_token, &code_tokens);
    let mut files = [configs::beside_weights(&preset, &plan), family_files::files(&preset, &vocabulary)].concat();
    files.push(("tokenizer.json", vocabulary.file));
    WRITER.write(&options.out, &configs::config(&preset, &plan, options.seed), &files, &plan.files(), || Ok(()))
}
