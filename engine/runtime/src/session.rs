//! The one driver of the scheduler: prepared requests go in, and responses come out a step at a time.
//!
//! It has no thread of its own. The server, `hunch ask`, the warm-up and `Engine::decide` each step it on theirs.

use crate::device::{Backend, Guarded};
use crate::error::{Error, ErrorKind};
use crate::prompter::Prepared;
use crate::vision::{ImageStats, LoadedTower, RecentImages, Stage};
use hunch_checkpoint::verify::Held;
use hunch_core::forward::DynForward;
use hunch_core::response::Response;
use hunch_core::schedule::{Cost, Forecast, Job, PoolStats, Scheduler};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A device, the packs that it holds, and the work that waits for it.
pub struct Session {
    device: Guarded,
    scheduler: Scheduler,
    images: Stage,
    /// Each job that has not ended, with its request unless it only builds a pack.
    waiting: HashMap<u64, Option<Prepared>>,
    /// The fault after which the device runs nothing more.
    fault: Option<Error>,
    began: Instant,
}

/// What a job that ran to its end gave.
pub struct Finished {
    /// The response, or `None` for a job that only built a pack.
    pub response: Option<Response>,
    /// What it took of the device.
    pub cost: Cost,
}

/// The jobs that a step ended, by id. An error here is that job's alone.
type Ended = Vec<(u64, hunch_core::Result<Finished>)>;

impl Session {
    /// How many requests a caller that has many should keep waiting: more than one pass holds of the shortest.
    pub const WINDOW_REQUESTS: usize = 128;

    /// An idle session. With `held`, it gives no answer once one of the model's files has changed.
    /// `image_rows` bounds the rows that the tower has made for requests that have not ended.
    pub(crate) fn new(backend: Backend, tower: Option<LoadedTower>, image_rows: usize, held: Option<Held>) -> Self {
        let device = Guarded::new(backend, tower, held);
        let scheduler = Scheduler::new(device.capacity());
        Self {
            device,
            scheduler,
            images: Stage::new(image_rows),
            waiting: HashMap::new(),
            fault: None,
            began: Instant::now(),
        }
    }

    pub(crate) fn into_loaded(self) -> (Backend, Option<LoadedTower>) {
        (self.device.backend, self.device.tower)
    }

    /// Lends the back end to a measurement, which must leave its packs alone.
    pub fn backend(&mut self) -> &mut Backend {
        &mut self.device.backend
    }

    /// Queues a request. [`Self::step`] returns it under this id, which no other waiting job has.
    pub fn submit(&mut self, id: u64, mut prepared: Prepared) {
        self.images.submit(
            id,
            prepared.prompt.take_job(prepared.client),
            prepared.pictures.take(),
            &mut self.scheduler,
        );
        self.waiting.insert(id, Some(prepared));
    }

    /// Queues a job of [`Prompter::pack`](crate::prompter::Prompter::pack).
    pub fn submit_pack(&mut self, id: u64, job: Job) {
        self.scheduler.submit(id, job);
        self.waiting.insert(id, None);
    }

    /// How long a request would wait and run, if it were submitted now.
    pub fn forecast(&self, prepared: &Prepared) -> Forecast {
        let job = prepared.prompt.clone().take_job(prepared.client);
        self.images.forecast(&job, prepared.pictures.decoded(), &self.scheduler)
    }

    /// The time since a job's first pass began, the tower's included, if one has and the job has not ended.
    pub fn running_time(&self, id: u64) -> Option<Duration> {
        let began = self.images.began(id).or_else(|| Some(self.began + self.scheduler.began(id)?))?;
        Some(began.elapsed())
    }

    /// Drops a job. No step returns it.
    pub fn abandon(&mut self, id: u64) {
        self.waiting.remove(&id);
        self.scheduler.abandon(id);
        self.images.release(id, &mut self.scheduler);
    }

    pub(crate) fn abandon_all(&mut self) {
        for id in Vec::from_iter(self.waiting.keys().copied()) {
            self.abandon(id);
        }
    }

    /// Whether no job is waiting or under way.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle() && self.images.is_idle()
    }

    /// Whether the pack that this job would build is held.
    pub fn holds_pack_of(&self, job: &Job) -> bool {
        self.scheduler.holds_pack_of(job)
    }

    /// How many passes have been started.
    pub fn passes(&self) -> u64 {
        self.scheduler.passes()
    }

    /// What the pool of packs holds, and has done so far.
    pub fn pool_stats(&self) -> PoolStats {
        self.scheduler.pool_stats()
    }

    /// What the tower has done so far.
    pub fn image_stats(&self) -> ImageStats {
        self.images.stats()
    }

    pub(crate) fn recent_images(&self) -> RecentImages {
        self.images.recent().clone()
    }

    /// Does a few milliseconds of work. The error means that the device can run nothing more.
    pub fn step(&mut self) -> Result<Ended, Error> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let stepped = if self.images.takes_turn(&self.scheduler) {
            let failed = self.images.step(&mut self.device, &mut self.scheduler);
            failed.map(|failed| failed.into_iter().map(|(id, error)| (id, Err(error))).collect())
        } else {
            self.scheduler.step(&mut self.device, &|| self.began.elapsed())
        };
        let ended = match stepped {
            Ok(ended) => ended,
            Err(fault) => {
                let kind = if self.device.has_changed() { ErrorKind::ModelChanged } else { ErrorKind::Other };
                return Err(self.fault.insert(Error::new(kind, fault)).clone());
            }
        };
        let mut finished = Vec::new();
        for (id, computed) in ended {
            let prepared = self.waiting.remove(&id).expect("the scheduler ends only what is waiting");
            let tower_took = self.images.release(id, &mut self.scheduler);
            let outcome = computed.and_then(|mut computed| {
                computed.cost.took += tower_took;
                let response = prepared.map(|prepared| prepared.respond(&computed)).transpose()?;
                Ok(Finished { response, cost: computed.cost })
            });
            finished.push((id, outcome));
        }
        Ok(finished)
    }

    /// Runs one request to its end, on a session that is idle.
    pub fn answer(&mut self, prepared: Prepared) -> Result<Response, Error> {
        self.answer_all(vec![Ok(prepared)]).pop().expect("each request has a result")
    }

    /// Runs requests to their ends, on a session that is idle. One that is an error already stays that error.
    pub(crate) fn answer_all(&mut self, requests: Vec<Result<Prepared, Error>>) -> Vec<Result<Response, Error>> {
        let mut results = Vec::new();
        for (id, prepared) in (0..).zip(requests) {
            match prepared {
                Ok(prepared) => {
                    self.submit(id, prepared);
                    results.push(None);
                }
                Err(error) => results.push(Some(Err(error))),
            }
        }
        while !self.is_idle() {
            match self.step() {
                Ok(ended) => {
                    for (id, outcome) in ended {
                        let outcome = outcome.map_err(|error| Error::new(ErrorKind::Other, error));
                        results[id as usize] = outcome.map(|finished| finished.response).transpose();
                    }
                }
                Err(fault) => {
                    self.abandon_all();
                    return results.into_iter().map(|result| result.unwrap_or_else(|| Err(fault.clone()))).collect();
                }
            }
        }
        results.into_iter().map(|result| result.expect("an idle session has ended every job")).collect()
    }
}
