//! A job between its submission and its end, and about how much work it has left.

use super::job::{Computed, Job};
use super::pool::Pool;
use crate::pass::{Mask, Pass};
use core::time::Duration;

/// A row that attends to so many keys costs about twice as much as one that attends to none.
const KEYS_PER_ROW: usize = 1 << 16;
/// A job is much longer than another if it is more than so many times the work.
pub const MUCH_LONGER: usize = 3;

/// Whether a job of the first work lets one of the second go ahead.
pub fn is_much_longer(work: usize, other_work: usize) -> bool {
    work > MUCH_LONGER * other_work
}

/// What is left of a job, given what the pool holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// The work of all its passes, counted in rows.
    pub work: usize,
    /// The part of that which is its next pass's.
    pub pass_work: usize,
    /// The rows of the lane that its next pass needs.
    pub lane_rows: usize,
}

impl Size {
    pub fn of(job: &Job, pool: &Pool, overhead_rows: usize) -> Self {
        let held_rows = pool.find(job).rows();
        let Some(next) = job.passes.outlines().next() else {
            let rows = job.knowledge.as_ref().map_or(0, |knowledge| knowledge.tokens.len()) - held_rows;
            let work = overhead_rows + attending_work(rows, rows);
            return Self { work, pass_work: work, lane_rows: rows };
        };
        let work_of = |pass| overhead_rows + pass_work(pass, held_rows);
        let rows = next.segments().last().map_or(0, |last| last.rows.end);
        Self {
            work: job.passes.outlines().map(work_of).sum(),
            pass_work: work_of(next),
            lane_rows: if next.joint_reads().is_empty() { rows - held_rows } else { rows },
        }
    }
}

fn attending_work(rows: usize, mean_keys: usize) -> usize {
    rows + rows * mean_keys / KEYS_PER_ROW
}

/// The work of a pass whose first `held_rows` need none.
fn pass_work(pass: &Pass, held_rows: usize) -> usize {
    let mut work = 0;
    for segment in pass.segments() {
        let all_rows = segment.rows.len();
        let own_held_rows = held_rows.saturating_sub(segment.rows.start).min(all_rows);
        let own_keys = if segment.mask == Mask::Causal { own_held_rows.midpoint(all_rows) } else { all_rows };
        work += attending_work(all_rows - own_held_rows, segment.rows_before + own_keys);
    }
    work
}

/// A job that waits or is under way.
pub struct Task {
    pub id: u64,
    /// The number of jobs that were submitted before it.
    pub arrival: u64,
    /// The job, less the passes that have begun.
    pub job: Job,
    pub size: Size,
    /// Whether a later job has had a step while this one waited.
    pub is_overtaken: bool,
    /// The time of its first step, once it has had one.
    pub began: Option<Duration>,
    /// What its passes have given so far.
    pub computed: Computed,
}
