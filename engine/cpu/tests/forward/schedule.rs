//! The scheduler over a real back end, so that every answer can be compared with that of its pass alone.

use crate::random::{Random, hybrid};
use crate::{bits, load};
use hunch_core::Result;
use hunch_core::backend::Capacity;
use hunch_core::formats::Precision;
use hunch_core::forward::{DynForward, Forward, Paused};
use hunch_core::pack::{Move, PackLayout};
use hunch_core::pass::{Mask, Pass};
use hunch_core::schedule::{Block, Computed, Job, PackUse, Scheduler};
use hunch_cpu::Cpu;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::time::Duration;

const PANEL_ROWS: usize = 320;

/// The rows of its pack, which may be none, of its state and of each question.
fn job(pack: usize, state: usize, questions: &[usize], mask: Mask) -> Job {
    let mut pass = Pass::default();
    let mut random = Random(state as u64);
    let parent = (pack > 0).then(|| pass.push(&Random(pack as u64).tokens(pack), None, mask));
    let state = pass.push(&random.tokens(state), parent, mask);
    for &rows in questions {
        let question = pass.push(&random.tokens(rows), Some(state), mask);
        pass.read_last(question);
    }
    Job { knowledge: parent.map(|parent| Block::of(&pass, parent, pack)), ..pass.into() }
}

fn plain(pack: usize, state: usize) -> Job {
    job(pack, state, &[3], Mask::Bidirectional)
}

struct Rig {
    cpu: Forward<Cpu>,
    scheduler: Scheduler,
}

impl Rig {
    /// The pool has room for two packs of 100 rows.
    fn new(layers: &str) -> Self {
        let mut cpu = load(&hybrid(layers), Precision::W4a8, 1, PANEL_ROWS);
        let layout = PackLayout::new(&cpu.model, 4);
        cpu.backend.set_pack_bytes(2 * (layout.pack_pages(100) + layout.point_pages()) * layout.page_bytes);
        Self { scheduler: Scheduler::new(cpu.capacity()), cpu }
    }

    fn step(&mut self) -> Vec<(u64, Computed)> {
        let ended = self.scheduler.step(&mut self.cpu, &|| Duration::ZERO).unwrap();
        ended.into_iter().map(|(id, outcome)| (id, outcome.unwrap())).collect()
    }

    fn finish(&mut self) -> Vec<(u64, Computed)> {
        std::iter::from_fn(|| (!self.scheduler.is_idle()).then(|| self.step())).flatten().collect()
    }

    fn pack_use(&mut self, pack: usize) -> PackUse {
        self.scheduler.submit(0, plain(pack, 2));
        self.finish()[0].1.cost.pack.unwrap()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_job_gets_the_bits_of_its_own_pass_alone(
        layers in prop::sample::select(&["dada", "dad"][..]),
        mask in prop::sample::select(&[Mask::Causal, Mask::Bidirectional][..]),
        arrivals in prop::collection::vec((
            prop::sample::select(&[0usize, 0, 1, 2, 65, 100, 100, 330][..]),
            prop_oneof![3 => 1..70usize, 1 => 300..400usize],
            prop::collection::vec(1..20usize, 1..3),
            prop_oneof![Just(0usize), 0..9usize],
            prop::bool::weighted(0.2),
        ), 4..12),
    ) {
        let mut rig = Rig::new(layers);
        let mut wanted = Vec::new();
        let mut got = Vec::new();
        for (id, (pack, state, questions, steps, leaves)) in (0..).zip(arrivals) {
            let job = job(pack, state, &questions, mask);
            wanted.push((id, bits(rig.cpu.run(job.passes.first().unwrap()).unwrap())));
            rig.scheduler.submit(id, job);
            got.extend((0..steps).flat_map(|_| rig.step()));
            if leaves && got.iter().all(|(ended, _)| *ended != id) {
                rig.scheduler.abandon(id);
                wanted.pop();
            }
        }
        got.extend(rig.finish());
        got.sort_by_key(|(id, _)| *id);
        prop_assert_eq!(got.into_iter().map(|(id, outcome)| (id, bits(outcome.logits))).collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn a_job_of_several_passes_runs_them_all_on_its_one_pack() {
    let mut rig = Rig::new("da");
    let mut long = plain(100, 5);
    [7, 9].into_iter().for_each(|state| long.passes.push(plain(100, state).passes.first().unwrap()));
    let wanted: Vec<f32> = long.passes.iter().flat_map(|pass| rig.cpu.run(pass).unwrap()).collect();
    rig.scheduler.submit(0, long);
    let (_, outcome) = rig.finish().remove(0);
    assert_eq!((bits(outcome.logits), outcome.cost.rows), (bits(wanted), 100 + 8 + 10 + 12));
}

#[test]
fn a_newer_pack_moves_rather_than_going_before_an_older_one() {
    let mut rig = Rig::new("aa");
    assert_eq!([30, 100, 90].map(|pack| rig.pack_use(pack)), [PackUse::Built; 3]);
    rig.scheduler.submit(0, plain(100, 2));
    let (_, moved) = rig.finish().remove(0);
    assert_eq!((moved.cost.pack, rig.scheduler.pool_stats().evictions), (Some(PackUse::Held), 1));
    assert_eq!(bits(moved.logits), bits(rig.cpu.run(plain(100, 2).passes.first().unwrap()).unwrap()));
}

/// Spoils the first logit of every pass, or fails.
struct Faulty {
    cpu: Forward<Cpu>,
    error: Option<bool>,
}

impl DynForward for Faulty {
    fn capacity(&self) -> Capacity {
        self.cpu.capacity()
    }

    fn is_sound(&self) -> bool {
        self.error != Some(false)
    }

    fn move_pages(&mut self, pages: Move) -> Result<()> {
        self.cpu.move_pages(pages)
    }

    fn start(&mut self, pass: Pass) -> Result<Paused> {
        self.cpu.start(pass)
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<f32>>> {
        if self.error.is_some() {
            return Err(hunch_core::Error("a fault".into()));
        }
        Ok(self.cpu.resume(paused)?.map(|logits| [&[f32::NAN], &logits[1..]].concat()))
    }
}

#[test]
fn a_bad_logit_fails_its_own_job_an_error_its_pass_and_a_dead_device_everything() {
    let answered = |error| {
        let Rig { cpu, mut scheduler } = Rig::new("da");
        let mut device = Faulty { cpu, error };
        (0..2).for_each(|id| scheduler.submit(id, plain(0, 5)));
        let mut steps = std::iter::repeat_with(|| scheduler.step(&mut device, &|| Duration::ZERO));
        let ended = steps.find(|ended| !ended.as_ref().is_ok_and(Vec::is_empty)).unwrap();
        ended.ok().map(|ended| ended.iter().map(|(_, outcome)| outcome.is_ok()).collect::<Vec<_>>())
    };
    assert_eq!(
        [None, Some(true), Some(false)].map(answered),
        [Some(vec![false, true]), Some(vec![false, false]), None]
    );
}
