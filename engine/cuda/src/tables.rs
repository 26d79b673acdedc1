//! Turns a plan into the tables that tell attention and DeltaNet blocks what they own. No driver in here.

use crate::params::*;
use hunch_core::pack::{Pack, PackLayout};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::{CHUNK_ROWS, Panel, Plan};
use hunch_core::{Error, Result};
use std::ops::Range;

/// DeltaNet states that a pass can hold at once: one for each fork under way, and for a segment cut by a panel's end.
pub const STATE_SLOTS: usize = 16;

/// What a row takes if it is a whole segment with a pack, which is the most.
pub const TABLE_BYTES_PER_ROW: usize =
    8 + 2 * size_of::<SegmentEntry>() + size_of::<AttentionTile>() + size_of::<DeltaChunk>() + size_of::<DeltaSpan>();

/// Where a lane's keys and values, its slots and the pool start in the arena's paged memory.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    pub layout: PackLayout,
    pub keys: usize,
    pub slots: usize,
    pub packs: usize,
}

impl Pages {
    /// Of the pass's first row, in that attention layer.
    pub fn own_keys(&self, pass: &Pass, layer: usize) -> usize {
        pass.stores().map_or(self.keys, |pack| self.packs + self.layout.keys_page(pack, layer))
    }

    fn pack_slot(&self, pack: Pack) -> i32 {
        (self.packs + self.layout.state_page(pack, 0)) as i32
    }
}

/// Ranges of the tables.
#[derive(Debug, Default)]
pub struct PanelTables {
    pub tiles: Range<usize>,
    pub chunks: Range<usize>,
    /// Spans, grouped so that each starts from the state of an earlier wave or panel.
    pub waves: Vec<Range<usize>>,
}

#[derive(Debug, Default)]
pub struct Tables {
    pub positions: Vec<i32>,
    pub reads: Vec<i32>,
    pub segments: Vec<SegmentEntry>,
    pub tiles: Vec<AttentionTile>,
    pub chunks: Vec<DeltaChunk>,
    pub spans: Vec<DeltaSpan>,
    /// By [`Panel::index`].
    pub panels: Vec<PanelTables>,
}

/// Where a segment's latest span left off.
#[derive(Clone, Copy)]
struct Carried {
    slot: i32,
    panel: usize,
    wave: usize,
    tail: [i32; 3],
}

struct Forks {
    pages: Pages,
    carried: Vec<Option<Carried>>,
    last_child: Vec<Option<usize>>,
    free_slots: Vec<i32>,
}

impl Tables {
    /// `group` is the number of query heads that share a key head.
    pub fn new(plan: &Plan, group: usize, pages: Pages) -> Result<Self> {
        let segments = plan.pass.segments();
        let mut tables = Self { reads: plan.pass.reads().iter().map(|&row| row as i32).collect(), ..Self::default() };
        let mut forks = Forks {
            carried: vec![None; segments.len()],
            last_child: vec![None; segments.len()],
            free_slots: (0..STATE_SLOTS)
                .rev()
                .map(|slot| (pages.slots + slot * pages.layout.state_pages) as i32)
                .collect(),
            pages,
        };
        // Packs are entries after the pass's own.
        let mut packs = Vec::new();
        for (index, segment) in segments.iter().enumerate() {
            tables.positions.extend((0..segment.rows.len()).map(|row| (segment.position + row) as i32));
            packs.extend(segment.pack.map(|pack| SegmentEntry {
                first_row: (pages.packs + pages.layout.keys_page(pack, 0)) as i32,
                layer_rows: pack.rows as i32,
                rows: pack.rows as i32,
                parent: NO_PARENT,
                ..SegmentEntry::default()
            }));
            let parent = segment.pack.map(|_| segments.len() + packs.len() - 1).or(segment.parent);
            tables.segments.push(SegmentEntry {
                first_row: (pages.own_keys(&plan.pass, 0) + segment.rows.start) as i32,
                layer_rows: plan.pass.stores().map_or(0, |pack| pack.rows as i32),
                rows: segment.rows.len() as i32,
                position: segment.position as i32,
                parent: parent.map_or(NO_PARENT, |parent| parent as i32),
                causal: (segment.mask == Mask::Causal).into(),
            });
            if let Some(parent) = segment.parent {
                forks.last_child[parent] = Some(index);
            }
        }
        tables.segments.extend(packs);
        for panel in &plan.panels {
            let (first_chunk, tiles) = (tables.chunks.len(), tables.add_tiles(panel, group));
            let waves = tables.add_waves(&plan.pass, panel, &mut forks)?;
            tables.panels.push(PanelTables { tiles, chunks: first_chunk..tables.chunks.len(), waves });
        }
        for panel in &plan.read_panels {
            let tiles = tables.add_tiles(panel, group);
            tables.panels.push(PanelTables { tiles, ..PanelTables::default() });
        }
        Ok(tables)
    }

    /// Later rows first: they see the most keys, and the longest blocks should not start last.
    fn add_tiles(&mut self, panel: &Panel, group: usize) -> Range<usize> {
        let first = self.tiles.len();
        for span in panel.spans.iter().rev() {
            let starts = (0..span.rows * group).step_by(ATTENTION_TILE_QUERIES as usize).rev();
            self.tiles.extend(starts.map(|first_query| AttentionTile {
                segment: span.segment as i32,
                offset: span.offset as i32,
                panel_row: span.panel_row as i32,
                rows: span.rows as i32,
                first_query: first_query as i32,
            }));
        }
        first..self.tiles.len()
    }

