//! How far a GPU's result may be from the CPU's, and how that is measured.

use hunch_core::formats::{E4M3_MAX, NVFP4_BLOCK, Precision};
use hunch_core::int8_keys;
use hunch_core::model::{DELTA_HEAD, Geometry};
use hunch_core::tower::{self, Projection};
use hunch_core::watched::Operation;
use hunch_cuda::Encoding;
use rayon::prelude::*;

/// Rounding to BF16 moves a value by at most this part of itself.
const BF16: f32 = 1.0 / 256.0;
/// In a row whose query is at right angles to the keys, a whole DeltaNet head cancels, and its norm then magnifies the
/// rounding tenfold. So a head is judged over this many rows, which is half of an MMA's.
const DELTA_RUN_ROWS: usize = 8;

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
        Operation::Route => tolerance(Operation::ProjectGated, precision.of_experts()),
        // The outputs of the routed experts and of the shared one are rounded, and then their sum.
        Operation::Experts => 3.0 * BF16 + narrow_sum,
        // Their MMAs take queries, keys, probabilities, states and updates that were each rounded.
        Operation::Attend => 4.0 * BF16,
        Operation::Delta => 8.0 * BF16,
        // On a row's way to an option, eight things are rounded: the row, the memory and its norm, a query, a key, a
        // value, a probability, and the weights if they were FP32. The streams that gather them are not.
        Operation::JointLogits => 8.0 * BF16,
    }
}

/// The same for the vision tower, which is BF16 in every precision.
pub fn tower_tolerance(operation: tower::Operation) -> f32 {
    match operation {
        // The sum is rounded, and before it the position, which can be twice as large where the pixels cancel it.
        tower::Operation::Project(Projection::Patches) => 3.0 * BF16,
        // The sum is rounded before its GELU and after.
        tower::Operation::Project(Projection::MergerUp) => 2.0 * BF16,
        tower::Operation::Project(_) | tower::Operation::Norm => BF16,
        tower::Operation::Attend => tolerance(Operation::Attend, Precision::Exact),
    }
}

/// The most that an encoding can move a value, given the largest of its block and of its row.
fn rounding(encoding: Option<Encoding>, size: f32, block: f32, row: f32) -> f32 {
    // A block's scale is itself rounded, and one that is far below the row's loses its last bits.
    let scale = block / 6.0 * 17.0 / 16.0;
    let underflow = row / 16384.0;
    match encoding {
        None | Some(Encoding::Bf16) => 0.0,
        Some(Encoding::E4m3 | Encoding::Sm90E4m3) => (size / 16.0).max(row / E4M3_MAX / 1024.0),
        // E2M1 has steps of 0.5 up to 2, and is off by at most a fifth above that. The inverse scale has 12 bits.
        Some(Encoding::Nvfp4) => (size / 5.0).max(scale / 4.0) + size / 4096.0 + underflow,
        // The first term leaves at most one scale.
        Some(Encoding::Nvfp4Twice) => scale / 6.0 * 17.0 / 16.0 + size / 4096.0 + underflow,
    }
}

/// Moves keys toward what a GPU has made of them, as far as rounding to INT8 can have.
pub fn allow_for_int8(got: &[f32], wanted: &mut [f32]) {
    for (&(mut got), wanted) in got.as_chunks().0.iter().zip(wanted.as_chunks_mut().0) {
        int8_keys::rotate(&mut got);
        int8_keys::rotate(wanted);
        let half_step = int8_keys::step(wanted) / 2.0;
        for (wanted, got) in wanted.iter_mut().zip(got) {
            *wanted += (got - *wanted).max(-half_step).min(half_step);
        }
        int8_keys::rotate(wanted);
    }
}

/// The largest difference, as a part of the value's own size plus what is usual for its row and column, so that an
/// outlier channel hides nothing. What `got`'s encoding may cost is allowed for first.
///
/// A mixer's value can all but cancel, which magnifies any rounding, so a mixer is judged by the mean of each head.
pub fn worst(
    operation: Operation,
    geometry: &Geometry,
    [got, wanted]: [&[f32]; 2],
    width: usize,
    encoding: Option<Encoding>,
) -> f32 {
    let errors = value_errors(got, wanted, width, encoding);
    match operation {
        Operation::Attend => largest(errors.chunks(geometry.head_width).map(mean)),
        Operation::Delta => largest(errors.chunks(width).map(mean)).max(worst_delta_head(&errors, width)),
        _ => largest(errors),
    }
}

/// The largest mean error of `run` consecutive values, each measured as [`worst`] does.
pub fn worst_mean([got, wanted]: [&[f32]; 2], width: usize, run: usize) -> f32 {
    largest(value_errors(got, wanted, width, None).chunks(run).map(mean))
}

/// The largest mean error of one head in [`DELTA_RUN_ROWS`] consecutive rows.
fn worst_delta_head(errors: &[f32], width: usize) -> f32 {
    let heads = width / DELTA_HEAD;
    let head_means: Vec<_> = errors.chunks(DELTA_HEAD).map(mean).collect();
    largest((0..heads).map(|head| {
        let by_row: Vec<_> = head_means[head..].iter().step_by(heads).copied().collect();
        largest(by_row.windows(DELTA_RUN_ROWS.min(by_row.len())).map(mean))
    }))
}

