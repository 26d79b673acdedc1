//! Where a pass's time goes. Its calls are recorded once and then run again, between events.

mod cost;
mod recorder;

pub use cost::Cost;

use crate::backend::Cuda;
use crate::driver::Event;
use hunch_core::Result;
use hunch_core::backend::Backend;
use hunch_core::forward::Forward;
use hunch_core::pass::Pass;
use hunch_core::plan::Plan;
use recorder::Call;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_RUNS: usize = 7;
/// A timing is repeated until it has taken this long.
const BUDGET: Duration = Duration::from_millis(200);
/// So many of the pass's calls go before an operation that is timed alone. They let the host get ahead of the card.
const LEAD_IN_CALLS: usize = 100;

/// The back end's operations, with the projections apart by role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Embed,
    Norm,
    DeltaIn,
    Delta,
    Qkv,
    StoreKeys,
    Attend,
    Out,
    GateUp,
    Down,
    Experts,
    GatherReads,
    Logits,
}

const OPERATIONS: [(Operation, &str); 13] = [
    (Operation::Embed, "embed"),
    (Operation::Norm, "norm"),
    (Operation::DeltaIn, "delta_in"),
    (Operation::Delta, "delta"),
    (Operation::Qkv, "qkv"),
    (Operation::StoreKeys, "store_keys"),
    (Operation::Attend, "attend"),
    (Operation::Out, "out"),
    (Operation::GateUp, "gate_up"),
    (Operation::Down, "down"),
    (Operation::Experts, "experts"),
    (Operation::GatherReads, "gather_reads"),
    (Operation::Logits, "logits"),
];

/// All of one operation's calls in a pass. Times are medians.
pub struct OperationTime {
    pub name: &'static str,
    pub calls: Vec<Cost>,
    /// Its time in a pass with an event between every two calls, which keeps their launches from overlapping.
    pub in_pass_seconds: f64,
    /// The time of its calls back to back, with no other operation between them.
    pub alone_seconds: f64,
}

/// The operations that `pass` uses. No other pass may be under way.
///
/// A profiler that waits to be started, such as `ncu --profile-from-start off`, sees exactly one pass.
pub fn profile(forward: &mut Forward<Cuda>, pass: Pass) -> Result<Vec<OperationTime>> {
    let (plan, calls) = recorder::record(forward, pass)?;
    let events = (0..=calls.len()).map(|_| Event::timed(&forward.backend.on.context)).collect::<Result<_>>()?;
    let mut replay = Replay { cuda: &mut forward.backend, plan, calls: &calls, events };

    let context = replay.cuda.on.context.clone();
    context.profiled(|| replay.whole_pass())?;
    let passes = repeat(|| replay.each_call())?;
    let mut times = Vec::new();
    for (operation, name) in OPERATIONS {
        let own: Vec<usize> = (0..calls.len()).filter(|&call| calls[call].operation == operation).collect();
        if own.is_empty() {
            continue;
        }
        times.push(OperationTime {
            name,
            calls: own.iter().map(|&call| calls[call].cost).collect(),
            in_pass_seconds: median(passes.iter().map(|pass| own.iter().map(|&call| pass[call]).sum()).collect()),
            alone_seconds: median(repeat(|| replay.alone(&own))?),
        });
    }
    Ok(times)
}

struct Replay<'a> {
    cuda: &'a mut Cuda,
    plan: Arc<Plan>,
    calls: &'a [Call],
    /// One before each call, and one after the last.
    events: Vec<Event>,
}

impl Replay<'_> {
    fn whole_pass(&mut self) -> Result<()> {
        let mut work = self.cuda.begin(&self.plan)?;
        self.calls.iter().try_for_each(|call| (call.run)(self.cuda, &mut work))
    }

    /// The seconds of each call in a whole pass.
    fn each_call(&mut self) -> Result<Vec<f64>> {
        let mut work = self.cuda.begin(&self.plan)?;
        self.events[0].record()?;
        for (call, end) in self.calls.iter().zip(&self.events[1..]) {
            (call.run)(self.cuda, &mut work)?;
            end.record()?;
        }
        self.events.windows(2).map(|pair| pair[1].seconds_since(&pair[0])).collect()
    }

    /// The seconds of the calls `own`. The pass first runs up to one of them, so that they read what they would in a
    /// pass: the card draws less power on zeros, and runs faster. The readout comes too late to wait for.
    fn alone(&mut self, own: &[usize]) -> Result<f64> {
        let is_readout = matches!(self.calls[own[0]].operation, Operation::GatherReads | Operation::Logits);
        let lead_in = if is_readout { 0 } else { *own.iter().find(|&&call| call >= LEAD_IN_CALLS).unwrap_or(&own[0]) };
        let mut work = self.cuda.begin(&self.plan)?;
        self.calls[..lead_in].iter().try_for_each(|call| (call.run)(self.cuda, &mut work))?;
        self.events[0].record()?;
        own.iter().try_for_each(|&call| (self.calls[call].run)(self.cuda, &mut work))?;
        self.events[1].record()?;
        self.events[1].seconds_since(&self.events[0])
    }
}

fn repeat<T>(mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let started = Instant::now();
    let mut runs = vec![run()?];
    while runs.len() < MOST_RUNS && started.elapsed() < BUDGET {
        runs.push(run()?);
    }
    Ok(runs)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
