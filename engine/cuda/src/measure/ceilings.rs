//! What the card does at best: reading its memory, and multiplying.

use crate::backend::Cuda;
use crate::driver::Memory;
use crate::layout::matrix::FORMAT_NAMES;
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use hunch_core::formats::Format;

/// Far more than any L2 holds.
const CEILING_BYTES: usize = 1 << 30;

impl Cuda {
    /// Bytes a second that a plain kernel reads from device memory.
    pub fn read_ceiling(&self, multiprocessors: usize) -> Result<f64> {
        // The weights are not all zeros, which some memories deliver faster.
        let spare;
        let memory = match self.weights.on_the_card().filter(|tiles| tiles.bytes >= CEILING_BYTES) {
            Some(tiles) => tiles,
            None => {
                spare = Memory::new(&self.on.context, CEILING_BYTES.min(40 * self.on.card.l2_bytes))?;
                &spare
            }
        };
        let count = memory.bytes.min(4 * CEILING_BYTES) / 16;
        let params = CeilingParams { bytes: memory.address, sink: 0, count: count as i32 };
        let kernel = self.modules.load("read_ceiling")?.kernel("read_ceiling", 0)?;
        let read = || self.on.context.launch(&kernel, [3 * multiprocessors, 1], CEILING_THREADS as usize, params);
        Ok(16.0 * count as f64 / self.seconds(read)?)
    }

    /// Operations a second of the card's MMA for that format: the sm_12x suite's from registers, or else Hopper's.
    pub fn mma_ceiling(&self, format: Format) -> Result<Option<f64>> {
        let Some(index) = Encoding::STEPPED.iter().position(|encoding| encoding.format() == format) else {
            return Ok(None);
        };
        let name = FORMAT_NAMES[index];
        let kernel = if self.on.suite == Suite::Sm121 {
            self.modules.load("sm121_mma_ceiling")?.kernel(&format!("mma_ceiling_{name}"), 0)?
        } else if self.on.card.own_suite() == Suite::Sm90 && format != Format::Nvfp4 {
            self.modules
                .load("sm90_mma_ceiling")?
                .kernel(&format!("sm90_mma_ceiling_{name}"), SM90_CEILING_SHARED_BYTES)?
        } else {
            return Ok(None);
        };
        let blocks = self.on.card.multiprocessors;
        let threads = CEILING_THREADS as usize;
        let mmas = |rounds: i32| {
            let params = CeilingParams { bytes: self.on.arena.scratch.projected.address, sink: 0, count: rounds };
            self.seconds(|| self.on.context.launch(&kernel, [blocks, 1], threads, params))
        };
        // Long enough that the launch does not count.
        let mut rounds = 1;
        let mut seconds = mmas(rounds)?;
        while seconds < 0.004 && rounds < 1 << 20 {
            rounds *= 4;
            seconds = mmas(rounds)?;
        }
        let columns = if self.on.suite == Suite::Sm121 { 8 } else { 128 };
        let each = 2 * 16 * columns * Encoding::STEPPED[index].step_inputs();
        Ok(Some((blocks * threads / 32 * CEILING_MMAS as usize * each) as f64 * f64::from(rounds) / seconds))
    }
}
