//! The random backbone's weights: as awkward as trained ones, and as well conditioned.
//!
//! Awkward: every kind of projection reads outlier channels, a prompt's first token has a massive
//! activation, and DeltaNet's heads remember from 4 to 10,000 tokens.
//!
//! Well conditioned: the weights that read an outlier are small, as training makes them, and all the layers
//! together add a fixed variance to the residual. A rounding error grows with that variance, not with the depth.

use super::matrix::{Matrix, OUTLIER, Patch};
use super::numbers::Random;
use super::planned::Planned;
use crate::{Architecture, Backbone, LayerKind};
use hunch_core::formats::Format;
use hunch_core::model::{CONV_TAPS, DELTA_HEAD, Geometry, Routing};
use std::f32::consts::SQRT_2;

pub const EMBEDDING_DEVIATION: f32 = 1.0 / 32.0;
/// What all the mixers and MLPs add to the residual, in variances of the embedding.
const ADDED_VARIANCE: f32 = 2.0;
const LOGIT_DEVIATION: f32 = 1.5;
/// The gain on queries and on keys. Scores then have a deviation of 2, so that a row attends to a few keys and not to
/// all.
pub const ATTENTION_GAIN: f32 = 1.4;
/// What attention's average over a few hundred rows leaves of its values.
const ATTENDED_RMS: f32 = 0.4;
/// The root mean square of `silu(x)` and of `sigmoid(x)`, for a standard normal `x`.
const SILU_RMS: f32 = 0.6;
const SIGMOID_RMS: f32 = 0.54;
/// The shortest and the longest memory of a DeltaNet head, in tokens.
const MEMORY_TOKENS: (f32, f32) = (4.0, 10_000.0);
/// One channel has this value, in deviations, in every embedding. It is the bias that a linear module lacks.
const CONSTANT: f32 = 6.0;
/// The gain of a router's logits. The last expert chosen then weighs little, so that a near tie for its place matters
/// little.
const ROUTER_GAIN: f32 = 2.0;

/// How the projections are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Formats {
    /// The format of attention's and DeltaNet's projections. DeltaNet's two gates are always BF16.
    pub mixer: Format,
    /// The format of the MLP and of the experts, which are two tensors a layer in BF16, and else a linear module each.
    pub mlp: Format,
}

impl Formats {
    pub const BF16: Self = Self { mixer: Format::Bf16, mlp: Format::Bf16 };
    /// d3-ultra-NVFP4's.
    pub const NVFP4: Self = Self { mixer: Format::Fp8, mlp: Format::Nvfp4 };
}

pub struct Recipe<'a> {
    architecture: &'a Architecture,
    geometry: Geometry,
    formats: Formats,
    random: Random,
    /// Channels of the residual: those that every layer's norms turn into outliers, and two others.
    normed_outliers: Vec<usize>,
    constant_channel: usize,
    massive_channel: usize,
}

/// A few channels, one in each equal part of `width`.
fn outlier_channels(mut random: Random, width: usize) -> Vec<usize> {
    let count = 1 + width / 4096;
    (0..count).map(|part| part * (width / count) + random.below(width / count)).collect()
}

impl<'a> Recipe<'a> {
    pub fn new(architecture: &'a Architecture, formats: Formats, seed: u64) -> Self {
        let geometry = architecture.geometry;
        let random = Random::new(seed);
        let normed_outliers = outlier_channels(random.named("outliers"), geometry.hidden);
        let [constant_channel, massive_channel] = [37, 74].map(|gap| (normed_outliers[0] + gap) % geometry.hidden);
        Self { architecture, geometry, formats, random, normed_outliers, constant_channel, massive_channel }
    }

