//! Where each of a model's matrices and vectors lies on the card, and in which form.

use super::tower::pitch;
use crate::driver::{Address, allocated_bytes};
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use hunch_core::formats::{Format, Precision};
use hunch_core::model::{Loader, Model, Role};
use hunch_core::tensor::Stack;
use hunch_core::tower::{self, Tower};

/// The formats as kernels' names spell them, by `FORMAT_*`.
pub const FORMAT_NAMES: [&str; 3] = ["bf16", "fp8", "nvfp4"];
/// The gates' few features would leave most of the card idle, so their inputs are cut this many ways.
pub const MOST_GATE_SLICES: usize = 8;
/// Rows go over in pieces of at most this size, one being filled while the other is copied.
const STAGING_BYTES: usize = 32 << 20;
const ALIGNMENT: usize = 256;

/// A weight matrix in the tiles of the GEMM that multiplies it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matrix {
    pub(crate) tiles: Address,
    pub(crate) tile_bytes: usize,
    pub(crate) feature_scales: Address,
    /// `FORMAT_*` of the checkpoint.
    pub(crate) format: i32,
    /// What its GEMM reads. `None` is plain BF16 rows.
    pub(crate) encoding: Option<Encoding>,
    /// Whether it is tiled for Hopper's GEMM. If not, it is for a stepped GEMM or, with no encoding, the portable one.
    pub(crate) is_sm90: bool,
    /// Padded with zeros to whole tiles.
    pub(crate) features: usize,
    pub(crate) inputs: usize,
    /// Projections before it: a layer has the four of `Layer::projections`, and DeltaNet's gates do not count.
    pub(crate) index: usize,
}

/// A layer's projections, in the order they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    MixerInput,
    MixerOutput,
    GateUp,
    Down,
}

const PROJECTIONS: [Projection; 4] =
    [Projection::MixerInput, Projection::MixerOutput, Projection::GateUp, Projection::Down];

impl Matrix {
    pub(crate) fn layer(&self) -> usize {
        self.index / PROJECTIONS.len()
    }

    pub(crate) fn projection(&self) -> Projection {
        PROJECTIONS[self.index % PROJECTIONS.len()]
    }

    /// How many ways the inputs of gates or of a router are cut, each slice leaving partial sums.
    pub(crate) fn partial_slices(&self) -> usize {
        (MOST_GATE_SLICES * TILE_FEATURES as usize / self.features).clamp(1, self.inputs / GEMM_STAGE_INPUTS as usize)
    }
}

/// Whether `gate_up`'s epilogue writes `down`'s NVFP4 codes itself.
pub fn codes_in_epilogue(gate_up: &Matrix, down: &Matrix) -> bool {
    gate_up.encoding == down.encoding && down.encoding.is_some_and(|encoding| encoding.format() == Format::Nvfp4)
}

/// FP32 values.
#[derive(Clone, Copy, Debug)]
pub struct Vector(pub(crate) Address);

/// Hands out places in two regions: the projections' tiles, end to end, and all else.
pub struct Layout {
    pub suite: Suite,
    pub precision: Precision,
    pub next_tiles: Address,
    pub next_other: Address,
    pub projections: usize,
}

/// A tower's matrix reads rows that are padded to their pitch. This is how many of them make one row of its inputs.
pub fn input_runs(role: Role) -> Option<usize> {
    match role {
        Role::Tower(tower::Projection::MergerUp) => Some(tower::PATCHES_PER_ROW),
        Role::Tower(_) => Some(1),
        _ => None,
    }
}

fn take(next: &mut Address, bytes: usize) -> Address {
    std::mem::replace(next, *next + bytes.next_multiple_of(ALIGNMENT) as u64)
}

