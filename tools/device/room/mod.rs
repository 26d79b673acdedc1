//! Whether a model fits a card and a budget, and if it does not, which flags would make it.

use super::size::{MIB, mib};
use super::{Cuda, Requantize};
use anyhow::{Result, bail};
use hunch_core::formats::Precision;
use hunch_core::model::Model;
use hunch_cuda::MemoryPlan;
use serde::Serialize;

/// What `/v1/info` says of the plan.
#[derive(Clone, Debug, Serialize)]
pub struct MemoryInfo {
    budget_bytes: Option<u64>,
    pub total_bytes: u64,
    weight_bytes: u64,
    arena_bytes: u64,
    pack_bytes: u64,
    context_bytes: u64,
    panel_rows: usize,
    #[serde(skip)]
    wanted_panel_rows: usize,
}

impl MemoryInfo {
    pub(super) fn new(plan: &MemoryPlan, budget_bytes: Option<u64>) -> Self {
        let MemoryPlan { weight_bytes, arena_bytes, pack_bytes, context_bytes, panel_rows, wanted_panel_rows } = *plan;
        let total_bytes = plan.total_bytes();
        Self {
            budget_bytes,
            total_bytes,
            weight_bytes,
            arena_bytes,
            pack_bytes,
            context_bytes,
            panel_rows,
            wanted_panel_rows,
        }
    }
}

impl std::fmt::Display for MemoryInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [total, weights, arena, context] =
            [self.total_bytes, self.weight_bytes, self.arena_bytes, self.context_bytes].map(mib);
        let of = self.budget_bytes.map_or(String::new(), |budget| format!(" of a budget of {}", mib(budget)));
        let packs = if self.pack_bytes > 0 { format!(", packs {}", mib(self.pack_bytes)) } else { String::new() };
        write!(f, "{total}{of}: weights {weights}, arena {arena}{packs}, CUDA context {context}; ")?;
        write!(f, "panels of {} rows", self.panel_rows)?;
        if self.panel_rows < self.wanted_panel_rows {
            write!(f, ", cut from {} to fit", self.wanted_panel_rows)?;
        }
        Ok(())
    }
}

/// A model as it is stored, the longest pass that it must serve, and the card's free memory if that is known.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub model: &'a Model,
    pub max_pass_rows: usize,
    pub free_bytes: Option<u64>,
}

impl Cuda {
    /// A plan that fits, or the refusal.
    pub(super) fn admit(&self, demand: Demand) -> Result<MemoryPlan> {
        let plan = self.plan(demand)?;
        if plan.fits(self.budget_bytes, demand.free_bytes) {
            return Ok(plan);
        }
        let (needs, has) = match (self.budget_bytes, demand.free_bytes) {
            (_, Some(free)) if free < plan.least_free_bytes() => {
                (format!("{} free", mib(plan.least_free_bytes())), format!("{} is available", mib(free)))
            }
            (budget, _) => (mib(plan.total_bytes()), format!("--memory-budget is {}", mib(budget.unwrap_or(0)))),
        };
        let [weights, arena, context] = [plan.weight_bytes, plan.arena_bytes, plan.context_bytes].map(mib);
        let remedies = self.remedies(demand, &plan)?;
        let advice = match &remedies[..] {
            [] => "Free some memory on the card, or try a smaller --model.".into(),
            _ => format!("Each of these would fit:\n  {}", remedies.join("\n  ")),
        };
        bail!(
            "the model needs {needs} on {}, but {has}.\nThe weights take {weights}, the arena for passes of {} rows \
             at least {arena}, and the CUDA context {context}.\n{advice}",
            self.card.name,
            demand.max_pass_rows,
        )
    }

    pub(super) fn plan(&self, demand: Demand) -> Result<MemoryPlan> {
        let model = Requantize::apply(self.requantize, demand.model);
        let (this, folder) = (self.narrowed_to(&model), self.mapped_in()?);
        let settings = this.settings(demand.max_pass_rows, folder.as_deref());
        Ok(MemoryPlan::new(&self.card, &model, settings, demand.free_bytes)?)
    }

    /// Every line has been planned, and fits. `least` is the plan that does not.
    fn remedies(&self, demand: Demand, least: &MemoryPlan) -> Result<Vec<String>> {
        let mut remedies = Vec::new();
        if least.fits(None, demand.free_bytes) {
            let roomy = Self { budget_bytes: None, pack_bytes: 0, ..self.clone() }.plan(demand)?;
            let [least_mib, roomy_mib] = [least, &roomy].map(|plan| plan.total_bytes().div_ceil(MIB));
            let faster = if roomy_mib > least_mib { format!(" ({roomy_mib}MiB for full speed)") } else { "".into() };
            remedies.push(format!("--memory-budget {least_mib}MiB{faster}"));
        }

        let rows = |requantize: Option<Requantize>, precision| {
            Self { requantize: requantize.or(self.requantize), ..self.at(precision) }.most_pass_rows(demand)
        };
        let (plain, exact) = (rows(None, self.precision)?, rows(None, Precision::Exact)?);
        let (halved, smaller) =
            (rows(Some(Requantize::Fp8), self.precision)?, rows(Some(Requantize::Nvfp4), self.precision)?);
        let both = rows(Some(Requantize::Nvfp4), Precision::Exact)?;
        // A flag is named only if it allows longer passes than leaving it out does.
        for (rows, without, flags, cost) in [
            (plain, 0, "", ""),
            (halved, plain, "--requantize fp8 ", " (changes the answers)"),
            (smaller, plain, "--requantize nvfp4 ", " (changes the answers)"),
            (exact, plain, "--precision exact ", " (slower)"),
            (both, smaller.max(exact), "--requantize nvfp4 --precision exact ", " (changes the answers; slower)"),
        ] {
            let limit = (rows < demand.max_pass_rows).then(|| format!("--max-context {}", rows / self.prompts_a_pass));
            let flags = format!("{flags}{}", limit.unwrap_or_default());
            remedies.extend((rows > without).then(|| format!("{}{cost}", flags.trim_end())));
        }
        Ok(remedies)
    }

    /// The longest pass that fits, up to the one demanded; 0 if not even the warm-up's would.
    fn most_pass_rows(&self, demand: Demand) -> Result<usize> {
        let fits = |max_pass_rows| {
            self.plan(Demand { max_pass_rows, ..demand }).map(|plan| plan.fits(self.budget_bytes, demand.free_bytes))
        };
        let (mut fitting, mut too_many) = (crate::warmup::MOST_PASS_ROWS, demand.max_pass_rows);
        if fits(too_many)? {
            return Ok(too_many);
        }
        if !fits(fitting)? {
            return Ok(0);
        }
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            *(if fits(middle)? { &mut fitting } else { &mut too_many }) = middle;
        }
        Ok(fitting)
    }
}

#[cfg(test)]
mod tests;
