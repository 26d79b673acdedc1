//! Times GEMMs on their own, and the card's ceilings. No pass may be under way: they overwrite its buffers.

use crate::backend::{Cuda, Pinned};
use crate::driver::Memory;
use crate::gemm::{Call, Output};
use crate::params::*;
use crate::suite::{Encoding, Suite};
use crate::tuning::{Choices, Tuning};
use crate::weights::Matrix;
use hunch_core::Result;
use hunch_core::formats::Format;
use std::time::Instant;

/// Far more than any L2 holds.
const CEILING_BYTES: usize = 1 << 30;

pub struct GemmTime {
    pub features: usize,
    pub inputs: usize,
    /// `None` for plain BF16 rows.
    pub encoding: Option<Encoding>,
    /// How many of the model's projections have this shape.
    pub count: usize,
    pub weight_bytes: usize,
    pub seconds: f64,
}

fn same_shape(a: &Matrix, b: &Matrix) -> bool {
    (a.features, a.inputs, a.encoding, a.format) == (b.features, b.inputs, b.encoding, b.format)
}

impl Cuda {
    /// The least of three runs, so that clocks have risen and a neighbour's burst does not count.
    fn seconds(&self, run: impl Fn() -> Result<()>) -> Result<f64> {
        let mut least = f64::INFINITY;
        for _ in 0..3 {
            self.context.finish()?;
            let started = Instant::now();
            run()?;
            self.context.finish()?;
            least = least.min(started.elapsed().as_secs_f64());
        }
        Ok(least)
    }

    /// The mean over up to `most` layers' matrices of that shape, back to back, so that their weights come from DRAM.
    fn time_shape(&self, shape: &Matrix, rows: usize, most: usize) -> Result<f64> {
        let alike = self.projections.iter().filter(|matrix| same_shape(matrix, shape)).take(most);
        let calls: Vec<_> = alike
            .map(|matrix| {
                let output = match matrix.index % 4 {
                    0 => Output::Projected,
                    2 => Output::Gated(&self.projections[matrix.index + 1]),
                    _ => Output::Added(self.arena.long_lane().residual.address),
                };
                Call::whole(matrix, rows, output)
            })
            .collect();
        Ok(self.seconds(|| calls.iter().try_for_each(|call| self.gemm(call)))? / calls.len() as f64)
    }

    /// The most rows that one GEMM is ever given.
    pub fn most_gemm_rows(&self) -> usize {
        self.arena.panel_rows.min(self.arena.long_lane().rows)
    }

    /// Picks each stepped GEMM's variant from `choices`, after timing and adding those that it lacks.
    pub fn tune(&mut self, choices: &mut Choices) -> Result<()> {
        if matches!(self.suite, Suite::Sm121 | Suite::Sm100) {
            let matrices = self.projections.clone();
            let tuning = Tuning::complete(choices, matrices.iter(), self.most_gemm_rows(), |matrix, rows, variant| {
                self.pinned.variant = Some(variant);
                self.time_shape(matrix, rows, 4)
            });
            self.pinned = Pinned::default();
            self.tuning = tuning?;
        }
        Ok(())
    }

    /// Each shape of projection, on what the last pass left in the buffers.
    pub fn time_gemms(&self, rows: usize) -> Result<Vec<GemmTime>> {
        let alike = |shape: Matrix| self.projections.iter().filter(move |matrix| same_shape(matrix, &shape));
        let shapes = self.projections.iter().filter(|&&shape| alike(shape).all(|matrix| matrix.index >= shape.index));
        let time = |&shape: &Matrix| {
            let seconds = self.time_shape(&shape, rows.min(self.most_gemm_rows()), 16)?;
            let Matrix { features, inputs, encoding, tile_bytes, .. } = shape;
            Ok(GemmTime { features, inputs, encoding, count: alike(shape).count(), weight_bytes: tile_bytes, seconds })
        };
        shapes.map(time).collect()
    }

