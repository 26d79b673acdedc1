//! The vision tower's operations.

use crate::dense;
use crate::gemm::Gemm;
use crate::math::{gelu, tanh_gelu};
use crate::rows::Rows;
use crate::simd::Simd;
use hunch_core::joint::{Linear, Norm};
use hunch_core::tensor::{Stack, Tensor};
use hunch_core::tower::{
    Finish, NORM_EPSILON, PATCH_VALUES, PATCHES_PER_ROW, Picture, Projection, TowerBackend, TowerBuffer, TowerForward,
    TowerGeometry,
};
use hunch_core::{Error, Result};
use rayon::ThreadPool;
use std::ops::Range;
use std::sync::Arc;

/// The tower's back end on the CPU. It shares the language model's threads.
pub struct CpuTower {
    geometry: TowerGeometry,
    most_patches: usize,
    simd: Simd,
    pool: Arc<ThreadPool>,
    gemm: Gemm,
}

/// What a pass of the tower holds. Between steps only the residual has memory.
#[derive(Default)]
pub struct TowerWork {
    /// Each picture, and its patches among those of the pass.
    pictures: Vec<(Arc<Picture>, Range<usize>)>,
    residual: Rows,
    normed: Rows,
    projected: Rows,
    mixed: Rows,
}

impl TowerWork {
    fn buffer(&self, buffer: TowerBuffer) -> &Rows {
        match buffer {
            TowerBuffer::Residual => &self.residual,
            TowerBuffer::Normed => &self.normed,
            TowerBuffer::Projected => &self.projected,
            TowerBuffer::Mixed => &self.mixed,
        }
    }

    /// The inverse of [`TowerBackend::inspect`]: replaces a buffer with rows of `width` values.
    pub fn overwrite(&mut self, buffer: TowerBuffer, width: usize, values: Vec<f32>) {
        let target = match buffer {
            TowerBuffer::Residual => &mut self.residual,
            TowerBuffer::Normed => &mut self.normed,
            TowerBuffer::Projected => &mut self.projected,
            TowerBuffer::Mixed => &mut self.mixed,
        };
        *target = Rows { values, width };
    }
}

impl CpuTower {
    pub(crate) fn new(
        geometry: TowerGeometry,
        most_patches: usize,
        simd: Simd,
        gemm: Gemm,
        pool: Arc<ThreadPool>,
    ) -> Self {
        Self { geometry, most_patches, simd, pool, gemm }
    }

    /// The cosines and then the sines by which each patch of a picture turns the pairs of a head.
    fn turns(&self, picture: &Picture) -> Rows {
        let frequencies = self.geometry.rope_frequencies();
        Rows::from_fn(picture.patches(), self.geometry.head_width(), |patch, turn| {
            let places = picture.place(patch).into_iter();
            let angles = places.flat_map(|place| frequencies.iter().map(move |frequency| place as f32 * frequency));
            let (cosines, sines) = turn.split_at_mut(turn.len() / 2);
            for (pair, angle) in angles.enumerate() {
                (sines[pair], cosines[pair]) = angle.sin_cos();
            }
        })
    }
}

impl TowerBackend for CpuTower {
    type Matrix = Stack;
    type Vector = Vec<f32>;
    type Work = TowerWork;

    fn most_patches(&self) -> usize {
        self.most_patches
    }

    fn drive<T: Send>(forward: &mut TowerForward<Self>, steps: impl FnOnce(&mut TowerForward<Self>) -> T + Send) -> T {
        forward.backend.pool.clone().install(|| steps(forward))
    }

    fn begin(&mut self, pictures: &[Arc<Picture>]) -> Result<TowerWork> {
        let mut work = TowerWork::default();
        let mut first = 0;
        for picture in pictures {
            work.pictures.push((picture.clone(), first..first + picture.patches()));
            first += picture.patches();
        }
        work.residual = Rows::zeros(first, self.geometry.width);
        Ok(work)
    }

