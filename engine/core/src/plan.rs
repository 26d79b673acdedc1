//! Cuts a pass into panels: the rows that one step works on.

use crate::pack::Kept;
use crate::pass::Pass;
use alloc::vec::Vec;
use core::ops::Range;

/// A segment is only ever cut a multiple of this many rows from its start, so DeltaNet's chunks,
/// and with them the bits of the answer, do not depend on where the panels fall.
pub const CHUNK_ROWS: usize = 64;

/// So many chunks of the 27B are one wave of attention's blocks on a DGX Spark. A part of a wave takes as long.
const WAVE_CHUNKS: usize = 4;

/// Consecutive rows of one segment inside one panel, with no kept point among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub segment: usize,
    /// Rows of the segment before this span.
    pub offset: usize,
    pub rows: usize,
    /// Rows of the panel before this span.
    pub panel_row: usize,
}

/// The rows that one step works on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Panel {
    /// Its place among [`Plan::panels`] followed by [`Plan::read_panels`].
    pub index: usize,
    /// Its rows of the residual.
    pub rows: Range<usize>,
    pub spans: Vec<Span>,
}

impl Panel {
    /// Those of its rows that have at least `place` rows of their own segment before them, held or not.
    pub fn rows_from(&self, pass: &Pass, place: usize) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(move |span| {
            let earlier_rows = place.saturating_sub(pass.segments()[span.segment].held_rows + span.offset);
            (span.panel_row..span.panel_row + span.rows).skip(earlier_rows)
        })
    }
}

/// A pass, cut into panels.
#[derive(Clone, Debug)]
pub struct Plan {
    pub pass: Pass,
    /// The panels that cover the pass's rows in order.
    pub panels: Vec<Panel>,
    /// The panels that cover copies of the rows that are read, which follow the pass's own in the residual. Their spans
    /// are one row each.
    pub read_panels: Vec<Panel>,
}

impl Plan {
    /// Plans the fewest panels of at most `panel_rows`, each span counted in whole chunks, and evens them out.
    pub fn new(pass: Pass, panel_rows: usize) -> Self {
        let most_chunks = (panel_rows / CHUNK_ROWS).max(1);
        let chunks: usize = pass.segments().iter().map(|segment| segment.rows.len().div_ceil(CHUNK_ROWS)).sum();
        let mut panel_chunks = even_shares(chunks, most_chunks);

        let mut panels = Vec::new();
        let mut free_chunks = 0;
        for (index, segment) in pass.segments().iter().enumerate() {
            let mut offset = 0;
            while offset < segment.rows.len() {
                if free_chunks == 0 {
                    open(&mut panels, segment.rows.start + offset);
                    free_chunks = panel_chunks.next().expect("the shares cover every chunk");
                }
                let end = segment.kept_at(offset).map_or(segment.rows.len(), Kept::end);
                let rows = (end - offset).min(free_chunks * CHUNK_ROWS);
                extend(&mut panels, index, offset, rows);
                free_chunks -= rows.div_ceil(CHUNK_ROWS);
                offset += rows;
            }
        }

        let pass_panels = panels.len();
        for (read, &row) in pass.reads().iter().enumerate() {
            if read % (most_chunks * CHUNK_ROWS) == 0 {
                open(&mut panels, pass.tokens().len() + read);
            }
            let segment = pass.segments().partition_point(|segment| segment.rows.end <= row);
            extend(&mut panels, segment, row - pass.segments()[segment].rows.start, 1);
        }
        let read_panels = panels.split_off(pass_panels);
        Self { pass, panels, read_panels }
    }

    /// Rows that the residual must hold.
    pub fn residual_rows(&self) -> usize {
        self.pass.tokens().len() + self.pass.reads().len()
    }
}

/// The chunks of each of the fewest panels, evened out. Where `most_chunks` allows, they are whole waves.
fn even_shares(chunks: usize, most_chunks: usize) -> impl Iterator<Item = usize> {
    let unit = if most_chunks.is_multiple_of(WAVE_CHUNKS) { WAVE_CHUNKS } else { 1 };
    let units = chunks.div_ceil(unit);
    let panels = chunks.div_ceil(most_chunks);
    (0..panels).map(move |panel| (units / panels + usize::from(panel < units % panels)) * unit)
}

fn open(panels: &mut Vec<Panel>, row: usize) {
    panels.push(Panel { index: panels.len(), rows: row..row, spans: Vec::new() });
}

fn extend(panels: &mut [Panel], segment: usize, offset: usize, rows: usize) {
    let panel = panels.last_mut().expect("a panel is open");
    panel.spans.push(Span { segment, offset, rows, panel_row: panel.rows.len() });
    panel.rows.end += rows;
}
