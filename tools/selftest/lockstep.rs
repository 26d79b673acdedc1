//! Checks a GPU pass operation by operation. The CPU repeats each from the GPU's own inputs, so errors do not
//! add up and a fault names its kernel.

use super::watched::{Operation, Outcome, Watched, Watcher};
use hunch_core::Result;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::formats::{E4M3_MAX, Precision};
use hunch_core::forward::{Forward, Runner};
use hunch_core::pass::Pass;
use hunch_cpu::Cpu;
use hunch_cuda::Cuda;
use rayon::prelude::*;
use std::collections::{BTreeMap, VecDeque};

/// The worst value of each operation, by [`worst_error`].
pub type Errors = BTreeMap<Operation, f32>;

/// Rounding to BF16 moves a value by at most this part of itself.
const BF16: f32 = 1.0 / 256.0;

pub fn tolerance(operation: Operation, precision: Precision) -> f32 {
    // An FP8 MMA cuts each of 128 terms 13 bits below the largest: 128 / 2^13 at worst, and a product has two sums.
    let fp8_sum = if precision == Precision::Exact { 0.0 } else { 1.0 / 64.0 };
    match operation {
        Operation::GatherReads => 0.0,
        // FP32 sums in another order.
        Operation::Logits => 1e-4,
        // FP32 arithmetic, rounded once.
        Operation::Embed | Operation::Norm | Operation::StoreKeys => BF16,
        Operation::Project | Operation::ProjectAdd => BF16 + fp8_sum,
        Operation::ProjectGated => BF16 + 2.0 * fp8_sum,
        // Their MMAs take queries, keys, probabilities, states and updates that were each rounded.
        Operation::Attend => 4.0 * BF16,
        Operation::Delta => 8.0 * BF16,
    }
}

/// The largest difference, as a part of the value's own size plus what is usual for its row and column, so that an
/// outlier channel hides nothing. If `got` is quantized, what E4M3 may cost is allowed for first.
///
/// A mixer's head can all but cancel, which magnifies any rounding, so mixers are judged by their worst row's mean.
fn worst_error(operation: Operation, got: &[f32], wanted: &[f32], width: usize, quantized: bool) -> f32 {
    let mut column_means = vec![0.0; width];
    for row in wanted.chunks(width) {
        column_means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value.abs() / (wanted.len() / width) as f32);
    }
    let row_error = |(got, wanted): (&[f32], &[f32])| {
        let mut sizes: Vec<_> = wanted.iter().map(|value| value.abs()).collect();
        let half_subnormal = sizes.iter().fold(0.0, |a, &b| b.max(a)) / E4M3_MAX / 1024.0;
        let median = *sizes.select_nth_unstable_by(width / 2, f32::total_cmp).1;
        let errors = got.iter().zip(wanted).zip(&column_means).map(|((got, wanted), column_mean)| {
            let allowed = if quantized { half_subnormal.max(wanted.abs() / 16.0) } else { 0.0 };
            let error =
                ((got - wanted).abs() - allowed) / (wanted.abs() + median.max(*column_mean) + f32::MIN_POSITIVE);
            if error.is_nan() { f32::INFINITY } else { error.max(0.0) }
        });
        match operation {
            Operation::Attend | Operation::Delta => errors.sum::<f32>() / width as f32,
            _ => errors.fold(0.0, f32::max),
        }
    };
    got.par_chunks(width).zip(wanted.par_chunks(width)).map(row_error).reduce(|| 0.0, f32::max)
}

struct Record {
    values: Option<Vec<f32>>,
    quantized: Option<Vec<f32>>,
}

struct Recorder<'a>(&'a mut VecDeque<Record>);

impl Watcher<Cuda> for Recorder<'_> {
    fn see(&mut self, gpu: &mut Cuda, work: &mut hunch_cuda::Work, outcome: Outcome) -> Result<()> {
        let mut read = |buffer| gpu.inspect(work, outcome.panel, buffer, outcome.columns.end);
        let feeds_a_projection = matches!(outcome.buffer, Buffer::Normed | Buffer::Mixed);
        let quantized = if feeds_a_projection { read(Buffer::Quantized)? } else { None };
        self.0.push_back(Record { values: read(outcome.buffer)?, quantized });
        Ok(())
    }
}

struct Checker<'a> {
    records: VecDeque<Record>,
    errors: &'a mut Errors,
}

fn note(errors: &mut Errors, operation: Operation, error: f32) {
    let worst = errors.entry(operation).or_default();
    *worst = worst.max(error);
}

impl Watcher<Cpu> for Checker<'_> {
    fn see(&mut self, cpu: &mut Cpu, work: &mut hunch_cpu::Work, outcome: Outcome) -> Result<()> {
        let Outcome { operation, panel, buffer, columns } = outcome;
        let record = self.records.pop_front().expect("both back ends run the same operations");
        let written = |rows: &[f32]| -> Vec<f32> {
            rows.chunks(columns.end).flat_map(|row| &row[columns.clone()]).copied().collect()
        };
        let wanted = written(&cpu.inspect(work, panel, buffer, columns.end)?.expect("the CPU keeps every result"));
        for (buffer, got) in [(buffer, record.values), (Buffer::Quantized, record.quantized)] {
            let Some(got) = got else { continue };
            note(
                self.errors,
                operation,
                worst_error(operation, &written(&got), &wanted, columns.len(), buffer == Buffer::Quantized),
            );
            cpu.overwrite(work, panel, buffer, columns.end, &got);
        }
        Ok(())
    }
}

/// Runs `pass` on both, raises `errors` to what it finds, and returns the GPU's logits.
pub fn compare(gpu: &mut Forward<Cuda>, cpu: &mut Forward<Cpu>, pass: &Pass, errors: &mut Errors) -> Result<Vec<f32>> {
    let (geometry, mut records) = (gpu.model.geometry, VecDeque::new());
    let backend = Watched { backend: &mut gpu.backend, watcher: Recorder(&mut records), geometry };
    let got = Forward { backend, model: gpu.model.clone() }.run(pass.clone())?;

    cpu.backend.set_panel_rows(gpu.backend.panel_rows());
    let backend = Watched { backend: &mut cpu.backend, watcher: Checker { records, errors }, geometry };
    let wanted = Forward { backend, model: cpu.model.clone() }.run(pass.clone())?;
    note(errors, Operation::Logits, worst_error(Operation::Logits, &got, &wanted, cpu.model.codes(), false));
    Ok(got)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_value_shows_beside_an_outlier() {
        let wanted = [1000.0, 1.0, -1.0, 1.0];
        assert_eq!(worst_error(Operation::Norm, &[1000.0, 1.0, 0.0, 1.0], &wanted, 4, false), 0.5);
        assert_eq!(worst_error(Operation::Norm, &[1000.0, 1.0625, -1.0, 1.0], &wanted, 4, true), 0.0);
        assert_eq!(worst_error(Operation::Norm, &[1000.0, f32::NAN, -1.0, 1.0], &wanted, 4, true), f32::INFINITY);
    }
}
