//! One projection of some rows, and the parameters that every GEMM reads it from.

use crate::driver::Address;
use crate::layout::matrix::{Matrix, codes_in_epilogue};
use crate::ops::workspace::{Side, Workspace};
use crate::params::*;
use std::ops::Range;

/// Where a projection's results go, which also says what it reads.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// From `Normed` to `Projected`, where this feature takes the first column.
    Projected { first_feature: usize },
    /// From `Normed` to `Mixed`, for this consumer.
    Gated(&'a Matrix),
    /// From `Mixed` onto the residual's rows from this address.
    Added(Address),
    /// From `Mixed` to rows at this address.
    Stored(Address),
    /// From the plain rows at this address to partial sums in `gates`.
    Partials(Address),
}

impl Output<'_> {
    /// Every feature in its own column.
    pub const PROJECTED: Self = Self::Projected { first_feature: 0 };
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

    pub fn params(&self, on: &Workspace) -> GemmParams {
        let Self { matrix, rows, output, .. } = *self;
        let scratch = &on.arena.scratch;
        let (side, plain) = match output {
            Output::Added(_) | Output::Stored(_) => (Side::Mixed, scratch.mixed.address),
            Output::Projected { .. } | Output::Gated(_) => (Side::Normed, scratch.normed.address),
            Output::Partials(rows) => (Side::Normed, rows),
        };
        let encoded = on.encoded(side, matrix);
        let params = GemmParams {
            tiles: matrix.tiles,
            feature_scales: matrix.feature_scales,
            activations: if matrix.encoding.is_some() { encoded.codes } else { plain },
            row_scales: encoded.row_scales,
            rows: rows as i32,
            inputs: matrix.inputs as i32,
            first_tile: self.features.start as i32 / TILE_FEATURES,
            feature_tiles: self.features.len() as i32 / TILE_FEATURES,
            out_stride: matrix.features as i32,
            ..GemmParams::default()
        };
        match output {
            Output::Projected { first_feature } => GemmParams {
                epilogue: EPILOGUE_STORE,
                out: scratch.projected.address - 2 * first_feature as u64,
                ..params
            },
            Output::Added(out) => GemmParams { epilogue: EPILOGUE_ADD, out, ..params },
            Output::Stored(out) => GemmParams { epilogue: EPILOGUE_STORE, out, ..params },
            Output::Partials(_) => GemmParams { epilogue: EPILOGUE_PARTIALS, out: scratch.gates.address, ..params },
            Output::Gated(consumer) => GemmParams {
                epilogue: if codes_in_epilogue(matrix, consumer) { EPILOGUE_GATED_CODES } else { EPILOGUE_GATED },
                out: scratch.mixed.address,
                out_stride: consumer.inputs as i32,
                gated: on.encoded(Side::Mixed, consumer),
                wide_scales: scratch.wide_scales.address,
                ..params
            },
        }
    }
}
