//! Lists the keys that each segment's queries see: its held beginning, the rest of its own, and then its parent's list.
//! So they are met in the same order whatever is held. Keys in BF16 and keys in INT8 have a list each.

use super::tables::Pages;
use crate::params::*;
use hunch_core::pack::{Held, Pack};
use hunch_core::pass::{Mask, Pass, Segment};
use std::ops::Range;

/// The lists of one format of keys.
pub struct KeyLists {
    by_segment: Vec<KeyList>,
}

impl KeyLists {
    /// Adds the runs of the keys whose place in their own segment is among `places`.
    pub fn new(pass: &Pass, pages: Pages, places: Range<usize>, runs: &mut Vec<KeyRun>) -> Self {
        // A list is built from its end. This puts some keys before it, of which the first has that place.
        let mut prepend = |list: i32, keys: KeyRun, first_place: usize| {
            let wanted = places.start.max(first_place)..places.end.min(first_place + keys.rows as usize);
            if wanted.is_empty() {
                return list;
            }
            let first_row = keys.first_row + (wanted.start - first_place) as i32;
            runs.push(KeyRun { first_row, rows: wanted.len() as i32, next: list, ..keys });
            runs.len() as i32 - 1
        };
        let mut by_segment: Vec<KeyList> = Vec::new();
        for segment in pass.segments() {
            let (ancestors, beginning) = match segment.held.as_deref() {
                Some(Held { ancestors, beginning, .. }) => (&ancestors[..], &beginning[..]),
                None => Default::default(),
            };
            let mut after_own = segment.parent.map_or(NO_RUN, |parent| by_segment[parent].first_run);
            for &pack in ancestors {
                after_own = prepend(after_own, in_pool(pages, pack), 0);
            }
            let own = prepend(after_own, in_pass(pages, segment), segment.held_rows);
            let mut first_run = own;
            let mut first_place = segment.held_rows;
            for &pack in beginning.iter().rev() {
                first_place -= pack.rows;
                first_run = prepend(first_run, in_pool(pages, pack), first_place);
            }
            let causal_run = if segment.mask == Mask::Causal && own != after_own { own } else { NO_RUN };
            let causal_first_key = places.start.saturating_sub(segment.held_rows).min(segment.rows.len()) as i32;
            by_segment.push(KeyList { first_run, causal_run, causal_first_key });
        }
        Self { by_segment }
    }

    /// The list for queries of a segment that end with the `last_row`th of those that the pass computes.
    pub fn seen(&self, segment: usize, last_row: usize, runs: &[KeyRun]) -> KeyList {
        let list = self.by_segment[segment];
        if list.causal_run == NO_RUN || list.causal_first_key <= last_row as i32 {
            return list;
        }
        // The run is hidden from them all. It heads the list, since no held row of the segment comes after it.
        KeyList { first_run: runs[list.causal_run as usize].next, causal_run: NO_RUN, causal_first_key: 0 }
    }
}

fn in_pool(pages: Pages, pack: Pack) -> KeyRun {
    let first_row = (pages.packs + pages.layout.keys_page(pack, 0)) as i32;
    KeyRun { first_row, layer_rows: pack.rows as i32, rows: pack.rows as i32, next: NO_RUN }
}

fn in_pass(pages: Pages, segment: &Segment) -> KeyRun {
    let first_row = (pages.keys + segment.rows.start) as i32;
    KeyRun { first_row, layer_rows: 0, rows: segment.rows.len() as i32, next: NO_RUN }
}
