//! The least that each operation must move and multiply. Padding, rereading and recomputing are not counted.

use crate::layout::matrix::Matrix;
use crate::suite::Encoding;
use hunch_core::formats::Format;
use hunch_core::joint::Sizes;
use hunch_core::model::{DELTA_HEAD, Experts, Geometry, Routing};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Panel;

const BF16_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub bytes: f64,
    /// A multiply-add is two. Only products of matrices count.
    pub flops: f64,
    /// What the tensor core multiplies, and how many times over.
    pub format: Format,
    pub terms: usize,
}

impl Cost {
    fn new(bytes: usize, flops: usize) -> Self {
        Self { bytes: bytes as f64, flops: flops as f64, format: Format::Bf16, terms: 1 }
    }

    /// Rows of the residual, read and written once.
    pub(super) fn copy(g: &Geometry, rows: usize) -> Self {
        Self::new(2 * rows * g.hidden * BF16_BYTES, 0)
    }

    pub(super) fn norm(g: &Geometry, rows: usize, reader: &Matrix, keep: bool) -> Self {
        let kept = if keep && reader.encoding.is_some() { g.hidden * BF16_BYTES } else { 0 };
        Self::new(rows * (g.hidden * BF16_BYTES + input_bytes(reader) + kept), 0)
    }

    pub(super) fn project(rows: usize, matrix: &Matrix, features: usize) -> Self {
        Self::gemm(rows, matrix, features, features * BF16_BYTES)
    }

    pub(super) fn project_gated(rows: usize, gate_up: &Matrix, reader: &Matrix) -> Self {
        Self::gemm(rows, gate_up, gate_up.features, input_bytes(reader))
    }

    pub(super) fn project_add(rows: usize, matrix: &Matrix) -> Self {
        Self::gemm(rows, matrix, matrix.features, 2 * matrix.features * BF16_BYTES)
    }

    /// The router, and the gates and up projections of the chosen experts.
    pub(super) fn route(g: &Geometry, rows: usize, experts: &Experts<Matrix>) -> Self {
        Self::routed(g, rows, &experts.gate_up).plus(Self::gemm(rows, &experts.router, experts.router.features, 0))
    }

    /// The `down` of the chosen experts and of the shared one.
    pub(super) fn add_experts(g: &Geometry, rows: usize, experts: &Experts<Matrix>, shared_down: &Matrix) -> Self {
        Self::routed(g, rows, &experts.down).plus(Self::project_add(rows, shared_down))
    }

    /// With a much smaller operation, whose format does not count.
    fn plus(self, small: Self) -> Self {
        Self { bytes: self.bytes + small.bytes, flops: self.flops + small.flops, ..self }
    }

    /// One matrix of as many experts as the rows could choose.
    fn routed(g: &Geometry, rows: usize, matrix: &Matrix) -> Self {
        let Routing { experts, chosen, .. } = g.experts.expect("experts have a routing");
        let bytes = matrix.tile_bytes / experts * experts.min(rows * chosen);
        Self { bytes: bytes as f64, ..Self::gemm(rows * chosen, matrix, matrix.features / experts, 0) }
    }

    fn gemm(rows: usize, matrix: &Matrix, features: usize, output_bytes: usize) -> Self {
        let bytes = matrix.tile_bytes / matrix.features * features + rows * (input_bytes(matrix) + output_bytes);
        Self {
            format: matrix.encoding.map_or(Format::Bf16, Encoding::format),
            terms: matrix.encoding.map_or(1, Encoding::terms),
            ..Self::new(bytes, 2 * rows * features * matrix.inputs)
        }
    }

    pub(super) fn store_keys(g: &Geometry, rows: usize) -> Self {
        Self::new(2 * rows * g.key_value_outputs().len() * BF16_BYTES, 0)
    }

    /// Two products for each pair of a query and a key that it sees.
    pub(super) fn attend(g: &Geometry, pass: &Pass, panel: &Panel, reader: &Matrix) -> Self {
        let mut pairs = 0;
        let mut most_keys = 0;
        for span in &panel.spans {
            let segment = &pass.segments()[span.segment];
            let (first, last) = match segment.mask {
                Mask::Causal => (span.offset + 1, span.offset + span.rows),
                Mask::Bidirectional => (segment.rows.len(), segment.rows.len()),
            };
            pairs += span.rows * segment.position + span.rows * (first + last) / 2;
            most_keys = most_keys.max(segment.position + last);
        }
        let row_bytes = g.query_outputs().len() * BF16_BYTES + input_bytes(reader);
        let bytes = panel.rows.len() * row_bytes + most_keys * g.key_value_outputs().len() * BF16_BYTES;
        Self::new(bytes, 4 * pairs * g.query_heads * g.head_width)
    }