    /// The embedding, the layers and the final norm, in the order that transformers saves them.
    pub fn backbone(&self, prefix: &str, first_token: u32) -> Vec<Planned> {
        let mut tensors = Planned::linear("embed_tokens", self.embedding(first_token as usize));
        for (layer, kind) in self.architecture.layers.iter().enumerate() {
            tensors.extend(match kind {
                LayerKind::Attention => self.attention(&format!("layers.{layer}.self_attn")),
                LayerKind::Delta => self.delta(&format!("layers.{layer}.linear_attn")),
            });
            let mlp = format!("layers.{layer}.mlp");
            tensors.extend(match self.geometry.experts {
                Some(routing) => self.mixture(&mlp, routing),
                None => self.dense(&mlp, 1.0),
            });
            for norm in ["input_layernorm", "post_attention_layernorm"] {
                tensors.push(self.norm(
                    &format!("layers.{layer}.{norm}"),
                    self.geometry.hidden,
                    1.0,
                    &self.normed_outliers,
                ));
            }
        }
        // The readout and a tied LM head have the embedding's deviation, so this sets that of the logits.
        let gain = LOGIT_DEVIATION / (EMBEDDING_DEVIATION * (self.geometry.hidden as f32).sqrt());
        tensors.push(self.norm("norm", self.geometry.hidden, gain, &[]));
        for tensor in tensors.iter_mut() {
            tensor.name.insert_str(0, prefix);
        }
        tensors
    }

    pub fn readout(&self, codes: usize) -> Matrix {
        Matrix::new(self.random.named("readout"), [codes, self.geometry.hidden], Format::F32, EMBEDDING_DEVIATION)
    }

    /// The LM head, for a model whose embedding is not tied.
    pub fn lm_head(&self) -> Planned {
        let shape = [self.architecture.vocabulary, self.geometry.hidden];
        let matrix = Matrix::new(self.random.named("lm_head"), shape, Format::Bf16, EMBEDDING_DEVIATION);
        Planned::drawn("lm_head.weight".into(), &shape, matrix)
    }

