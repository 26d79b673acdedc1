//! The small number formats, and what each precision does to activations and weights.

pub const E4M3_MAX: f32 = 448.0;
pub const E2M1_MAX: f32 = 6.0;
/// Consecutive values of a row that share one NVFP4 scale.
pub const NVFP4_BLOCK: usize = 16;

/// How a tensor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    Bf16,
    Fp8,
    Nvfp4,
}

impl Format {
    pub fn is_quantized(self) -> bool {
        matches!(self, Self::Fp8 | Self::Nvfp4)
    }
}

/// What happens to the activations of projections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// The activations are not quantized: they are FP32 on a CPU, and BF16 on a GPU.
    Exact,
    /// A CPU rounds the operands of every projection and of attention to BF16, and sums in FP32. On a GPU it is `Exact`.
    Bf16,
    /// The activations are E4M3 with a scale a row, and NVFP4 weights are re-encoded to match.
    W4a8,
    /// The sum of two NVFP4 terms against NVFP4 weights, E4M3 against FP8 weights.
    W4a8TwoTerms,
    /// NVFP4 against NVFP4 weights, E4M3 against FP8 weights.
    W4a4,
}

impl Precision {
    pub const ALL: [Self; 5] = [Self::Exact, Self::Bf16, Self::W4a8, Self::W4a8TwoTerms, Self::W4a4];

    /// What receipts call it. Both ways of `w4a8` have that name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Bf16 => "bf16",
            Self::W4a8 | Self::W4a8TwoTerms => "w4a8",
            Self::W4a4 => "w4a4",
        }
    }

    /// The name that tells it from every other precision.
    pub fn spelling(self) -> &'static str {
        if self == Self::W4a8TwoTerms { "w4a8-two-terms" } else { self.name() }
    }

    /// The precision that has this [spelling](Self::spelling).
    pub fn spelled(spelling: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|precision| precision.spelling() == spelling)
    }

    /// The name of the way `w4a8` is computed, which receipts record.
    pub fn way(self) -> Option<&'static str> {
        match self {
            Self::W4a8 => Some("e4m3-widened"),
            Self::W4a8TwoTerms => Some("two-nvfp4-terms"),
            Self::Exact | Self::Bf16 | Self::W4a4 => None,
        }
    }

    /// Whether the activations of FP8 and NVFP4 projections are quantized too.
    pub fn quantizes(self) -> bool {
        !matches!(self, Self::Exact | Self::Bf16)
    }

    /// The precision in which a mixture's routed experts are multiplied. Hopper's GEMM for them takes BF16 rows.
    pub fn of_experts(self) -> Self {
        if self == Self::W4a8 { Self::Exact } else { self }
    }

    /// Quantizes one row of activations as a projection with `weights` will see it.
    pub fn round_row(self, weights: Format, row: &mut [f32]) {
        match (self, weights) {
            (Self::Exact | Self::Bf16, _) | (_, Format::F32 | Format::Bf16) => {}
            (Self::W4a4, Format::Nvfp4) => round_row_nvfp4(row, 1),
            (Self::W4a8TwoTerms, Format::Nvfp4) => round_row_nvfp4(row, 2),
            _ => round_row_e4m3(row),
        }
    }
}

#[inline]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

pub fn to_bf16(value: f32) -> u16 {
    half::bf16::from_f32(value).to_bits()
}

/// Decodes the low nibble.
#[inline]
pub const fn from_e2m1(code: u8) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][(code & 7) as usize];
    if code & 8 == 0 { magnitude } else { -magnitude }
}

/// Nearest, ties to the even code, saturating.
#[inline]
pub fn to_e2m1(value: f32) -> u8 {
    let a = value.abs();
    let steps = [a > 0.25, a >= 0.75, a > 1.25, a >= 1.75, a > 2.5, a >= 3.5, a > 5.0];
    // With no check for overflow, and as wide as the comparisons, a loop over this is vectorized.
    (steps.iter().fold(0u32, |code, &step| code.wrapping_add(step.into())) | u32::from(value < 0.0) << 3) as u8
}

