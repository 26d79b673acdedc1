//! The self-test of the joint head, which is compared as a whole, from the card's own last residual.

use super::bench::{Bench, SHORT_PANEL_ROWS, take_turns};
use super::report::Report;
use super::script::Script;
use crate::gpu::card::Gpu;
use anyhow::Result;
use hunch_checkpoint::LayerKind;
use hunch_checkpoint::random::{Formats, QWEN_27B, random_model, with_joint_head};
use hunch_core::formats::Format;
use hunch_core::joint::{KINDS, Sizes};
use hunch_core::model::Geometry;
use hunch_core::pass::{Field, Mask, Pass};

const VOCABULARY: usize = 251;

/// A request's rows, and how many options each of its questions has.
type Request = (usize, &'static [usize]);

pub struct Case {
    name: &'static str,
    sizes: Sizes,
    format: Format,
    /// The rows of a panel: so few that the memory is normed in two pieces.
    panel_rows: usize,
    requests: [Request; 2],
}

/// The first request's keys are cut in two, and it is longer than a kept point.
pub const SMALL: Case = Case {
    name: "small joint head in FP32",
    sizes: Sizes { hidden: 256, width: 128, evidence_layers: 1, field_layers: 1, heads: 2, feedforward: 384 },
    format: Format::F32,
    panel_rows: 128,
    requests: [(331, &[2, 17, 1]), (23, &[3, 2])],
};

/// The options take several batches and the fields several tiles.
pub const LARGE: Case = Case {
    name: "the joint head of Clef",
    sizes: Sizes { hidden: 4096, width: 1024, evidence_layers: 2, field_layers: 4, heads: 16, feedforward: 4096 },
    format: Format::Bf16,
    panel_rows: 512,
    requests: [(2200, &[255, 2, 70]), (290, &[3; 70])],
};

impl Case {
    pub fn check(&self, gpu: &Gpu, report: &mut Report) -> Result<()> {
        let heads = self.sizes.width.div_ceil(2 * QWEN_27B.head_width);
        let geometry =
            Geometry { hidden: self.sizes.hidden, intermediate: 128, query_heads: heads, key_heads: heads, ..QWEN_27B };
        let backbone = random_model(geometry, &[LayerKind::Attention], Formats::BF16, VOCABULARY, 1, 1)?;
        let model = with_joint_head(backbone, self.sizes, self.format)?;
        let rows = self.requests.iter().map(|(rows, _)| rows).sum();
        let mut bench = Bench::named(&gpu.narrowed_to(&model), self.name, &model, [self.panel_rows, rows], report)?;

        let logits = bench.compare(&Script::Pass(pass(&self.requests)))?.logits;
        let alone = self.requests.map(|request| pass(&[request]));
        let each = [bench.gpu.run(alone[0].clone())?, bench.gpu.run(alone[1].clone())?];
        bench.report.same_bits("alone and merged", &each.concat(), &logits);
        bench.gpu.backend.set_panel_rows(SHORT_PANEL_ROWS);
        bench.gpu.backend.pin(Some(1), None);
        let in_turns = take_turns(&mut bench.gpu, &alone)?;
        bench.report.same_bits("in short panels of other tiles, two passes taking turns", &in_turns, &logits);
        bench.check_a_kept_point(&alone[0], 0)
    }
}

/// The spans are ragged and may overlap. Each request has the same tokens whatever it is merged with.
fn pass(requests: &[Request]) -> Pass {
    let mut pass = Pass::default();
    for &(rows, options) in requests {
        let tokens: Vec<_> = (0..rows).map(|row| ((row * row / 3 + 7 * row) % VOCABULARY) as u32).collect();
        let span = |seed: usize| 37 * seed % rows..rows.min(37 * seed % rows + 1 + 5 * seed % 19);
        let field = |(index, &options): (usize, &usize)| Field {
            kind: (index + 1) % KINDS,
            question: span(index + 3),
            options: (0..options).map(|option| span(11 * index + option)).collect(),
        };
        let segment = pass.push(&tokens, None, Mask::Causal);
        pass.read_jointly(segment, options.iter().enumerate().map(field).collect());
    }
    pass
}
