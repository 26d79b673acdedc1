//! The models that can be imitated: their sizes, formats and files.

use super::recipe::Formats;
use crate::writer::Shards;
use crate::{Architecture, Backbone, LayerKind};
use anyhow::{Context, Result};
use hunch_core::family::{AttentionMode, Family, FamilyName, Template};
use hunch_core::formats::Format;
use hunch_core::joint::Sizes;
use hunch_core::model::{Geometry, Routing};
use hunch_core::tower::TowerGeometry;

/// Every model of the catalogue, and a stock Qwen3.5.
pub fn names() -> impl Iterator<Item = &'static str> {
    all().into_iter().map(|preset| preset.name)
}

/// The name of the cheapest model that has both kinds of layer, for tests that send requests by the hundred thousand.
pub const MICRO: &str = "micro";

#[derive(Clone, Copy)]
pub struct Vision {
    pub depth: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: usize,
}

impl Vision {
    /// The tower's sizes, for a language model of that hidden size.
    pub fn geometry(self, output: usize) -> TowerGeometry {
        TowerGeometry { width: self.hidden, heads: self.heads, intermediate: self.intermediate, output, table_side: 48 }
    }

    /// Two blocks of two heads, which keep their width, and an MLP that fills no tile evenly.
    fn shrunk(self) -> Self {
        Self { depth: 2, hidden: 2 * (self.hidden / self.heads), intermediate: 272, heads: 2 }
    }
}

/// Whose files a checkpoint has.
#[derive(Clone, Copy)]
pub enum Layout {
    /// d3's files. With `header`, they also have d3-ultra's table of temperatures.
    D3 {
        attention: AttentionMode,
        header: bool,
    },
    Intern {
        title: &'static str,
        temperature: f64,
    },
    /// v1.4.2, or v1.2.1 if it is not `two_way`.
    Lightning {
        two_way: bool,
    },
    Clef(Sizes),
    Tern(Sizes),
    /// pplx-decider v1.2, or v1.3 if it is not `numbered`.
    Decider {
        numbered: bool,
        temperature: f64,
    },
    Chat,
}

impl Layout {
    /// The family whose files these are.
    pub fn family(self) -> FamilyName {
        self.asked_as(0).template.family()
    }

    /// The prompt and the mask that these files call for. It has no codes, and the default of every other setting.
    pub(super) fn asked_as(self, context_tokens: usize) -> Family {
        let causal = AttentionMode::Causal;
        let (template, attention) = match self {
            Layout::D3 { attention, header: true } => (Template::Header, attention),
            Layout::D3 { attention, header: false } => (Template::Plain, attention),
            Layout::Intern { .. } => (Template::Intern, causal),
            Layout::Lightning { two_way: true } => (Template::Lightning(Box::default()), AttentionMode::Full),
            Layout::Lightning { two_way: false } => (Template::Lightning(Box::default()), causal),
            Layout::Clef(_) => (Template::Clef, causal),
            Layout::Tern(_) => (Template::Tern, causal),
            Layout::Decider { numbered: true, .. } => (Template::DeciderNumbered, AttentionMode::Full),
            Layout::Decider { numbered: false, .. } => (Template::DeciderApart, AttentionMode::Full),
            Layout::Chat => (Template::ThinkingChat, causal),
        };
        Family { attention, ..Family::new(template, Vec::new(), context_tokens) }
    }
}

