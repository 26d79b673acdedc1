//! Products of BF16 values summed in FP32, and the choice of the instructions that take them.
//!
//! Each row has a sum of its own here too. The instruction sets round within a sum differently, so they differ from
//! each other in the last bits.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod pack;

use super::{LANES, Lanes, Simd};
use hunch_core::formats::{from_bf16, to_bf16};
use std::array::from_fn;

/// Consecutive inputs that are stored together: a cache line of weights, and the depth of an AMX tile.
pub const CHUNK: usize = 32;
/// Outputs that are computed together: whole register groups on every instruction set.
pub const BLOCK: usize = 96;
/// The most tiles of [`LANES`] rows that one call multiplies.
pub const TILES: usize = 4;
/// The most of [`Bf16::run_chunks`].
pub const MOST_RUN_CHUNKS: usize = 64;

/// A chunk of one output's weights, little-endian.
pub type Line = [u8; 2 * CHUNK];

/// A chunk of one tile's inputs, as [`Bf16::arrange`] lays it out.
pub type Inputs = [Lanes; LANES];

/// The weights of a whole block. Those of `(output, chunk)` are `lines[output * output_step + chunk]`.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub lines: &'a [Line],
    pub output_step: usize,
}

impl<'a> Weights<'a> {
    /// The lines of `N` consecutive outputs.
    #[inline(always)]
    fn of_outputs<const N: usize>(self, first: usize, chunks: usize) -> [&'a [Line]; N] {
        from_fn(|output| &self.lines[(first + output) * self.output_step..][..chunks])
    }
}

/// What one call multiplies.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub weights: Weights<'a>,
    /// `[tile][chunk]`, for up to [`TILES`] tiles.
    pub inputs: &'a [&'a [Inputs]],
    /// How many of the block's outputs are wanted. The sums of the others may get any value.
    pub outputs: usize,
    pub upcoming: Upcoming<'a>,
}

/// Pieces of the map that will be read next. A kernel prefetches a cache line of each for every chunk that it
/// multiplies, so that memory is read while it computes.
#[derive(Clone, Copy, Default)]
pub struct Upcoming<'a>(pub &'a [&'a [u8]]);

impl Upcoming<'_> {
    /// The pieces that fall to one of `parts` steps.
    #[inline(always)]
    pub fn share(self, part: usize, parts: usize) -> Self {
        Self(&self.0[self.0.len() * part / parts..self.0.len() * (part + 1) / parts])
    }

    /// Asks for a line of each piece to be brought into L2.
    #[inline(always)]
    fn prefetch(self, line: usize) {
        for byte in self.0.iter().filter_map(|piece| piece.get(line * size_of::<Line>())) {
            // SAFETY: a prefetch changes nothing that a program can see, and every x86-64 processor has it.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(byte).cast());
            }
            // SAFETY: a prefetch changes nothing that a program can see, and every Arm processor has it.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!("prfm pldl2keep, [{}]", in(reg) byte, options(nostack, readonly, preserves_flags));
            }
        }
    }
}

/// BF16 instructions that this process may use: only [`Bf16::available`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bf16(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Amx,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Arm,
    Plain,
}

impl Bf16 {
    /// The fastest first. The last is plain code, for a processor with no such instructions.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            amx::enable().then_some(Set::Amx),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16")).then_some(Set::Avx512),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("bf16").then_some(Set::Arm),
            Some(Set::Plain),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    pub fn is_native(self) -> bool {
        self.0 != Set::Plain
    }

    /// Whether it is fastest with weights where they lie in the map, unaligned and all in one cache set.
    pub fn reads_in_place(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => true,
            _ => false,
        }
    }

    /// The chunks of a block's weights that stay in L2 while every tile uses them. Processors with AMX have the largest.
    pub fn run_chunks(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Amx => MOST_RUN_CHUNKS,
            _ => MOST_RUN_CHUNKS / 2,
        }
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Amx => "amx-bf16",
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => "avx512-bf16",
            #[cfg(target_arch = "aarch64")]
            Set::Arm => "neon-bf16",
            Set::Plain => "plain-bf16",
        }
    }

    /// Lays out a chunk of a tile. A lane of `rows` has the bits of two consecutive inputs, the first in its low half.
    ///
    /// The layout is `[pair of inputs][row]`, but on Arm `[four inputs][row]`.
    #[inline(always)]
    pub fn arrange(self, simd: Simd, rows: &[Lanes; LANES], inputs: &mut Inputs) {
        match self.0 {
            #[cfg(target_arch = "aarch64")]
            Set::Arm => arm::arrange(rows, inputs),
            _ => simd.transpose(rows, inputs),
        }
    }

    /// The same for a chunk that is already `[pair of inputs][row]`.
    #[inline(always)]
    fn rearrange(self, simd: Simd, inputs: &mut Inputs) {
        let reads_fours = match self.0 {
            #[cfg(target_arch = "aarch64")]
            Set::Arm => true,
            _ => false,
        };
        if reads_fours {
            let mut rows = Inputs::default();
            simd.transpose(inputs, &mut rows);
            self.arrange(simd, &rows, inputs);
        }
    }

    /// `sums[tile][output] += Σ weights(output, input) * inputs(tile, input)`, continuing each sum in order.
    pub fn accumulate(self, operands: Operands, sums: &mut [[Lanes; BLOCK]]) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Amx => {
                // SAFETY: the set is made only after `amx::enable` succeeded.
                let mut registers = unsafe { amx::Registers::configure() };
                amx::accumulate(&mut registers, operands, sums);
            }
            // SAFETY: the set is made only where its instructions were detected.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { avx512::accumulate(operands, sums) },
            // SAFETY: the set is made only where its instructions were detected.
            #[cfg(target_arch = "aarch64")]
            Set::Arm => unsafe { arm::accumulate(operands, sums) },
            Set::Plain => Simd::available()[0].vectorize(
                #[inline(always)]
                || accumulate_plainly(operands, sums),
            ),
        }
    }

    /// Whether it multiplies small integers rightly. Their sums are exact in any order.
    pub fn is_right(self) -> bool {
        is_right(self, |operands, sums| self.accumulate(operands, sums))
    }
}

