//! The CUDA back end. It is handed its kernels as bytes and needs only the driver.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod arena;
mod backend;
mod budget;
mod card;
mod driver;
mod embedding;
mod experts;
mod feed;
mod gemm;
mod inspect;
mod joint;
mod kernels;
mod params;
mod profile;
mod suite;
mod support;
mod tables;
mod tile_file;
mod timing;
mod tuning;
mod weights;

pub use backend::{Cuda, Work};
pub use budget::MemoryPlan;
pub use card::{Card, OpenCard};
pub use driver::keep_cards_open;
pub use kernels::Image;
pub use profile::{Cost, OperationTime, profile};
pub use suite::{Encoding, Suite};
pub use timing::GemmTime;
pub use tuning::Choices;

use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use hunch_core::{Error, Result};
use std::path::Path;
use weights::Footprint;

#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub suite: Suite,
    pub precision: Precision,
    pub max_pass_rows: usize,
    /// A multiple of 64; by default, the most that suits the card and fits.
    pub panel_rows: Option<usize>,
    /// The folder for a tiled file that the GEMMs read in place. With none, the tiles go to device memory.
    pub mapped_in: Option<&'a Path>,
    /// The most that the process may hold on the card, its context included.
    pub budget_bytes: Option<u64>,
    /// For the pool of packs, which gets less if the rest leaves less.
    pub pack_bytes: u64,
}

/// Tiles the projections and allocates all the memory that serving will use.
pub fn load(card: &Card, images: &[Image], model: &Model, settings: Settings) -> Result<Forward<Cuda>> {
    let open = card.open()?;
    let (free_bytes, context) = (open.free_bytes()?, open.context);
    let plan = MemoryPlan::new(card, model, settings, Some(free_bytes))?;
    if !plan.fits(settings.budget_bytes, Some(free_bytes)) {
        let budget = settings.budget_bytes.map_or(String::new(), |bytes| format!(" and the budget {}", bytes >> 20));
        return Err(Error(format!(
            "the model needs {} MiB on {}, but what is free is {} MiB{budget}",
            plan.total_bytes() >> 20,
            card.name,
            free_bytes >> 20
        )));
    }
    if let Some(budget_bytes) = settings.budget_bytes {
        context.allow(budget_bytes - plan.context_bytes);
    }
    let footprint = Footprint::new(model, settings.suite, settings.precision)?;
    let sizes = arena::Sizes::new(
        card,
        &footprint.model,
        model.codes(),
        Settings { panel_rows: Some(plan.panel_rows), pack_bytes: plan.pack_bytes, ..settings },
    );
    let kernels = kernels::Kernels::load(&context, card, images, settings.suite)?;
    let (uploaded, embedding) = std::thread::scope(|scope| {
        let pinning = scope.spawn(|| embedding::pin(&context, card, &model.embedding));
        let uploaded = weights::upload(&context, &kernels, model, settings, &footprint);
        (uploaded, pinning.join().expect("pinning does not panic"))
    });
    let (weights, loaded) = uploaded?;
    let arena = arena::Arena::new(&context, model, sizes)?;
    let parts = backend::Parts { context, kernels, weights, embedding, arena };
    Ok(Forward { backend: Cuda::new(parts, card, settings.suite, &loaded, model.codes()), model: loaded })
}
