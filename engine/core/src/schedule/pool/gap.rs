//! Finds free pages side by side, by sliding as few of the others down as it takes.

use crate::pack::Move;
use alloc::vec::Vec;

/// Pages that are taken.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub first_page: usize,
    pub pages: usize,
    pub is_movable: bool,
}

/// Pages that are free once the moves are made, in order.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap {
    pub first_page: usize,
    pub moves: Vec<Move>,
}

/// The gap of `pages` that takes the least moving, and of those the lowest. `taken` is in the order of its pages.
pub fn find_gap(taken: &[Stretch], pages: usize, capacity: usize) -> Option<Gap> {
    // The holes are numbered by the stretches before them. Those from `first` to `last` join if all between move.
    let hole_start = |hole: usize| taken[..hole].last().map_or(0, |before| before.first_page + before.pages);
    let hole_end = |hole: usize| taken.get(hole).map_or(capacity, |after| after.first_page);
    let mut best: Option<(usize, usize, usize)> = None;
    let mut first = 0;
    let mut moved_pages = 0;
    for last in 0..=taken.len() {
        match taken[..last].last() {
            Some(before) if before.is_movable => moved_pages += before.pages,
            _ => {
                first = last;
                moved_pages = 0;
            }
        }
        let is_enough = |first, moved_pages| hole_end(last) - hole_start(first) - moved_pages >= pages;
        while first < last && is_enough(first + 1, moved_pages - taken[first].pages) {
            moved_pages -= taken[first].pages;
            first += 1;
        }
        if is_enough(first, moved_pages) && best.is_none_or(|(least_pages, ..)| moved_pages < least_pages) {
            best = Some((moved_pages, first, last));
        }
    }

    let (_, first, last) = best?;
    let mut gap = Gap { first_page: hole_start(first), moves: Vec::new() };
    for stretch in &taken[first..last] {
        gap.moves.push(Move { from: stretch.first_page, to: gap.first_page, pages: stretch.pages });
        gap.first_page += stretch.pages;
    }
    Some(gap)
}

#[test]
fn the_least_is_moved_and_never_what_is_in_use() {
    let taken = |is_movable| {
        [(2, 10, true), (15, 1, is_movable), (18, 6, true)].map(|(first_page, pages, is_movable)| Stretch {
            first_page,
            pages,
            is_movable,
        })
    };
    let moving = |first_page, from, to, pages| Some(Gap { first_page, moves: [Move { from, to, pages }].into() });
    assert_eq!(find_gap(&taken(true), 3, 27), Some(Gap { first_page: 12, moves: Vec::new() }));
    assert_eq!(find_gap(&taken(true), 5, 27), moving(13, 15, 12, 1));
    assert_eq!(find_gap(&taken(false), 5, 27), moving(22, 18, 16, 6));
    assert_eq!(find_gap(&taken(false), 6, 27), None);
    assert_eq!(find_gap(&taken(true), 10, 27).map(|gap| (gap.first_page, gap.moves.len())), Some((17, 3)));
    assert_eq!(find_gap(&taken(true), 11, 27), None);
}
