//! The sizes of the buffers that passes use: scratch for one panel, and what the pass in each lane holds.

use super::experts::Offsets;
use super::joint;
use super::matrix::{MOST_GATE_SLICES, Matrix, Vector, codes_in_epilogue};
use super::sm90_tiles::MOST_TILE_ROWS;
use super::tables::{MOST_READS, Pages, STATE_SLOTS, table_bytes};
use crate::card::Card;
use crate::driver::allocated_bytes;
use crate::params::*;
use crate::settings::Settings;
use crate::suite::Suite;
use hunch_core::Result;
use hunch_core::backend::LANES;
use hunch_core::formats::NVFP4_BLOCK;
use hunch_core::joint::Sizes as JointSizes;
use hunch_core::model::{DELTA_HEAD, Layer, Model};
use hunch_core::pack::PackLayout;
use hunch_core::plan::CHUNK_ROWS;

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
    /// Each row's scale, and then each row's 1 / rms.
    pub row_scales: T,
    pub gates: T,
    pub key_records: T,
    pub head_records: T,
    pub values: T,
    pub experts: T,
    pub logits: T,
}

/// What a paused pass holds.
pub struct PassBuffers<T> {
    pub rows: usize,
    pub residual: T,
    pub pages: Pages,
    pub tables: T,
}

impl<T> Scratch<T> {
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<Scratch<U>> {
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

impl<T> PassBuffers<T> {
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> Result<U>) -> Result<PassBuffers<U>> {
        Ok(PassBuffers { rows: self.rows, residual: f(&self.residual)?, pages: self.pages, tables: f(&self.tables)? })
    }
}

impl PassBuffers<usize> {
    fn sized(width: usize, rows: usize, pages: Pages) -> Self {
        Self { rows, residual: (rows + MOST_READS) * width * 2, pages, tables: table_bytes(rows) }
    }
}

/// The bytes of every buffer of the arena.
pub struct Sizes {
    pub panel_rows: usize,
    pub scratch: Scratch<usize>,
    /// The buffers of each lane, the shortest first. There are two or three.
    pub passes: Vec<PassBuffers<usize>>,
    pub pack_pages: usize,
    pub joint: Option<JointSizes>,
}

impl Sizes {
    /// A lane of no rows is left out.
    pub fn new(
        card: &Card,
        model: &Model<Matrix, Vector>,
        codes: usize,
        settings: Settings,
        lane_rows: [usize; LANES],
    ) -> Self {
        let g = &model.geometry;
        let rows = settings.panel_rows.unwrap_or(card.panel_rows(settings.suite, g));
        let chunks = rows / CHUNK_ROWS;
        let most = |of: &dyn Fn(&Layer<Matrix, Vector>) -> usize| model.layers.iter().map(of).max().unwrap_or(0);
        let encoded = |consumers: [&Matrix; 2]| {
            let row_bytes =
                consumers.map(|consumer| consumer.encoding.map_or(0, |encoding| encoding.row_bytes(consumer.inputs)));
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
            row_scales: 2 * rows * 4,
            gates: MOST_GATE_SLICES
                * rows
                * (2 * g.delta_value_heads).max(1).next_multiple_of(TILE_FEATURES as usize)
                * 4,
            key_records: chunks * g.delta_key_heads * DELTA_KEY_RECORD_BYTES as usize,
            head_records: chunks * g.delta_value_heads * DELTA_HEAD_RECORD_BYTES as usize,
            values: rows * g.delta_value_heads * DELTA_HEAD * 2,
            experts: g.experts.map_or(0, |routing| Offsets::new(settings.suite, g.hidden, routing, rows).end),
            logits: MOST_READS * codes * 4,
        };
        let lane_rows = lane_rows.into_iter().filter(|&rows| rows > 0);
        let layout = PackLayout::new(model, 2);
        let slot_pages = STATE_SLOTS * layout.state_pages;
        let packs = lane_rows.clone().map(|rows| rows + slot_pages).sum();
        // A joint head's keys and values take the residual's place.
        let width = g.hidden.max(joint.map_or(0, |sizes| 2 * sizes.width));
        let mut passes = Vec::new();
        let mut keys = 0;
        for rows in lane_rows {
            passes.push(PassBuffers::sized(width, rows, Pages { layout, keys, slots: keys + rows, packs }));
            keys += rows + slot_pages;
        }
        let pack_pages = settings.pack_bytes as usize / layout.page_bytes;
        Self { panel_rows: rows, scratch, passes, pack_pages, joint }
    }

    pub fn paged_bytes(&self) -> usize {
        let Pages { layout, packs, .. } = self.passes[0].pages;
        (packs + self.pack_pages) * layout.page_bytes
    }

    /// The bytes of all the buffers as the driver allocates them, with the table of RoPE's frequencies.
    pub fn bytes(&self) -> u64 {
        let mut total = allocated_bytes(ATTENTION_ROTARY as usize / 2 * 4) + allocated_bytes(self.paged_bytes());
        let mut add = |&bytes: &usize| {
            total += allocated_bytes(bytes);
            Ok(())
        };
        let _ = self.scratch.map(&mut add);
        for buffers in &self.passes {
            let _ = buffers.map(&mut add);
        }
        total
    }
}
