//! Checks a folder's files against their hashes, and holds them while the model is in use.

pub mod check;
mod folder;
pub mod hashes;
mod held;
pub mod snapshot;
mod source;
mod states;

pub use folder::{Against, HUB_LISTING, UnusableList, pinned_hashes};
pub use held::{Held, REPLACEMENT_ADVICE};
pub use source::{Damaged, Source, Verified};
