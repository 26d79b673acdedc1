//! Plans the card's memory: the weights, and the arena with the longest panels that fit. No driver in here.

use crate::arena::Sizes;
use crate::driver::allocated_bytes;
use crate::weights::Footprint;
use crate::{Card, Settings, support};
use hunch_core::Result;
use hunch_core::model::Model;

const MIB: u64 = 1 << 20;
/// Below this a pass spends most of its time reading the weights again.
const LEAST_PANEL_ROWS: usize = 512;
const PANEL_STEP_ROWS: usize = 128;
/// Room for the small models of the start-up check, which has ended by the time the real one is allocated.
const CHECK_BYTES: u64 = 320 * MIB;
/// Free memory is read with the context open, but before the kernels are loaded into it.
const KERNEL_BYTES: u64 = 64 * MIB;

/// Bytes as the driver allocates them, and so as `nvidia-smi` counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    pub weight_bytes: u64,
    /// The arena, or the buffers of the upload before it if those are larger.
    pub arena_bytes: u64,
    /// The pool of packs: as much of what was asked for as the rest leaves.
    pub pack_bytes: u64,
    /// Set aside for the CUDA context and the kernels.
    pub context_bytes: u64,
    pub panel_rows: usize,
    /// What it would be with room to spare.
    pub wanted_panel_rows: usize,
}

impl MemoryPlan {
    /// The plan with the longest panels that fits the budget and `free_bytes`; if none does, that with the shortest.
    ///
    /// The error is for a model that cannot run on the card at any size.
    pub fn new(card: &Card, model: &Model, settings: Settings, free_bytes: Option<u64>) -> Result<Self> {
        card.check(settings.suite, settings.precision)?;
        support::check(model)?;
        let footprint = Footprint::new(model, settings.suite, settings.precision)?;
        let is_mapped = settings.mapped_in.is_some();
        // On an integrated card everything comes out of one memory, mapped or not.
        let tiles = if card.integrated || !is_mapped { footprint.tile_bytes } else { 0 };
        let embedding = if card.integrated { model.embedding.values.len() } else { 0 };
        let weight_bytes = [tiles, footprint.other_bytes, embedding].map(allocated_bytes).iter().sum();
        // The card's page tables for a mapped file: eight bytes a page.
        let page_tables = if is_mapped { allocated_bytes(footprint.tile_bytes / 512) } else { 0 };

        let wanted_panel_rows = settings.panel_rows.unwrap_or(card.panel_rows(settings.suite));
        let least_panel_rows = settings.panel_rows.unwrap_or(LEAST_PANEL_ROWS.min(wanted_panel_rows));
        let with_panels = |panel_rows| {
            let settings = Settings { panel_rows: Some(panel_rows), pack_bytes: 0, ..settings };
            let arena = Sizes::new(card, &footprint.model, model.codes(), settings).bytes();
            let (arena_bytes, context_bytes) =
                (arena.max(footprint.upload_bytes(is_mapped)), context_bytes(card) + page_tables);
            Self { weight_bytes, arena_bytes, pack_bytes: 0, context_bytes, panel_rows, wanted_panel_rows }
        };
        let mut plans = (least_panel_rows..=wanted_panel_rows).rev().step_by(PANEL_STEP_ROWS).map(with_panels);
        let fitting = plans.find(|plan| plan.fits(settings.budget_bytes, free_bytes));
        let Some(plan) = fitting else { return Ok(with_panels(least_panel_rows)) };
        // Packs only save time, so they leave half of what is free to the card's other users.
        let spare = [
            settings.budget_bytes.map(|budget| budget - plan.total_bytes()),
            free_bytes.map(|free| (free - plan.least_free_bytes()) / 2),
        ];
        let spare = spare.into_iter().flatten().map(|bytes| bytes / (2 * MIB) * (2 * MIB));
        Ok(Self { pack_bytes: spare.fold(settings.pack_bytes, u64::min), ..plan })
    }

    /// The most that the process and its start-up check ever hold together: the least budget for this plan.
    pub fn total_bytes(&self) -> u64 {
        self.context_bytes
            + (self.weight_bytes + self.arena_bytes + allocated_bytes(self.pack_bytes as usize)).max(CHECK_BYTES)
    }

    /// What must be free once the context is open.
    pub fn least_free_bytes(&self) -> u64 {
        self.weight_bytes + self.arena_bytes + KERNEL_BYTES
    }

    pub fn fits(&self, budget_bytes: Option<u64>, free_bytes: Option<u64>) -> bool {
        budget_bytes.is_none_or(|budget| self.total_bytes() <= budget)
            && free_bytes.is_none_or(|free| self.least_free_bytes() <= free)
    }

    /// Whether the start-up check, with a context of its own, fits where the weights and the arena will be.
    pub fn has_room_for_the_check(&self) -> bool {
        self.context_bytes + CHECK_BYTES <= self.weight_bytes + self.arena_bytes
    }
}

/// The driver cannot say what a context takes on a card that others use too. On an H100, with 132 SMs, it takes
/// 527 MiB, of which 2 MiB an SM is its threads' stacks. This leaves 121 MiB more for the kernels and other drivers.
fn context_bytes(card: &Card) -> u64 {
    (384 + 2 * card.multiprocessors as u64) * MIB
}
