//! A search for the NVFP4 block scales with the least squared error.
//!
//! The "max" recipe puts a block's largest weight at 6, the top of E2M1, whose steps are widest there. A smaller scale
//! clips that weight and serves the others better; one half as large again puts it at 4, clear of the gap from 4 to 6.

use hunch_core::formats::{E2M1_MAX, NVFP4_BLOCK, from_e2m1, from_e4m3, to_e2m1};
use std::array::from_fn;

/// How many E4M3 codes below and above the "max" scale are tried. Eight codes make a factor of two.
const BELOW: u8 = 2;
const ABOVE: u8 = 7;
const LARGEST_SCALE: u8 = 0x7E;

type Block = [f32; NVFP4_BLOCK];
type Pairs = [u8; NVFP4_BLOCK / 2];

/// Re-encodes the blocks of `weights` whose error another scale lowers, and leaves the others as they are.
pub fn improve(weights: &[f32], tensor_scale: f32, codes: &mut [u8], block_scales: &mut [u8]) {
    let step = |scale: u8| from_e4m3(scale) * tensor_scale;
    for ((block, pairs), scale) in weights.as_chunks().0.iter().zip(codes.as_chunks_mut().0).zip(block_scales) {
        // In units of the tensor's scale, where no square overflows or vanishes.
        let magnitudes: Block = block.map(|weight: f32| weight.abs() / tensor_scale);
        let mut best = *scale;
        let mut least = f32::INFINITY;
        for candidate in scale.saturating_sub(BELOW).max(1)..=LARGEST_SCALE.min(*scale + ABOVE) {
            let error = estimate(&magnitudes, from_e4m3(candidate));
            if error < least {
                best = candidate;
                least = error;
            }
        }
        if best == *scale {
            continue;
        }
        let best_codes = block.map(|weight| to_e2m1(weight / step(best)));
        let best_pairs = from_fn(|pair| best_codes[2 * pair] | best_codes[2 * pair + 1] << 4);
        if error(block, &best_pairs, best, tensor_scale) < error(block, pairs, *scale, tensor_scale) {
            *pairs = best_pairs;
            *scale = best;
        }
    }
}

/// The squared error but for rounding, with no table and no branch, so that it is vectorized.
fn estimate(magnitudes: &Block, scale: f32) -> f32 {
    let inverse = scale.recip();
    let mut sums = [0.0; 4];
    for four in magnitudes.as_chunks::<4>().0 {
        for (sum, magnitude) in sums.iter_mut().zip(four) {
            let value = magnitude * inverse;
            let clipped = if value < E2M1_MAX { value } else { E2M1_MAX };
            // At 2^22 times a power of two, an f32's last place is half of that power, which is E2M1's step there.
            let power = f32::from_bits(clipped.to_bits() & 0x7F80_0000);
            let offset = if power > 1.0 { power } else { 1.0 } * 4_194_304.0;
            let error = value - ((clipped + offset) - offset);
            *sum += error * error;
        }
    }
    ((sums[0] + sums[2]) + (sums[1] + sums[3])) * scale * scale
}

/// The squared error of what a loader decodes.
fn error(block: &Block, pairs: &Pairs, scale: u8, tensor_scale: f32) -> f64 {
    let decoded = |k: usize| from_e2m1(pairs[k / 2] >> (k % 2 * 4)) * from_e4m3(scale) * tensor_scale;
    (0..NVFP4_BLOCK).map(|k| f64::from(block[k] - decoded(k))).map(|error| error * error).sum()
}
