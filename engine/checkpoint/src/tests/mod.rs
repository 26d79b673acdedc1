mod compressed;
mod damaged;
mod decider;
mod examples;
mod families;
mod fixture;
mod goldens;
mod images;
mod joint;
mod pieces;
mod reading;
mod recorded;
#[path = "../../../../tests/common/reference.rs"]
mod reference;
mod unknown;

/// The settings of every property test: a fixed seed, and no files left behind.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
