//! Turns a plan into the tables that tell attention and DeltaNet blocks what they own. No driver in here.

use super::key_runs::KeyLists;
use super::waves::States;
use crate::params::*;
use hunch_core::Result;
use hunch_core::pack::{MAX_PACKS, POINT_ROWS, PackLayout};
use hunch_core::pass::Pass;
use hunch_core::plan::{CHUNK_ROWS, Panel, Plan};
use std::ops::Range;

/// DeltaNet states that a pass can hold at once: one for each fork under way, and for a segment cut by a panel's end.
pub const STATE_SLOTS: usize = 16;

/// The most rows that one pass may read.
pub const MOST_READS: usize = 1024;

/// What a row takes if it is a whole segment, which is the most.
const TABLE_BYTES_PER_ROW: usize = 2 * 4
    + size_of::<Position>()
    + size_of::<KeyRun>()
    + size_of::<AttentionTile>()
    + size_of::<DeltaChunk>()
    + size_of::<DeltaSpan>();

const _: () = assert!(
    POINT_ROWS.is_multiple_of(SM90_ATTENTION_KEYS as usize) && POINT_ROWS.is_multiple_of(CHUNK_ROWS),
    "a kept point must cut no tile of keys and no chunk; the portable tile is half a chunk"
);

/// The most bytes of the tables of a pass of `rows`.
pub fn table_bytes(rows: usize) -> usize {
    // A request may continue held knowledge and a held state, each cut in two where its keys turn INT8. A cut in the
    // pass's own rows takes the room of the rows around it, which are not segments.
    let held_runs = 4 * MOST_READS + MAX_PACKS;
    (rows + MOST_READS) * TABLE_BYTES_PER_ROW + held_runs * size_of::<KeyRun>()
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
    pub has_int8_keys: Vec<i32>,
    pub reads: Vec<i32>,
    pub runs: Vec<KeyRun>,
    pub tiles: Vec<AttentionTile>,
    pub chunks: Vec<DeltaChunk>,
    pub spans: Vec<DeltaSpan>,
    /// By [`Panel::index`].
    pub panels: Vec<PanelTables>,
}

impl Tables {
    /// `group` is the number of query heads that share a key head. A segment's first `bf16_rows` have keys in BF16.
    pub fn new(plan: &Plan, group: usize, bf16_rows: usize, pages: Pages) -> Result<Self> {
        let pass = &plan.pass;
        let mut tables = Self { reads: pass.reads().iter().map(|&row| row as i32).collect(), ..Self::default() };
        for segment in pass.segments() {
            // The places of a joint head's held rows come first, and are never turned.
            tables.positions.resize(segment.rows.start, Position { parts: [0; 3] });
            let position = |offset| Position { parts: segment.position_at(offset).0.map(|part| part as i32) };
            tables.positions.extend((0..segment.rows.len()).map(position));
            tables.has_int8_keys.resize(segment.rows.start, 0);
            let is_int8 = |offset| i32::from(segment.held_rows + offset >= bf16_rows);
            tables.has_int8_keys.extend((0..segment.rows.len()).map(is_int8));
        }
        let lists =
            [0..bf16_rows, bf16_rows..usize::MAX].map(|places| KeyLists::new(pass, pages, places, &mut tables.runs));

        let mut states = States::new(pass, pages);
        for panel in &plan.panels {
            let tiles = tables.add_tiles(pass, &lists, panel, group);
            let work = states.through(panel)?;
            let chunks = append(&mut tables.chunks, &work.chunks);
            let waves = work.waves.iter().map(|wave| append(&mut tables.spans, wave)).collect();
            tables.panels.push(PanelTables { tiles, chunks, waves });
        }
        for panel in &plan.read_panels {
            let tiles = tables.add_tiles(pass, &lists, panel, group);
            tables.panels.push(PanelTables { tiles, ..PanelTables::default() });
        }
        Ok(tables)
    }

