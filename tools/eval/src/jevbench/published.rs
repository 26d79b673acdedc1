//! d3-ultra's published results on JevBench, and whether a run reproduces their accuracy.

use crate::receipt::pins;
use crate::receipt::{Summary, WorkloadKind};
use serde::Serialize;
use serde_json::Value;
use std::fmt;

pub const ITEMS: usize = 231;

/// The published W4A4 and W4A8 runs differ on this many items: the near-ties that rounding decides.
const NEAR_TIES: usize = 5;
/// Between two sound runs each near-tie falls either way, so the difference has a standard deviation of √5. This is
/// 1.96 of those, in whole items.
const NOISE_ITEMS: usize = 4;

pub struct PublishedRun {
    pub engine: &'static str,
    model: &'static str,
    precision: &'static str,
    pub right: usize,
    pub brier: f64,
    pub ece: f64,
    pub p50_ms: f64,
    pub p95_ms: f64,
}

/// The runs on JevBench's public items on one DGX Spark, as published by github.com/Enntity/sparkscore.
#[rustfmt::skip]
pub const RUNS: [PublishedRun; 3] = [
    PublishedRun { engine: "SparkScore W4A4", model: "d3-ultra-nvfp4", precision: "w4a4", right: 210, brier: 0.118, ece: 0.029, p50_ms: 146.0, p95_ms: 1050.0 },
    PublishedRun { engine: "SparkScore W4A8", model: "d3-ultra-nvfp4", precision: "w4a8", right: 213, brier: 0.115, ece: 0.038, p50_ms: 158.0, p95_ms: 1310.0 },
    PublishedRun { engine: "d3's BF16 runtime", model: "d3-ultra", precision: "exact", right: 211, brier: 0.117, ece: 0.033, p50_ms: 633.0, p95_ms: 3070.0 },
];

/// SparkScore W4A4's published time for one pass on the same machine: rows, and ms.
pub const PASSES: [(usize, usize); 4] = [(96, 101), (288, 139), (1056, 372), (4128, 1579)];

/// A run's accuracy beside the published one for its model and precision.
#[derive(Debug, Serialize)]
pub struct Reproduction {
    engine: &'static str,
    right: usize,
    /// This run's items right, less the published.
    difference: isize,
    noise: usize,
    within_noise: bool,
}

/// How a run stands against the published one, or why they cannot be compared. `server` is `/v1/info`.
pub fn compare(server: &Value, workload: WorkloadKind, summary: &Summary) -> Result<Reproduction, String> {
    if server["synthetic"] == true {
        return Err("the weights are random".into());
    }
    if !pins::has_hashes(server) {
        return Err("the server gives no hashes of its weights, as with --verify none".into());
    }
    let model = pins::identify(server).map(|entry| entry.name).filter(|&name| RUNS.iter().any(|run| run.model == name));
    let model = model.ok_or("by their hashes, the weights are not d3-ultra's")?;
    if !server["requantize"].is_null() {
        return Err("--requantize has changed the weights".into());
    }
    let overrides: Vec<_> = server["overrides"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    if !overrides.is_empty() {
        return Err(format!("the model's own settings were replaced by {}", overrides.join(", ")));
    }
    let run = RUNS.iter().find(|run| run.model == model && server["precision"] == run.precision);
    let run = run.ok_or_else(|| format!("none is published for {model} in the precision {}", server["precision"]))?;
    if workload != WorkloadKind::Jevbench {
        return Err(format!("by their hashes, the items are not JevBench's {ITEMS} public ones"));
    }
    let Some(quality) = summary.quality.as_ref().filter(|quality| quality.scored == ITEMS) else {
        let scored = summary.quality.as_ref().map_or(0, |quality| quality.scored);
        return Err(format!("{scored} of the {ITEMS} items were scored"));
    };
    let difference = quality.right as isize - run.right as isize;
    let within_noise = difference.unsigned_abs() <= NOISE_ITEMS;
    Ok(Reproduction { engine: run.engine, right: run.right, difference, noise: NOISE_ITEMS, within_noise })
}

impl fmt::Display for Reproduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Reproduction { engine, right, difference, noise, within_noise } = *self;
        let verdict = if within_noise { "reproduced" } else { "NOT reproduced" };
        let ours = right as isize + difference;
        let side = if within_noise { "within" } else { "beyond" };
        write!(
            f,
            "The published accuracy is {verdict}: {ours}/{ITEMS} against {right}/{ITEMS} for {engine}, a difference \
             of {difference:+}, which is {side} noise.\nNoise is up to {noise} items either way: the runs share their \
             items, so only near-ties can differ, and the two published precisions differ on {NEAR_TIES}."
        )
    }
}

pub fn statement(comparison: &Result<Reproduction, String>) -> String {
    match comparison {
        Ok(comparison) => comparison.to_string(),
        Err(reason) => format!("No comparison with the published accuracy: {reason}."),
    }
}
