//! Which tensors a synthetic checkpoint has and which file each goes to, settled before any weight is drawn.

use super::matrix::{Matrix, OUTLIER};
use super::preset::{Preset, Vision};
use super::random::Random;
use super::recipe::Recipe;
use hunch_checkpoint::Dtype;
use hunch_core::formats::{E4M3_MAX, Format, NVFP4_BLOCK, to_bf16};
use std::ops::Range;

/// A tensor is drawn in pieces of about this size.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Planned {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    fill: Fill,
}

#[derive(Clone)]
enum Fill {
    Bytes(Vec<u8>),
    Values(Matrix),
    BlockScales(Matrix),
    /// Zeros, but that row `tokens[i]` is row `i` of the matrix.
    Scattered {
        matrix: Matrix,
        tokens: Vec<u32>,
    },
}

impl Planned {
    pub fn bf16(name: String, shape: &[usize], values: impl Iterator<Item = f32>) -> Self {
        let bytes = values.flat_map(|value| to_bf16(value).to_le_bytes()).collect();
        Self { name, dtype: Dtype::BF16, shape: shape.to_vec(), fill: Fill::Bytes(bytes) }
    }

    /// A linear module's weight and scales, as ModelOpt stores them.
    pub fn linear(module: &str, matrix: Matrix) -> Vec<Self> {
        let tensor = |suffix, dtype, shape, fill| Self { name: format!("{module}.{suffix}"), dtype, shape, fill };
        let scalar = |suffix, value: f32| tensor(suffix, Dtype::F32, vec![], Fill::Bytes(value.to_le_bytes().into()));
        let weight = |dtype, columns| tensor("weight", dtype, vec![matrix.rows, columns], Fill::Values(matrix.clone()));
        match matrix.format {
            Format::F32 => vec![weight(Dtype::F32, matrix.columns)],
            Format::Bf16 => vec![weight(Dtype::BF16, matrix.columns)],
            Format::Fp8 => vec![
                weight(Dtype::F8_E4M3, matrix.columns),
                scalar("weight_scale", matrix.scale()),
                scalar("input_scale", OUTLIER / E4M3_MAX),
            ],
            Format::Nvfp4 => {
                let blocks = vec![matrix.rows, matrix.columns / NVFP4_BLOCK];
                vec![
                    weight(Dtype::U8, matrix.columns / 2),
                    tensor("weight_scale", Dtype::F8_E4M3, blocks, Fill::BlockScales(matrix.clone())),
                    scalar("weight_scale_2", matrix.scale()),
                ]
            }
        }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bitsize() / 8
    }

    /// The ranges to give to [`Self::generate`], in order.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        let rows = if matches!(self.fill, Fill::Bytes(_)) { 1 } else { self.shape[0] };
        let step = (PIECE_BYTES * rows).div_ceil(self.bytes().max(1)).max(1);
        (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect()
    }

    pub fn generate(&self, rows: Range<usize>) -> Vec<u8> {
        match &self.fill {
            Fill::Bytes(bytes) => bytes.clone(),
            Fill::Values(matrix) => matrix.values(rows),
            Fill::BlockScales(matrix) => matrix.block_scales(rows),
            Fill::Scattered { matrix, tokens } => {
                let row = |row: usize| match tokens.iter().position(|&token| token as usize == row) {
                    Some(source) => matrix.values(source..source + 1),
                    None => vec![0; self.bytes() / self.shape[0]],
                };
                rows.map(row).collect::<Vec<_>>().concat()
            }
        }
    }
}

pub struct WeightFile {
    pub name: String,
    pub tensors: Vec<Planned>,
}

pub struct Plan {
    pub shards: Vec<WeightFile>,
    readout: Option<WeightFile>,
}