/// One model that can be imitated.
#[derive(Clone)]
pub struct Preset {
    pub name: &'static str,
    pub layout: Layout,
    pub architecture: Architecture,
    pub max_positions: usize,
    pub tied_embedding: bool,
    /// What the config says beside `layer_types`, which wins.
    pub attention_interval: Option<usize>,
    pub formats: Formats,
    /// Whether its NVFP4 is stored as compressed-tensors does it, and not as ModelOpt does.
    pub is_packed: bool,
    pub vision: Option<Vision>,
    pub shards: Shards,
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

const QWEN_9B: Geometry =
    Geometry { hidden: 4096, intermediate: 12288, query_heads: 16, delta_value_heads: 32, ..QWEN_27B };
const QWEN_4B: Geometry = Geometry { hidden: 2560, intermediate: 9216, ..QWEN_9B };
const QWEN_2B: Geometry =
    Geometry { hidden: 2048, intermediate: 6144, query_heads: 8, key_heads: 2, delta_value_heads: 16, ..QWEN_27B };
const QWEN_800M: Geometry = Geometry { hidden: 1024, intermediate: 3584, ..QWEN_2B };
const QWEN_35B_A3B: Geometry = Geometry {
    hidden: 2048,
    intermediate: 512,
    key_heads: 2,
    experts: Some(Routing { experts: 256, chosen: 8, width: 512 }),
    ..QWEN_9B
};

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

const SMOLLM2_1700M: Geometry =
    Geometry { hidden: 2048, intermediate: 8192, query_heads: 32, key_heads: 32, rope_theta: 1.3e5, ..SMOLLM2_135M };

const CLEF_HEAD: Sizes =
    Sizes { hidden: QWEN_9B.hidden, width: 1024, evidence_layers: 2, field_layers: 4, heads: 16, feedforward: 4096 };

const LARGE_VISION: Vision = Vision { depth: 27, hidden: 1152, intermediate: 4304, heads: 16 };
const MEDIUM_VISION: Vision = Vision { depth: 24, hidden: 1024, intermediate: 4096, heads: 16 };
const SMALL_VISION: Vision = Vision { depth: 12, hidden: 768, intermediate: 3072, heads: 12 };

fn all() -> Vec<Preset> {
    let qwen = |geometry: Geometry, layers, vision| {
        move |name, layout| Preset {
            name,
            layout,
            architecture: Architecture {
                backbone: Backbone::Qwen35,
                geometry,
                layers: LayerKind::pattern(layers, 4),
                vocabulary: 248_320,
            },
            max_positions: 262_144,
            tied_embedding: geometry.hidden < QWEN_9B.hidden && geometry.experts.is_none(),
            attention_interval: None,
            formats: Formats::BF16,
            is_packed: false,
            vision,
            shards: Shards::Filled(5_000_000_000),
        }
    };
    let qwen_27b = qwen(QWEN_27B, 64, Some(LARGE_VISION));
    let qwen_9b = qwen(QWEN_9B, 32, Some(LARGE_VISION));
    let qwen_4b = qwen(QWEN_4B, 32, Some(MEDIUM_VISION));
    let qwen_2b = qwen(QWEN_2B, 24, Some(MEDIUM_VISION));
    let qwen_800m = qwen(QWEN_800M, 24, Some(SMALL_VISION));
    let qwen_35b = qwen(QWEN_35B_A3B, 40, None);

    let ultra = Layout::D3 { attention: AttentionMode::PrefixBidirectional, header: true };
    let older = Layout::D3 { attention: AttentionMode::Full, header: false };
    let intern = |title, temperature| Layout::Intern { title, temperature };
    let decider = |numbered, temperature| Layout::Decider { numbered, temperature };
    let in_shards = |shards, preset| Preset { shards, ..preset };

    let mut edge = Preset { attention_interval: Some(4), ..qwen_800m("d3-edge", older) };
    edge.architecture.layers = [LayerKind::pattern(9, 3), LayerKind::pattern(3, 1)].concat();
    let smollm2 = |name, geometry, layers| Preset {
        name,
        layout: Layout::Chat,
        architecture: Architecture {
            backbone: Backbone::Llama,
            geometry,
            layers: vec![LayerKind::Attention; layers],
            vocabulary: 49_152,
        },
        max_positions: 8192,
        tied_embedding: true,
        attention_interval: None,
        formats: Formats::BF16,
        is_packed: false,
        vision: None,
        shards: Shards::Lone,
    };
    vec![
        Preset { formats: Formats::NVFP4, shards: Shards::Filled(10_000_000_000), ..qwen_27b("d3-ultra-nvfp4", ultra) },
        qwen_27b("d3-ultra", ultra),
        qwen_27b("d3-turbo", Layout::D3 { attention: AttentionMode::PrefixBidirectional, header: false }),
        qwen_27b("d3", older),
        qwen_9b("d3-flash", older),
        qwen_4b("d3-mini", older),
        in_shards(Shards::Lone, qwen_2b("d3-nano", older)),
        qwen_800m("d3-lite", older),
        edge,
        in_shards(Shards::Even(2), qwen_4b("intern-decision-4b", intern("Intern-Decision-4B", 1.99241824))),
        in_shards(Shards::Even(1), qwen_2b("intern-decision-2b", intern("Intern-Decision-2B", 2.100509348278))),
        in_shards(Shards::Even(1), qwen_800m("intern-decision-0.8b", intern("Intern-Decision-0.8B", 2.747760550703))),
        in_shards(Shards::Lone, qwen_4b("h2o-lightning-4b", Layout::Lightning { two_way: true })),
        in_shards(Shards::Lone, qwen_4b("h2o-lightning-4b-v1.2.1", Layout::Lightning { two_way: false })),
        in_shards(Shards::Even(12), qwen_27b("clef", Layout::Clef(Sizes { hidden: QWEN_27B.hidden, ..CLEF_HEAD }))),
        in_shards(Shards::Even(4), qwen_9b("clef-flash", Layout::Clef(CLEF_HEAD))),
        in_shards(
            Shards::Even(26),
            qwen_35b("tern-35b-a3b", Layout::Tern(Sizes { hidden: QWEN_35B_A3B.hidden, ..CLEF_HEAD })),
        ),
        qwen_27b("pplx-decider-v1.3", decider(false, 1.2263882168038833)),
        in_shards(Shards::Even(2), qwen_4b("pplx-decider-flash-v1.3", decider(false, 1.3302962111834522))),
        qwen_27b("pplx-decider-v1.2", decider(true, 1.3823494677922652)),
        in_shards(Shards::Even(2), qwen_4b("pplx-decider-flash-v1.2", decider(true, 1.5539092221462472))),
        Preset {
            formats: Formats { mixer: Format::Nvfp4, mlp: Format::Nvfp4 },
            is_packed: true,
            shards: Shards::Lone,
            ..qwen_27b("d3-ultra-nvfp4-vllm-sr", ultra)
        },
        in_shards(Shards::Even(2), qwen_4b("qwen3.5-4b", Layout::Chat)),
        smollm2("smollm2-1.7b-instruct", SMOLLM2_1700M, 24),
        smollm2("smollm2-135m-instruct", SMOLLM2_135M, 30),
    ]
}

impl Preset {
    /// The preset with one of the [`names`], or [`MICRO`], in any case.
    pub fn named(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case(MICRO) {
            return Self::micro();
        }
        let found = all().into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
        found.with_context(|| format!("there is no model like {name}"))
    }

