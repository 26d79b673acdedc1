//! The vision tower's attention: writing the slabs, and attending over them.

use super::workspace::{ITEM_THREADS, Queue};
use crate::driver::Kernel;
use crate::images::Modules;
use crate::layout::tower::TowerTables;
use crate::params::*;
use crate::suite::Suite;
use hunch_core::Result;
use hunch_core::tower::{Picture, TowerGeometry};
use std::sync::Arc;

pub struct TowerAttention {
    write_slabs: Kernel<TowerAttentionParams>,
    attend: Kernel<TowerAttentionParams>,
    is_sm90: bool,
    heads: usize,
}

impl TowerAttention {
    pub fn load(modules: &Modules, suite: Suite, geometry: &TowerGeometry) -> Result<Self> {
        let head = geometry.head_width();
        let portable = modules.load("tower_attention")?;
        let is_sm90 = suite == Suite::Sm90;
        let attend = if is_sm90 {
            let module = modules.load("sm90_tower_attention")?;
            module.kernel(&format!("sm90_tower_attend_{head}"), SM90_TOWER_ATTENTION_SHARED_BYTES)?
        } else {
            portable.kernel(&format!("tower_attend_{head}"), TOWER_ATTENTION_SHARED_BYTES)?
        };
        let write_slabs = portable.kernel(&format!("tower_slabs_{head}"), TOWER_SLABS_SHARED_BYTES)?;
        Ok(Self { write_slabs, attend, is_sm90, heads: geometry.heads })
    }

    /// The tables of a pass, with the tiles that this form of the kernel takes.
    pub fn tables(&self, on: Queue, pictures: &[Arc<Picture>]) -> TowerTables {
        if !self.is_sm90 {
            return TowerTables::new(pictures, self.heads, (TOWER_TILE_SLOTS / TOWER_GROUP_SLOTS) as usize);
        }
        let mut tables = TowerTables::new(pictures, self.heads, SM90_TOWER_GROUPS as usize);
        tables.spread_last_wave(on.card.multiprocessors);
        tables
    }

    pub fn attend(&self, on: Queue, tables: &TowerTables, params: TowerAttentionParams) -> Result<()> {
        let groups = tables.slots / TOWER_GROUP_SLOTS as usize;
        on.context.launch(&self.write_slabs, [self.heads, groups], ITEM_THREADS, params)?;
        let threads = if self.is_sm90 { SM90_TOWER_ATTENTION_THREADS } else { TOWER_ATTENTION_THREADS };
        on.context.launch(&self.attend, [tables.tiles.len(), 1], threads as usize, params)
    }
}
