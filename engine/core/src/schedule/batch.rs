//! A pass that some jobs share, from its first step to its logits.

use super::pool::Lease;
use super::task::Task;
use crate::Result;
use crate::answer::check_finite;
use crate::backend::Capacity;
use crate::forward::{DynForward, Paused};
use crate::joint::MAX_FIELDS;
use crate::pack::MAX_PACKS;
use crate::pass::Pass;
use crate::plan::CHUNK_ROWS;
use alloc::{vec, vec::Vec};
use core::time::Duration;

/// One job's part in a batch.
pub struct Member {
    pub task: Task,
    /// Whether its client has left. Its rows run on while another member's are wanted.
    pub is_abandoned: bool,
    /// The rows of logits that are its own.
    pub outputs: usize,
    /// Its packs, which stay where they are until the pass ends.
    pub lease: Lease,
}

/// The pass of one job, or of some that are about as long.
#[derive(Default)]
pub struct Batch {
    pub members: Vec<Member>,
    /// The pass, until its first step.
    pub pass: Pass,
    paused: Option<Paused>,
    /// About how many rows one of its steps works on.
    pub step_rows: usize,
    /// The time that its steps have taken.
    pub busy: Duration,
}

impl Batch {
    /// The members' jobs that are still wanted.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.members.iter().filter(|member| !member.is_abandoned).map(|member| &member.task)
    }

    /// The work of its longest job.
    pub fn longest_work(&self) -> usize {
        self.members.iter().map(|member| member.task.size.work).max().unwrap_or(0)
    }

    /// The work of its pass.
    pub fn pass_work(&self) -> usize {
        self.members.iter().map(|member| member.task.size.pass_work).sum()
    }

    /// Runs one step. After the last, returns the logits.
    pub fn advance(&mut self, device: &mut dyn DynForward) -> Result<Option<Vec<f32>>> {
        let paused = match &mut self.paused {
            Some(paused) => paused,
            // A job that only has its knowledge held may have nothing to compute.
            None if self.pass.segments().is_empty() => return Ok(Some(Vec::new())),
            None => self.paused.insert(device.start(core::mem::take(&mut self.pass))?),
        };
        device.resume(paused)
    }

    /// Gives each job that is still wanted its share of the logits, or else the pass's error.
    pub fn share_out(self, ending: Result<Vec<f32>>) -> Vec<(Task, Result<()>)> {
        let outputs: usize = self.members.iter().map(|member| member.outputs).sum();
        let mut rest = ending.as_deref().unwrap_or_default();
        let codes = rest.len() / outputs.max(1);
        let merged = if self.step_rows > 0 { self.members.len() } else { 0 };
        let mut shares = Vec::new();
        for Member { mut task, is_abandoned, outputs, .. } in self.members {
            let logits = rest.split_off(..outputs * codes).unwrap_or_default();
            if is_abandoned {
                continue;
            }
            task.computed.logits.extend_from_slice(logits);
            task.computed.cost.merged = merged;
            let outcome = match &ending {
                Ok(_) => check_finite(logits.iter().copied()),
                Err(error) => Err(error.clone()),
            };
            shares.push((task, outcome));
        }
        shares
    }
}

/// Whether these two may be one pass: a single panel that a lane of `lane_rows` holds, within the device's limits.
pub fn may_merge(passes: [&Pass; 2], lane_rows: usize, capacity: &Capacity) -> bool {
    let sum = |count: fn(&Pass) -> usize| passes.into_iter().map(count).sum::<usize>();
    let chunks = sum(|pass| pass.segments().iter().map(|segment| segment.rows.len().div_ceil(CHUNK_ROWS)).sum());
    let has_no_hole = passes[1].segments().first().is_some_and(|first| first.rows.start == 0);
    has_no_hole
        && chunks * CHUNK_ROWS <= capacity.panel_rows
        && sum(|pass| pass.tokens().len()) <= lane_rows
        && sum(Pass::outputs) <= capacity.reads
        && sum(|pass| pass.fields().count()) <= MAX_FIELDS
        && sum(forks) <= capacity.forks
        && sum(beginning_packs) <= MAX_PACKS
}

/// The segments with several children.
fn forks(pass: &Pass) -> usize {
    let mut children = vec![0; pass.segments().len()];
    for parent in pass.segments().iter().filter_map(|segment| segment.parent) {
        children[parent] += 1;
    }
    children.iter().filter(|&&children| children > 1).count()
}

/// The packs of its segments' own first rows.
fn beginning_packs(pass: &Pass) -> usize {
    pass.segments().iter().filter_map(|segment| segment.held.as_ref()).map(|held| held.beginning.len()).sum()
}
