//! Whose step it is.

use super::Scheduler;
use super::batch::Batch;
use super::task::{Task, is_much_longer};
use crate::backend::LANES;

/// The eldest job gets one row of work for this many that later jobs get ahead of it.
const OVERTAKING_ROWS_PER_ROW: usize = 5;

/// What the next step is of.
#[derive(Clone, Copy, Debug)]
pub enum Turn {
    /// The batch under way in this lane.
    Resume { lane: usize },
    /// A new batch, led by the job at this place among those that wait.
    Start { place: usize },
}

impl Scheduler {
    /// The next turn, and whether it is one that the eldest job is owed.
    pub(super) fn choose(&self) -> Option<(Turn, bool)> {
        match self.owed_turn() {
            Some(turn) => Some((turn, true)),
            None => Some((self.shortest_turn()?, false)),
        }
    }

    /// Counts a step of the lane's batch for or against the eldest job.
    pub(super) fn count_step(&mut self, lane: usize, is_owed: bool) {
        let batch = self.lanes[lane].as_ref().expect("the lane was chosen for its batch");
        let eldest = self.eldest_arrival();
        let step_rows = self.step_rows(batch);
        if is_owed {
            self.overtaking_rows = self.overtaking_rows.saturating_sub(OVERTAKING_ROWS_PER_ROW * step_rows);
        } else if batch.tasks().any(|task| Some(task.arrival) == eldest) {
            self.overtaking_rows = 0;
        } else {
            self.overtaking_rows += step_rows;
            if let Some(task) = self.waiting.first_mut().filter(|task| Some(task.arrival) == eldest) {
                task.is_overtaken = true;
            }
        }
    }

    /// The lanes that hold a pass of so many rows, the shortest first. The longest takes any, for the device to refuse.
    fn lanes_for(&self, rows: usize) -> impl Iterator<Item = usize> {
        (0..LANES).filter(move |&lane| rows <= self.capacity.lane_rows[lane] || lane == LANES - 1)
    }

    /// The lane that the device would give a pass of so many rows now.
    pub(super) fn free_lane(&self, rows: usize) -> Option<usize> {
        self.lanes_for(rows.max(1)).find(|&lane| self.lanes[lane].is_none())
    }

    fn eldest_arrival(&self) -> Option<u64> {
        self.tasks().map(|task| task.arrival).min()
    }

    fn step_rows(&self, batch: &Batch) -> usize {
        batch.step_rows + self.capacity.overhead_rows
    }

    /// The eldest job's turn, if it is due. While it has no lane, its share goes to the pass that is in its way.
    fn owed_turn(&self) -> Option<Turn> {
        let eldest = self.eldest_arrival()?;
        let lane = match self.waiting.first().filter(|task| task.arrival == eldest) {
            Some(task) if self.free_lane(task.size.lane_rows).is_some() => {
                return task.is_overtaken.then_some(Turn::Start { place: 0 });
            }
            Some(task) => self.lanes_for(task.size.lane_rows).find(|&lane| self.lanes[lane].is_some())?,
            None => {
                let has_eldest = |batch: &Batch| batch.tasks().any(|task| task.arrival == eldest);
                self.lanes.iter().position(|batch| batch.as_ref().is_some_and(has_eldest))?
            }
        };
        let due_rows = OVERTAKING_ROWS_PER_ROW * self.step_rows(self.lanes[lane].as_ref()?);
        (self.overtaking_rows >= due_rows).then_some(Turn::Resume { lane })
    }

    /// The shortest batch under way, unless a much shorter job can start. Of those that can, it is the eldest that is
    /// not much longer than another.
    fn shortest_turn(&self) -> Option<Turn> {
        let under_way = (0..LANES).filter_map(|lane| Some((self.lanes[lane].as_ref()?.longest_work(), lane))).min();
        let may_start = |task: &Task| {
            under_way.is_none_or(|(work, _)| is_much_longer(work, task.size.work))
                && self.free_lane(task.size.lane_rows).is_some()
        };
        let Some(least_work) = self.waiting.iter().filter(|task| may_start(task)).map(|task| task.size.work).min()
        else {
            return under_way.map(|(_, lane)| Turn::Resume { lane });
        };
        let is_next = |task: &Task| may_start(task) && !is_much_longer(task.size.work, least_work);
        self.waiting.iter().position(is_next).map(|place| Turn::Start { place })
    }
}
