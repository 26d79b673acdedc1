//! The scratch memory and the tiles of a mixture of experts.

use super::portable_tiles::TILE_ROWS;
use crate::params::ExpertTile;
use crate::suite::{Encoding, Suite};
use hunch_core::model::Routing;

/// Offsets into the experts' scratch, for one panel.
pub struct Offsets {
    /// The rows of the GEMMs: a place for each slot, and those that pad each expert's to whole groups.
    pub most_places: usize,
    /// What a GEMM reads, unless that is plain rows: the panel's rows shuffled, or codes by place.
    pub inputs: usize,
    pub row_scales: usize,
    pub gated: usize,
    pub outputs: usize,
    pub shared_outputs: usize,
    pub weights: usize,
    pub places: usize,
    pub sources: usize,
    pub tiles: usize,
    pub used_tiles: usize,
    pub end: usize,
}

impl Offsets {
    pub fn new(suite: Suite, hidden: usize, routing: Routing, rows: usize) -> Self {
        let slots = rows * routing.chosen;
        let most_places = most_tiles(routing, rows, group_rows(suite)) * group_rows(suite);
        let input_bytes = if suite.is_blackwell() {
            most_places * Encoding::Nvfp4Twice.row_bytes(hidden.max(routing.width))
        } else {
            rows * hidden * 2
        };
        let mut end = 0;
        let mut take = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(256);
            start
        };
        Self {
            most_places,
            inputs: take(input_bytes),
            row_scales: take(most_places * 4),
            gated: take(most_places * routing.width * 2),
            outputs: take(most_places * hidden * 2),
            shared_outputs: take(rows * hidden * 2),
            weights: take((slots + rows) * 4),
            places: take(slots * 4),
            sources: take(most_places * 4),
            tiles: take(most_tiles(routing, rows, TILE_ROWS[0]) * size_of::<ExpertTile>()),
            used_tiles: take(4),
            end,
        }
    }
}

/// An expert's first place is a multiple of this, since Blackwell's GEMMs read whole groups of rows.
pub fn group_rows(suite: Suite) -> usize {
    if suite.is_blackwell() { suite.group_rows() } else { 1 }
}

/// Each expert that has any row may leave all but one row of its last tile empty.
pub fn most_tiles(routing: Routing, rows: usize, tile_rows: usize) -> usize {
    let slots = rows * routing.chosen;
    (slots + routing.experts.min(slots) * (tile_rows - 1)) / tile_rows
}

/// For the portable GEMM, an index into [`TILE_ROWS`]: the shortest tile if it holds half as many rows again as an
/// expert gets on average, and else the next. The longest leaves too many rows empty.
pub fn choose_portable_tile(routing: Routing, rows: usize) -> usize {
    usize::from(3 * rows * routing.chosen > 2 * routing.experts * TILE_ROWS[0])
}

#[test]
fn no_routing_needs_more_tiles_than_the_most_and_some_needs_as_many() {
    let routing = Routing { experts: 3, chosen: 1, width: 64 };
    for (rows, tile_rows) in (1..40).flat_map(|rows| [1, 4, 16].map(|tile_rows| (rows, tile_rows))) {
        let shares =
            (0..=rows).flat_map(|first| (0..=rows - first).map(move |next| [first, next, rows - first - next]));
        let needed = shares.map(|counts: [usize; 3]| counts.iter().map(|count| count.div_ceil(tile_rows)).sum()).max();
        assert_eq!(needed, Some(most_tiles(routing, rows, tile_rows)), "{rows} rows in tiles of {tile_rows}");
    }
}