#[inline(always)]
fn accumulate_plainly(Operands { weights, inputs, outputs, .. }: Operands, sums: &mut [[Lanes; BLOCK]]) {
    /// Outputs whose sums stay in registers together.
    const GROUP: usize = 4;
    for (inputs, sums) in inputs.iter().zip(sums) {
        let groups = &mut sums.as_chunks_mut::<GROUP>().0[..outputs.div_ceil(GROUP)];
        for (index, group) in groups.iter_mut().enumerate() {
            let lines = weights.of_outputs::<GROUP>(index * GROUP, inputs.len());
            let weights = lines.map(|lines| lines.as_flattened().as_chunks().0);
            let mut held = *group;
            for (at, pairs) in inputs.as_flattened().iter().enumerate() {
                for (sum, weights) in held.iter_mut().zip(weights) {
                    let weights = u32::from_le_bytes(weights[at]);
                    for (sum, pair) in sum.0.iter_mut().zip(&pairs.0) {
                        *sum += pair_product(weights, pair.to_bits());
                    }
                }
            }
            *group = held;
        }
    }
}

/// The dot product of two pairs of BF16 values.
#[inline(always)]
fn pair_product(left: u32, right: u32) -> f32 {
    let low = |pair: u32| from_bf16(pair as u16);
    let high = |pair: u32| from_bf16((pair >> 16) as u16);
    low(left) * low(right) + high(left) * high(right)
}

/// Whether `accumulate` gives the exact products for every count of tiles, and for a whole block and a ragged one.
fn is_right(set: Bf16, mut accumulate: impl FnMut(Operands, &mut [[Lanes; BLOCK]])) -> bool {
    const CHUNKS: usize = 3;
    const EARLIER_SUM: f32 = 7.0;
    // Integers from -128 to 127, which BF16 holds exactly.
    let scattered = |line: usize, input: usize| {
        let hash = ((line * CHUNKS * CHUNK + input + 1) as u32).pow(2).wrapping_mul(0x9E37_79B1);
        f32::from((hash >> 24) as i8)
    };
    let weight = |output: usize, input: usize| scattered(output, input);
    let value = |row: usize, input: usize| scattered(BLOCK + row, input);

    let of_output = |output: usize| (0..(CHUNKS + 1) * CHUNK).map(move |input| to_bf16(weight(output, input)));
    let bytes: Vec<u8> = (0..BLOCK).flat_map(of_output).flat_map(u16::to_le_bytes).collect();
    let weights = Weights { lines: bytes.as_chunks().0, output_step: CHUNKS + 1 };
    let mut tiles = [[Inputs::default(); CHUNKS]; TILES];
    let simd = Simd::available()[0];
    for (tile, chunks) in tiles.iter_mut().enumerate() {
        for (chunk, inputs) in chunks.iter_mut().enumerate() {
            let bits = |row: usize, at: usize| u32::from(to_bf16(value(tile * LANES + row, chunk * CHUNK + at)));
            let pair = |row: usize, pair: usize| f32::from_bits(bits(row, 2 * pair) | bits(row, 2 * pair + 1) << 16);
            set.arrange(simd, &from_fn(|row| Lanes(from_fn(|lane| pair(row, lane)))), inputs);
        }
    }

    let inputs = tiles.each_ref().map(|tile| &tile[..]);
    [(TILES, BLOCK), (3, 37), (2, 1), (1, 65)].into_iter().all(|(tiles, outputs)| {
        let mut sums = vec![[Lanes([EARLIER_SUM; LANES]); BLOCK]; tiles];
        let upcoming = Upcoming::default();
        accumulate(Operands { weights, inputs: &inputs[..tiles], outputs, upcoming }, &mut sums);
        (0..tiles * LANES).all(|row| {
            (0..outputs).all(|output| {
                let product: f32 = (0..CHUNKS * CHUNK).map(|input| weight(output, input) * value(row, input)).sum();
                sums[row / LANES][output].0[row % LANES] == EARLIER_SUM + product
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_passes_the_check() {
        for set in Bf16::available() {
            assert!(set.is_right(), "{set:?}");
        }
    }

    #[test]
    fn the_check_finds_a_lost_chunk_swapped_tiles_and_a_forgotten_sum() {
        let plain = Bf16(Set::Plain);
        assert!(!is_right(plain, |operands, sums| {
            let inputs: Vec<_> = operands.inputs.iter().map(|tile| &tile[..2]).collect();
            accumulate_plainly(Operands { inputs: &inputs, ..operands }, sums);
        }));
        assert!(!is_right(plain, |operands, sums| {
            accumulate_plainly(operands, sums);
            sums.reverse();
        }));
        assert!(!is_right(plain, |operands, sums| {
            sums[0][0] = Lanes::default();
            accumulate_plainly(operands, sums);
        }));
    }
}
