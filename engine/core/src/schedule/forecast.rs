//! How long a further job would take, at the pace of the latest passes.

use super::Scheduler;
use super::job::Job;
use super::task::is_much_longer;
use core::time::Duration;

/// The weight that all earlier passes keep when another has ended.
const MEMORY: f64 = 0.75;

/// An estimate of a job's times, if it were submitted now. Both are zero until a pass has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The time of the work that would go ahead of it. It is zero on an idle device.
    pub wait: Duration,
    /// The time that it would take alone.
    pub alone: Duration,
}

/// The work and the time of the passes that have ended, the latest weighing most.
#[derive(Default)]
pub struct Pace {
    work: f64,
    seconds: f64,
}

impl Pace {
    /// Notes a pass that has ended.
    pub fn record(&mut self, work: usize, took: Duration) {
        self.work = MEMORY * self.work + work as f64;
        self.seconds = MEMORY * self.seconds + took.as_secs_f64();
    }

    /// How long that much work would take.
    pub fn time_of(&self, work: usize) -> Duration {
        Duration::from_secs_f64(work as f64 * self.seconds / self.work.max(1.0))
    }
}

impl Scheduler {
    /// The time that a job would take with the device to itself.
    pub fn time_alone(&self, job: &Job) -> Duration {
        self.pace.time_of(self.size_of(job).work)
    }

    /// The times of a job that is not yet submitted.
    pub fn forecast(&self, job: &Job) -> Forecast {
        let own_work = self.size_of(job).work;
        let goes_ahead = |work: &usize| !is_much_longer(*work, own_work);
        let waiting_work = self.waiting.iter().map(|task| task.size.work).filter(goes_ahead).sum();
        let mut wait = self.pace.time_of(waiting_work);
        for batch in self.lanes.iter().flatten().filter(|batch| goes_ahead(&batch.longest_work())) {
            let work = batch.members.iter().map(|member| member.task.size.work).sum();
            wait += self.pace.time_of(work).saturating_sub(batch.busy);
        }
        Forecast { wait, alone: self.pace.time_of(own_work) }
    }
}
