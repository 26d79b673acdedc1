//! What the card was measured to do at best.

use anyhow::Result;
use hunch_core::formats::Format;
use hunch_cuda::{Card, Cuda};
use serde::Serialize;

/// A format has none if these kernels have no such MMA.
#[derive(Serialize)]
pub struct Ceilings {
    pub multiprocessors: usize,
    pub read_gb_per_s: f64,
    bf16_tflops: Option<f64>,
    fp8_tflops: Option<f64>,
    nvfp4_tflops: Option<f64>,
}

impl Ceilings {
    pub fn measure(backend: &Cuda, card: &Card) -> Result<Self> {
        let tflops = |format| backend.mma_ceiling(format).map(|flops| flops.map(|flops| flops / 1e12));
        Ok(Self {
            multiprocessors: card.multiprocessors,
            read_gb_per_s: backend.read_ceiling(card.multiprocessors)? / 1e9,
            bf16_tflops: tflops(Format::Bf16)?,
            fp8_tflops: tflops(Format::Fp8)?,
            nvfp4_tflops: tflops(Format::Nvfp4)?,
        })
    }

    pub fn tflops(&self, format: Format) -> Option<f64> {
        match format {
            Format::Bf16 => self.bf16_tflops,
            Format::Fp8 => self.fp8_tflops,
            Format::Nvfp4 => self.nvfp4_tflops,
            Format::F32 => None,
        }
    }
}

impl std::fmt::Display for Ceilings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "measured peaks: memory {:.0} GB/s", self.read_gb_per_s)?;
        let mut known = [Format::Bf16, Format::Fp8, Format::Nvfp4]
            .into_iter()
            .filter_map(|format| Some((format, self.tflops(format)?)));
        known.try_for_each(|(format, tflops)| write!(f, ", {format:?} {tflops:.0} TFLOPS"))
    }
}
