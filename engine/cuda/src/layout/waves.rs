//! Turns a pass's spans into DeltaNet's chunks, and groups them in waves of spans that can run side by side.
//!
//! A state passes from one span to another through a slot: one of the pass's own, or a kept point in the pool.

use super::tables::{Pages, STATE_SLOTS};
use crate::params::*;
use hunch_core::pass::Pass;
use hunch_core::plan::{CHUNK_ROWS, Panel, Span};
use hunch_core::{Error, Result};

/// Where a state was left.
#[derive(Clone, Copy)]
struct Carried {
    slot: i32,
    /// The panel in which it was left, or `None` if an earlier pass left it.
    panel: Option<usize>,
    wave: usize,
    /// The last three rows before it, by their names in that panel.
    tail: [i32; 3],
}

/// One panel's work.
#[derive(Default)]
pub struct PanelWaves {
    pub chunks: Vec<DeltaChunk>,
    /// The spans, grouped so that each starts from the state of an earlier wave or panel.
    pub waves: Vec<Vec<DeltaSpan>>,
}

/// Follows the states of one pass through its panels, in order.
pub struct States<'a> {
    pass: &'a Pass,
    pages: Pages,
    /// Where each segment's latest span left off.
    carried: Vec<Option<Carried>>,
    last_child: Vec<Option<usize>>,
    free_slots: Vec<i32>,
}

/// The names of the three rows that a slot holds beside its state.
fn saved_rows(slot: i32) -> [i32; 3] {
    [0, 1, 2].map(|row| FIRST_SAVED_ROW - (4 * slot + row))
}

/// Appends a span's chunks, the first of which comes after the rows `history`. Returns the span's last three rows.
fn add_chunks(chunks: &mut Vec<DeltaChunk>, span: &Span, mut history: [i32; 3]) -> [i32; 3] {
    for start in (0..span.rows).step_by(CHUNK_ROWS) {
        let panel_row = (span.panel_row + start) as i32;
        let rows = CHUNK_ROWS.min(span.rows - start) as i32;
        chunks.push(DeltaChunk { panel_row, rows, history });
        let name = |row: i32| if row < 0 { history[(row + 3) as usize] } else { panel_row + row };
        history = [rows - 3, rows - 2, rows - 1].map(name);
    }
    history
}

impl<'a> States<'a> {
    pub fn new(pass: &'a Pass, pages: Pages) -> Self {
        let mut last_child = vec![None; pass.segments().len()];
        for (index, segment) in pass.segments().iter().enumerate() {
            if let Some(parent) = segment.parent {
                last_child[parent] = Some(index);
            }
        }
        let own_slot = |number| (pages.slots + number * pages.layout.state_pages) as i32;
        let free_slots = (0..STATE_SLOTS).rev().map(own_slot).collect();
        Self { pass, pages, carried: vec![None; last_child.len()], last_child, free_slots }
    }

    /// The work of the next panel.
    pub fn through(&mut self, panel: &Panel) -> Result<PanelWaves> {
        let PanelWaves { mut chunks, mut waves } = PanelWaves::default();
        let mut spent_slots = Vec::new();
        for span in &panel.spans {
            // What it starts from.
            let before = self.before(span);
            let in_this_panel = before.filter(|before| before.panel == Some(panel.index));
            let history = match (in_this_panel, before) {
                (Some(before), _) => before.tail,
                (None, Some(before)) => saved_rows(before.slot),
                (None, None) => [ZERO_ROW; 3],
            };
            let mut first_chunk = chunks.len() as i32;
            let mut slot_in = before.map_or(NO_SLOT, |before| before.slot);
            let mut wave = in_this_panel.map_or(0, |before| before.wave + 1);
            let tail = add_chunks(&mut chunks, span, history);

            // An only child that directly follows its parent runs on in the same blocks, and the state needs no slot.
            let frees_slot = self.is_last_reader(span) && before.is_some_and(|before| self.is_own(before.slot));
            let follows_parent = self.pass.segments()[span.segment].parent.is_some_and(|it| it + 1 == span.segment);
            if frees_slot && follows_parent && in_this_panel.is_some() {
                wave -= 1;
                let parent = waves[wave].pop().expect("its parent is the latest span");
                first_chunk = parent.first_chunk;
                slot_in = parent.slot_in;
                self.free_slots.push(parent.slot_out);
            } else if frees_slot {
                spent_slots.push(slot_in);
            }

            // Where it leaves off.
            let slot_out = self.slot_after(span)?;
            self.carried[span.segment] = Some(Carried { slot: slot_out, panel: Some(panel.index), wave, tail });
            if wave == waves.len() {
                waves.push(Vec::new());
            }
            let count = chunks.len() as i32 - first_chunk;
            waves[wave].push(DeltaSpan { first_chunk, chunks: count, slot_in, slot_out, tail });
        }
        // Only now, since spans of one wave run side by side.
        self.free_slots.extend(spent_slots);
        Ok(PanelWaves { chunks, waves })
    }

    /// The state that a span continues: its own segment's, its parent's or a kept point's. `None` at a prompt's start.
    fn before(&self, span: &Span) -> Option<Carried> {
        let segment = &self.pass.segments()[span.segment];
        if span.offset > 0 {
            return self.carried[span.segment];
        }
        if let Some(parent) = segment.parent {
            return self.carried[parent];
        }
        let slot = self.point_slot(segment.held.as_ref()?.point_page);
        Some(Carried { slot, panel: None, wave: 0, tail: [ZERO_ROW; 3] })
    }

    /// Whether no later span starts from the same state as this one.
    fn is_last_reader(&self, span: &Span) -> bool {
        let parent = self.pass.segments()[span.segment].parent;
        span.offset > 0 || parent.is_some_and(|parent| self.last_child[parent] == Some(span.segment))
    }

    /// The slot for the state after a span: its kept point, one of the pass's own if a later span needs it, or none.
    fn slot_after(&mut self, span: &Span) -> Result<i32> {
        let segment = &self.pass.segments()[span.segment];
        let end = span.offset + span.rows;
        if let Some(kept) = segment.kept_at(span.offset).filter(|kept| kept.end() == end) {
            return Ok(self.point_slot(kept.point_page));
        }
        if end == segment.rows.len() && self.last_child[span.segment].is_none() {
            return Ok(NO_SLOT);
        }
        let crowded = || Error(format!("the pass has more than {STATE_SLOTS} states with questions under way at once"));
        self.free_slots.pop().ok_or_else(crowded)
    }

    /// The kernels add the layer's place to a slot in the pool.
    fn point_slot(&self, point_page: usize) -> i32 {
        (self.pages.packs + point_page) as i32
    }

    fn is_own(&self, slot: i32) -> bool {
        slot < self.pages.packs as i32
    }
}
