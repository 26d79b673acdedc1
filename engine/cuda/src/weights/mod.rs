//! Streams a model's projections from the map into tiles, on the card or in a file that it reads in place.

pub mod embedding;
mod rounding;
mod row_source;
mod tile_file;

use crate::driver::{Context, Kernel, Memory, Shared, Staging};
use crate::images::Modules;
use crate::layout::matrix::{Footprint, Layout, Matrix, Vector, input_runs};
use crate::layout::tower::pitch;
use crate::params::*;
use crate::settings::Settings;
use crate::suite::Suite;
use hunch_core::Result;
use hunch_core::formats::{Format, Precision};
use hunch_core::model::{Layer, Loader, Mixer, Model, Role};
use hunch_core::tensor::Stack;
use hunch_core::tower::Tower;
use rayon::prelude::*;
use row_source::RowSource;
use std::collections::VecDeque;
use tile_file::{TileFile, Watch};

/// What a loaded model's addresses point into.
pub struct Weights {
    tiles: Tiles,
    _other: Memory,
}

enum Tiles {
    Device(Memory),
    Mapped { _file: Shared, watch: Box<Watch> },
}

impl Weights {
    pub fn on_the_card(&self) -> Option<&Memory> {
        match &self.tiles {
            Tiles::Device(memory) => Some(memory),
            Tiles::Mapped { .. } => None,
        }
    }

    /// Fails once the file of mapped tiles has been written to.
    pub fn ensure_unchanged(&self) -> Result<()> {
        match &self.tiles {
            Tiles::Device(_) => Ok(()),
            Tiles::Mapped { watch, .. } => watch.ensure_unchanged(),
        }
    }
}

/// Reading a mapping, like writing new memory, is bound by page faults, which threads take side by side.
pub fn copy_in_parallel(to: &mut [u8], from: &[u8]) {
    const PIECE: usize = 512 << 10;
    let from = from[..to.len()].par_chunks(PIECE);
    to.par_chunks_mut(PIECE).zip(from).for_each(|(to, from)| to.copy_from_slice(from));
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
    modules: &Modules,
    model: &Model,
    Settings { suite, precision, mapped_in, .. }: Settings,
    footprint: &Footprint,
) -> Result<(Weights, Model<Matrix, Vector>)> {
    let context = &modules.context;
    let has_gates = |layer: &&Layer| matches!(layer.mixer, Mixer::Delta(_));
    let file = mapped_in.map(|dir| TileFile::open(dir.join(file_name(model, footprint, suite)), footprint.tile_bytes));
    // On their way to a file, the projections take turns in one buffer.
    let tiles =
        Memory::new(context, if file.is_some() { footprint.largest_tile_bytes() } else { footprint.tile_bytes })?;
    let other = Memory::new(context, footprint.other_bytes)?;
    let layout = |next_tiles| Layout { suite, precision, next_tiles, next_other: other.address, projections: 0 };

    let mut uploader = Uploader {
        gate_norms: model.layers.iter().filter(has_gates).map(|layer| &layer.mixer_norm[..]).collect(),
        file,
        ..Uploader::new(modules, layout(tiles.address), footprint.staging_bytes())?
    };
    model.load(&mut uploader)?;
    context.finish()?;

    let (address, tiles) = match uploader.file {
        None => (tiles.address, Tiles::Device(tiles)),
        Some(file) => {
            let (map, watch) = file.finish()?;
            let shared = Shared::new(context, map)?;
            (shared.address, Tiles::Mapped { _file: shared, watch: Box::new(watch) })
        }
    };
    let loaded = model.load(&mut layout(address))?;
    Ok((Weights { tiles, _other: other }, loaded))
}

/// A tower's tiles always go to the card's own memory.
pub fn upload_tower(modules: &Modules, tower: &Tower, suite: Suite) -> Result<(Weights, Tower<Matrix, Vector>)> {
    let footprint = Footprint::of_tower(tower, suite)?;
    let memory = |bytes| Memory::new(&modules.context, bytes);
    let tiles = memory(footprint.tile_bytes)?;
    let other = memory(footprint.other_bytes)?;
    let precision = Precision::Exact;
    let layout = Layout { suite, precision, next_tiles: tiles.address, next_other: other.address, projections: 0 };
    let loaded = tower.load(&mut Uploader::new(modules, layout, footprint.staging_bytes())?)?;
    Ok((Weights { tiles: Tiles::Device(tiles), _other: other }, loaded))
}

struct Uploader<'a> {
    layout: Layout,
    context: &'a Context,
    tile_portable: Kernel<TileWeightsParams>,
    tile_sm90: Kernel<TileWeightsParams>,
    tile_steps: Kernel<TileWeightsParams>,
    /// The norm before each DeltaNet layer whose gates are still to come.
    gate_norms: VecDeque<&'a [f32]>,
    staging: [Staging; 2],
    /// Rows as they are stored, on their way to the tiling kernel.
    landing: Memory,
    file: Option<TileFile>,
}

impl<'a> Uploader<'a> {
    fn new(modules: &'a Modules, layout: Layout, staging_bytes: usize) -> Result<Self> {
        let context = &modules.context;
        let tiling = modules.load("tile_weights")?;
        Ok(Self {
            layout,
            context,
            tile_portable: tiling.kernel("tile_portable", 0)?,
            tile_sm90: tiling.kernel("tile_sm90", 0)?,
            tile_steps: tiling.kernel("tile_steps", 0)?,
            gate_norms: VecDeque::new(),
            staging: [Staging::new(context, staging_bytes)?, Staging::new(context, staging_bytes)?],
            landing: Memory::new(context, staging_bytes)?,
            file: None,
        })
    }

    fn tile(
        &mut self,
        matrix: &Matrix,
        role: Role,
        part: &RowSource,
        first_feature: usize,
        feature_step: usize,
    ) -> Result<()> {
        let RowSource { value_bytes, scale_bytes, .. } = *part;
        let piece_rows = self.landing.bytes / (value_bytes + scale_bytes);
        let kernel = match matrix.encoding {
            _ if matrix.is_sm90 => &self.tile_sm90,
            None => &self.tile_portable,
            Some(_) => &self.tile_steps,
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
                shuffles_products: (role == Role::ExpertsGateUp && self.layout.suite == Suite::Sm90).into(),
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
        if role == Role::Gates {
            let norm = self.gate_norms.pop_front().expect("layers are loaded in their order");
            return self.matrix(&rounding::to_bf16_times(stack, Some(norm))?, Role::Portable);
        }
        if stack.format() == Format::F32 {
            return self.matrix(&rounding::to_bf16_times(stack, None)?, role);
        }
        if let Some(runs) = input_runs(role).filter(|runs| pitch(stack.inputs() / runs) * runs != stack.inputs()) {
            return self.matrix(&rounding::padded(stack, runs)?, role);
        }
        let matrix = self.layout.matrix(stack, role)?;
        let mut rows_before = 0;
        for (index, part) in RowSource::of(stack, role)?.iter().enumerate() {
            // A gate and its up projection alternate, feature by feature.
            let (second, step) = if role.is_gated() { (index % 2, 2) } else { (0, 1) };
            self.tile(&matrix, role, part, rows_before - second * part.rows + second, step)?;
            rows_before += part.rows;
        }
        if let Some(file) = self.file.as_mut().filter(|_| !role.is_small()) {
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

    fn bias(&mut self, values: &[f32], role: Role) -> Result<Vector> {
        let bias = self.layout.bias(values, role)?;
        self.context.write(bias.0, values)?;
        Ok(bias)
    }
}
