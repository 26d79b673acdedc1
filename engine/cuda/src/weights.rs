//! Streams a model's projections from the map into tiles on the card.

use crate::driver::{Address, Context, Memory, Staging};
use crate::kernels::Kernels;
use crate::params::*;
use hunch_core::Result;
use hunch_core::formats::{Format, Precision};
use hunch_core::model::{Loader, Model, Role};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;
use std::sync::Arc;

/// Rows go over in pieces of at most this size, one being filled while the other is copied.
const STAGING_BYTES: usize = 32 << 20;
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub(crate) tiles: Address,
    pub(crate) feature_scales: Address,
    /// `FORMAT_*` of the checkpoint.
    pub(crate) format: i32,
    /// Whether it is E4M3 in Hopper's tiles, and so reads quantized activations.
    pub(crate) quantized: bool,
    /// Padded with zeros to whole tiles.
    pub(crate) features: usize,
    pub(crate) inputs: usize,
}

/// FP32 values.
#[derive(Clone, Copy, Debug)]
pub struct Vector(pub(crate) Address);

/// Hands out places in one allocation. On its own, from address zero, it measures a model.
struct Layout {
    precision: Precision,
    next: Address,
}

impl Layout {
    fn take(&mut self, bytes: usize) -> Address {
        let address = self.next;
        self.next += bytes.next_multiple_of(ALIGNMENT) as u64;
        address
    }
}

impl Loader for Layout {
    type Matrix = Matrix;
    type Vector = Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Matrix> {
        let quantized = self.precision == Precision::W4a8 && stack.format().is_quantized() && role != Role::DeltaGates;
        let (format, sixteenths) = match stack.format() {
            Format::Fp8 => (FORMAT_FP8, 16),
            Format::Nvfp4 => (FORMAT_NVFP4, if quantized { 16 } else { 9 }),
            Format::Bf16 => (FORMAT_BF16, 32),
            Format::F32 => unreachable!("support::check refuses FP32 projections"),
        };
        let (features, inputs) = (stack.outputs().next_multiple_of(TILE_FEATURES as usize), stack.inputs());
        let (tiles, feature_scales) = (self.take(features * inputs / 16 * sixteenths), self.take(features * 4));
        Ok(Matrix { tiles, feature_scales, format, quantized, features, inputs })
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        Ok(Vector(self.take(size_of_val(values))))
    }
}

pub fn device_bytes(model: &Model, precision: Precision) -> Result<usize> {
    let mut layout = Layout { precision, next: 0 };
    model.load(&mut layout)?;
    Ok(layout.next as usize)
}

/// The model's addresses point into the memory, which has `bytes` from [`device_bytes`].
pub fn upload(
    context: &Arc<Context>,
    kernels: &Kernels,
    model: &Model,
    precision: Precision,
    bytes: usize,
) -> Result<(Memory, Model<Matrix, Vector>)> {
    let memory = Memory::new(context, bytes)?;
    let staging_bytes = STAGING_BYTES.min(bytes);
    let mut uploader = Uploader {
        layout: Layout { precision, next: memory.address },
        context,
        kernels,
        staging: [Staging::new(context, staging_bytes)?, Staging::new(context, staging_bytes)?],
        landing: Memory::new(context, staging_bytes)?,
    };
    let loaded = model.load(&mut uploader)?;
    context.finish()?;
    Ok((memory, loaded))
}

struct Uploader<'a> {
    layout: Layout,
    context: &'a Context,
    kernels: &'a Kernels,
    staging: [Staging; 2],
    /// Rows as they are stored, on their way to the tiling kernel.
    landing: Memory,
}

impl Uploader<'_> {
    fn tile(&mut self, matrix: &Matrix, part: &Tensor, first_feature: usize, feature_step: usize) -> Result<()> {
        let (value_bytes, scale_bytes) = (part.row_bytes(), part.row_block_scales(0).len());
        let piece_rows = self.landing.bytes / (value_bytes + scale_bytes);
        let kernel = if matrix.quantized { &self.kernels.tile_e4m3 } else { &self.kernels.tile_portable };
        for first in (0..part.rows).step_by(piece_rows) {
            let rows = piece_rows.min(part.rows - first);
            self.staging.swap(0, 1);
            self.staging[0].send(self.landing.address, rows * (value_bytes + scale_bytes), |buffer| {
                let (values, scales) = buffer.split_at_mut(rows * value_bytes);
                copy_in_parallel(values, &part.values[first * value_bytes..]);
                copy_in_parallel(scales, &part.block_scales[first * scale_bytes..]);
            })?;
            let params = TileWeightsParams {
                values: self.landing.address,
                block_scales: self.landing.at(rows * value_bytes),
                tiles: matrix.tiles,
                feature_scales: matrix.feature_scales,
                scale: part.scale,
                format: matrix.format,
                rows: rows as i32,
                inputs: matrix.inputs as i32,
                first_feature: (first_feature + first * feature_step) as i32,
                feature_step: feature_step as i32,
            };
            self.context.launch(kernel, [rows.div_ceil(ITEM_WARPS as usize), 1], ITEM_WARPS as usize * 32, params)?;
        }
        Ok(())
    }
}

/// Reading a mapping is bound by page faults, which threads take side by side.
fn copy_in_parallel(to: &mut [u8], from: &[u8]) {
    const PIECE: usize = 1 << 20;
    let from = from[..to.len()].par_chunks(PIECE);
    to.par_chunks_mut(PIECE).zip(from).for_each(|(to, from)| to.copy_from_slice(from));
}

impl Loader for Uploader<'_> {
    type Matrix = Matrix;
    type Vector = Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Matrix> {
        let matrix = self.layout.matrix(stack, role)?;
        let mut rows_before = 0;
        for (index, part) in stack.parts().iter().enumerate() {
            match role {
                Role::GateUp => self.tile(&matrix, part, index, 2)?,
                Role::Projection | Role::DeltaGates => self.tile(&matrix, part, rows_before, 1)?,
            }
            rows_before += part.rows;
        }
        Ok(matrix)
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        let vector = self.layout.vector(values)?;
        self.context.write(vector.0, values)?;
        Ok(vector)
    }
}
