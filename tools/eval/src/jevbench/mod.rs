//! JevBench's public items, and the results that others have published on them.

pub mod published;
mod tiers;

pub use tiers::{TIERS, tier_of};
