//! Turns a plan into the tables that tell attention and DeltaNet blocks what they own. No driver in here.

use super::waves::States;
use crate::params::*;
use hunch_core::Result;
use hunch_core::pack::{Held, MAX_PACKS, POINT_ROWS, Pack, PackLayout};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::{CHUNK_ROWS, Panel, Plan};
use std::ops::Range;

/// DeltaNet states that a pass can hold at once: one for each fork under way, and for a segment cut by a panel's end.
pub const STATE_SLOTS: usize = 16;

/// The most rows that one pass may read.
pub const MOST_READS: usize = 1024;

/// What a row takes if it is a whole segment that continues held knowledge and a held state, which is the most.
const TABLE_BYTES_PER_ROW: usize = 4
    + size_of::<Position>()
    + 3 * size_of::<KeyRun>()
    + size_of::<AttentionTile>()
    + size_of::<DeltaChunk>()
    + size_of::<DeltaSpan>();

const _: () = assert!(
    POINT_ROWS.is_multiple_of(SM90_ATTENTION_KEYS as usize) && POINT_ROWS.is_multiple_of(CHUNK_ROWS),
    "a kept point must cut no tile of keys and no chunk; the portable tile is half a chunk"
);

/// The most bytes of the tables of a pass of `rows`.
pub fn table_bytes(rows: usize) -> usize {
    (rows + MOST_READS) * TABLE_BYTES_PER_ROW + MAX_PACKS * size_of::<KeyRun>()
}

/// Where a pass's keys and values, its slots and the pool start in the arena's paged memory.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    pub layout: PackLayout,
    pub keys: usize,
    pub slots: usize,
    pub packs: usize,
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
    pub positions: Vec<Position>,
    pub reads: Vec<i32>,
    pub runs: Vec<KeyRun>,
    pub tiles: Vec<AttentionTile>,
    pub chunks: Vec<DeltaChunk>,
    pub spans: Vec<DeltaSpan>,
    /// By [`Panel::index`].
    pub panels: Vec<PanelTables>,
}

/// Two runs of a segment's list of keys.
struct SegmentRuns {
    first: i32,
    /// The run of its rows that the pass computes.
    own: i32,
}

impl Tables {
    /// `group` is the number of query heads that share a key head.
    pub fn new(plan: &Plan, group: usize, pages: Pages) -> Result<Self> {
        let pass = &plan.pass;
        let mut tables = Self { reads: pass.reads().iter().map(|&row| row as i32).collect(), ..Self::default() };
        for segment in pass.segments() {
            // The places of a joint head's held rows come first, and are never turned.
            tables.positions.resize(segment.rows.start, Position { parts: [0; 3] });
            let position = |offset| Position { parts: segment.position_at(offset).0.map(|part| part as i32) };
            tables.positions.extend((0..segment.rows.len()).map(position));
        }
        let runs = tables.add_runs(pass, pages);

        let mut states = States::new(pass, pages);
        for panel in &plan.panels {
            let tiles = tables.add_tiles(pass, &runs, panel, group);
            let work = states.through(panel)?;
            let chunks = append(&mut tables.chunks, &work.chunks);
            let waves = work.waves.iter().map(|wave| append(&mut tables.spans, wave)).collect();
            tables.panels.push(PanelTables { tiles, chunks, waves });
        }
        for panel in &plan.read_panels {
            let tiles = tables.add_tiles(pass, &runs, panel, group);
            tables.panels.push(PanelTables { tiles, ..PanelTables::default() });
        }
        Ok(tables)
    }

    /// Lists the keys that each segment sees: its held beginning, the rest of its own, and then its parent's list. So
    /// they are met in the same order whatever is held.
    fn add_runs(&mut self, pass: &Pass, pages: Pages) -> Vec<SegmentRuns> {
        let in_pool = |pack: Pack, next| KeyRun {
            first_row: (pages.packs + pages.layout.keys_page(pack, 0)) as i32,
            layer_rows: pack.rows as i32,
            rows: pack.rows as i32,
            next,
        };
        let mut lists: Vec<SegmentRuns> = Vec::new();
        for segment in pass.segments() {
            let (ancestors, beginning) = match segment.held.as_deref() {
                Some(Held { ancestors, beginning, .. }) => (&ancestors[..], &beginning[..]),
                None => Default::default(),
            };
            // A list is built from its end.
            let mut first = segment.parent.map_or(NO_RUN, |parent| lists[parent].first);
            for &pack in ancestors {
                first = self.add_run(in_pool(pack, first));
            }
            let first_row = (pages.keys + segment.rows.start) as i32;
            let own = self.add_run(KeyRun { first_row, layer_rows: 0, rows: segment.rows.len() as i32, next: first });
            first = own;
            for &pack in beginning.iter().rev() {
                first = self.add_run(in_pool(pack, first));
            }
            lists.push(SegmentRuns { first, own });
        }
        lists
    }

