//! The scheduler over a real back end, so that every answer can be compared with that of its pass alone.

use crate::random::{Random, hybrid};
use crate::{bits, load};
use hunch_core::Result;
use hunch_core::backend::Room;
use hunch_core::formats::Precision;
use hunch_core::forward::{Forward, Paused, Runner, Stepper};
use hunch_core::pack::{Move, PackLayout};
use hunch_core::pass::{Mask, Pass};
use hunch_core::schedule::{Job, Outcome, PackUse, Scheduler};
use hunch_cpu::Cpu;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::time::Duration;

const PANEL_ROWS: usize = 320;

/// The rows of its pack, which may be none, of its state and of each question.
fn job(pack: usize, state: usize, questions: &[usize], mask: Mask) -> Job {
    let (mut pass, mut random) = (Pass::default(), Random(state as u64));
    let pack = (pack > 0).then(|| (Random(pack as u64).tokens(pack), mask));
    let parent = pack.as_ref().map(|(tokens, mask)| pass.push(tokens, None, *mask));
    let state = pass.push(&random.tokens(state), parent, mask);
    for &rows in questions {
        let question = pass.push(&random.tokens(rows), Some(state), mask);
        pass.read_last(question);
    }
    Job { passes: vec![pass], pack }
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
        cpu.backend.set_pack_bytes(2 * layout.pages(100) * layout.page_bytes);
        Self { scheduler: Scheduler::new(cpu.room()), cpu }
    }

    fn step(&mut self) -> Vec<(u64, Outcome)> {
        let ended = self.scheduler.step(&mut self.cpu, &|| Duration::ZERO).unwrap();
        ended.into_iter().map(|(id, outcome)| (id, outcome.unwrap())).collect()
    }

    fn finish(&mut self) -> Vec<(u64, Outcome)> {
        std::iter::from_fn(|| (!self.scheduler.is_idle()).then(|| self.step())).flatten().collect()
    }

    fn pack_use(&mut self, pack: usize) -> PackUse {
        self.scheduler.submit(0, plain(pack, 2));
        self.finish()[0].1.pack.unwrap()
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
        let (mut rig, mut wanted, mut got) = (Rig::new(layers), Vec::new(), Vec::new());
        for (id, (pack, state, questions, steps, leaves)) in (0..).zip(arrivals) {
            let job = job(pack, state, &questions, mask);
            wanted.push((id, bits(rig.cpu.run(job.passes[0].clone()).unwrap())));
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
fn waiting_jobs_share_a_pass_in_order_until_a_panel_is_full() {
    let mut rig = Rig::new("da");
    [10, 10, 200, 10].into_iter().zip(0..).for_each(|(state, id)| rig.scheduler.submit(id, plain(0, state)));
    let merged: Vec<_> = rig.finish().into_iter().map(|(id, outcome)| (id, outcome.merged)).collect();
    assert_eq!((merged, rig.scheduler.passes()), (vec![(0, 2), (1, 2), (2, 1), (3, 1)], 3));
}

#[test]
fn a_short_job_overtakes_a_long_one_which_ends_however_many_come() {
    let mut rig = Rig::new("dada");
    rig.scheduler.submit(0, plain(0, 1000));
    assert!(rig.step().is_empty());
    let mut shorts = 0;
    while shorts < 100 {
        shorts += 1;
        rig.scheduler.submit(shorts, plain(0, 20));
        // One owed step of the long pass, and seven of its own with the one that reads its logits.
        let ended: Vec<_> = (0..9).map(|_| rig.step()).find(|ended| !ended.is_empty()).unwrap();
        if ended[0].0 == 0 {
            break;
        }
    }
    assert!((10..40).contains(&shorts), "{shorts}");
}

#[test]
fn an_abandoned_pass_takes_no_further_step_and_leaves_no_half_built_pack() {
    let mut rig = Rig::new("dada");
    rig.scheduler.submit(0, plain(100, 500));
    assert!(rig.step().is_empty() && rig.step().is_empty());
    rig.scheduler.abandon(0);
    assert!(rig.scheduler.is_idle());
    assert_eq!((rig.scheduler.pool_stats().held, rig.pack_use(100)), (0, PackUse::Built));
}

#[test]
fn the_least_recently_used_pack_makes_room_and_one_too_large_evicts_nothing() {
    use PackUse::*;
    let mut rig = Rig::new("ada");
    let uses = [100, 99, 100, 98, 100, 3000, 98, 99].map(|pack| rig.pack_use(pack));
    assert_eq!(uses, [Built, Built, Held, Built, Held, Off, Held, Built]);
    let stats = rig.scheduler.pool_stats();
    assert!(
        (stats.held, stats.builds, stats.evictions) == (2, 4, 2) && stats.held_bytes <= stats.capacity_bytes,
        "{stats:?}"
    );
}

#[test]
fn a_newer_pack_moves_rather_than_going_before_an_older_one() {
    let mut rig = Rig::new("aa");
    assert_eq!([30, 100, 90].map(|pack| rig.pack_use(pack)), [PackUse::Built; 3]);
    rig.scheduler.submit(0, plain(100, 2));
    let (_, moved) = rig.finish().remove(0);
    assert_eq!((moved.pack, rig.scheduler.pool_stats().evictions), (Some(PackUse::Held), 1));
    assert_eq!(bits(moved.logits), bits(rig.cpu.run(plain(100, 2).passes.remove(0)).unwrap()));
}

/// Spoils the first logit of every pass, or fails.
struct Faulty {
    cpu: Forward<Cpu>,
    error: Option<bool>,
}

impl Runner for Faulty {
    fn run(&mut self, pass: Pass) -> Result<Vec<f32>> {
        self.cpu.run(pass)
    }
}

impl Stepper for Faulty {
    fn room(&self) -> Room {
        self.cpu.room()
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
