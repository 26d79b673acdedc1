//! The row-wise operations: norms and quantizers. Each leaves a side of the scratch as its consumer reads it.
//!
//! They also tell L2 which scratch is dead by then, so that it is never written back.

use super::workspace::{Side, Workspace};
use crate::driver::{Address, Kernel, Memory};
use crate::images::Modules;
use crate::layout::matrix::{Matrix, Vector};
use crate::params::*;
use crate::suite::{Encoding, Suite};
use hunch_core::Result;
use hunch_core::formats::NVFP4_BLOCK;
use hunch_core::model::Delta;

const LINE_BYTES: usize = 128;

/// What the latest of these operations left.
#[derive(Clone, Copy)]
pub struct Written {
    pub side: Side,
    /// Whether that side has plain BF16 rows, beside any encoding.
    pub plain: bool,
    pub encoding: Option<Encoding>,
    /// The bytes of that encoding, and of the wide scales that it was made from.
    code_bytes: usize,
    wide_scale_bytes: usize,
}

/// Results that a split-K GEMM has left in `projected`, and that are yet to be added to the residual.
#[derive(Clone, Copy)]
pub struct Addends {
    pub residual: Address,
    pub rows: usize,
    pub count: usize,
}

/// An RMSNorm of some rows of the residual.
pub struct Norm<'a> {
    pub residual: Address,
    pub rows: usize,
    pub weight: Vector,
    pub consumer: &'a Matrix,
    /// Whether plain rows are wanted even if the consumer reads codes.
    pub keep: bool,
}

pub struct RowOps {
    rms_norm: Kernel<RowParams>,
    gated_norm: Kernel<RowParams>,
    quantize: Kernel<RowParams>,
    quantize_sm90: Kernel<RowParams>,
    /// Only Blackwell's suites have it.
    narrow_scales: Option<Kernel<RowParams>>,
    settle_residual: Kernel<RowParams>,
    pub written: Written,
    /// The next norm of those rows adds them. Whatever else touches the residual or `projected` settles them first.
    pub addends: Option<Addends>,
}

/// The threads of a block that owns one row.
fn threads(width: i32, values_a_thread: i32) -> usize {
    (width as usize).div_ceil(values_a_thread as usize).next_multiple_of(32)
}

/// The first bytes of those buffers, shared out among `blocks`. A block's share of whole rows is its own row.
fn dead_ranges(on: &Workspace, blocks: usize, buffers: &[(&Memory, usize)]) -> [DeadRange; MOST_DEAD_RANGES as usize] {
    let mut ranges = [DeadRange::default(); MOST_DEAD_RANGES as usize];
    let range = |&(buffer, bytes): &(&Memory, usize)| DeadRange {
        start: buffer.address,
        lines: (bytes.min(buffer.bytes) / blocks / LINE_BYTES) as i32,
    };
    // Other cards have the bandwidth to write it back, and gain nothing.
    if on.suite == Suite::Sm121 {
        for (to, range) in ranges.iter_mut().zip(buffers.iter().map(range).filter(|range| range.lines > 0)) {
            *to = range;
        }
    }
    ranges
}

impl RowOps {
    pub fn load(modules: &Modules, suite: Suite) -> Result<Self> {
        let module = modules.load("rows")?;
        let kernel = |name| module.kernel(name, ROW_SHARED_BYTES);
        let load_narrow_scales =
            || modules.load("blackwell_narrow_scales")?.kernel("narrow_scales", NARROW_SHARED_BYTES);
        Ok(Self {
            rms_norm: kernel("rms_norm")?,
            gated_norm: kernel("gated_norm")?,
            quantize: kernel("quantize")?,
            quantize_sm90: kernel("quantize_sm90")?,
            narrow_scales: suite.is_blackwell().then(load_narrow_scales).transpose()?,
            settle_residual: kernel("settle_residual")?,
            written: Written { side: Side::Normed, plain: false, encoding: None, code_bytes: 0, wide_scale_bytes: 0 },
            addends: None,
        })
    }

    /// Notes what is about to be written, and returns the parameters that say so.
    fn begin(&mut self, on: &Workspace, side: Side, rows: usize, consumer: &Matrix) -> RowParams {
        let encoding = consumer.encoding;
        let code_bytes = rows * encoding.map_or(0, |encoding| encoding.row_bytes(consumer.inputs));
        self.written = Written { side, plain: encoding.is_none(), encoding, code_bytes, wide_scale_bytes: 0 };
        RowParams {
            encoded: on.encoded(side, consumer),
            rows: rows as i32,
            width: consumer.inputs as i32,
            epsilon: on.geometry.norm_epsilon,
            ..RowParams::default()
        }
    }

    /// Makes any additions that are outstanding.
    pub fn settle(&mut self, on: &Workspace) -> Result<()> {
        let Some(Addends { residual, rows, count }) = self.addends.take() else { return Ok(()) };
        let params = RowParams {
            in_: residual,
            addends: on.arena.scratch.projected.address,
            addend_count: count as i32,
            rows: rows as i32,
            width: on.geometry.hidden as i32,
            ..RowParams::default()
        };
        on.context.launch(&self.settle_residual, [rows, 1], threads(params.width, ROW_VALUES_PER_THREAD), params)
    }