    fn add_run(&mut self, run: KeyRun) -> i32 {
        self.runs.push(run);
        self.runs.len() as i32 - 1
    }

    /// Later rows first: they see the most keys, and the longest blocks should not start last.
    fn add_tiles(&mut self, pass: &Pass, runs: &[SegmentRuns], panel: &Panel, group: usize) -> Range<usize> {
        let first = self.tiles.len();
        for span in panel.spans.iter().rev() {
            let segment = &pass.segments()[span.segment];
            let starts = (0..span.rows * group).step_by(ATTENTION_TILE_QUERIES as usize).rev();
            self.tiles.extend(starts.map(|first_query| AttentionTile {
                first_run: runs[span.segment].first,
                causal_run: if segment.mask == Mask::Causal { runs[span.segment].own } else { NO_RUN },
                offset: span.offset as i32,
                pass_row: (segment.rows.start + span.offset) as i32,
                panel_row: span.panel_row as i32,
                rows: span.rows as i32,
                first_query: first_query as i32,
            }));
        }
        first..self.tiles.len()
    }
}

/// Extends a table, and returns the range of the new entries.
fn append<T: Copy>(table: &mut Vec<T>, entries: &[T]) -> Range<usize> {
    table.extend_from_slice(entries);
    table.len() - entries.len()..table.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hunch_core::pack::{Kept, Reuse};

    const POOL: usize = 1 << 20;
    const PAGES: Pages = Pages {
        layout: PackLayout {
            page_bytes: 1024,
            state_pages: 1,
            delta_layers: 3,
            attention_layers: 1,
            head_row_bytes: 0,
        },
        keys: STATE_SLOTS,
        slots: 0,
        packs: POOL,
    };

    fn tables(segments: &[(usize, Option<usize>)], panel_rows: usize) -> Result<Tables> {
        let mut pass = Pass::default();
        for &(rows, parent) in segments {
            pass.push(&vec![0; rows], parent, Mask::Bidirectional);
        }
        pass.read_last(0);
        Tables::new(&Plan::new(pass, panel_rows), 6, PAGES)
    }

    #[test]
    fn a_held_beginning_comes_first_in_its_list_and_a_kept_point_ends_a_wave() {
        let mut pass = Pass::default();
        let knowledge = pass.push(&[0; 7], None, Mask::Causal);
        let state = pass.push(&[0; 1400], Some(knowledge), Mask::Causal);
        let question = pass.push(&[0; 5], Some(state), Mask::Causal);
        pass.read_last(question);
        let pack = |first_page, rows| Pack { first_page, rows };
        let held =
            Held { ancestors: vec![pack(0, 7)], beginning: vec![pack(10, 640), pack(700, 320)], point_page: 1020 };
        let kept = vec![(state, Kept { offset: 960, pack: pack(2000, 320), point_page: 2320 })];
        let tables = Tables::new(&Plan::new(pass.reusing(&Reuse { held: Some(held), kept }), 1024), 6, PAGES).unwrap();

        let run = |index: i32| usize::try_from(index).ok().map(|index| &tables.runs[index]);
        let list = std::iter::successors(run(tables.tiles[0].first_run), |before| run(before.next));
        assert_eq!(Vec::from_iter(list.map(|run| run.rows)), [5, 640, 320, 440, 7]);
        assert_eq!((tables.panels[0].waves.len(), tables.positions[0].parts), (2, [967; 3]));
        let spans = Vec::from_iter(tables.spans.iter().map(|span| (span.chunks, span.slot_in, span.slot_out)));
        let point = |page| POOL as i32 + page;
        assert_eq!(spans, [(5, point(1020), point(2320)), (3, point(2320), NO_SLOT)]);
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
