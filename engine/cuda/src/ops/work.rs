//! A pass under way on the card: its buffers, and the tables that tell blocks what they own.

use super::workspace::Workspace;
use crate::driver::{Address, Memory};
use crate::layout::buffers::PassBuffers;
use crate::layout::tables::{PanelTables, Tables};
use hunch_core::Result;
use hunch_core::plan::Plan;
use std::sync::Arc;

pub struct Work {
    pub(crate) plan: Arc<Plan>,
    pub(crate) buffers: Arc<PassBuffers<Memory>>,
    /// The current layer, counted among those of its kind.
    pub(crate) layer: usize,
    pub(crate) panels: Vec<PanelTables>,
    pub(crate) tokens: Address,
    pub(crate) positions: Address,
    pub(crate) has_int8_keys: Address,
    pub(crate) reads: Address,
    pub(crate) runs: Address,
    pub(crate) tiles: Address,
    pub(crate) chunks: Address,
    pub(crate) spans: Address,
    residual_row_bytes: usize,
}

/// The address of a table's `index`th entry.
pub fn element<T>(table: Address, index: usize) -> Address {
    table + (index * size_of::<T>()) as u64
}

impl Work {
    /// Takes buffers for the pass, and copies its tables there.
    pub(crate) fn begin(on: &Workspace, plan: &Arc<Plan>) -> Result<Self> {
        let buffers = on.arena.admit(plan)?;
        let tables =
            Tables::new(plan, on.geometry.query_heads / on.geometry.key_heads, on.bf16_key_rows, buffers.pages)?;
        let mut bytes = Vec::new();
        let mut append = |table: &[u8]| {
            bytes.extend_from_slice(table);
            buffers.tables.at(bytes.len()) - table.len() as u64
        };
        let work = Self {
            tokens: append(bytemuck::cast_slice(plan.pass.tokens())),
            positions: append(bytemuck::cast_slice(&tables.positions)),
            has_int8_keys: append(bytemuck::cast_slice(&tables.has_int8_keys)),
            reads: append(bytemuck::cast_slice(&tables.reads)),
            runs: append(bytemuck::cast_slice(&tables.runs)),
            tiles: append(bytemuck::cast_slice(&tables.tiles)),
            chunks: append(bytemuck::cast_slice(&tables.chunks)),
            spans: append(bytemuck::cast_slice(&tables.spans)),
            layer: 0,
            panels: tables.panels,
            plan: plan.clone(),
            buffers,
            residual_row_bytes: on.geometry.hidden * 2,
        };
        on.context.write(work.buffers.tables.address, &bytes)?;
        Ok(work)
    }

    pub(crate) fn residual(&self, row: usize) -> Address {
        self.buffers.residual.at(row * self.residual_row_bytes)
    }

    /// The keys and values of the pass's first row.
    pub(crate) fn own_keys(&self, on: &Workspace) -> Address {
        let pages = self.buffers.pages;
        on.arena.paged.at(pages.keys * pages.layout.page_bytes)
    }
}
