//! What the forward asks of a device.

use crate::forward::Forward;
use crate::joint::Joint;
use crate::model::{Attention, Delta, Experts};
use crate::pack::{Move, PackLayout};
use crate::plan::{Panel, Plan};
use crate::tensor::Tensor;
use crate::{Error, Result};
use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

/// Coarse operations over the buffers that [`Buffer`] names, each on the rows of one panel.
///
/// An operation that feeds a projection is told which (`reader`), so that it can quantize its
/// result for that matrix in the same sweep. A row's result never depends on the panel it is in.
pub trait Backend {
    type Matrix;
    type Vector;
    /// What a paused pass holds: the residual, and the current layer's keys, values and DeltaNet states.
    type Work;

    /// The most rows a panel may have.
    fn panel_rows(&self) -> usize;

    /// What passes may ask of it. The default has no pool and no limit.
    fn room(&self) -> Room {
        Room { panel_rows: self.panel_rows(), reads: usize::MAX, forks: usize::MAX, packs: None }
    }

    /// Between steps, and of pages that no pass under way uses.
    fn move_pages(&mut self, _pages: Move) -> Result<()> {
        Err(Error("this back end has no pool of packs".into()))
    }

    /// After an error: whether later passes can still run.
    fn is_sound(&self) -> bool {
        true
    }

    /// Calls `steps`, which runs some or all of a pass. A back end with threads of its own calls it on one of them,
    /// so that no operation has to be handed over.
    fn drive<T: Send>(forward: &mut Forward<Self>, steps: impl FnOnce(&mut Forward<Self>) -> T + Send) -> T
    where
        Self: Sized,
    {
        steps(forward)
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Self::Work>;

    /// Says which layer the next operations belong to, counting only those of its kind. Only packs need to know.
    fn enter_layer(&mut self, _work: &mut Self::Work, _layer: usize) {}

    /// `Residual = embedding[token]`. Token ids are already checked.
    fn embed(&mut self, work: &mut Self::Work, panel: &Panel, embedding: &Tensor) -> Result<()>;

    /// `Normed = rms(Residual) * weight`, and `Quantized` from it. Unless `keep` is set, only `reader` needs it.
    fn norm(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        weight: &Self::Vector,
        reader: &Self::Matrix,
        keep: bool,
    ) -> Result<()>;

    /// `Projected[outputs] = matrix[outputs] · Normed`. `outputs` covers whole parts of the stack.
    fn project(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        matrix: &Self::Matrix,
        outputs: Range<usize>,
    ) -> Result<()>;

    /// `KeysValues` from `Projected`, the keys normed and rotated.
    fn store_keys(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        attention: &Attention<Self::Matrix, Self::Vector>,
    ) -> Result<()>;

    /// `Mixed` = the queries of `Projected`, normed and rotated, attending to `KeysValues`, then gated.
    fn attend(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        attention: &Attention<Self::Matrix, Self::Vector>,
        reader: &Self::Matrix,
    ) -> Result<()>;

    /// `Mixed` = gated DeltaNet of `Projected`, with its gates projected from `Normed`.
    ///
    /// A layer's panels come in order. A span continues the state and the convolution's last rows
    /// from its own segment or, at a segment's start, from the end of the parent.
    fn delta(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        delta: &Delta<Self::Matrix, Self::Vector>,
        reader: &Self::Matrix,
    ) -> Result<()>;

    /// `Mixed = silu(gate · Normed) * (up · Normed)`.
    fn project_gated(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        gate_up: &Self::Matrix,
        reader: &Self::Matrix,
    ) -> Result<()>;

    /// `Residual += matrix · Mixed`.
    fn project_add(&mut self, work: &mut Self::Work, panel: &Panel, matrix: &Self::Matrix) -> Result<()>;

    /// `Residual += sigmoid(shared gate) * (shared_down · Mixed)`, plus the experts that the router chooses for each
    /// row of `Normed`, weighted by the softmax of their scores. Of equal scores, the first is chosen.
    fn add_experts(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        experts: &Experts<Self::Matrix>,
        shared_down: &Self::Matrix,
    ) -> Result<()>;

    /// Copies the residual's read rows to the rows of the read panels.
    fn gather_reads(&mut self, work: &mut Self::Work) -> Result<()>;

    /// `head · (rms(Residual) * norm)` of the gathered rows, `[reads, codes]`. Waits for the pass.
    fn logits(&mut self, work: &mut Self::Work, norm: &Self::Vector, head: &Self::Vector) -> Result<Vec<f32>>;

    /// The joint head's logit for each option, from `rms(Residual) * norm` of every row. Waits for the pass.
    ///
    /// It may overwrite every buffer.
    fn joint_logits(
        &mut self,
        work: &mut Self::Work,
        norm: &Self::Vector,
        joint: &Joint<Self::Matrix, Self::Vector>,
    ) -> Result<Vec<f32>>;

    /// Ends a step. A back end that queues work bounds its queue here.
    fn end_step(&mut self, _work: &mut Self::Work) -> Result<()> {
        Ok(())
    }

    /// The panel's rows of a buffer, `width` leading values of each, for checking one back end against another.
    /// `None` if the last operation that could have written it had no need to.
    fn inspect(&mut self, work: &Self::Work, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>>;
}

/// Two passes can be under way at once, if one has no more than a panel's rows.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub panel_rows: usize,
    /// The most outputs that a merged pass may have.
    pub reads: usize,
    /// The most segments with several children that one panel may have.
    pub forks: usize,
    /// The layout of a pack, and the pages of the pool.
    pub packs: Option<(PackLayout, usize)>,
}

/// `Residual` and `KeysValues` span the pass; the rest hold one panel and are dead when its step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Residual,
    /// Each row's keys and then its values.
    KeysValues,
    Normed,
    Projected,
    Mixed,
    /// The latest `Normed` or `Mixed` as its reader sees it, if the precision quantizes it.
    Quantized,
}
