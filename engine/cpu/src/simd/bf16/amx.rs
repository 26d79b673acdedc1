//! Intel's AMX: `tdpbf16ps` multiplies 16 outputs by 16 rows over a chunk of 32 inputs.
//!
//! All eight tile registers have 16 lines of 64 bytes.

use super::{BLOCK, Inputs, Line, Operands, Weights};
use crate::simd::{LANES, Lanes};
use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;

/// The lines of a tile register, and so the outputs that one holds.
const LINES: usize = 16;
const LINE_BYTES: usize = 64;

// The registers. Weights and sums come in a low and a high half of 32 outputs, and inputs in a first and a second tile.
const FIRST_LOW: u8 = 0;
const FIRST_HIGH: u8 = 1;
const SECOND_LOW: u8 = 2;
const SECOND_HIGH: u8 = 3;
const LOW: u8 = 4;
const HIGH: u8 = 5;
const FIRST: u8 = 6;
const SECOND: u8 = 7;

/// Whether the processor has AMX with BF16, and Linux lets this process use it. It asks for that.
pub fn enable() -> bool {
    const AMX_BF16_AND_TILE: u32 = 1 << 22 | 1 << 24;
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // With AVX-512 the leaf is there to ask.
    if !is_x86_feature_detected!("avx512f") || __cpuid_count(7, 0).edx & AMX_BF16_AND_TILE != AMX_BF16_AND_TILE {
        return false;
    }
    // SAFETY: the call takes no pointer, and changes only how much state the kernel saves for this process.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

/// The tile instructions, so that the tests can run [`accumulate`] over a software twin of them.
pub trait Tiles {
    /// Loads sixteen lines, `step` apart.
    fn load_apart<const TO: u8>(&mut self, lines: &[Line], step: usize);

    #[inline(always)]
    fn load<const TO: u8>(&mut self, lines: &[Lanes; LINES]) {
        self.load_apart::<TO>(bytemuck::cast_slice(lines), 1);
    }

    fn store<const FROM: u8>(&mut self, lines: &mut [Lanes; LINES]);

    /// `SUMS[output][row] += Σ WEIGHTS[output][pair] · INPUTS[pair][row]`.
    fn multiply<const SUMS: u8, const WEIGHTS: u8, const INPUTS: u8>(&mut self);
}

pub fn accumulate(tiles: &mut impl Tiles, operands: Operands, sums: &mut [[Lanes; BLOCK]]) {
    let pairs = sums.len().div_ceil(2);
    for (pair, (inputs, sums)) in operands.inputs.chunks(2).zip(sums.chunks_mut(2)).enumerate() {
        accumulate_pair(tiles, Operands { inputs, upcoming: operands.upcoming.share(pair, pairs), ..operands }, sums);
    }
}

/// [`accumulate`] for one tile of rows, or two.
fn accumulate_pair(tiles: &mut impl Tiles, operands: Operands, sums: &mut [[Lanes; BLOCK]]) {
    let Operands { weights: Weights { lines, output_step }, inputs, outputs, upcoming } = operands;
    let second: Option<&[Inputs]> = inputs.get(1).copied();
    let groups = outputs.div_ceil(2 * LINES);
    for group in 0..groups {
        let upcoming = upcoming.share(group, groups);
        let low = 2 * group;
        let high = low + 1;
        tiles.load::<FIRST_LOW>(&sums[0].as_chunks().0[low]);
        tiles.load::<FIRST_HIGH>(&sums[0].as_chunks().0[high]);
        if second.is_some() {
            tiles.load::<SECOND_LOW>(&sums[1].as_chunks().0[low]);
            tiles.load::<SECOND_HIGH>(&sums[1].as_chunks().0[high]);
        }
        for (chunk, first) in inputs[0].iter().enumerate() {
            let of_half = |half: usize| &lines[half * LINES * output_step + chunk..];
            upcoming.prefetch(chunk);
            tiles.load::<FIRST>(first);
            tiles.load_apart::<LOW>(of_half(low), output_step);
            tiles.multiply::<FIRST_LOW, LOW, FIRST>();
            tiles.load_apart::<HIGH>(of_half(high), output_step);
            tiles.multiply::<FIRST_HIGH, HIGH, FIRST>();
            if let Some(second) = second {
                tiles.load::<SECOND>(&second[chunk]);
                tiles.multiply::<SECOND_LOW, LOW, SECOND>();
                tiles.multiply::<SECOND_HIGH, HIGH, SECOND>();
            }
        }
        tiles.store::<FIRST_LOW>(&mut sums[0].as_chunks_mut().0[low]);
        tiles.store::<FIRST_HIGH>(&mut sums[0].as_chunks_mut().0[high]);
        if second.is_some() {
            tiles.store::<SECOND_LOW>(&mut sums[1].as_chunks_mut().0[low]);
            tiles.store::<SECOND_HIGH>(&mut sums[1].as_chunks_mut().0[high]);
        }
    }
}

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Configuration {
    palette: u8,
    start_line: u8,
    reserved: [u8; 14],
    line_bytes: [u16; 16],
    lines: [u8; 16],
}

static CONFIGURATION: Configuration = {
    let mut configuration =
        Configuration { palette: 1, start_line: 0, reserved: [0; 14], line_bytes: [0; 16], lines: [0; 16] };
    let mut register = 0;
    while register <= SECOND as usize {
        configuration.line_bytes[register] = LINE_BYTES as u16;
        configuration.lines[register] = LINES as u8;
        register += 1;
    }
    configuration
};

const _: () = assert!(size_of::<Configuration>() == 64 && LANES == LINES);
const _: () = assert!(size_of::<Lanes>() == LINE_BYTES && size_of::<Line>() == LINE_BYTES);

/// This thread's tile registers, configured. The compiler never uses them, so they keep their values between calls.
pub struct Registers(PhantomData<*const ()>);

impl Registers {
    /// # Safety
    /// [`enable`] has returned true, and this thread has no other `Registers`.
    pub unsafe fn configure() -> Self {
        // SAFETY: the caller vouches for AMX, and the instruction reads the 64 bytes of the configuration.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIGURATION, options(nostack, readonly, preserves_flags)) };
        Self(PhantomData)
    }
}

impl Tiles for Registers {
    #[inline(always)]
    fn load_apart<const TO: u8>(&mut self, lines: &[Line], step: usize) {
        let lines = &lines[..=(LINES - 1) * step];
        // SAFETY: the registers are configured, and the slicing shows that the last line read is inside `lines`.
        unsafe {
            asm!(
                "tileloadd tmm{to}, [{lines} + {stride}]",
                to = const TO,
                lines = in(reg) lines.as_ptr(),
                stride = in(reg) step * LINE_BYTES,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn store<const FROM: u8>(&mut self, lines: &mut [Lanes; LINES]) {
        // SAFETY: the registers are configured, and the instruction writes the lines and no more.
        unsafe {
            asm!(
                "tilestored [{lines} + {stride}], tmm{from}",
                from = const FROM,
                lines = in(reg) lines,
                stride = in(reg) LINE_BYTES,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn multiply<const SUMS: u8, const WEIGHTS: u8, const INPUTS: u8>(&mut self) {
        // SAFETY: the registers are configured with one shape, and the instruction touches nothing else.
        unsafe {
            asm!(
                "tdpbf16ps tmm{sums}, tmm{weights}, tmm{inputs}",
                sums = const SUMS,
                weights = const WEIGHTS,
                inputs = const INPUTS,
                options(nostack, nomem, preserves_flags),
            );
        }
    }
}

impl Drop for Registers {
    /// Spares the kernel from saving 8 KiB at every switch of threads.
    fn drop(&mut self) {
        // SAFETY: the processor has AMX, and nothing needs the registers' values any more.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Bf16, Set, is_right, pair_product};
    use super::*;

    /// The registers as words, and the instructions as Intel's manual defines them.
    struct Twin([[[u32; LANES]; LINES]; 8]);

    impl Tiles for Twin {
        fn load_apart<const TO: u8>(&mut self, lines: &[Line], step: usize) {
            self.0[usize::from(TO)] = std::array::from_fn(|line| bytemuck::cast(lines[line * step]));
        }

        fn store<const FROM: u8>(&mut self, lines: &mut [Lanes; LINES]) {
            *lines = self.0[usize::from(FROM)].map(|line| Lanes(line.map(f32::from_bits)));
        }

        fn multiply<const SUMS: u8, const WEIGHTS: u8, const INPUTS: u8>(&mut self) {
            let left = self.0[usize::from(WEIGHTS)];
            let right = self.0[usize::from(INPUTS)];
            for (m, line) in self.0[usize::from(SUMS)].iter_mut().enumerate() {
                for (n, word) in line.iter_mut().enumerate() {
                    let sum: f32 = (0..LANES).map(|k| pair_product(left[m][k], right[k][n])).sum();
                    *word = (f32::from_bits(*word) + sum).to_bits();
                }
            }
        }
    }

    #[test]
    fn the_kernel_is_right_over_a_twin_of_the_instructions() {
        let mut twin = Twin([[[f32::NAN.to_bits(); LANES]; LINES]; 8]);
        assert!(is_right(Bf16(Set::Plain), |operands, sums| accumulate(&mut twin, operands, sums)));
    }
}
