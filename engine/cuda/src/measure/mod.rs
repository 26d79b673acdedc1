//! Timings of the kernels, outside any pass.

mod ceilings;
pub mod profile;
pub mod timing;