    fn embed(&mut self, work: &mut TowerWork, linear: &Linear, positions: &Vec<f32>) -> Result<()> {
        let TowerGeometry { width, table_side, .. } = self.geometry;
        for (picture, patches) in &work.pictures {
            let values = Rows::from_fn(patches.len(), PATCH_VALUES, |patch, to| picture.write_patch(patch, to));
            let projected = dense::linear(&mut self.gemm, linear, 0..width, &values.values);
            work.residual.fill(patches.clone(), |patch, row| {
                row.copy_from_slice(projected.row(patch));
                for tap in picture.taps(patch, table_side) {
                    let entry = &positions[tap.entry * width..];
                    row.iter_mut().zip(entry).for_each(|(sum, value)| *sum += tap.weight * value);
                }
            });
        }
        Ok(())
    }

    fn norm(&mut self, work: &mut TowerWork, norm: &Norm) -> Result<()> {
        work.normed = dense::normed(&work.residual, norm, NORM_EPSILON);
        Ok(())
    }

    fn project(&mut self, work: &mut TowerWork, linear: &Linear, projection: Projection) -> Result<()> {
        let input = work.buffer(projection.input().expect("the patches are embedded, not projected"));
        let mut sums = dense::linear(&mut self.gemm, linear, 0..linear.bias.len(), &input.values);
        let rows = 0..sums.count();
        match projection.finish() {
            Finish::Store => work.projected = sums,
            Finish::Add => work.residual.fill(rows, |row, residual| dense::add(residual, sums.row(row))),
            Finish::TanhGelu => {
                sums.fill(rows, |_, row| row.iter_mut().for_each(|value| *value = tanh_gelu(*value)));
                work.mixed = sums;
            }
            Finish::ErfGelu => {
                sums.fill(rows, |_, row| row.iter_mut().for_each(|value| *value = gelu(*value)));
                work.mixed = sums;
            }
        }
        Ok(())
    }

    fn attend(&mut self, work: &mut TowerWork) -> Result<()> {
        let width = self.geometry.width;
        let head_width = self.geometry.head_width();
        work.mixed = Rows::zeros(work.residual.count(), width);
        for (picture, patches) in &work.pictures {
            let turns = self.turns(picture);
            // A head at a time, so that its keys and values stay in cache while every query reads them.
            for first in (0..width).step_by(head_width) {
                let part = |patch: usize, part: usize| {
                    &work.projected.row(patches.start + patch)[part * width + first..][..head_width]
                };
                let queries =
                    Rows::from_fn(patches.len(), head_width, |patch, to| rotate(part(patch, 0), turns.row(patch), to));
                let seen = Rows::from_fn(patches.len(), 2 * head_width, |patch, to| {
                    let (key, value) = to.split_at_mut(head_width);
                    rotate(part(patch, 1), turns.row(patch), key);
                    value.copy_from_slice(part(patch, 2));
                });
                let gathered = dense::attend(self.simd, head_width, &queries, &seen);
                let store = |patch, row: &mut [f32]| row[first..][..head_width].copy_from_slice(gathered.row(patch));
                work.mixed.fill(patches.clone(), store);
            }
        }
        Ok(())
    }

    fn merged_rows(&mut self, work: &mut TowerWork) -> Result<Vec<Tensor>> {
        let of_picture = |(_, patches): &(Arc<Picture>, Range<usize>)| {
            let rows = patches.start / PATCHES_PER_ROW..patches.end / PATCHES_PER_ROW;
            Tensor::of_f32("an image", self.geometry.output, work.projected.range_mut(rows))
        };
        Ok(work.pictures.iter().map(of_picture).collect())
    }

    fn end_step(&mut self, work: &mut TowerWork) -> Result<()> {
        work.normed = Rows::default();
        work.projected = Rows::default();
        work.mixed = Rows::default();
        Ok(())
    }

    fn inspect(&mut self, work: &TowerWork, buffer: TowerBuffer, shape: [usize; 2]) -> Result<Vec<f32>> {
        let rows = work.buffer(buffer);
        let held = [rows.count(), rows.width];
        if held != shape {
            return Err(Error(format!("the tower's {buffer:?} holds {held:?} values, not {shape:?}")));
        }
        Ok(rows.values.clone())
    }
}

/// The rotary embedding (RoPE) of one head.
fn rotate(head: &[f32], turn: &[f32], turned: &mut [f32]) {
    let pairs = head.len() / 2;
    for pair in 0..pairs {
        let cosine = turn[pair];
        let sine = turn[pairs + pair];
        turned[pair] = head[pair] * cosine - head[pairs + pair] * sine;
        turned[pairs + pair] = head[pairs + pair] * cosine + head[pair] * sine;
    }
}