    /// d3-ultra's prompt and mask, over two layers of one head each. They are too narrow for a GPU's kernels.
    fn micro() -> Result<Self> {
        let mut preset = Self { name: MICRO, vision: None, shards: Shards::Lone, ..Self::named("d3-ultra")? };
        preset.architecture.layers = LayerKind::pattern(2, 2);
        preset.architecture.geometry = Geometry {
            hidden: 32,
            intermediate: 32,
            query_heads: 1,
            key_heads: 1,
            head_width: 16,
            rotary_width: 4,
            delta_key_heads: 1,
            delta_value_heads: 1,
            ..QWEN_27B
        };
        Ok(preset)
    }

    /// Keeps what the kernels depend on: the head widths, sizes that are multiples of 128, and heads that share a key.
    /// There are two attention layers because the state's own mask shows only in the keys of a later one.
    pub fn shrunk(mut self) -> Self {
        if self.name == MICRO {
            return self;
        }
        let Architecture { backbone, geometry, layers, .. } = &mut self.architecture;
        *geometry = Geometry { hidden: 256, intermediate: 384, query_heads: 4, key_heads: 2, ..*geometry };
        if let Some(routing) = &mut geometry.experts {
            *routing = Routing { experts: 16, chosen: 4, width: 128 };
            geometry.intermediate = 128;
        }
        *layers = LayerKind::pattern(4, 1);
        if *backbone == Backbone::Qwen35 {
            geometry.delta_key_heads = 2;
            geometry.delta_value_heads = 4;
            *layers = LayerKind::pattern(4, 2);
        }
        // As in d3-edge, no interval describes these.
        if self.attention_interval.is_some() {
            layers[2] = LayerKind::Attention;
        }
        self.vision = self.vision.map(Vision::shrunk);
        if let Layout::Clef(head) | Layout::Tern(head) = &mut self.layout {
            *head = Sizes { hidden: geometry.hidden, width: 128, heads: 2, feedforward: 256, ..*head };
        }
        match self.shards {
            Shards::Filled(_) if self.is_quantized() => self.shards = Shards::Filled(3_600_000),
            Shards::Even(count) => self.shards = Shards::Even(count.min(4)),
            _ => {}
        }
        self
    }

    pub fn is_quantized(&self) -> bool {
        self.formats != Formats::BF16
    }

    /// Whether it is quantized in ModelOpt's format.
    pub fn is_modelopt(&self) -> bool {
        self.is_quantized() && !self.is_packed
    }

    pub fn is_qwen(&self) -> bool {
        self.architecture.backbone == Backbone::Qwen35
    }

    /// Whether it was saved as a backbone alone, with no `model.` before its names and no LM head.
    pub fn is_bare(&self) -> bool {
        matches!(self.layout, Layout::D3 { .. } | Layout::Decider { .. }) && !self.is_modelopt()
    }
}