    pub fn norm(&mut self, on: &Workspace, Norm { residual, rows, weight, consumer, keep }: Norm) -> Result<()> {
        let scratch = &on.arena.scratch;
        let addends = self.addends.take_if(|addends| addends.residual == residual && addends.rows == rows);
        self.settle(on)?;
        let spent = [
            (&scratch.mixed_codes, if self.written.side == Side::Mixed { self.written.code_bytes } else { 0 }),
            (&scratch.wide_scales, self.written.wide_scale_bytes),
        ];
        let common = self.begin(on, Side::Normed, rows, consumer);
        self.written.plain |= keep;
        let params = RowParams {
            in_: residual,
            addends: scratch.projected.address,
            addend_count: addends.map_or(0, |addends| addends.count as i32),
            weight: weight.0,
            values: if self.written.plain { scratch.normed.address } else { 0 },
            inverse_rms: on.arena.inverse_rms(),
            dead: dead_ranges(on, rows, &spent),
            ..common
        };
        on.context.launch(&self.rms_norm, [rows, 1], threads(params.width, ROW_VALUES_PER_THREAD), params)
    }

    /// DeltaNet's norm of `mixed`, gated by the z that starts in that column of `projected`.
    pub fn gated_norm(
        &mut self,
        on: &Workspace,
        rows: usize,
        delta: &Delta<Matrix, Vector>,
        z_column: usize,
        consumer: &Matrix,
    ) -> Result<()> {
        let scratch = &on.arena.scratch;
        let normed_code_bytes = self.written.code_bytes;
        let common = self.begin(on, Side::Mixed, rows, consumer);
        let spent = [
            (&scratch.projected, rows * on.geometry.delta_outputs() * 2),
            (&scratch.mixed, if self.written.plain { 0 } else { rows * consumer.inputs * 2 }),
            (&scratch.normed_codes, normed_code_bytes),
            (&scratch.gates, delta.gates.partial_slices() * delta.gates.features * rows * size_of::<f32>()),
        ];
        let params = RowParams {
            in_: scratch.mixed.address,
            weight: delta.norm.0,
            gate: scratch.projected.at(z_column * 2),
            gate_stride: on.geometry.delta_outputs() as i32,
            values: if self.written.plain { scratch.mixed.address } else { 0 },
            dead: dead_ranges(on, rows, &spent),
            ..common
        };
        on.context.launch(&self.gated_norm, [rows, 1], threads(params.width, ROW_VALUES_PER_THREAD), params)
    }

    /// Encodes the plain rows of `mixed`, which were made from `projected_width` values of each row of `projected`.
    pub fn quantize(&mut self, on: &Workspace, rows: usize, projected_width: usize, consumer: &Matrix) -> Result<()> {
        let scratch = &on.arena.scratch;
        let spent = [
            (&scratch.projected, rows * projected_width * 2),
            (&scratch.mixed, rows * consumer.inputs * 2),
            (&scratch.normed_codes, self.written.code_bytes),
        ];
        let dead = dead_ranges(on, rows, &spent);
        let params = RowParams { in_: scratch.mixed.address, dead, ..self.begin(on, Side::Mixed, rows, consumer) };
        self.written.plain |= dead[0].lines == 0;
        let (kernel, values_a_thread) = match consumer.encoding {
            None => return Ok(()),
            Some(Encoding::Sm90E4m3) => (&self.quantize_sm90, 2 * ROW_VALUES_PER_THREAD),
            Some(_) => (&self.quantize, ROW_VALUES_PER_THREAD),
        };
        on.context.launch(kernel, [rows, 1], threads(params.width, values_a_thread), params)
    }

    /// Encodes a row for each of a mixture's slots, as `params` says.
    pub fn quantize_slots(&self, on: &Workspace, slots: usize, params: RowParams) -> Result<()> {
        on.context.launch(&self.quantize, [slots, 1], threads(params.width, ROW_VALUES_PER_THREAD), params)
    }

    /// Finishes the NVFP4 codes that a GEMM's epilogue has left.
    pub fn narrow_scales(&mut self, on: &Workspace, rows: usize, consumer: &Matrix) -> Result<()> {
        let scratch = &on.arena.scratch;
        let blocks = rows.div_ceil(NARROW_ROWS as usize);
        let dead = dead_ranges(on, blocks, &[(&scratch.normed_codes, self.written.code_bytes)]);
        let params =
            RowParams { in_: scratch.wide_scales.address, dead, ..self.begin(on, Side::Mixed, rows, consumer) };
        let terms = consumer.encoding.map_or(0, Encoding::terms);
        self.written.wide_scale_bytes = rows * terms * consumer.inputs / NVFP4_BLOCK * 2;
        let kernel = self.narrow_scales.as_ref().expect("only Blackwell's GEMMs leave NVFP4 codes");
        on.context.launch(kernel, [blocks, 1], NARROW_THREADS as usize, params)
    }
}
