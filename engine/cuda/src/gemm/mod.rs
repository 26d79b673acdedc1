//! Launches a projection on whichever GEMM its matrix was tiled for.

pub mod portable;
pub mod sm90;
pub mod stepped;

use crate::arena::MOST_GATE_SLICES;
use crate::backend::Cuda;
use crate::driver::{Address, Boxes};
use crate::params::*;
use crate::suite::{Encoding, Suite};
use crate::weights::Matrix;
use hunch_core::Result;
use hunch_core::formats::Format;
use std::ops::Range;

/// The two scratch buffers that projections read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Normed,
    Mixed,
}

#[derive(Clone, Copy)]
pub enum Output<'a> {
    Projected,
    /// Into `Mixed`, for this reader.
    Gated(&'a Matrix),
    /// Onto the residual's rows from this address.
    Added(Address),
    /// From `Mixed`, to rows at this address.
    Stored(Address),
    GatePartials,
}

#[derive(Clone)]
pub struct Call<'a> {
    pub matrix: &'a Matrix,
    pub features: Range<usize>,
    pub rows: usize,
    pub output: Output<'a>,
    /// The projection whose first weights are worth bringing into L2 as this one ends.
    pub next: Option<&'a Matrix>,
}

impl<'a> Call<'a> {
    pub fn whole(matrix: &'a Matrix, rows: usize, output: Output<'a>) -> Self {
        Self { matrix, features: 0..matrix.features, rows, output, next: None }
    }
}

pub fn gate_slices(gates: &Matrix) -> usize {
    (MOST_GATE_SLICES * TILE_FEATURES as usize / gates.features).clamp(1, gates.inputs / GEMM_STAGE_INPUTS as usize)
}

/// Whether `gate_up`'s epilogue writes `down`'s NVFP4 codes itself.
pub fn codes_in_epilogue(gate_up: &Matrix, down: &Matrix) -> bool {
    gate_up.encoding == down.encoding && down.encoding.is_some_and(|encoding| encoding.format() == Format::Nvfp4)
}

impl Cuda {
    /// Where `reader` finds that side, if it does not read plain rows.
    pub(crate) fn encoded(&self, side: Side, reader: &Matrix) -> Encoded {
        let scratch = &self.arena.scratch;
        reader.encoding.map_or(Encoded::default(), |encoding| Encoded {
            codes: if side == Side::Normed { scratch.normed_codes.address } else { scratch.mixed_codes.address },
            row_scales: if encoding == Encoding::Bf16 { 0 } else { scratch.row_scales.address },
            encoding: encoding as i32,
            group_rows: self.suite.group_rows() as i32,
        })
    }

