//! What the probes found in two receipts, side by side.

use crate::receipt::Stored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Tally {
    pub tried: usize,
    pub unanswered: usize,
    pub flips: usize,
}

impl Tally {
    /// The questions that flipped, or that got no answer the second time.
    pub fn lost(self) -> usize {
        self.flips.saturating_add(self.unanswered)
    }

    /// This one's share of lost questions less another's. It is one division, so a rise of just a limit is not above it.
    pub fn rise_over(self, other: Tally) -> f64 {
        let [lost, tried, other_lost, other_tried] =
            [self.lost(), self.tried, other.lost(), other.tried].map(|n| n as f64);
        (lost * other_tried - other_lost * tried) / (tried * other_tried)
    }
}

#[derive(Serialize)]
pub struct Probe {
    pub probe: String,
    /// `None` where it did not run.
    pub a: Option<Tally>,
    pub b: Option<Tally>,
}

#[derive(Serialize)]
pub struct Probes<'a> {
    pub flips: Vec<Probe>,
    /// Each run's `length.verdict`, A's first.
    pub length: [Option<&'a str>; 2],
}

impl<'a> Probes<'a> {
    /// `None` if neither run was probed.
    pub fn pair(receipts: [&'a Stored; 2]) -> Option<Self> {
        let found = receipts.map(|receipt| &receipt.json["probes"]);
        let depths = |found: &'a Value| found["depth"]["depths"].as_array().into_iter().flatten();
        let probe = |probe: String, tallies: [Option<&Value>; 2]| {
            let [a, b] = tallies.map(|tally| Tally::deserialize(tally?).ok().filter(|tally| tally.tried > 0));
            a.or(b).map(|_| Probe { probe, a, b })
        };
        let mut flips = Vec::new();
        for name in ["rotated", "reversed", "renamed", "alone"] {
            flips.extend(probe(name.into(), found.map(|found| found.get(name))));
        }
        let mut percents: Vec<u64> =
            found.into_iter().flat_map(depths).filter_map(|at| at["percent"].as_u64()).collect();
        percents.sort_unstable();
        percents.dedup();
        for percent in percents {
            let tallies = found.map(|found| depths(found).find(|depth| depth["percent"] == percent));
            flips.extend(probe(format!("evidence at {percent}%"), tallies));
        }
        let length = found.map(|found| found["length"]["verdict"].as_str());
        found.iter().any(|found| !found.is_null()).then_some(Probes { flips, length })
    }
}
