//! Loads a card's images and names their kernels.

use crate::Card;
use crate::driver::{Context, Kernel, Module};
use crate::gemm::{portable, sm90};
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

/// What Hopper runs in place of the portable attention and scan.
pub struct Sm90Mixers {
    pub attend: Kernel<Sm90AttentionParams>,
    pub delta_scan: Kernel<DeltaParams>,
}

pub struct Kernels {
    pub tile_portable: Kernel<TileWeightsParams>,
    pub tile_sm90: Kernel<TileWeightsParams>,
    pub tile_steps: Kernel<TileWeightsParams>,
    /// By `FORMAT_*`, and then in the order of [`portable::TILE_ROWS`].
    pub portable_gemms: Vec<Vec<Kernel<GemmParams>>>,
    /// In the order of [`sm90::SHAPES`], and then by `FORMAT_*`; empty in other suites.
    pub sm90_gemms: Vec<[Kernel<Sm90GemmParams>; 3]>,
    pub sm90_mixers: Option<Sm90Mixers>,
    /// In the order of [`Encoding::STEPPED`], for 128 and 256 features; on sm_12x, then the pair that only streams.
    pub stepped_gemms: Vec<[Kernel<GemmParams>; 2]>,
    pub narrow_scales: Kernel<RowParams>,
    pub rms_norm: Kernel<RowParams>,
    pub gated_norm: Kernel<RowParams>,
    pub quantize: Kernel<RowParams>,
    pub quantize_sm90: Kernel<RowParams>,
    pub store_keys: Kernel<AttentionParams>,
    pub attend: Kernel<AttentionParams>,
    pub delta_prepare: Kernel<DeltaParams>,
    /// For blocks that own half a head, and a whole one.
    pub delta_scans: [Kernel<DeltaParams>; 2],
    pub experts: crate::experts::Kernels,
    pub gather_rows: Kernel<GatherParams>,
    pub readout: Kernel<ReadoutParams>,
    pub joint: crate::joint::Kernels,
    pub read_ceiling: Kernel<CeilingParams>,
    /// For BF16, FP8 and, in the sm_12x suite, NVFP4; empty where the card has no such kernel.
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
            let kernel = |rows| gemm.kernel(&format!("gemm_{format}_{rows}"), GEMM_SHARED_BYTES);
            portable::TILE_ROWS.iter().map(kernel).collect::<Result<_>>()
        };
        let (mut sm90_gemms, mut sm90_mixers) = (Vec::new(), None);
        if suite.has_sm90_gemms() {
            let module = module("sm90_gemm")?;
            for shape in sm90::SHAPES {
                let shared_bytes = if shape.parts == 1 { SM90_SMALL_GEMM_SHARED_BYTES } else { SM90_GEMM_SHARED_BYTES };
                let kernel = |format| {
                    module.kernel(&format!("sm90_gemm_{format}_{}x{}", shape.parts, shape.columns), shared_bytes)
                };
                sm90_gemms.push([kernel("bf16")?, kernel("fp8")?, kernel("nvfp4")?]);
            }
        }
        if suite == Suite::Sm90 {
            sm90_mixers = Some(Sm90Mixers {
                attend: module("sm90_attention")?.kernel("sm90_attend", SM90_ATTENTION_SHARED_BYTES)?,
                delta_scan: module("sm90_delta_scan")?.kernel("sm90_delta_scan", SM90_DELTA_SCAN_SHARED_BYTES)?,
            });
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
            Suite::Portable | Suite::Sm90 | Suite::Sm90PortableMixers => Vec::new(),
        };
        let mut mma_ceilings = Vec::new();
        if suite == Suite::Sm121 {
            let module = module("sm121_mma_ceiling")?;
            for format in ["bf16", "fp8", "nvfp4"] {
                mma_ceilings.push(module.kernel(&format!("mma_ceiling_{format}"), 0)?);
            }
        } else if card.own_suite() == Suite::Sm90 {
            let module = module("sm90_mma_ceiling")?;
            for format in ["bf16", "fp8"] {
                mma_ceilings.push(module.kernel(&format!("sm90_mma_ceiling_{format}"), SM90_CEILING_SHARED_BYTES)?);
            }
        }
        let scans = module("delta_scan")?;
        let scan = |name| scans.kernel(name, DELTA_SCAN_SHARED_BYTES);
        Ok(Self {
            tile_steps: tile.kernel("tile_steps", 0)?,
            stepped_gemms,
            narrow_scales: rows.kernel("narrow_scales", ROW_SHARED_BYTES)?,
            read_ceiling: module("read_ceiling")?.kernel("read_ceiling", 0)?,
            mma_ceilings,
            tile_portable: tile.kernel("tile_portable", 0)?,
            tile_sm90: tile.kernel("tile_sm90", 0)?,
            portable_gemms: vec![portable("bf16")?, portable("fp8")?, portable("nvfp4")?],
            sm90_gemms,
            sm90_mixers,
            rms_norm: rows.kernel("rms_norm", ROW_SHARED_BYTES)?,
            gated_norm: rows.kernel("gated_norm", ROW_SHARED_BYTES)?,
            quantize: rows.kernel("quantize", ROW_SHARED_BYTES)?,
            quantize_sm90: rows.kernel("quantize_sm90", ROW_SHARED_BYTES)?,
            store_keys: attention.kernel("store_keys", 0)?,
            attend: attention.kernel("attend", ATTENTION_SHARED_BYTES)?,
            delta_prepare: module("delta_prepare")?.kernel("delta_prepare", DELTA_PREPARE_SHARED_BYTES)?,
            delta_scans: [scan("delta_scan_half")?, scan("delta_scan_whole")?],
            experts: crate::experts::Kernels::load(&module("experts")?)?,
            gather_rows: readout.kernel("gather_rows", 0)?,
            readout: readout.kernel("readout", 0)?,
            joint: crate::joint::Kernels::load(module)?,
        })
    }
}
