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
mod support;
mod tables;
mod weights;

pub use backend::{Cuda, Work};
pub use card::Card;
pub use kernels::Image;

use driver::Context;
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use hunch_core::{Error, Result};

/// Long enough that a weight's trip from DRAM is a small part of its GEMM, and that most requests are one panel.
pub const PANEL_ROWS: usize = 4608;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub precision: Precision,
    pub max_pass_rows: usize,
    /// A multiple of 64.
    pub panel_rows: usize,
}

/// Copies the projections to the card and allocates all the memory that serving will use.
pub fn load(card: &Card, images: &[Image], model: &Model, settings: Settings) -> Result<Forward<Cuda>> {
    card.check(settings.precision)?;
    support::check(model)?;
    let context = Context::open(card.ordinal)?;
    let kernels = kernels::Kernels::load(&context, card, images, settings.precision)?;

    let sizes = arena::Sizes::new(model, settings);
    let weight_bytes = weights::device_bytes(model, settings.precision)?;
    let (needed, capacity) = ((weight_bytes + sizes.bytes()) as u64, card.capacity_bytes()?);
    if needed > capacity {
        let gib = |bytes: u64| bytes as f64 / f64::from(1 << 30);
        let exact = weights::device_bytes(model, Precision::Exact)?;
        let smaller = format!(", --precision exact (weights of {:.1} GiB)", gib(exact as u64));
        return Err(Error(format!(
            "the model needs {:.1} GiB on {} ({:.1} of weights, {:.1} for passes of {} rows), but {:.1} GiB is \
             available.\nFree some memory, or try a lower --max-context{} or a smaller --model.",
            gib(needed),
            card.name,
            gib(weight_bytes as u64),
            gib(sizes.bytes() as u64),
            settings.max_pass_rows,
            gib(capacity),
            if exact < weight_bytes { &smaller } else { "" },
        )));
    }

    let (memory, loaded) = weights::upload(&context, &kernels, model, settings.precision, weight_bytes)?;
    let arena = arena::Arena::new(&context, model, sizes)?;
    Ok(Forward { backend: Cuda::new(context, card.clone(), kernels, memory, arena, model), model: loaded })
}
