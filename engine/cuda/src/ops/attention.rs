//! Attention: storing a panel's keys and values, and attending from its queries.

use super::work::{Work, element};
use super::workspace::{ITEM_THREADS, Workspace, item_blocks};
use crate::driver::{Kernel, TmaMatrix};
use crate::images::Modules;
use crate::layout::matrix::Vector;
use crate::params::*;
use crate::suite::Suite;
use hunch_core::plan::Panel;
use hunch_core::{Error, Result};

pub struct AttentionOps {
    store_keys: Kernel<AttentionParams>,
    attend: Attend,
}

enum Attend {
    Portable(Kernel<AttentionParams>),
    Sm90(Kernel<Sm90AttentionParams>),
}

fn params(on: &Workspace, work: &Work, panel: &Panel, norm: Option<Vector>) -> Result<AttentionParams> {
    let norm = norm.ok_or_else(|| Error("the GPU's attention needs q_norm and k_norm".into()))?;
    Ok(AttentionParams {
        projected: on.arena.scratch.projected.address,
        norm: norm.0,
        frequencies: on.arena.rope_frequencies.address,
        keys_values: on.arena.paged.address,
        layer: work.layer as i32,
        mixed: on.arena.scratch.mixed.address,
        positions: work.positions,
        has_int8_keys: work.has_int8_keys,
        runs: work.runs,
        tiles: element::<AttentionTile>(work.tiles, work.panels[panel.index].tiles.start),
        first_row: panel.rows.start as i32,
        rows: panel.rows.len() as i32,
        query_heads: on.geometry.query_heads as i32,
        key_heads: on.geometry.key_heads as i32,
        epsilon: on.geometry.norm_epsilon,
    })
}

impl AttentionOps {
    pub fn load(modules: &Modules, suite: Suite) -> Result<Self> {
        let portable = modules.load("attention")?;
        let attend = if suite == Suite::Sm90 {
            Attend::Sm90(modules.load("sm90_attention")?.kernel("sm90_attend", SM90_ATTENTION_SHARED_BYTES)?)
        } else {
            Attend::Portable(portable.kernel("attend", ATTENTION_SHARED_BYTES)?)
        };
        Ok(Self { store_keys: portable.kernel("store_keys", 0)?, attend })
    }

    /// Leaves those of the rows that are kept in the pool too.
    pub fn store_keys(&self, on: &Workspace, work: &Work, panel: &Panel, key_norm: Option<Vector>) -> Result<()> {
        let blocks = item_blocks(panel.rows.len() * on.geometry.key_heads);
        let params = AttentionParams { keys_values: work.own_keys(on), ..params(on, work, panel, key_norm)? };
        on.context.launch(&self.store_keys, [blocks, 1], ITEM_THREADS, params)?;

        let layout = work.buffers.pages.layout;
        for span in &panel.spans {
            let Some(kept) = work.plan.pass.segments()[span.segment].kept_at(span.offset) else { continue };
            let to = on.arena.pool_page(layout.keys_page(kept.pack, work.layer) + span.offset - kept.offset);
            let from = work.own_keys(on) + ((panel.rows.start + span.panel_row) * layout.page_bytes) as u64;
            on.context.copy(to, from, span.rows * layout.page_bytes)?;
        }
        Ok(())
    }

    /// Leaves plain rows in `mixed`.
    pub fn attend(&self, on: &Workspace, work: &Work, panel: &Panel, query_norm: Option<Vector>) -> Result<()> {
        let grid = [work.panels[panel.index].tiles.len(), on.geometry.key_heads];
        let attention = params(on, work, panel, query_norm)?;
        match &self.attend {
            Attend::Portable(kernel) => on.context.launch(kernel, grid, ATTENTION_THREADS as usize, attention),
            Attend::Sm90(kernel) => {
                let pages = TmaMatrix {
                    address: attention.keys_values,
                    rows: work.buffers.pages.packs + on.arena.pack_pages,
                    columns: on.geometry.key_value_outputs().len(),
                    box_rows: SM90_ATTENTION_KEYS as usize,
                    box_columns: 64,
                };
                let keys_values = on.context.map(pages)?;
                let key_scales = on.context.map(TmaMatrix { box_columns: 8, ..pages })?;
                let params = Sm90AttentionParams { keys_values, key_scales, attention };
                on.context.launch(kernel, grid, SM90_ATTENTION_THREADS as usize, params)
            }
        }
    }
}
