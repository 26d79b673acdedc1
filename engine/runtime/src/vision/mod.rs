//! A request's images on their way to its passes.
//!
//! `pictures` measures them from their headers, and decodes those whose rows are not among the `recent`. The `stage`
//! holds the request's job until the tower has encoded those.

mod pictures;
mod recent;
mod stage;
#[cfg(test)]
mod tests;

pub use pictures::Pictures;
pub use recent::{RECENT_ROWS, RecentImages};
pub use stage::{ImageStats, Stage};

use hunch_core::tower::DynTower;

/// A vision tower on whichever device was chosen.
pub type LoadedTower = Box<dyn DynTower + Send>;
