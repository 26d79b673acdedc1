//! Gated DeltaNet, from the projections and the gates' partial sums to plain rows in `mixed`, before their norm.

use super::work::{Work, element};
use super::workspace::Workspace;
use crate::driver::Kernel;
use crate::images::Modules;
use crate::layout::matrix::{Matrix, Vector};
use crate::params::*;
use crate::suite::Suite;
use hunch_core::Result;
use hunch_core::model::Delta;
use hunch_core::plan::Panel;

/// One form of the sequential part.
struct Scan {
    kernel: Kernel<DeltaParams>,
    blocks_a_head: usize,
    threads: usize,
}

pub struct DeltaOps {
    prepare: Kernel<DeltaParams>,
    scans: Scans,
}

/// The portable forms give the same bits.
enum Scans {
    Sm90(Scan),
    Portable { half_heads: Scan, whole_heads: Scan, fused: Scan },
}

fn params(on: &Workspace, work: &Work, panel: &Panel, delta: &Delta<Matrix, Vector>) -> DeltaParams {
    let scratch = &on.arena.scratch;
    let pages = work.buffers.pages;
    DeltaParams {
        projected: scratch.projected.address,
        gates: scratch.gates.address,
        inverse_rms: on.arena.inverse_rms(),
        conv: delta.conv.0,
        decay_rate: delta.decay_rate.0,
        dt_bias: delta.dt_bias.0,
        chunks: element::<DeltaChunk>(work.chunks, work.panels[panel.index].chunks.start),
        spans: 0,
        key_records: scratch.key_records.address,
        head_records: scratch.head_records.address,
        values: scratch.values.address,
        pages: on.arena.paged.address,
        page_bytes: pages.layout.page_bytes as i32,
        first_pack_page: pages.packs as i32,
        layer_pages: (work.layer * pages.layout.state_pages) as i32,
        mixed: scratch.mixed.address,
        rows: panel.rows.len() as i32,
        key_heads: on.geometry.delta_key_heads as i32,
        value_heads: on.geometry.delta_value_heads as i32,
        gate_slices: delta.gates.partial_slices() as i32,
        gate_stride: delta.gates.features as i32,
    }
}

impl DeltaOps {
    pub fn load(modules: &Modules, suite: Suite) -> Result<Self> {
        let scans = if suite == Suite::Sm90 {
            let kernel = modules.load("sm90_delta_scan")?.kernel("sm90_delta_scan", SM90_DELTA_SCAN_SHARED_BYTES)?;
            Scans::Sm90(Scan { kernel, blocks_a_head: 2, threads: SM90_DELTA_SCAN_THREADS as usize })
        } else {
            let module = modules.load("delta_scan")?;
            let half = module.kernel("delta_scan_half", DELTA_SCAN_SHARED_BYTES)?;
            let whole = module.kernel("delta_scan_whole", DELTA_SCAN_SHARED_BYTES)?;
            let fused = modules.load("delta_fused")?.kernel("delta_fused", DELTA_FUSED_SHARED_BYTES)?;
            Scans::Portable {
                half_heads: Scan { kernel: half, blocks_a_head: 2, threads: 128 },
                whole_heads: Scan { kernel: whole, blocks_a_head: 1, threads: 256 },
                fused: Scan { kernel: fused, blocks_a_head: 1, threads: DELTA_PREPARE_THREADS as usize },
            }
        };
        let prepare = modules.load("delta_prepare")?.kernel("delta_prepare", DELTA_PREPARE_SHARED_BYTES)?;
        Ok(Self { prepare, scans })
    }

    pub fn mix(&self, on: &Workspace, work: &Work, panel: &Panel, delta: &Delta<Matrix, Vector>) -> Result<()> {
        let tables = &work.panels[panel.index];
        let heads = on.geometry.delta_value_heads;
        let params = params(on, work, panel, delta);
        // A head takes two blocks while the card has an SM for each. With too few even for one span, all is fused.
        let has_room = |spans: usize| 2 * heads * spans <= on.card.multiprocessors;
        let pinned = on.pinned.variant.map(|variant| variant % 3);
        let is_fused = matches!(self.scans, Scans::Portable { .. }) && pinned.map_or(!has_room(1), |form| form == 2);
        if !is_fused {
            let grid = [on.geometry.delta_key_heads, 2 * tables.chunks.len()];
            on.context.launch(&self.prepare, grid, DELTA_PREPARE_THREADS as usize, params)?;
        }
        for wave in &tables.waves {
            let scan = match &self.scans {
                Scans::Sm90(scan) => scan,
                Scans::Portable { fused, .. } if is_fused => fused,
                Scans::Portable { half_heads, .. } if pinned.map_or(has_room(wave.len()), |form| form == 0) => {
                    half_heads
                }
                Scans::Portable { whole_heads, .. } => whole_heads,
            };
            let params = DeltaParams { spans: element::<DeltaSpan>(work.spans, wave.start), ..params };
            on.context.launch(&scan.kernel, [heads * scan.blocks_a_head, wave.len()], scan.threads, params)?;
        }
        Ok(())
    }
}