    fn add_waves(&mut self, pass: &Pass, panel: &Panel, forks: &mut Forks) -> Result<Vec<Range<usize>>> {
        let (panel_chunk, mut waves, mut spent_slots) = (self.chunks.len(), Vec::<Vec<DeltaSpan>>::new(), Vec::new());
        for span in &panel.spans {
            let segment = &pass.segments()[span.segment];
            let source = if span.offset > 0 { Some(span.segment) } else { segment.parent };
            let in_pack =
                |pack| Carried { slot: forks.pages.pack_slot(pack), panel: usize::MAX, wave: 0, tail: [ZERO_ROW; 3] };
            let before = source.map_or(segment.pack.map(in_pack), |source| forks.carried[source]);
            let (mut history, wave) = match before {
                None => ([ZERO_ROW; 3], 0),
                Some(before) if before.panel == panel.index => (before.tail, before.wave + 1),
                Some(before) => ([0, 1, 2].map(|row| FIRST_SAVED_ROW - (4 * before.slot + row)), 0),
            };
            let is_last_reader =
                span.offset > 0 || source.is_some_and(|parent| forks.last_child[parent] == Some(span.segment));

            let first_chunk = (self.chunks.len() - panel_chunk) as i32;
            for start in (0..span.rows).step_by(CHUNK_ROWS) {
                let (panel_row, rows) = ((span.panel_row + start) as i32, CHUNK_ROWS.min(span.rows - start) as i32);
                self.chunks.push(DeltaChunk { panel_row, rows, history });
                history = [rows - 3, rows - 2, rows - 1]
                    .map(|row| if row < 0 { history[(row + 3) as usize] } else { panel_row + row });
            }

            // An only child that directly follows its parent runs on in the same blocks, and the state needs no slot.
            let runs_on = before.filter(|before| {
                before.panel == panel.index && source.is_some_and(|parent| parent + 1 == span.segment && is_last_reader)
            });
            let wave = runs_on.map_or(wave, |before| before.wave);
            waves.resize(waves.len().max(wave + 1), Vec::new());
            let mut start = (first_chunk, before.map_or(NO_SLOT, |before| before.slot));
            if let Some(parent) = runs_on.and_then(|_| waves[wave].pop()) {
                start = (parent.first_chunk, parent.slot_in);
                forks.free_slots.push(parent.slot_out);
            } else if is_last_reader {
                spent_slots.extend(before.map(|before| before.slot));
            }

            let mut slot_out = pass.stores().map_or(NO_SLOT, |pack| forks.pages.pack_slot(pack));
            if span.offset + span.rows < segment.rows.len() || forks.last_child[span.segment].is_some() {
                slot_out = forks.free_slots.pop().ok_or_else(|| {
                    Error(format!("the pass has more than {STATE_SLOTS} states with questions under way at once"))
                })?;
                forks.carried[span.segment] = Some(Carried { slot: slot_out, panel: panel.index, wave, tail: history });
            }
            let ((first_chunk, slot_in), end) = (start, (self.chunks.len() - panel_chunk) as i32);
            waves[wave].push(DeltaSpan { first_chunk, chunks: end - first_chunk, slot_in, slot_out, tail: history });
        }
        // Only now, since spans of one wave run side by side.
        forks.free_slots.extend(spent_slots);
        let append = |wave: Vec<DeltaSpan>| {
            self.spans.extend(&wave);
            self.spans.len() - wave.len()..self.spans.len()
        };
        Ok(waves.into_iter().map(append).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables(segments: &[(usize, Option<usize>)], panel_rows: usize) -> Result<Tables> {
        let mut pass = Pass::default();
        for &(rows, parent) in segments {
            pass.push(&vec![0; rows], parent, Mask::Bidirectional);
        }
        pass.read_last(0);
        let layout = PackLayout { page_bytes: 1024, state_pages: 1, delta_layers: 3, attention_layers: 1 };
        Tables::new(&Plan::new(pass, panel_rows), 6, Pages { layout, keys: STATE_SLOTS, slots: 0, packs: 1 << 20 })
    }

    #[test]
    fn the_convolution_reaches_back_through_short_ancestors() {
        let tables = tables(&[(1, None), (1, Some(0)), (70, Some(1)), (5, Some(0))], 1024).unwrap();
        let histories: Vec<_> = tables.chunks.iter().map(|chunk| chunk.history).collect();
        assert_eq!(histories, [[-1, -1, -1], [-1, -1, 0], [-1, 0, 1], [63, 64, 65], [-1, -1, 0]]);
        assert_eq!(tables.panels[0].waves, [0..1, 1..3]);
        let runs: Vec<_> = tables.spans.iter().map(|span| (span.first_chunk, span.chunks)).collect();
        assert_eq!(runs, [(0, 1), (1, 3), (4, 1)]);
    }

    #[test]
    fn a_long_state_with_many_questions_needs_three_slots() {
        let mut segments = vec![(1000, None)];
        segments.extend([(150, Some(0)); 40]);
        let tables = tables(&segments, 128).unwrap();
        assert_eq!(tables.spans.iter().map(|span| span.slot_out).max(), Some(2));
        assert!(tables.spans.iter().all(|span| span.slot_in != span.slot_out));
    }

    #[test]
    fn too_many_forks_at_once_are_an_error() {
        let segments: Vec<_> =
            (0..=STATE_SLOTS).flat_map(|state| [(5, None), (5, Some(3 * state)), (5, Some(3 * state))]).collect();
        assert!(tables(&segments, 4096).unwrap_err().0.contains("more than 16 states"));
        assert!(tables(&segments, 128).is_ok());
    }
}
