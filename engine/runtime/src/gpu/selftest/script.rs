//! What a check has a back end do.

use hunch_core::Result;
use hunch_core::backend::Backend;
use hunch_core::forward::Forward;
use hunch_core::model::Mixer;
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Plan;
use std::sync::Arc;

/// The tokens of [`Script::Projections`] repeat with this period, which no tile size divides.
pub const PERIOD: usize = 37;

pub enum Script {
    /// The forward; it gives logits.
    Pass(Pass),
    /// Every projection on this many rows, in one panel, and no attention. If DeltaNet has no memory, a row's
    /// results depend on its token alone.
    Projections(usize),
}

impl Script {
    pub fn run<B: Backend>(&self, mut forward: Forward<B>) -> Result<Vec<f32>> {
        match self {
            Self::Pass(pass) => {
                let mut state = forward.begin(pass.clone())?;
                loop {
                    if let Some(logits) = forward.step(&mut state)? {
                        return Ok(logits);
                    }
                }
            }
            &Self::Projections(rows) => project(forward, rows).map(|()| Vec::new()),
        }
    }
}

fn project<B: Backend>(Forward { backend: mut on, model }: Forward<B>, rows: usize) -> Result<()> {
    let mut pass = Pass::default();
    pass.push(&(0..rows).map(|row| (row % PERIOD) as u32).collect::<Vec<_>>(), None, Mask::Causal);
    let plan = Arc::new(Plan::new(pass, on.panel_rows()));
    let work = &mut on.begin(&plan)?;
    let panel = &plan.panels[0];
    let geometry = model.geometry;
    on.embed(work, panel, &model.embedding)?;
    for layer in &model.layers {
        on.norm(work, panel, &layer.mixer_norm, layer.mixer.input(), true)?;
        let Mixer::Delta(delta) = &layer.mixer else {
            on.project(work, panel, layer.mixer.input(), 0..geometry.key_value_outputs().end)?;
            continue;
        };
        on.project(work, panel, &delta.input, 0..geometry.delta_outputs())?;
        on.delta(work, panel, delta, &layer.mixer_output)?;
        on.project_add(work, panel, &layer.mixer_output)?;
        on.norm(work, panel, &layer.mlp_norm, &layer.gate_up, false)?;
        on.project_gated(work, panel, &layer.gate_up, &layer.down)?;
        on.project_add(work, panel, &layer.down)?;
    }
    Ok(())
}
