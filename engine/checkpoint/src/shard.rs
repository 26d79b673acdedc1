//! One safetensors file: eight bytes of length, a JSON header of that length, and the tensors' bytes.

use crate::{Stored, files};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::tensor::{Bytes, Storage};
use memmap2::{Advice, UncheckedAdvice};
use safetensors::tensor::Metadata;
use std::ops::Range;
use std::{fs::File, path::Path, sync::Arc};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const REMEDY: &str = "Download or copy it again";

struct Mapping(memmap2::Mmap);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A hint that the kernel refuses is no error.
impl Storage for Mapping {
    fn release(&self, range: Range<usize>) {
        // SAFETY: the mapping is a shared, read-only view of a file, so a dropped page comes back the same.
        let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
    }

    fn is_file(&self) -> bool {
        true
    }

    /// Locks the range in pieces, since no other thread can map or allocate memory during one.
    fn keep_resident(&self, range: Range<usize>) {
        const PIECE_BYTES: usize = 4 << 20;
        for start in range.clone().step_by(PIECE_BYTES) {
            let piece = &self.0[start..range.end.min(start + PIECE_BYTES)];
            // SAFETY: the piece is readable memory of the mapping. Locking changes no byte, and ends with the mapping.
            if unsafe { rustix::mm::mlock(piece.as_ptr().cast_mut().cast(), piece.len()) }.is_err() {
                // Over the limit on locked memory. Mapped pages are at least the last to be evicted.
                let _ = self.0.advise_range(Advice::PopulateRead, start, piece.len());
            }
        }
    }
}

/// Drops a folder's weights from the page cache, but for the pages that are mapped. It is a hint, and cannot fail.
pub fn evict_shards(dir: &Path) {
    let paths = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for file in paths.filter(|path| path.extension().is_some_and(|kind| kind == "safetensors")).flat_map(File::open) {
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

/// Maps a file and lists its tensors. Only the header is read.
pub fn open(path: &Path) -> Result<Vec<(String, Stored)>> {
    let file = File::open(path).map_err(|error| files::unreadable(path, error))?;
    // A file needs no swap, but qemu-user reserves some unless told so, and then refuses one larger than the memory.
    let mut options = memmap2::MmapOptions::new();
    options.no_reserve_swap();
    // SAFETY: the mapping is read-only and only ever read as bytes. It is sound as long as nobody changes the file
    // in place: hunch replaces weight files by rename or unlink, and so does the Hugging Face cache. Against other
    // writers, whoever computes from it must look at the file's stamps before using a result.
    let map = unsafe { options.map(&file) }.map_err(|error| files::unreadable(path, error))?;
    files::refuse_lfs_pointer(path, &map)?;
    parse(&files::name(path), Arc::new(Mapping(map)))
}

fn parse(name: &str, owner: Arc<dyn Storage>) -> Result<Vec<(String, Stored)>> {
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
