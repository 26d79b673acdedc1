//! Times a server: JevBench's items over HTTP, a sweep of pass time by rows, and requests of given sizes.

mod filler;
mod gauge;
mod images;
mod report;
mod scaling;
pub(crate) mod shapes;
mod sweep;
#[cfg(test)]
mod tests;
mod timing;

pub use filler::Filler;
pub use scaling::Size;
pub use shapes::Shapes;
pub use sweep::{DEFAULT_ROWS as DEFAULT_SWEEP, Rows as SweepRows};

use crate::client::{Caller, Rules, Target};
use crate::jevbench::published::{self, Reproduction};
use crate::receipt::{self, Destination, Receipt, Server};
use crate::{OptionNames, Print, Workload, items};
use anyhow::Result;
use gauge::SmClock;
use serde::Serialize;
use serde_json::{Map, Value};

/// What a benchmark sends, and where its receipt goes.
pub struct Options {
    pub destination: Destination,
    /// How many of the items to send, from the first. With none given, all are sent.
    pub limit: Option<usize>,
    /// The most questions in one request. An item with more is split.
    pub max_questions: Option<usize>,
    /// The rows of the passes to time after the items.
    pub sweep: Vec<usize>,
    /// The requests to time after the sweep.
    pub scaling: Vec<Size>,
    /// Whether to time requests with a picture, last.
    pub images: bool,
    /// The shapes of request to time first, cold and warm.
    pub shapes: Shapes,
    /// The server's process, if it is on this machine and known. It may be this one.
    pub server_process: Option<u32>,
    /// Further fields for the receipt: what the caller measured of the GPU itself.
    pub measured: Map<String, Value>,
    /// The commit that the receipt names.
    pub commit: Option<String>,
}

impl Options {
    fn is_on_own_gpu(&self, server: &Server) -> bool {
        self.server_process == Some(std::process::id()) && server.is_on_gpu()
    }
}

/// The fields that only a benchmark's receipt has.
#[derive(Default, Serialize)]
struct Timings {
    published: Option<Reproduction>,
    /// The median of the SM clock during the items, if they ran on this process's GPU and it could be sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    sm_clock_mhz: Option<u64>,
    sweep: Vec<sweep::Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scaling: Vec<scaling::Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shapes: Vec<shapes::Shape>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<images::Point>,
    #[serde(flatten)]
    measured: Map<String, Value>,
}

/// Runs the benchmark and writes its receipt. With no workload, the items are filler of JevBench's lengths. A run that
/// fails midway still leaves its receipt.
pub fn run(target: Target, workload: Option<Workload>, options: &Options, print: Print) -> Result<()> {
    let has_items = workload.as_ref().is_none_or(|workload| !workload.cases.is_empty());
    let needs_hunch = has_items || !options.sweep.is_empty() || !options.scaling.is_empty() || options.images;
    let Target { client, server } = if needs_hunch { target.require_hunch()? } else { target };
    let caller = Caller::new(client, &server, options.max_questions, Rules::Harness);
    let workload = match workload {
        Some(workload) => workload,
        None => Workload::synthetic(Filler::measure(&caller.client, &caller.model)?.jevbench()),
    };
    print(&workload.heading(&server));

    let mut timings = Timings { measured: options.measured.clone(), ..Timings::default() };
    // Before all else, so that they meet a cold server.
    if !options.shapes.is_empty() {
        timings.shapes = shapes::run(&options.shapes, &caller, &server, options.server_process);
        print(&format!("\n{}\n", shapes::table(&timings.shapes).trim_end()));
    }
    let cases = workload.first(options.limit);
    let is_sampled = options.is_on_own_gpu(&server) && !cases.is_empty();
    let ((answered, outcome), sm_clock_mhz) = SmClock::new(is_sampled).during(|| items::send(&caller, cases));
    timings.sm_clock_mhz = sm_clock_mhz;
    // A benchmark's receipt is for publishing, and its items may not be.
    let rows = items::rows(cases, &answered, OptionNames::None);
    let commit = options.commit.clone();
    let mut receipt = Receipt::new(receipt::BENCH, &server, commit, workload.describe(), rows, timings)?;
    receipt.max_questions = options.max_questions;
    if has_items {
        let reproduction = published::compare(&receipt.server, receipt.workload, &receipt.summary);
        print(&report::items(&receipt));
        print(&published::statement(&reproduction));
        receipt.own.published = reproduction.ok();
    } else {
        for note in receipt.notes.iter() {
            print(note);
        }
    }

    let outcome = outcome.and_then(|()| receipt.own.time_sizes(&caller, &server, options, print));
    let outcome = outcome.and_then(|()| shapes::check(&receipt.own.shapes));
    let path = options.destination.publish(&receipt, &server, outcome.is_ok())?;
    print(&format!("\nreceipt: {}", path.display()));
    outcome
}

impl Timings {
    /// Times the sweep, the requests of given sizes, and then those with a picture.
    fn time_sizes(&mut self, caller: &Caller, server: &Server, options: &Options, print: Print) -> Result<()> {
        let is_on_own_gpu = options.is_on_own_gpu(server);
        sweep::run(&caller.client, server, &options.sweep, is_on_own_gpu, |point| {
            print(&report::sweep(&point, self.sweep.is_empty()));
            self.sweep.push(point);
        })?;
        scaling::run(&caller.client, &caller.model, &options.scaling, is_on_own_gpu, |point| {
            print(&report::scaling(&point, self.scaling.is_empty()));
            self.scaling.push(point);
        })?;
        if !options.images {
            return Ok(());
        }
        images::run(&caller.client, &caller.model, |point| {
            print(&report::images(&point, self.images.is_empty()));
            self.images.push(point);
        })
    }
}
