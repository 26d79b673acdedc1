//! Times GEMMs on their own. No pass may be under way: they overwrite its buffers.

use crate::backend::Cuda;
use crate::layout::matrix::{Matrix, Projection};
use crate::layout::tuning::{Choices, Tuning};
use crate::ops::gemm::{Call, Output};
use crate::ops::workspace::Pinned;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use std::time::Instant;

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
    pub(super) fn seconds(&self, run: impl Fn() -> Result<()>) -> Result<f64> {
        let mut least = f64::INFINITY;
        for _ in 0..3 {
            self.on.context.finish()?;
            let started = Instant::now();
            run()?;
            self.on.context.finish()?;
            least = least.min(started.elapsed().as_secs_f64());
        }
        Ok(least)
    }

    /// The mean over up to `most` layers' matrices of that shape, back to back, so that their weights come from DRAM.
    fn time_shape(&self, shape: &Matrix, rows: usize, most: usize) -> Result<f64> {
        let alike = self.projections.iter().filter(|matrix| same_shape(matrix, shape)).take(most);
        let calls: Vec<_> = alike
            .map(|matrix| {
                let output = match matrix.projection() {
                    Projection::MixerInput => Output::PROJECTED,
                    Projection::GateUp => Output::Gated(&self.projections[matrix.index + 1]),
                    _ => Output::Added(self.on.arena.long_pass().residual.address),
                };
                Call::whole(matrix, rows, output)
            })
            .collect();
        Ok(self.seconds(|| calls.iter().try_for_each(|call| self.gemms.project(&self.on, call).map(drop)))?
            / calls.len() as f64)
    }

    /// The most rows that one GEMM is ever given.
    pub fn most_gemm_rows(&self) -> usize {
        self.on.arena.panel_rows.min(self.on.arena.long_pass().rows)
    }

    /// Picks each stepped GEMM's variant from `choices`, after timing and adding those that it lacks. A twin's times
    /// say nothing of the card that it stands in for, so it keeps the estimate's choices.
    pub fn tune(&mut self, choices: &mut Choices) -> Result<()> {
        if self.on.suite.is_blackwell() && !self.modules.card.twins(self.on.suite) {
            let matrices = self.projections.clone();
            let tuning = Tuning::complete(choices, matrices.iter(), self.most_gemm_rows(), |matrix, rows, variant| {
                self.on.pinned.variant = variant;
                self.time_shape(matrix, rows, 4)
            });
            self.on.pinned = Pinned::default();
            self.gemms.stepped.tuning = tuning?;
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
        let Some(&widest) = w4a4.max_by_key(|matrix| matrix.features).filter(|_| self.on.suite == Suite::Sm121) else {
            return Ok(Vec::new());
        };
        let start = self.projections[0].tiles;
        let all_bytes = self.projections.iter().map(|m| m.tile_bytes).sum::<usize>();
        let mut times = Vec::new();
        for features in [widest.features, blocks * 256, blocks * 1024] {
            let tile_bytes = widest.tile_bytes / widest.features * features;
            let stretch =
                |index: usize| Matrix { tiles: start + (index * tile_bytes) as u64, tile_bytes, features, ..widest };
            let matrices: Vec<_> = (0..(all_bytes / tile_bytes).min(32)).map(stretch).collect();
            let mut least = f64::INFINITY;
            for variant in (0..self.variants()).filter(|_| !matrices.is_empty()) {
                self.on.pinned = Pinned { variant: Some(variant), blocks: Some(blocks), stream_only: true };
                let seconds = self.seconds(|| {
                    matrices.iter().try_for_each(|m| {
                        self.gemms.project(&self.on, &Call::whole(m, rows, Output::PROJECTED)).map(drop)
                    })
                });
                self.on.pinned = Pinned::default();
                least = least.min(seconds? / matrices.len() as f64);
            }
            let Matrix { inputs, encoding, .. } = widest;
            let time = GemmTime { features, inputs, encoding, count: 0, weight_bytes: tile_bytes, seconds: least };
            times.extend(least.is_finite().then_some(time));
        }
        Ok(times)
    }
}
