//! A tensor whose name, type and shape are settled, and whose values can be drawn a piece at a time.

use super::matrix::{Matrix, OUTLIER};
use crate::Dtype;
use crate::writer::{Contents, row_pieces};
use hunch_core::formats::{E4M3_MAX, Format, NVFP4_BLOCK, from_bf16, to_bf16};
use std::ops::Range;

#[derive(Clone)]
pub struct Planned {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    fill: Fill,
}

#[derive(Clone)]
enum Fill {
    Bytes(Vec<u8>),
    Values(Matrix),
    BlockScales(Matrix),
    /// Matrices of one shape, one after another.
    Stacked(Vec<Matrix>),
    /// Zeros, but that row `tokens[i]` is row `i` of the matrix.
    Scattered {
        matrix: Matrix,
        tokens: Vec<u32>,
    },
}

impl Planned {
    pub fn bf16(name: String, shape: &[usize], values: impl Iterator<Item = f32>) -> Self {
        let bytes = values.flat_map(|value| to_bf16(value).to_le_bytes()).collect();
        Self { name, dtype: Dtype::BF16, shape: shape.to_vec(), fill: Fill::Bytes(bytes) }
    }

    /// A small BF16 tensor's values as F32. Any other tensor stays as it is.
    pub fn widened(self) -> Self {
        let (Dtype::BF16, Fill::Bytes(bytes)) = (self.dtype, &self.fill) else { return self };
        let values = bytes.as_chunks().0.iter().flat_map(|pair| from_bf16(u16::from_le_bytes(*pair)).to_le_bytes());
        Self { dtype: Dtype::F32, fill: Fill::Bytes(values.collect()), ..self }
    }

    /// The codes or the whole scale of an NVFP4 module as compressed-tensors stores them. Any other tensor stays as
    /// it is.
    pub fn packed(self) -> Self {
        if self.dtype == Dtype::U8 {
            return Self { name: format!("{}_packed", self.name), ..self };
        }
        let (Some(weight), Fill::Bytes(bytes)) = (self.name.strip_suffix("_scale_2"), &self.fill) else { return self };
        let divisor = bytes.as_chunks().0.iter().flat_map(|scale| f32::from_le_bytes(*scale).recip().to_le_bytes());
        Self { name: format!("{weight}_global_scale"), shape: vec![1], fill: Fill::Bytes(divisor.collect()), ..self }
    }

    /// An unquantized matrix, in any `shape` that has its rows first.
    pub fn drawn(name: String, shape: &[usize], matrix: Matrix) -> Self {
        let dtype = if matrix.format == Format::F32 { Dtype::F32 } else { Dtype::BF16 };
        Self { name, dtype, shape: shape.to_vec(), fill: Fill::Values(matrix) }
    }

    pub fn stacked(name: String, shape: &[usize], matrices: Vec<Matrix>) -> Self {
        Self { name, dtype: Dtype::BF16, shape: shape.to_vec(), fill: Fill::Stacked(matrices) }
    }

    pub fn scattered(name: String, rows: usize, matrix: Matrix, tokens: &[u32]) -> Self {
        let shape = vec![rows, matrix.columns];
        Self { name, dtype: Dtype::BF16, shape, fill: Fill::Scattered { matrix, tokens: tokens.to_vec() } }
    }

    /// A linear module's weight and scales, as ModelOpt stores them.
    pub fn linear(module: &str, matrix: Matrix) -> Vec<Self> {
        let tensor = |suffix, dtype, shape, fill| Self { name: format!("{module}.{suffix}"), dtype, shape, fill };
        let scalar = |suffix, value: f32| tensor(suffix, Dtype::F32, vec![], Fill::Bytes(value.to_le_bytes().into()));
        let weight = |dtype, columns| tensor("weight", dtype, vec![matrix.rows, columns], Fill::Values(matrix.clone()));
        match matrix.format {
            Format::F32 => vec![weight(Dtype::F32, matrix.columns)],
            Format::Bf16 => vec![weight(Dtype::BF16, matrix.columns)],
            Format::Fp8 => vec![
                weight(Dtype::F8_E4M3, matrix.columns),
                scalar("weight_scale", matrix.scale()),
                scalar("input_scale", OUTLIER / E4M3_MAX),
            ],
            Format::Nvfp4 => {
                let blocks = vec![matrix.rows, matrix.columns / NVFP4_BLOCK];
                vec![
                    weight(Dtype::U8, matrix.columns / 2),
                    tensor("weight_scale", Dtype::F8_E4M3, blocks, Fill::BlockScales(matrix.clone())),
                    scalar("weight_scale_2", matrix.scale()),
                ]
            }
        }
    }
}

impl Contents for Planned {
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
        let rows = match &self.fill {
            Fill::Bytes(_) => 1,
            Fill::Stacked(matrices) => matrices.len() * matrices[0].rows,
            _ => self.shape[0],
        };
        row_pieces(rows, self.bytes())
    }

    fn generate(&self, rows: Range<usize>) -> Vec<u8> {
        match &self.fill {
            Fill::Bytes(bytes) => bytes.clone(),
            Fill::Values(matrix) => matrix.values(rows),
            Fill::BlockScales(matrix) => matrix.block_scales(rows),
            Fill::Stacked(matrices) => {
                let each = matrices[0].rows;
                let part = |index: usize| {
                    let first = index * each;
                    matrices[index].values(rows.start.saturating_sub(first)..each.min(rows.end - first))
                };
                let append = |mut bytes: Vec<u8>, more| {
                    bytes.extend(more);
                    bytes
                };
                (rows.start / each..rows.end.div_ceil(each)).map(part).reduce(append).unwrap_or_default()
            }
            Fill::Scattered { matrix, tokens } => {
                let row = |row: usize| match tokens.iter().position(|&token| token as usize == row) {
                    Some(source) => matrix.values(source..source + 1),
                    None => vec![0; self.bytes() / self.shape[0]],
                };
                rows.map(row).collect::<Vec<_>>().concat()
            }
        }
    }
}
