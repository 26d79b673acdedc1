//! Chooses what the device does next. It is handed the device and the time.
//!
//! Short jobs run in the order they came, as many to a pass as are waiting and fit a panel. Long ones run one at a
//! time, also in order, and pause between two steps for the short. Nothing ever waits for company.

mod pool;

pub use pool::PoolStats;

use crate::Result;
use crate::answer::check_finite;
use crate::backend::Room;
use crate::forward::{Paused, Stepper};
use crate::joint::MOST_FIELDS;
use crate::pack::{Move, Pack};
use crate::pass::{Mask, Pass};
use crate::plan::CHUNK_ROWS;
use alloc::collections::VecDeque;
use alloc::{vec, vec::Vec};
use core::time::Duration;
use pool::Pool;

/// A job with more rows than this, or than a panel, is long. By here a pass gains little from more rows.
const SHORT_ROWS: usize = 2048;
/// For this much work on short jobs, a waiting long one is owed one part.
const SHORT_PARTS: usize = 5;

pub struct Job {
    /// With a pack, each starts with its segment. With no passes, the job only has the pack built.
    pub passes: Vec<Pass>,
    pub pack: Option<(Vec<u32>, Mask)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackUse {
    Built,
    Held,
    /// The pool had no room, so its rows ran with the job's own. The bits are the same.
    Off,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// Of its passes, one after another.
    pub logits: Vec<f32>,
    pub rows: usize,
    /// The jobs that shared its pass, itself included; 0 if nothing ran.
    pub merged: usize,
    pub pack: Option<PackUse>,
    /// From its first step to its logits.
    pub took: Duration,
}

struct Member {
    /// `None` once it is abandoned.
    id: Option<u64>,
    reads: usize,
    rows: usize,
    pack: Option<PackUse>,
}

/// The passes of one long job, or of some short ones.
#[derive(Default)]
struct Run {
    members: Vec<Member>,
    passes: VecDeque<Pass>,
    packs: Vec<Pack>,
    /// What the first pass stores, until it has ended.
    building: Option<Pack>,
    /// What makes room for it. A run takes its first step as soon as it is made, so nothing sees the pool before these.
    moves: Vec<Move>,
    paused: Option<Paused>,
    /// About what a step of the paused pass works on.
    step_rows: usize,
    logits: Vec<f32>,
    began: Duration,
}

const SHORT: usize = 0;
const LONG: usize = 1;

pub struct Scheduler {
    room: Room,
    pool: Pool,
    waiting: VecDeque<(u64, Job)>,
    runs: [Option<Run>; 2],
    /// Rows of steps that the long job gets before the next short pass.
    owed_rows: usize,
    passes: u64,
}

impl Scheduler {
    pub fn new(room: Room) -> Self {
        Self {
            room,
            pool: Pool::new(room.packs),
            waiting: VecDeque::new(),
            runs: [None, None],
            owed_rows: 0,
            passes: 0,
        }
    }

    pub fn submit(&mut self, id: u64, job: Job) {
        self.waiting.push_back((id, job));
    }