impl Plan {
    pub fn new(preset: &Preset, seed: u64, first_token: u32, code_tokens: &[u32]) -> Self {
        let recipe = Recipe::new(&preset.architecture, preset.formats, seed);
        let (hidden, readout) = (preset.architecture.geometry.hidden, recipe.readout(code_tokens.len()));
        let wrapper = if preset.is_quantized() { "model." } else { "" };
        let mut tensors = Vec::new();
        match preset.vision {
            Some(vision) => {
                tensors.extend(vision_tower(&format!("{wrapper}visual"), vision, hidden, Random::new(seed)));
                tensors.extend(recipe.backbone(&format!("{wrapper}language_model."), first_token));
            }
            None => tensors.extend(recipe.backbone("model.", first_token)),
        }
        // The quantized release is laid out as a text generator, with the readout copied into an LM head.
        if preset.is_quantized() {
            let matrix = Matrix { format: Format::Bf16, ..readout.clone() };
            let (shape, fill) = (
                vec![preset.architecture.vocabulary, hidden],
                Fill::Scattered { matrix, tokens: code_tokens.to_vec() },
            );
            tensors.push(Planned { name: "lm_head.weight".into(), dtype: Dtype::BF16, shape, fill });
        }
        let readout = preset.decision.is_some().then(|| {
            let (shape, fill) = (vec![readout.rows, hidden], Fill::Values(readout));
            let tensors = vec![Planned { name: "weight".into(), dtype: Dtype::F32, shape, fill }];
            WeightFile { name: "readout.safetensors".into(), tensors }
        });
        let shards = match preset.shard_bytes {
            Some(shard_bytes) => shard(tensors, shard_bytes),
            None => vec![WeightFile { name: "model.safetensors".into(), tensors }],
        };
        Self { shards, readout }
    }

    pub fn files(&self) -> Vec<&WeightFile> {
        self.shards.iter().chain(&self.readout).collect()
    }
}

/// As transformers does it: a tensor that would overfill a shard starts the next.
fn shard(tensors: Vec<Planned>, shard_bytes: usize) -> Vec<WeightFile> {
    let mut shards: Vec<Vec<Planned>> = Vec::new();
    let mut filled = 0;
    for tensor in tensors {
        filled += tensor.bytes();
        match shards.last_mut() {
            Some(shard) if filled <= shard_bytes => shard.push(tensor),
            _ => {
                filled = tensor.bytes();
                shards.push(vec![tensor]);
            }
        }
    }
    let count = shards.len();
    let file = |(number, tensors)| WeightFile { name: format!("model-{number:05}-of-{count:05}.safetensors"), tensors };
    (1..).zip(shards).map(file).collect()
}

/// Nothing reads these weights. They are there so that the files have the real tensors and sizes.
fn vision_tower(prefix: &str, vision: Vision, outputs: usize, random: Random) -> Vec<Planned> {
    let Vision { depth, hidden, intermediate, .. } = vision;
    let merged = hidden * Vision::MERGE * Vision::MERGE;
    let mut modules = vec![
        ("patch_embed.proj".to_string(), vec![hidden, 3, Vision::FRAMES, Vision::PATCH, Vision::PATCH]),
        ("pos_embed".into(), vec![Vision::POSITIONS, hidden]),
    ];
    for block in 0..depth {
        let parts = [
            ("norm1", vec![hidden]),
            ("norm2", vec![hidden]),
            ("attn.qkv", vec![3 * hidden, hidden]),
            ("attn.proj", vec![hidden, hidden]),
            ("mlp.linear_fc1", vec![intermediate, hidden]),
            ("mlp.linear_fc2", vec![hidden, intermediate]),
        ];
        modules.extend(parts.map(|(part, shape)| (format!("blocks.{block}.{part}"), shape)));
    }
    let merger = [("norm", vec![hidden]), ("linear_fc1", vec![merged, merged]), ("linear_fc2", vec![outputs, merged])];
    modules.extend(merger.map(|(part, shape)| (format!("merger.{part}"), shape)));

    let tensor = |name: String, shape: Vec<usize>| {
        let matrix = Matrix::new(random.named(&name), [shape[0], shape[1..].iter().product()], Format::Bf16, 0.02);
        Planned { name: format!("{prefix}.{name}"), dtype: Dtype::BF16, shape, fill: Fill::Values(matrix) }
    };
    let with_bias = |(module, shape): (String, Vec<usize>)| {
        let bias = (module != "pos_embed").then(|| tensor(format!("{module}.bias"), vec![shape[0]]));
        std::iter::once(tensor(format!("{module}.weight"), shape)).chain(bias)
    };
    modules.into_iter().flat_map(with_bias).collect()
}
