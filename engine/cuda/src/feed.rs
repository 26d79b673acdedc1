//! A tensor's rows as the tiling kernels take them: copied from the map, or re-encoded on the way. No driver in here.

use hunch_core::Result;
use hunch_core::formats::NVFP4_BLOCK;
use hunch_core::model::Role;
use hunch_core::requantize::{Encoder, RUN_ROWS, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

pub struct Feed<'a> {
    stored: &'a Tensor,
    encoder: Option<Encoder<'a>>,
    pub rows: usize,
    /// Of one row.
    pub value_bytes: usize,
    pub scale_bytes: usize,
    /// Multiplies every value.
    pub scale: f32,
}

impl<'a> Feed<'a> {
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
            value_bytes: stored.columns / 2,
            scale_bytes: stored.columns / NVFP4_BLOCK,
            scale: encoder.scale,
            encoder: Some(encoder),
            ..Self::copying(stored)
        };
        Ok(stack.parts().iter().zip(Encoder::for_stack(stack, role, largest)?).map(encoding).collect())
    }

    fn copying(stored: &'a Tensor) -> Self {
        let (value_bytes, scale_bytes) = (stored.row_bytes(), stored.row_block_scales(0).len());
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
        let scales = scales.par_chunks_mut(RUN_ROWS * self.scale_bytes);
        let runs = values.par_chunks_mut(RUN_ROWS * self.value_bytes).zip(scales).enumerate();
        runs.for_each(|(run, (values, scales))| encoder.encode(first_row + run * RUN_ROWS, values, scales));
    }

    /// Unmaps the pages that were read. That takes a good part of the time of reading them, so nothing waits for it.
    pub fn release(&self) {
        let stored = [self.stored.values.clone(), self.stored.block_scales.clone()];
        rayon::spawn(move || stored.iter().for_each(|bytes| bytes.release()));
    }
}

/// Reading a mapping is bound by page faults, which threads take side by side.
fn copy_in_parallel(to: &mut [u8], from: &[u8]) {
    const PIECE: usize = 512 << 10;
    let from = from[..to.len()].par_chunks(PIECE);
    to.par_chunks_mut(PIECE).zip(from).for_each(|(to, from)| to.copy_from_slice(from));
}

#[test]
fn pieces_of_any_size_are_the_encoders_own_bytes() {
    use hunch_core::formats::Format;

    let (rows, columns) = (3 * RUN_ROWS + 5, 32);
    let values = (0..rows * columns).map(|index| (index * index / 7 % 0x7F) as u8).collect::<Vec<_>>().into();
    let block_scales = Vec::new().into();
    let stored = Tensor { name: "w".into(), rows, columns, format: Format::Fp8, values, block_scales, scale: 0.3 };
    let mut stack = Stack::new(vec![stored]).unwrap();
    stack.requantize();

    let encoder = &Encoder::for_stack(&stack, Role::Projection, |part| largest_magnitude(part, 0..rows)).unwrap()[0];
    let mut whole = (vec![0; rows * 16], vec![0; rows * 2]);
    encoder.encode(0, &mut whole.0, &mut whole.1);
    let feed = &Feed::of(&stack, Role::Projection).unwrap()[0];
    for piece_rows in [1, RUN_ROWS + 3, rows] {
        let mut fed = (vec![0; rows * feed.value_bytes], vec![0; rows * feed.scale_bytes]);
        let pieces = fed.0.chunks_mut(piece_rows * 16).zip(fed.1.chunks_mut(piece_rows * 2));
        pieces.enumerate().for_each(|(piece, (values, scales))| feed.fill(piece * piece_rows, values, scales));
        assert!(fed == whole && feed.scale == encoder.scale, "pieces of {piece_rows} rows");
    }
}
