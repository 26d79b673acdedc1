//! The scratch memory and the tiles of a mixture of experts.

use super::portable_tiles::TILE_ROWS;
use crate::params::ExpertTile;
use hunch_core::model::{Geometry, Routing};

/// Offsets into the experts' scratch, for one panel.
pub struct Places {
    pub shuffled: usize,
    pub gated: usize,
    /// The routed experts' outputs by place, and then the shared expert's by row.
    pub outputs: usize,
    pub weights: usize,
    pub places: usize,
    pub sources: usize,
    pub tiles: usize,
    pub end: usize,
}

impl Places {
    pub fn new(g: &Geometry, routing: Routing, rows: usize) -> Self {
        let slots = rows * routing.chosen;
        let mut end = 0;
        let mut take = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(256);
            start
        };
        Self {
            shuffled: take(rows * g.hidden * 2),
            gated: take(slots * routing.width * 2),
            outputs: take((slots + rows) * g.hidden * 2),
            weights: take((slots + rows) * 4),
            places: take(slots * 4),
            sources: take(slots * 4),
            tiles: take(most_tiles(routing, rows, TILE_ROWS[0]) * size_of::<ExpertTile>()),
            end,
        }
    }
}

/// Each expert that has any row may leave one tile partly empty.
pub fn most_tiles(routing: Routing, rows: usize, tile_rows: usize) -> usize {
    let slots = rows * routing.chosen;
    slots / tile_rows + routing.experts.min(slots)
}

/// For the portable GEMM, an index into [`TILE_ROWS`]: the shortest tile if it holds half as many rows again as an
/// expert gets on average, and else the next. The longest leaves too many rows empty.
pub fn choose_portable_tile(routing: Routing, rows: usize) -> usize {
    usize::from(3 * rows * routing.chosen > 2 * routing.experts * TILE_ROWS[0])
}
