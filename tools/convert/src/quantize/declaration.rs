//! How a converted checkpoint says what it holds: `hf_quant_config.json`, and again in `config.json`.

use super::output::{Output, Values};
use super::recipe::Recipe;
use hunch_checkpoint::writer::{Contents, WeightFile};
use hunch_core::formats::{Format, NVFP4_BLOCK};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

pub const FILE: &str = "hf_quant_config.json";

/// A format, and whether its modules have an `input_scale`.
#[derive(Clone, Copy)]
struct Scheme(Format, bool);

impl Scheme {
    /// ModelOpt has one name for FP8 with an `input_scale` and without.
    fn algorithm(self) -> Value {
        match self {
            Self(Format::Fp8, _) => json!({"quant_algo": "FP8"}),
            Self(_, true) => json!({"quant_algo": "NVFP4", "group_size": NVFP4_BLOCK}),
            Self(_, false) => json!({"quant_algo": "W4A16_NVFP4", "group_size": NVFP4_BLOCK}),
        }
    }

    fn group(self, targets: Vec<&str>) -> Value {
        let numbers = match self.0 {
            Format::Fp8 => json!({"dynamic": false, "num_bits": 8, "type": "float"}),
            _ => json!({"dynamic": false, "num_bits": 4, "type": "float", "group_size": NVFP4_BLOCK}),
        };
        match self.1 {
            true => json!({"input_activations": numbers, "weights": numbers, "targets": targets}),
            false => json!({"weights": numbers, "targets": targets}),
        }
    }
}

/// The file, and `quantization_config`.
pub fn both(recipe: Recipe, has_input_scales: bool, shards: &[WeightFile<Output>]) -> (Value, Value) {
    let scheme = |format| Scheme(format, has_input_scales && recipe.has_input_scale(format));
    let mut quantized = Vec::new();
    let mut excluded = BTreeSet::from(["lm_head".to_string()]);
    for tensor in shards.iter().flat_map(|shard| &shard.tensors) {
        match (&tensor.values, tensor.name.strip_suffix(".weight")) {
            (Values::Codes(linear), Some(module)) => quantized.push((module, linear.format())),
            (Values::Kept(_), Some(module)) if tensor.shape().len() > 1 => drop(excluded.insert(pattern(module))),
            _ => {}
        }
    }

    let (mut declared, groups);
    if recipe == Recipe::Mixed {
        let layers = quantized.iter().map(|&(module, format)| (module.into(), scheme(format).algorithm()));
        declared = json!({"quant_algo": "MIXED_PRECISION", "quantized_layers": layers.collect::<Map<_, _>>()});
        let group = |format| {
            let targets = quantized.iter().filter(|(_, other)| *other == format).map(|(module, _)| *module);
            scheme(format).group(Vec::from_iter(targets.collect::<BTreeSet<_>>()))
        };
        groups = json!({"group_0": group(Format::Fp8), "group_1": group(Format::Nvfp4)});
    } else {
        let scheme = scheme(if recipe == Recipe::Fp8 { Format::Fp8 } else { Format::Nvfp4 });
        declared = scheme.algorithm();
        groups = json!({"group_0": scheme.group(vec!["Linear"])});
    }
    // Other engines know the format by its producer's name. The version is the one whose bytes are matched.
    let producer = json!({"name": "modelopt", "version": "0.45.0"});
    let mut in_config = json!({"config_groups": groups, "ignore": excluded, "quant_algo": declared["quant_algo"]});
    if let Some(layers) = declared.get("quantized_layers") {
        in_config["quantized_layers"] = layers.clone();
    }
    (in_config["producer"], in_config["quant_method"]) = (producer.clone(), "modelopt".into());
    (declared["kv_cache_quant_algo"], declared["exclude_modules"]) = (Value::Null, json!(excluded));
    (json!({"producer": producer, "quantization": declared}), in_config)
}

/// One pattern covers a whole tower.
fn pattern(module: &str) -> String {
    let tower = ["model.visual", "visual", "mtp", "pooler"].into_iter().find(|tower| module.starts_with(tower));
    tower.map_or(module.into(), |tower| format!("{tower}*"))
}
