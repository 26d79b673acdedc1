//! How far a GPU's result may be from the CPU's, and how that is measured.

use super::watched::Operation;
use hunch_core::formats::{E4M3_MAX, NVFP4_BLOCK, Precision};
use hunch_cuda::Encoding;
use rayon::prelude::*;

/// Rounding to BF16 moves a value by at most this part of itself.
const BF16: f32 = 1.0 / 256.0;

pub fn tolerance(operation: Operation, precision: Precision) -> f32 {
    // Hopper's FP8 MMA cuts every term 13 bits below the largest. This is what 128 such cuts can add up to. The GEMM
    // sums longer runs, in which the cuts mostly cancel, and is held to the same. A product has two sums. Blackwell's
    // rounding is unspecified, so it gets the same too.
    let narrow_sum = if precision == Precision::Exact { 0.0 } else { 1.0 / 64.0 };
    match operation {
        Operation::GatherReads => 0.0,
        // FP32 sums in another order.
        Operation::Logits => 1e-4,
        // FP32 arithmetic, rounded once.
        Operation::Embed | Operation::Norm | Operation::StoreKeys => BF16,
        Operation::Project | Operation::ProjectAdd => BF16 + narrow_sum,
        Operation::ProjectGated => BF16 + 2.0 * narrow_sum,
        // Each expert's gated row and its output are rounded, and then the sum.
        Operation::Experts => 3.0 * BF16 + narrow_sum,
        // Their MMAs take queries, keys, probabilities, states and updates that were each rounded.
        Operation::Attend => 4.0 * BF16,
        Operation::Delta => 8.0 * BF16,
        // On a row's way to an option, eight things are rounded: the row, the memory and its norm, a query, a key, a
        // value, a probability, and the weights if they were FP32. The streams that gather them are not.
        Operation::JointLogits => 8.0 * BF16,
    }
}

/// The most that an encoding can move a value, given the largest of its block and of its row.
fn rounding(encoding: Option<Encoding>, size: f32, block: f32, row: f32) -> f32 {
    // A block's scale is itself rounded, and one that is far below the row's loses its last bits.
    let (scale, underflow) = (block / 6.0 * 17.0 / 16.0, row / 16384.0);
    match encoding {
        None | Some(Encoding::Bf16) => 0.0,
        Some(Encoding::E4m3 | Encoding::Sm90E4m3) => (size / 16.0).max(row / E4M3_MAX / 1024.0),
        // E2M1 has steps of 0.5 up to 2, and is off by at most a fifth above that. The inverse scale has 12 bits.
        Some(Encoding::Nvfp4) => (size / 5.0).max(scale / 4.0) + size / 4096.0 + underflow,
        // The first term leaves at most one scale.
        Some(Encoding::Nvfp4Twice) => scale / 6.0 * 17.0 / 16.0 + size / 4096.0 + underflow,
    }
}

/// The largest difference, as a part of the value's own size plus what is usual for its row and column, so that an
/// outlier channel hides nothing. What `got`'s encoding may cost is allowed for first.
///
/// A mixer's head can all but cancel, which magnifies any rounding, so mixers are judged by their worst row's mean.
pub fn worst(operation: Operation, got: &[f32], wanted: &[f32], width: usize, encoding: Option<Encoding>) -> f32 {
    let mut column_means = vec![0.0; width];
    for row in wanted.chunks(width) {
        column_means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value.abs() / (wanted.len() / width) as f32);
    }
    let largest = |sizes: &[f32]| sizes.iter().fold(0.0, |a, &b| b.max(a));
    let row_error = |(got, wanted): (&[f32], &[f32])| {
        let mut sizes: Vec<_> = wanted.iter().map(|value| value.abs()).collect();
        let blocks: Vec<_> = sizes.chunks(NVFP4_BLOCK).map(largest).collect();
        let (row, median) = (largest(&blocks), *sizes.select_nth_unstable_by(width / 2, f32::total_cmp).1);
        let errors = (0..width).map(|k| {
            let beyond = (got[k] - wanted[k]).abs() - rounding(encoding, wanted[k].abs(), blocks[k / NVFP4_BLOCK], row);
            let error = beyond / (wanted[k].abs() + median.max(column_means[k]) + f32::MIN_POSITIVE);
            if error.is_nan() { f32::INFINITY } else { error.max(0.0) }
        });
        match operation {
            Operation::Attend | Operation::Delta => errors.sum::<f32>() / width as f32,
            _ => errors.fold(0.0, f32::max),
        }
    };
    got.par_chunks(width).zip(wanted.par_chunks(width)).map(row_error).reduce(|| 0.0, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(got: &[f32], wanted: &[f32], encoding: Option<Encoding>) -> f32 {
        worst(Operation::Norm, got, wanted, wanted.len(), encoding)
    }

    #[test]
    fn one_wrong_value_shows_beside_an_outlier() {
        let wanted = [1000.0, 1.0, -1.0, 1.0];
        assert_eq!(error(&[1000.0, 1.0, 0.0, 1.0], &wanted, None), 0.5);
        assert_eq!(error(&[1000.0, 1.0625, -1.0, 1.0], &wanted, Some(Encoding::E4m3)), 0.0);
        assert_eq!(error(&[1000.0, f32::NAN, -1.0, 1.0], &wanted, Some(Encoding::E4m3)), f32::INFINITY);
    }

    #[test]
    fn an_encoding_is_allowed_its_own_rounding_and_not_a_coarser_one() {
        let wanted: Vec<_> =
            (0..4096).map(|k| (k as f32).sin() * if k == 77 { 1000.0 } else { 1.0 + (k / 16) as f32 / 99.0 }).collect();
        let rounded = |precision: Precision| {
            let mut row = wanted.clone();
            precision.round_row(hunch_core::formats::Format::Nvfp4, &mut row);
            row
        };
        assert_eq!(error(&rounded(Precision::W4a4), &wanted, Some(Encoding::Nvfp4)), 0.0);
        assert_eq!(error(&rounded(Precision::W4a8TwoTerms), &wanted, Some(Encoding::Nvfp4Twice)), 0.0);
        assert!(error(&rounded(Precision::W4a4), &wanted, Some(Encoding::Nvfp4Twice)) > 0.05);
    }
}
