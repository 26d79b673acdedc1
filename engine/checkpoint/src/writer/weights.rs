//! Safetensors files whose tensors are made a piece at a time, and their index.

use crate::{Dtype, sha256};
use rayon::prelude::*;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::{cmp::Reverse, collections::BTreeMap, fs::File, ops::Range, path::Path, thread};

pub const INDEX: &str = "model.safetensors.index.json";
/// A tensor is made in pieces of about this size.
const PIECE_BYTES: usize = 1 << 20;
/// Pieces that are made while the batch before them is hashed and written.
const BATCH_PIECES: usize = 32;

/// A tensor whose name, type and shape are settled before any of its values is made.
pub trait Contents: Sync {
    fn name(&self) -> &str;
    fn dtype(&self) -> Dtype;
    fn shape(&self) -> &[usize];
    /// The ranges to give to [`Self::generate`], in order.
    fn pieces(&self) -> Vec<Range<usize>>;
    fn generate(&self, rows: Range<usize>) -> Vec<u8>;

    fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    fn bytes(&self) -> usize {
        self.elements() * self.dtype().bitsize() / 8
    }
}

/// Cuts `rows`, which take `bytes` in all, into pieces.
pub fn row_pieces(rows: usize, bytes: usize) -> Vec<Range<usize>> {
    let step = (PIECE_BYTES * rows).div_ceil(bytes.max(1)).max(1);
    (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect()
}

/// How the backbone is shared out between files.
#[derive(Clone, Copy)]
pub enum Shards {
    /// One file and no index.
    Lone,
    /// Shards that each hold at most these bytes.
    Filled(usize),
    /// So many shards, of about one size.
    Even(usize),
}

impl Shards {
    /// `name` is given a file's number, from 1, and the count of files.
    pub fn share_out<T: Contents>(self, tensors: Vec<T>, name: impl Fn(usize, usize) -> String) -> Vec<WeightFile<T>> {
        let total: usize = tensors.iter().map(T::bytes).sum();
        let mut shards: Vec<Vec<T>> = Vec::new();
        let mut in_shard = 0;
        let mut before = 0;
        for tensor in tensors {
            let bytes = tensor.bytes();
            let begun = shards.len();
            let is_full = match self {
                Self::Lone => false,
                // As transformers does it: a tensor that would overfill a shard starts the next.
                Self::Filled(most) => in_shard + bytes > most,
                Self::Even(count) => before * count >= total * begun,
            };
            match shards.last_mut() {
                Some(shard) if !is_full => shard.push(tensor),
                _ => {
                    in_shard = 0;
                    shards.push(vec![tensor]);
                }
            }
            in_shard += bytes;
            before += bytes;
        }
        let count = shards.len();
        (1..).zip(shards).map(|(number, tensors)| WeightFile { name: name(number, count), tensors }).collect()
    }
}

pub struct WeightFile<T> {
    pub name: String,
    pub tensors: Vec<T>,
}

impl<T: Contents> WeightFile<T> {
    /// Returns the file's hash.
    pub(super) fn write(&self, dir: &Path) -> io::Result<String> {
        // The widest types first, as the safetensors library orders them, so that every value is aligned.
        let mut tensors: Vec<&T> = self.tensors.iter().collect();
        tensors.sort_by_key(|tensor| Reverse(tensor.dtype().bitsize()));
        let pieces = tensors.iter().flat_map(|tensor| tensor.pieces().into_iter().map(move |rows| (*tensor, rows)));
        let pieces: Vec<_> = pieces.collect();

        let mut file = File::create_new(dir.join(&self.name))?;
        let mut hasher = sha256::Hasher::default();
        let mut made = vec![header(&tensors)];
        for batch in pieces.chunks(BATCH_PIECES).chain([&[][..]]) {
            made = thread::scope(|scope| {
                scope.spawn(|| made.iter().for_each(|piece| hasher.update(piece)));
                let writer = scope.spawn(|| made.iter().try_for_each(|piece| file.write_all(piece)));
                let next = batch.par_iter().map(|(tensor, rows)| tensor.generate(rows.clone())).collect();
                writer.join().expect("a writer does not panic").map(|()| next)
            })?;
        }
        Ok(hasher.finish())
    }
}

fn header(tensors: &[&impl Contents]) -> Vec<u8> {
    let mut header = json!({"__metadata__": {"format": "pt"}});
    let mut start = 0;
    for tensor in tensors {
        let end = start + tensor.bytes();
        header[tensor.name()] = json!({"dtype": tensor.dtype(), "shape": tensor.shape(), "data_offsets": [start, end]});
        start = end;
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header].concat()
}

pub fn index<T: Contents>(shards: &[WeightFile<T>]) -> Value {
    let tensors = || shards.iter().flat_map(|shard| &shard.tensors);
    let is_scale = |tensor: &&T| [".weight_scale", ".input_scale"].iter().any(|part| tensor.name().contains(part));
    let parameters = tensors().filter(|tensor| !is_scale(tensor)).map(T::elements);
    let files = shards.iter().flat_map(|shard| shard.tensors.iter().map(|tensor| (tensor.name(), &shard.name)));
    json!({
        "metadata": {"total_parameters": parameters.sum::<usize>(), "total_size": tensors().map(T::bytes).sum::<usize>()},
        "weight_map": files.collect::<BTreeMap<_, _>>(),
    })
}
