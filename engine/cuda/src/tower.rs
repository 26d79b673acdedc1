//! Hands each of the vision tower's operations to the kernels that do it. It shares the language model's stream.

use crate::backend::Cuda;
use crate::card::Card;
use crate::driver::{Address, Context, Event, Kernel, Memory, Pacer, Staging};
use crate::layout::matrix::{Footprint, Matrix, Vector};
use crate::layout::tower::{TowerSizes, TowerTables, pitch};
use crate::ops::gemm::{PortableGemm, Sm90Gemm};
use crate::ops::tower_attention::TowerAttention;
use crate::ops::workspace::{ITEM_THREADS, Queue, item_blocks};
use crate::params::*;
use crate::suite::Suite;
use crate::support;
use crate::weights::{self, Weights, copy_in_parallel};
use hunch_core::formats::{Format, from_bf16};
use hunch_core::joint::{Linear, Norm};
use hunch_core::tensor::Tensor;
use hunch_core::tower::*;
use hunch_core::{Error, Result};
use std::sync::Arc;

/// What takes a centred pixel to the range from -1 to 1.
const HALF_PIXEL_RANGE: f32 = 127.5;

/// What a tower takes on a card, with passes of up to `most_patches`. The error is for one that cannot run there.
pub fn tower_bytes(tower: &Tower, suite: Suite, most_patches: usize) -> Result<u64> {
    support::check_tower(&tower.geometry)?;
    Ok(TowerSizes::new(&tower.geometry, most_patches).total_bytes(&Footprint::of_tower(tower, suite)?))
}

/// A tower's weights, buffers and kernels on one card.
pub struct CudaTower {
    context: Arc<Context>,
    card: Card,
    geometry: TowerGeometry,
    most_patches: usize,
    slots: usize,
    _weights: Weights,
    frequencies: Memory,
    /// Each is taken for as long as a pass holds a clone of it.
    passes: [Arc<PassBuffers>; 2],
    normed: Memory,
    projected: Memory,
    mixed: Memory,
    slabs: Memory,
    /// The merger's rows, on their way to the host.
    merged: Staging,
    pacer: Pacer,
    /// Before a pass's first kernel, and after its last.
    span: [Event; 2],

    portable_gemm: PortableGemm,
    sm90_gemm: Sm90Gemm,
    attention: TowerAttention,
    patches: Kernel<TowerPatchParams>,
    layer_norm: Kernel<TowerRowParams>,
    gelu: Kernel<TowerRowParams>,
}

struct PassBuffers {
    residual: Memory,
    /// The table of images, and then that of tiles.
    tables: Memory,
}

/// A pass of the tower under way.
pub struct TowerWork {
    pictures: Vec<Arc<Picture>>,
    tables: TowerTables,
    buffers: Arc<PassBuffers>,
}

impl Cuda {
    /// Loads a tower beside this model. It takes [`tower_bytes`] of the budget.
    pub fn load_tower(&self, tower: &Tower, most_patches: usize) -> Result<TowerForward<CudaTower>> {
        let geometry = tower.geometry;
        support::check_tower(&geometry)?;
        let modules = &self.modules;
        let context = &modules.context;
        let (weights, loaded) = weights::upload_tower(modules, tower, self.on.suite)?;

        let sizes = TowerSizes::new(&geometry, most_patches);
        let memory = |bytes| Memory::new(context, bytes);
        let pass = || Ok(Arc::new(PassBuffers { residual: memory(sizes.residual)?, tables: memory(sizes.tables)? }));
        let rope_frequencies = geometry.rope_frequencies();
        let frequencies = memory(size_of_val(&rope_frequencies[..]))?;
        context.write(frequencies.address, &rope_frequencies)?;
        let rows = modules.load("tower_rows")?;
        let backend = CudaTower {
            context: context.clone(),
            card: self.on.card.clone(),
            geometry,
            most_patches,
            slots: sizes.slots,
            _weights: weights,
            frequencies,
            passes: [pass()?, pass()?],
            normed: memory(sizes.normed)?,
            projected: memory(sizes.projected)?,
            mixed: memory(sizes.mixed)?,
            slabs: memory(sizes.slabs)?,
            merged: Staging::new(context, most_patches / PATCHES_PER_ROW * geometry.output * 2)?,
            pacer: Pacer::new(context)?,
            span: [Event::timed(context)?, Event::timed(context)?],
            portable_gemm: PortableGemm::load(modules)?,
            sm90_gemm: Sm90Gemm::load(modules, &[loaded.patches.weight])?,
            attention: TowerAttention::load(modules, self.on.suite, &geometry)?,
            patches: rows.kernel("tower_patches", 0)?,
            layer_norm: rows.kernel("tower_layer_norm", TOWER_NORM_SHARED_BYTES)?,
            gelu: rows.kernel("tower_gelu", 0)?,
        };
        Ok(TowerForward { backend, tower: loaded })
    }
}

