//! Opens a receipt of either format, from this release or an earlier one.

use super::row::{self, Row};
use super::{BENCH, EVAL, File, Kind, VERSION, Weights};
use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::Path;

#[derive(Clone, Debug)]
#[allow(dead_code)]
pub struct Stored {
    pub format: String,
    pub date: String,
    pub weights: Weights,
    pub notes: Vec<String>,
    /// `/v1/info`, or a foreign server's `url` and `model`.
    pub server: Value,
    pub workload: Kind,
    pub files: Vec<File>,
    /// How many the run was to send.
    pub items: usize,
    /// Their probabilities lie in [0, 1], and their indices are in range.
    pub rows: Vec<Row>,
    /// The whole file.
    pub json: Value,
}

pub fn read(path: &Path) -> Result<Stored> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Stored::parse(&bytes).with_context(|| path.display().to_string())
}

/// Editors and shells on Windows add a byte order mark, or write UTF-16.
fn text(bytes: &[u8]) -> Result<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => return Ok(str::from_utf8(bytes).context("it is neither UTF-8 nor UTF-16")?.into()),
    };
    let (pairs, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), "its UTF-16 is cut short");
    String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).context("its UTF-16 is damaged")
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
    Ok(row)
}

impl Stored {
    pub fn parse(bytes: &[u8]) -> Result<Stored> {
        let json: Value = serde_json::from_str(text(bytes)?.trim_start_matches('\u{feff}'))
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
            date: field(&json, "date")?,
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

    /// One for each item, however many questions it has.
    #[allow(dead_code)]
    pub fn latencies_ms(&self) -> Vec<f64> {
        row::latencies_ms(&self.rows)
    }
}
