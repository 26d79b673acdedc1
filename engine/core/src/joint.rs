//! The joint head of Clef and Tern: a small transformer that reads every row of a request and scores each option.
//!
//! Each option, pooled from its rows, gathers evidence from the *memory*, which is all the rows projected to the head's
//! width. Each field (a question) then sums up its options, and attends to the other fields and to the memory.

use crate::model::{Loader, Role};
use crate::pass::{Field, JointRead, Pass};
use crate::tensor::{Stack, Tensor};
use crate::{Error, Result};
use alloc::{format, vec, vec::Vec};
use core::ops::Range;

/// The epsilon of every LayerNorm in the head.
pub const NORM_EPSILON: f32 = 1e-5;
/// The rows of [`Joint::kinds`].
pub const KINDS: usize = 3;
/// The most fields that one pass may have, merged or not.
pub const MAX_FIELDS: usize = crate::request::MAX_QUESTIONS;

/// The widths and depths of a joint head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The backbone's hidden size.
    pub hidden: usize,
    pub width: usize,
    pub evidence_layers: usize,
    pub field_layers: usize,
    pub heads: usize,
    pub feedforward: usize,
}

/// The weights of a joint head, which reads every row of a prompt and scores all its options together.
#[derive(Clone)]
pub struct Joint<M = Stack, V = Vec<f32>> {
    pub sizes: Sizes,
    /// `[vocabulary, hidden]`. It stays in the map on every back end, and only the options' tokens are looked up.
    pub lm_head: Tensor,
    pub hidden_norm: Norm<V>,
    /// Six projections from the backbone's width to the head's, named for what they give and then what they read.
    pub memory: M,
    pub option_from_rows: M,
    pub option_from_tokens: M,
    pub option_from_question: M,
    pub field_from_question: M,
    pub field_from_last_row: M,
    pub evidence_layers: Vec<EvidenceLayer<M, V>>,
    pub summary_norm: Norm<V>,
    /// `[KINDS, width]`.
    pub kinds: V,
    pub field_layers: Vec<FieldLayer<M, V>>,
    pub field_norm: Norm<V>,
    pub option_norm: Norm<V>,
    /// Reads a field, an option, their product and their distance, side by side.
    pub scorer: Linear<M, V>,
    /// `[width]`.
    pub scorer_output: V,
    pub scales: Scales,
}

/// `logit = prior · lexical cosine + gate · (cosine · cos(field, option) + scorer + scorer_bias)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scales {
    pub prior: f32,
    pub gate: f32,
    pub cosine: f32,
    pub scorer_bias: f32,
}

/// The weights of a LayerNorm.
#[derive(Clone)]
pub struct Norm<V = Vec<f32>> {
    pub weight: V,
    pub bias: V,
}

/// A projection with a bias.
#[derive(Clone)]
pub struct Linear<M = Stack, V = Vec<f32>> {
    pub weight: M,
    pub bias: V,
}

/// Attention with no mask and no positions. `norm` is that of the stream that it adds to.
#[derive(Clone)]
pub struct Attention<M = Stack, V = Vec<f32>> {
    pub norm: Norm<V>,
    /// Queries, keys and values.
    pub input: Linear<M, V>,
    pub output: Linear<M, V>,
}

/// `x += down(gelu(up(norm(x))))`.
#[derive(Clone)]
pub struct Feedforward<M = Stack, V = Vec<f32>> {
    pub norm: Norm<V>,
    pub up: Linear<M, V>,
    pub down: Linear<M, V>,
}

/// A layer in which the options attend to the prompt's rows.
#[derive(Clone)]
pub struct EvidenceLayer<M = Stack, V = Vec<f32>> {
    pub memory_norm: Norm<V>,
    pub to_memory: Attention<M, V>,
    pub feedforward: Feedforward<M, V>,
}

/// A layer in which the fields attend to each other and to the prompt's rows.
#[derive(Clone)]
pub struct FieldLayer<M = Stack, V = Vec<f32>> {
    pub to_fields: Attention<M, V>,
    pub to_memory: Attention<M, V>,
    pub feedforward: Feedforward<M, V>,
}

impl<M, V> Joint<M, V> {
    /// The mean of the tokens' rows of the LM head.
    pub fn token_mean(&self, tokens: &[u32], mean: &mut [f32]) {
        let mut row = vec![0.0; mean.len()];
        mean.fill(0.0);
        for &token in tokens {
            self.lm_head.decode_row(token as usize, &mut row);
            mean.iter_mut().zip(&row).for_each(|(sum, value)| *sum += value);
        }
        mean.iter_mut().for_each(|sum| *sum /= tokens.len() as f32);
    }
}

