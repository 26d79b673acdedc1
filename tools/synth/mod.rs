//! `hunch synth`: a checkpoint of seeded random weights in a real model's exact format.

mod configs;
mod family_files;
mod joint;
mod matrix;
mod outline;
mod plan;
mod planned;
mod preset;
pub mod random;
mod recipe;
#[cfg(test)]
pub mod tests;
mod vocabulary;

pub use outline::outline;
pub use preset::QWEN_27B;
pub use recipe::Formats;

use crate::writer::{Author, Contents};
use anyhow::{Result, ensure};
use hunch_checkpoint::{Architecture, Backbone, LayerKind, SYNTHETIC_MARKER, Stored, Tensors};
use hunch_core::model::{Geometry, Head, Model};
use preset::Preset;
use rayon::prelude::*;
use recipe::Recipe;
use std::path::PathBuf;
use vocabulary::Vocabulary;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose tensors, formats and files to imitate
    #[arg(long, env = "HUNCH_LIKE", value_parser = clap::builder::PossibleValuesParser::new(preset::names()), ignore_case = true)]
    like: String,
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

const AUTHOR: Author = Author {
    command: "synth",
    wrote_config: |config| config.get(SYNTHETIC_MARKER).is_some() && config.get(crate::convert::MARKER).is_none(),
    wrote_file: |_, name| {
        let described = ["hf_quant_config", "model.safetensors.index", "tokenizer", "tokenizer_config"];
        name.strip_suffix(".json").is_some_and(|stem| described.contains(&stem))
            || family_files::NAMES.contains(&name)
            || plan::is_weight_file(name)
    },
};

pub fn run(args: &Args) -> Result<()> {
    let preset = Preset::named(&args.like)?;
    let mut preset = if args.tiny { preset.shrunk() } else { preset };
    let vocabulary = Vocabulary::new(&preset, args.tokenizer.as_deref())?;
    let (ids, rows) = (vocabulary.tokenizer.ids(), &mut preset.architecture.vocabulary);
    if args.tiny {
        *rows = ids.next_multiple_of(128);
    }
    ensure!(ids <= *rows, "the tokenizer has {ids} ids, the model only {rows}");

    let code_tokens: Vec<u32> = vocabulary.codes.iter().map(|(_, token)| *token).collect();
    let plan = plan::Plan::new(&preset, args.seed, vocabulary.first_token, &code_tokens);
    let mut files = [configs::beside_weights(&preset, &plan), family_files::files(&preset, &vocabulary)].concat();
    files.push(("tokenizer.json", vocabulary.file));
    let bytes = AUTHOR.write(&args.out, &configs::config(&preset, &plan, args.seed), &files, &plan.files())?;
    println!("wrote {bytes} bytes of random weights like {} to {}", preset.name, args.out.display());
    Ok(())
}

/// A model with the weights that `hunch synth` would write, built in memory.
///
/// It is a Llama if its attention has no gate, and has experts if its geometry has.
/// Token 0 has the massive activation of a prompt's first token.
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
    let model = architecture.assemble(&in_memory(recipe.backbone("", 0)))?;
    let head = recipe.readout(codes).values(0..codes);
    Ok(Model { head: Head::Codes(head.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()), ..model })
}

/// The model with a random joint head, which looks its tokens up in the embedding.
pub fn with_joint_head(
    model: Model,
    sizes: hunch_core::joint::Sizes,
    format: hunch_core::formats::Format,
) -> Result<Model> {
    let (config, head) = (hunch_checkpoint::joint::config(sizes), in_memory(joint::head(sizes, "", format, 0)));
    let joint = hunch_checkpoint::joint::read(&config, &head, "", model.embedding.clone())?;
    Ok(Model { head: Head::Joint(Box::new(joint)), ..model })
}

fn in_memory(tensors: Vec<planned::Planned>) -> Tensors {
    let stored = tensors.into_par_iter().map(|tensor| {
        let pieces: Vec<_> = tensor.pieces().into_par_iter().map(|rows| tensor.generate(rows)).collect();
        let bytes = pieces.concat().into();
        (tensor.name, Stored { file: "memory".into(), dtype: tensor.dtype, shape: tensor.shape, bytes })
    });
    Tensors::new("the random model", stored.collect::<Vec<_>>())
}
