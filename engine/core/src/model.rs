//! A backbone's shape and weights. `M` and `V` are a back end's matrices and vectors.

use crate::Result;
use crate::formats::Format;
use crate::joint::Joint;
use crate::tensor::{Stack, Tensor};
use crate::tower::Projection;
use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

/// Width of a DeltaNet key or value head.
pub const DELTA_HEAD: usize = 128;
/// Taps of DeltaNet's causal convolution; the last one weighs the current row.
pub const CONV_TAPS: usize = 4;

/// The sizes that all of a model's layers share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub hidden: usize,
    /// The width of the MLP; in a mixture of experts, of the shared one.
    pub intermediate: usize,
    pub norm_epsilon: f32,
    pub query_heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    /// Leading dimensions of a head that rotate, in pairs `(i, i + rotary_width / 2)`.
    pub rotary_width: usize,
    pub rope_theta: f32,
    /// Whether each query head is followed by as many gate values (Qwen3.5) or not (Llama).
    pub gated_attention: bool,
    /// The key heads of DeltaNet; zero in a model with no DeltaNet layer.
    pub delta_key_heads: usize,
    pub delta_value_heads: usize,
    pub experts: Option<Routing>,
}

/// A mixture in which each row goes through `chosen` of `experts` MLPs, whose intermediate rows have `width` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routing {
    pub experts: usize,
    pub chosen: usize,
    pub width: usize,
}

impl Geometry {
    /// The outputs of [`Attention::input`] that hold queries and their gates.
    pub fn query_outputs(&self) -> Range<usize> {
        0..self.query_heads * self.head_width * if self.gated_attention { 2 } else { 1 }
    }

    /// The outputs of [`Attention::input`] that hold the keys and then the values.
    pub fn key_value_outputs(&self) -> Range<usize> {
        let start = self.query_outputs().end;
        start..start + 2 * self.key_heads * self.head_width
    }

    /// Channels of the convolution: queries, keys, values.
    pub fn conv_channels(&self) -> usize {
        (2 * self.delta_key_heads + self.delta_value_heads) * DELTA_HEAD
    }

    /// Outputs of [`Delta::input`]: the convolution's channels and then the gate `z`.
    pub fn delta_outputs(&self) -> usize {
        self.conv_channels() + self.delta_value_heads * DELTA_HEAD
    }

    /// Radians a position for each rotating pair, rounded as transformers rounds them.
    pub fn rope_frequencies(&self) -> Vec<f32> {
        let exponent = |pair: usize| (2 * pair) as f32 / self.rotary_width as f32;
        (0..self.rotary_width / 2).map(|pair| 1.0 / libm::powf(self.rope_theta, exponent(pair))).collect()
    }
}

/// A model's weights, as they are stored or as a back end holds them.
///
/// Every norm vector is the whole multiplier: Qwen's `1 + w` is formed, in FP32, by the loader.
#[derive(Clone)]
pub struct Model<M = Stack, V = Vec<f32>> {
    pub geometry: Geometry,
    /// `[vocabulary, hidden]`, BF16 or F32. It stays in the map on every back end.
    pub embedding: Tensor,
    pub layers: Vec<Layer<M, V>>,
    pub final_norm: V,
    pub head: Head<M, V>,
}

/// What turns the rows, after the final norm, into logits.
#[derive(Clone)]
pub enum Head<M = Stack, V = Vec<f32>> {
    /// `[codes, hidden]`: a read row's logits are its products with these rows.
    Codes(V),
    Joint(Box<Joint<M, V>>),
}

impl<M, V> Head<M, V> {
    pub fn joint(&self) -> Option<&Joint<M, V>> {
        match self {
            Self::Codes(_) => None,
            Self::Joint(joint) => Some(joint),
        }
    }
}

/// The weights of one layer: a mixer, and then an MLP.
#[derive(Clone)]
pub struct Layer<M = Stack, V = Vec<f32>> {
    pub mixer_norm: V,
    pub mixer: Mixer<M, V>,
    /// `o_proj` or `out_proj`.
    pub mixer_output: M,
    pub mlp_norm: V,
    /// `[gate_proj, up_proj]`.
    pub gate_up: M,
    pub down: M,
    /// The routed experts, beside which `gate_up` and `down` are the shared expert.
    pub experts: Option<Experts<M>>,
}

/// The routed experts of a layer. Their activations are never quantized.
#[derive(Clone)]
pub struct Experts<M = Stack> {
    /// An output for each expert, and then the shared expert's gate.
    pub router: M,
    /// `[gate_proj, up_proj]` of one expert after another.
    pub gate_up: M,
    pub down: M,
}

/// The part of a layer in which rows see other rows.
#[derive(Clone)]
pub enum Mixer<M = Stack, V = Vec<f32>> {
    Attention(Attention<M, V>),
    Delta(Delta<M, V>),
}

/// The weights of softmax attention.
#[derive(Clone)]
pub struct Attention<M = Stack, V = Vec<f32>> {
    /// `[q_proj, k_proj, v_proj]`.
    pub input: M,
    /// `[head_width]` each; Llama has neither.
    pub query_norm: Option<V>,
    pub key_norm: Option<V>,
}

