//! Seeded random numbers: SplitMix64, which can start a stream anywhere, so that rows are drawn in parallel.

use std::sync::LazyLock;

/// A bell curve of unit variance, as 256 equally likely values (Tukey's approximation of the normal quantiles).
pub static BELL: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let below = (index as f64 + 0.5) / 256.0;
        (4.92 * (below.powf(0.14) - (1.0 - below).powf(0.14))) as f32
    })
});

#[derive(Clone, Copy)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// An independent stream for each `index`.
    pub fn fork(mut self, index: usize) -> Self {
        Self(Self(self.word() ^ index as u64).word())
    }

    /// An independent stream for each `name`.
    pub fn named(self, name: &str) -> Self {
        name.bytes().fold(self, |random, byte| random.fork(byte.into()))
    }

    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * (self.word() >> 40) as f32 / (1 << 24) as f32
    }

    pub fn bell(&mut self) -> f32 {
        BELL[self.below(256)]
    }

    /// Fills `out` with entries of `table`, each as likely as any other.
    pub fn draw<T: Copy>(&mut self, table: &[T; 256], out: &mut [T]) {
        let mut fill = |run: &mut [T]| {
            for (out, index) in run.iter_mut().zip(self.word().to_le_bytes()) {
                *out = table[usize::from(index)];
            }
        };
        let (runs, rest) = out.as_chunks_mut::<8>();
        for run in runs.iter_mut() {
            fill(run);
        }
        fill(rest);
    }
}
