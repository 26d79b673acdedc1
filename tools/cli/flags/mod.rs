//! The flags that several commands share, each group under its own heading of the help.
//!
//! A heading holds for every flag after it, so a command declares its own flags before it flattens these.

mod device;
mod engine;
mod family;
mod model;
mod shapes;
pub mod size;
mod table;

pub use device::DeviceArgs;
pub use engine::EngineArgs;
pub use family::{FamilyArgs, parse_family};
pub use model::{CacheArgs, ModelArgs, Verify};
pub use shapes::ShapeArgs;
pub use table::TableArgs;

/// The port that `serve` listens on, and that `eval` and `bench` look for it at.
pub const DEFAULT_PORT: u16 = 8015;

/// Leaves a shared flag out of a command's help if it is among `names`, which mean nothing to that command.
pub fn hide(flag: clap::Arg, names: &[&str]) -> clap::Arg {
    if names.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

/// Reads a count of requests in flight, each of which takes a thread and a connection.
pub fn concurrency_parser() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=256)
}
