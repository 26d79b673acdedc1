//! A card's part of a start: its kernels are checked, its memory is planned, and the model goes up by that plan.

use super::card::{Gpu, IMAGES};
use super::selftest::Shapes;
use super::{check, tuning};
use crate::demand::{Demand, TowerDemand};
use crate::device::{Backend, Loaded};
use crate::device_info::{DeviceInfo, MemoryInfo, mib};
use crate::ladder::Attempt;
use crate::options::{KernelCheck, Requantize};
use crate::vision::LoadedTower;
use anyhow::Result;
use hunch_cuda::{Cuda, MemoryPlan, OpenCard};
use std::path::Path;

/// A card whose kernels have passed, with the plan by which a model fits it.
pub struct Admitted<'a> {
    gpu: &'a Gpu,
    plan: MemoryPlan,
    /// Keeps the card open until the load, since opening it takes a good part of a second.
    _open: OpenCard,
}

/// Checks the kernels, and then plans what is free. A model that does not fit is the error.
pub fn admit<'a>(gpu: &'a Gpu, demand: Demand, kernel_check: &KernelCheck) -> Attempt<Admitted<'a>> {
    // No plan is smaller, and it needs no card. So a budget that is too low is refused at once.
    let least = gpu.plan(demand, Some(0))?;
    if !least.fits(gpu.budget_bytes, None) {
        // The alternatives should fit in what is free too, if the budget holds a context to ask with.
        let may_ask = gpu.budget_bytes >= Some(least.context_bytes);
        let free_bytes = may_ask.then(|| gpu.card.open()?.free_bytes()).and_then(Result::ok);
        return Err(gpu.refusal(demand, free_bytes, &least)?.into());
    }

    let model = Requantize::apply(gpu.requantize, demand.model);
    let may_have_tower = gpu.plan(demand, None)?.tower_bytes > 0;
    let tower_head_width = demand.tower.filter(|_| may_have_tower).map(|demand| demand.tower.geometry.head_width());
    let shapes = Shapes { tower_head_width, ..Shapes::of(&model) };
    let (open, failure) = check::open_and_check(gpu, shapes, &least, kernel_check)?;
    // A card that is too full looks like a faulty one, so that refusal comes first.
    let plan = gpu.fitting_plan(demand, Some(open.free_bytes()?))?;
    Ok(match failure {
        Some(failure) => Err(failure),
        None => Ok(Admitted { gpu, plan, _open: open }),
    })
}

impl Admitted<'_> {
    pub fn load(self, demand: Demand, source: Option<&Path>) -> Result<Loaded> {
        let Self { gpu, plan, .. } = self;
        // Tiles go under the name of their model's folder, which for a download is its commit, and are removed with it.
        let source = source.and_then(|dir| dir.canonicalize().ok()).unwrap_or_default();
        let folder = gpu.mapped_in()?.map(|tiles| tiles.join(source.file_name().unwrap_or_default()));
        let settings = gpu.settings(demand.max_pass_rows, folder.as_deref());
        let model = Requantize::apply(gpu.requantize, demand.model);
        let mut forward = hunch_cuda::load(&gpu.card, IMAGES, &model, settings, plan)?;
        let memory = MemoryInfo {
            budget_bytes: gpu.budget_bytes,
            total_bytes: plan.total_bytes(),
            weight_bytes: plan.weight_bytes,
            arena_bytes: plan.arena_bytes,
            tower_bytes: plan.tower_bytes,
            pack_bytes: plan.pack_bytes,
            context_bytes: plan.context_bytes,
            panel_rows: plan.panel_rows,
            wanted_panel_rows: plan.wanted_panel_rows,
        };
        let info = DeviceInfo {
            card: gpu.card.name.clone(),
            driver: Some(gpu.card.driver()),
            precision: gpu.precision,
            way: gpu.precision.way(),
            int8_keys_from: gpu.int8_keys_from(),
            kernels: gpu.card.kernels_name(gpu.suite())?,
            weights: gpu.placement,
            requantize: gpu.requantize,
            memory: Some(memory),
        };
        tuning::tune(gpu, &mut forward.backend, &info)?;
        let tower = demand.tower.map(|tower| self.load_tower(&forward.backend, tower)).transpose()?;
        Ok(Loaded { backend: Backend::Cuda(forward.into()), tower, info })
    }

    /// The tower beside the model or, if the plan has left it out, the reason.
    fn load_tower(&self, beside: &Cuda, demand: TowerDemand) -> Result<Result<LoadedTower, String>> {
        if self.plan.tower_bytes > 0 {
            return Ok(Ok(Box::new(beside.load_tower(demand.tower, demand.most_patches)?)));
        }
        Ok(Err(match self.gpu.tower_bytes(demand) {
            Ok(bytes) => format!(
                "The GPU has no room for the vision tower, which takes {} beside the model at full speed. Start it \
                 with more memory or a shorter context.",
                mib(bytes)
            ),
            Err(error) => format!("It reads images only on the CPU: {error}."),
        }))
    }
}
