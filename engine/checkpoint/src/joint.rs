//! Which tensors make up the joint head of Clef and Tern.

use crate::module::Module;
use crate::{Tensors, files};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::joint::{Attention, EvidenceLayer, Feedforward, FieldLayer, Joint, KINDS, Linear, Norm, Scales, Sizes};
use hunch_core::tensor::{Stack, Tensor};
use serde_json::Value;

const SIZES: [&str; 6] = ["hidden_size", "width", "routing_layers", "layers", "heads", "feedforward"];
/// Keeps every product of sizes far from overflowing.
const LARGEST_SIZE: usize = 1 << 20;
const PROJECTIONS: [&str; 6] = ["memory", "option_context", "option_lexical", "option_question", "question", "global"];
const SCALARS: [&str; 3] = ["prior_logit_scale", "joint_logit_scale", "residual_gate"];

/// `sizes` is joint_head_config.json, or config.json's `clef_head`. Every tensor under `prefix` must be the head's.
pub fn read(sizes: &Value, head: &Tensors, prefix: &str, lm_head: Tensor) -> Result<Joint> {
    let sizes = read_sizes(sizes).context("the joint head's sizes")?;
    ensure!(
        sizes.hidden == lm_head.columns,
        "the joint head's hidden_size is {}, but the backbone's is {}: they belong to different models",
        sizes.hidden,
        lm_head.columns
    );
    let joint = Module { sizes, tensors: head, prefix: prefix.into() }.joint(lm_head)?;
    if let Some(name) = head.unread().into_iter().find(|name| name.starts_with(prefix)) {
        bail!("the tensor {name} is not supported: the joint head's sizes have no place for it");
    }
    Ok(joint)
}

/// The inverse of what [`read`] does with its `sizes`.
pub fn config(Sizes { hidden, width, evidence_layers, field_layers, heads, feedforward }: Sizes) -> Value {
    SIZES.into_iter().zip([hidden, width, evidence_layers, field_layers, heads, feedforward]).collect()
}

/// The name and shape of each of a head's tensors. The norms are the modules whose `weight` has one dimension.
pub fn tensors(sizes: Sizes) -> Vec<(String, Vec<usize>)> {
    let Sizes { hidden, width, feedforward, .. } = sizes;
    let module = |name: &str, shape: &[usize]| {
        vec![(format!("{name}weight"), shape.to_vec()), (format!("{name}bias"), vec![shape[0]])]
    };
    let layer = |prefix: String, norms: [&str; 3], attentions: &[&str], [up, down]: [&str; 2]| {
        let mut modules = Vec::from(norms.map(|name| module(&format!("{prefix}{name}."), &[width])));
        for name in attentions {
            modules.push(module(&format!("{prefix}{name}.in_proj_"), &[3 * width, width]));
            modules.push(module(&format!("{prefix}{name}.out_proj."), &[width, width]));
        }
        modules.push(module(&format!("{prefix}{up}."), &[feedforward, width]));
        modules.push(module(&format!("{prefix}{down}."), &[width, feedforward]));
        modules.concat()
    };

    let mut all = module("hidden_norm.", &[hidden]);
    all.extend(PROJECTIONS.map(|name| (format!("{name}_projection.weight"), vec![width, hidden])));
    all.push(("type_embedding.weight".into(), vec![KINDS, width]));
    for index in 0..sizes.evidence_layers {
        let norms = ["query_norm", "memory_norm", "feedforward_norm"];
        let linears = ["feedforward.0", "feedforward.3"];
        all.extend(layer(format!("evidence_layers.{index}."), norms, &["attention"], linears));
    }
    for index in 0..sizes.field_layers {
        let norms = ["norm1", "norm2", "norm3"];
        let linears = ["linear1", "linear2"];
        all.extend(layer(format!("layers.{index}."), norms, &["self_attn", "multihead_attn"], linears));
    }
    all.extend(["option_summary_norm.", "field_norm.", "option_norm."].map(|name| module(name, &[width])).concat());
    all.extend(module("residual_scorer.0.", &[width, 4 * width]));
    all.extend(module("residual_scorer.3.", &[1, width]));
    all.extend(SCALARS.map(|name| (name.into(), Vec::new())));
    all
}

