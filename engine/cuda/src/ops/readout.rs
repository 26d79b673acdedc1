//! Gathering rows, and the logits of those that are read.

use super::work::Work;
use super::workspace::{ITEM_THREADS, Workspace, item_blocks};
use crate::driver::{Address, Kernel};
use crate::images::Modules;
use crate::layout::matrix::Vector;
use crate::params::*;
use hunch_core::Result;

pub struct ReadoutOps {
    gather_rows: Kernel<GatherParams>,
    readout: Kernel<ReadoutParams>,
    /// The logits of one row.
    codes: usize,
}

impl ReadoutOps {
    pub fn load(modules: &Modules, codes: usize) -> Result<Self> {
        let module = modules.load("readout")?;
        Ok(Self { gather_rows: module.kernel("gather_rows", 0)?, readout: module.kernel("readout", 0)?, codes })
    }

    /// Copies the `count` rows of `from` that the table `rows` names.
    pub fn gather(&self, on: &Workspace, from: Address, rows: Address, count: usize, to: Address) -> Result<()> {
        let params = GatherParams { from, rows, to, hidden: on.geometry.hidden as i32 };
        on.context.launch(&self.gather_rows, [count, 1], ITEM_THREADS, params)
    }

    /// Waits for the pass.
    pub fn logits(&self, on: &Workspace, work: &Work, norm: Vector, head: Vector) -> Result<Vec<f32>> {
        let reads = work.plan.pass.reads().len();
        let params = ReadoutParams {
            rows: work.residual(work.plan.pass.tokens().len()),
            norm: norm.0,
            head: head.0,
            logits: on.arena.scratch.logits.address,
            hidden: on.geometry.hidden as i32,
            codes: self.codes as i32,
            epsilon: on.geometry.norm_epsilon,
        };
        on.context.launch(&self.readout, [reads, item_blocks(self.codes)], ITEM_THREADS, params)?;
        on.context.read(params.logits, reads * self.codes)
    }
}