    /// Later rows first: they see the most keys, and the longest blocks should not start last.
    fn add_tiles(&mut self, pass: &Pass, [bf16, int8]: &[KeyLists; 2], panel: &Panel, group: usize) -> Range<usize> {
        const TILE_QUERIES: usize = ATTENTION_TILE_QUERIES as usize;
        let first = self.tiles.len();
        for span in panel.spans.iter().rev() {
            let segment = &pass.segments()[span.segment];
            for first_query in (0..span.rows * group).step_by(TILE_QUERIES).rev() {
                let last_row = span.offset + ((first_query + TILE_QUERIES - 1) / group).min(span.rows - 1);
                self.tiles.push(AttentionTile {
                    bf16_keys: bf16.seen(span.segment, last_row, &self.runs),
                    int8_keys: int8.seen(span.segment, last_row, &self.runs),
                    offset: span.offset as i32,
                    pass_row: (segment.rows.start + span.offset) as i32,
                    panel_row: span.panel_row as i32,
                    rows: span.rows as i32,
                    first_query: first_query as i32,
                });
            }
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
    use hunch_core::pack::{Held, Kept, Pack, Reuse};
    use hunch_core::pass::Mask;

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
        Tables::new(&Plan::new(pass, panel_rows), 6, usize::MAX, PAGES)
    }

    /// The first page and the rows of each run of a list.
    fn runs_of(tables: &Tables, list: KeyList) -> Vec<(i32, i32)> {
        let run = |index: i32| usize::try_from(index).ok().map(|index| &tables.runs[index]);
        let runs = std::iter::successors(run(list.first_run), |before| run(before.next));
        runs.map(|run| (run.first_row, run.rows)).collect()
    }

    #[test]
    fn keys_turn_int8_at_the_same_place_of_each_segment_held_or_not() {
        let mut pass = Pass::default();
        let knowledge = pass.push(&[0; 500], None, Mask::Bidirectional);
        let state = pass.push(&[0; 1000], Some(knowledge), Mask::Causal);
        pass.read_last(state);
        let own = |row: i32, rows| (STATE_SLOTS as i32 + row, rows);
        let cold = Tables::new(&Plan::new(pass.clone(), 2048), 1, 480, PAGES).unwrap();
        let tile = |first_query| *cold.tiles.iter().find(|tile| tile.first_query == first_query).unwrap();
        assert_eq!(runs_of(&cold, tile(896).bf16_keys), [own(500, 480), own(0, 480)]);
        assert_eq!(runs_of(&cold, tile(384).int8_keys), [own(980, 520), own(480, 20)]);
        assert_eq!(runs_of(&cold, tile(256).int8_keys), [own(480, 20)]);
        assert_eq!(cold.has_int8_keys, [vec![0; 480], vec![1; 20], vec![0; 480], vec![1; 520]].concat());

        let pack = |first_page, rows| Pack { first_page, rows };
        let beginning = vec![pack(1000, 320), pack(2000, 320)];
        let held = Some(Held { ancestors: vec![pack(0, 500)], beginning, point_page: 3000 });
        let warm =
            Tables::new(&Plan::new(pass.reusing(&Reuse { held, kept: Vec::new() }), 2048), 1, 480, PAGES).unwrap();
        let pooled = |page: i32, rows| (POOL as i32 + page, rows);
        assert_eq!(runs_of(&warm, warm.tiles[0].bf16_keys), [pooled(1000, 320), pooled(2000, 160), pooled(0, 480)]);
        assert_eq!(runs_of(&warm, warm.tiles[0].int8_keys), [pooled(2160, 160), own(0, 360), pooled(480, 20)]);
        assert_eq!(warm.has_int8_keys, [1; 360]);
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
        let tables =
            Tables::new(&Plan::new(pass.reusing(&Reuse { held: Some(held), kept }), 1024), 6, usize::MAX, PAGES)
                .unwrap();

        let list = runs_of(&tables, tables.tiles[0].bf16_keys);
        assert_eq!(Vec::from_iter(list.iter().map(|run| run.1)), [5, 640, 320, 440, 7]);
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
