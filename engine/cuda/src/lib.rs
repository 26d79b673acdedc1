//! The CUDA back end. It is handed its kernels as bytes and needs only the driver.
//!
//! Internal to hunch: the stable interfaces are the command line, the routes and the receipts.

mod arena;
mod backend;
mod card;
mod driver;
mod gemm;
mod inspect;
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
pub use card::Card;
pub use driver::keep_cards_open;
pub use kernels::Image;
pub use profile::{Cost, OperationTime, profile};
pub use suite::{Encoding, Suite};
pub use timing::GemmTime;
pub use tuning::Choices;

use driver::Context;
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
    /// A multiple of 64; by default, what suits the card.
    pub panel_rows: Option<usize>,
    /// The folder for a tiled file that the GEMMs read in place. With none, the tiles go to device memory.
    pub mapped_in: Option<&'a Path>,
}

/// Whether [`load`] would refuse the model, for its shape or its size. No kernel runs.
pub fn admit(card: &Card, model: &Model, settings: Settings, capacity_bytes: u64) -> Result<()> {
    measure(card, model, settings, capacity_bytes).map(drop)
}

fn measure(card: &Card, model: &Model, settings: Settings, capacity_bytes: u64) -> Result<(Footprint, arena::Sizes)> {
    card.check(settings.suite, settings.precision)?;
    support::check(model)?;
    let footprint = Footprint::new(model, settings.suite, settings.precision)?;
    let sizes = arena::Sizes::new(card, &footprint.model, model.codes(), settings);
    check_room(card, model, settings, &footprint, sizes.bytes(), capacity_bytes as usize)?;
    Ok((footprint, sizes))
}

/// Tiles the projections and allocates all the memory that serving will use.
pub fn load(card: &Card, images: &[Image], model: &Model, settings: Settings) -> Result<Forward<Cuda>> {
    let context = Context::open(card.ordinal)?;
    let (footprint, sizes) = measure(card, model, settings, card.capacity_bytes()?)?;
    let kernels = kernels::Kernels::load(&context, card, images, settings.suite)?;
    let (weights, loaded) = std::thread::scope(|scope| {
        // A request would otherwise wait for the disk on each token that it is the first to use.
        scope.spawn(|| model.embedding.values.keep_resident());
        weights::upload(&context, &kernels, model, settings, &footprint)
    })?;
    let arena = arena::Arena::new(&context, model, sizes)?;
    let parts = backend::Parts { context, kernels, weights, arena };
    Ok(Forward { backend: Cuda::new(parts, card, settings.suite, &loaded, model.codes()), model: loaded })
}

/// On an integrated card everything comes out of one memory, mapped or not.
fn check_room(
    card: &Card,
    model: &Model,
    settings: Settings,
    footprint: &Footprint,
    arena_bytes: usize,
    capacity: usize,
) -> Result<()> {
    let tiles = if card.integrated || settings.mapped_in.is_none() { footprint.tile_bytes } else { 0 };
    let weight_bytes = tiles + footprint.other_bytes + if card.integrated { model.embedding.values.len() } else { 0 };
    if weight_bytes + arena_bytes <= capacity {
        return Ok(());
    }
    let gib = |bytes: usize| bytes as f64 / f64::from(1 << 30);
    let saved = tiles.saturating_sub(Footprint::new(model, Suite::Portable, Precision::Exact)?.tile_bytes);
    let smaller = if saved > 0 { format!(", --precision exact ({:.1} GiB less)", gib(saved)) } else { String::new() };
    Err(Error(format!(
        "the model needs {:.1} GiB on {} ({:.1} of weights, {:.1} for passes of {} rows), but {:.1} GiB is \
         available.\nFree some memory, or try a lower --max-context{smaller} or a smaller --model.",
        gib(weight_bytes + arena_bytes),
        card.name,
        gib(weight_bytes),
        gib(arena_bytes),
        settings.max_pass_rows,
        gib(capacity),
    )))
}