impl Loader for Layout {
    type Matrix = Matrix;
    type Vector = Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Matrix> {
        let is_projection = matches!(role, Role::Projection | Role::GateUp);
        let encoding = match role {
            Role::Projection | Role::GateUp => self.suite.encoding(self.precision, stack.format()),
            Role::ExpertsGateUp | Role::ExpertsDown => self.suite.experts_encoding(self.precision, stack.format()),
            Role::Portable | Role::Gates | Role::Tower(_) => None,
        };
        let is_sm90 = match role {
            Role::Tower(_) => self.suite == Suite::Sm90,
            _ => is_projection && self.suite.runs_on_sm90(self.precision, stack.format()),
        };
        let (format, sixteenths) = match stack.format() {
            _ if role == Role::Gates => (FORMAT_BF16, 32),
            Format::Fp8 => (FORMAT_FP8, 16),
            Format::Nvfp4 => (FORMAT_NVFP4, 9),
            Format::Bf16 => (FORMAT_BF16, 32),
            Format::F32 if matches!(role, Role::Portable | Role::Tower(_)) => (FORMAT_BF16, 32),
            Format::F32 => unreachable!("support::check refuses FP32 projections"),
        };
        let features = stack.outputs().next_multiple_of(TILE_FEATURES as usize);
        let inputs = match input_runs(role) {
            Some(runs) => runs * pitch(stack.inputs() / runs),
            None => stack.inputs(),
        };
        let tile_bytes = features * inputs / 16 * sixteenths;
        let index = self.projections;
        self.projections += usize::from(is_projection);
        let tiles = take(if role.is_small() { &mut self.next_other } else { &mut self.next_tiles }, tile_bytes);
        let feature_scales = take(&mut self.next_other, features * 4);
        Ok(Matrix { tiles, tile_bytes, feature_scales, format, encoding, is_sm90, features, inputs, index })
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        Ok(Vector(take(&mut self.next_other, size_of_val(values))))
    }

    fn bias(&mut self, values: &[f32], _: Role) -> Result<Vector> {
        Ok(Vector(take(&mut self.next_other, pitch(values.len()) * size_of::<f32>())))
    }
}

/// A model or its tower, laid out from address zero.
pub struct Footprint<M = Model<Matrix, Vector>> {
    pub model: M,
    pub tile_bytes: usize,
    pub other_bytes: usize,
}

impl<M> Footprint<M> {
    pub fn staging_bytes(&self) -> usize {
        STAGING_BYTES.min(self.tile_bytes)
    }
}

impl Footprint<Tower<Matrix, Vector>> {
    pub fn of_tower(tower: &Tower, suite: Suite) -> Result<Self> {
        let mut layout = Layout { suite, precision: Precision::Exact, next_tiles: 0, next_other: 0, projections: 0 };
        let model = tower.load(&mut layout)?;
        Ok(Self { model, tile_bytes: layout.next_tiles as usize, other_bytes: layout.next_other as usize })
    }
}

impl Footprint {
    pub fn new(model: &Model, suite: Suite, precision: Precision) -> Result<Self> {
        let mut layout = Layout { suite, precision, next_tiles: 0, next_other: 0, projections: 0 };
        let model = model.load(&mut layout)?;
        Ok(Self { model, tile_bytes: layout.next_tiles as usize, other_bytes: layout.next_other as usize })
    }

    /// What the upload holds on the card beside the weights, and frees when it ends.
    pub fn upload_bytes(&self, is_mapped: bool) -> u64 {
        allocated_bytes(self.staging_bytes()) + if is_mapped { allocated_bytes(self.largest_tile_bytes()) } else { 0 }
    }

    pub fn largest_tile_bytes(&self) -> usize {
        let projections = self.model.layers.iter().flat_map(|layer| layer.projections());
        let experts = self.model.layers.iter().filter_map(|layer| layer.experts.as_ref());
        let routed = experts.flat_map(|experts| [&experts.gate_up, &experts.down]);
        projections.chain(routed).map(|matrix| matrix.tile_bytes).max().unwrap_or(0)
    }
}
