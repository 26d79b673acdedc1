//! Which tensors a synthetic checkpoint has and which file each goes to, settled before any weight is drawn.

use hunch_checkpoint::random::matrix::Matrix;
use hunch_checkpoint::random::planned::Planned;
use hunch_checkpoint::random::preset::{Layout, Preset, Vision};
use hunch_checkpoint::random::recipe::Recipe;
use hunch_checkpoint::random::{joint, tower};
use hunch_checkpoint::writer::{self, Shards};
use hunch_core::family::FamilyName;
use hunch_core::formats::Format;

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
        let hidden = preset.architecture.geometry.hidden;
        let readout = recipe.readout(code_tokens.len());
        let wrapper = if preset.is_bare() { "" } else { "model." };
        let tower =
            |vision: Vision| tower::tensors(vision.geometry(hidden), vision.depth, &format!("{wrapper}visual."), seed);
        let vision = preset.vision.map(tower).unwrap_or_default();
        let prefix = format!("{wrapper}{}", if vision.is_empty() { "" } else { "language_model." });
        let mut text = recipe.backbone(&prefix, first_token);
        if preset.is_packed {
            text = text.into_iter().map(Planned::packed).collect();
        }

        match preset.layout {
            // Enntity's release is laid out as a text generator, with the readout copied into an LM head.
            Layout::D3 { .. } if preset.is_modelopt() => {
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
        let head_tensors = match preset.layout {
            Layout::D3 { .. } => vec![Planned::drawn("weight".into(), &[readout.rows, hidden], readout)],
            Layout::Decider { .. } => {
                let shape = [readout.rows, hidden];
                vec![Planned::drawn("weight".into(), &shape, Matrix { format: Format::Bf16, ..readout })]
            }
            Layout::Clef(sizes) => joint::head(sizes, "", Format::Bf16, seed),
            Layout::Tern(sizes) => joint::head(sizes, "pooler.head.", Format::F32, seed),
            _ => Vec::new(),
        };
        let mut head = preset.layout.family().facts().head_file.map(|name| file(name, head_tensors));
        // Only Tern's index lists its head.
        if let Layout::Tern(_) = preset.layout {
            shards.extend(head.take());
        }
        Self { shards, head }
    }

    pub fn files(&self) -> Vec<&WeightFile> {
        self.shards.iter().chain(&self.head).collect()
    }
}

/// Whether a plan may give a weight file that name.
pub fn is_weight_file(name: &str) -> bool {
    let starts = ["model-0", "model.safetensors-0"];
    name == "model.safetensors"
        || FamilyName::ALL.iter().any(|family| family.facts().head_file == Some(name))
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
