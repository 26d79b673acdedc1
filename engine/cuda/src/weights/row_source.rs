//! A tensor's rows as the tiling kernels take them: copied from the map, or re-encoded on the way. No driver in here.

use super::copy_in_parallel;
use hunch_core::Result;
use hunch_core::model::Role;
use hunch_core::requantize::{Encoder, RUN_ROWS, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

pub struct RowSource<'a> {
    stored: &'a Tensor,
    encoder: Option<Encoder<'a>>,
    pub rows: usize,
    /// The bytes of one row's values, and of its blocks' scales.
    pub value_bytes: usize,
    pub scale_bytes: usize,
    /// Multiplies every value.
    pub scale: f32,
}

impl<'a> RowSource<'a> {
    /// One for each part.
    pub fn of(stack: &'a Stack, role: Role) -> Result<Vec<Self>> {
        if !stack.is_requantized() {
            return Ok(stack.parts().iter().map(Self::copying).collect());
        }
        let largest = |tensor: &Tensor| {
            let rows = (0..tensor.rows).into_par_iter().with_min_len(RUN_ROWS);
            rows.map(|row| largest_magnitude(tensor, row..row + 1)).reduce(|| 0.0, f32::max)
        };
        let encoding = |(stored, encoder): (&'a Tensor, Encoder<'a>)| Self {
            value_bytes: encoder.row_bytes().0,
            scale_bytes: encoder.row_bytes().1,
            scale: encoder.scale,
            encoder: Some(encoder),
            ..Self::copying(stored)
        };
        Ok(stack.parts().iter().zip(Encoder::for_stack(stack, role, largest)?).map(encoding).collect())
    }

    fn copying(stored: &'a Tensor) -> Self {
        let value_bytes = stored.row_bytes();
        let scale_bytes = stored.row_block_scales(0).len();
        Self { stored, encoder: None, rows: stored.rows, value_bytes, scale_bytes, scale: stored.scale }
    }

    /// Fills both with the same whole rows, from `first_row` on.
    pub fn fill(&self, first_row: usize, values: &mut [u8], scales: &mut [u8]) {
        let Some(encoder) = &self.encoder else {
            rayon::join(
                || copy_in_parallel(values, &self.stored.values[first_row * self.value_bytes..]),
                || copy_in_parallel(scales, &self.stored.block_scales[first_row * self.scale_bytes..]),
            );
            return;
        };
        let runs = encoder.runs(first_row, values, scales).into_par_iter();
        runs.for_each(|(row, values, scales)| encoder.encode(row, values, scales));
    }

    /// Unmaps the pages that were read. That takes a good part of the time of reading them, so nothing waits for it.
    pub fn release(&self) {
        let stored = [self.stored.values.clone(), self.stored.block_scales.clone()];
        rayon::spawn(move || stored.iter().for_each(|bytes| bytes.release()));
    }
}

#[test]
fn pieces_of_any_size_are_the_encoders_own_bytes() {
    use hunch_core::formats::Format;

    let rows = 3 * RUN_ROWS + 5;
    let columns = 32;
    for (format, width, wanted) in [(Format::Fp8, 1, Format::Nvfp4), (Format::Bf16, 2, Format::Fp8)] {
        let values = (0..rows * columns * width).map(|index| (index * index / 7 % 0x7F) as u8).collect::<Vec<_>>();
        let values = values.into();
        let block_scales = Vec::new().into();
        let scale = [0.3, 1.0][width - 1];
        let stored = Tensor { name: "w".into(), rows, columns, format, values, block_scales, scale };
        let mut stack = Stack::new(vec![stored]).unwrap();
        stack.requantize(wanted);

        let encoder =
            &Encoder::for_stack(&stack, Role::Projection, |part| largest_magnitude(part, 0..rows)).unwrap()[0];
        let (code_bytes, scale_bytes) = if wanted == Format::Fp8 { (32, 0) } else { (16, 2) };
        let mut whole = (vec![0; rows * code_bytes], vec![0; rows * scale_bytes]);
        encoder.encode(0, &mut whole.0, &mut whole.1);
        let feed = &RowSource::of(&stack, Role::Projection).unwrap()[0];
        for piece_rows in [1, RUN_ROWS + 3, rows] {
            let mut fed = (vec![0; rows * feed.value_bytes], vec![0; rows * feed.scale_bytes]);
            for first in (0..rows).step_by(piece_rows) {
                let within = |bytes: usize| first * bytes..rows.min(first + piece_rows) * bytes;
                feed.fill(first, &mut fed.0[within(code_bytes)], &mut fed.1[within(scale_bytes)]);
            }
            assert!(fed == whole && feed.scale == encoder.scale, "{wanted:?} in pieces of {piece_rows} rows");
        }
    }
}
