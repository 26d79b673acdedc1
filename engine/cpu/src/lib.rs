//! The CPU back end: FP32 throughout, computing from the map, and the reference for every GPU kernel.
//!
//! It simulates `w4a8` and `w4a4` by rounding activations and weights as a card would and multiplying in FP32.
//!
//! Internal to hunch: programs use `hunch-runtime`.

mod attention;
mod backend;
mod delta;
mod dense;
mod experts;
mod footprint;
mod gemm;
mod joint;
mod math;
mod packs;
mod requantize;
mod rows;
mod simd;
mod tower;
mod weights;

pub use backend::{Cpu, Work};
pub use footprint::estimated_bytes;
pub use tower::{CpuTower, TowerWork};

use hunch_core::Result;
use hunch_core::formats::Precision;
use hunch_core::forward::Forward;
use hunch_core::model::Model;
use hunch_core::pack::PackLayout;

/// Puts a model on the CPU. Projections stay in the map, but for those that are re-encoded. With no `threads`, it uses
/// every core that the process may run on.
pub fn load(model: &Model, precision: Precision, threads: Option<usize>) -> Result<Forward<Cpu>> {
    let model = model.load(&mut requantize::Requantizer)?;
    let packs = packs::Packs::new(PackLayout::new(&model, size_of::<f32>()));
    Ok(Forward { backend: Cpu::new(model.geometry, packs, precision, threads)?, model })
}