/// The weights of gated DeltaNet, the linear attention of Qwen3.5.
#[derive(Clone)]
pub struct Delta<M = Stack, V = Vec<f32>> {
    /// `[in_proj_qkv, in_proj_z]`.
    pub input: M,
    /// `[in_proj_b, in_proj_a]`. Its activations are never quantized.
    pub gates: M,
    /// `[conv_channels, CONV_TAPS]`.
    pub conv: V,
    /// `exp(A_log)`, a value head each.
    pub decay_rate: V,
    pub dt_bias: V,
    /// `[DELTA_HEAD]`.
    pub norm: V,
}

/// What a matrix is used for, where that decides how a back end lays it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Projection,
    GateUp,
    /// Small, always on the card, and read with plain BF16 rows by the GEMM that every card has.
    Portable,
    /// DeltaNet's gates, which are as small.
    Gates,
    ExpertsGateUp,
    ExpertsDown,
    /// A projection of the vision tower, which is never quantized.
    Tower(Projection),
}

impl Role {
    pub fn is_small(self) -> bool {
        matches!(self, Self::Portable | Self::Gates)
    }

    /// Whether the parts come in pairs, a gate and its up projection.
    pub fn is_gated(self) -> bool {
        matches!(self, Self::GateUp | Self::ExpertsGateUp)
    }
}

/// Turns a checkpoint's weights into a back end's.
pub trait Loader {
    type Matrix;
    type Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Self::Matrix>;
    fn vector(&mut self, values: &[f32]) -> Result<Self::Vector>;

    /// The bias of the matrix with that role. A loader that pads a matrix's outputs pads these alike.
    fn bias(&mut self, values: &[f32], _role: Role) -> Result<Self::Vector> {
        self.vector(values)
    }
}

impl Model {
    pub fn load<L: Loader>(&self, to: &mut L) -> Result<Model<L::Matrix, L::Vector>> {
        Ok(Model {
            geometry: self.geometry,
            embedding: self.embedding.clone(),
            layers: self.layers.iter().map(|layer| layer.load(to)).collect::<Result<_>>()?,
            final_norm: to.vector(&self.final_norm)?,
            head: match &self.head {
                Head::Codes(rows) => Head::Codes(to.vector(rows)?),
                Head::Joint(joint) => Head::Joint(Box::new(joint.load(to)?)),
            },
        })
    }

    /// This model with every projection marked to become `format`, but for gates and routers. It reads no weight.
    pub fn requantized(&self, format: Format) -> Self {
        let mut model = self.clone();
        for Layer { mixer, mixer_output, gate_up, down, experts, .. } in &mut model.layers {
            let (Mixer::Attention(Attention { input, .. }) | Mixer::Delta(Delta { input, .. })) = mixer;
            let routed = experts.iter_mut().flat_map(|experts| [&mut experts.gate_up, &mut experts.down]);
            [input, mixer_output, gate_up, down].into_iter().chain(routed).for_each(|stack| stack.requantize(format));
        }
        model
    }

    /// Logits for each of a pass's outputs.
    pub fn codes(&self) -> usize {
        match &self.head {
            Head::Codes(rows) => rows.len() / self.geometry.hidden,
            Head::Joint(_) => 1,
        }
    }

    /// Whether any projection is FP8 or NVFP4. If none is, every precision is `exact`.
    pub fn is_quantized(&self) -> bool {
        self.layers.iter().flat_map(Layer::projections).any(|stack| stack.format().is_quantized())
    }
}

impl<M, V> Mixer<M, V> {
    pub fn input(&self) -> &M {
        match self {
            Self::Attention(attention) => &attention.input,
            Self::Delta(delta) => &delta.input,
        }
    }
}

impl<M, V> Layer<M, V> {
    /// The projections in the order they run. DeltaNet's gates and the routed experts are not among them.
    pub fn projections(&self) -> [&M; 4] {
        [self.mixer.input(), &self.mixer_output, &self.gate_up, &self.down]
    }
}

impl Layer {
    fn load<L: Loader>(&self, to: &mut L) -> Result<Layer<L::Matrix, L::Vector>> {
        let input = to.matrix(self.mixer.input(), Role::Projection)?;
        let mixer = match &self.mixer {
            Mixer::Attention(attention) => Mixer::Attention(Attention {
                input,
                query_norm: attention.query_norm.as_ref().map(|norm| to.vector(norm)).transpose()?,
                key_norm: attention.key_norm.as_ref().map(|norm| to.vector(norm)).transpose()?,
            }),
            Mixer::Delta(delta) => Mixer::Delta(Delta {
                input,
                gates: to.matrix(&delta.gates, Role::Gates)?,
                conv: to.vector(&delta.conv)?,
                decay_rate: to.vector(&delta.decay_rate)?,
                dt_bias: to.vector(&delta.dt_bias)?,
                norm: to.vector(&delta.norm)?,
            }),
        };
        Ok(Layer {
            mixer_norm: to.vector(&self.mixer_norm)?,
            mixer,
            mixer_output: to.matrix(&self.mixer_output, Role::Projection)?,
            mlp_norm: to.vector(&self.mlp_norm)?,
            gate_up: to.matrix(&self.gate_up, Role::GateUp)?,
            down: to.matrix(&self.down, Role::Projection)?,
            experts: self.experts.as_ref().map(|experts| experts.load(to)).transpose()?,
        })
    }
}

impl Experts {
    fn load<L: Loader>(&self, to: &mut L) -> Result<Experts<L::Matrix>> {
        Ok(Experts {
            router: to.matrix(&self.router, Role::Portable)?,
            gate_up: to.matrix(&self.gate_up, Role::ExpertsGateUp)?,
            down: to.matrix(&self.down, Role::ExpertsDown)?,
        })
    }
}