impl Joint {
    pub(crate) fn load<L: Loader>(&self, to: &mut L) -> Result<Joint<L::Matrix, L::Vector>> {
        let to = &mut Parts(to);
        Ok(Joint {
            sizes: self.sizes,
            lm_head: self.lm_head.clone(),
            hidden_norm: to.norm(&self.hidden_norm)?,
            memory: to.matrix(&self.memory)?,
            option_from_rows: to.matrix(&self.option_from_rows)?,
            option_from_tokens: to.matrix(&self.option_from_tokens)?,
            option_from_question: to.matrix(&self.option_from_question)?,
            field_from_question: to.matrix(&self.field_from_question)?,
            field_from_last_row: to.matrix(&self.field_from_last_row)?,
            evidence_layers: self.evidence_layers.iter().map(|layer| to.evidence(layer)).collect::<Result<_>>()?,
            summary_norm: to.norm(&self.summary_norm)?,
            kinds: to.0.vector(&self.kinds)?,
            field_layers: self.field_layers.iter().map(|layer| to.field(layer)).collect::<Result<_>>()?,
            field_norm: to.norm(&self.field_norm)?,
            option_norm: to.norm(&self.option_norm)?,
            scorer: to.linear(&self.scorer)?,
            scorer_output: to.0.vector(&self.scorer_output)?,
            scales: self.scales,
        })
    }
}

/// Refuses a pass that the head cannot read.
pub(crate) fn check(pass: &Pass) -> Result<()> {
    if pass.joint_reads().is_empty() || !pass.reads().is_empty() {
        return Err(Error("this model's joint head reads fields, not single rows".into()));
    }
    let count = pass.fields().count();
    if count > MAX_FIELDS {
        return Err(Error(format!("the pass has {count} questions, and the joint head takes {MAX_FIELDS}")));
    }
    for JointRead { segment, fields } in pass.joint_reads() {
        let segment = &pass.segments()[*segment];
        if segment.rows_before > 0 || fields.is_empty() {
            return Err(Error("the joint head reads a whole prompt with at least one question".into()));
        }
        let rows = segment.joint_rows().len();
        let is_inside = |span: &Range<usize>| !span.is_empty() && span.end <= rows;
        let is_sound = |Field { kind, question, options }: &Field| {
            *kind < KINDS && !options.is_empty() && is_inside(question) && options.iter().all(is_inside)
        };
        if let Some(field) = fields.iter().find(|field| !is_sound(field)) {
            return Err(Error(format!("the joint head cannot read {field:?} in {rows} rows")));
        }
    }
    Ok(())
}

/// Loads the parts of a head.
struct Parts<'a, L>(&'a mut L);

impl<L: Loader> Parts<'_, L> {
    fn matrix(&mut self, stack: &Stack) -> Result<L::Matrix> {
        self.0.matrix(stack, Role::Portable)
    }

    fn norm(&mut self, Norm { weight, bias }: &Norm) -> Result<Norm<L::Vector>> {
        Ok(Norm { weight: self.0.vector(weight)?, bias: self.0.vector(bias)? })
    }

    fn linear(&mut self, Linear { weight, bias }: &Linear) -> Result<Linear<L::Matrix, L::Vector>> {
        Ok(Linear { weight: self.matrix(weight)?, bias: self.0.vector(bias)? })
    }

    fn attention(&mut self, Attention { norm, input, output }: &Attention) -> Result<Attention<L::Matrix, L::Vector>> {
        Ok(Attention { norm: self.norm(norm)?, input: self.linear(input)?, output: self.linear(output)? })
    }

    fn feedforward(&mut self, from: &Feedforward) -> Result<Feedforward<L::Matrix, L::Vector>> {
        Ok(Feedforward { norm: self.norm(&from.norm)?, up: self.linear(&from.up)?, down: self.linear(&from.down)? })
    }

    fn evidence(&mut self, layer: &EvidenceLayer) -> Result<EvidenceLayer<L::Matrix, L::Vector>> {
        Ok(EvidenceLayer {
            memory_norm: self.norm(&layer.memory_norm)?,
            to_memory: self.attention(&layer.to_memory)?,
            feedforward: self.feedforward(&layer.feedforward)?,
        })
    }

    fn field(&mut self, layer: &FieldLayer) -> Result<FieldLayer<L::Matrix, L::Vector>> {
        Ok(FieldLayer {
            to_fields: self.attention(&layer.to_fields)?,
            to_memory: self.attention(&layer.to_memory)?,
            feedforward: self.feedforward(&layer.feedforward)?,
        })
    }
}
