//! `hunch synth`: a checkpoint of seeded random weights in a real model's exact format.

mod configs;
mod folder;
mod matrix;
mod plan;
mod preset;
mod random;
mod recipe;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use preset::QWEN_27B;
pub use recipe::Formats;

use anyhow::{Context, Result, ensure};
use hunch_checkpoint::{Architecture, Backbone, LayerKind, Pipeline, Stored, Tensors, Tokenizer};
use hunch_core::family::single_token_codes;
use hunch_core::model::{Geometry, Head, Model};
use preset::{Like, Preset};
use rayon::prelude::*;
use recipe::Recipe;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose tensors, formats and files to imitate
    #[arg(long, env = "HUNCH_LIKE", value_enum, ignore_case = true)]
    like: Like,
    /// Four narrow layers, a few megabytes in all, in place of the real size
    #[arg(long, env = "HUNCH_TINY", value_parser = clap::builder::BoolishValueParser::new())]
    tiny: bool,
    /// A tokenizer.json to use in place of a generated one
    #[arg(long, env = "HUNCH_TOKENIZER", value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// The same seed gives the same files
    #[arg(long, env = "HUNCH_SEED", default_value_t = 0)]
    seed: u64,
    /// The folder to write: new, empty, or one that this command wrote before
    #[arg(long, env = "HUNCH_OUT", value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let mut preset = Preset::new(args.like, args.tiny);
    let pipeline = if preset.decision.is_some() { Pipeline::D3 } else { Pipeline::AsWritten };
    let (tokenizer, tokenizer_file) = match &args.tokenizer {
        Some(path) => {
            let file = std::fs::read(path).with_context(|| format!("cannot read --tokenizer {}", path.display()))?;
            (Tokenizer::from_file(path, pipeline)?, file)
        }
        None => {
            let file = vocabulary::generate();
            (Tokenizer::from_json(file.clone(), pipeline)?, file.to_string().into_bytes())
        }
    };
    let vocabulary = &mut preset.architecture.vocabulary;
    if args.tiny {
        *vocabulary = tokenizer.ids().next_multiple_of(128);
    }
    ensure!(tokenizer.ids() <= *vocabulary, "the tokenizer has {} ids, the model only {vocabulary}", tokenizer.ids());
    let (codes, code_tokens): (Vec<_>, Vec<_>) = single_token_codes(&tokenizer).into_iter().unzip();
    ensure!(codes.len() >= 2, "the tokenizer has no single tokens for the option codes A to Z");
    let family = preset.family(codes);
    let control_token = |token: &&str| {
        tokenizer.added_token(token).with_context(|| format!("the tokenizer has no {token}, which the prompt needs"))
    };
    let first_token = family.control_tokens().iter().map(control_token).collect::<Result<Vec<_>>>()?[0];

    let plan = plan::Plan::new(&preset, args.seed, first_token, &code_tokens);
    let mut files = configs::beside_weights(&preset, &plan, &family, &code_tokens);
    files.push(("tokenizer.json", tokenizer_file));
    let bytes = folder::write(&args.out, &configs::config(&preset, &plan, args.seed), &files, &plan.files())?;
    println!("wrote {bytes} bytes of random weights like {} to {}", args.like.name(), args.out.display());
    Ok(())
}

/// A model with the weights that `hunch synth` would write, built in memory.
///
/// It is a Llama if its attention has no gate. Token 0 has the massive activation of a prompt's first token.
pub fn random_model(
    geometry: Geometry,
    layers: &[LayerKind],
    formats: Formats,
    vocabulary: usize,
    codes: usize,
    seed: u64,
) -> Result<Model> {
    let backbone = if geometry.gated_attention { Backbone::Qwen35 } else { Backbone::Llama };
    let architecture = Architecture { backbone, geometry, layers: layers.to_vec(), vocabulary };
    let recipe = Recipe::new(&architecture, formats, seed);
    let stored = recipe.backbone("", 0).into_par_iter().map(|tensor| {
        let pieces: Vec<_> = tensor.pieces().into_par_iter().map(|rows| tensor.generate(rows)).collect();
        let bytes = pieces.concat().into();
        (tensor.name, Stored { file: "memory".into(), dtype: tensor.dtype, shape: tensor.shape, bytes })
    });
    let model = architecture.assemble(&Tensors::new("the random model", stored.collect::<Vec<_>>()))?;
    let head = recipe.readout(codes).values(0..codes);
    Ok(Model { head: Head::Codes(head.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()), ..model })
}
