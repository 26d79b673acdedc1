//! The wire protocol: JSON, requests and answers.

mod answer;
mod decisions;
mod images;
mod json;
mod request;
mod unread;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