fn value_errors(got: &[f32], wanted: &[f32], width: usize, encoding: Option<Encoding>) -> Vec<f32> {
    let mut column_means = vec![0.0; width];
    for row in wanted.chunks(width) {
        column_means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value.abs() / (wanted.len() / width) as f32);
    }
    let mut errors = vec![0.0; wanted.len()];
    let rows = got.par_chunks(width).zip(wanted.par_chunks(width));
    errors.par_chunks_mut(width).zip(rows).for_each(|(errors, (got, wanted))| {
        let mut sizes: Vec<_> = wanted.iter().map(|value| value.abs()).collect();
        let blocks: Vec<_> = sizes.chunks(NVFP4_BLOCK).map(|block| largest(block.iter().copied())).collect();
        let row = largest(blocks.iter().copied());
        let median = *sizes.select_nth_unstable_by(width / 2, f32::total_cmp).1;
        for k in 0..width {
            let beyond = (got[k] - wanted[k]).abs() - rounding(encoding, wanted[k].abs(), blocks[k / NVFP4_BLOCK], row);
            let error = beyond / (wanted[k].abs() + median.max(column_means[k]) + f32::MIN_POSITIVE);
            errors[k] = if error.is_nan() { f32::INFINITY } else { error.max(0.0) };
        }
    });
    errors
}

fn largest(values: impl IntoIterator<Item = f32>) -> f32 {
    values.into_iter().fold(0.0, f32::max)
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

#[cfg(test)]
mod tests {
    use super::super::{Shapes, cases, lockstep, script::Script};
    use super::*;
    use hunch_checkpoint::random::{QWEN_27B, outline};
    use hunch_core::backend::Backend;
    use hunch_core::formats::Format;
    use hunch_core::watched::Outcome;
    use hunch_cpu::{Cpu, Work};

    fn error(got: &[f32], wanted: &[f32], encoding: Option<Encoding>) -> f32 {
        worst(Operation::Norm, &QWEN_27B, [got, wanted], wanted.len(), encoding)
    }

    /// What attention and DeltaNet give in the start-up check of the 27B, with the width of a row.
    fn mixers_results() -> Vec<(Operation, Vec<f32>, usize)> {
        let case = Shapes::of(&outline("d3-ultra-nvfp4").unwrap().0).layers[0].narrow_case();
        let mut cpu = hunch_cpu::load(&case.model().unwrap(), Precision::Exact, None).unwrap();
        // Two even panels, so that each has rows enough to kill a head in.
        cpu.backend.set_panel_rows(320);
        let mut results = Vec::new();
        let script = Script::Pass(cases::pass(case.requests));
        let keep = |cpu: &mut Cpu, work: &mut Work, Outcome { operation, panel, buffer, columns }: Outcome| {
            if matches!(operation, Operation::Attend | Operation::Delta) {
                results.push((operation, cpu.inspect(work, panel, buffer, columns.end)?.unwrap(), columns.end));
            }
            Ok(())
        };
        lockstep::watch(&mut cpu, &script, keep).unwrap();
        results
    }

    #[test]
    fn one_dead_head_of_the_27b_fails_in_every_encoding() {
        let results = mixers_results();
        assert!([Operation::Attend, Operation::Delta].iter().all(|kind| results.iter().any(|found| found.0 == *kind)));
        for (operation, wanted, width) in results {
            let wanted = &wanted[wanted.len() - (DELTA_RUN_ROWS + 2) * width..];
            let (head_width, dead_rows) = match operation {
                Operation::Attend => (QWEN_27B.head_width, 1),
                _ => (DELTA_HEAD, DELTA_RUN_ROWS / 2),
            };
            for (precision, encoding) in [
                (Precision::Exact, None),
                (Precision::W4a8, Some(Encoding::E4m3)),
                (Precision::W4a8TwoTerms, Some(Encoding::Nvfp4Twice)),
                (Precision::W4a4, Some(Encoding::Nvfp4)),
            ] {
                let mut sound = wanted.to_vec();
                sound.chunks_mut(width).for_each(|row| precision.round_row(Format::Nvfp4, row));
                let error = |got: &[f32]| worst(operation, &QWEN_27B, [got, wanted], width, encoding);
                assert_eq!(error(&sound), 0.0, "{operation:?} in {encoding:?}");
                for head in 0..width / head_width {
                    let mut got = sound.clone();
                    for row in got.chunks_mut(width).skip(head % 5).take(dead_rows) {
                        row[head * head_width..][..head_width].fill(0.0);
                    }
                    let error = error(&got);
                    assert!(error > tolerance(operation, precision), "{operation:?} {head} in {encoding:?}: {error}");
                }
            }
        }
    }

    #[test]
    fn an_int8_key_is_allowed_its_rounding_and_not_a_scale_that_is_a_little_off() {
        let exact: [f32; int8_keys::HEAD] = std::array::from_fn(|at| (at as f32 * at as f32).sin());
        let mut rounded = exact;
        int8_keys::round(&mut rounded);
        let allowed_error = |got: &[f32]| {
            let mut wanted = exact;
            allow_for_int8(got, &mut wanted);
            error(got, &wanted, None)
        };
        let limit = tolerance(Operation::StoreKeys, Precision::W4a8);
        assert!(error(&rounded, &exact, None) > limit && allowed_error(&rounded) < 1e-6);
        assert!(allowed_error(&rounded.map(|value| value * 128.0 / 127.0)) > limit);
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
            precision.round_row(Format::Nvfp4, &mut row);
            row
        };
        assert_eq!(error(&rounded(Precision::W4a4), &wanted, Some(Encoding::Nvfp4)), 0.0);
        assert_eq!(error(&rounded(Precision::W4a8TwoTerms), &wanted, Some(Encoding::Nvfp4Twice)), 0.0);
        assert!(error(&rounded(Precision::W4a4), &wanted, Some(Encoding::Nvfp4Twice)) > 0.05);
    }
}
