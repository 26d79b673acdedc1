//! Which tensors make up the vision tower, and what `config.json` says of it.

use crate::Tensors;
use crate::files::{only, required};
use crate::module::Module;
use anyhow::{Context, Result, bail, ensure};
use hunch_core::joint::{Linear, Norm};
use hunch_core::tensor::Stack;
use hunch_core::tower::{Block, Mlp, PATCH_SIDE, Projection, Tower, TowerGeometry};
use serde_json::{Value, json};

/// What comes before the tower's names, which depends on the class that saved the model.
const PREFIXES: [&str; 2] = ["model.visual.", "visual."];
/// Keeps every product of sizes far from overflowing.
const LARGEST_SIZE: usize = 1 << 20;
/// The frames of a patch, and the patches along one side of a merged square.
const PAIR: usize = 2;

/// The tower of a checkpoint, if it has one. `config` is the whole of `config.json`.
pub fn read(config: &Value, tensors: &Tensors, hidden: usize) -> Result<Option<Tower>> {
    let prefix = PREFIXES.into_iter().find(|prefix| tensors.contains(&format!("{prefix}pos_embed.weight")));
    let (Some(prefix), Some(vision)) = (prefix, config.get("vision_config")) else { return Ok(None) };
    check_positions(&config["text_config"]["rope_parameters"]).context("config.json's `rope_parameters`")?;
    let (geometry, depth) = read_sizes(vision, hidden).context("config.json's `vision_config`")?;
    let tower = Module { sizes: geometry, tensors, prefix: prefix.into() }.tower(depth)?;
    if let Some(name) = tensors.unread().into_iter().find(|name| name.starts_with(prefix)) {
        bail!("config.json's `vision_config` has no place for the tensor {name}");
    }
    Ok(Some(tower))
}

/// Why a model reads no images, if the cause is a fault in its files. It still reads text.
pub(crate) fn unsupported(fault: &anyhow::Error) -> String {
    format!("The model's way of reading images is not supported: {fault:#}.")
}

/// The `vision_config` of a tower of `depth` blocks.
pub fn config(geometry: TowerGeometry, depth: usize) -> Value {
    json!({
        "deepstack_visual_indexes": [],
        "depth": depth,
        "hidden_act": "gelu_pytorch_tanh",
        "hidden_size": geometry.width,
        "in_channels": 3,
        "intermediate_size": geometry.intermediate,
        "model_type": "qwen3_5_vision",
        "num_heads": geometry.heads,
        "num_position_embeddings": geometry.table_side.pow(2),
        "out_hidden_size": geometry.output,
        "patch_size": PATCH_SIDE,
        "spatial_merge_size": PAIR,
        "temporal_patch_size": PAIR,
    })
}

/// The shape that a projection's weight is stored in. That of the patches is a convolution's.
pub(crate) fn stored_shape(geometry: TowerGeometry, projection: Projection) -> Vec<usize> {
    match projection {
        Projection::Patches => vec![geometry.width, 3, PAIR, PATCH_SIDE, PATCH_SIDE],
        _ => geometry.shape(projection).into(),
    }
}

/// The language model turns its rotary pairs by the three parts of a position in turn, and in no other way.
fn check_positions(rope: &Value) -> Result<()> {
    only(rope, "mrope_interleaved", true)?;
    only(rope, "mrope_section", json!([11, 11, 10]))
}

fn read_sizes(vision: &Value, hidden: usize) -> Result<(TowerGeometry, usize)> {
    only(vision, "deepstack_visual_indexes", json!([]))?;
    only(vision, "hidden_act", "gelu_pytorch_tanh")?;
    only(vision, "in_channels", 3)?;
    only(vision, "patch_size", PATCH_SIDE)?;
    only(vision, "spatial_merge_size", PAIR)?;
    only(vision, "temporal_patch_size", PAIR)?;
    only(vision, "out_hidden_size", hidden)?;
    let size = |key: &str| {
        let size: usize = required(vision, key)?;
        ensure!((1..=LARGEST_SIZE).contains(&size), "`{key}` is {size}, but it must be from 1 to {LARGEST_SIZE}");
        Ok(size)
    };
    let width = size("hidden_size")?;
    let heads = size("num_heads")?;
    ensure!(width.is_multiple_of(4 * heads), "{width} values cannot be {heads} heads that turn by rows and columns");
    let entries = size("num_position_embeddings")?;
    let table_side = entries.isqrt();
    ensure!(table_side.pow(2) == entries, "`num_position_embeddings` is {entries}, which is no square");
    let intermediate = size("intermediate_size")?;
    Ok((TowerGeometry { width, heads, intermediate, output: hidden, table_side }, size("depth")?))
}

impl Module<'_, TowerGeometry> {
    fn norm(&self, name: &str) -> Result<Norm> {
        let module = self.child(name);
        let shape = [self.sizes.width];
        Ok(Norm { weight: module.floats("weight", &shape)?, bias: module.floats("bias", &shape)? })
    }

    fn linear(&self, name: &str, projection: Projection) -> Result<Linear> {
        let module = self.child(name);
        let shape = stored_shape(self.sizes, projection);
        let weight = self.tensors.unquantized(&format!("{}weight", module.prefix), &shape)?;
        Ok(Linear { weight: Stack::new(vec![weight])?, bias: module.floats("bias", &shape[..1])? })
    }

    fn block(&self) -> Result<Block> {
        Ok(Block {
            attention_norm: self.norm("norm1")?,
            attention_input: self.linear("attn.qkv", Projection::AttentionInput)?,
            attention_output: self.linear("attn.proj", Projection::AttentionOutput)?,
            mlp: Mlp {
                norm: self.norm("norm2")?,
                up: self.linear("mlp.linear_fc1", Projection::Up)?,
                down: self.linear("mlp.linear_fc2", Projection::Down)?,
            },
        })
    }

    fn tower(&self, depth: usize) -> Result<Tower> {
        let geometry = self.sizes;
        Ok(Tower {
            geometry,
            patches: self.linear("patch_embed.proj", Projection::Patches)?,
            positions: self.floats("pos_embed.weight", &[geometry.table_side.pow(2), geometry.width])?,
            blocks: (0..depth).map(|block| self.child(&format!("blocks.{block}")).block()).collect::<Result<_>>()?,
            merger: Mlp {
                norm: self.norm("merger.norm")?,
                up: self.linear("merger.linear_fc1", Projection::MergerUp)?,
                down: self.linear("merger.linear_fc2", Projection::MergerDown)?,
            },
        })
    }
}
