//! Packs: what later rows need of a run of rows, kept from pass to pass in a pool on the device.
//!
//! The pool is counted in pages, each the size of one row's keys and values. A pack is one stretch of it: every
//! attention layer's rows and then, for a joint head, the last layer's residual. A kept point is another stretch:
//! every DeltaNet layer's state after a pack's last row. Only from there can a later pass go on.

use crate::model::{CONV_TAPS, DELTA_HEAD, Mixer, Model};
use alloc::vec::Vec;

/// A kept point inside a segment lies a multiple of this many rows from its start. Every back end's tiles of keys and
/// DeltaNet's chunks end there too, so the sums are those of the uncut segment.
pub const POINT_ROWS: usize = 320;

/// The most packs in a pool, and the most that a pass's segments may have as their beginnings.
pub const MAX_PACKS: usize = 1024;

/// A pack's place in the pool, and how many rows it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pack {
    pub first_page: usize,
    pub rows: usize,
}

/// The first rows of a pass, which the pool holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// A pack for each of the first segments that is held whole, the root first.
    pub ancestors: Vec<Pack>,
    /// The packs of the next segment's first rows, in order. That segment is causal and goes on after them.
    pub beginning: Vec<Pack>,
    /// The first page of the kept point after the last of these rows.
    pub point_page: usize,
}

impl Held {
    /// All its packs, in the order of their rows.
    pub fn packs(&self) -> impl Iterator<Item = Pack> {
        self.ancestors.iter().chain(&self.beginning).copied()
    }
}

/// Rows of a segment that go to the pool as they are computed, with a kept point after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The rows of the segment before them.
    pub offset: usize,
    pub pack: Pack,
    /// The first page of the kept point.
    pub point_page: usize,
}

impl Kept {
    /// The rows of the segment before the kept point.
    pub fn end(&self) -> usize {
        self.offset + self.pack.rows
    }
}

/// What one pass takes from the pool, and what it leaves there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reuse {
    pub held: Option<Held>,
    /// What is to be kept, each with the index of its segment.
    pub kept: Vec<(usize, Kept)>,
}

/// Pages that go to a lower place in the pool, which may overlap their old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub pages: usize,
}

/// How many pages a model's packs and kept points take, and where each layer's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackLayout {
    pub page_bytes: usize,
    /// The pages of one DeltaNet layer: its state in FP32, and then the last rows before the convolution.
    pub state_pages: usize,
    pub delta_layers: usize,
    pub attention_layers: usize,
    /// The bytes of a row of the residual if a joint head reads it, and else 0.
    pub head_row_bytes: usize,
}

impl PackLayout {
    /// The layout on a back end whose activations take `value_bytes` each.
    pub fn new<M, V>(model: &Model<M, V>, value_bytes: usize) -> Self {
        let geometry = &model.geometry;
        let page_bytes = geometry.key_value_outputs().len() * value_bytes;
        let state_bytes = geometry.delta_value_heads * DELTA_HEAD * DELTA_HEAD * 4;
        let history_bytes = (CONV_TAPS - 1) * geometry.conv_channels() * value_bytes;
        let delta_layers = model.layers.iter().filter(|layer| matches!(layer.mixer, Mixer::Delta(_))).count();
        Self {
            page_bytes,
            state_pages: (state_bytes + history_bytes).div_ceil(page_bytes),
            delta_layers,
            attention_layers: model.layers.len() - delta_layers,
            head_row_bytes: model.head.joint().map_or(0, |_| geometry.hidden * value_bytes),
        }
    }

    /// The pages of a pack of so many rows.
    pub fn pack_pages(&self, rows: usize) -> usize {
        self.attention_layers * rows + (rows * self.head_row_bytes).div_ceil(self.page_bytes)
    }

    /// The pages of a kept point.
    pub fn point_pages(&self) -> usize {
        self.delta_layers * self.state_pages
    }

    /// The first page of a layer's state in the kept point at `point_page`. `layer` counts DeltaNet layers alone.
    pub fn state_page(&self, point_page: usize, layer: usize) -> usize {
        point_page + layer * self.state_pages
    }

    /// The first page of a layer's keys and values. `layer` counts attention layers alone.
    pub fn keys_page(&self, pack: Pack, layer: usize) -> usize {
        pack.first_page + layer * pack.rows
    }

    /// The first page of the rows that a joint head reads.
    pub fn head_page(&self, pack: Pack) -> usize {
        self.keys_page(pack, self.attention_layers)
    }
}
