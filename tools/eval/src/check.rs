//! Whether a receipt agrees with itself and with what this release pins.

use crate::Print;
use crate::jevbench::published;
use crate::jevbench::{TIERS, tier_of};
use crate::receipt::{self, Answer, Stored, Summary, Weights, WorkloadKind, pins};
use crate::statistics::median;
use crate::table::visible;
use anyhow::{Result, ensure};
use hunch_checkpoint::catalogue::{self, ENTRIES};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// The relative difference that counts as none: far above what the order of a sum can change, and far below what any
/// figure shows.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, PartialEq)]
pub enum Finding {
    Verified(String),
    Unverified(String),
    Mismatch(String),
}

use Finding::{Mismatch, Unverified, Verified};

/// Prints what holds of each receipt, and fails if any does not pass.
pub fn run(paths: &[PathBuf], print: Print) -> Result<()> {
    let mut failed = Vec::new();
    for path in paths {
        print(&path.display().to_string());
        let findings = match receipt::read(path) {
            Ok(stored) => findings(&stored),
            Err(error) => {
                failed.push(format!("{error:#}"));
                print("  not read\n");
                continue;
            }
        };
        for finding in &findings {
            let (verdict, text) = match finding {
                Verified(text) => ("ok", text),
                Unverified(text) => ("not verified", text),
                Mismatch(text) => ("MISMATCH", text),
            };
            let lines: Vec<_> = text.lines().map(visible).collect();
            print(&format!("  {verdict:<14}{}", lines.join(&format!("\n{:16}", ""))));
        }
        print("");
        if findings.iter().any(|finding| matches!(finding, Mismatch(_))) {
            failed.push(format!("{} does not pass the check", path.display()));
        }
    }
    print(
        "This is no signature. It finds damage and careless edits, but whoever changes a row can recompute the rest.",
    );
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

pub fn findings(stored: &Stored) -> Vec<Finding> {
    let summary = Summary::of(stored.items, &stored.rows);
    let mut findings = vec![hash(stored)];
    findings.extend(rows(stored, &summary));
    findings.extend(figures(stored, &summary));
    findings.extend(medians(stored));
    findings.extend(files(stored));
    findings.push(weights(stored));
    findings.extend(comparison(stored, &summary));
    let rest = ["repeats", "probes", "shapes", "ceilings", "profile"].map(|name| (name, &stored.json[name]));
    let rest: Vec<_> = rest.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| *name).collect();
    if !rest.is_empty() {
        findings.push(Unverified(format!("{}: not worked out from the rows", rest.join(", "))));
    }
    findings
}

fn hash(stored: &Stored) -> Finding {
    let found = receipt::rows_sha256(&stored.json["items"]);
    match stored.json["items_sha256"].as_str() {
        Some(stated) if stated == found => Verified(format!("the hash of the {} rows", stored.rows.len())),
        Some(stated) => Mismatch(format!("the rows have the SHA-256 {found}, but `items_sha256` is {stated}")),
        None => Mismatch("`items_sha256` is missing".into()),
    }
}

/// What no run can have written.
fn rows(stored: &Stored, summary: &Summary) -> Vec<Finding> {
    let mut seen = BTreeSet::new();
    let mut faults = stored.rows.iter().zip(1..).filter_map(|(row, number)| {
        let fault = match &row.answer {
            _ if !seen.insert((&row.id, &row.question)) => "repeats an earlier one",
            _ if stored.weights == Weights::Random && row.expected.is_some() => "is scored, but the weights are random",
            Some(_) if row.status != Some(200) => "has an answer, but its status is not 200",
            Some(Answer { probabilities: p, predicted }) if p.iter().any(|other| *other > p[*predicted]) => {
                "predicts a label that is not the most probable"
            }
            Some(Answer { probabilities: p, .. }) if (p.iter().sum::<f64>() - 1.0).abs() > 0.001 + ROUNDING => {
                "has probabilities that do not sum to 1"
            }
            _ => return None,
        };
        Some(format!("row {number} ({:?}) {fault}", row.id))
    });
    let mut findings = Vec::new();
    if let Some(first) = faults.next() {
        let more = Some(faults.count()).filter(|&more| more > 0).map(|more| format!(", and {more} more have faults"));
        findings.push(Mismatch(first + &more.unwrap_or_default()));
    }
    if summary.attempted > stored.items {
        findings.push(Mismatch(format!("there are rows of {} items, in a run of {}", summary.attempted, stored.items)));
    }
    findings
}

fn differences(place: &str, stated: &Value, computed: &Value, found: &mut Vec<Finding>) {
    match (stated, computed) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                differences(&format!("{place}.{key}"), &stated[key], &computed[key], found);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            for (index, (stated, computed)) in ours.iter().zip(theirs).enumerate() {
                differences(&format!("{place}[{index}]"), stated, computed, found);
            }
        }
        _ if stated == computed => {}
        _ => match stated.as_f64().zip(computed.as_f64()) {
            Some((a, b)) if (a - b).abs() <= ROUNDING * b.abs().max(1.0) => {}
            _ => found.push(Mismatch(format!("{place} is {stated}, but works out as {computed}"))),
        },
    }
}

