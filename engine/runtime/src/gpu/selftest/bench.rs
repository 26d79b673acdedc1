//! One random model on both back ends, and the checks that compare them.

use super::cases::{self, Case};
use super::error;
use super::lockstep::{self, Compared};
use super::report::Report;
use super::reuse;
use super::script::{PERIOD, Script};
use crate::device_info::mib;
use crate::gpu::card::{Gpu, IMAGES};
use anyhow::{Result, ensure};
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use hunch_core::pass::Pass;
use hunch_cpu::Cpu;
use hunch_cuda::{Cuda, MemoryPlan, Settings};

/// The small cases' requests fit in one panel of this many rows.
pub const SMALL_ROWS: usize = 512;
/// Panels this short cut every request, so that its pass can pause inside a layer.
pub const SHORT_PANEL_ROWS: usize = 64;
/// The size of a pool that holds all that any case keeps.
pub const POOL_BYTES: u64 = 16 << 20;

/// Where keys turn INT8, if they do, they do so this early in a segment, so that short passes have both kinds.
const INT8_KEYS_FROM: usize = 160;

/// These reach every form of the experts' GEMMs. The dense cases have the projections' other forms.
const MIXTURE_VARIANTS: usize = 5;

/// One model on both back ends.
pub struct Bench<'a, 'r> {
    pub gpu: Forward<Cuda>,
    pub cpu: Forward<Cpu>,
    precision: Precision,
    pub report: &'a mut Report<'r>,
}

impl<'a, 'r> Bench<'a, 'r> {
    /// A pass of up to `rows` is one panel.
    pub fn new(on: &Gpu, case: &Case, model: &Model, rows: usize, report: &'a mut Report<'r>) -> Result<Self> {
        Self::named(on, case.name, model, [rows; 2], report)
    }

    pub fn named(
        on: &Gpu,
        name: &str,
        model: &Model,
        [panel_rows, rows]: [usize; 2],
        report: &'a mut Report<'r>,
    ) -> Result<Self> {
        let precision = on.precision;
        report.heading(format!("{name}: {}, {} kernels", precision.name(), on.card.kernels_name(on.suite())?));
        let scratch = on.scratch_folder()?;
        let settings = Settings {
            int8_keys_from: on.int8_keys_from().map(|_| INT8_KEYS_FROM),
            panel_rows: Some(panel_rows),
            pack_bytes: POOL_BYTES,
            ..on.settings(rows, scratch.as_ref().map(|dir| dir.path()))
        };
        let open = on.card.open()?;
        let free_bytes = open.free_bytes()?;
        let plan = MemoryPlan::new(&on.card, model, settings, Some(free_bytes))?;
        ensure!(
            plan.fits(on.budget_bytes, Some(free_bytes)),
            "this check needs {} on {}, but what is free is {}{}",
            mib(plan.total_bytes()),
            on.card.name,
            mib(free_bytes),
            on.budget_bytes.map(|bytes| format!(" and the budget {}", mib(bytes))).unwrap_or_default()
        );
        let gpu = hunch_cuda::load(&on.card, IMAGES, model, settings, plan)?;
        Ok(Self { gpu, cpu: hunch_cpu::load(model, precision, None)?, precision, report })
    }

    pub fn compare(&mut self, script: &Script) -> Result<Compared> {
        let compared = lockstep::compare(&mut self.gpu, &mut self.cpu, script)?;
        for (&operation, &error) in &compared.errors {
            let name = format!("{operation:?}");
            let limit = error::tolerance(operation, self.precision);
            self.report.check(error <= limit, format!("{name:<13} error {error:.1e}, limit {limit:.1e}"));
        }
        Ok(compared)
    }

    pub fn check_passes(&mut self, case: &Case) -> Result<()> {
        let logits = self.check_plain_passes(case)?;
        self.check_pauses_and_packs(case, &logits)
    }

