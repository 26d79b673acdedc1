//! Whole runs against a mock that claims d3-ultra's hashes. Two of JevBench's files are not at hand for a test, so
//! made-up items stand under the pinned hashes, which a test of the binary could not arrange.

#[path = "../../../../tests/common/mock.rs"]
mod mock;

use super::*;
use crate::check::{self, Finding};
use crate::client::Client;
use crate::input::TableOptions;
use crate::jevbench::TIERS;
use crate::receipt::pins;
use crate::receipt::{File, Stored, Summary, WorkloadKind};
use serde_json::{Value, json};
use std::time::Duration;

fn info(model: &str, precision: &str) -> Value {
    let entry = hunch_checkpoint::catalogue::find(model).unwrap();
    let sha256: Value = pins::of(entry).into_iter().collect();
    json!({"model": model, "revision": entry.revision, "card": "mock", "precision": precision, "demo": false,
        "synthetic": false, "verified_against": "catalogue", "sha256": sha256, "overrides": [], "requantize": null})
}

fn with(mut json: Value, pointer: &str, value: Value) -> Value {
    *json.pointer_mut(pointer).unwrap() = value;
    json
}

/// The receipt of a run in which the first `right` items are answered rightly.
fn run_with(info: Value, right: u64, limit: Option<usize>) -> Stored {
    let mock = mock::Mock::start(move |call| match call.body["state"]["number"].as_u64() {
        Some(number) => (200, json!({"answers": {"decision": {"noul": if number < right { 0.9 } else { 0.2 }}}})),
        None => (200, info.clone()),
    });
    let item = |number| {
        let question = json!({"type": "noul", "instructions": "Is it?"});
        let labels = ["no", "yes"];
        json!({"id": number, "state": {"number": number}, "question": question, "labels": labels, "expected": "yes"})
    };
    let items = (0..published::ITEMS).map(|number| format!("{}\n", item(number)));
    let mut cases = Vec::new();
    crate::input::labelled::read(
        "made-up.jsonl",
        items.collect::<String>().as_bytes(),
        &TableOptions::default(),
        &mut cases,
    )
    .unwrap();
    let files = TIERS.map(|tier| File {
        name: tier.file_name(),
        sha256: tier.sha256[0].into(),
        jevbench_tier: Some(tier.name.into()),
    });
    let workload = Workload { kind: WorkloadKind::Jevbench, files: files.into(), cases };

    let dir = tempfile::tempdir().unwrap();
    let options = Options {
        destination: Destination::folder(dir.path()).unwrap(),
        limit,
        max_questions: None,
        sweep: Vec::new(),
        scaling: Vec::new(),
        images: false,
        shapes: Default::default(),
        server_process: None,
        measured: Map::new(),
        commit: None,
    };
    let client = Client::new(&mock.url, None, Duration::from_secs(60)).unwrap();
    run(Target::at(client, None).unwrap(), Some(workload), &options, &|_| {}).unwrap();
    receipt::read(&dir.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap()
}

fn statement(stored: &Stored) -> String {
    published::statement(&published::compare(&stored.server, stored.workload, &Summary::of(stored.items, &stored.rows)))
}

fn mismatches(json: &Value) -> String {
    let findings = check::findings(&Stored::parse(json.to_string().as_bytes()).unwrap());
    findings.iter().filter_map(|found| if let Finding::Mismatch(text) = found { Some(&**text) } else { None }).collect()
}

#[test]
fn each_precision_is_held_to_its_own_figure_within_four_items() {
    for (model, precision, right, published, within_noise) in [
        ("d3-ultra-nvfp4", "w4a4", 206, 210, true),
        ("d3-ultra-nvfp4", "w4a4", 215, 210, false),
        ("d3-ultra-nvfp4", "w4a8", 208, 213, false),
        ("d3-ultra", "exact", 215, 211, true),
    ] {
        let stored = run_with(info(model, precision), right as u64, None);
        let stated = &stored.json["published"];
        let difference = right - published;
        assert_eq!([&stated["right"], &stated["difference"], &stated["noise"]], [published, difference, 4]);
        assert_eq!(stated["within_noise"], within_noise);
        let text = statement(&stored);
        assert!(text.contains(&format!("{right}/231 against {published}/231")), "{text}");
        assert_eq!([text.contains("is within noise"), !text.contains("NOT reproduced")], [within_noise; 2]);
        let findings = check::findings(&stored);
        assert!(findings.iter().all(|finding| matches!(finding, Finding::Verified(_))), "{findings:?}");
    }
}

#[test]
fn any_other_run_is_told_why_it_is_not_compared() {
    let real = || info("d3-ultra-nvfp4", "w4a4");
    for (info, reason) in [
        (real(), "3 of the 231 items were scored"),
        (with(real(), "/sha256/readout.safetensors", json!("00")), "the weights are not d3-ultra's"),
        (info("d3-lite", "exact"), "the weights are not d3-ultra's"),
        (with(real(), "/sha256", json!({})), "--verify none"),
        (with(real(), "/synthetic", json!(true)), "random"),
        (with(real(), "/precision", json!("exact")), "none is published for d3-ultra-nvfp4 in the precision \"exact\""),
        (with(info("d3-ultra", "w4a4"), "/requantize", json!("nvfp4")), "--requantize"),
        (with(real(), "/overrides", json!(["--attention-mode"])), "replaced by --attention-mode"),
    ] {
        let stored = run_with(info, 3, Some(3));
        assert!(stored.json["published"].is_null() && statement(&stored).contains(reason), "{}", statement(&stored));
    }
    let other_items = Stored { workload: WorkloadKind::Items, ..run_with(real(), 210, None) };
    assert!(statement(&other_items).contains("the items are not JevBench's"));
}

#[test]
fn the_check_names_whatever_was_changed() {
    let sound = run_with(info("d3-ultra-nvfp4", "w4a8"), 200, None).json;
    assert_eq!(mismatches(&sound), "");
    for (pointer, value, message) in [
        ("/summary/quality/right", json!(213), "summary.quality.right is 213, but works out as 200"),
        ("/summary/by_type/noul/quality/brier", json!(0.1), "summary.by_type.noul.quality.brier is 0.1"),
        ("/summary/p95_ms", json!(0.0001), "summary.p95_ms"),
        ("/summary/items", json!(230), "rows of 231 items, in a run of 230"),
        ("/items/7/family", json!("other"), "the rows have the SHA-256"),
        ("/items/230/answer/predicted", json!(1), "row 231 (\"230\") predicts a label that is not the most probable"),
        ("/items/5/id", json!("2"), "row 6 (\"2\") repeats"),
        ("/items_sha256", json!(null), "`items_sha256` is missing"),
        ("/files/1/sha256", json!("00"), "hard.jsonl does not have the pinned hash"),
        ("/files", json!([]), "not its three files"),
        ("/server/sha256/config.json", json!("00"), "d3-ultra-nvfp4's config.json"),
        ("/published/within_noise", json!(true), "published.within_noise is true, but works out as false"),
        ("/sweep", json!([{"median_ms": 1.5, "passes_ms": [1, 2, 3]}]), "sweep[0].median_ms is 1.5"),
    ] {
        let found = mismatches(&with(sound.clone(), pointer, value));
        assert!(found.contains(message), "{pointer}: {found}");
    }
}
