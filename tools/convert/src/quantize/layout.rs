//! What each tensor is called and which file it goes to.

use super::files::HEADS;
use super::generator::{Generator, PREFIX};
use super::linear::Linear;
use super::output::Output;
use hunch_checkpoint::Stored;
use hunch_checkpoint::writer::{Shards, WeightFile};
use std::collections::BTreeMap;

/// The size of the shards, which is d3-ultra-NVFP4's.
const SHARDS: Shards = Shards::Filled(10_000_000_000);

/// The files that the index lists.
pub fn shards<'a>(
    linears: &'a [Linear<'a>],
    unquantized: BTreeMap<String, Stored>,
    generator: Option<&'a Generator>,
) -> Vec<WeightFile<Output<'a>>> {
    let mut tensors: Vec<_> = linears.iter().flat_map(Output::of_linear).collect();
    // A head that is indexed stays in its own file, where its family's loader looks for it.
    let mut heads = BTreeMap::<String, Vec<_>>::new();
    for (name, stored) in unquantized {
        let file = &*stored.file;
        let into = if HEADS.contains(&file) { heads.entry(file.into()).or_default() } else { &mut tensors };
        into.push(Output::kept(name, stored));
    }
    if let Some(generator) = generator {
        for tensor in tensors.iter_mut() {
            tensor.name.insert_str(0, PREFIX);
        }
        tensors.push(Output::lm_head(generator));
    }
    tensors.sort_by_cached_key(|tensor| place(&tensor.name));
    let mut shards = SHARDS.share_out(tensors, |number, count| format!("model-{number:05}-of-{count:05}.safetensors"));
    shards.extend(heads.into_iter().map(|(name, tensors)| WeightFile { name, tensors }));
    shards
}

/// A name from its `layers.` on, if it is of one of the backbone's layers.
pub fn in_backbone(name: &str) -> Option<&str> {
    let name = name.trim_start_matches("model.").trim_start_matches("language_model.");
    name.starts_with("layers.").then_some(name)
}

/// Orders the modules as transformers does: vision, embedding, layers, the rest. A module's tensors stay in order.
fn place(name: &str) -> (u8, usize, u8) {
    let Some(of_layer) = in_backbone(name) else {
        let section = ["visual.", "embed_tokens.", "model.norm."].iter().position(|part| name.contains(part));
        return (section.map_or(4, |section| [0, 1, 3][section]), 0, 0);
    };
    let mut parts = of_layer.split('.').skip(1);
    let layer = parts.next().and_then(|number| number.parse().ok()).unwrap_or(usize::MAX);
    let rank = match parts.next() {
        Some("linear_attn" | "self_attn") => 0,
        Some("mlp") => 1,
        _ => 2,
    };
    (2, layer, rank)
}
