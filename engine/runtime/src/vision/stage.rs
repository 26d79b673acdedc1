//! Holds the jobs whose images have no rows yet, and shares the device's steps between the tower and the scheduler.

use super::RecentImages;
use hunch_core::Result;
use hunch_core::schedule::{Forecast, Job, MUCH_LONGER, Pace, Scheduler};
use hunch_core::tower::DynTower;
use hunch_core::tower::queue::{TowerQueue, Wanted, rows_of};
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

/// The steps of short jobs for each block of a large picture. Such a block is the work of two or three of them, so the
/// picture gets about the share that a long job does.
const SHORT_STEPS_PER_LARGE_BLOCK: usize = 12;

/// What the tower has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImageStats {
    /// The passes that it has started.
    pub passes: u64,
    /// The pictures that those passes held.
    pub encoded: u64,
    /// The images whose rows were found among the recent ones.
    pub reused: u64,
    /// The rows of the recent images that are kept now.
    pub recent_rows: usize,
}

/// A job whose pictures have gone to the tower.
struct Admitted {
    /// The job, until the scheduler has it.
    job: Option<Job>,
    /// The rows that are made for it, which it holds until it ends.
    rows: usize,
    /// When the tower began on its pictures, if it has.
    began: Option<Instant>,
    /// The time from then until it had its rows.
    took: Duration,
}

/// The jobs with pictures, from their submission to their end.
pub struct Stage {
    recent: RecentImages,
    queue: TowerQueue,
    /// The jobs that wait until others have given up their rows, in order.
    waiting: VecDeque<(u64, Job, Vec<Wanted>)>,
    admitted: HashMap<u64, Admitted>,
    /// The most rows that the admitted jobs hold together, unless there is only one.
    most_rows: usize,
    /// The scheduler's steps since the tower's last.
    steps_waited: usize,
    /// The tower's time for the rows that it has made.
    pace: Pace,
    /// The time of the tower's steps since it last made rows.
    busy: Duration,
}

impl Stage {
    pub fn new(most_rows: usize) -> Self {
        Self {
            recent: RecentImages::default(),
            queue: TowerQueue::default(),
            waiting: VecDeque::new(),
            admitted: HashMap::new(),
            most_rows,
            steps_waited: 0,
            pace: Pace::default(),
            busy: Duration::ZERO,
        }
    }

    pub fn recent(&self) -> &RecentImages {
        &self.recent
    }

    pub fn stats(&self) -> ImageStats {
        ImageStats {
            passes: self.queue.passes(),
            encoded: self.queue.pictures(),
            reused: self.recent.hits(),
            recent_rows: self.recent.rows(),
        }
    }

