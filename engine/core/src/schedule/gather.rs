//! Writes the pass of a waiting job, and of those that can share it.

use super::Scheduler;
use super::batch::{Batch, Member, may_merge};
use super::job::{Job, PackUse};
use super::task::{Task, is_much_longer};
use crate::Result;
use crate::backend::LANES;
use crate::forward::DynForward;
use crate::pack::Reuse;
use crate::pass::Pass;
use core::time::Duration;

impl Scheduler {
    /// Starts a batch with the waiting job at `place`, for which a lane is free, and returns its lane. Jobs of about
    /// that length join it in order, until one does not fit. The error leaves the pool unusable.
    pub(super) fn gather(&mut self, place: usize, device: &mut dyn DynForward, now: Duration) -> Result<usize> {
        let leader = self.waiting.remove(place);
        let work = leader.size.work;
        let is_peer = |task: &Task| !is_much_longer(task.size.work, work) && !is_much_longer(work, task.size.work);
        let mut batch = Batch::default();
        self.add(&mut batch, leader, device, now)?;

        let mut from = 0;
        while let Some(place) = (from..self.waiting.len()).find(|&place| is_peer(&self.waiting[place])) {
            from = place;
            let task = &self.waiting[place];
            // What it would compute again is in the pool once a pass under way has ended.
            if self.pool.is_building_for(&task.job) {
                from += 1;
                continue;
            }
            if !self.may_join(&batch, task) {
                break;
            }
            let task = self.waiting.remove(place);
            self.add(&mut batch, task, device, now)?;
        }

        if batch.members.iter().any(|member| member.lease.kept_rows > 0) {
            self.resize_waiting();
        }
        let computed_rows: usize = batch.pass.segments().iter().map(|segment| segment.rows.len()).sum();
        batch.step_rows = computed_rows.min(self.capacity.panel_rows);
        self.passes += u64::from(computed_rows > 0);
        let lane = self.free_lane(batch.pass.tokens().len()).expect("a lane is free for the batch's rows");
        self.lanes[lane] = Some(batch);
        Ok(lane)
    }

    fn may_join(&self, batch: &Batch, task: &Task) -> bool {
        if batch.pass.segments().is_empty() || task.size.lane_rows > self.capacity.panel_rows {
            return false;
        }
        let Some(pass) = task.job.passes.first() else { return false };
        let pass = pass.reusing(&Reuse { held: self.pool.held(&self.pool.find(&task.job)), ..Reuse::default() });
        let free_lanes = (0..LANES).filter(|&lane| self.lanes[lane].is_none());
        let lane_rows = free_lanes.map(|lane| self.capacity.lane_rows[lane]).max().unwrap_or(0);
        may_merge([&batch.pass, &pass], lane_rows, &self.capacity)
    }

    /// Appends the job's next pass to the batch's, less what the pool holds, and has the pool keep what it can of it.
    fn add(&mut self, batch: &mut Batch, mut task: Task, device: &mut dyn DynForward, now: Duration) -> Result<()> {
        let (lease, reuse, moves) = self.pool.lend(&task.job, now);
        for pages in moves {
            device.move_pages(pages)?;
        }
        let pass = match task.job.passes.pop_front() {
            Some(pass) => Some(pass),
            None if lease.knowledge == Some(PackUse::Built) => knowledge_pass(&task.job),
            None => None,
        };
        let cost = &mut task.computed.cost;
        cost.pack = cost.pack.or(lease.knowledge);
        if let Some(pass) = &pass {
            batch.pass.append(pass, &reuse);
            cost.rows += pass.tokens().len() - lease.held_rows;
            cost.reused_rows += lease.held_rows;
            cost.kept_rows += lease.kept_rows;
        }
        task.began.get_or_insert(now);
        let outputs = pass.as_ref().map_or(0, Pass::outputs);
        batch.members.push(Member { task, is_abandoned: false, outputs, lease });
        Ok(())
    }
}

/// The pass of a job's knowledge alone.
fn knowledge_pass(job: &Job) -> Option<Pass> {
    let knowledge = job.knowledge.as_ref()?;
    let mut pass = Pass::default();
    let segment = pass.push(&knowledge.tokens, None, knowledge.mask);
    pass.read_last(segment);
    Some(pass)
}
