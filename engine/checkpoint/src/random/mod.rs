//! Models of seeded random weights, in real models' shapes and formats.

pub mod joint;
pub mod matrix;
mod numbers;
mod outline;
pub mod planned;
pub mod preset;
pub mod recipe;
pub mod tower;

pub use numbers::Random;
pub use outline::outline;
pub use preset::QWEN_27B;
pub use recipe::Formats;

use crate::writer::Contents;
use crate::{Architecture, Backbone, LayerKind, Stored, Tensors};
use anyhow::Result;
use hunch_core::model::{Geometry, Head, Model};
use rayon::prelude::*;
use recipe::Recipe;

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
    let config = crate::joint::config(sizes);
    let head = in_memory(joint::head(sizes, "", format, 0));
    let joint = crate::joint::read(&config, &head, "", model.embedding.clone())?;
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