impl CudaTower {
    fn queue(&self) -> Queue<'_> {
        Queue { context: &self.context, card: &self.card, variant: None }
    }

    fn address(&self, work: &TowerWork, buffer: TowerBuffer) -> Address {
        match buffer {
            TowerBuffer::Residual => work.buffers.residual.address,
            TowerBuffer::Normed => self.normed.address,
            TowerBuffer::Projected => self.projected.address,
            TowerBuffer::Mixed => self.mixed.address,
        }
    }

    fn launch_on_rows(&self, kernel: &Kernel<TowerRowParams>, params: TowerRowParams) -> Result<()> {
        self.context.launch(kernel, [item_blocks(params.rows as usize), 1], ITEM_THREADS, params)
    }
}

impl TowerBackend for CudaTower {
    type Matrix = Matrix;
    type Vector = Vector;
    type Work = TowerWork;

    fn most_patches(&self) -> usize {
        self.most_patches
    }

    fn is_sound(&self) -> bool {
        self.context.finish().is_ok()
    }

    fn kernel_seconds(&self) -> Option<f64> {
        self.span[1].seconds_since(&self.span[0]).ok()
    }

    fn begin(&mut self, pictures: &[Arc<Picture>]) -> Result<TowerWork> {
        let tables = self.attention.tables(self.queue(), pictures);
        if tables.slots > self.slots {
            return Err(Error(format!("the card has no room for {} such small pictures in one pass", pictures.len())));
        }
        let free = self.passes.iter().find(|buffers| Arc::strong_count(buffers) == 1).cloned();
        let buffers = free.ok_or_else(|| Error("the card has no room for a third pass of the tower".into()))?;
        let bytes: [&[u8]; 2] = [bytemuck::cast_slice(&tables.images), bytemuck::cast_slice(&tables.tiles)];
        self.context.write(buffers.tables.address, &bytes.concat())?;
        Ok(TowerWork { pictures: pictures.to_vec(), tables, buffers })
    }

    /// The pixels come by way of `projected`, and the patches by way of `mixed`.
    fn embed(&mut self, work: &mut TowerWork, linear: &Linear<Matrix, Vector>, positions: &Vector) -> Result<()> {
        let mut sent_bytes = 0;
        for picture in &work.pictures {
            self.context.write(self.projected.at(sent_bytes), &picture.rgb)?;
            sent_bytes += picture.rgb.len();
        }
        let params = TowerPatchParams {
            images: work.buffers.tables.address,
            pixels: self.projected.address,
            position_table: positions.0,
            patches: self.mixed.address,
            residual: work.buffers.residual.address,
            image_count: work.pictures.len() as i32,
            side: self.geometry.table_side as i32,
            width: self.geometry.width as i32,
            pitch: pitch(self.geometry.width) as i32,
        };
        self.span[0].record()?;
        self.context.launch(&self.patches, [work.tables.patches, 1], PATCH_SIDE * PATCH_SIDE, params)?;
        self.project(work, linear, Projection::Patches)
    }