    /// Whether it holds no job back from the scheduler.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.queue.is_idle()
    }

    /// The scheduler's forecast for a job, with the tower's time for its pictures and the jobs that are held back here.
    pub fn forecast(&self, job: &Job, pictures: &[Wanted], scheduler: &Scheduler) -> Forecast {
        let Forecast { wait, alone } = scheduler.forecast(job);
        let alone = alone + self.pace.time_of(rows_of(pictures));
        let waiting = self.waiting.iter().map(|(_, job, pictures)| (job, rows_of(pictures)));
        let admitted = self.admitted.values().filter_map(|admitted| Some((admitted.job.as_ref()?, admitted.rows)));
        let times = waiting.chain(admitted).map(|(job, rows)| scheduler.time_alone(job) + self.pace.time_of(rows));
        let ahead: Duration = times.filter(|&time| time <= alone * MUCH_LONGER as u32).sum();
        Forecast { wait: wait + ahead.saturating_sub(self.busy), alone }
    }

    /// When the tower began on a job's pictures, if it has and the job has not ended.
    pub fn began(&self, id: u64) -> Option<Instant> {
        self.admitted.get(&id)?.began
    }

    /// Takes a job, which the scheduler gets once these pictures have rows.
    pub fn submit(&mut self, id: u64, job: Job, pictures: Vec<Wanted>, scheduler: &mut Scheduler) {
        if pictures.is_empty() {
            return scheduler.submit(id, job);
        }
        self.waiting.push_back((id, job, pictures));
        self.admit(scheduler);
    }

    /// Forgets a job that has ended or is abandoned, and returns the time that it spent on the tower.
    pub fn release(&mut self, id: u64, scheduler: &mut Scheduler) -> Duration {
        self.waiting.retain(|(waiting, ..)| *waiting != id);
        self.queue.abandon(id);
        let took = self.admitted.remove(&id).map(|admitted| admitted.took).unwrap_or_default();
        if self.queue.is_idle() {
            self.busy = Duration::ZERO;
        }
        self.admit(scheduler);
        took
    }

    /// Sends waiting jobs' pictures to the tower, for as long as their rows will fit.
    fn admit(&mut self, scheduler: &mut Scheduler) {
        while let Some((_, _, pictures)) = self.waiting.front() {
            let held_rows: usize = self.admitted.values().map(|admitted| admitted.rows).sum();
            if held_rows > 0 && held_rows + rows_of(pictures) > self.most_rows {
                return;
            }
            let (id, mut job, mut pictures) = self.waiting.pop_front().expect("a job is waiting");
            // Another request may have had the same picture encoded since this one was prepared.
            let found: Vec<_> = pictures.iter().filter_map(|wanted| self.recent.find(wanted.key)).collect();
            pictures.retain(|wanted| found.iter().all(|image| image.key != wanted.key));
            job.passes.fill_images(&found);
            if pictures.is_empty() {
                scheduler.submit(id, job);
                continue;
            }
            let rows = rows_of(&pictures);
            self.admitted.insert(id, Admitted { job: Some(job), rows, began: None, took: Duration::ZERO });
            self.queue.submit(id, pictures);
        }
    }

    /// Whether the next step is the tower's. Short work goes before long work on either side, and like takes turns.
    pub fn takes_turn(&mut self, scheduler: &Scheduler) -> bool {
        if self.queue.is_idle() {
            return false;
        }
        let steps_to_wait = match (self.queue.has_small_work(), scheduler.has_short_work()) {
            _ if scheduler.is_idle() => 0,
            (true, false) => 0,
            (false, true) => SHORT_STEPS_PER_LARGE_BLOCK,
            (true, true) | (false, false) => 1,
        };
        let is_due = self.steps_waited >= steps_to_wait;
        self.steps_waited = if is_due { 0 } else { self.steps_waited + 1 };
        is_due
    }

    /// Runs one step of the tower, and returns the jobs that failed in it. The error means that the device can run
    /// nothing more.
    pub fn step(
        &mut self,
        tower: &mut dyn DynTower,
        scheduler: &mut Scheduler,
    ) -> Result<Vec<(u64, hunch_core::Error)>> {
        let began = Instant::now();
        let granted = self.queue.step(tower)?;
        self.busy += began.elapsed();
        for (&id, admitted) in &mut self.admitted {
            if admitted.began.is_none() && self.queue.is_running(id) {
                admitted.began = Some(began);
            }
        }

        let mut failed = Vec::new();
        let mut made_rows = 0;
        for (id, images) in granted {
            let images = match images {
                Ok(images) => images,
                Err(error) => {
                    failed.push((id, error));
                    continue;
                }
            };
            for image in &images {
                self.recent.keep(image);
            }
            let admitted = self.admitted.get_mut(&id).expect("only admitted jobs reach the tower");
            admitted.took = admitted.began.get_or_insert(began).elapsed();
            made_rows += admitted.rows;
            let mut job = admitted.job.take().expect("a job gets its images once");
            job.passes.fill_images(&images);
            scheduler.submit(id, job);
        }
        if made_rows > 0 {
            self.pace.record(made_rows, std::mem::take(&mut self.busy));
        }
        Ok(failed)
    }
}
