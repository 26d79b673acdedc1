//! The scheduler over a simulated device, at full size and on a clock of its own.

mod device;
mod pool;
mod turns;

use device::Device;
use hunch_core::forward::DynForward;
use hunch_core::pass::{Mask, Pass};
use hunch_core::schedule::{Block, Computed, Cost, Job, KEPT_STATE_ROWS, Scheduler};
use std::time::Duration;

/// Tokens that differ from those of any other seed from the first on.
fn text(seed: u32, rows: usize) -> Vec<u32> {
    (0..rows as u32).map(|row| seed * 1_000_003 + row).collect()
}

/// A job of one question, after knowledge if there is any.
fn job(knowledge: &[u32], state: &[u32], mask: Mask) -> Job {
    let mut pass = Pass::default();
    let parent = (!knowledge.is_empty()).then(|| pass.push(knowledge, None, mask));
    let segment = pass.push(state, parent, mask);
    let question = pass.push(&[7; 20], Some(segment), mask);
    pass.read_last(question);
    let knowledge = parent.map(|parent| Block::of(&pass, parent, knowledge.len()));
    let state = (state.len() >= KEPT_STATE_ROWS).then(|| Block::of(&pass, segment, state.len()));
    Job { knowledge, state, ..pass.into() }
}

struct Rig {
    device: Device,
    scheduler: Scheduler,
}

impl Rig {
    fn new(pool_pages: usize) -> Self {
        let device = Device::new(pool_pages);
        Self { scheduler: Scheduler::new(device.capacity()), device }
    }

    fn now(&self) -> Duration {
        self.device.clock.get()
    }

    fn step(&mut self) -> Vec<(u64, Computed)> {
        let clock = self.device.clock.clone();
        let ended = self.scheduler.step(&mut self.device, &|| clock.get()).unwrap();
        ended.into_iter().map(|(id, outcome)| (id, outcome.unwrap())).collect()
    }

    fn finish(&mut self) -> Vec<(u64, Computed)> {
        std::iter::from_fn(|| (!self.scheduler.is_idle()).then(|| self.step())).flatten().collect()
    }

    /// Runs a job alone, and checks its answer.
    fn run(&mut self, job: Job) -> Cost {
        let wanted = device::logits_alone(&job);
        self.scheduler.submit(0, job);
        let (_, computed) = self.finish().remove(0);
        assert_eq!(computed.logits, wanted);
        computed.cost
    }
}
