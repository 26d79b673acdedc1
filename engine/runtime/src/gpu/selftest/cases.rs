//! The self-test's random models and ragged passes.

use anyhow::Result;
use hunch_checkpoint::LayerKind::{self, Attention, Delta};
use hunch_checkpoint::random::{Formats, QWEN_27B, random_model};
use hunch_core::model::{CONV_TAPS, Geometry, Mixer, Model, Routing};
use hunch_core::pass::{Mask, Pass};

const VOCABULARY: usize = 251;

/// Rows, the parent among the request's own segments, and the mask. Segments with no child are read.
pub type Request = &'static [(usize, Option<usize>, Mask)];

pub struct Case {
    pub name: &'static str,
    pub geometry: Geometry,
    pub layers: &'static [LayerKind],
    pub formats: Formats,
    pub requests: &'static [Request],
}

const BOTH_WAYS: Mask = Mask::Bidirectional;
const FORKED: Request = &[(131, None, BOTH_WAYS), (1, Some(0), BOTH_WAYS), (37, Some(0), BOTH_WAYS)];
/// Its first segments are shorter than the convolution.
const CAUSAL: Request = &[(1, None, Mask::Causal), (1, Some(0), Mask::Causal), (70, Some(1), Mask::Causal)];
/// Knowledge, a causal state that is longer than a kept point, and two questions.
pub const TRACE: Request =
    &[(5, None, Mask::Causal), (339, Some(0), Mask::Causal), (2, Some(1), Mask::Causal), (9, Some(1), Mask::Causal)];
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
            ..QWEN_27B
        },
        layers: &[Attention, Delta, Attention],
        formats: Formats::NVFP4,
        requests: &[FORKED, CAUSAL],
    },
    Case {
        name: "small BF16",
        geometry: Geometry {
            // An odd count of tiles, which leaves Hopper's last pair of blocks one.
            hidden: 384,
            intermediate: 128,
            query_heads: 4,
            key_heads: 2,
            delta_key_heads: 2,
            delta_value_heads: 4,
            ..QWEN_27B
        },
        layers: &[Attention, Delta],
        formats: Formats::BF16,
        requests: &[CAUSAL, FORKED],
    },
];

/// Some of its experts get several tiles of rows.
pub const SMALL_MIXTURE: Case = Case {
    name: "small mixture of experts",
    geometry: Geometry {
        hidden: 128,
        experts: Some(Routing { experts: 5, chosen: 2, width: 128 }),
        ..SMALL[1].geometry
    },
    layers: &[Delta],
    ..SMALL[1]
};

/// Its experts are as narrow as any may be.
pub const SMALL_NVFP4_MIXTURE: Case = Case {
    name: "small mixture of experts in NVFP4",
    geometry: Geometry {
        hidden: 256,
        intermediate: 128,
        experts: Some(Routing { experts: 3, chosen: 2, width: 64 }),
        delta_value_heads: 1,
        ..SMALL[0].geometry
    },
    formats: Formats::NVFP4,
    ..SMALL_MIXTURE
};

const TERN: Geometry = Geometry {
    hidden: 2048,
    intermediate: 512,
    query_heads: 16,
    key_heads: 2,
    delta_value_heads: 32,
    experts: Some(Routing { experts: 256, chosen: 8, width: 512 }),
    ..QWEN_27B
};

const LARGE_MIXTURE: Case = Case { name: "a layer of 256 experts", geometry: TERN, layers: &[Delta], ..LARGE };
pub const LARGE_MIXTURES: [Case; 2] =
    [LARGE_MIXTURE, Case { name: "a layer of 256 experts in BF16", formats: Formats::BF16, ..LARGE_MIXTURE }];

pub const LARGE: Case = Case {
    name: "two layers of the 27B",
    geometry: QWEN_27B,
    layers: &[Attention, Delta],
    formats: Formats::NVFP4,
    requests: &[LONG, CAUSAL],
};

pub const LARGE_BF16: Case = Case { name: "two layers of the 27B in BF16", formats: Formats::BF16, ..LARGE };

impl Case {
    pub fn model(&self) -> Result<Model> {
        random_model(self.geometry, self.layers, self.formats, VOCABULARY, 19, 1)
    }

    /// A pass for each of its requests.
    pub fn passes_alone(&self) -> Vec<Pass> {
        self.requests.iter().map(|&request| pass(&[request])).collect()
    }
}

/// Makes each row of DeltaNet's output depend on that row's input alone, to the bit.
pub fn without_memory(mut model: Model) -> Model {
    for layer in &mut model.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer {
            delta.conv.chunks_mut(CONV_TAPS).for_each(|taps| taps[..CONV_TAPS - 1].fill(0.0));
            delta.decay_rate.fill(1.0);
            delta.dt_bias.fill(1e5);
        }
    }
    model
}

/// The requests side by side. Each has the same tokens whatever it is merged with.
pub fn pass(requests: &[Request]) -> Pass {
    let mut pass = Pass::default();
    for request in requests {
        let first = pass.segments().len();
        for (index, &(rows, parent, mask)) in request.iter().enumerate() {
            // Third segments end in one token repeated, whose equal keys are the worst case for DeltaNet's inverse.
            let steps = (0..rows).map(|row| if index == 2 { row.min(12) } else { row });
            let tokens: Vec<_> =
                steps.map(|row| ((row * row / 3 + 7 * row + 31 * index) % VOCABULARY) as u32).collect();
            let segment = pass.push(&tokens, parent.map(|parent| first + parent), mask);
            if request.iter().all(|segment| segment.1 != Some(index)) {
                pass.read_last(segment);
            }
        }
    }
    pass
}
