//! The matrices that the card holds otherwise than the checkpoint does: rounded to BF16, or padded.

use crate::layout::tower::pitch;
use hunch_core::Result;
use hunch_core::formats::{Format, to_bf16};
use hunch_core::tensor::{Stack, Tensor};
use rayon::prelude::*;

/// Rounds a matrix to BF16, after multiplying each column by its factor if there are any.
pub fn to_bf16_times(stack: &Stack, factors: Option<&[f32]>) -> Result<Stack> {
    let round = |part: &Tensor| {
        let mut values = vec![[0; 2]; part.rows * part.columns];
        values.par_chunks_mut(part.columns).enumerate().for_each(|(index, to)| {
            let mut row = vec![0.0; part.columns];
            part.decode_row(index, &mut row);
            row.iter_mut().zip(factors.unwrap_or_default()).for_each(|(value, factor)| *value *= factor);
            to.iter_mut().zip(row).for_each(|(to, value)| *to = to_bf16(value).to_le_bytes());
        });
        part.values.release();
        let values = values.into_flattened().into();
        Tensor { format: Format::Bf16, values, block_scales: Vec::new().into(), scale: 1.0, ..part.clone() }
    };
    Stack::new(stack.parts().iter().map(round).collect())
}

/// Cuts each row of a BF16 matrix into `runs` equal runs, and pads each to its pitch with zeros.
pub fn padded(stack: &Stack, runs: usize) -> Result<Stack> {
    let run_values = stack.inputs() / runs;
    let pad = |part: &Tensor| {
        let mut bytes = vec![0; part.rows * runs * pitch(run_values) * 2];
        let padded_runs = bytes.par_chunks_mut(pitch(run_values) * 2);
        padded_runs
            .zip(part.values.par_chunks(run_values * 2))
            .for_each(|(to, run)| to[..run.len()].copy_from_slice(run));
        part.values.release();
        Tensor::unquantized(&part.name, Format::Bf16, runs * pitch(run_values), bytes)
    };
    Stack::new(stack.parts().iter().map(pad).collect())
}

#[test]
fn each_column_takes_its_factor_and_the_tensors_scale() {
    let one = 0x38;
    let two = 0x40;
    let values = vec![one, two, two, one].into();
    let stored = Tensor {
        name: "a".into(),
        rows: 2,
        columns: 2,
        format: Format::Fp8,
        values,
        block_scales: Vec::new().into(),
        scale: 0.5,
    };
    let rounded = to_bf16_times(&Stack::new(vec![stored]).unwrap(), Some(&[3.0, -5.0])).unwrap();
    let mut row = [0.0; 2];
    rounded.parts()[0].decode_row(1, &mut row);
    assert_eq!((rounded.format(), row), (Format::Bf16, [3.0, -2.5]));
}
