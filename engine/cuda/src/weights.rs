//! Streams a model's projections from the map into tiles, on the card or in a file that it reads in place.

use crate::Settings;
use crate::driver::{Address, Context, Memory, Shared, Staging, allocated_bytes};
use crate::feed::Feed;
use crate::kernels::Kernels;
use crate::params::*;
use crate::suite::{Encoding, Suite};
use crate::tile_file::TileFile;
use hunch_core::Result;
use hunch_core::formats::{Format, Precision};
use hunch_core::model::{Loader, Model, Role};
use hunch_core::tensor::Stack;
use std::sync::Arc;

/// Rows go over in pieces of at most this size, one being filled while the other is copied.
const STAGING_BYTES: usize = 32 << 20;
const ALIGNMENT: usize = 256;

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

/// FP32 values.
#[derive(Clone, Copy, Debug)]
pub struct Vector(pub(crate) Address);

/// Hands out places in two regions: the projections' tiles, end to end, and all else.
struct Layout {
    suite: Suite,
    precision: Precision,
    next_tiles: Address,
    next_other: Address,
    projections: usize,
}

fn take(next: &mut Address, bytes: usize) -> Address {
    std::mem::replace(next, *next + bytes.next_multiple_of(ALIGNMENT) as u64)
}

impl Loader for Layout {
    type Matrix = Matrix;
    type Vector = Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Matrix> {
        let is_projection = matches!(role, Role::Projection | Role::GateUp);
        let encoding = self.suite.encoding(self.precision, stack.format()).filter(|_| is_projection);
        let is_sm90 = is_projection && self.suite.runs_on_sm90(self.precision, stack.format());
        let (format, sixteenths) = match stack.format() {
            Format::Fp8 => (FORMAT_FP8, 16),
            Format::Nvfp4 => (FORMAT_NVFP4, 9),
            Format::Bf16 => (FORMAT_BF16, 32),
            Format::F32 if role == Role::Portable => (FORMAT_BF16, 32),
            Format::F32 => unreachable!("support::check refuses FP32 projections"),
        };
        let (features, inputs) = (stack.outputs().next_multiple_of(TILE_FEATURES as usize), stack.inputs());
        let (tile_bytes, index) = (features * inputs / 16 * sixteenths, self.projections);
        self.projections += usize::from(is_projection);
        let tiles = take(if role == Role::Portable { &mut self.next_other } else { &mut self.next_tiles }, tile_bytes);
        let feature_scales = take(&mut self.next_other, features * 4);
        Ok(Matrix { tiles, tile_bytes, feature_scales, format, encoding, is_sm90, features, inputs, index })
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        Ok(Vector(take(&mut self.next_other, size_of_val(values))))
    }
}

/// A model laid out from address zero.
pub struct Footprint {
    pub model: Model<Matrix, Vector>,
    pub tile_bytes: usize,
    pub other_bytes: usize,
}

impl Footprint {
    pub fn new(model: &Model, suite: Suite, precision: Precision) -> Result<Self> {
        let mut layout = Layout { suite, precision, next_tiles: 0, next_other: 0, projections: 0 };
        let model = model.load(&mut layout)?;
        Ok(Self { model, tile_bytes: layout.next_tiles as usize, other_bytes: layout.next_other as usize })
    }

    /// What [`upload`] holds on the card beside the weights, and frees when it ends.
    pub fn upload_bytes(&self, is_mapped: bool) -> u64 {
        allocated_bytes(self.staging_bytes()) + if is_mapped { allocated_bytes(self.largest_tile_bytes()) } else { 0 }
    }

    fn staging_bytes(&self) -> usize {
        STAGING_BYTES.min(self.tile_bytes)
    }

    fn largest_tile_bytes(&self) -> usize {
        let projections = self.model.layers.iter().flat_map(|layer| layer.projections());
        let experts = self.model.layers.iter().filter_map(|layer| layer.experts.as_ref());
        let routed = experts.flat_map(|experts| [&experts.gate_up, &experts.down]);
        projections.chain(routed).map(|matrix| matrix.tile_bytes).max().unwrap_or(0)
    }
}

/// What a loaded model's addresses point into.
pub struct Weights {
    tiles: Tiles,
    _other: Memory,
}

enum Tiles {
    Device(Memory),
    Mapped { _file: Shared },
}

impl Weights {
    pub fn on_the_card(&self) -> Option<&Memory> {
        match &self.tiles {
            Tiles::Device(memory) => Some(memory),
            Tiles::Mapped { .. } => None,
        }
    }
}

