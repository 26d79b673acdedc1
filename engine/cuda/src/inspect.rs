//! Reads buffers back as FP32, for checks against the CPU.

use crate::backend::{Cuda, Work};
use crate::driver::Address;
use hunch_core::Result;
use hunch_core::backend::Buffer;
use hunch_core::formats::{from_bf16, from_e4m3};
use hunch_core::plan::Panel;

impl Cuda {
    pub(crate) fn read_back(
        &self,
        work: &Work,
        panel: &Panel,
        buffer: Buffer,
        width: usize,
    ) -> Result<Option<Vec<f32>>> {
        let (scratch, written, rows) = (&self.arena.scratch, self.written, panel.rows.len());
        let (hidden, keys_values) = (self.geometry.hidden, self.geometry.key_value_outputs().len());
        let (address, stride) = match buffer {
            Buffer::Residual => (self.residual(work, panel.rows.start), hidden),
            Buffer::KeysValues => (work.lane.keys_values.at(panel.rows.start * keys_values * 2), keys_values),
            Buffer::Projected => (scratch.projected.address, written.projected_stride),
            Buffer::Normed if written.normed => (scratch.normed.address, hidden),
            Buffer::Mixed if written.mixed => (scratch.mixed.address, width),
            Buffer::Quantized if written.quantized => return self.read_quantized(rows, width).map(Some),
            Buffer::Normed | Buffer::Mixed | Buffer::Quantized => return Ok(None),
        };
        self.read_bf16(address, rows, stride, width).map(Some)
    }

    fn read_bf16(&self, address: Address, rows: usize, stride: usize, width: usize) -> Result<Vec<f32>> {
        let values: Vec<u16> = self.context.read(address, rows * stride)?;
        Ok(values.chunks(stride).flat_map(|row| row[..width].iter().map(|&bits| from_bf16(bits))).collect())
    }

    /// Undoes the stage order of kernels-ptx/common.cuh.
    fn read_quantized(&self, rows: usize, width: usize) -> Result<Vec<f32>> {
        let padded = rows.next_multiple_of(8);
        let codes: Vec<u8> = self.context.read(self.arena.scratch.codes.address, padded * width)?;
        let scales: Vec<f32> = self.context.read(self.arena.scratch.row_scales.address, rows)?;
        let value = |row: usize, column: usize| {
            from_e4m3(codes[(column / 128 * padded + row) * 128 + ((column % 128) ^ (row % 8 * 16))]) * scales[row]
        };
        Ok((0..rows * width).map(|index| value(index / width, index % width)).collect())
    }
}