fn figures(stored: &Stored, summary: &Summary) -> Vec<Finding> {
    let stated = &stored.json["summary"];
    let computed = json!(summary);
    let names = |summary: &Value| summary.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
    let known: Vec<String> = names(&computed);
    let present: Vec<String> = names(stated);
    let mut findings = Vec::new();
    for name in &known {
        differences(&format!("summary.{name}"), &stated[name], &computed[name], &mut findings);
    }
    if let Some(stated) = stored.json.get("by_question") {
        differences("by_question", stated, &json!(receipt::by_question(&stored.rows)), &mut findings);
    }
    if findings.is_empty() {
        let right = summary.quality.as_ref().map(|quality| format!(": {} of {} right", quality.right, quality.scored));
        findings.push(Verified(format!("the summary follows from the rows{}", right.unwrap_or_default())));
    }
    let unknown = present.iter().filter(|name| !known.contains(name));
    findings.extend(unknown.map(|name| Unverified(format!("summary.{name}: this release does not know it"))));
    findings
}

fn medians(stored: &Stored) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (list, times) in [("sweep", "passes_ms"), ("scaling", "latencies_ms"), ("images", "latencies_ms")] {
        let points = stored.json[list].as_array().map_or(&[][..], Vec::as_slice);
        let before = findings.len();
        for (index, point) in points.iter().enumerate() {
            let times: Vec<f64> = point[times].as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
            // A median is written to the microsecond.
            let median = median(&times);
            if !median
                .zip(point["median_ms"].as_f64())
                .is_some_and(|(a, b)| (a - b).abs() <= 0.0005 + ROUNDING * a.max(1.0))
            {
                let stated = &point["median_ms"];
                findings.push(Mismatch(format!(
                    "{list}[{index}].median_ms is {stated}, but works out as {}",
                    json!(median)
                )));
            }
        }
        if !points.is_empty() && findings.len() == before {
            findings.push(Verified(format!("the medians of `{list}` follow from its times")));
        }
    }
    findings
}

fn files(stored: &Stored) -> Vec<Finding> {
    let mut findings = Vec::new();
    for receipt::File { name, sha256, jevbench_tier } in &stored.files {
        findings.push(match (jevbench_tier.as_deref(), tier_of(sha256)) {
            (None, None) => Unverified(format!("{name} is not pinned; `sha256sum` of your copy should give {sha256}")),
            (Some(stated), Some(tier)) if stated == tier => {
                Verified(format!("{name} has the pinned hash of JevBench's {tier} tier"))
            }
            (Some(stated), _) => Mismatch(format!("{name} does not have the pinned hash of JevBench's {stated} tier")),
            (None, Some(tier)) => Mismatch(format!("{name} has the hash of JevBench's {tier} tier, but names none")),
        });
    }
    let tiers: BTreeSet<_> = stored.files.iter().filter_map(|file| tier_of(&file.sha256)).collect();
    let is_whole = [tiers.len(), stored.files.len()] == [TIERS.len(); 2] && stored.items == published::ITEMS;
    if stored.workload == WorkloadKind::Jevbench && !is_whole {
        findings.push(Mismatch("the workload is jevbench, but these are not its three files and 231 items".into()));
    }
    findings
}

fn weights(Stored { server, weights, .. }: &Stored) -> Finding {
    if (server["synthetic"] == true) != (*weights == Weights::Random) {
        return Mismatch("`weights` and `server.synthetic` disagree on whether the weights are random".into());
    }
    let named = server["model"].as_str().and_then(catalogue::find);
    let claimed = ENTRIES.iter().find(|entry| server["revision"] == entry.revision);
    // Another release may have pinned another revision.
    let claimed =
        claimed.or(named.filter(|_| server["revision"].is_null())).map(|entry| (entry, pins::differing(entry, server)));
    let is_catalogued = server["verified_against"] == "catalogue";
    match (claimed.filter(|(_, differing)| is_catalogued && !differing.is_empty()), pins::identify(server)) {
        (Some((entry, differing)), _) => {
            Mismatch(format!("the weights lack the catalogue's hash for {}'s {}", entry.name, differing.join(", ")))
        }
        (None, Some(entry)) => Verified(format!("the weights have the catalogue's hashes for {}", entry.name)),
        _ if is_catalogued && server["revision"].is_null() => {
            Mismatch("the weights are said to be catalogued, but no entry has their hashes".into())
        }
        _ if *weights == Weights::Random => Unverified("the weights: they are random, and in no catalogue".into()),
        _ if !pins::has_hashes(server) => Unverified("the weights: the server gave no hashes of them".into()),
        _ => Unverified("the weights: this release's catalogue pins none with their hashes".into()),
    }
}

fn comparison(stored: &Stored, summary: &Summary) -> Vec<Finding> {
    let computed = published::compare(&stored.server, stored.workload, summary).ok();
    let mut findings = Vec::new();
    if stored.format == receipt::BENCH || stored.json.get("published").is_some() {
        differences("published", &stored.json["published"], &json!(computed), &mut findings);
    }
    let is_sound = findings.is_empty();
    findings.extend(computed.filter(|_| is_sound).map(|comparison| Verified(comparison.to_string())));
    findings
}
