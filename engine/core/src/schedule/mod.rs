//! Chooses what the device does next. It is handed the device and the time.
//!
//! Jobs of about the same length run in the order they came, as many to a pass as are waiting and fit a panel. A much
//! shorter one goes ahead, and a pass under way pauses for it between two steps. The eldest job keeps a share of the
//! steps, so every job ends. A pass is never held back for more jobs to arrive.
//!
//! `turns` decides whose step it is, `gather` writes a pass, `pool` knows what need not be computed again, and
//! `forecast` tells how long a further job would wait.

mod batch;
mod forecast;
mod gather;
mod job;
mod pool;
mod task;
mod turns;

pub use forecast::{Forecast, Pace};
pub use job::{Block, Computed, Cost, Job, KEPT_STATE_ROWS, PackUse};
pub use pool::{PoolStats, state_pages};
pub use task::MUCH_LONGER;

use crate::Result;
use crate::backend::{Capacity, LANES};
use crate::forward::DynForward;
use alloc::vec::Vec;
use batch::Batch;
use core::time::Duration;
use pool::Pool;
use task::{Size, Task};
use turns::Turn;

/// The most work of a job that [`Scheduler::has_short_work`] counts.
const SHORT_WORK: usize = 2048;

/// The jobs that a step ended, by id. An error here is that job's alone.
type Ended = Vec<(u64, Result<Computed>)>;

/// The jobs that wait, the passes under way, and the packs that the device holds.
pub struct Scheduler {
    capacity: Capacity,
    pool: Pool,
    /// The jobs with no pass under way, the eldest first.
    waiting: Vec<Task>,
    /// The batch under way in each of the device's lanes.
    lanes: [Option<Batch>; LANES],
    /// The rows of steps that later jobs have had ahead of the eldest, less what it has been given for them.
    overtaking_rows: usize,
    pace: Pace,
    arrivals: u64,
    passes: u64,
}

impl Scheduler {
    /// A scheduler for a device with an empty pool. A device has only one.
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            pool: Pool::new(capacity.packs),
            waiting: Vec::new(),
            lanes: Default::default(),
            overtaking_rows: 0,
            pace: Pace::default(),
            arrivals: 0,
            passes: 0,
        }
    }

    /// Queues a job. [`Self::step`] returns it under this id.
    pub fn submit(&mut self, id: u64, job: Job) {
        let size = self.size_of(&job);
        let arrival = self.arrivals;
        self.arrivals += 1;
        self.waiting.push(Task {
            id,
            arrival,
            job,
            size,
            is_overtaken: false,
            began: None,
            computed: Computed::default(),
        });
    }

    /// Drops a job. Its pass stops if that leaves nobody to wait for it.
    pub fn abandon(&mut self, id: u64) {
        self.waiting.retain(|task| task.id != id);
        for lane in 0..LANES {
            let Some(batch) = &mut self.lanes[lane] else { continue };
            for member in &mut batch.members {
                member.is_abandoned |= member.task.id == id;
            }
            if batch.tasks().next().is_none() {
                self.vacate(lane, false);
            }
        }
    }

    /// Whether no job is waiting or under way.
    pub fn is_idle(&self) -> bool {
        self.tasks().next().is_none()
    }

    /// Whether a short job is waiting or under way.
    pub fn has_short_work(&self) -> bool {
        self.tasks().any(|task| task.size.work <= SHORT_WORK.min(self.capacity.panel_rows))
    }

    /// The time of the job's first step, if it has had one and has not ended.
    pub fn began(&self, id: u64) -> Option<Duration> {
        self.tasks().find(|task| task.id == id)?.began
    }

    /// Whether the pool holds the job's knowledge.
    pub fn holds_pack_of(&self, job: &Job) -> bool {
        self.pool.find(job).knowledge_rows > 0
    }

    pub fn pool_stats(&self) -> PoolStats {
        self.pool.stats()
    }

    /// How many passes have been started.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// Runs one step, and returns the jobs that it ended. The error means that the device can run nothing more.
    pub fn step(&mut self, device: &mut dyn DynForward, now: &dyn Fn() -> Duration) -> Result<Ended> {
        let Some((turn, is_owed)) = self.choose() else { return Ok(Vec::new()) };
        let began = now();
        let lane = match turn {
            Turn::Resume { lane } => lane,
            Turn::Start { place } => self.gather(place, device, began)?,
        };
        self.count_step(lane, is_owed);

        let batch = self.lanes[lane].as_mut().expect("the lane was chosen for its batch");
        let stepped = batch.advance(device);
        let ended = now();
        batch.busy += ended.saturating_sub(began);
        match stepped {
            Ok(None) => Ok(Vec::new()),
            Ok(Some(logits)) => Ok(self.end_pass(lane, Ok(logits), ended)),
            Err(error) if device.is_sound() => Ok(self.end_pass(lane, Err(error), ended)),
            Err(error) => Err(error),
        }
    }

    /// The jobs that are under way, and then those that wait.
    fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.lanes.iter().flatten().flat_map(Batch::tasks).chain(&self.waiting)
    }

    fn size_of(&self, job: &Job) -> Size {
        Size::of(job, &self.pool, self.capacity.overhead_rows)
    }

    /// Sizes the waiting jobs again, after the pool has gained or lost a pack.
    fn resize_waiting(&mut self) {
        for task in &mut self.waiting {
            task.size = Size::of(&task.job, &self.pool, self.capacity.overhead_rows);
        }
    }

    /// Takes a batch off the device. The pool holds what it was to keep only if its pass `is_complete`.
    fn vacate(&mut self, lane: usize, is_complete: bool) -> Batch {
        let batch = self.lanes[lane].take().expect("the lane has a batch");
        for member in &batch.members {
            self.pool.end_lease(&member.lease, is_complete);
        }
        if batch.members.iter().any(|member| member.lease.kept_rows > 0) {
            self.resize_waiting();
        }
        batch
    }

    /// Returns the jobs that end with the lane's pass. Those with further passes wait again, in their old places.
    fn end_pass(&mut self, lane: usize, ending: Result<Vec<f32>>, now: Duration) -> Ended {
        let batch = self.vacate(lane, ending.is_ok());
        if ending.is_ok() && batch.step_rows > 0 {
            self.pace.record(batch.pass_work(), batch.busy);
        }
        let mut ended = Vec::new();
        for (mut task, outcome) in batch.share_out(ending) {
            if outcome.is_ok() && !task.job.passes.is_empty() {
                task.size = self.size_of(&task.job);
                task.is_overtaken = false;
                let place = self.waiting.partition_point(|other| other.arrival < task.arrival);
                self.waiting.insert(place, task);
                continue;
            }
            task.computed.cost.took = now.saturating_sub(task.began.unwrap_or(now));
            ended.push((task.id, outcome.map(|()| task.computed)));
        }
        ended
    }
}
