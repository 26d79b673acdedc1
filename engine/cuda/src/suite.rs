//! The suites of GEMMs, and which kind of GEMM each gives a projection.

use crate::params::*;
use hunch_core::formats::{Format, Precision};
use hunch_core::model::Model;

/// Only Hopper's own suite has its own attention and DeltaNet scan. On Hopper, Blackwell's suites run over their twins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Portable,
    Sm90,
    Sm121,
    Sm100,
}

/// How a GEMM reads its activations, unless that is as plain BF16 rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Encoding {
    Bf16 = ENCODING_BF16,
    E4m3 = ENCODING_E4M3,
    Nvfp4 = ENCODING_NVFP4,
    Nvfp4Twice = ENCODING_NVFP4_TWICE,
    Sm90E4m3 = ENCODING_SM90_E4M3,
}

impl Suite {
    /// The fastest first.
    pub fn precisions(self) -> &'static [Precision] {
        match self {
            Self::Portable => &[Precision::Exact],
            Self::Sm90 => &[Precision::W4a8, Precision::Exact],
            Self::Sm121 | Self::Sm100 => &[Precision::W4a4, Precision::W4a8TwoTerms, Precision::Exact],
        }
    }

    /// `None` leaves the projection to the portable GEMM or, for BF16 weights, to Hopper's.
    pub fn encoding(self, precision: Precision, weights: Format) -> Option<Encoding> {
        match (self, precision, weights) {
            (Self::Sm121 | Self::Sm100, _, Format::Bf16) => Some(Encoding::Bf16),
            (Self::Portable, _, _) | (_, Precision::Exact, _) | (_, _, Format::Bf16 | Format::F32) => None,
            (Self::Sm90, _, _) => Some(Encoding::Sm90E4m3),
            (_, _, Format::Fp8) => Some(Encoding::E4m3),
            (_, Precision::W4a4, Format::Nvfp4) => Some(Encoding::Nvfp4),
            (_, _, Format::Nvfp4) => Some(Encoding::Nvfp4Twice),
        }
    }

    /// The same for routed experts. A GEMM of plain rows gathers each expert's itself, which is worth more than
    /// Blackwell's BF16 GEMM is.
    pub fn experts_encoding(self, precision: Precision, weights: Format) -> Option<Encoding> {
        self.encoding(precision.of_experts(), weights).filter(|_| weights.is_quantized())
    }

    /// The row of a segment from which its keys may be INT8. Before it attention takes little of a pass. A B300 has
    /// hardly any INT8 tensor cores, and shares its suite with the B200.
    pub fn int8_keys_from(self, precision: Precision) -> Option<usize> {
        (matches!(self, Self::Sm90 | Self::Sm121) && precision.quantizes()).then_some(2560)
    }

    /// Itself, or the portable suite if that would run all of the model anyway.
    pub fn used_by(self, model: &Model, precision: Precision) -> Self {
        let mut stacks = model.layers.iter().flat_map(|layer| layer.projections());
        let is_used = self == Self::Sm90 || stacks.any(|stack| self.encoding(precision, stack.format()).is_some());
        if is_used { self } else { Self::Portable }
    }

    pub(crate) fn is_blackwell(self) -> bool {
        matches!(self, Self::Sm121 | Self::Sm100)
    }

    pub(crate) fn runs_on_sm90(self, precision: Precision, weights: Format) -> bool {
        self == Self::Sm90 && (weights == Format::Bf16 || self.encoding(precision, weights).is_some())
    }

    /// Rows in a block of stepped activations.
    pub(crate) fn group_rows(self) -> usize {
        if self == Self::Sm100 { 128 } else { 16 }
    }
}

impl Encoding {
    pub(crate) const STEPPED: [Self; 4] = [Self::Bf16, Self::E4m3, Self::Nvfp4, Self::Nvfp4Twice];

    /// What its GEMM is called.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::E4m3 | Self::Sm90E4m3 => "w8a8",
            Self::Nvfp4 => "w4a4",
            Self::Nvfp4Twice => "w4a8",
        }
    }

    /// What the tensor core multiplies.
    pub fn format(self) -> Format {
        match self {
            Self::Bf16 => Format::Bf16,
            Self::E4m3 | Self::Sm90E4m3 => Format::Fp8,
            Self::Nvfp4 | Self::Nvfp4Twice => Format::Nvfp4,
        }
    }

    pub fn terms(self) -> usize {
        if self == Self::Nvfp4Twice { 2 } else { 1 }
    }

    /// Inputs in the 32 bytes that one MMA takes.
    pub(crate) fn step_inputs(self) -> usize {
        match self.format() {
            Format::Nvfp4 => 64,
            Format::Fp8 => 32,
            _ => 16,
        }
    }

    /// The bytes of one step of one row in one term, with its scales.
    pub(crate) fn step_bytes(self) -> usize {
        if self.format() == Format::Nvfp4 { 36 } else { 32 }
    }

    /// The bytes of one row of activations.
    pub(crate) fn row_bytes(self, inputs: usize) -> usize {
        inputs / self.step_inputs() * self.step_bytes() * self.terms()
    }
}
