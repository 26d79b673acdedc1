//! The tensors that are written.

use super::generator::Generator;
use super::linear::Linear;
use super::mapped;
use super::recipe::Projections;
use anyhow::{Result, ensure};
use hunch_checkpoint::writer::{Contents, row_pieces};
use hunch_checkpoint::{Dtype, Stored};
use hunch_core::formats::Format;
use hunch_core::tensor::{Bytes, Tensor};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Output<'a> {
    pub name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    pub values: Values<'a>,
}

pub enum Values<'a> {
    /// The tensor's bytes, as the source has them.
    Kept(Bytes),
    Codes(&'a Linear<'a>),
    BlockScales(&'a Linear<'a>),
    Scale(&'a Linear<'a>, f32),
    LmHead(&'a Generator),
}

/// What is left of a checkpoint's tensors without its projections, once checked to be finite.
pub fn unquantized(
    mut stored: BTreeMap<String, Stored>,
    projections: &[Projections],
) -> Result<BTreeMap<String, Stored>> {
    for part in projections.iter().flat_map(|projections| projections.stack.parts()) {
        stored.remove(&part.name);
    }
    for (name, Stored { dtype, shape, bytes, .. }) in &stored {
        let format = match dtype {
            Dtype::BF16 => Format::Bf16,
            Dtype::F32 => Format::F32,
            _ => continue,
        };
        let rows = shape.iter().product();
        let values = bytes.clone();
        let block_scales = Vec::new().into();
        let flat = Tensor { name: name.clone(), rows, columns: 1, format, values, block_scales, scale: 1.0 };
        ensure!(mapped::largest(&flat).is_finite(), "{name} holds a value that is not finite");
    }
    Ok(stored)
}

impl<'a> Output<'a> {
    pub fn kept(name: String, Stored { dtype, shape, bytes, .. }: Stored) -> Self {
        Self { name, dtype, shape, values: Values::Kept(bytes) }
    }

    pub fn lm_head(generator: &'a Generator) -> Self {
        let shape = generator.shape.to_vec();
        let values = Values::LmHead(generator);
        Self { name: "lm_head.weight".into(), dtype: Dtype::BF16, shape, values }
    }

    /// A module's weight and scales, as ModelOpt stores them.
    pub fn of_linear(linear: &'a Linear<'a>) -> Vec<Self> {
        let tensor =
            |suffix, dtype, shape, values| Self { name: format!("{}.{suffix}", linear.module), dtype, shape, values };
        let scalar = |suffix, value| tensor(suffix, Dtype::F32, vec![], Values::Scale(linear, value));
        let rows = linear.source.rows;
        let (code_bytes, scale_bytes) = linear.row_bytes();
        let weight = |dtype| tensor("weight", dtype, vec![rows, code_bytes], Values::Codes(linear));
        let mut tensors = if linear.format() == Format::Fp8 {
            vec![weight(Dtype::F8_E4M3), scalar("weight_scale", linear.scale())]
        } else {
            let blocks = tensor("weight_scale", Dtype::F8_E4M3, vec![rows, scale_bytes], Values::BlockScales(linear));
            vec![weight(Dtype::U8), blocks, scalar("weight_scale_2", linear.scale())]
        };
        tensors.extend(linear.input_scale.map(|scale| scalar("input_scale", scale)));
        tensors
    }
}

impl Contents for Output<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn pieces(&self) -> Vec<Range<usize>> {
        match &self.values {
            // Each byte counts as a row.
            Values::Kept(bytes) => row_pieces(bytes.len(), bytes.len()),
            Values::Codes(linear) | Values::BlockScales(linear) => linear.pieces(),
            Values::Scale(..) => row_pieces(1, self.bytes()),
            Values::LmHead(_) => row_pieces(self.shape[0], self.bytes()),
        }
    }

    fn generate(&self, rows: Range<usize>) -> Vec<u8> {
        match &self.values {
            Values::Kept(bytes) => {
                let piece = bytes[rows.clone()].to_vec();
                mapped::release(bytes, rows);
                piece
            }
            Values::Codes(linear) => linear.take_codes(rows),
            Values::BlockScales(linear) => linear.take_block_scales(rows),
            Values::Scale(_, value) => value.to_le_bytes().into(),
            Values::LmHead(generator) => generator.lm_head(rows),
        }
    }
}
