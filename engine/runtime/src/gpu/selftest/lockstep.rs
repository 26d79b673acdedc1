//! Checks a GPU operation by operation. The CPU repeats each from the GPU's own inputs, so errors do not add up and
//! a fault names its kernel.

use super::error;
use super::script::{PERIOD, Script};
use hunch_core::Result;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::forward::Forward;
use hunch_core::watched::{Operation, Outcome, Watched, Watcher};
use hunch_cpu::Cpu;
use hunch_cuda::{Cuda, Encoding};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

/// What one operation left on the GPU.
struct Record {
    values: Option<Vec<f32>>,
    quantized: Option<Vec<f32>>,
    encoding: Option<Encoding>,
}

impl Record {
    fn read(gpu: &mut Cuda, work: &hunch_cuda::Work, outcome: &Outcome) -> Result<Self> {
        let encoding = gpu.latest_encoding().filter(|_| matches!(outcome.buffer, Buffer::Normed | Buffer::Mixed));
        let mut read = |buffer| gpu.inspect(work, outcome.panel, buffer, outcome.columns.end);
        let quantized = if encoding.is_some() { read(Buffer::Quantized)? } else { None };
        Ok(Self { values: read(outcome.buffer)?, quantized, encoding })
    }
}

/// A script's run on the GPU, and how it compared.
pub struct Compared {
    pub logits: Vec<f32>,
    /// The worst of each operation, by [`error::worst`].
    pub errors: BTreeMap<Operation, f32>,
    records: Vec<Record>,
}

pub fn watch<B: Backend>(forward: &mut Forward<B>, script: &Script, watcher: impl Watcher<B>) -> Result<Vec<f32>>
where
    B::Matrix: Clone,
    B::Vector: Clone,
{
    let backend = Watched { backend: &mut forward.backend, watcher, geometry: forward.model.geometry };
    script.run(Forward { backend, model: forward.model.clone() })
}

pub fn compare(gpu: &mut Forward<Cuda>, cpu: &mut Forward<Cpu>, script: &Script) -> Result<Compared> {
    let mut records = Vec::new();
    let logits = watch(gpu, script, |gpu: &mut Cuda, work: &mut hunch_cuda::Work, outcome: Outcome| {
        Record::read(gpu, work, &outcome).map(|record| records.push(record))
    })?;

    let mut errors = BTreeMap::<_, f32>::new();
    let mut next = records.iter();
    let geometry = cpu.model.geometry;
    cpu.backend.set_panel_rows(gpu.backend.panel_rows());
    let bf16_key_rows = gpu.backend.bf16_key_rows();
    cpu.backend.set_bf16_key_rows(bf16_key_rows);
    let wanted = watch(cpu, script, |cpu: &mut Cpu, work: &mut hunch_cpu::Work, outcome: Outcome| {
        let Outcome { operation, panel, buffer, columns } = outcome;
        let record = next.next().expect("both back ends run the same operations");
        let written = |rows: &[f32]| -> Vec<f32> {
            rows.chunks(columns.end).flat_map(|row| &row[columns.clone()]).copied().collect()
        };
        let mut wanted = written(&cpu.inspect(work, panel, buffer, columns.end)?.expect("the CPU keeps every result"));
        if let (Operation::StoreKeys, Some(got)) = (operation, &record.values) {
            for row in panel.rows_from(work.pass(), bf16_key_rows) {
                let keys = row * columns.end..row * columns.end + columns.end / 2;
                error::allow_for_int8(&got[keys.clone()], &mut wanted[keys]);
            }
        }
        for (buffer, got, encoding) in
            [(buffer, &record.values, None), (Buffer::Quantized, &record.quantized, record.encoding)]
        {
            let Some(got) = got else { continue };
            let worst = errors.entry(operation).or_default();
            *worst = worst.max(error::worst(operation, &geometry, [&written(got), &wanted], columns.len(), encoding));
            cpu.overwrite(work, panel, buffer, columns.end, got);
        }
        Ok(())
    })?;
    if !wanted.is_empty() {
        let operation = if cpu.model.head.joint().is_some() { Operation::JointLogits } else { Operation::Logits };
        errors.insert(operation, error::worst(operation, &geometry, [&logits, &wanted], cpu.model.codes(), None));
    }
    Ok(Compared { logits, errors, records })
}

/// The operations in which some of `rows` rows differs, in any bit, from its token's row in `known`, which is a run of
/// `Script::Projections(PERIOD)`. So every value of a large GEMM has a known answer, at the cost of a small reference.
pub fn departures(gpu: &mut Forward<Cuda>, known: &Compared, rows: usize) -> Result<BTreeSet<Operation>> {
    let mut departures = BTreeSet::new();
    let mut next = known.records.iter();
    watch(gpu, &Script::Projections(rows), |gpu: &mut Cuda, work: &mut hunch_cuda::Work, outcome: Outcome| {
        let got = Record::read(gpu, work, &outcome)?;
        let known = next.next().expect("both runs have the same operations");
        let repeats = |got: &Option<Vec<f32>>, known: &Option<Vec<f32>>| match (got, known) {
            (Some(got), Some(known)) => {
                got.par_chunks(PERIOD * outcome.columns.end).all(|rows| known.starts_with(rows))
            }
            (got, known) => got == known,
        };
        if !repeats(&got.values, &known.values) || !repeats(&got.quantized, &known.quantized) {
            departures.insert(outcome.operation);
        }
        Ok(())
    })?;
    Ok(departures)
}
