//! Carries out the re-encoding that a model's stacks are marked for, into the heap.

use hunch_core::Result;
use hunch_core::formats::{Format, NVFP4_BLOCK};
use hunch_core::model::{Loader, Role};
use hunch_core::requantize::{Encoder, RUN_ROWS, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

pub struct Requantizer;

impl Loader for Requantizer {
    type Matrix = Stack;
    type Vector = Vec<f32>;

    fn matrix(&mut self, stack: &Stack, role: Role) -> Result<Stack> {
        if !stack.is_requantized() {
            return Ok(stack.clone());
        }
        let largest = |tensor: &Tensor| {
            let rows = (0..tensor.rows).into_par_iter().with_min_len(RUN_ROWS);
            rows.map(|row| largest_magnitude(tensor, row..row + 1)).reduce(|| 0.0, f32::max)
        };
        let encoders = Encoder::for_stack(stack, role, largest)?;
        Stack::new(stack.parts().iter().zip(&encoders).map(|(part, encoder)| encoded(part, encoder)).collect())
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }
}

fn encoded(stored: &Tensor, encoder: &Encoder) -> Tensor {
    let (all, run) = (stored.rows * stored.columns, RUN_ROWS * stored.columns);
    let (mut codes, mut scales) = (vec![0; all / 2], vec![0; all / NVFP4_BLOCK]);
    let runs = codes.par_chunks_mut(run / 2).zip(scales.par_chunks_mut(run / NVFP4_BLOCK)).enumerate();
    runs.for_each(|(index, (codes, scales))| encoder.encode(index * RUN_ROWS, codes, scales));
    stored.values.release();
    let (values, block_scales) = (codes.into(), scales.into());
    Tensor { format: Format::Nvfp4, values, block_scales, scale: encoder.scale, ..stored.clone() }
}