/// Tells models and layouts apart well enough that they seldom replace each other's file.
fn file_name(model: &Model, footprint: &Footprint, suite: Suite) -> String {
    let stacks = model.layers.iter().flat_map(|layer| layer.projections());
    let sample = stacks.flat_map(|stack| stack.parts()[0].row_values(0).iter().take(64).copied());
    let encodings =
        footprint.model.layers[0].projections().map(|matrix| u8::from(matrix.encoding.is_some() || matrix.is_sm90));
    let requantized = model.layers[0].projections().into_iter().filter(|stack| stack.is_requantized());
    let fnv = sample
        .chain(encodings)
        .chain(requantized.map(|stack| if stack.format() == Format::Fp8 { 2 } else { 1 }))
        .fold(0xcbf29ce484222325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3));
    format!("{suite:?}-{fnv:016x}.tiles").to_lowercase()
}

pub fn upload(
    context: &Arc<Context>,
    kernels: &Kernels,
    model: &Model,
    Settings { suite, precision, mapped_in, .. }: Settings,
    footprint: &Footprint,
) -> Result<(Weights, Model<Matrix, Vector>)> {
    let file = mapped_in.map(|dir| TileFile::open(dir.join(file_name(model, footprint, suite)), footprint.tile_bytes));
    // On their way to a file, the projections take turns in one buffer.
    let tiles =
        Memory::new(context, if file.is_some() { footprint.largest_tile_bytes() } else { footprint.tile_bytes })?;
    let other = Memory::new(context, footprint.other_bytes)?;
    let layout = |next_tiles| Layout { suite, precision, next_tiles, next_other: other.address, projections: 0 };

    let staging_bytes = footprint.staging_bytes();
    let mut uploader = Uploader {
        layout: layout(tiles.address),
        context,
        kernels,
        staging: [Staging::new(context, staging_bytes)?, Staging::new(context, staging_bytes)?],
        landing: Memory::new(context, staging_bytes)?,
        file,
    };
    model.load(&mut uploader)?;
    context.finish()?;

    let (address, tiles) = match uploader.file {
        None => (tiles.address, Tiles::Device(tiles)),
        Some(file) => {
            Shared::new(context, file.finish()?).map(|shared| (shared.address, Tiles::Mapped { _file: shared }))?
        }
    };
    let loaded = model.load(&mut layout(address))?;
    Ok((Weights { tiles, _other: other }, loaded))
}

struct Uploader<'a> {
    layout: Layout,
    context: &'a Context,
    kernels: &'a Kernels,
    staging: [Staging; 2],
    /// Rows as they are stored, on their way to the tiling kernel.
    landing: Memory,
    file: Option<TileFile>,
}

impl Uploader<'_> {
    fn tile(&mut self, matrix: &Matrix, part: &Feed, first_feature: usize, feature_step: usize) -> Result<()> {
        let (value_bytes, scale_bytes) = (part.value_bytes, part.scale_bytes);
        let piece_rows = self.landing.bytes / (value_bytes + scale_bytes);
        let kernel = match matrix.encoding {
            _ if matrix.is_sm90 => &self.kernels.tile_sm90,
            None => &self.kernels.tile_portable,
            Some(_) => &self.kernels.tile_steps,
        };
        for first in (0..part.rows).step_by(piece_rows) {
            let rows = piece_rows.min(part.rows - first);
            self.staging.swap(0, 1);
            self.staging[0].send(self.landing.address, rows * (value_bytes + scale_bytes), |buffer| {
                let (values, scales) = buffer.split_at_mut(rows * value_bytes);
                part.fill(first, values, scales);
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
                in_order: (self.layout.suite == Suite::Sm100).into(),
            };
            self.context.launch(kernel, [rows.div_ceil(ITEM_WARPS as usize), 1], ITEM_WARPS as usize * 32, params)?;
        }
        part.release();
        Ok(())
    }
}

impl Loader for Uploader<'_> {
    type Matrix = Matrix;
    type Vector = Vector;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Matrix> {
        if stack.format() == Format::F32 {
            return self.matrix(&crate::joint::narrowed(stack)?, role);
        }
        let matrix = self.layout.matrix(stack, role)?;
        let mut rows_before = 0;
        for (index, part) in Feed::of(stack, role)?.iter().enumerate() {
            // A gate and its up projection alternate, feature by feature.
            let (second, step) = if role.is_gated() { (index % 2, 2) } else { (0, 1) };
            self.tile(&matrix, part, rows_before - second * part.rows + second, step)?;
            rows_before += part.rows;
        }
        if let Some(file) = self.file.as_mut().filter(|_| role != Role::Portable) {
            for start in (0..matrix.tile_bytes).step_by(self.landing.bytes) {
                let bytes = self.landing.bytes.min(matrix.tile_bytes - start);
                file.append(self.staging[0].receive(matrix.tiles + start as u64, bytes)?)?;
            }
            self.layout.next_tiles = matrix.tiles;
        }
        Ok(matrix)
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        let vector = self.layout.vector(values)?;
        self.context.write(vector.0, values)?;
        Ok(vector)
    }
}
