//! Writes checkpoints: a BF16 model as a quantized one, and random weights in a real model's format.
//!
//! Internal to hunch. It says what it is doing through the `log` crate.

pub mod quantize;
#[cfg(test)]
#[path = "../../../tests/common/reference.rs"]
mod reference;
pub mod synth;