    /// Returns the logits of all the case's requests in one panel.
    pub fn check_plain_passes(&mut self, case: &Case) -> Result<Vec<f32>> {
        let merged = cases::pass(case.requests);
        let logits = self.compare(&Script::Pass(merged.clone()))?.logits;
        let Self { gpu, report, .. } = self;

        let each: Result<Vec<_>, _> = case.passes_alone().into_iter().map(|pass| gpu.run(pass)).collect();
        report.same_bits("alone and merged", &each?.concat(), &logits);

        // Few blocks, so that each takes several tiles.
        let mut exceptions = Vec::new();
        let most_variants = if case.geometry.experts.is_some() { MIXTURE_VARIANTS } else { usize::MAX };
        for variant in 0..gpu.backend.variants().min(most_variants) {
            gpu.backend.pin(Some(variant), (gpu.model.geometry.hidden < 1024).then_some(3));
            if gpu.run(merged.clone())? != logits {
                exceptions.push(format!("variant {variant}"));
            }
        }
        gpu.backend.pin(None, None);
        report.same_bits_but("in every variant", &exceptions);
        Ok(logits)
    }

    /// What serving does beyond a plain pass. `merged_logits` are those of all the case's requests in one panel.
    pub fn check_pauses_and_packs(&mut self, case: &Case, merged_logits: &[f32]) -> Result<()> {
        let alone = case.passes_alone();
        self.gpu.backend.set_panel_rows(SHORT_PANEL_ROWS);
        let in_turns = take_turns(&mut self.gpu, &alone)?;
        self.report.same_bits("in short panels, two passes taking turns", &in_turns, merged_logits);
        let [keeping, packed] = reuse::from_packs(&mut self.gpu, &alone)?;
        self.report.same_bits("while packs are kept", &keeping, merged_logits);
        self.report.same_bits("from held packs", &packed, merged_logits);
        self.gpu.backend.set_panel_rows(usize::MAX);
        self.check_a_kept_point(&cases::pass(&[cases::TRACE]), 1)
    }

    /// A pass's bits as it keeps the beginning of its causal `segment`, and as it goes on from there.
    pub fn check_a_kept_point(&mut self, pass: &Pass, segment: usize) -> Result<()> {
        // No other pass of a small case is long enough to have INT8 keys.
        let cold = if self.gpu.backend.bf16_key_rows() == INT8_KEYS_FROM {
            self.report.heading(format!("and with INT8 keys from row {INT8_KEYS_FROM}"));
            self.compare(&Script::Pass(pass.clone()))?.logits
        } else {
            self.gpu.run(pass.clone())?
        };
        let [keeping, warm] = reuse::from_a_point(&mut self.gpu, pass, segment)?;
        self.report.same_bits("while the beginning of a state is kept", &keeping, &cold);
        self.report.same_bits("from the held beginning of a state", &warm, &cold);
        Ok(())
    }

    /// Every GEMM at these sizes and on these grids, for a model whose DeltaNet has no memory.
    pub fn check_projections(&mut self, row_counts: &[usize], grids: &[Option<usize>]) -> Result<()> {
        let known = self.compare(&Script::Projections(PERIOD))?;
        for &rows in row_counts {
            let mut exceptions = Vec::new();
            for (variant, &blocks) in
                (0..self.gpu.backend.variants()).flat_map(|v| grids.iter().map(move |grid| (v, grid)))
            {
                self.gpu.backend.pin(Some(variant), blocks);
                let operations = lockstep::departures(&mut self.gpu, &known, rows)?;
                if !operations.is_empty() {
                    let grid = blocks.map_or(String::new(), |blocks| format!(" on {blocks} blocks"));
                    exceptions.push(format!("variant {variant}{grid} in {operations:?}"));
                }
            }
            let grids = if grids.len() > 1 { " and grid" } else { "" };
            self.report.same_bits_but(&format!("at {rows} rows in every variant{grids}"), &exceptions);
        }
        Ok(())
    }
}

/// Steps the passes in turn, and returns their logits in order.
pub fn take_turns(gpu: &mut Forward<Cuda>, passes: &[Pass]) -> Result<Vec<f32>> {
    let mut states = passes.iter().map(|pass| gpu.begin(pass.clone())).collect::<Result<Vec<_>, _>>()?;
    let mut logits = vec![None; passes.len()];
    while logits.contains(&None) {
        for (state, logits) in states.iter_mut().zip(&mut logits).filter(|(_, logits)| logits.is_none()) {
            *logits = gpu.step(state)?;
        }
    }
    Ok(logits.into_iter().flatten().flatten().collect())
}