fn read_sizes(config: &Value) -> Result<Sizes> {
    // Dropout does nothing outside training.
    let is_known = |key: &&String| SIZES.contains(&key.as_str()) || *key == "dropout";
    if let Some(key) = config.as_object().context("they are not a JSON object")?.keys().find(|key| !is_known(key)) {
        bail!("`{key}` is not supported");
    }
    let size = |key: &str, least: usize| {
        let size: usize = files::required(config, key)?;
        ensure!((least..=LARGEST_SIZE).contains(&size), "`{key}` is {size}, but must be {least} to {LARGEST_SIZE}");
        Ok(size)
    };
    let width = size("width", 1)?;
    let heads = size("heads", 1)?;
    ensure!(width.is_multiple_of(heads), "`width` is {width}, which is no multiple of `heads`, {heads}");
    Ok(Sizes {
        hidden: size("hidden_size", 1)?,
        width,
        evidence_layers: size("routing_layers", 0)?,
        field_layers: size("layers", 0)?,
        heads,
        feedforward: size("feedforward", 1)?,
    })
}

impl Module<'_, Sizes> {
    fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Stack> {
        Ok(Stack::new(vec![self.tensors.unquantized(&format!("{}{name}", self.prefix), &shape)?])?)
    }

    fn norm(&self, name: &str, width: usize) -> Result<Norm> {
        let norm = self.child(name);
        Ok(Norm { weight: norm.floats("weight", &[width])?, bias: norm.floats("bias", &[width])? })
    }

    /// `start` is all of its tensors' names but `weight` and `bias`.
    fn linear(&self, start: &str, shape: [usize; 2]) -> Result<Linear> {
        let weight = self.matrix(&format!("{start}weight"), shape)?;
        Ok(Linear { weight, bias: self.floats(&format!("{start}bias"), &shape[..1])? })
    }

    fn attention(&self, norm: &str, name: &str) -> Result<Attention> {
        let width = self.sizes.width;
        let attention = self.child(name);
        Ok(Attention {
            norm: self.norm(norm, width)?,
            input: attention.linear("in_proj_", [3 * width, width])?,
            output: attention.linear("out_proj.", [width, width])?,
        })
    }

    fn feedforward(&self, norm: &str, up: &str, down: &str) -> Result<Feedforward> {
        let Sizes { width, feedforward, .. } = self.sizes;
        Ok(Feedforward {
            norm: self.norm(norm, width)?,
            up: self.linear(up, [feedforward, width])?,
            down: self.linear(down, [width, feedforward])?,
        })
    }

    fn evidence_layer(&self) -> Result<EvidenceLayer> {
        Ok(EvidenceLayer {
            memory_norm: self.norm("memory_norm", self.sizes.width)?,
            to_memory: self.attention("query_norm", "attention")?,
            feedforward: self.feedforward("feedforward_norm", "feedforward.0.", "feedforward.3.")?,
        })
    }

    fn field_layer(&self) -> Result<FieldLayer> {
        Ok(FieldLayer {
            to_fields: self.attention("norm1", "self_attn")?,
            to_memory: self.attention("norm2", "multihead_attn")?,
            feedforward: self.feedforward("norm3", "linear1.", "linear2.")?,
        })
    }

    fn scales(&self) -> Result<Scales> {
        let [prior, cosine, gate] = SCALARS.map(|name| self.floats(name, &[]).map(|values| values[0]));
        Ok(Scales {
            prior: prior?.exp().min(100.0),
            cosine: cosine?.exp().min(100.0),
            gate: 1.0 / (1.0 + (-gate?).exp()),
            scorer_bias: self.floats("residual_scorer.3.bias", &[1])?[0],
        })
    }

    fn joint(&self, lm_head: Tensor) -> Result<Joint> {
        let Sizes { hidden, width, evidence_layers, field_layers, .. } = self.sizes;
        let [memory, context, lexical, option_question, question, global] =
            PROJECTIONS.map(|name| self.matrix(&format!("{name}_projection.weight"), [width, hidden]));
        let evidence_layer = |index| self.child(&format!("evidence_layers.{index}")).evidence_layer();
        let field_layer = |index| self.child(&format!("layers.{index}")).field_layer();
        Ok(Joint {
            sizes: self.sizes,
            lm_head,
            hidden_norm: self.norm("hidden_norm", hidden)?,
            memory: memory?,
            option_from_rows: context?,
            option_from_tokens: lexical?,
            option_from_question: option_question?,
            field_from_question: question?,
            field_from_last_row: global?,
            evidence_layers: (0..evidence_layers).map(evidence_layer).collect::<Result<_>>()?,
            summary_norm: self.norm("option_summary_norm", width)?,
            kinds: self.floats("type_embedding.weight", &[KINDS, width])?,
            field_layers: (0..field_layers).map(field_layer).collect::<Result<_>>()?,
            field_norm: self.norm("field_norm", width)?,
            option_norm: self.norm("option_norm", width)?,
            scorer: self.linear("residual_scorer.0.", [width, 4 * width])?,
            scorer_output: self.floats("residual_scorer.3.weight", &[1, width])?,
            scales: self.scales()?,
        })
    }
}
