//! The models that can be imitated: their sizes, formats and prompts.

use super::recipe::Formats;
use hunch_checkpoint::{Architecture, Backbone, LayerKind};
use hunch_core::family::{AttentionMode, Family, TemperatureTable, Template};
use hunch_core::model::Geometry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Like {
    /// The 27B decision model, in FP8 and NVFP4 (23 GB)
    #[value(name = Self::D3UltraNvfp4.name())]
    D3UltraNvfp4,
    /// The 0.8B decision model, in BF16 (1.7 GB)
    #[value(name = Self::D3Lite.name())]
    D3Lite,
    /// The chat model that is a demo of the plumbing, in BF16 (0.3 GB)
    #[value(name = Self::SmolLm2.name())]
    SmolLm2,
}

impl Like {
    pub fn name(self) -> &'static str {
        match self {
            Self::D3UltraNvfp4 => "d3-ultra-nvfp4",
            Self::D3Lite => "d3-lite",
            Self::SmolLm2 => "smollm2-135m-instruct",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Vision {
    pub depth: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: usize,
}

impl Vision {
    pub const PATCH: usize = 16;
    pub const FRAMES: usize = 2;
    pub const MERGE: usize = 2;
    pub const POSITIONS: usize = 2304;
}

pub struct Preset {
    pub like: Like,
    pub architecture: Architecture,
    pub max_positions: usize,
    pub formats: Formats,
    pub vision: Option<Vision>,
    /// The most that a shard holds; `None` for one file and no index.
    pub shard_bytes: Option<usize>,
    /// `None` for the chat family.
    pub decision: Option<(Template, AttentionMode, TemperatureTable)>,
}

pub const QWEN_27B: Geometry = Geometry {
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
    experts: None,
};

const QWEN_800M: Geometry =
    Geometry { hidden: 1024, intermediate: 3584, query_heads: 8, key_heads: 2, delta_value_heads: 16, ..QWEN_27B };

const SMOLLM2_135M: Geometry = Geometry {
    hidden: 576,
    intermediate: 1536,
    norm_epsilon: 1e-5,
    query_heads: 9,
    key_heads: 3,
    head_width: 64,
    rotary_width: 64,
    rope_theta: 1e5,
    gated_attention: false,
    delta_key_heads: 0,
    delta_value_heads: 0,
    experts: None,
};

impl Preset {
    pub fn new(like: Like, tiny: bool) -> Self {
        let qwen = |geometry, layers| {
            let layers = LayerKind::pattern(layers, 4);
            Architecture { backbone: Backbone::Qwen35, geometry, layers, vocabulary: 248_320 }
        };
        let preset = match like {
            Like::D3UltraNvfp4 => {
                let temperature = TemperatureTable { rows: vec![(1, 1.046), (4, 1.0), (16, 1.0)], otherwise: 1.0 };
                Self {
                    like,
                    architecture: qwen(QWEN_27B, 64),
                    max_positions: 262_144,
                    formats: Formats::NVFP4,
                    vision: Some(Vision { depth: 27, hidden: 1152, intermediate: 4304, heads: 16 }),
                    shard_bytes: Some(10_000_000_000),
                    decision: Some((Template::Header, AttentionMode::PrefixBidirectional, temperature)),
                }
            }
            Like::D3Lite => Self {
                like,
                architecture: qwen(QWEN_800M, 24),
                max_positions: 262_144,
                formats: Formats::BF16,
                vision: Some(Vision { depth: 12, hidden: 768, intermediate: 3072, heads: 12 }),
                shard_bytes: Some(5_000_000_000),
                decision: Some((Template::Plain, AttentionMode::Full, TemperatureTable::constant(1.0))),
            },
            Like::SmolLm2 => Self {
                like,
                architecture: Architecture {
                    backbone: Backbone::Llama,
                    geometry: SMOLLM2_135M,
                    layers: vec![LayerKind::Attention; 30],
                    vocabulary: 49_152,
                },
                max_positions: 8192,
                formats: Formats::BF16,
                vision: None,
                shard_bytes: None,
                decision: None,
            },
        };
        if tiny { preset.shrunk() } else { preset }
    }

    /// Keeps what the kernels depend on: the head widths, sizes that are multiples of 128, and heads that share a key.
    /// There are two attention layers because the state's own mask shows only in the keys of a later one.
    fn shrunk(mut self) -> Self {
        let Architecture { backbone, geometry, layers, .. } = &mut self.architecture;
        *geometry = Geometry { hidden: 256, intermediate: 384, query_heads: 4, key_heads: 2, ..*geometry };
        *layers = LayerKind::pattern(4, 1);
        if *backbone == Backbone::Qwen35 {
            (geometry.delta_key_heads, geometry.delta_value_heads) = (2, 4);
            *layers = LayerKind::pattern(4, 2);
            self.vision = Some(Vision { depth: 1, hidden: 32, intermediate: 64, heads: 2 });
        }
        if self.is_quantized() {
            self.shard_bytes = Some(2_400_000);
        }
        self
    }

    pub fn is_quantized(&self) -> bool {
        self.formats != Formats::BF16
    }

    pub fn family(&self, codes: Vec<String>) -> Family {
        match self.decision.clone() {
            Some((template, attention, temperature)) => {
                Family { template, attention, codes, temperature, context_tokens: self.max_positions }
            }
            None => Family::chat(codes, self.max_positions),
        }
    }
}
