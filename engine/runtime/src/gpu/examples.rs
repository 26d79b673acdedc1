//! Cards and full-size models for the tests of plans, which need only their shapes.

use super::card::Gpu;
use crate::demand::Demand;
use crate::options::Options;
use hunch_core::model::Model;
use hunch_cuda::Card;

/// What an idle H100 has free.
pub const FREE_BYTES: u64 = 78 << 30;

pub fn h100() -> Card {
    Card {
        ordinal: 0,
        name: "NVIDIA H100".into(),
        capability: (9, 0),
        multiprocessors: 132,
        l2_bytes: 50 << 20,
        integrated: false,
        cuda_version: 13_000,
    }
}

pub fn spark() -> Card {
    Card {
        name: "NVIDIA GB10".into(),
        capability: (12, 1),
        multiprocessors: 48,
        l2_bytes: 24 << 20,
        integrated: true,
        ..h100()
    }
}

/// An H100 with no packs, under the options as `change` leaves them.
pub fn on_an_h100(change: impl FnOnce(&mut Options)) -> Gpu {
    let mut options = Options { pack_bytes: Some(0), ..Options::default() };
    change(&mut options);
    Gpu::new(&h100(), &options).unwrap()
}

/// The shapes of the catalogue's model of that name.
pub fn outlined(name: &str) -> Model {
    hunch_checkpoint::random::outline(name).unwrap().0
}

/// The demand of a model that shares the state.
pub fn demand(model: &Model, max_context: usize) -> Demand<'_> {
    Demand { prompts_a_pass: 2, ..Demand::of_pass(model, 2 * max_context) }
}
