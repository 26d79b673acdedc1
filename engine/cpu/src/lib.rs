//! The CPU back end, which computes from the map. In `exact` it is FP32 throughout, and the reference for every kernel.
//!
//! In `bf16` the projections and attention multiply BF16 values and sum in FP32, and the rest is as in `exact`.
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
use simd::bf16::Bf16;

/// Puts a model on the CPU. Projections stay in the map, but for those that are re-encoded. With no `threads`, it uses
/// every core that the process may run on.
pub fn load(model: &Model, precision: Precision, threads: Option<usize>) -> Result<Forward<Cpu>> {
    let model = model.load(&mut requantize::Requantizer)?;
    let packs = packs::Packs::new(PackLayout::new(&model, size_of::<f32>()));
    Ok(Forward { backend: Cpu::new(model.geometry, packs, precision, threads)?, model })
}

/// `bf16` where the processor has instructions for it, and `exact` elsewhere.
pub fn fastest_precision() -> Precision {
    if Bf16::available()[0].is_native() { Precision::Bf16 } else { Precision::Exact }
}

/// Tries the instructions that `bf16` would use on a known product. The error is their name.
pub fn check_bf16() -> std::result::Result<(), &'static str> {
    let set = Bf16::available()[0];
    if set.is_right() { Ok(()) } else { Err(set.name()) }
}