    fn gemm_params(&self, &Call { matrix, ref features, rows, output, .. }: &Call) -> GemmParams {
        let scratch = &self.arena.scratch;
        let (side, plain) = match output {
            Output::Added(_) | Output::Stored(_) => (Side::Mixed, &scratch.mixed),
            _ => (Side::Normed, &scratch.normed),
        };
        let encoded = self.encoded(side, matrix);
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            activations: if matrix.encoding.is_some() { encoded.codes } else { plain.address },
            row_scales: encoded.row_scales,
            rows: rows as i32,
            inputs: matrix.inputs as i32,
            first_tile: features.start as i32 / TILE_FEATURES,
            feature_tiles: features.len() as i32 / TILE_FEATURES,
            out_stride: matrix.features as i32,
            ..GemmParams::default()
        };
        match output {
            Output::Projected => GemmParams { epilogue: EPILOGUE_STORE, out: scratch.projected.address, ..params },
            Output::Added(out) => GemmParams { epilogue: EPILOGUE_ADD, out, ..params },
            Output::Stored(out) => GemmParams { epilogue: EPILOGUE_STORE, out, ..params },
            Output::GatePartials => GemmParams { epilogue: EPILOGUE_PARTIALS, out: scratch.gates.address, ..params },
            Output::Gated(reader) => GemmParams {
                epilogue: if codes_in_epilogue(matrix, reader) { EPILOGUE_GATED_CODES } else { EPILOGUE_GATED },
                out: scratch.mixed.address,
                out_stride: reader.inputs as i32,
                gated: self.encoded(Side::Mixed, reader),
                wide_scales: scratch.wide_scales.address,
                ..params
            },
        }
    }

    pub(crate) fn gemm(&self, call: &Call) -> Result<()> {
        let params = self.gemm_params(call);
        match call.matrix.encoding {
            _ if call.matrix.is_sm90 => self.sm90_gemm(call, params),
            None => self.portable_gemm(call, params),
            Some(encoding) => self.stepped_gemm(call, encoding, params),
        }
    }

    fn portable_gemm(&self, &Call { matrix, ref features, rows, output, .. }: &Call, params: GemmParams) -> Result<()> {
        let slices = if matches!(output, Output::GatePartials) { gate_slices(matrix) } else { 1 };
        let problem = portable::Problem { features: features.len(), rows, inputs: matrix.inputs, slices };
        let choice = problem.choose(&self.card, self.pinned.variant);
        let params = GemmParams { band_tiles: choice.band_tiles as i32, ..params };
        let kernel = &self.kernels.portable_gemms[matrix.format as usize][choice.index];
        self.context.launch(kernel, [choice.blocks, slices], GEMM_THREADS as usize, params)
    }

    fn sm90_gemm(&self, &Call { matrix, ref features, rows, .. }: &Call, params: GemmParams) -> Result<()> {
        let is_nvfp4 = matrix.format == FORMAT_NVFP4;
        let input_bytes = matrix.inputs * if matrix.encoding.is_some() { 1 } else { 2 };
        let problem = sm90::Problem { features: features.len(), rows, input_bytes, is_nvfp4 };
        let launches = match self.pinned.variant {
            Some(variant) => problem.pinned(&self.card, variant),
            None => self.sm90_plans.borrow_mut().entry(problem).or_insert_with(|| problem.plan(&self.card)).clone(),
        };
        for (index, launch) in launches.into_iter().enumerate() {
            let out = self.context.map(Boxes {
                address: params.out,
                rows,
                columns: params.out_stride as usize,
                box_rows: sm90::SHAPES[launch.shape].columns,
                box_columns: if params.epilogue == EPILOGUE_GATED { 32 } else { 64 },
            })?;
            let (address, box_rows) = (params.activations, sm90::SHAPES[launch.shape].rows() / 2);
            let plain = match matrix.encoding {
                None => self.context.map(Boxes { address, rows, columns: matrix.inputs, box_rows, box_columns: 64 })?,
                Some(_) => BoxMap { opaque: [0; 16] },
            };
            let params = Sm90GemmParams {
                out,
                plain,
                tiles: params.tiles,
                feature_scales: params.feature_scales,
                activations: params.activations,
                row_scales: params.row_scales,
                rows: params.rows,
                inputs: params.inputs,
                first_tile: params.first_tile + launch.feature_tiles.start as i32,
                feature_tiles: launch.feature_tiles.len() as i32,
                first_row: launch.rows.start as i32,
                end_row: launch.rows.end as i32,
                epilogue: params.epilogue,
                band_tiles: launch.band_tiles as i32,
                paired: launch.paired.into(),
                beside_previous: (index > 0).into(),
            };
            let (kernel, together) =
                (&self.kernels.sm90_gemms[launch.shape][matrix.format as usize], 1 + usize::from(launch.paired));
            self.context.launch_in_clusters(
                kernel,
                [launch.blocks, 1],
                together,
                SM90_GEMM_THREADS as usize,
                params,
            )?;
        }
        Ok(())
    }

    fn stepped_choice(&self, matrix: &Matrix, encoding: Encoding, features: usize, rows: usize) -> stepped::Choice {
        let most_blocks = self.pinned.blocks.unwrap_or(self.card.multiprocessors);
        let problem =
            stepped::Problem { suite: self.suite, encoding, features, inputs: matrix.inputs, rows, most_blocks };
        problem.choose(self.pinned.variant.or_else(|| self.tuning.variant(matrix, rows)))
    }

    /// All of a panel's row tiles meet a weight tile at about the same time, so it comes from DRAM once.
    fn stepped_gemm(&self, call: &Call, encoding: Encoding, params: GemmParams) -> Result<()> {
        let choice = self.stepped_choice(call.matrix, encoding, call.features.len(), call.rows);
        let params = GemmParams {
            band_tiles: call.rows.div_ceil(choice.tile_rows) as i32,
            tile_rows: choice.tile_rows as i32,
            stage_steps: choice.variant.stage_steps as i32,
            next: call.next.and_then(|next| self.first_weights(next, call.rows)).unwrap_or_default(),
            twin_memory: self.arena.scratch.twin_memory.address,
            ..params
        };
        let pair = if self.pinned.stream_only { Encoding::STEPPED.len() } else { encoding as usize };
        let kernel = &self.kernels.stepped_gemms[pair][choice.variant.features / 256];
        let threads = if self.suite == Suite::Sm100 { SM100_GEMM_THREADS } else { SM121_GEMM_THREADS };
        self.context.launch(kernel, [choice.blocks, 1], threads as usize, params)
    }

    /// The start of each weight tile in a GEMM's first wave, a sixth of L2 in all and at most what a short gap can fetch.
    fn first_weights(&self, matrix: &Matrix, rows: usize) -> Option<Prefetch> {
        let choice = self.stepped_choice(matrix, matrix.encoding?, matrix.features, rows);
        let tiles = choice.blocks.div_ceil(rows.div_ceil(choice.tile_rows)) * choice.variant.features / 128;
        let stride = matrix.tile_bytes / (matrix.features / 128);
        let bytes = stride.min((self.card.l2_bytes / 6).min(16 << 20) / tiles / 512 * 512);
        Some(Prefetch { first: matrix.tiles, tiles: tiles as i32, stride: stride as i32, bytes: bytes as i32 })
    }
}
