//! Evaluates, times and compares System One servers. It knows a URL, and no engine.
//!
//! Rows are read by [`input`] into a [`Workload`], which [`evaluate`] or [`mod@bench`] puts to a server through
//! [`client`]. Either leaves a [`receipt`], which [`check`], [`compare`] and [`calibrate`] read.
//!
//! Internal to hunch. Results go to the caller, and progress and warnings to the `log` crate.

pub mod bench;
pub mod calibrate;
pub mod check;
pub mod client;
pub mod compare;
pub mod evaluate;
mod ignored;
pub mod input;
mod items;
mod jevbench;
mod option_names;
pub mod receipt;
mod statistics;
pub mod table;
mod workload;

pub use ignored::IgnoredFields;
pub use option_names::{OptionNames, level_names};
pub use workload::Workload;

/// Shows the user a result, as one or more whole lines, as soon as it is known.
pub type Print<'a> = &'a dyn Fn(&str);