    /// The gates' projection, and the recurrence's three products with a head's state.
    pub(super) fn delta(g: &Geometry, rows: usize, gates: &Matrix, reader: &Matrix) -> Self {
        let row_bytes = (g.delta_outputs() + g.hidden) * BF16_BYTES + input_bytes(reader);
        let row_flops = 2 * g.delta_value_heads * (2 * g.hidden + 3 * DELTA_HEAD * DELTA_HEAD);
        Self::new(gates.tile_bytes + rows * row_bytes, rows * row_flops)
    }

    pub(super) fn logits(g: &Geometry, reads: usize, codes: usize) -> Self {
        Self::new(g.hidden * (codes * size_of::<f32>() + reads * BF16_BYTES), 0)
    }

    /// Each weight and each row of the residual is read once.
    pub(super) fn joint(sizes: Sizes, pass: &Pass) -> Self {
        let Sizes { hidden, width, evidence_layers, field_layers, feedforward, .. } = sizes;
        // The weights that a row, an option and a field meet.
        let of_row = width * (hidden + (evidence_layers + field_layers) * 2 * width);
        let of_option = width * (2 * hidden + evidence_layers * 2 * (width + feedforward) + 4 * width);
        let of_field = width * (3 * hidden + field_layers * (6 * width + 2 * feedforward));
        let products = pass.joint_reads().iter().map(|read| {
            let rows = pass.segments()[read.segment].rows.len();
            let fields = read.fields.len();
            let options: usize = read.fields.iter().map(|field| field.options.len()).sum();
            let pairs = evidence_layers * options * rows + field_layers * fields * (rows + fields);
            rows * of_row + options * of_option + fields * of_field + 2 * pairs * width
        });
        let values = of_row + of_option + of_field + pass.tokens().len() * hidden;
        Self::new(values * BF16_BYTES, 2 * products.sum::<usize>())
    }
}

/// One row as `reader` reads it.
fn input_bytes(reader: &Matrix) -> usize {
    reader.encoding.map_or(reader.inputs * BF16_BYTES, |encoding| encoding.row_bytes(reader.inputs))
}

#[cfg(test)]
mod tests {
    use super::*;
    use hunch_core::plan::Plan;

    const G: Geometry = Geometry {
        hidden: 256,
        intermediate: 384,
        norm_epsilon: 1e-6,
        query_heads: 4,
        key_heads: 2,
        head_width: 256,
        rotary_width: 64,
        rope_theta: 1e7,
        gated_attention: true,
        delta_key_heads: 2,
        delta_value_heads: 4,
        experts: None,
    };

    #[test]
    fn attention_counts_the_pairs_that_the_mask_allows_however_the_pass_is_cut() {
        for (mask, pairs) in [(Mask::Bidirectional, 150 * 150 + 2 * 10 * 160), (Mask::Causal, 75 * 151 + 2 * 1555)] {
            let mut pass = Pass::default();
            let state = pass.push(&[0; 150], None, mask);
            for _ in 0..2 {
                pass.push(&[0; 10], Some(state), mask);
            }
            for panel_rows in [64, 128, 1024] {
                let plan = Plan::new(pass.clone(), panel_rows);
                let flops = plan.panels.iter().map(|panel| Cost::attend(&G, &pass, panel, &Matrix::default()).flops);
                assert_eq!(flops.sum::<f64>(), f64::from(4 * pairs * 4 * 256));
            }
        }
    }

    #[test]
    fn a_part_of_a_projection_moves_that_part_of_its_weights() {
        let matrix = Matrix { features: 512, inputs: 256, tile_bytes: 512 * 144, ..Matrix::default() };
        assert_eq!(Cost::project(10, &matrix, 128).bytes, f64::from(128 * 144 + 10 * (256 + 128) * 2));
        assert_eq!(Cost::project_add(10, &matrix).bytes, f64::from(512 * 144 + 10 * (256 + 2 * 512) * 2));
    }
}
