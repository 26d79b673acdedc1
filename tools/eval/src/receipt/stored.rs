//! Opens a receipt of either format.

use super::record::{BENCH, EVAL, File, VERSION, Weights, WorkloadKind};
use super::row::Row;
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::text;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct Stored {
    pub format: String,
    pub weights: Weights,
    pub notes: Vec<String>,
    /// `/v1/info`, or a foreign server's `url` and `model`.
    pub server: Value,
    pub workload: WorkloadKind,
    pub files: Vec<File>,
    /// How many the run was to send.
    pub items: usize,
    /// The rows, whose probabilities lie in [0, 1] and whose indices are in range.
    pub rows: Vec<Row>,
    /// The whole file.
    pub json: Value,
}

pub fn read(path: &Path) -> Result<Stored> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Stored::parse(&bytes).with_context(|| path.display().to_string())
}

fn field<T: DeserializeOwned>(json: &Value, name: &str) -> Result<T> {
    let value = json.get(name).with_context(|| format!("`{name}` is missing"))?;
    T::deserialize(value).with_context(|| format!("`{name}`"))
}

fn row(json: &Value) -> Result<Row> {
    let row: Row = serde::Deserialize::deserialize(json)?;
    ensure!(row.latency_ms >= 0.0, "`latency_ms` is negative");
    if let Some(answer) = &row.answer {
        let labels = answer.probabilities.len();
        ensure!(answer.probabilities.iter().all(|p| (0.0..=1.0).contains(p)), "a probability is outside 0 to 1");
        ensure!(answer.predicted < labels, "`predicted` is {}, but there are {labels} labels", answer.predicted);
        if let Some(expected) = row.expected {
            ensure!(expected < labels, "`expected` is {expected}, but there are {labels} labels");
        }
    }
    if let Some(names) = row.options.as_ref().map(Vec::len) {
        let is_each_named = row.answer.as_ref().is_none_or(|answer| answer.probabilities.len() == names);
        ensure!(is_each_named && row.expected.is_none_or(|at| at < names), "`options` does not name every label");
    }
    Ok(row)
}

impl Stored {
    pub fn parse(bytes: &[u8]) -> Result<Stored> {
        let json: Value = serde_json::from_str(&text::decode(bytes)?)
            .context("it is no receipt, or a damaged one: it is not one JSON value")?;
        let Some(format @ (BENCH | EVAL)) = json["format"].as_str() else {
            bail!("it is no receipt: its `format` is neither {BENCH} nor {EVAL}")
        };
        let version: u64 = field(&json, "version")?;
        ensure!(version == VERSION, "it is of version {version}, and this release of hunch reads version {VERSION}");
        let rows = json["items"].as_array().context("`items` must be an array")?.iter().zip(1..);
        let rows = rows.map(|(json, number)| row(json).with_context(|| format!("row {number} of `items`")));
        Ok(Stored {
            format: format.into(),
            weights: field(&json, "weights")?,
            notes: field(&json, "notes")?,
            server: field(&json, "server")?,
            workload: field(&json, "workload")?,
            files: field(&json, "files")?,
            items: field(&json["summary"], "items").context("`summary`")?,
            rows: rows.collect::<Result<_>>()?,
            json,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const RECEIPT: &str = r#"{"format": "hunch-bench", "version": 1, "date": "2026-12-25T16:01:31Z", "commit": null,
        "weights": "trained", "notes": [], "server": {}, "workload": "items", "files": [], "summary": {"items": 1},
        "items": [{"id": "é", "question": "q", "set": "s", "digest": "d", "family": null, "group": null, "type": "noul", "status": 200, "input_tokens": 9,
        "latency_ms": 2.5, "pass_ms": 2, "answer": {"probabilities": [0.25, 0.75], "predicted": 1}, "expected": 0}]}"#;

    #[test]
    fn a_receipt_saved_on_windows_is_the_same_receipt() {
        let rows = Stored::parse(RECEIPT.as_bytes()).unwrap().rows;
        let marked = format!("\u{feff}{}", RECEIPT.replace('\n', "\r\n"));
        assert_eq!((&*rows[0].id, rows[0].expected, &*rows[0].digest), ("é", Some(0), "d"));
        let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        for bytes in [marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(Stored::parse(&bytes).unwrap().rows, rows);
        }
    }

    #[test]
    fn a_fault_is_named() {
        for (sound, damaged, message) in [
            ("hunch-bench", "other", "it is no receipt"),
            ("\"version\": 1", "\"version\": 2", "it is of version 2"),
            ("\"predicted\": 1", "\"predicted\": 2", "row 1 of `items`: `predicted` is 2"),
            ("\"expected\": 0", "\"expected\": 2", "`expected` is 2"),
            ("0.75", "1.75", "outside 0 to 1"),
            ("\"latency_ms\"", "\"time\"", "missing field `latency_ms`"),
            ("}]}", "}]", "line 4"),
        ] {
            let error = format!("{:#}", Stored::parse(RECEIPT.replace(sound, damaged).as_bytes()).unwrap_err());
            assert!(error.contains(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn whatever_is_accepted_can_be_scored(at in 0..RECEIPT.len(), cut in 0..3usize, text in "[0-9e.,\\-\\]\"\0]{0,3}") {
            let mut bytes = RECEIPT.as_bytes().to_vec();
            bytes.splice(at..(at + cut).min(RECEIPT.len()), text.bytes());
            if let Ok(stored) = Stored::parse(&bytes) {
                let quality = crate::receipt::Summary::of(stored.items, &stored.rows).quality;
                prop_assert!(quality.and_then(|quality| quality.brier).is_none_or(|brier| brier.is_finite()));
            }
        }
    }
}
