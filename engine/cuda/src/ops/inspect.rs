//! Reads buffers back as FP32, for checks against the CPU.

use super::rows::Written;
use super::work::Work;
use super::workspace::{Side, Workspace};
use crate::driver::Address;
use crate::layout::experts::Offsets;
use crate::params::INT8_KEY_SCALE_AT;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use hunch_core::backend::Buffer;
use hunch_core::formats::{from_bf16, from_e2m1, from_e4m3};
use hunch_core::int8_keys;
use hunch_core::model::Routing;
use hunch_core::plan::Panel;
use rayon::prelude::*;

fn by_rows(rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Vec<f32> {
    let mut values = vec![0.0; rows * width];
    values.par_chunks_mut(width).enumerate().with_min_len(8).for_each(|(row, values)| fill(row, values));
    values
}

/// Where Hopper's experts keep an input, as in kernels-ptx/portable/tiles.cuh.
fn shuffled_input(input: usize) -> usize {
    (input & !62) | ((input % 16 / 2 * 4 + input / 16 % 4) * 2)
}

/// The buffers as the latest operation left them.
pub struct Inspection<'a> {
    pub on: &'a Workspace,
    pub written: Written,
    pub projected_stride: usize,
}

impl Inspection<'_> {
    pub fn read(&self, work: &Work, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>> {
        let Self { on, written, projected_stride } = *self;
        let scratch = &on.arena.scratch;
        let rows = panel.rows.len();
        let hidden = on.geometry.hidden;
        let latest = if written.side == Side::Normed { Buffer::Normed } else { Buffer::Mixed };
        let (address, stride) = match (buffer, written.encoding) {
            (Buffer::Residual, _) => (work.residual(panel.rows.start), hidden),
            (Buffer::KeysValues, _) => return self.read_keys_and_values(work, panel).map(Some),
            (Buffer::Routed, _) => return self.read_routed(rows).map(Some),
            (Buffer::Projected, _) => (scratch.projected.address, projected_stride),
            (Buffer::Quantized, Some(encoding)) if encoding != Encoding::Bf16 => {
                return self.decode(encoding, rows, width);
            }
            (_, Some(Encoding::Bf16)) if buffer == latest => return self.decode(Encoding::Bf16, rows, width),
            (Buffer::Normed, _) if buffer == latest && written.plain => (scratch.normed.address, hidden),
            (Buffer::Mixed, _) if buffer == latest && written.plain => (scratch.mixed.address, width),
            _ => return Ok(None),
        };
        self.read_bf16(address, rows, stride, width).map(Some)
    }

    fn read_bf16(&self, address: Address, rows: usize, stride: usize, width: usize) -> Result<Vec<f32>> {
        let bits: Vec<u16> = self.on.context.read(address, rows * stride)?;
        Ok(by_rows(rows, width, |row, values| {
            values.iter_mut().zip(&bits[row * stride..]).for_each(|(value, &bits)| *value = from_bf16(bits));
        }))
    }

    /// A row's places are in the order of its experts' numbers.
    fn read_routed(&self, rows: usize) -> Result<Vec<f32>> {
        let on = self.on;
        let scratch = &on.arena.scratch.experts;
        let routing @ Routing { chosen, width, .. } = on.geometry.experts.expect("only a mixture routes its rows");
        let at = Offsets::new(on.suite, on.geometry.hidden, routing, rows);
        let gated = self.read_bf16(scratch.at(at.gated), at.most_places, width, width)?;
        let mut places: Vec<u32> = on.context.read(scratch.at(at.places), rows * chosen)?;
        places.chunks_mut(chosen).for_each(<[u32]>::sort_unstable);
        let is_shuffled = on.suite == Suite::Sm90;
        Ok(by_rows(rows * chosen, width, |slot, values| {
            // A faulty kernel may have left any place.
            let Some(stored) = gated.chunks(width).nth(places[slot] as usize) else { return values.fill(f32::NAN) };
            for (input, value) in values.iter_mut().enumerate() {
                *value = stored[if is_shuffled { shuffled_input(input) } else { input }];
            }
        }))
    }

    /// An INT8 key is given as what it stands for.
    fn read_keys_and_values(&self, work: &Work, panel: &Panel) -> Result<Vec<f32>> {
        let on = self.on;
        let width = on.geometry.key_value_outputs().len();
        let rows = panel.rows.len();
        let first = work.own_keys(on) + (panel.rows.start * width * 2) as u64;
        let mut values = self.read_bf16(first, rows, width, width)?;
        let bytes: Vec<u8> = on.context.read(first, rows * width * 2)?;
        for row in panel.rows_from(&work.plan.pass, on.bf16_key_rows) {
            let keys = values[row * width..].as_chunks_mut().0.iter_mut().take(on.geometry.key_heads);
            for (key, stored) in keys.zip(bytes[row * width * 2..].chunks(2 * int8_keys::HEAD)) {
                let (codes, rest) = stored.split_at(INT8_KEY_SCALE_AT as usize);
                let scale: f32 = bytemuck::pod_read_unaligned(&rest[..4]);
                *key = std::array::from_fn(|at| f32::from(codes[at].cast_signed()) * scale);
                int8_keys::rotate(key);
            }
        }
        Ok(values)
    }

    /// Undoes the layouts of kernels-ptx/portable/steps.cuh and, for Hopper, portable/common.cuh and sm90/tiles.cuh.
    fn decode(&self, encoding: Encoding, rows: usize, width: usize) -> Result<Option<Vec<f32>>> {
        let scratch = &self.on.arena.scratch;
        let group_rows = if encoding == Encoding::Sm90E4m3 { 8 } else { self.on.suite.group_rows() };
        let padded = rows.next_multiple_of(group_rows);
        let codes = if self.written.side == Side::Normed { &scratch.normed_codes } else { &scratch.mixed_codes };
        let bytes: Vec<u8> = self.on.context.read(codes.address, padded * encoding.row_bytes(width))?;
        let row_scales: Vec<f32> = self.on.context.read(scratch.row_scales.address, rows)?;

        let block_bytes = group_rows * encoding.step_bytes();
        let terms = encoding.terms();
        Ok(Some(by_rows(rows, width, |row, values| {
            let inside = row % group_rows;
            let scale_word =
                if group_rows == 128 { inside % 32 * 4 + inside / 32 } else { inside % 8 * 2 + inside / 8 };
            for (step, values) in values.chunks_mut(encoding.step_inputs()).enumerate() {
                let first_block = (step * (padded / group_rows) + row / group_rows) * terms;
                let block = |term: usize| &bytes[(first_block + term) * block_bytes..];
                let byte = |term: usize, k: usize| block(term)[inside * 32 + (k ^ ((inside & 4) * 4))];
                let nvfp4 = |term: usize, k: usize| {
                    from_e2m1(byte(term, k / 2) >> (k % 2 * 4))
                        * from_e4m3(block(term)[group_rows * 32 + scale_word * 4 + k / 16])
                };
                for (k, value) in values.iter_mut().enumerate() {
                    *value = match encoding {
                        Encoding::Bf16 => from_bf16(u16::from_le_bytes([byte(0, 2 * k), byte(0, 2 * k + 1)])),
                        Encoding::E4m3 => from_e4m3(byte(0, k)) * row_scales[row],
                        Encoding::Nvfp4 => nvfp4(0, k) * row_scales[row],
                        Encoding::Nvfp4Twice => (nvfp4(0, k) + nvfp4(1, k)) * row_scales[row],
                        Encoding::Sm90E4m3 => {
                            let input = step % 4 * 32 + k;
                            let shuffled = input / 64 * 64 + input / 4 % 4 * 16 + input / 16 % 4 * 4 + input % 4;
                            let at = (step / 4 * padded + row) * 128 + (shuffled ^ (inside * 16));
                            from_e4m3(bytes[at]) * row_scales[row]
                        }
                    };
                }
            }
        })))
    }
}
