//! All the device memory that passes use, allocated once: scratch for one panel, and a lane for each of two passes.

use crate::driver::{Context, Event, Memory, Staging, allocated_bytes};
use crate::gemm::{codes_in_epilogue, sm90::MOST_TILE_ROWS};
use crate::joint;
use crate::params::*;
use crate::tables::{Pages, STATE_SLOTS, TABLE_BYTES_PER_ROW};
use crate::weights::{Matrix, Vector};
use crate::{Card, Settings, Suite};
use hunch_core::formats::NVFP4_BLOCK;
use hunch_core::joint::Sizes as JointSizes;
use hunch_core::model::{DELTA_HEAD, Layer, Model};
use hunch_core::pack::PackLayout;
use hunch_core::plan::{CHUNK_ROWS, Plan};
use hunch_core::{Error, Result};
use std::sync::Arc;

/// The gates' few features would leave most of the card idle, so their inputs are cut this many ways.
pub const MOST_GATE_SLICES: usize = 8;
pub const MOST_READS: usize = 1024;
/// The SMs of the largest card, and so the most blocks that a persistent GEMM may be pinned to.
pub const MOST_BLOCKS: usize = 188;

/// Dead when a step ends, so passes share it. `T` is a size in bytes, or the memory.
pub struct Scratch<T> {
    pub normed: T,
    pub projected: T,
    pub mixed: T,
    pub normed_codes: T,
    pub mixed_codes: T,
    pub wide_scales: T,
    pub twin_memory: T,
    pub row_scales: T,
    pub gates: T,
    pub key_records: T,
    pub head_records: T,
    pub values: T,
    pub experts: T,
    pub logits: T,
}

/// What a paused pass holds.
pub struct Lane<T> {
    pub rows: usize,
    pub residual: T,
    pub pages: Pages,
    pub tables: T,
}

impl<T> Scratch<T> {
    fn map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<Scratch<U>> {
        Ok(Scratch {
            normed: f(&self.normed)?,
            projected: f(&self.projected)?,
            mixed: f(&self.mixed)?,
            normed_codes: f(&self.normed_codes)?,
            mixed_codes: f(&self.mixed_codes)?,
            wide_scales: f(&self.wide_scales)?,
            twin_memory: f(&self.twin_memory)?,
            row_scales: f(&self.row_scales)?,
            gates: f(&self.gates)?,
            key_records: f(&self.key_records)?,
            head_records: f(&self.head_records)?,
            values: f(&self.values)?,
            experts: f(&self.experts)?,
            logits: f(&self.logits)?,
        })
    }
}

impl<T> Lane<T> {
    fn map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<Lane<U>> {
        Ok(Lane { rows: self.rows, residual: f(&self.residual)?, pages: self.pages, tables: f(&self.tables)? })
    }
}

impl Lane<usize> {
    fn sized(width: usize, rows: usize, pages: Pages) -> Self {
        Self {
            rows,
            residual: (rows + MOST_READS) * width * 2,
            pages,
            tables: (rows + MOST_READS) * TABLE_BYTES_PER_ROW,
        }
    }
}

pub struct Sizes {
    panel_rows: usize,
    scratch: Scratch<usize>,
    /// The short lane, then the long.
    lanes: [Lane<usize>; 2],
    pack_pages: usize,
    joint: Option<JointSizes>,
}

impl Sizes {
    pub fn new(card: &Card, model: &Model<Matrix, Vector>, codes: usize, settings: Settings) -> Self {
        let (g, rows) = (&model.geometry, settings.panel_rows.unwrap_or(card.panel_rows(settings.suite)));
        let chunks = rows / CHUNK_ROWS;
        let most = |of: &dyn Fn(&Layer<Matrix, Vector>) -> usize| model.layers.iter().map(of).max().unwrap_or(0);
        let encoded = |readers: [&Matrix; 2]| {
            let row_bytes =
                readers.map(|reader| reader.encoding.map_or(0, |encoding| encoding.row_bytes(reader.inputs)));
            rows.next_multiple_of(128) * row_bytes[0].max(row_bytes[1]) + MOST_TILE_ROWS * 128
        };
        let gated =
            |layer: &Layer<_, _>| if codes_in_epilogue(&layer.gate_up, &layer.down) { 0 } else { g.intermediate };
        let has_twin_memory = settings.suite == Suite::Sm100 && card.twins(settings.suite);
        let joint = model.head.joint().map(|joint| joint.sizes);
        let joint_bytes = joint.map_or(0, |sizes| joint::Layout::new(sizes, settings.max_pass_rows, 0).bytes);
        let scratch = Scratch {
            normed: rows * g.hidden * 2,
            projected: joint_bytes.max(rows * g.key_value_outputs().end.max(g.delta_outputs()) * 2),
            mixed: rows * most(&|layer| layer.mixer_output.inputs.max(gated(layer))) * 2,
            normed_codes: most(&|layer| encoded([layer.mixer.input(), &layer.gate_up])),
            mixed_codes: most(&|layer| encoded([&layer.mixer_output, &layer.down])),
            wide_scales: rows * most(&|layer| g.intermediate - gated(layer)) / NVFP4_BLOCK * 2 * 2,
            twin_memory: if has_twin_memory { MOST_BLOCKS * SM100_TWIN_BLOCK_BYTES as usize } else { 0 },
            row_scales: rows * 4,
            gates: MOST_GATE_SLICES
                * rows
                * (2 * g.delta_value_heads).max(1).next_multiple_of(TILE_FEATURES as usize)
                * 4,
            key_records: chunks * g.delta_key_heads * DELTA_KEY_RECORD_BYTES as usize,
            head_records: chunks * g.delta_value_heads * DELTA_HEAD_RECORD_BYTES as usize,
            values: rows * g.delta_value_heads * DELTA_HEAD * 2,
            experts: crate::experts::scratch_bytes(g, rows),
            logits: MOST_READS * codes * 4,
        };
        let long = settings.max_pass_rows;
        let (short, layout) = (rows.min(long), PackLayout::new(model, 2));
        let slot_pages = STATE_SLOTS * layout.state_pages;
        let packs = short + long + 2 * slot_pages;
        // A joint head's keys and values take the residual's place.
        let width = g.hidden.max(joint.map_or(0, |sizes| 2 * sizes.width));
        let lane = |keys: usize, rows| Lane::sized(width, rows, Pages { layout, keys, slots: keys + rows, packs });
        let pack_pages = settings.pack_bytes as usize / layout.page_bytes;
        Self { panel_rows: rows, scratch, lanes: [lane(0, short), lane(short + slot_pages, long)], pack_pages, joint }
    }

