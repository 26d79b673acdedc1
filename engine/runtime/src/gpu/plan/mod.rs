//! Whether a model fits a card and a budget, and if it does not, which options would make it.

use super::card::Gpu;
use crate::demand::{Demand, LEAST_PASS_ROWS, TowerDemand};
use crate::device_info::{MIB, mib};
use crate::error::{Alternative, Error, ErrorKind};
use crate::options::Requantize::{self, Fp8, Nvfp4};
use anyhow::Result;
use hunch_core::formats::Precision;
use hunch_cuda::{HOST_RESERVE_BYTES, MemoryPlan, Settings};

impl Gpu {
    /// The best plan within the budget and `free_bytes`, if that is known; or else the least plan, which does not fit.
    pub fn plan(&self, demand: Demand, free_bytes: Option<u64>) -> Result<MemoryPlan> {
        let model = Requantize::apply(self.requantize, demand.model);
        let folder = self.mapped_in()?;
        let narrowed = self.narrowed_to(demand.model);
        let tower_bytes = demand.tower.and_then(|tower| narrowed.tower_bytes(tower).ok()).unwrap_or(0);
        let settings = Settings {
            tower_bytes,
            middle_pass_rows: demand.middle_pass_rows,
            pack_bytes: self.pack_bytes.unwrap_or_else(|| demand.default_pack_bytes(2)),
            ..narrowed.settings(demand.max_pass_rows, folder.as_deref())
        };
        let plan = MemoryPlan::new(&self.card, &model, settings, free_bytes);
        Ok(plan.map_err(|obstacle| Error::new(ErrorKind::GpuUnavailable, obstacle))?)
    }

    /// What a vision tower takes of the card's memory. The error is for one that the kernels cannot run.
    pub fn tower_bytes(&self, demand: TowerDemand) -> Result<u64> {
        let row_bytes = demand.tower.geometry.output * size_of::<u16>();
        let host_bytes = if self.card.integrated { demand.held_rows * row_bytes } else { 0 };
        Ok(hunch_cuda::tower_bytes(demand.tower, self.suite(), demand.most_patches)? + host_bytes as u64)
    }

    pub fn fits(&self, demand: Demand, free_bytes: Option<u64>) -> Result<bool> {
        Ok(self.plan(demand, free_bytes)?.fits(self.budget_bytes, free_bytes))
    }

    /// A plan that fits, or the refusal.
    pub fn fitting_plan(&self, demand: Demand, free_bytes: Option<u64>) -> Result<MemoryPlan> {
        let plan = self.plan(demand, free_bytes)?;
        if plan.fits(self.budget_bytes, free_bytes) {
            return Ok(plan);
        }
        Err(self.refusal(demand, free_bytes, &plan)?.into())
    }

    /// Why `least`, the smallest plan, does not fit, with what would.
    pub fn refusal(&self, demand: Demand, free_bytes: Option<u64>, least: &MemoryPlan) -> Result<Error> {
        let card = &self.card.name;
        let (needed_bytes, available_bytes, cause) = match free_bytes {
            Some(free_bytes) if free_bytes < least.least_free_bytes() => {
                let needed_bytes = least.least_free_bytes();
                let mut cause = format!("{} free on {card}, but {} is available", mib(needed_bytes), mib(free_bytes));
                if self.card.integrated {
                    let reserve_gib = HOST_RESERVE_BYTES >> 30;
                    cause += &format!(
                        " beside the {reserve_gib} GiB that is kept back for the host, whose memory it shares"
                    );
                }
                (needed_bytes, free_bytes, cause)
            }
            _ => {
                let needed_bytes = least.total_bytes();
                let budget_bytes = self.budget_bytes.unwrap_or(0);
                let cause = format!("{} on {card}, but the memory budget is {}", mib(needed_bytes), mib(budget_bytes));
                (needed_bytes, budget_bytes, cause)
            }
        };
        let message = format!(
            "the model needs {cause}.\nThe weights take {}, the arena for passes of {} rows at least {}, and the CUDA \
             context {}.",
            mib(least.weight_bytes),
            demand.max_pass_rows,
            mib(least.arena_bytes),
            mib(least.context_bytes),
        );
        let error = Error::new(ErrorKind::OutOfMemory { needed_bytes, available_bytes }, message);
        Ok(error.with_alternatives(self.alternatives(demand, free_bytes, least)?))
    }

    fn alternatives(&self, demand: Demand, free_bytes: Option<u64>, least: &MemoryPlan) -> Result<Vec<Alternative>> {
        let mut alternatives = Vec::new();
        if least.fits(None, free_bytes) {
            let roomy = Self { budget_bytes: None, pack_bytes: Some(0), ..self.clone() }
                .plan(Demand { tower: None, ..demand }, free_bytes)?;
            alternatives.push(Alternative::Budget {
                least_bytes: least.total_bytes().next_multiple_of(MIB),
                full_speed_bytes: roomy.total_bytes().next_multiple_of(MIB),
            });
        }

        // Returns the longest pass under a change, which is offered only if it gains on `rows_without` it.
        let mut consider = |requantize: Option<Requantize>, is_exact: bool, rows_without: usize| -> Result<usize> {
            let precision = if is_exact { Precision::Exact } else { self.precision };
            let changed = Self { requantize: requantize.or(self.requantize), ..self.at(precision) };
            let rows = changed.most_pass_rows(demand, free_bytes)?;
            if rows > rows_without {
                let max_context = (rows < demand.max_pass_rows).then_some(rows / demand.prompts_a_pass);
                alternatives.push(Alternative::Smaller { requantize, is_exact, max_context });
            }
            Ok(rows)
        };
        let plain_rows = consider(None, false, 0)?;
        consider(Some(Fp8), false, plain_rows)?;
        let nvfp4_rows = consider(Some(Nvfp4), false, plain_rows)?;
        let exact_rows = consider(None, true, plain_rows)?;
        consider(Some(Nvfp4), true, nvfp4_rows.max(exact_rows))?;
        Ok(alternatives)
    }

    /// The longest pass that fits, up to the one demanded; 0 if not even the warm-up's would.
    fn most_pass_rows(&self, demand: Demand, free_bytes: Option<u64>) -> Result<usize> {
        let fits = |max_pass_rows| self.fits(Demand { max_pass_rows, ..demand }, free_bytes);
        if fits(demand.max_pass_rows)? {
            return Ok(demand.max_pass_rows);
        }
        if !fits(LEAST_PASS_ROWS)? {
            return Ok(0);
        }
        let mut fitting = LEAST_PASS_ROWS;
        let mut too_many = demand.max_pass_rows;
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            if fits(middle)? {
                fitting = middle;
            } else {
                too_many = middle;
            }
        }
        Ok(fitting)
    }
}

#[cfg(test)]
mod small_cards;
#[cfg(test)]
mod tests;