    /// A pass stops if that leaves nobody to wait for it.
    pub fn abandon(&mut self, id: u64) {
        self.waiting.retain(|(waiting, _)| *waiting != id);
        for lane in [SHORT, LONG] {
            let Some(run) = &mut self.runs[lane] else { continue };
            run.members.iter_mut().filter(|member| member.id == Some(id)).for_each(|member| member.id = None);
            if run.members.iter().all(|member| member.id.is_none()) {
                self.end(lane);
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.runs.iter().all(Option::is_none)
    }

    pub fn holds(&self, tokens: &[u32]) -> bool {
        self.pool.find(tokens).is_some()
    }

    pub fn pool_stats(&self) -> PoolStats {
        self.pool.stats()
    }

    /// How many have been started.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// Runs one step, and returns the jobs that it ended. The error means that the device can run nothing more.
    pub fn step(
        &mut self,
        device: &mut dyn Stepper,
        now: &dyn Fn() -> Duration,
    ) -> Result<Vec<(u64, Result<Outcome>)>> {
        let Some(lane) = self.choose(now) else { return Ok(Vec::new()) };
        let outcome = match self.advance(lane, device) {
            Ok(false) => return Ok(Vec::new()),
            Err(error) if !device.is_sound() => return Err(error),
            outcome => outcome,
        };
        let Run { members, logits, began, .. } = self.end(lane);
        let (took, reads) = (now().saturating_sub(began), members.iter().map(|member| member.reads).sum::<usize>());
        let (merged, codes, mut rest) = (members.len(), logits.len() / reads.max(1), &logits[..]);
        let finish = |Member { id, reads, rows, pack }| {
            let own = rest.split_off(..reads * codes).unwrap_or_default();
            let checked = outcome.clone().and_then(|_| check_finite(own.iter().copied()));
            let merged = if rows > 0 { merged } else { 0 };
            let outcome = checked.map(|()| Outcome { logits: own.to_vec(), rows, merged, pack, took });
            Some((id?, outcome))
        };
        Ok(members.into_iter().filter_map(finish).collect())
    }

    fn held(&self, job: &Job) -> Option<Pack> {
        self.pool.find(&job.pack.as_ref()?.0)
    }

    fn lane_of(&self, job: &Job) -> usize {
        let pack_rows = job.pack.as_ref().map_or(0, |(tokens, _)| tokens.len());
        let own_rows: usize = job.passes.iter().map(|pass| pass.tokens().len() - pack_rows).sum();
        let rows = own_rows + if self.held(job).is_some() { 0 } else { pack_rows };
        if rows <= SHORT_ROWS.min(self.room.panel_rows) && job.passes.len() <= 1 { SHORT } else { LONG }
    }

    /// The lane whose turn it is, with a run in it.
    fn choose(&mut self, now: &dyn Fn() -> Duration) -> Option<usize> {
        if self.runs[SHORT].is_some() {
            return Some(SHORT);
        }
        for lane in if self.owed_rows > 0 { [LONG, SHORT] } else { [SHORT, LONG] } {
            if self.runs[lane].is_none() {
                self.runs[lane] = self.gather(lane).map(|run| Run { began: now(), ..run });
            }
            if self.runs[lane].is_some() {
                return Some(lane);
            }
            self.owed_rows = 0;
        }
        None
    }

    /// Takes the lane's first waiting job and, if it is short, those behind it until one does not fit.
    fn gather(&mut self, lane: usize) -> Option<Run> {
        let next =
            |this: &Self, from: usize| (from..this.waiting.len()).find(|&at| this.lane_of(&this.waiting[at].1) == lane);
        let mut at = next(self, 0)?;
        let (id, job) = self.waiting.remove(at)?;
        let mut run = self.prepare(id, &job);
        while lane == SHORT && run.building.is_none() && run.passes.len() == 1 {
            let Some(behind) = next(self, at) else { break };
            let (id, job) = &self.waiting[behind];
            let held = self.held(job);
            let ([pass], true) = (&job.passes[..], job.pack.is_none() || held.is_some()) else { break };
            let mut merged = run.passes[0].clone();
            merged.append(pass, held);
            if !self.fits(&merged) {
                break;
            }
            let rows = merged.tokens().len() - run.passes[0].tokens().len();
            run.members.push(Member { id: Some(*id), reads: pass.outputs(), rows, pack: held.map(|_| PackUse::Held) });
            run.packs.extend(held);
            run.passes[0] = merged;
            self.waiting.remove(behind);
            at = behind;
        }
        run.packs.iter().for_each(|&pack| self.pool.touch(pack));
        Some(run)
    }

    fn fits(&self, pass: &Pass) -> bool {
        let mut children = vec![0; pass.segments().len()];
        pass.segments().iter().filter_map(|segment| segment.parent).for_each(|parent| children[parent] += 1);
        let chunks: usize = pass.segments().iter().map(|segment| segment.rows.len().div_ceil(CHUNK_ROWS)).sum();
        chunks * CHUNK_ROWS <= self.room.panel_rows
            && pass.outputs() <= self.room.reads
            && pass.fields().count() <= MOST_FIELDS
            && children.iter().filter(|&&children| children > 1).count() <= self.room.forks
    }

    /// The run of one job, which first builds its pack if that is not held and can be.
    fn prepare(&mut self, id: u64, job: &Job) -> Run {
        let (mut run, mut held) = (Run::default(), self.held(job));
        let mut pack = held.map(|_| PackUse::Held);
        if let Some((tokens, mask)) = job.pack.as_ref().filter(|_| held.is_none()) {
            let in_use: Vec<_> = self.runs.iter().flatten().flat_map(|run| &run.packs).copied().collect();
            if let Some((place, moves)) = self.pool.reserve(tokens, &in_use) {
                (held, run.moves) = (Some(place), moves);
            }
            pack = Some(if held.is_some() { PackUse::Built } else { PackUse::Off });
            run.passes.extend(held.map(|pack| Pass::storing(tokens, *mask, pack.first_page)));
            run.building = held;
        }
        run.packs.extend(held);
        run.passes.extend(job.passes.iter().map(|whole| {
            let mut pass = Pass::default();
            pass.append(whole, held);
            pass
        }));
        let reads = job.passes.iter().map(Pass::outputs).sum();
        let rows = run.passes.iter().map(|pass| pass.tokens().len()).sum();
        run.members.push(Member { id: Some(id), reads, rows, pack });
        run
    }

    /// Returns whether the run has ended.
    fn advance(&mut self, lane: usize, device: &mut dyn Stepper) -> Result<bool> {
        let run = self.runs[lane].as_mut().expect("the lane was chosen for its run");
        let paused = match &mut run.paused {
            Some(paused) => paused,
            None => {
                let Some(pass) = run.passes.pop_front() else { return Ok(true) };
                run.moves.drain(..).try_for_each(|pages| device.move_pages(pages))?;
                run.step_rows = pass.tokens().len().min(self.room.panel_rows);
                self.passes += 1;
                run.paused.insert(device.start(pass)?)
            }
        };
        self.owed_rows = match lane {
            SHORT => self.owed_rows + run.step_rows.div_ceil(SHORT_PARTS),
            _ => self.owed_rows.saturating_sub(run.step_rows),
        };
        let Some(logits) = device.resume(paused)? else { return Ok(false) };
        run.paused = None;
        match run.building.take() {
            Some(pack) => self.pool.mark_built(pack),
            None => run.logits.extend(logits),
        }
        Ok(run.passes.is_empty())
    }

    fn end(&mut self, lane: usize) -> Run {
        let run = self.runs[lane].take().expect("the lane has a run");
        if let Some(pack) = run.building {
            self.pool.release(pack);
        }
        run
    }
}
