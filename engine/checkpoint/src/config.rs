//! `config.json`: which backbone a checkpoint has, and its shape.

use crate::Tensors;
use crate::files::{self, only, optional, required};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::model::{CONV_TAPS, DELTA_HEAD, Geometry, Routing};
use serde_json::Value;
use std::path::Path;

/// The key of `config.json` that says that the weights are random.
pub const SYNTHETIC_MARKER: &str = "hunch_synthetic";
/// The key of `config.json` that says how the folder was converted, and lists its files.
pub const CONVERTED_MARKER: &str = "hunch_converted";

/// The largest size that a config may give: far above any real one, and small enough that no product of three
/// overflows.
const MAX_SIZE: usize = 1 << 20;
const MAX_LAYERS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backbone {
    Qwen35,
    Llama,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerKind {
    Attention,
    Delta,
}

impl LayerKind {
    /// The spelling of `layer_types`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attention => "full_attention",
            Self::Delta => "linear_attention",
        }
    }

    /// `layers` kinds, of which every `interval`th is attention.
    pub fn pattern(layers: usize, interval: usize) -> Vec<Self> {
        (1..=layers).map(|number| if number % interval == 0 { Self::Attention } else { Self::Delta }).collect()
    }
}

/// A backbone's kind and sizes: all that is needed to know which tensors it has.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub backbone: Backbone,
    pub geometry: Geometry,
    pub layers: Vec<LayerKind>,
    /// Rows of the embedding.
    pub vocabulary: usize,
}

#[derive(Debug)]
pub struct Config {
    pub architecture: Architecture,
    pub max_positions: usize,
    /// `None` if the top level and `text_config` disagree.
    tied_embedding: Option<bool>,
    pub synthetic: bool,
}

impl Config {
    pub fn read(dir: &Path) -> Result<Self> {
        Self::parse(&files::read_object(&dir.join("config.json"))?).context("config.json")
    }

    /// Whether the embedding is the LM head too. Where the config says both, the weights tell.
    pub fn ties_embedding(&self, tensors: &Tensors) -> bool {
        let has_head = ["lm_head.weight", "lm_head.weight_packed"].iter().any(|name| tensors.contains(name));
        self.tied_embedding.unwrap_or(!has_head)
    }

    fn parse(top: &Value) -> Result<Self> {
        let model_type = required::<String>(top, "model_type")?;
        let (backbone, text) = match model_type.as_str() {
            "qwen3_5" | "qwen3_5_moe" => {
                (Backbone::Qwen35, top.get("text_config").context("`text_config` is missing")?)
            }
            "qwen3_5_text" | "qwen3_5_moe_text" => (Backbone::Qwen35, top),
            "llama" => (Backbone::Llama, top),
            other => {
                bail!("`model_type` is \"{other}\", but only \"qwen3_5\", \"qwen3_5_moe\" and \"llama\" are supported")
            }
        };
        crate::quantization::check(&top["quantization_config"]).context("`quantization_config`")?;
        only(text, "hidden_act", "silu")?;
        only(text, "attn_output_gate", backbone == Backbone::Qwen35)?;
        // It names the gate of DeltaNet's output, and silu is the same function.
        if text["output_gate_type"] != "silu" {
            only(text, "output_gate_type", "swish")?;
        }
        for setting in ["attention_bias", "mlp_bias", "rope_interleaved"] {
            only(text, setting, false)?;
        }
        let layers = size(text, "num_hidden_layers")?;
        ensure!(layers <= MAX_LAYERS, "`num_hidden_layers` is {layers}; at most {MAX_LAYERS} are supported");
        let layers = match backbone {
            Backbone::Qwen35 => layer_kinds(text, layers)?,
            Backbone::Llama => vec![LayerKind::Attention; layers],
        };
        let experts = model_type.contains("moe").then(|| routing(text)).transpose()?;
        let geometry = geometry(text, backbone, layers.contains(&LayerKind::Delta), experts)?;
        Ok(Self {
            architecture: Architecture { backbone, geometry, layers, vocabulary: size(text, "vocab_size")? },
            max_positions: required::<std::num::NonZeroU32>(text, "max_position_embeddings")?.get() as usize,
            tied_embedding: tied_embedding(top, text)?,
            synthetic: top.get(SYNTHETIC_MARKER).is_some(),
        })
    }
}

fn tied_embedding(top: &Value, text: &Value) -> Result<Option<bool>> {
    const KEY: &str = "tie_word_embeddings";
    Ok(match (optional(top, KEY)?, optional(text, KEY)?) {
        (Some(outer), Some(inner)) if outer != inner => None,
        (outer, inner) => Some(outer.or(inner).unwrap_or(false)),
    })
}

