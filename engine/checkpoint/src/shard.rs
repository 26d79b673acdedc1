//! One safetensors file: eight bytes of length, a JSON header of that length, and the tensors' bytes.

use crate::{Stored, files};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::tensor::Bytes;
use safetensors::tensor::Metadata;
use std::{fs::File, path::Path, sync::Arc};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const REMEDY: &str = "Download or copy it again";

/// Maps a file and lists its tensors. Only the header is read.
pub fn open(path: &Path) -> Result<Vec<(String, Stored)>> {
    let file = File::open(path).map_err(|error| files::unreadable(path, error))?;
    // SAFETY: the mapping is read-only and only ever read as bytes. It is sound as long as nobody changes the file
    // in place: hunch replaces weight files by rename or unlink, and so does the Hugging Face cache.
    let map = unsafe { memmap2::Mmap::map(&file) }.map_err(|error| files::unreadable(path, error))?;
    files::refuse_lfs_pointer(path, &map)?;
    parse(&files::name(path), Arc::new(map))
}

fn parse(name: &str, owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Result<Vec<(String, Stored)>> {
    let bytes = (*owner).as_ref();
    let length = bytes.len();
    let Some((header_bytes, rest)) = bytes.split_first_chunk() else {
        bail!("{name} is cut short: it has only {length} bytes. {REMEDY}");
    };
    let header_bytes = u64::from_le_bytes(*header_bytes);
    ensure!(header_bytes <= MAX_HEADER_BYTES, "{name} is not a safetensors file. {REMEDY}");
    let Some((header, data)) = rest.split_at_checked(header_bytes as usize) else {
        bail!("{name} is cut short: its header alone takes {header_bytes} bytes, the file has {length}. {REMEDY}");
    };
    // Deserializing checks that the tensors follow one another, each as long as its type and shape say.
    let header: Metadata = serde_json::from_slice(header)
        .map_err(|error| anyhow::anyhow!("{name} has a damaged safetensors header ({error}). {REMEDY}"))?;
    let start = length - data.len();
    ensure!(
        header.data_len() == data.len(),
        "{name} is {}: its header describes {} bytes, the file has {length}. {REMEDY}",
        if header.data_len() > data.len() { "cut short" } else { "too long" },
        start.saturating_add(header.data_len())
    );

    let file: Arc<str> = name.into();
    let stored = header.tensors().into_iter().map(|(tensor, info)| {
        let bytes = Bytes::new(owner.clone(), start + info.data_offsets.0..start + info.data_offsets.1);
        let bytes = bytes.with_context(|| format!("{tensor} lies outside {name}. {REMEDY}"))?;
        Ok((tensor, Stored { file: file.clone(), dtype: info.dtype, shape: info.shape.clone(), bytes }))
    });
    stored.collect()
}