#[inline]
pub const fn from_e4m3(code: u8) -> f32 {
    let bits = (code & 0x7F) as u32;
    let magnitude = match bits {
        0x7F => f32::NAN,
        0..8 => bits as f32 / 512.0,
        _ => f32::from_bits((bits << 20) + (120 << 23)),
    };
    if code & 0x80 == 0 { magnitude } else { -magnitude }
}

/// Nearest, ties to the even code, saturating at ±448.
#[inline]
pub fn to_e4m3(value: f32) -> u8 {
    if value.is_nan() {
        return 0x7F;
    }
    let a = value.abs().min(E4M3_MAX);
    let magnitude = if a < 1.0 / 64.0 {
        // At 2^14 an f32's last place is 2^-9, the subnormal step, so the addition does the rounding.
        (a + 16384.0).to_bits() & 0xF
    } else {
        // Nothing overflows, and with no check for that a loop over this is vectorized.
        let bits = a.to_bits().wrapping_sub(120 << 23);
        bits.wrapping_add(0x7FFFF + ((bits >> 20) & 1)) >> 20
    };
    magnitude as u8 | u8::from(value.is_sign_negative()) << 7
}

/// The power of two that a weight row is divided by when it is re-encoded from NVFP4 to E4M3.
///
/// It brings the row's largest block scale into [32, 64), so the largest value is under 384 and
/// a row of small scales does not underflow.
pub fn widening_divisor(row_scales: &[u8]) -> f32 {
    let largest = row_scales.iter().map(|scale| scale & 0x7F).max().unwrap_or(0);
    f32::from_bits((u32::from(largest >> 3) + 127 - 12) << 23)
}

/// One NVFP4 weight as the E4M3 code that `w4a8` multiplies with.
pub fn widen_nvfp4(code: u8, scale: u8, divisor: f32) -> u8 {
    to_e4m3(from_e2m1(code) * from_e4m3(scale) / divisor)
}

fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// Rows smaller than this are scaled as if they reached it, so that no scale is zero or infinite.
const SMALLEST_ROW_MAXIMUM: f32 = 1e-30;

fn round_row_e4m3(row: &mut [f32]) {
    let largest = largest_magnitude(row).max(SMALLEST_ROW_MAXIMUM);
    let scale = largest / E4M3_MAX;
    let inverse = E4M3_MAX / largest;
    for value in row {
        *value = from_e4m3(to_e4m3(*value * inverse)) * scale;
    }
}

/// Rounds to `bits` bits of mantissa, ties to even.
fn keep_mantissa(value: f32, bits: u32) -> f32 {
    let all = value.to_bits();
    let last = 1 << (23 - bits);
    f32::from_bits((all + last / 2 - 1 + u32::from(all & last != 0)) & !(last - 1))
}

/// A block's scale with E4M3's mantissa but any exponent.
fn wide_scale(values: &[f32]) -> f32 {
    const SMALLEST: f32 = f32::from_bits((127 - 100) << 23);
    keep_mantissa((largest_magnitude(values) * (1.0 / E2M1_MAX)).max(SMALLEST), 3)
}

/// Each block is coded against its wide scale, and a power of two then brings the row's largest scale into
/// [128, 256). So a GEMM can code its results before it has seen the whole row. A second term codes what the first left.
fn round_row_nvfp4(row: &mut [f32], terms: usize) {
    // E2M1 has no NaN, and a fault must not turn into an answer.
    if row.iter().any(|value| !value.is_finite()) {
        return row.fill(f32::NAN);
    }
    let outer = f32::from_bits(wide_scale(row).to_bits() & 0x7F80_0000) / 128.0;
    for block in row.chunks_mut(NVFP4_BLOCK) {
        let mut rest = [0.0; NVFP4_BLOCK];
        rest[..block.len()].swap_with_slice(block);
        for _ in 0..terms {
            let wide = wide_scale(&rest);
            let inverse = keep_mantissa(1.0 / wide, 12);
            let stored = from_e4m3(to_e4m3(wide / outer)) * outer;
            for (value, rest) in block.iter_mut().zip(&mut rest) {
                let code = from_e2m1(to_e2m1(*rest * inverse));
                *value += code * stored;
                *rest -= code * wide;
            }
        }
    }
}