    fn paged_bytes(&self) -> usize {
        let Pages { layout, packs, .. } = self.lanes[0].pages;
        (packs + self.pack_pages) * layout.page_bytes
    }

    /// As the driver allocates them, with the table of RoPE's frequencies.
    pub fn bytes(&self) -> u64 {
        let mut total = allocated_bytes(ATTENTION_ROTARY as usize / 2 * 4) + allocated_bytes(self.paged_bytes());
        let mut add = |&bytes: &usize| {
            total += allocated_bytes(bytes);
            Ok(())
        };
        let _ = (self.scratch.map(&mut add), self.lanes[0].map(&mut add), self.lanes[1].map(&mut add));
        total
    }
}

/// Each buffer but `paged` is an allocation of its own, so that a sanitizer sees an overrun.
pub struct Arena {
    pub panel_rows: usize,
    pub scratch: Scratch<Memory>,
    /// A lane is taken for as long as a pass holds a clone of it.
    lanes: [Arc<Lane<Memory>>; 2],
    /// Both lanes' keys, values and DeltaNet states and then the pool of packs, so that a page number finds any of them.
    pub paged: Memory,
    pub pack_pages: usize,
    pub rope_frequencies: Memory,
    /// Lies over `scratch.projected`.
    pub joint: Option<joint::Layout>,
    /// A panel's embedding rows or a batch of options' tokens, which are gathered on the host.
    pub embedded: Staging,
    /// The ends of a long pass's two latest steps.
    pub step_ends: [Event; 2],
}

impl Arena {
    pub fn new(context: &Arc<Context>, model: &Model, sizes: Sizes) -> Result<Self> {
        let allocate = |&bytes: &usize| Memory::new(context, bytes);
        let frequencies = model.geometry.rope_frequencies();
        let rope_frequencies = Memory::new(context, size_of_val(&frequencies[..]))?;
        context.write(rope_frequencies.address, &frequencies)?;
        let scratch = sizes.scratch.map(allocate)?;
        let joint = sizes.joint.map(|joint| joint::Layout::new(joint, sizes.lanes[1].rows, scratch.projected.address));
        Ok(Self {
            panel_rows: sizes.panel_rows,
            scratch,
            joint,
            lanes: [Arc::new(sizes.lanes[0].map(allocate)?), Arc::new(sizes.lanes[1].map(allocate)?)],
            paged: Memory::new(context, sizes.paged_bytes())?,
            pack_pages: sizes.pack_pages,
            rope_frequencies,
            embedded: Staging::new(context, sizes.scratch.normed.max(joint.map_or(0, |joint| joint.lexical_bytes)))?,
            step_ends: [Event::new(context)?, Event::new(context)?],
        })
    }

    pub fn long_lane(&self) -> &Lane<Memory> {
        &self.lanes[1]
    }

    /// The smallest free lane that holds the pass.
    pub fn admit(&self, plan: &Plan) -> Result<Arc<Lane<Memory>>> {
        let (rows, reads, most_rows) = (plan.pass.tokens().len(), plan.pass.reads().len(), self.lanes[1].rows);
        if rows > most_rows || reads > MOST_READS {
            return Err(Error(format!(
                "a pass of {rows} rows that reads {reads} is over the card's {most_rows} rows and {MOST_READS} reads"
            )));
        }
        self.joint.map_or(Ok(()), |joint| joint.admit(&plan.pass))?;
        let lane = self.lanes.iter().find(|lane| lane.rows >= rows && Arc::strong_count(lane) == 1);
        lane.cloned().ok_or_else(|| Error(format!("the card has no room for {rows} rows beside the passes under way")))
    }
}
