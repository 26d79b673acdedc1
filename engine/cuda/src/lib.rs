//! The CUDA back end. It is handed its kernels as bytes and needs only the driver.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod architecture;
mod arena;
mod backend;
mod card;
mod driver;
mod images;
mod layout;
mod measure;
mod ops;
mod params;
mod settings;
mod suite;
mod support;
mod tower;
mod weights;

pub use backend::Cuda;
pub use card::{Card, HOST_RESERVE_BYTES, OpenCard};
pub use driver::keep_cards_open;
pub use images::Image;
pub use layout::budget::MemoryPlan;
pub use layout::tuning::Choices;
pub use measure::profile::{Cost, OperationTime, profile};
pub use measure::timing::GemmTime;
pub use ops::work::Work;
pub use settings::Settings;
pub use suite::{Encoding, Suite};
pub use tower::{CudaTower, TowerWork, tower_bytes};

use arena::Arena;
use hunch_core::Result;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use images::Modules;
use layout::buffers::Sizes;
use layout::matrix::Footprint;
use ops::workspace::{Pinned, Workspace};

/// Tiles the projections and allocates all the memory that serving will use.
///
/// `plan` was made for this card, model and settings, and fits.
pub fn load(
    card: &Card,
    images: &'static [Image],
    model: &Model,
    settings: Settings,
    plan: MemoryPlan,
) -> Result<Forward<Cuda>> {
    let context = card.open()?.context;
    if let Some(budget_bytes) = settings.budget_bytes {
        context.allow(budget_bytes - plan.context_bytes);
    }
    let footprint = Footprint::new(model, settings.suite, settings.precision)?;
    let sizes = Sizes::new(
        card,
        &footprint.model,
        model.codes(),
        Settings { panel_rows: Some(plan.panel_rows), pack_bytes: plan.pack_bytes, ..settings },
        plan.lane_rows,
    );
    let modules = Modules { context: context.clone(), card: card.clone(), images };
    let (uploaded, embedding) = std::thread::scope(|scope| {
        let pinning = scope.spawn(|| weights::embedding::pin(&context, card, &model.embedding));
        let uploaded = weights::upload(&modules, model, settings, &footprint);
        (uploaded, pinning.join().expect("pinning does not panic"))
    });
    let (weights, loaded) = uploaded?;
    let on = Workspace {
        arena: Arena::new(&context, model, sizes)?,
        context,
        card: card.modelled(settings.suite),
        suite: settings.suite,
        geometry: model.geometry,
        bf16_key_rows: settings.int8_keys_from.unwrap_or(usize::MAX),
        pinned: Pinned::default(),
    };
    let backend = Cuda::new(on, modules, weights, embedding, &loaded, model.codes())?;
    Ok(Forward { backend, model: loaded })
}
