//! Which tensors a synthetic checkpoint has and which file each goes to, settled before any weight is drawn.

use super::joint;
use super::matrix::Matrix;
use super::planned::Planned;
use super::preset::{Layout, Preset, Vision};
use super::random::Random;
use super::recipe::Recipe;
use crate::writer::{self, Shards};
use hunch_core::formats::Format;

pub const TERN_HEAD_FILE: &str = "clef_head.safetensors";

type WeightFile = writer::WeightFile<Planned>;

pub struct Plan {
    /// What the index lists, if there is one.
    pub shards: Vec<WeightFile>,
    /// A head that it does not list.
    head: Option<WeightFile>,
}

impl Plan {
    pub fn new(preset: &Preset, seed: u64, first_token: u32, code_tokens: &[u32]) -> Self {
        let recipe = Recipe::new(&preset.architecture, preset.formats, seed);
        let (hidden, readout) = (preset.architecture.geometry.hidden, recipe.readout(code_tokens.len()));
        let wrapper = if preset.is_bare() { "" } else { "model." };
        let tower = |vision| vision_tower(&format!("{wrapper}visual"), vision, hidden, Random::new(seed));
        let vision = preset.vision.map(tower).unwrap_or_default();
        let prefix = format!("{wrapper}{}", if vision.is_empty() { "" } else { "language_model." });
        let mut text = recipe.backbone(&prefix, first_token);

        match preset.layout {
            // The quantized release is laid out as a text generator, with the readout copied into an LM head.
            Layout::D3 { .. } if preset.is_quantized() => {
                let matrix = Matrix { format: Format::Bf16, ..readout.clone() };
                text.push(Planned::scattered(
                    "lm_head.weight".into(),
                    preset.architecture.vocabulary,
                    matrix,
                    code_tokens,
                ));
            }
            Layout::Clef(_) | Layout::Tern(_) => text.push(recipe.lm_head()),
            Layout::Intern { .. } | Layout::Lightning { .. } | Layout::Chat if preset.is_qwen() => {
                let is_wide = |name: &str| name.ends_with(".A_log") || name.ends_with(".linear_attn.norm.weight");
                text = text
                    .into_iter()
                    .map(|tensor| if is_wide(&tensor.name) { tensor.widened() } else { tensor })
                    .collect();
                if !matches!(preset.layout, Layout::Intern { .. }) {
                    text.extend(recipe.multi_token_predictor());
                }
            }
            _ => {}
        }

        let file = |name: &str, tensors| WeightFile { name: name.into(), tensors };
        let mut shards = if let Layout::Intern { .. } = preset.layout {
            let (projector, vision) = vision.into_iter().partition(|tensor| tensor.name.contains(".merger."));
            let mut shards = shard(text, preset);
            shards.push(file("model-vision-0001-save_rank0.safetensors", vision));
            shards.push(file("model-projector-0001-save_rank0.safetensors", projector));
            shards
        } else {
            shard([vision, text].concat(), preset)
        };
        let head = match preset.layout {
            Layout::D3 { .. } => Some(file(
                "readout.safetensors",
                vec![Planned::drawn("weight".into(), &[readout.rows, hidden], readout)],
            )),
            Layout::Clef(sizes) => Some(file("joint_head.safetensors", joint::head(sizes, "", Format::Bf16, seed))),
            Layout::Tern(sizes) => {
                shards.push(file(TERN_HEAD_FILE, joint::head(sizes, "pooler.head.", Format::F32, seed)));
                None
            }
            _ => None,
        };
        Self { shards, head }
    }

    pub fn files(&self) -> Vec<&WeightFile> {
        self.shards.iter().chain(&self.head).collect()
    }
}

/// Whether a plan may give a weight file that name.
pub fn is_weight_file(name: &str) -> bool {
    let starts = ["model-0", "model.safetensors-0"];
    ["model.safetensors", "readout.safetensors", "joint_head.safetensors", TERN_HEAD_FILE].contains(&name)
        || name.ends_with(".safetensors") && starts.iter().any(|start| name.starts_with(start))
        || name.starts_with("model-") && name.ends_with("-save_rank0.safetensors")
}

fn shard(tensors: Vec<Planned>, preset: &Preset) -> Vec<WeightFile> {
    let name = |number: usize, count: usize| match (preset.shards, preset.layout) {
        (Shards::Lone, _) => "model.safetensors".into(),
        (_, Layout::Intern { .. }) => format!("model-language-{number:04}-save_rank0.safetensors"),
        (_, Layout::Tern(_)) => format!("model-{number:05}.safetensors"),
        (_, Layout::Chat) => format!("model.safetensors-{number:05}-of-{count:05}.safetensors"),
        _ => format!("model-{number:05}-of-{count:05}.safetensors"),
    };
    preset.shards.share_out(tensors, name)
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
        Planned::drawn(format!("{prefix}.{name}"), &shape, matrix)
    };
    let with_bias = |(module, shape): (String, Vec<usize>)| {
        let bias = (module != "pos_embed").then(|| tensor(format!("{module}.bias"), vec![shape[0]]));
        std::iter::once(tensor(format!("{module}.weight"), shape)).chain(bias)
    };
    modules.into_iter().flat_map(with_bias).collect()
}
