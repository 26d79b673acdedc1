//! Which tensors make up a backbone.

use crate::module::Module;
use crate::{Architecture, Backbone, LayerKind, Tensors};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::model::{Attention, CONV_TAPS, DELTA_HEAD, Delta, Experts, Head, Layer, Mixer, Model, Routing};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

/// What comes before `embed_tokens`, `layers` and `norm`, which depends on the class that saved the model.
const PREFIXES: [&str; 4] = ["model.language_model.", "language_model.", "model.", ""];

/// Tensors of a layer that the forward has no use for: activation scales are computed for each row,
/// keys and values are never quantized, and the rotary frequencies follow from the config.
const IGNORED: [&str; 5] = [".input_scale", ".input_global_scale", ".k_scale", ".v_scale", ".inv_freq"];

impl Architecture {
    /// Builds the backbone, leaving its head empty for the family to fill.
    pub fn assemble(&self, tensors: &Tensors) -> Result<Model> {
        let prefix = PREFIXES.into_iter().find(|prefix| tensors.contains(&format!("{prefix}embed_tokens.weight")));
        let prefix = prefix.with_context(|| format!("the weights have no embed_tokens.weight under {PREFIXES:?}"))?;
        let top = Module { sizes: self, tensors, prefix: prefix.into() };
        let hidden = self.geometry.hidden;
        let embedding = tensors.unquantized(&format!("{prefix}embed_tokens.weight"), &[self.vocabulary, hidden])?;
        // In parallel because checking a 27B model's block scales reads a gigabyte. The first fault is the one reported.
        let layer = |(index, &kind)| top.child(&format!("layers.{index}")).layer(kind);
        let layers: Vec<Result<Layer>> = self.layers.par_iter().enumerate().map(layer).collect();
        let layers = layers.into_iter().collect::<Result<_>>()?;

        // A bias, a smoothing scale or a further layer would change the answers if it were passed over.
        let of_layers = format!("{prefix}layers.");
        let matters = |name: &&str| name.starts_with(&of_layers) && !IGNORED.iter().any(|end| name.ends_with(end));
        if let Some(name) = tensors.unread().into_iter().find(matters) {
            bail!("the tensor {name} is not supported: config.json's architecture has no place for it");
        }
        Ok(Model {
            geometry: self.geometry,
            embedding,
            layers,
            final_norm: top.norm("norm", hidden)?,
            head: Head::Codes(Vec::new()),
        })
    }
}

/// The LM head's rows for `tokens`, which are inside the vocabulary.
pub fn lm_head_rows(tensors: &Tensors, embedding: &Tensor, tied: bool, tokens: &[u32]) -> Result<Vec<f32>> {
    let head =
        if tied { embedding.clone() } else { tensors.projection("lm_head", embedding.rows, embedding.columns)? };
    let mut rows = vec![0.0; tokens.len() * head.columns];
    for (row, &token) in rows.chunks_mut(head.columns).zip(tokens) {
        head.decode_row(token as usize, row);
    }
    ensure!(rows.iter().all(|value| value.is_finite()), "{} holds a value that is not finite", head.name);
    Ok(rows)
}

