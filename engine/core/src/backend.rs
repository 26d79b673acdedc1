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
/// An operation that feeds a projection is told which (`consumer`), so that it can quantize its
/// result for that matrix in the same sweep. A row's result never depends on the panel it is in.
pub trait Backend {
    /// A stack of projections, as it holds them.
    type Matrix;
    /// A vector of weights, as it holds it.
    type Vector;
    /// What a paused pass holds: the residual, and the current layer's keys, values and DeltaNet states.
    type Work;

    /// The most rows a panel may have.
    fn panel_rows(&self) -> usize;

    /// What passes may ask of it. The default has no pool and no limit.
    fn capacity(&self) -> Capacity {
        Capacity::unlimited(self.panel_rows())
    }

    /// Moves pages of the pool that no pass under way uses. It is called between steps.
    fn move_pages(&mut self, _pages: Move) -> Result<()> {
        Err(Error("this back end has no pool of packs".into()))
    }

    /// Whether later passes can still run after an error.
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

    /// Sets up what a pass holds while it is under way.
    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Self::Work>;

    /// Says which layer the next operations belong to, counting only those of its kind. Only packs need to know.
    fn enter_layer(&mut self, _work: &mut Self::Work, _layer: usize) {}

    /// `Residual = embedding[token]`, or a patch's own values. The rows are already checked.
    fn embed(&mut self, work: &mut Self::Work, panel: &Panel, embedding: &Tensor) -> Result<()>;

    /// `Normed = rms(Residual) * weight`, and `Quantized` from it. Unless `keep` is set, only `consumer` needs it.
    fn norm(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        weight: &Self::Vector,
        consumer: &Self::Matrix,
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
        consumer: &Self::Matrix,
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
        consumer: &Self::Matrix,
    ) -> Result<()>;

    /// `Mixed = silu(gate · Normed) * (up · Normed)`.
    fn project_gated(
        &mut self,
        work: &mut Self::Work,
        panel: &Panel,
        gate_up: &Self::Matrix,
        consumer: &Self::Matrix,
    ) -> Result<()>;

    /// `Residual += matrix · Mixed`.
    fn project_add(&mut self, work: &mut Self::Work, panel: &Panel, matrix: &Self::Matrix) -> Result<()>;

    /// Chooses the experts of each row of `Normed`, and makes `Routed = silu(gate · Normed) * (up · Normed)` in each.
    /// Of equal scores, the first is chosen.
    fn route(&mut self, work: &mut Self::Work, panel: &Panel, experts: &Experts<Self::Matrix>) -> Result<()>;

    /// `Residual += sigmoid(shared gate) * (shared_down · Mixed)`, plus `down · Routed` of the chosen experts, weighted by
    /// the softmax of their scores.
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
    /// First it fetches the held rows of the residual from the pool, and leaves the kept ones there.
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

/// The most passes that are under way at once.
pub const LANES: usize = 3;

/// What passes may ask of a back end.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most rows a panel may have.
    pub panel_rows: usize,
    /// The rows of each lane, the shortest first. A pass takes the shortest free lane that holds it, until it ends.
    pub lane_rows: [usize; LANES],
    /// What a pass costs whatever its length, as about so many rows.
    pub overhead_rows: usize,
    /// The most outputs that a merged pass may have.
    pub reads: usize,
    /// The most segments with several children that one panel may have.
    pub forks: usize,
    /// The layout of a pack, and the pages of the pool.
    pub packs: Option<(PackLayout, usize)>,
}

impl Capacity {
    /// That of a back end with no pool, and no limit but its panels.
    pub fn unlimited(panel_rows: usize) -> Self {
        let lane_rows = [usize::MAX; LANES];
        Self { panel_rows, lane_rows, overhead_rows: 0, reads: usize::MAX, forks: usize::MAX, packs: None }
    }
}

/// The activations that operations read and write.
///
/// `Residual` and `KeysValues` span the pass; the rest hold one panel and are dead when its step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Residual,
    /// Each row's keys and then its values.
    KeysValues,
    Normed,
    Projected,
    Mixed,
    /// Each row's gated values in each of its experts, in the order of the experts' numbers.
    Routed,
    /// The latest `Normed` or `Mixed` as its consumer sees it, if the precision quantizes it.
    Quantized,
}
