//! A random vision tower, in which the pixels, the positions and every block show in the rows.

use super::matrix::Matrix;
use super::numbers::Random;
use super::planned::Planned;
use super::recipe::{ATTENTION_GAIN, EMBEDDING_DEVIATION};
use crate::Tensors;
use crate::tower::stored_shape;
use anyhow::{Context, Result};
use hunch_core::formats::Format;
use hunch_core::tower::{Projection, Tower, TowerGeometry};

/// The deviation of a bias, as a share of that of its projection's outputs.
const BIAS_SHARE: f32 = 0.1;
/// The deviation of the table of positions, beside about as much from the pixels.
const POSITION_DEVIATION: f32 = 0.5;
/// The root mean square of `gelu(x)`, for a standard normal `x`.
const GELU_RMS: f32 = 0.65;

/// A tower with the weights that `hunch synth` would write, built in memory.
pub fn random_tower(geometry: TowerGeometry, depth: usize, seed: u64) -> Result<Tower> {
    assemble(geometry, depth, &super::in_memory(tensors(geometry, depth, "visual.", seed)))
}

/// The tower of [`tensors`] whose prefix is `visual.`.
pub(super) fn assemble(geometry: TowerGeometry, depth: usize, tensors: &Tensors) -> Result<Tower> {
    let config = serde_json::json!({"vision_config": crate::tower::config(geometry, depth)});
    crate::tower::read(&config, tensors, geometry.output)?.context("the tensors are those of a tower")
}

/// The tensors of a tower, in the order that transformers saves them.
pub fn tensors(geometry: TowerGeometry, depth: usize, prefix: &str, seed: u64) -> Vec<Planned> {
    let random = |name: &str| Random::new(seed).named(name);
    let vector = |name: String, length: usize, value: &dyn Fn(&mut Random) -> f32| {
        let mut random = random(&name);
        Planned::bf16(format!("{prefix}{name}"), &[length], (0..length).map(|_| value(&mut random)))
    };
    let matrix = |name: String, shape: &[usize], deviation: f32| {
        let matrix = Matrix::new(random(&name), [shape[0], shape[1..].iter().product()], Format::Bf16, deviation);
        Planned::drawn(format!("{prefix}{name}"), shape, matrix)
    };
    let norm = |module: &str| {
        let weight = vector(format!("{module}.weight"), geometry.width, &|random| random.between(0.7, 1.3));
        [weight, vector(format!("{module}.bias"), geometry.width, &|random| BIAS_SHARE * random.bell())]
    };
    let linear = |module: &str, projection: Projection| {
        let [outputs, inputs] = geometry.shape(projection);
        let gain = gain(projection, depth);
        let shape = stored_shape(geometry, projection);
        let weight = matrix(format!("{module}.weight"), &shape, gain / (inputs as f32).sqrt());
        [weight, vector(format!("{module}.bias"), outputs, &|random| gain * BIAS_SHARE * random.bell())]
    };

    let mut tensors = Vec::from(linear("patch_embed.proj", Projection::Patches));
    tensors.push(matrix("pos_embed.weight".into(), &[geometry.table_side.pow(2), geometry.width], POSITION_DEVIATION));
    for block in 0..depth {
        let name = |part: &str| format!("blocks.{block}.{part}");
        tensors.extend(norm(&name("norm1")));
        tensors.extend(norm(&name("norm2")));
        tensors.extend(linear(&name("attn.qkv"), Projection::AttentionInput));
        tensors.extend(linear(&name("attn.proj"), Projection::AttentionOutput));
        tensors.extend(linear(&name("mlp.linear_fc1"), Projection::Up));
        tensors.extend(linear(&name("mlp.linear_fc2"), Projection::Down));
    }
    tensors.extend(norm("merger.norm"));
    tensors.extend(linear("merger.linear_fc1", Projection::MergerUp));
    tensors.extend(linear("merger.linear_fc2", Projection::MergerDown));
    tensors
}

/// The deviation of a projection's outputs, for inputs of deviation 1.
fn gain(projection: Projection, depth: usize) -> f32 {
    match projection {
        Projection::Patches | Projection::Up | Projection::MergerUp => 1.0,
        Projection::AttentionInput => ATTENTION_GAIN,
        // All the blocks together add a fixed variance to the residual.
        Projection::AttentionOutput | Projection::Down => (depth as f32).sqrt().recip(),
        Projection::MergerDown => EMBEDDING_DEVIATION / GELU_RMS,
    }
}
