//! `--profile`: each operation of a pass, against what the card was measured to do at best.

use super::ceilings::Ceilings;
use anyhow::Result;
use hunch_core::forward::Forward;
use hunch_core::pass::Pass;
use hunch_cuda::{Cost, Cuda, OperationTime};
use serde::Serialize;

#[derive(Serialize)]
pub struct Profile {
    rows: usize,
    operations: Vec<Operation>,
}

/// Times, bytes and flops are for all of a pass's calls. The rates are those of `alone_ms`.
#[derive(Serialize)]
struct Operation {
    name: &'static str,
    calls: usize,
    in_pass_ms: f64,
    alone_ms: f64,
    bytes: u64,
    flops: u64,
    gb_per_s: f64,
    tflops: f64,
    share_of_read_ceiling: f64,
    share_of_mma_ceiling: Option<f64>,
}

impl Profile {
    pub fn measure(forward: &mut Forward<Cuda>, pass: Pass, ceilings: &Ceilings) -> Result<Self> {
        let rows = pass.tokens().len();
        let times = hunch_cuda::profile(forward, pass)?;
        Ok(Self { rows, operations: times.iter().map(|time| Operation::new(time, ceilings)).collect() })
    }
}

impl Operation {
    fn new(&OperationTime { name, ref calls, in_pass_seconds, alone_seconds }: &OperationTime, on: &Ceilings) -> Self {
        let bytes: f64 = calls.iter().map(|call| call.bytes).sum();
        let flops: f64 = calls.iter().map(|call| call.flops).sum();
        let at_ceiling = |cost: &Cost| Some(cost.flops * cost.terms as f64 / (on.tflops(cost.format)? * 1e12));
        let mma_seconds = calls.iter().map(at_ceiling).sum::<Option<f64>>().filter(|_| flops > 0.0);
        Self {
            name,
            calls: calls.len(),
            in_pass_ms: rounded(in_pass_seconds * 1e3),
            alone_ms: rounded(alone_seconds * 1e3),
            bytes: bytes as u64,
            flops: flops as u64,
            gb_per_s: rounded(bytes / alone_seconds / 1e9),
            tflops: rounded(flops / alone_seconds / 1e12),
            share_of_read_ceiling: rounded(bytes / alone_seconds / 1e9 / on.read_gb_per_s),
            share_of_mma_ceiling: mma_seconds.map(|seconds| rounded(seconds / alone_seconds)),
        }
    }
}

/// To five digits, which is more than any of them is good to.
fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = |name: &str, cells: &[String]| {
            cells.iter().fold(format!("{name:<13}"), |line, cell| format!("{line}{cell:>11}"))
        };
        let head =
            ["calls", "in pass ms", "us a call", "alone ms", "us a call", "GB/s", "of peak", "TFLOPS", "of peak"];
        writeln!(f, "{}", line(&format!("{} rows", self.rows), &head.map(String::from)))?;
        let percent = |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        for op in &self.operations {
            let cells = [
                op.calls.to_string(),
                format!("{:.3}", op.in_pass_ms),
                format!("{:.1}", op.in_pass_ms * 1e3 / op.calls as f64),
                format!("{:.3}", op.alone_ms),
                format!("{:.1}", op.alone_ms * 1e3 / op.calls as f64),
                format!("{:.0}", op.gb_per_s),
                percent(Some(op.share_of_read_ceiling)),
                if op.flops > 0 { format!("{:.0}", op.tflops) } else { "-".into() },
                percent(op.share_of_mma_ceiling),
            ];
            writeln!(f, "{}", line(op.name, &cells))?;
        }
        let calls: usize = self.operations.iter().map(|op| op.calls).sum();
        let all = |ms: fn(&Operation) -> f64| format!("{:.3}", self.operations.iter().map(ms).sum::<f64>());
        let cells = [calls.to_string(), all(|op| op.in_pass_ms), String::new(), all(|op| op.alone_ms)];
        write!(f, "{}", line("all", &cells))
    }
}