fn size(object: &Value, key: &str) -> Result<usize> {
    let size = required(object, key)?;
    ensure!((1..=MAX_SIZE).contains(&size), "`{key}` is {size}, but it must be from 1 to {MAX_SIZE}");
    Ok(size)
}

fn size_or(object: &Value, key: &str, default: usize) -> Result<usize> {
    if object[key].is_null() { Ok(default) } else { size(object, key) }
}

fn positive(object: &Value, key: &str) -> Result<f32> {
    let value: f32 = required(object, key)?;
    ensure!(value.is_finite() && value > 0.0, "`{key}` is {}, but it must be positive and finite", object[key]);
    Ok(value)
}

/// The list wins over the interval: d3-edge has both, and they disagree.
fn layer_kinds(text: &Value, layers: usize) -> Result<Vec<LayerKind>> {
    let Some(names) = optional::<Vec<String>>(text, "layer_types")? else {
        return Ok(LayerKind::pattern(layers, size(text, "full_attention_interval")?));
    };
    ensure!(names.len() == layers, "`layer_types` lists {} layers, but `num_hidden_layers` is {layers}", names.len());
    let kind = |name: &String| {
        let known = [LayerKind::Attention, LayerKind::Delta].into_iter().find(|kind| kind.name() == name);
        known.with_context(|| format!("the layer type \"{name}\" is not supported"))
    };
    names.iter().map(kind).collect()
}

fn routing(text: &Value) -> Result<Routing> {
    only(text, "norm_topk_prob", true)?;
    let experts = size(text, "num_experts")?;
    let chosen = size(text, "num_experts_per_tok")?;
    ensure!(chosen <= experts, "`num_experts_per_tok` is {chosen}, but `num_experts` is only {experts}");
    Ok(Routing { experts, chosen, width: size(text, "moe_intermediate_size")? })
}

fn geometry(text: &Value, backbone: Backbone, has_delta: bool, experts: Option<Routing>) -> Result<Geometry> {
    let hidden = size(text, "hidden_size")?;
    let query_heads = size(text, "num_attention_heads")?;
    let (key_heads, head_width) = match backbone {
        Backbone::Qwen35 => (size(text, "num_key_value_heads")?, size(text, "head_dim")?),
        Backbone::Llama => {
            (size_or(text, "num_key_value_heads", query_heads)?, size_or(text, "head_dim", hidden / query_heads)?)
        }
    };
    ensure!(query_heads % key_heads == 0, "{query_heads} attention heads cannot share {key_heads} key heads evenly");

    let mut delta_key_heads = 0;
    let mut delta_value_heads = 0;
    if has_delta {
        only(text, "linear_key_head_dim", DELTA_HEAD)?;
        only(text, "linear_value_head_dim", DELTA_HEAD)?;
        only(text, "linear_conv_kernel_dim", CONV_TAPS)?;
        delta_key_heads = size(text, "linear_num_key_heads")?;
        delta_value_heads = size(text, "linear_num_value_heads")?;
        ensure!(
            delta_value_heads % delta_key_heads == 0,
            "{delta_value_heads} DeltaNet value heads cannot share {delta_key_heads} key heads evenly"
        );
    }

    // transformers 5 groups under `rope_parameters` what earlier versions wrote beside the sizes and in `rope_scaling`.
    for group in ["rope_parameters", "rope_scaling"] {
        only(&text[group], "rope_type", "default")?;
        only(&text[group], "type", "default")?;
    }
    let holder = |key: &str| if text["rope_parameters"][key].is_null() { text } else { &text["rope_parameters"] };
    let rotary_share = match backbone {
        Backbone::Qwen35 => positive(holder("partial_rotary_factor"), "partial_rotary_factor")?,
        Backbone::Llama => only(holder("partial_rotary_factor"), "partial_rotary_factor", 1).map(|()| 1.0)?,
    };
    let rotary_width = (head_width as f32 * rotary_share) as usize;
    ensure!(
        rotary_width.is_multiple_of(2) && (2..=head_width).contains(&rotary_width),
        "{rotary_width} of a head's {head_width} dimensions cannot rotate in pairs"
    );

    Ok(Geometry {
        hidden,
        intermediate: size(
            text,
            if experts.is_some() { "shared_expert_intermediate_size" } else { "intermediate_size" },
        )?,
        norm_epsilon: positive(text, "rms_norm_eps")?,
        query_heads,
        key_heads,
        head_width,
        rotary_width,
        rope_theta: positive(holder("rope_theta"), "rope_theta")?,
        gated_attention: backbone == Backbone::Qwen35,
        delta_key_heads,
        delta_value_heads,
        experts,
    })
}
