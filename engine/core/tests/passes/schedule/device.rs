//! A device on which a row's keys are a hash of all that the row sees, and a step takes a microsecond a row.
//!
//! A pass writes to the pool at its first step and reads from it at its last, so a pack that is moved, evicted or
//! overwritten while it is in use gives a wrong logit.

use hunch_core::backend::{Capacity, LANES};
use hunch_core::forward::{DynForward, Paused};
use hunch_core::pack::{Held, Move, PackLayout};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Plan;
use hunch_core::schedule::Job;
use hunch_core::{Error, Result};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub const LAYERS: usize = 16;
pub const PANEL_ROWS: usize = 1152;
pub const OVERHEAD_ROWS: usize = 128;
pub const POINT_PAGES: usize = 1500;
const LANE_ROWS: [usize; LANES] = [3072, 9216, 65_536];

pub struct Device {
    pub clock: Rc<Cell<Duration>>,
    pub moved_pages: usize,
    pool: Vec<u64>,
    /// Each is taken for as long as a pass holds a clone of it.
    lanes: [Arc<()>; LANES],
}

struct Running {
    pass: Pass,
    /// The rows of each step that is left.
    steps: Vec<usize>,
    _lane: Arc<()>,
}

fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// The hash after a pool's rows, which each are the hash up to there. It is wrong unless all of them are right.
fn hash_after(held: &Held, pool: &[u64]) -> u64 {
    let rows = held.packs().flat_map(|pack| &pool[pack.first_page..][..pack.rows]);
    let all_rows = rows.fold(0u64, |sum, &row| sum.wrapping_add(row));
    let point = &pool[held.point_page..][..POINT_PAGES];
    let is_whole = point[0] == all_rows && point[1..].iter().all(|&page| page == point[1]);
    if is_whole { point[1] } else { 0 }
}

/// The pass's logits. What it keeps is written only if it `keeps`.
fn compute(pass: &Pass, pool: &mut [u64], keeps: bool) -> Vec<f32> {
    let mut rows = vec![0; pass.tokens().len()];
    // After each segment: the hash, and the sum of all rows so far.
    let mut ends: Vec<(u64, u64)> = Vec::new();
    for segment in pass.segments() {
        let (mut hash, mut sum) = match (segment.parent, &segment.held) {
            (Some(parent), _) => ends[parent],
            (None, Some(held)) => (hash_after(held, pool), pool[held.point_page]),
            (None, None) => (1, 0),
        };
        let tokens = &pass.tokens()[segment.rows.clone()];
        if segment.mask == Mask::Bidirectional {
            hash = tokens.iter().fold(hash, |hash, &token| mix(hash, token.into()));
        }
        for (offset, &token) in tokens.iter().enumerate() {
            hash = mix(mix(hash, token.into()), segment.position_at(offset).0[0] as u64);
            sum = sum.wrapping_add(hash);
            rows[segment.rows.start + offset] = hash;
            let Some(kept) = segment.kept_at(offset).filter(|_| keeps) else { continue };
            pool[kept.pack.first_page + offset - kept.offset] = hash;
            if offset + 1 == kept.end() {
                pool[kept.point_page..][..POINT_PAGES].fill(hash);
                pool[kept.point_page] = sum;
            }
        }
        ends.push((hash, sum));
    }
    pass.reads().iter().map(|&row| (rows[row] >> 40) as f32).collect()
}

/// The logits of a job that has the device to itself and reuses nothing.
pub fn logits_alone(job: &Job) -> Vec<f32> {
    job.passes.iter().flat_map(|pass| compute(&pass, &mut [], false)).collect()
}

impl Device {
    pub fn new(pool_pages: usize) -> Self {
        Self { clock: Rc::default(), moved_pages: 0, pool: vec![0; pool_pages], lanes: Default::default() }
    }
}

impl DynForward for Device {
    fn capacity(&self) -> Capacity {
        let layout = PackLayout {
            page_bytes: 1,
            state_pages: POINT_PAGES,
            delta_layers: 1,
            attention_layers: 1,
            head_row_bytes: 0,
        };
        let packs = Some((layout, self.pool.len()));
        Capacity { lane_rows: LANE_ROWS, overhead_rows: OVERHEAD_ROWS, packs, ..Capacity::unlimited(PANEL_ROWS) }
    }

    fn is_sound(&self) -> bool {
        true
    }

    fn move_pages(&mut self, Move { from, to, pages }: Move) -> Result<()> {
        self.moved_pages += pages;
        self.pool.copy_within(from..from + pages, to);
        Ok(())
    }

    fn start(&mut self, pass: Pass) -> Result<Paused> {
        let is_free =
            |lane: &usize| LANE_ROWS[*lane] >= pass.tokens().len() && Arc::strong_count(&self.lanes[*lane]) == 1;
        let lane = (0..LANES).find(is_free).ok_or_else(|| Error("no lane is free".into()))?;
        compute(&pass, &mut self.pool, true);
        let plan = Plan::new(pass, PANEL_ROWS);
        let steps = Vec::from_iter(plan.panels.iter().map(|panel| panel.rows.len())).repeat(LAYERS);
        Ok(Box::new(Running { pass: plan.pass, steps, _lane: self.lanes[lane].clone() }))
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<f32>>> {
        let Running { pass, steps, .. } = paused.downcast_mut().unwrap();
        let rows = steps.pop().unwrap();
        self.clock.set(self.clock.get() + Duration::from_micros((rows + OVERHEAD_ROWS) as u64));
        Ok(steps.is_empty().then(|| compute(pass, &mut self.pool, false)))
    }
}
