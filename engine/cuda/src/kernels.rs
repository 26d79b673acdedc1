//! Loads a card's images and names their kernels.

use crate::Card;
use crate::driver::{Context, Kernel, Module};
use crate::gemm::tiles::{PORTABLE_SHAPES, SM90_SHAPES, Shape};
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::{Error, Result};
use std::sync::Arc;

/// One source file of `kernels-ptx`, compiled for one target.
pub struct Image {
    pub target: &'static str,
    pub file: &'static str,
    pub cubin: &'static [u8],
    pub ptx: &'static [u8],
}

pub struct Kernels {
    pub tile_portable: Kernel<TileWeightsParams>,
    pub tile_e4m3: Kernel<TileWeightsParams>,
    pub tile_steps: Kernel<TileWeightsParams>,
    /// By `FORMAT_*`, and then in the order of [`PORTABLE_SHAPES`].
    pub portable_gemms: Vec<Vec<Kernel<GemmParams>>>,
    /// In the order of [`SM90_SHAPES`]; empty in other suites.
    pub sm90_gemms: Vec<Kernel<GemmParams>>,
    /// In the order of [`Encoding::STEPPED`], for 128 and 256 features; on sm_12x, then the pair that only streams.
    pub stepped_gemms: Vec<[Kernel<GemmParams>; 2]>,
    pub narrow_scales: Kernel<RowParams>,
    pub rms_norm: Kernel<RowParams>,
    pub gated_norm: Kernel<RowParams>,
    pub quantize: Kernel<RowParams>,
    pub store_keys: Kernel<AttentionParams>,
    pub attend: Kernel<AttentionParams>,
    pub delta_prepare: Kernel<DeltaParams>,
    pub delta_scan: Kernel<DeltaParams>,
    pub gather_reads: Kernel<GatherParams>,
    pub readout: Kernel<ReadoutParams>,
    pub read_ceiling: Kernel<CeilingParams>,
    /// For BF16, FP8 and NVFP4; empty outside the sm_12x suite.
    pub mma_ceilings: Vec<Kernel<CeilingParams>>,
}

impl Kernels {
    pub fn load(context: &Arc<Context>, card: &Card, images: &[Image], suite: Suite) -> Result<Self> {
        let target = card.target()?;
        let module = |file: &str| {
            let image = images.iter().find(|image| (image.target, image.file) == (target, file)).ok_or_else(|| {
                Error(format!(
                    "this build has no kernels for {} ({target}).\nBuild again with HUNCH_CUDA_TARGETS unset.",
                    card.name
                ))
            })?;
            // The cubin is the very code that was tested; PTX is for a later card of the same family.
            Module::load(context, image.cubin).or_else(|error| Module::load(context, image.ptx).map_err(|_| error))
        };
        let (tile, gemm, rows) = (module("tile_weights")?, module("gemm")?, module("rows")?);
        let (attention, readout) = (module("attention")?, module("readout")?);

        let portable = |format: &str| {
            let kernel = |shape: &Shape| gemm.kernel(&format!("gemm_{format}_{}", shape.rows), GEMM_SHARED_BYTES);
            PORTABLE_SHAPES.iter().map(kernel).collect::<Result<_>>()
        };
        let mut sm90_gemms = Vec::new();
        if suite == Suite::Sm90 {
            let module = module("sm90_gemm_fp8")?;
            for Shape { features, rows } in SM90_SHAPES {
                sm90_gemms.push(module.kernel(&format!("sm90_gemm_{features}x{rows}"), SM90_GEMM_SHARED_BYTES)?);
            }
        }
        let stepped = |file: &str, shared_bytes: i32, stream: Option<&str>| {
            let module = module(file)?;
            let pair = |name: String| {
                Ok([
                    module.kernel(&format!("{name}_128"), shared_bytes)?,
                    module.kernel(&format!("{name}_256"), shared_bytes)?,
                ])
            };
            let names = Encoding::STEPPED.map(|encoding| format!("{file}_{}", encoding.name()));
            names.into_iter().chain(stream.map(String::from)).map(pair).collect::<Result<_>>()
        };
        let stepped_gemms = match suite {
            Suite::Sm121 => stepped("sm121_gemm", SM121_GEMM_SHARED_BYTES, Some("sm121_stream"))?,
            Suite::Sm100 => stepped("sm100_gemm", SM100_GEMM_SHARED_BYTES, None)?,
            Suite::Portable | Suite::Sm90 => Vec::new(),
        };
        let mut mma_ceilings = Vec::new();
        if suite == Suite::Sm121 {
            let module = module("sm121_mma_ceiling")?;
            for format in ["bf16", "fp8", "nvfp4"] {
                mma_ceilings.push(module.kernel(&format!("mma_ceiling_{format}"), 0)?);
            }
        }
        Ok(Self {
            tile_steps: tile.kernel("tile_steps", 0)?,
            stepped_gemms,
            narrow_scales: rows.kernel("narrow_scales", ROW_SHARED_BYTES)?,
            read_ceiling: module("read_ceiling")?.kernel("read_ceiling", 0)?,
            mma_ceilings,
            tile_portable: tile.kernel("tile_portable", 0)?,
            tile_e4m3: tile.kernel("tile_e4m3", 0)?,
            portable_gemms: vec![portable("bf16")?, portable("fp8")?, portable("nvfp4")?],
            sm90_gemms,
            rms_norm: rows.kernel("rms_norm", ROW_SHARED_BYTES)?,
            gated_norm: rows.kernel("gated_norm", ROW_SHARED_BYTES)?,
            quantize: rows.kernel("quantize", ROW_SHARED_BYTES)?,
            store_keys: attention.kernel("store_keys", 0)?,
            attend: attention.kernel("attend", ATTENTION_SHARED_BYTES)?,
            delta_prepare: module("delta_prepare")?.kernel("delta_prepare", DELTA_PREPARE_SHARED_BYTES)?,
            delta_scan: module("delta_scan")?.kernel("delta_scan", DELTA_SCAN_SHARED_BYTES)?,
            gather_reads: readout.kernel("gather_reads", 0)?,
            readout: readout.kernel("readout", 0)?,
        })
    }
}
