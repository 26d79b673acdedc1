//! Qwen3.5's vision tower, which turns a picture into rows that the language model reads as it does tokens.
//!
//! A picture is cut into patches of 16 x 16 pixels. They pass through a stack of transformer blocks, in which each patch
//! sees every other patch of its own picture. The merger then turns each square of four patches into one row.

mod backend;
mod forward;
mod picture;
pub mod queue;

pub use backend::{TowerBackend, TowerBuffer};
pub use forward::{DynTower, Operation, TowerForward, TowerState};
pub use picture::{PATCH_SIDE, PATCH_VALUES, PATCHES_PER_ROW, Picture, ROW_SIDE, Tap};

use crate::Result;
use crate::joint::{Linear, Norm};
use crate::model::{Loader, Role};
use crate::tensor::Stack;
use alloc::vec::Vec;

/// The epsilon of every LayerNorm in the tower.
pub const NORM_EPSILON: f32 = 1e-6;
const ROPE_THETA: f32 = 10_000.0;

/// The sizes of a tower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TowerGeometry {
    /// The values of one patch in the residual.
    pub width: usize,
    pub heads: usize,
    /// The width of a block's MLP.
    pub intermediate: usize,
    /// The values of one merged row, which is the language model's hidden size.
    pub output: usize,
    /// The entries along one side of the square table of positions.
    pub table_side: usize,
}

impl TowerGeometry {
    /// The values of one head, a multiple of four.
    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// Radians a patch for a quarter of a head's values.
    ///
    /// A head turns in pairs `(i, i + head_width / 2)`. The first half of the pairs turn by the patch's row times these
    /// frequencies, and the second half by its column times the same ones.
    pub fn rope_frequencies(&self) -> Vec<f32> {
        let count = self.head_width() / 4;
        (0..count).map(|pair| 1.0 / libm::powf(ROPE_THETA, pair as f32 / count as f32)).collect()
    }

    /// The outputs and the inputs of a projection's weight.
    pub fn shape(&self, projection: Projection) -> [usize; 2] {
        let merged = PATCHES_PER_ROW * self.width;
        match projection {
            Projection::Patches => [self.width, PATCH_VALUES],
            Projection::AttentionInput => [3 * self.width, self.width],
            Projection::AttentionOutput => [self.width, self.width],
            Projection::Up => [self.intermediate, self.width],
            Projection::Down => [self.width, self.intermediate],
            Projection::MergerUp => [merged, merged],
            Projection::MergerDown => [self.output, merged],
        }
    }
}

/// The projections of a tower. Each has a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    /// Reads the [`PATCH_VALUES`] of a patch.
    Patches,
    /// Gives `[queries, keys, values][head][head_width]`.
    AttentionInput,
    AttentionOutput,
    Up,
    Down,
    /// Reads the normed rows of four consecutive patches as one row.
    MergerUp,
    MergerDown,
}

/// What becomes of a projection's sums, once the bias is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// They are stored in `Projected`.
    Store,
    /// Their GELU, in its tanh form, is stored in `Mixed`.
    TanhGelu,
    /// Their GELU, in its exact form, is stored in `Mixed`.
    ErfGelu,
    /// They are added to `Residual`.
    Add,
}

impl Finish {
    /// The buffer that it writes.
    pub fn output(self) -> TowerBuffer {
        match self {
            Self::Store => TowerBuffer::Projected,
            Self::TanhGelu | Self::ErfGelu => TowerBuffer::Mixed,
            Self::Add => TowerBuffer::Residual,
        }
    }
}

impl Projection {
    /// The buffer that it reads. That of the patches reads the pictures instead.
    pub fn input(self) -> Option<TowerBuffer> {
        match self {
            Self::Patches => None,
            Self::AttentionInput | Self::Up | Self::MergerUp => Some(TowerBuffer::Normed),
            Self::AttentionOutput | Self::Down | Self::MergerDown => Some(TowerBuffer::Mixed),
        }
    }

    pub fn finish(self) -> Finish {
        match self {
            Self::AttentionInput | Self::MergerDown => Finish::Store,
            Self::Up => Finish::TanhGelu,
            Self::MergerUp => Finish::ErfGelu,
            Self::Patches | Self::AttentionOutput | Self::Down => Finish::Add,
        }
    }

    /// The rows that it multiplies, in a pass of so many patches.
    pub fn rows(self, patches: usize) -> usize {
        if matches!(self, Self::MergerUp | Self::MergerDown) { patches / PATCHES_PER_ROW } else { patches }
    }
}

/// A tower's weights, as they are stored or as a back end holds them. The matrices are BF16 or F32.
#[derive(Clone)]
pub struct Tower<M = Stack, V = Vec<f32>> {
    pub geometry: TowerGeometry,
    pub patches: Linear<M, V>,
    /// `[table_side, table_side, width]`. A patch adds the four entries of [`Picture::taps`].
    pub positions: V,
    pub blocks: Vec<Block<M, V>>,
    pub merger: Mlp<M, V>,
}

/// The weights of one block: attention, and then an MLP.
#[derive(Clone)]
pub struct Block<M = Stack, V = Vec<f32>> {
    pub attention_norm: Norm<V>,
    pub attention_input: Linear<M, V>,
    pub attention_output: Linear<M, V>,
    pub mlp: Mlp<M, V>,
}

/// `down(gelu(up(norm(x))))`.
#[derive(Clone)]
pub struct Mlp<M = Stack, V = Vec<f32>> {
    pub norm: Norm<V>,
    pub up: Linear<M, V>,
    pub down: Linear<M, V>,
}

impl Tower {
    /// Hands every weight to a back end's loader.
    pub fn load<L: Loader>(&self, to: &mut L) -> Result<Tower<L::Matrix, L::Vector>> {
        Ok(Tower {
            geometry: self.geometry,
            patches: load_linear(to, &self.patches, Projection::Patches)?,
            positions: to.vector(&self.positions)?,
            blocks: self.blocks.iter().map(|block| block.load(to)).collect::<Result<_>>()?,
            merger: self.merger.load(to, Projection::MergerUp, Projection::MergerDown)?,
        })
    }
}

impl Block {
    fn load<L: Loader>(&self, to: &mut L) -> Result<Block<L::Matrix, L::Vector>> {
        Ok(Block {
            attention_norm: load_norm(to, &self.attention_norm)?,
            attention_input: load_linear(to, &self.attention_input, Projection::AttentionInput)?,
            attention_output: load_linear(to, &self.attention_output, Projection::AttentionOutput)?,
            mlp: self.mlp.load(to, Projection::Up, Projection::Down)?,
        })
    }
}

impl Mlp {
    fn load<L: Loader>(&self, to: &mut L, up: Projection, down: Projection) -> Result<Mlp<L::Matrix, L::Vector>> {
        Ok(Mlp {
            norm: load_norm(to, &self.norm)?,
            up: load_linear(to, &self.up, up)?,
            down: load_linear(to, &self.down, down)?,
        })
    }
}

fn load_norm<L: Loader>(to: &mut L, norm: &Norm) -> Result<Norm<L::Vector>> {
    Ok(Norm { weight: to.vector(&norm.weight)?, bias: to.vector(&norm.bias)? })
}

fn load_linear<L: Loader>(to: &mut L, linear: &Linear, projection: Projection) -> Result<Linear<L::Matrix, L::Vector>> {
    let role = Role::Tower(projection);
    Ok(Linear { weight: to.matrix(&linear.weight, role)?, bias: to.bias(&linear.bias, role)? })
}