    /// The sm_12x suite's W4A4 pipeline with its MMAs compiled out, on that many blocks: for the widest matrix, and for
    /// as many features as give every block one tile, and four. It reads the model's tiles as bytes, never the same twice.
    pub fn time_stream(&mut self, rows: usize, blocks: usize) -> Result<Vec<GemmTime>> {
        let w4a4 = self.projections.iter().filter(|matrix| matrix.encoding == Some(Encoding::Nvfp4));
        let Some(&widest) = w4a4.max_by_key(|matrix| matrix.features).filter(|_| self.suite == Suite::Sm121) else {
            return Ok(Vec::new());
        };
        let (start, all_bytes) =
            (self.projections[0].tiles, self.projections.iter().map(|m| m.tile_bytes).sum::<usize>());
        let mut times = Vec::new();
        for features in [widest.features, blocks * 256, blocks * 1024] {
            let tile_bytes = widest.tile_bytes / widest.features * features;
            let stretch =
                |index: usize| Matrix { tiles: start + (index * tile_bytes) as u64, tile_bytes, features, ..widest };
            let matrices: Vec<_> = (0..(all_bytes / tile_bytes).min(32)).map(stretch).collect();
            let mut least = f64::INFINITY;
            for variant in (0..self.variants()).filter(|_| !matrices.is_empty()) {
                self.pinned = Pinned { variant: Some(variant), blocks: Some(blocks), stream_only: true };
                let seconds = self
                    .seconds(|| matrices.iter().try_for_each(|m| self.gemm(&Call::whole(m, rows, Output::Projected))));
                self.pinned = Pinned::default();
                least = least.min(seconds? / matrices.len() as f64);
            }
            let Matrix { inputs, encoding, .. } = widest;
            let time = GemmTime { features, inputs, encoding, count: 0, weight_bytes: tile_bytes, seconds: least };
            times.extend(least.is_finite().then_some(time));
        }
        Ok(times)
    }

    /// Bytes a second that a plain kernel reads from device memory.
    pub fn read_ceiling(&self, multiprocessors: usize) -> Result<f64> {
        // The weights are not all zeros, which some memories deliver faster.
        let spare;
        let memory = match self.weights.on_the_card().filter(|tiles| tiles.bytes >= CEILING_BYTES) {
            Some(tiles) => tiles,
            None => {
                spare = Memory::new(&self.context, CEILING_BYTES.min(40 * self.card.l2_bytes))?;
                &spare
            }
        };
        let count = memory.bytes.min(4 * CEILING_BYTES) / 16;
        let params = CeilingParams { bytes: memory.address, sink: 0, count: count as i32 };
        let read = || {
            self.context.launch(&self.kernels.read_ceiling, [3 * multiprocessors, 1], CEILING_THREADS as usize, params)
        };
        Ok(16.0 * count as f64 / self.seconds(read)?)
    }

    /// Operations a second of the card's MMA for that format: the sm_12x suite's from registers, or else Hopper's.
    pub fn mma_ceiling(&self, format: Format) -> Result<Option<f64>> {
        let index = Encoding::STEPPED.iter().position(|encoding| encoding.format() == format);
        let Some(index) = index.filter(|&index| index < self.kernels.mma_ceilings.len()) else { return Ok(None) };
        let (blocks, threads) = (self.card.multiprocessors, CEILING_THREADS as usize);
        let mmas = |rounds: i32| {
            let params = CeilingParams { bytes: self.arena.scratch.projected.address, sink: 0, count: rounds };
            self.seconds(|| self.context.launch(&self.kernels.mma_ceilings[index], [blocks, 1], threads, params))
        };
        // Long enough that the launch does not count.
        let (mut rounds, mut seconds) = (1, mmas(1)?);
        while seconds < 0.004 && rounds < 1 << 20 {
            rounds *= 4;
            seconds = mmas(rounds)?;
        }
        let columns = if self.suite == Suite::Sm121 { 8 } else { 128 };
        let each = 2 * 16 * columns * Encoding::STEPPED[index].step_inputs();
        Ok(Some((blocks * threads / 32 * CEILING_MMAS as usize * each) as f64 * f64::from(rounds) / seconds))
    }
}
