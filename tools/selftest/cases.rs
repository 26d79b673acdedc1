//! The self-test's random models and ragged passes.

use crate::synth::{Formats, random_model};
use anyhow::Result;
use hunch_checkpoint::LayerKind::{self, Attention, Delta};
use hunch_core::model::{Geometry, Model};
use hunch_core::pass::{Mask, Pass};

const VOCABULARY: usize = 251;

/// Rows, the parent among the request's own segments, and the mask. Segments with no child are read.
pub type Request = &'static [(usize, Option<usize>, Mask)];

pub struct Case {
    pub name: &'static str,
    geometry: Geometry,
    layers: &'static [LayerKind],
    formats: Formats,
    pub requests: &'static [Request],
}

const D3_ULTRA: Geometry = Geometry {
    hidden: 5120,
    intermediate: 17408,
    norm_epsilon: 1e-6,
    query_heads: 24,
    key_heads: 4,
    head_width: 256,
    rotary_width: 64,
    rope_theta: 1e7,
    gated_attention: true,
    delta_key_heads: 16,
    delta_value_heads: 48,
};

const BOTH_WAYS: Mask = Mask::Bidirectional;
const FORKED: Request = &[(131, None, BOTH_WAYS), (1, Some(0), BOTH_WAYS), (37, Some(0), BOTH_WAYS)];
/// Its first segments are shorter than the convolution.
const CAUSAL: Request = &[(1, None, Mask::Causal), (1, Some(0), Mask::Causal), (70, Some(1), Mask::Causal)];
const LONG: Request = &[(1100, None, BOTH_WAYS), (64, Some(0), BOTH_WAYS), (129, Some(0), BOTH_WAYS)];

pub const SMALL: [Case; 2] = [
    Case {
        name: "small NVFP4 and FP8",
        geometry: Geometry {
            hidden: 256,
            intermediate: 640,
            query_heads: 3,
            key_heads: 1,
            delta_key_heads: 1,
            delta_value_heads: 3,
            ..D3_ULTRA
        },
        layers: &[Attention, Delta, Attention],
        formats: Formats::NVFP4,
        requests: &[FORKED, CAUSAL],
    },
    Case {
        name: "small BF16",
        geometry: Geometry {
            hidden: 128,
            intermediate: 128,
            query_heads: 4,
            key_heads: 2,
            delta_key_heads: 2,
            delta_value_heads: 4,
            ..D3_ULTRA
        },
        layers: &[Attention, Delta],
        formats: Formats::BF16,
        requests: &[CAUSAL, FORKED],
    },
];

pub const LARGE: Case = Case {
    name: "two layers of the 27B",
    geometry: D3_ULTRA,
    layers: &[Attention, Delta],
    formats: Formats::NVFP4,
    requests: &[LONG, CAUSAL],
};

impl Case {
    pub fn model(&self) -> Result<Model> {
        random_model(self.geometry, self.layers, self.formats, VOCABULARY, 19, 1)
    }
}

/// The requests side by side. Each has the same tokens whatever it is merged with.
pub fn pass(requests: &[Request]) -> Pass {
    let mut pass = Pass::default();
    for request in requests {
        let first = pass.segments().len();
        for (index, &(rows, parent, mask)) in request.iter().enumerate() {
            let tokens: Vec<_> =
                (0..rows).map(|row| ((row * row / 3 + 7 * row + 31 * index) % VOCABULARY) as u32).collect();
            let segment = pass.push(&tokens, parent.map(|parent| first + parent), mask);
            if request.iter().all(|segment| segment.1 != Some(index)) {
                pass.read_last(segment);
            }
        }
    }
    pass
}
