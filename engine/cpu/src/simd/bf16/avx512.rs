//! AVX-512 BF16: `vdpbf16ps` adds two products to each of sixteen sums.

use super::{BLOCK, Inputs, Line, Operands, TILES};
use crate::simd::{LANES, Lanes, Vector};
use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

/// Outputs whose sums stay in registers: 24 of the 32 with four tiles. Their weights fit the ways of one set of L1.
const GROUP: usize = 6;

#[target_feature(enable = "avx512f,avx512bf16")]
pub fn accumulate(operands: Operands, sums: &mut [[Lanes; BLOCK]]) {
    match operands.inputs.len() {
        1 => accumulate_tiles::<1>(operands, sums),
        2 => accumulate_tiles::<2>(operands, sums),
        3 => accumulate_tiles::<3>(operands, sums),
        _ => accumulate_tiles::<TILES>(operands, sums),
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
#[expect(clippy::needless_range_loop, reason = "each index runs over registers and memory together")]
fn accumulate_tiles<const N: usize>(
    Operands { weights, inputs, outputs, upcoming }: Operands,
    sums: &mut [[Lanes; BLOCK]],
) {
    let chunks = inputs[0].len();
    let inputs: [&[Inputs]; N] = from_fn(|tile| &inputs[tile][..chunks]);
    let groups = outputs.div_ceil(GROUP);
    for group in 0..groups {
        let first = group * GROUP;
        let upcoming = upcoming.share(group, groups);
        let weights: [&[Line]; GROUP] = weights.of_outputs(first, chunks);
        let mut registers = [[_mm512_setzero_ps(); GROUP]; N];
        for tile in 0..N {
            for output in 0..GROUP {
                registers[tile][output] = Vector::load(&sums[tile][first + output]);
            }
        }
        for chunk in 0..chunks {
            upcoming.prefetch(chunk);
            for pair in 0..LANES {
                for output in 0..GROUP {
                    let both = _mm512_set1_epi32(i32::from_le_bytes(weights[output][chunk].as_chunks().0[pair]));
                    // SAFETY: both types are 64 bytes of which any bits are valid.
                    let both = unsafe { transmute::<__m512i, __m512bh>(both) };
                    for tile in 0..N {
                        // SAFETY: as above.
                        let pairs = unsafe { transmute::<Lanes, __m512bh>(inputs[tile][chunk][pair]) };
                        registers[tile][output] = _mm512_dpbf16_ps(registers[tile][output], pairs, both);
                    }
                }
            }
        }
        for tile in 0..N {
            for output in 0..GROUP {
                registers[tile][output].store(&mut sums[tile][first + output]);
            }
        }
    }
}
