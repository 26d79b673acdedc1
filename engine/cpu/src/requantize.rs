//! Carries out the re-encoding that a model's stacks are marked for, into the heap.

use hunch_core::Result;
use hunch_core::formats::Format;
use hunch_core::model::{Loader, Role};
use hunch_core::requantize::{Encoder, RUN_ROWS, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

/// The loader that re-encodes the projections marked for it, and leaves the rest in the map.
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
        let parts = stack.parts().iter().zip(&encoders);
        Stack::new(parts.map(|(part, encoder)| encoded(part, stack.format(), encoder)).collect())
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }
}

fn encoded(stored: &Tensor, format: Format, encoder: &Encoder) -> Tensor {
    let (code_bytes, scale_bytes) = encoder.row_bytes();
    let mut codes = vec![0; stored.rows * code_bytes];
    let mut scales = vec![0; stored.rows * scale_bytes];
    let runs = encoder.runs(0, &mut codes, &mut scales).into_par_iter();
    runs.for_each(|(row, codes, scales)| encoder.encode(row, codes, scales));
    stored.values.release();
    let values = codes.into();
    let block_scales = scales.into();
    Tensor { format, values, block_scales, scale: encoder.scale, ..stored.clone() }
}
