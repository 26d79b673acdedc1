//! Weights as a checkpoint stores them: views of mapped files, never copies.

use crate::formats::{Format, NVFP4_BLOCK, from_bf16, from_e2m1, from_e4m3};
use crate::{Error, Result};
use alloc::{format, string::String, sync::Arc, vec::Vec};
use core::ops::{Deref, Range};

/// What holds a checkpoint's bytes. The two hints matter only to a mapped file, and change no byte.
pub trait Storage: AsRef<[u8]> + Send + Sync {
    /// The range need no longer count towards the process's memory.
    fn release(&self, _range: Range<usize>) {}

    /// Reading the range should never wait for a disk.
    fn keep_resident(&self, _range: Range<usize>) {}

    /// Whether its pages hold nothing else, and are never written.
    fn is_file(&self) -> bool {
        false
    }
}

impl Storage for Vec<u8> {}

/// A range of a shared buffer, which it keeps alive. It has no alignment.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// A view of those bytes, or `None` if `range` is not inside `owner`.
    pub fn new(owner: Arc<dyn Storage>, range: Range<usize>) -> Option<Self> {
        (*owner).as_ref().get(range.clone())?;
        Some(Self { owner, range })
    }

    /// `range` counts from this one's start, and lies inside it.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.range.len(), "a slice lies inside its bytes");
        Self { owner: self.owner.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    pub fn release(&self) {
        self.owner.release(self.range.clone());
    }

    /// Also releases that many of the owner's bytes on either side.
    pub fn release_with_margin(&self, margin: usize) {
        let end = (*self.owner).as_ref().len().min(self.range.end + margin);
        self.owner.release(self.range.start.saturating_sub(margin)..end);
    }

    pub fn is_file(&self) -> bool {
        self.owner.is_file()
    }

    pub fn keep_resident(&self) {
        self.owner.keep_resident(self.range.clone());
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), owner: Arc::new(bytes) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl core::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// A row-major `[rows, columns]` weight. Whoever builds one checks the lengths against the shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub rows: usize,
    pub columns: usize,
    pub format: Format,
    /// Little-endian values; for NVFP4, two codes a byte, low nibble first.
    pub values: Bytes,
    /// NVFP4's E4M3 scales, `[rows, columns / 16]`; empty in the other formats.
    pub block_scales: Bytes,
    /// Multiplies every value; 1 in the unquantized formats.
    pub scale: f32,
}

impl Tensor {
    /// Rows of `columns` values each, from their little-endian bytes in BF16 or F32.
    pub fn unquantized(name: &str, format: Format, columns: usize, bytes: Vec<u8>) -> Self {
        let value_bytes = if format == Format::F32 { 4 } else { 2 };
        let rows = bytes.len() / (columns * value_bytes);
        Self {
            name: name.into(),
            rows,
            columns,
            format,
            values: bytes.into(),
            block_scales: Vec::new().into(),
            scale: 1.0,
        }
    }

    /// Rows of `columns` values each, in F32.
    pub fn of_f32(name: &str, columns: usize, values: &[f32]) -> Self {
        Self::unquantized(name, Format::F32, columns, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// Every row, decoded.
    pub fn decoded(&self) -> Vec<f32> {
        let mut values = alloc::vec![0.0; self.rows * self.columns];
        values.chunks_mut(self.columns).enumerate().for_each(|(row, out)| self.decode_row(row, out));
        values
    }

    /// Bytes of `values` that one row takes.
    pub fn row_bytes(&self) -> usize {
        match self.format {
            Format::F32 => self.columns * 4,
            Format::Bf16 => self.columns * 2,
            Format::Fp8 => self.columns,
            Format::Nvfp4 => self.columns / 2,
        }
    }

    pub fn row_values(&self, row: usize) -> &[u8] {
        &self.values[row * self.row_bytes()..][..self.row_bytes()]
    }

    pub fn row_block_scales(&self, row: usize) -> &[u8] {
        let blocks = if self.format == Format::Nvfp4 { self.columns / NVFP4_BLOCK } else { 0 };
        &self.block_scales[row * blocks..][..blocks]
    }

    /// Decodes one row, every scale applied, into `out` (`columns` long).
    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let values = self.row_values(row);
        let scales = self.row_block_scales(row);
        let out = out.iter_mut();
        match self.format {
            Format::F32 => out.zip(values.as_chunks().0).for_each(|(out, v)| *out = f32::from_le_bytes(*v)),
            Format::Bf16 => out.zip(values.as_chunks().0).for_each(|(out, v)| *out = from_bf16(u16::from_le_bytes(*v))),
            Format::Fp8 => out.zip(values).for_each(|(out, v)| *out = from_e4m3(*v) * self.scale),
            Format::Nvfp4 => out.enumerate().for_each(|(k, out)| {
                *out = from_e2m1(values[k / 2] >> (k % 2 * 4)) * from_e4m3(scales[k / NVFP4_BLOCK]) * self.scale;
            }),
        }
    }
}

/// Projections that read the same input, run as one. Their outputs lie side by side, in order.
#[derive(Clone)]
pub struct Stack {
    parts: Vec<Tensor>,
    /// The format that it is to become, where that is not the stored one.
    requantized: Option<Format>,
}

impl Stack {
    pub fn new(parts: Vec<Tensor>) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error("a stack of projections is empty".into()))?;
        if let Some(odd) = parts.iter().find(|part| (part.format, part.columns) != (first.format, first.columns)) {
            return Err(Error(format!(
                "{} ({:?}, {} columns) and {} ({:?}, {} columns) read the same input, so they must share a format",
                first.name, first.format, first.columns, odd.name, odd.format, odd.columns
            )));
        }
        Ok(Self { parts, requantized: None })
    }

    /// Marks it to be re-encoded as FP8 or NVFP4 by whichever back end loads it, if that makes it smaller.
    pub fn requantize(&mut self, format: Format) {
        let shrinks = matches!(
            (self.parts[0].format, format),
            (Format::F32 | Format::Bf16, Format::Fp8 | Format::Nvfp4) | (Format::Fp8, Format::Nvfp4)
        );
        self.requantized = shrinks.then_some(format);
    }

    pub fn is_requantized(&self) -> bool {
        self.requantized.is_some()
    }

    /// The tensors of the stack, as they are stored.
    pub fn parts(&self) -> &[Tensor] {
        &self.parts
    }

    /// What a back end computes with.
    pub fn format(&self) -> Format {
        self.requantized.unwrap_or(self.parts[0].format)
    }

    pub fn inputs(&self) -> usize {
        self.parts[0].columns
    }

    pub fn outputs(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }
}
