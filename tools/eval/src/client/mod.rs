//! Asks any System One server, and reads its answers by JevBench's rules.

mod address;
mod answer;
mod caller;
mod http;
mod target;

pub use caller::{Answered, Caller, NoAnswer, Rules, request};
pub use http::{Client, Reply, Timed};
pub use target::Target;
