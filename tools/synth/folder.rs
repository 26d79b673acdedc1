//! Writes a synthetic checkpoint so that its folder loads only once it is whole.
//!
//! `config.json` is written first under another name and renamed last. Until then the folder
//! does not load, and that file marks it as one that a later run may clear.

use super::family_files;
use super::plan::{WeightFile, is_weight_file};
use super::planned::Planned;
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::{SYNTHETIC_MARKER, sha256};
use rayon::prelude::*;
use serde_json::{Value, json};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::{cmp::Reverse, collections::BTreeMap, path::Path, thread};

const CONFIG: &str = "config.json";
const PENDING_CONFIG: &str = "config.json.synth-pending";
const SUMS: &str = "SHA256SUMS";
/// Pieces that are drawn while the batch before them is hashed and written.
const BATCH_PIECES: usize = 32;

/// Returns the bytes of the weights' tensors.
pub fn write(dir: &Path, config: &[u8], small: &[(&str, Vec<u8>)], weights: &[&WeightFile]) -> Result<usize> {
    let folder = fs::create_dir_all(dir).and_then(|()| File::open(dir));
    let folder = folder.with_context(|| format!("cannot make the folder {}", dir.display()))?;
    // A file system without locks still gets its checkpoint.
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        bail!("another `hunch synth` is writing to {}", dir.display());
    }
    clear(dir)?;
    let bytes = weights.iter().flat_map(|file| &file.tensors).map(Planned::bytes).sum();
    fill(dir, config, small, weights).map_err(|error| {
        // What was written is of no use and may be filling the disk. The first error is the one to report.
        clear(dir).ok();
        error.context(format!("cannot write {bytes} bytes of weights to {}", dir.display()))
    })?;
    Ok(bytes)
}

/// Empties a folder that holds nothing but an earlier run's files, whole or not.
fn clear(dir: &Path) -> Result<()> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let names: Vec<String> = names.collect::<io::Result<_>>()?;
    if names.is_empty() {
        return Ok(());
    }
    let (config, pending) = (dir.join(CONFIG), dir.join(PENDING_CONFIG));
    let is_marked =
        |text: Vec<u8>| serde_json::from_slice(&text).is_ok_and(|top: Value| top.get(SYNTHETIC_MARKER).is_some());
    ensure!(
        if config.exists() { fs::read(&config).is_ok_and(is_marked) } else { pending.exists() },
        "{} is not empty, and `hunch synth` did not write it. Name a new or empty folder",
        dir.display()
    );
    if let Some(name) = names.iter().find(|name| !is_ours(name)) {
        bail!(
            "{} holds {name}, which `hunch synth` did not write. Move that away, or name another folder",
            dir.display()
        );
    }
    if config.exists() {
        fs::rename(&config, &pending)?;
    }
    for name in names.iter().filter(|name| ![CONFIG, PENDING_CONFIG].contains(&name.as_str())) {
        fs::remove_file(dir.join(name)).with_context(|| format!("cannot remove {}", dir.join(name).display()))?;
    }
    Ok(fs::remove_file(pending)?)
}

fn is_ours(name: &str) -> bool {
    let described = ["hf_quant_config", "model.safetensors.index", "tokenizer", "tokenizer_config"];
    [CONFIG, PENDING_CONFIG, SUMS].contains(&name)
        || name.strip_suffix(".json").is_some_and(|stem| described.contains(&stem))
        || family_files::NAMES.contains(&name)
        || is_weight_file(name)
}

fn fill(dir: &Path, config: &[u8], small: &[(&str, Vec<u8>)], weights: &[&WeightFile]) -> Result<()> {
    fs::write(dir.join(PENDING_CONFIG), config).context(CONFIG)?;
    let mut sums = BTreeMap::from([(CONFIG, sha256::of_bytes(config))]);
    for (name, bytes) in small {
        fs::write(dir.join(name), bytes).context(name.to_string())?;
        sums.insert(name, sha256::of_bytes(bytes));
    }
    // A file's hash is one thread's work, so all the files are written at once.
    let hashes: Vec<_> = thread::scope(|scope| {
        let writers: Vec<_> = weights.iter().map(|file| scope.spawn(|| write_weights(dir, file))).collect();
        writers.into_iter().map(|writer| writer.join().expect("a writer does not panic")).collect()
    });
    for (file, hash) in weights.iter().zip(hashes) {
        sums.insert(&file.name, hash.with_context(|| file.name.clone())?);
    }
    let lines: String = sums.iter().map(|(name, hash)| format!("{hash}  {name}\n")).collect();
    fs::write(dir.join(SUMS), lines).context(SUMS)?;
    fs::rename(dir.join(PENDING_CONFIG), dir.join(CONFIG)).context(CONFIG)
}

/// Writes a safetensors file and returns its hash.
fn write_weights(dir: &Path, planned: &WeightFile) -> io::Result<String> {
    // The widest types first, as the safetensors library orders them, so that every value is aligned.
    let mut tensors: Vec<&Planned> = planned.tensors.iter().collect();
    tensors.sort_by_key(|tensor| Reverse(tensor.dtype.bitsize()));
    let pieces = tensors.iter().flat_map(|tensor| tensor.pieces().into_iter().map(move |rows| (*tensor, rows)));
    let pieces: Vec<_> = pieces.collect();

    let (mut file, mut hasher) = (File::create_new(dir.join(&planned.name))?, sha256::Hasher::default());
    let mut drawn = vec![header(&tensors)];
    for batch in pieces.chunks(BATCH_PIECES).chain([&[][..]]) {
        drawn = thread::scope(|scope| {
            scope.spawn(|| drawn.iter().for_each(|piece| hasher.update(piece)));
            let writer = scope.spawn(|| drawn.iter().try_for_each(|piece| file.write_all(piece)));
            let next = batch.par_iter().map(|(tensor, rows)| tensor.generate(rows.clone())).collect();
            writer.join().expect("a writer does not panic").map(|()| next)
        })?;
    }
    Ok(hasher.finish())
}

fn header(tensors: &[&Planned]) -> Vec<u8> {
    let mut header = json!({"__metadata__": {"format": "pt"}});
    let mut start = 0;
    for tensor in tensors {
        let end = start + tensor.bytes();
        header[&tensor.name] = json!({"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]});
        start = end;
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header].concat()
}
