//! Functions of one value or one row, written so that the compiler can vectorize them.

use crate::simd::LANES;

/// `e^x` within two units in the last place; 0 below -87 and infinite above 88. NaN stays NaN.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, the first so short that its product with the integer is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = x - twos * LN_2[0] - twos * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for coefficient in TAYLOR {
        series = series * rest + coefficient;
    }
    let value = series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    let value = if x > 88.0 { f32::INFINITY } else { value };
    if x < -87.0 { 0.0 } else { value }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

pub fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2))
}

/// GELU in its tanh form, by `(1 + tanh(y)) / 2 = sigmoid(2y)`.
#[inline(always)]
pub fn tanh_gelu(x: f32) -> f32 {
    const TWICE_SQRT_2_OVER_PI: f32 = 1.595_769;
    x * sigmoid(TWICE_SQRT_2_OVER_PI * (x + 0.044_715 * x * x * x))
}

pub fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { x.exp().ln_1p() }
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// `row = row / sqrt(mean(row²) + epsilon) * weight`.
#[inline(always)]
pub fn rms_norm(row: &mut [f32], weight: &[f32], epsilon: f32) {
    let scale = 1.0 / (dot(row, row) / row.len() as f32 + epsilon).sqrt();
    for (value, weight) in row.iter_mut().zip(weight) {
        *value = *value * scale * weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_within_two_last_places() {
        for x in (-870_000..=880_000).map(|step| step as f32 / 10_000.0) {
            let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
            assert!(error < 2.0 * f64::from(f32::EPSILON), "exp({x}) is off by {error:e}");
        }
    }

    #[test]
    fn the_extremes_saturate_and_nan_survives() {
        assert_eq!([exp(f32::NEG_INFINITY), exp(-1e9), exp(0.0), exp(1e9)], [0.0, 0.0, 1.0, f32::INFINITY]);
        assert_eq!([sigmoid(-1e4), sigmoid(1e4), silu(-1e4), silu(1e4), softplus(1e4)], [0.0, 1.0, 0.0, 1e4, 1e4]);
        assert!([exp, sigmoid, silu, softplus].iter().all(|function| function(f32::NAN).is_nan()));
    }
}