    /// The further layer that a stock Qwen3.5 drafts text with. Nothing reads it.
    pub fn multi_token_predictor(&self) -> Vec<Planned> {
        let hidden = self.geometry.hidden;
        let joining = Matrix { columns: 2 * hidden, ..self.reader("mtp.fc", hidden, Format::Bf16, 1.0) };
        let of_layer = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
        let norms = of_layer.iter().chain(&["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]);
        [
            Planned::linear("mtp.fc", joining),
            self.attention("mtp.layers.0.self_attn"),
            self.dense("mtp.layers.0.mlp", 1.0),
            norms.map(|norm| self.norm(&format!("mtp.{norm}"), hidden, 1.0, &[])).collect(),
        ]
        .concat()
    }

    fn embedding(&self, first_token: usize) -> Matrix {
        let shape = [self.architecture.vocabulary, self.geometry.hidden];
        let patch = |rows, column, deviations: f32| Patch { rows, column, value: deviations * EMBEDDING_DEVIATION };
        let patches = vec![
            patch(0..shape[0], self.constant_channel, CONSTANT),
            patch(first_token..first_token + 1, self.massive_channel, OUTLIER),
        ];
        Matrix { patches, ..Matrix::new(self.random.named("embedding"), shape, Format::Bf16, EMBEDDING_DEVIATION) }
    }

    fn vector(&self, name: String, shape: &[usize], mut value: impl FnMut(usize, &mut Random) -> f32) -> Planned {
        let mut random = self.random.named(&name);
        Planned::bf16(name, shape, (0..shape.iter().product()).map(|index| value(index, &mut random)))
    }

    /// A norm that multiplies by about `gain`. Qwen stores the multiplier less one.
    fn norm(&self, module: &str, width: usize, gain: f32, outliers: &[usize]) -> Planned {
        let offset = if self.architecture.backbone == Backbone::Qwen35 { 1.0 } else { 0.0 };
        self.vector(format!("{module}.weight"), &[width], |channel, random| {
            gain * if outliers.contains(&channel) { OUTLIER } else { random.between(0.7, 1.3) } - offset
        })
    }

    /// A projection of the normed residual, whose outputs have a deviation of about `gain`.
    fn reader(&self, module: &str, outputs: usize, format: Format, gain: f32) -> Matrix {
        let hidden = self.geometry.hidden;
        let quiet_columns = self.normed_outliers.clone();
        let deviation = gain / (hidden as f32).sqrt();
        Matrix { quiet_columns, ..Matrix::new(self.random.named(module), [outputs, hidden], format, deviation) }
    }

    /// A projection into the residual, of `inputs` channels that are about `rms` large but for the `outliers`.
    fn writer(&self, module: &str, inputs: usize, format: Format, rms: f32, outliers: Vec<usize>) -> Matrix {
        let added = EMBEDDING_DEVIATION * (ADDED_VARIANCE / (2 * self.architecture.layers.len()) as f32).sqrt();
        let shape = [self.geometry.hidden, inputs];
        let deviation = added / (rms * (inputs as f32).sqrt());
        Matrix { quiet_columns: outliers, ..Matrix::new(self.random.named(module), shape, format, deviation) }
    }

    /// A reader whose `loud_rows` are `loud_gain` times the rest.
    fn loud_reader(&self, module: &str, outputs: usize, format: Format, loud_rows: &[usize], loud_gain: f32) -> Matrix {
        Matrix { loud_rows: loud_rows.to_vec(), loud_gain, ..self.reader(module, outputs, format, 1.0) }
    }

    /// The gate, up and down of an MLP whose result is multiplied by about `weight`, each with its module.
    fn mlp(&self, module: &str, width: usize, weight: f32) -> [(String, Matrix); 3] {
        let format = self.formats.mlp;
        let outliers = outlier_channels(self.random.named(module), width);
        let [gate, up, down] = ["gate_proj", "up_proj", "down_proj"].map(|name| format!("{module}.{name}"));
        // Both have the same loudness, so they also share their scale, as ModelOpt's do.
        let half =
            |module: String| (module.clone(), self.loud_reader(&module, width, format, &outliers, OUTLIER.sqrt()));
        [half(gate), half(up), (down.clone(), self.writer(&down, width, format, SILU_RMS * weight, outliers))]
    }

    fn dense(&self, module: &str, weight: f32) -> Vec<Planned> {
        let parts = self.mlp(module, self.geometry.intermediate, weight);
        parts.into_iter().flat_map(|(module, matrix)| Planned::linear(&module, matrix)).collect()
    }

    /// The chosen experts and the shared one each add half of what a dense MLP does.
    fn mixture(&self, module: &str, Routing { experts, chosen, width }: Routing) -> Vec<Planned> {
        let hidden = self.geometry.hidden;
        let name = |part: &str| format!("{module}.{part}");
        // A longer row, or one that weighs the constant channel, would be chosen by every token or by none.
        let gate = |part, rows, gain| {
            let patches = vec![Patch { rows: 0..rows, column: self.constant_channel, value: 0.0 }];
            let matrix = Matrix { is_even: true, patches, ..self.reader(&name(part), rows, Format::Bf16, gain) };
            Planned::linear(&name(part), matrix)
        };
        // About the length of the chosen experts' weights, at the router's gain.
        let routed = (chosen as f32).cbrt().recip();
        let each = (0..experts).map(|expert| self.mlp(&name(&format!("experts.{expert}")), width, routed * SQRT_2));
        let experts_tensors = if self.formats.mlp == Format::Bf16 {
            let (gate_up, down): (Vec<_>, _) = each.map(|[gate, up, down]| ([gate.1, up.1], down.1)).unzip();
            vec![
                Planned::stacked(name("experts.gate_up_proj"), &[experts, 2 * width, hidden], gate_up.into_flattened()),
                Planned::stacked(name("experts.down_proj"), &[experts, hidden, width], down),
            ]
        } else {
            each.flatten().flat_map(|(module, matrix)| Planned::linear(&module, matrix)).collect()
        };
        let shared = self.dense(&name("shared_expert"), SIGMOID_RMS * SQRT_2);
        [gate("gate", experts, ROUTER_GAIN), experts_tensors, shared, gate("shared_expert_gate", 1, 1.0)].concat()
    }

    fn attention(&self, module: &str) -> Vec<Planned> {
        let Geometry { query_heads, key_heads, head_width, gated_attention, .. } = self.geometry;
        let format = self.formats.mixer;
        let keys = key_heads * head_width;
        let group = query_heads / key_heads;
        let has_norms = self.architecture.backbone == Backbone::Qwen35;
        let scoring = |name, outputs| {
            let module = format!("{module}.{name}");
            Planned::linear(
                &module,
                self.reader(&module, outputs, format, if has_norms { 1.0 } else { ATTENTION_GAIN }),
            )
        };
        let loud_values = outlier_channels(self.random.named(module), keys);
        // A value channel comes out once in each query head of its group.
        let mixed = |value: &usize| {
            let first_head = value / head_width * group;
            let channel = value % head_width;
            (first_head..first_head + group).map(move |head| head * head_width + channel)
        };
        let outliers = loud_values.iter().flat_map(mixed).collect();
        let rms = ATTENDED_RMS * if gated_attention { SIGMOID_RMS } else { 1.0 };
        let values = format!("{module}.v_proj");
        let output = format!("{module}.o_proj");
        let mut tensors = [
            scoring("q_proj", self.geometry.query_outputs().len()),
            scoring("k_proj", keys),
            Planned::linear(&values, self.loud_reader(&values, keys, format, &loud_values, OUTLIER)),
            Planned::linear(&output, self.writer(&output, query_heads * head_width, format, rms, outliers)),
        ]
        .concat();
        if has_norms {
            let norm = |name| self.norm(&format!("{module}.{name}"), head_width, ATTENTION_GAIN, &[]);
            tensors.extend(["q_norm", "k_norm"].map(norm));
        }
        tensors
    }

    fn delta(&self, module: &str) -> Vec<Planned> {
        let heads = self.geometry.delta_value_heads;
        let channels = self.geometry.conv_channels();
        let format = self.formats.mixer;
        let values = heads * DELTA_HEAD;
        let name = |part| format!("{module}.{part}");
        // Evenly spaced logarithms, from the longest memory down, starting at another head in each layer.
        let longest = self.random.named(module).below(heads);
        let memory = |head: usize| {
            let place = ((head + heads - longest) % heads) as f32 / (heads - 1).max(1) as f32;
            MEMORY_TOKENS.1 * (MEMORY_TOKENS.0 / MEMORY_TOKENS.1).powf(place)
        };
        let dt_bias = |head: usize| -1.0 - (head % 4) as f32;
        // The decay of a token is `exp(A_log) * softplus(a + dt_bias)`, and a standard normal `a` adds about half.
        let a_log = |head| -(1.5 * memory(head) * dt_bias(head).exp().ln_1p()).ln();
        // A write also erases `beta / DELTA_HEAD` of the state, so a long memory needs a small `beta` too.
        let write_bias = |head: usize| {
            let beta = (0.5 * DELTA_HEAD as f32 / memory(head)).min(0.5);
            let normed_constant = CONSTANT / (1.0 + ADDED_VARIANCE / 2.0).sqrt();
            let value = (beta / (1.0 - beta)).ln() / normed_constant;
            Patch { rows: head..head + 1, column: self.constant_channel, value }
        };
        let gate = |part, patches| {
            Planned::linear(&name(part), Matrix { patches, ..self.reader(&name(part), heads, Format::Bf16, 1.0) })
        };
        let outliers = outlier_channels(self.random.named(&name("z")), values);
        let tap_deviation = (CONV_TAPS as f32).sqrt().recip();
        [
            vec![
                self.vector(name("dt_bias"), &[heads], |head, _| dt_bias(head)),
                self.vector(name("A_log"), &[heads], |head, _| a_log(head)),
                self.vector(name("conv1d.weight"), &[channels, 1, CONV_TAPS], |_, random| {
                    random.bell() * tap_deviation
                }),
                self.vector(name("norm.weight"), &[DELTA_HEAD], |_, random| random.between(0.7, 1.3)),
            ],
            Planned::linear(
                &name("out_proj"),
                self.writer(&name("out_proj"), values, format, SILU_RMS, outliers.clone()),
            ),
            Planned::linear(&name("in_proj_qkv"), self.reader(&name("in_proj_qkv"), channels, format, 1.0)),
            Planned::linear(
                &name("in_proj_z"),
                self.loud_reader(&name("in_proj_z"), values, format, &outliers, OUTLIER),
            ),
            gate("in_proj_b", (0..heads).map(write_bias).collect()),
            gate("in_proj_a", Vec::new()),
        ]
        .concat()
    }
}
