//! What the tower's forward asks of a device.

use super::{Picture, Projection, TowerForward};
use crate::Result;
use crate::joint::{Linear, Norm};
use crate::tensor::Tensor;
use alloc::{sync::Arc, vec::Vec};

/// Coarse operations over the buffers that [`TowerBuffer`] names, each on all the patches of a pass.
///
/// A pass holds the patches of one picture after another. A picture's results never depend on what else is in its pass.
/// Two passes can be under way at once, and the language model's steps may run between any two of their steps.
pub trait TowerBackend {
    /// A projection's weight, as it holds it.
    type Matrix;
    /// A vector of weights, as it holds it.
    type Vector;
    /// What a paused pass holds: the residual, and where its pictures lie in it.
    type Work;

    /// The most patches that one pass may hold.
    fn most_patches(&self) -> usize;

    /// Whether later passes can still run after an error.
    fn is_sound(&self) -> bool {
        true
    }

    /// On a GPU, the time from the first kernel of the latest pass to its last, if it ran alone.
    fn kernel_seconds(&self) -> Option<f64> {
        None
    }

    /// Calls `steps`, which runs some or all of a pass. A back end with threads of its own calls it on one of them.
    fn drive<T: Send>(forward: &mut TowerForward<Self>, steps: impl FnOnce(&mut TowerForward<Self>) -> T + Send) -> T
    where
        Self: Sized,
    {
        steps(forward)
    }

    /// Sets up a pass. The pictures are well formed, there is at least one, and their patches fit.
    fn begin(&mut self, pictures: &[Arc<Picture>]) -> Result<Self::Work>;

    /// `Residual = linear · patch + bias`, plus the patch's [`Picture::taps`] of `positions`.
    fn embed(
        &mut self,
        work: &mut Self::Work,
        linear: &Linear<Self::Matrix, Self::Vector>,
        positions: &Self::Vector,
    ) -> Result<()>;

    /// `Normed = LayerNorm(Residual)`.
    fn norm(&mut self, work: &mut Self::Work, norm: &Norm<Self::Vector>) -> Result<()>;

    /// `linear · input + bias`, where the projection names its input and its finish. It is never that of the patches.
    fn project(
        &mut self,
        work: &mut Self::Work,
        linear: &Linear<Self::Matrix, Self::Vector>,
        projection: Projection,
    ) -> Result<()>;

    /// `Mixed = softmax(rope(q) · rope(k) / sqrt(head_width)) v` of `Projected`, each picture attending to itself.
    ///
    /// It may overwrite `Projected`.
    fn attend(&mut self, work: &mut Self::Work) -> Result<()>;

    /// The merger's rows, from `Projected`: for each picture, `[patches / 4, output]` in BF16 or F32. Waits for the pass.
    fn merged_rows(&mut self, work: &mut Self::Work) -> Result<Vec<Tensor>>;

    /// Ends a step. A back end that queues work bounds its queue here.
    fn end_step(&mut self, _work: &mut Self::Work) -> Result<()> {
        Ok(())
    }

    /// What the last operation to write a buffer left there, without any padding, for checking one back end against
    /// another. `shape` is its rows, and the values of each.
    fn inspect(&mut self, work: &Self::Work, buffer: TowerBuffer, shape: [usize; 2]) -> Result<Vec<f32>>;
}

/// The activations that the tower's operations read and write. All but `Residual` are dead when a step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TowerBuffer {
    Residual,
    Normed,
    Projected,
    Mixed,
}
