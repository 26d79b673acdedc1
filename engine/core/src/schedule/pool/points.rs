//! Where a causal state has its kept points. One takes as much room as the keys of a thousand rows or two, so they
//! are few: close together near the end, where the next request most often differs, and far apart before that.

use crate::pack::{POINT_ROWS, PackLayout};
use crate::pass::Mask;
use alloc::{vec, vec::Vec};

/// The last point is at least so far from the state's end, whose closing brackets a longer state has later.
const CLOSING_ROWS: usize = 32;
/// The rows between two points near the end.
const NEAR_ROWS: usize = 4 * POINT_ROWS;
/// The rows between two points anywhere.
const FAR_ROWS: usize = 16 * POINT_ROWS;

/// Whether a state whose last point is at `last` has one at `point`. Once it has not, no longer state has.
pub fn is_wanted(point: usize, last: usize) -> bool {
    let is_near = point.is_multiple_of(NEAR_ROWS) && last - point < 2 * NEAR_ROWS;
    point == last || is_near || point.is_multiple_of(FAR_ROWS)
}

/// The points of a state of `rows` that come after its `held_rows`. If an earlier state shares its first
/// `shared_rows` and no more, others may part from it there too, so it gets a point there as well.
pub fn points(mask: Mask, rows: usize, held_rows: usize, shared_rows: usize) -> Vec<usize> {
    if mask == Mask::Bidirectional {
        return if held_rows < rows { vec![rows] } else { Vec::new() };
    }
    let last = rows.saturating_sub(CLOSING_ROWS) / POINT_ROWS * POINT_ROWS;
    let fork = shared_rows / POINT_ROWS * POINT_ROWS;
    let candidates = (held_rows + POINT_ROWS..=last).step_by(POINT_ROWS);
    candidates.filter(|&point| point == fork || is_wanted(point, last)).collect()
}

/// About the pages that a state of so many rows takes, with its kept points.
pub fn state_pages(layout: &PackLayout, mask: Mask, rows: usize) -> usize {
    layout.pack_pages(rows) + points(mask, rows, 0, 0).len() * layout.point_pages()
}

#[test]
fn a_state_has_few_points_and_a_grown_one_has_those_of_a_cold_one() {
    assert_eq!(points(Mask::Causal, 1100, 0, 0), [960]);
    assert_eq!(points(Mask::Causal, 1290, 0, 700), [640, 960]);
    assert_eq!(points(Mask::Causal, 13_500, 0, 0), [5120, 10_240, 11_520, 12_800, 13_440]);
    assert_eq!(points(Mask::Causal, 13_700, 13_440, 13_440), [0; 0]);
    assert_eq!(points(Mask::Bidirectional, 13_500, 0, 9000), [13_500]);

    let mut grown: Vec<usize> = Vec::new();
    for rows in (1024..40_000).step_by(217) {
        let held_rows = grown.last().copied().unwrap_or(0);
        grown.extend(points(Mask::Causal, rows, held_rows, held_rows));
        let last = grown[grown.len() - 1];
        grown.retain(|&point| is_wanted(point, last));
        assert_eq!(grown, points(Mask::Causal, rows, 0, 0));
    }
}
