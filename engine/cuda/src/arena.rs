//! All the device memory that passes use, allocated once.

use crate::driver::{Address, Context, Memory, Pacer, Staging};
use crate::layout::buffers::{PassBuffers, Scratch, Sizes};
use crate::layout::joint;
use crate::layout::tables::MOST_READS;
use hunch_core::backend::LANES;
use hunch_core::model::Model;
use hunch_core::pack::Move;
use hunch_core::plan::Plan;
use hunch_core::{Error, Result};
use std::sync::Arc;

/// Each buffer but `paged` is an allocation of its own, so that a sanitizer sees an overrun.
pub struct Arena {
    pub panel_rows: usize,
    pub scratch: Scratch<Memory>,
    /// The lanes, the shortest first. Each is taken for as long as a pass holds a clone of it.
    passes: Vec<Arc<PassBuffers<Memory>>>,
    /// Every lane's keys, values and DeltaNet states and then the pool of packs, so that a page number finds any of them.
    pub paged: Memory,
    pub pack_pages: usize,
    pub rope_frequencies: Memory,
    /// Lies over `scratch.projected`.
    pub joint: Option<joint::Layout>,
    /// A panel's embedding rows or a batch of options' tokens, which are gathered on the host.
    pub embedded: Staging,
    pub pacer: Pacer,
}

impl Arena {
    pub fn new(context: &Arc<Context>, model: &Model, sizes: Sizes) -> Result<Self> {
        let allocate = |&bytes: &usize| Memory::new(context, bytes);
        let frequencies = model.geometry.rope_frequencies();
        let rope_frequencies = Memory::new(context, size_of_val(&frequencies[..]))?;
        context.write(rope_frequencies.address, &frequencies)?;
        let scratch = sizes.scratch.map(allocate)?;
        let max_pass_rows = sizes.passes.last().map_or(0, |longest| longest.rows);
        let joint = sizes.joint.map(|joint| joint::Layout::new(joint, max_pass_rows, scratch.projected.address));
        Ok(Self {
            panel_rows: sizes.panel_rows,
            scratch,
            joint,
            passes: sizes.passes.iter().map(|sizes| sizes.map(allocate).map(Arc::new)).collect::<Result<_>>()?,
            paged: Memory::new(context, sizes.paged_bytes())?,
            pack_pages: sizes.pack_pages,
            rope_frequencies,
            embedded: Staging::new(context, sizes.scratch.normed.max(joint.map_or(0, |joint| joint.lexical_bytes)))?,
            pacer: Pacer::new(context)?,
        })
    }

    pub fn long_pass(&self) -> &PassBuffers<Memory> {
        self.passes.last().expect("an arena has lanes")
    }

    /// The rows of each lane. One that the arena lacks has none.
    pub fn lane_rows(&self) -> [usize; LANES] {
        let mut rows = [0; LANES];
        for (rows, buffers) in rows.iter_mut().rev().zip(self.passes.iter().rev()) {
            *rows = buffers.rows;
        }
        rows
    }

    /// The address of a page of the pool.
    pub fn pool_page(&self, page: usize) -> Address {
        let pages = self.long_pass().pages;
        self.paged.at((pages.packs + page) * pages.layout.page_bytes)
    }

    /// Where the latest RMSNorm left each row's 1 / rms.
    pub fn inverse_rms(&self) -> Address {
        self.scratch.row_scales.at(self.panel_rows * size_of::<f32>())
    }

    /// Moves pages of the pool by way of `scratch.projected`, since a copy's ends may not overlap.
    pub fn move_pack_pages(&self, context: &Context, Move { from, to, pages }: Move) -> Result<()> {
        let pool = self.long_pass().pages;
        let scratch = &self.scratch.projected;
        let [from, to, bytes] = [pool.packs + from, pool.packs + to, pages].map(|pages| pages * pool.layout.page_bytes);
        for done in (0..bytes).step_by(scratch.bytes) {
            let piece = scratch.bytes.min(bytes - done);
            context.copy(scratch.address, self.paged.at(from + done), piece)?;
            context.copy(self.paged.at(to + done), scratch.address, piece)?;
        }
        Ok(())
    }

    /// The smallest free buffers that hold the pass.
    pub fn admit(&self, plan: &Plan) -> Result<Arc<PassBuffers<Memory>>> {
        let rows = plan.pass.tokens().len();
        let reads = plan.pass.reads().len();
        let most_rows = self.long_pass().rows;
        if rows > most_rows || reads > MOST_READS {
            return Err(Error(format!(
                "a pass of {rows} rows that reads {reads} is over the card's {most_rows} rows and {MOST_READS} reads"
            )));
        }
        self.joint.map_or(Ok(()), |joint| joint.admit(&plan.pass))?;
        let free = self.passes.iter().find(|buffers| buffers.rows >= rows && Arc::strong_count(buffers) == 1);
        free.cloned().ok_or_else(|| Error(format!("the card has no room for {rows} rows beside the passes under way")))
    }
}