    fn norm(&mut self, work: &mut TowerWork, norm: &Norm<Vector>) -> Result<()> {
        let params = TowerRowParams {
            in_: work.buffers.residual.address,
            weight: norm.weight.0,
            bias: norm.bias.0,
            out: self.normed.address,
            rows: work.tables.patches as i32,
            width: self.geometry.width as i32,
            pitch: pitch(self.geometry.width) as i32,
            epsilon: NORM_EPSILON,
        };
        self.launch_on_rows(&self.layer_norm, params)
    }

    fn project(&mut self, work: &mut TowerWork, linear: &Linear<Matrix, Vector>, projection: Projection) -> Result<()> {
        let matrix = &linear.weight;
        let finish = projection.finish();
        let features = matrix.features as i32;
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            activations: self.address(work, projection.input().unwrap_or(TowerBuffer::Mixed)),
            out: self.address(work, finish.output()),
            rows: projection.rows(work.tables.patches) as i32,
            inputs: matrix.inputs as i32,
            feature_tiles: features / TILE_FEATURES,
            out_stride: features,
            epilogue: if finish == Finish::Add { EPILOGUE_ADD } else { EPILOGUE_STORE },
            activation: Activation {
                bias: linear.bias.0,
                gain: if projection == Projection::Patches { 1.0 / HALF_PIXEL_RANGE } else { 1.0 },
                gelu: (finish == Finish::TanhGelu).into(),
            },
            ..GemmParams::default()
        };
        if matrix.is_sm90 {
            self.sm90_gemm.project(self.queue(), matrix, params, &self.slabs)?;
        } else {
            self.portable_gemm.project(self.queue(), matrix, params)?;
        }
        if finish != Finish::ErfGelu {
            return Ok(());
        }
        let results = TowerRowParams {
            out: params.out,
            rows: params.rows,
            width: features,
            pitch: features,
            ..Default::default()
        };
        self.launch_on_rows(&self.gelu, results)
    }

    fn attend(&mut self, work: &mut TowerWork) -> Result<()> {
        let params = TowerAttentionParams {
            images: work.buffers.tables.address,
            tiles: work.buffers.tables.at(size_of_val(&work.tables.images[..])),
            projected: self.projected.address,
            frequencies: self.frequencies.address,
            slabs: self.slabs.address,
            mixed: self.mixed.address,
            image_count: work.pictures.len() as i32,
            heads: self.geometry.heads as i32,
            slots: work.tables.slots as i32,
            stride: pitch(3 * self.geometry.width) as i32,
            pitch: pitch(self.geometry.width) as i32,
            score_scale: (self.geometry.head_width() as f32).sqrt().recip(),
        };
        self.attention.attend(self.queue(), &work.tables, params)
    }

    fn merged_rows(&mut self, work: &mut TowerWork) -> Result<Vec<Tensor>> {
        self.span[1].record()?;
        let output = self.geometry.output;
        let mut images = Vec::new();
        for (picture, image) in work.pictures.iter().zip(&work.tables.images) {
            let bytes = |patches: usize| patches / PATCHES_PER_ROW * output * 2;
            let from = self.projected.at(bytes(image.first_row as usize));
            let mut rows = vec![0; bytes(picture.patches())];
            copy_in_parallel(&mut rows, self.merged.receive(from, bytes(picture.patches()))?);
            images.push(Tensor::unquantized("an image", Format::Bf16, output, rows));
        }
        Ok(images)
    }

    fn end_step(&mut self, _: &mut TowerWork) -> Result<()> {
        self.pacer.end_step()
    }

    fn inspect(&mut self, work: &TowerWork, buffer: TowerBuffer, [rows, width]: [usize; 2]) -> Result<Vec<f32>> {
        let bits: Vec<u16> = self.context.read(self.address(work, buffer), rows * pitch(width))?;
        Ok(bits.chunks(pitch(width)).flat_map(|row| &row[..width]).map(|&bits| from_bf16(bits)).collect())
    }
}
