//! From a request to panels of rows, and the number formats that they are computed in.

mod decider;
mod family;
mod formats;
mod plan;
#[path = "../../../../tests/common/reference.rs"]
mod reference;
mod requantize;
mod schedule;
mod vendors;

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
