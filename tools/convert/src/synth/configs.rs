//! The JSON files that describe a synthetic checkpoint, to hunch and to transformers.

use super::plan::Plan;
use hunch_checkpoint::random::planned::Planned;
use hunch_checkpoint::random::preset::{Layout, Preset};
use hunch_checkpoint::writer::{INDEX, Shards, file, index};
use hunch_checkpoint::{Architecture, Dtype, SYNTHETIC_MARKER};
use hunch_core::formats::NVFP4_BLOCK;
use hunch_core::model::{CONV_TAPS, DELTA_HEAD, Routing};
use serde_json::{Map, Value, json};

fn merged(mut object: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

/// The number that an `f32` was written as, without the digits that widening it would add.
fn short(value: f32) -> Option<f64> {
    value.to_string().parse().ok()
}

/// `config.json`.
pub fn config(preset: &Preset, plan: &Plan, seed: u64) -> Vec<u8> {
    let Architecture { geometry, layers, vocabulary, .. } = &preset.architecture;
    let shared = json!({"dtype": "bfloat16", "tie_word_embeddings": preset.tied_embedding});
    let sizes = json!({
        "attention_bias": false,
        "head_dim": geometry.head_width,
        "hidden_act": "silu",
        "hidden_size": geometry.hidden,
        "intermediate_size": geometry.intermediate,
        "max_position_embeddings": preset.max_positions,
        "num_attention_heads": geometry.query_heads,
        "num_hidden_layers": layers.len(),
        "num_key_value_heads": geometry.key_heads,
        "rms_norm_eps": short(geometry.norm_epsilon),
        "vocab_size": vocabulary,
    });
    let sizes = merged(sizes, shared.clone());
    let top = merged(json!({SYNTHETIC_MARKER: {"like": preset.name, "seed": seed}}), shared);
    if !preset.is_qwen() {
        let llama =
            json!({"architectures": ["LlamaForCausalLM"], "model_type": "llama", "rope_theta": geometry.rope_theta});
        return file(&merged(merged(top, llama), sizes));
    }

    let rotary_share = geometry.rotary_width as f64 / geometry.head_width as f64;
    let mut hybrid = json!({
        "attn_output_gate": true,
        "layer_types": layers.iter().map(|kind| kind.name()).collect::<Vec<_>>(),
        "linear_conv_kernel_dim": CONV_TAPS,
        "linear_key_head_dim": DELTA_HEAD,
        "linear_num_key_heads": geometry.delta_key_heads,
        "linear_num_value_heads": geometry.delta_value_heads,
        "linear_value_head_dim": DELTA_HEAD,
        "model_type": "qwen3_5_text",
        "partial_rotary_factor": rotary_share,
        "rope_parameters": {
            "mrope_interleaved": true,
            "mrope_section": [11, 11, 10],
            "partial_rotary_factor": rotary_share,
            "rope_theta": geometry.rope_theta as u64,
            "rope_type": "default",
        },
    });
    if let Some(interval) = preset.attention_interval {
        hybrid["full_attention_interval"] = interval.into();
    }
    let mut text = merged(sizes, hybrid);
    if let (Some(Routing { experts, chosen, width }), Some(text)) = (geometry.experts, text.as_object_mut()) {
        text.shift_remove("intermediate_size");
        text.insert("model_type".into(), "qwen3_5_moe_text".into());
        let sizes = [
            ("num_experts", experts),
            ("num_experts_per_tok", chosen),
            ("moe_intermediate_size", width),
            ("shared_expert_intermediate_size", geometry.intermediate),
        ];
        text.extend(sizes.map(|(key, size)| (key.into(), size.into())));
    }
    if let Layout::Tern(head) = preset.layout {
        text["architectures"] = json!(["ClefQwenMoeForPooling"]);
        text["clef_head"] = merged(hunch_checkpoint::joint::config(head), json!({"dropout": 0.0}));
        text["clef_head_file"] = preset.layout.family().facts().head_file.into();
    }
    let Some(vision) = preset.vision else { return file(&merged(top, text)) };

    let mut qwen = json!({
        "architectures": [if preset.is_bare() { "Qwen3_5Model" } else { "Qwen3_5ForConditionalGeneration" }],
        "model_type": "qwen3_5",
        "text_config": text,
        "vision_config": hunch_checkpoint::tower::config(vision.geometry(geometry.hidden), vision.depth),
    });
    if preset.is_packed {
        qwen["quantization_config"] = packed_quantization();
    } else if preset.is_quantized() {
        qwen["quantization_config"] = merged(quantization(plan), json!({"quant_method": "modelopt"}));
    }
    if matches!(preset.layout, Layout::Lightning { .. }) {
        qwen["head_dtype"] = "float32".into();
    }
    file(&merged(top, qwen))
}

/// The other small files that any family may have, but for the tokenizer itself.
pub fn beside_weights(preset: &Preset, plan: &Plan) -> Vec<(&'static str, Vec<u8>)> {
    let class = if preset.is_qwen() { "Qwen2Tokenizer" } else { "PreTrainedTokenizerFast" };
    let tokenizer = json!({"tokenizer_class": class, "bos_token": null, "eos_token": "<|im_end|>", "unk_token": null});
    let files = [
        ("tokenizer_config.json", Some(tokenizer)),
        ("hf_quant_config.json", preset.is_modelopt().then(|| json!({"quantization": quantization(plan)}))),
        (INDEX, (!matches!(preset.shards, Shards::Lone)).then(|| index(&plan.shards))),
    ];
    files.into_iter().filter_map(|(name, value)| Some((name, file(&value?)))).collect()
}

fn tensors(plan: &Plan) -> impl Iterator<Item = &Planned> {
    plan.shards.iter().flat_map(|shard| &shard.tensors)
}

fn quantization(plan: &Plan) -> Value {
    let declared = |tensor: &Planned| {
        let algorithm = match tensor.dtype {
            Dtype::F8_E4M3 => json!({"quant_algo": "FP8"}),
            Dtype::U8 => json!({"quant_algo": "W4A16_NVFP4", "group_size": NVFP4_BLOCK}),
            _ => return None,
        };
        Some((tensor.name.strip_suffix(".weight")?.to_string(), algorithm))
    };
    json!({"quant_algo": "MIXED_PRECISION", "quantized_layers": tensors(plan).filter_map(declared).collect::<Map<_, _>>()})
}

/// NVFP4 for the weights of every projection but DeltaNet's gates, as compressed-tensors declares it.
fn packed_quantization() -> Value {
    let weights = json!({
        "num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": NVFP4_BLOCK, "symmetric": true,
    });
    json!({
        "quant_method": "compressed-tensors",
        "format": "nvfp4-pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["re:visual.*", "re:.*in_proj_[ab]$"],
    })
}