impl Module<'_, &Architecture> {
    /// The whole multiplier. Qwen stores it less one.
    fn norm(&self, name: &str, width: usize) -> Result<Vec<f32>> {
        let offset = if self.sizes.backbone == Backbone::Qwen35 { 1.0 } else { 0.0 };
        Ok(self.floats(&format!("{name}.weight"), &[width])?.into_iter().map(|weight| offset + weight).collect())
    }

    /// Projections of the same `inputs`, each given by its name and its outputs.
    fn stack(&self, parts: &[(&str, usize)], inputs: usize) -> Result<Stack> {
        let part = |&(name, outputs)| self.tensors.projection(&format!("{}{name}", self.prefix), outputs, inputs);
        Ok(Stack::new(parts.iter().map(part).collect::<Result<_>>()?)?)
    }

    fn layer(&self, kind: LayerKind) -> Result<Layer> {
        let hidden = self.sizes.geometry.hidden;
        let intermediate = self.sizes.geometry.intermediate;
        let (mixer, mixer_output) = match kind {
            LayerKind::Attention => self.child("self_attn").attention()?,
            LayerKind::Delta => self.child("linear_attn").delta()?,
        };
        let mlp = self.child("mlp");
        let routing = self.sizes.geometry.experts;
        let dense = self.child(if routing.is_some() { "mlp.shared_expert" } else { "mlp" });
        Ok(Layer {
            mixer_norm: self.norm("input_layernorm", hidden)?,
            mixer,
            mixer_output,
            mlp_norm: self.norm("post_attention_layernorm", hidden)?,
            gate_up: dense.stack(&[("gate_proj", intermediate), ("up_proj", intermediate)], hidden)?,
            down: dense.stack(&[("down_proj", hidden)], intermediate)?,
            experts: routing.map(|routing| mlp.experts(routing)).transpose()?,
        })
    }

    /// transformers keeps all of a layer's experts in two tensors. Quantizers write a linear module for each.
    fn experts(&self, Routing { experts, width, .. }: Routing) -> Result<Experts> {
        let hidden = self.sizes.geometry.hidden;
        let is_fused = self.tensors.contains(&format!("{}experts.gate_up_proj", self.prefix));
        let stack = |fused: &str, modules: &[&str], rows: usize, columns: usize| -> Result<Stack> {
            let name = |module: &str| format!("{}experts.{module}", self.prefix);
            let parts = if is_fused {
                let whole = self.tensors.unquantized(&name(fused), &[experts, modules.len() * rows, columns])?;
                let count = experts * modules.len();
                let bytes = whole.row_bytes() / modules.len();
                let values = |part: usize| whole.values.slice(part * bytes..(part + 1) * bytes);
                (0..count).map(|part| Tensor { rows, columns, values: values(part), ..whole.clone() }).collect()
            } else {
                let names =
                    (0..experts).flat_map(|expert| modules.iter().map(move |module| format!("{expert}.{module}")));
                names.map(|module| self.tensors.projection(&name(&module), rows, columns)).collect::<Result<_>>()?
            };
            Ok(Stack::new(parts)?)
        };
        Ok(Experts {
            router: self.stack(&[("gate", experts), ("shared_expert_gate", 1)], hidden)?,
            gate_up: stack("gate_up_proj", &["gate_proj", "up_proj"], width, hidden)?,
            down: stack("down_proj", &["down_proj"], hidden, width)?,
        })
    }

    fn attention(&self) -> Result<(Mixer, Stack)> {
        let geometry = &self.sizes.geometry;
        let queries = geometry.query_outputs().len();
        let keys = geometry.key_heads * geometry.head_width;
        let has_norms = self.sizes.backbone == Backbone::Qwen35;
        let head_norm = |name| has_norms.then(|| self.norm(name, geometry.head_width)).transpose();
        let attention = Attention {
            input: self.stack(&[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)], geometry.hidden)?,
            query_norm: head_norm("q_norm")?,
            key_norm: head_norm("k_norm")?,
        };
        let output = self.stack(&[("o_proj", geometry.hidden)], geometry.query_heads * geometry.head_width)?;
        Ok((Mixer::Attention(attention), output))
    }

    fn delta(&self) -> Result<(Mixer, Stack)> {
        let geometry = &self.sizes.geometry;
        let hidden = geometry.hidden;
        let channels = geometry.conv_channels();
        let heads = geometry.delta_value_heads;
        let decay_rate: Vec<f32> = self.floats("A_log", &[heads])?.into_iter().map(f32::exp).collect();
        ensure!(decay_rate.iter().all(|rate| rate.is_finite()), "exp({}A_log) is not finite", self.prefix);
        let delta = Delta {
            input: self.stack(&[("in_proj_qkv", channels), ("in_proj_z", heads * DELTA_HEAD)], hidden)?,
            gates: self.stack(&[("in_proj_b", heads), ("in_proj_a", heads)], hidden)?,
            conv: self.floats("conv1d.weight", &[channels, 1, CONV_TAPS])?,
            decay_rate,
            dt_bias: self.floats("dt_bias", &[heads])?,
            // Alone among Qwen's norms, this one is stored as it is applied.
            norm: self.floats("norm.weight", &[DELTA_HEAD])?,
        };
        Ok((Mixer::Delta(delta), self.stack(&[("out_proj", hidden)], heads * DELTA_HEAD)?))
    }
}
