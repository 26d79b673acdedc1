//! A small seeded model with every format and kind of layer, in sizes that fill no tile or block evenly.

use hunch_core::formats::{Format, NVFP4_BLOCK, to_bf16, to_e4m3};
use hunch_core::model::{
    Attention, CONV_TAPS, DELTA_HEAD, Delta, Experts, Geometry, Head, Layer, Mixer, Model, Routing,
};
use hunch_core::tensor::{Stack, Tensor};

pub const VOCABULARY: u32 = 50;
pub const CODES: usize = 7;

pub const QWEN: Geometry = Geometry {
    hidden: 80,
    intermediate: 272,
    norm_epsilon: 1e-6,
    query_heads: 4,
    key_heads: 2,
    head_width: 40,
    rotary_width: 12,
    rope_theta: 1e4,
    gated_attention: true,
    delta_key_heads: 2,
    delta_value_heads: 4,
    experts: None,
};

pub const LLAMA: Geometry =
    Geometry { rotary_width: 40, gated_attention: false, delta_key_heads: 0, delta_value_heads: 0, ..QWEN };

pub const MIXTURE: Geometry = Geometry { experts: Some(Routing { experts: 7, chosen: 3, width: 48 }), ..QWEN };

pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }

    pub fn tokens(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| self.next() % VOCABULARY).collect()
    }

    fn uniform(&mut self, count: usize, low: f32, high: f32) -> Vec<f32> {
        (0..count).map(|_| low + (high - low) * (self.next() as f32 / u32::MAX as f32)).collect()
    }

    fn tensor(&mut self, format: Format, rows: usize, columns: usize) -> Tensor {
        let count = rows * columns;
        let gain = (3.0 / columns as f32).sqrt();
        let values = self.uniform(count, -gain, gain).into_iter();
        let (values, block_scales, scale): (Vec<u8>, Vec<u8>, f32) = match format {
            Format::F32 => (values.flat_map(f32::to_le_bytes).collect(), vec![], 1.0),
            Format::Bf16 => (values.flat_map(|value| to_bf16(value).to_le_bytes()).collect(), vec![], 1.0),
            Format::Fp8 => {
                let scale = gain / self.uniform(1, 200.0, 448.0)[0];
                (values.map(|value| to_e4m3(value / scale)).collect(), vec![], scale)
            }
            Format::Nvfp4 => {
                // Rows differ in their largest scale, and some scales are zero.
                let blocks = columns / NVFP4_BLOCK;
                let scale = |block: usize| (self.next() % (127 - block / blocks % 4 * 8) as u32) as u8;
                let scales = (0..rows * blocks).map(scale).collect();
                ((0..count / 2).map(|_| self.next() as u8).collect(), scales, gain / 300.0)
            }
        };
        let values = values.into();
        let block_scales = block_scales.into();
        Tensor { name: "random".into(), rows, columns, format, values, block_scales, scale }
    }

    fn stack(&mut self, format: Format, parts: &[usize], columns: usize) -> Stack {
        Stack::new(parts.iter().map(|&rows| self.tensor(format, rows, columns)).collect()).unwrap()
    }

    fn norm(&mut self, width: usize) -> Vec<f32> {
        self.uniform(width, 0.5, 1.5)
    }

    fn layer(&mut self, geometry: Geometry, kind: char, [mixer_format, mlp_format]: [Format; 2]) -> Layer {
        let Geometry { hidden, intermediate, head_width, delta_value_heads: heads, .. } = geometry;
        let (mixer, mixed) = if kind == 'a' {
            let keys = geometry.key_heads * head_width;
            let attention = Attention {
                input: self.stack(mixer_format, &[geometry.query_outputs().end, keys, keys], hidden),
                query_norm: geometry.gated_attention.then(|| self.norm(head_width)),
                key_norm: geometry.gated_attention.then(|| self.norm(head_width)),
            };
            (Mixer::Attention(attention), geometry.query_heads * head_width)
        } else {
            let delta = Delta {
                input: self.stack(mixer_format, &[geometry.conv_channels(), heads * DELTA_HEAD], hidden),
                gates: self.stack(Format::F32, &[heads, heads], hidden),
                conv: self.uniform(geometry.conv_channels() * CONV_TAPS, -1.0, 1.0),
                decay_rate: (0..heads).map(|head| 0.1f32.powi(head as i32)).collect(),
                dt_bias: self.uniform(heads, -1.0, 1.0),
                norm: self.norm(DELTA_HEAD),
            };
            (Mixer::Delta(delta), heads * DELTA_HEAD)
        };
        Layer {
            mixer_norm: self.norm(hidden),
            mixer,
            mixer_output: self.stack(mixer_format, &[hidden], mixed),
            mlp_norm: self.norm(hidden),
            gate_up: self.stack(mlp_format, &[intermediate, intermediate], hidden),
            down: self.stack(mlp_format, &[hidden], intermediate),
            experts: geometry.experts.map(|Routing { experts, width, .. }| Experts {
                router: self.stack(Format::Bf16, &[experts, 1], hidden),
                gate_up: self.stack(mlp_format, &vec![width; 2 * experts], hidden),
                down: self.stack(mlp_format, &vec![hidden; experts], width),
            }),
        }
    }
}

/// `layers` has a letter a layer: `a` for attention and `d` for DeltaNet.
pub fn model(geometry: Geometry, layers: &str, mixer_and_mlp: [Format; 2]) -> Model {
    let mut random = Random(1);
    Model {
        geometry,
        embedding: random.tensor(Format::Bf16, VOCABULARY as usize, geometry.hidden),
        layers: layers.chars().map(|kind| random.layer(geometry, kind, mixer_and_mlp)).collect(),
        final_norm: random.norm(geometry.hidden),
        head: Head::Codes(random.uniform(CODES * geometry.hidden, -0.2, 0.2)),
    }
}

pub fn hybrid(layers: &str) -> Model {
    model(QWEN, layers, [Format::Fp8, Format::Nvfp4])
}
