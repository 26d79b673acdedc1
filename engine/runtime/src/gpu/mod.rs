//! All that only a GPU needs: the choice of a card, its memory plan, the check of its kernels, and the load.

mod admit;
mod card;
mod check;
mod choice;
#[cfg(test)]
pub mod examples;
mod plan;
mod selftest;
mod tuning;

pub use admit::{Admitted, admit};
pub use card::{Gpu, IMAGES};
pub use check::{CHECK_COMMAND, check_as_child};
pub use choice::choose;
pub use selftest::{Line, selftest};
