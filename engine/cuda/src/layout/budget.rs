//! Plans the card's memory: the weights, and the arena with the longest panels that fit. No driver in here.

use super::buffers::Sizes;
use super::matrix::Footprint;
use crate::card::Card;
use crate::driver::allocated_bytes;
use crate::settings::Settings;
use crate::support;
use hunch_core::Result;
use hunch_core::backend::LANES;
use hunch_core::model::Model;
use hunch_core::schedule::MUCH_LONGER;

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
    /// The vision tower: all that was asked for, or 0 if that would have shortened the panels.
    pub tower_bytes: u64,
    /// The pool of packs: as much of what was asked for as the rest leaves.
    pub pack_bytes: u64,
    /// Set aside for the CUDA context and the kernels.
    pub context_bytes: u64,
    /// The rows of each lane, the shortest first. That has none if there is room for only two.
    pub lane_rows: [usize; LANES],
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

        let wanted_panel_rows = settings.panel_rows.unwrap_or(card.panel_rows(settings.suite, &model.geometry));
        let least_panel_rows = settings.panel_rows.unwrap_or(LEAST_PANEL_ROWS.min(wanted_panel_rows));
        let with_lanes = |panel_rows, lane_rows| {
            let settings = Settings { panel_rows: Some(panel_rows), pack_bytes: 0, ..settings };
            let arena = Sizes::new(card, &footprint.model, model.codes(), settings, lane_rows).bytes();
            let arena_bytes = arena.max(footprint.upload_bytes(is_mapped));
            let context_bytes = context_bytes(card) + page_tables;
            Self {
                weight_bytes,
                arena_bytes,
                tower_bytes: 0,
                pack_bytes: 0,
                context_bytes,
                lane_rows,
                panel_rows,
                wanted_panel_rows,
            }
        };
        let with_panels = |panel_rows: usize| {
            with_lanes(panel_rows, [0, panel_rows.min(settings.max_pass_rows), settings.max_pass_rows])
        };
        let mut plans = (least_panel_rows..=wanted_panel_rows).rev().step_by(PANEL_STEP_ROWS).map(with_panels);
        let fitting = plans.find(|plan| plan.fits(settings.budget_bytes, free_bytes));
        let Some(plan) = fitting else { return Ok(with_panels(least_panel_rows)) };
        let with_tower = Self { tower_bytes: settings.tower_bytes, ..plan };
        let plan = if with_tower.fits(settings.budget_bytes, free_bytes) { with_tower } else { plan };
        let roomier = roomier_lanes(plan.panel_rows, settings);
        let mut roomier =
            roomier.map(|lanes| Self { tower_bytes: plan.tower_bytes, ..with_lanes(plan.panel_rows, lanes) });
        let plan = roomier.find(|plan| plan.fits(settings.budget_bytes, free_bytes)).unwrap_or(plan);
        // Packs only save time, so they leave half of what is free to the card's other users.
        let spare = [
            settings.budget_bytes.map(|budget| budget - plan.context_bytes - plan.needed_bytes()),
            free_bytes.map(|free| (free - plan.least_free_bytes()) / 2),
        ];
        let spare_bytes = spare.into_iter().flatten().map(|bytes| bytes / (2 * MIB) * (2 * MIB)).min();
        let pack_bytes = spare_bytes.map_or(settings.pack_bytes, |spare| spare.min(settings.pack_bytes));
        Ok(Self { pack_bytes, ..plan })
    }

    /// All but the context and the pool.
    fn needed_bytes(&self) -> u64 {
        self.weight_bytes + self.arena_bytes + self.tower_bytes
    }

    /// The most that the process and its start-up check ever hold together: the least budget for this plan.
    pub fn total_bytes(&self) -> u64 {
        self.context_bytes + (self.needed_bytes() + allocated_bytes(self.pack_bytes as usize)).max(CHECK_BYTES)
    }

    /// What must be free once the context is open.
    pub fn least_free_bytes(&self) -> u64 {
        self.needed_bytes() + KERNEL_BYTES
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

/// The lanes that would serve better than one for a panel and one for the longest pass, the best first. The shortest
/// of three holds any pass that is much shorter than the middle one's longest.
fn roomier_lanes(panel_rows: usize, settings: Settings) -> impl Iterator<Item = [usize; LANES]> {
    let long_rows = settings.max_pass_rows;
    let middle_rows = settings.middle_pass_rows.max(panel_rows).min(long_rows);
    let short_rows = panel_rows.max(middle_rows / MUCH_LONGER).min(long_rows);
    let lanes = [[short_rows, middle_rows, long_rows], [0, middle_rows, long_rows]];
    lanes.into_iter().filter(move |_| settings.middle_pass_rows > 0)
}

/// The driver cannot say what a context takes on a card that others use too. On an H100, with 132 SMs, it takes
/// 527 MiB, of which 2 MiB an SM is its threads' stacks. This leaves 121 MiB more for the kernels and other drivers.
fn context_bytes(card: &Card) -> u64 {
    (384 + 2 * card.multiprocessors as u64) * MIB
}
