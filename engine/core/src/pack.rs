//! Packs: all that later rows need of a run of rows, kept from pass to pass in a pool on the device.
//!
//! The pool is counted in pages, each the size of one row's keys and values. A pack is one stretch of it: every
//! DeltaNet layer's state, and then every attention layer's rows.

use crate::model::{CONV_TAPS, DELTA_HEAD, Mixer, Model};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pack {
    pub first_page: usize,
    pub rows: usize,
}

/// Pages that go to a lower place in the pool, which may overlap their old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub pages: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackLayout {
    pub page_bytes: usize,
    /// Of one layer: the state in FP32, and then the last rows before the convolution.
    pub state_pages: usize,
    pub delta_layers: usize,
    pub attention_layers: usize,
}

impl PackLayout {
    /// For a back end whose activations take `value_bytes` each.
    pub fn new<M, V>(model: &Model<M, V>, value_bytes: usize) -> Self {
        let g = &model.geometry;
        let page_bytes = g.key_value_outputs().len() * value_bytes;
        let state_bytes = g.delta_value_heads * DELTA_HEAD * DELTA_HEAD * 4;
        let state_pages = (state_bytes + (CONV_TAPS - 1) * g.conv_channels() * value_bytes).div_ceil(page_bytes);
        let delta_layers = model.layers.iter().filter(|layer| matches!(layer.mixer, Mixer::Delta(_))).count();
        Self { page_bytes, state_pages, delta_layers, attention_layers: model.layers.len() - delta_layers }
    }

    pub fn pages(&self, rows: usize) -> usize {
        self.delta_layers * self.state_pages + self.attention_layers * rows
    }

    /// `layer` counts DeltaNet layers alone.
    pub fn state_page(&self, pack: Pack, layer: usize) -> usize {
        pack.first_page + layer * self.state_pages
    }

    /// `layer` counts attention layers alone.
    pub fn keys_page(&self, pack: Pack, layer: usize) -> usize {
        self.state_page(pack, self.delta_layers) + layer * pack.rows
    }
}
