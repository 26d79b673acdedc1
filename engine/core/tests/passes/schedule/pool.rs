//! What is kept, what is reused, and what makes room.

use super::device::{POINT_PAGES, logits_alone};
use super::{Rig, job, text};
use hunch_core::forward::DynForward;
use hunch_core::pass::Mask::{Bidirectional, Causal};
use hunch_core::schedule::{Job, PackUse, state_pages};
use proptest::prelude::*;

use std::time::Duration;

/// A trace of so many rows of steps, and then its closing brackets.
fn trace(seed: u32, rows: usize) -> Job {
    job(&[], &[text(seed, rows), text(999, 8)].concat(), Causal)
}

#[test]
fn a_growing_trace_computes_little_more_than_each_step_and_holds_its_keys_once() {
    let mut rig = Rig::new(200_000);
    rig.run(trace(1, 1200));
    for rows in (1400..=32_000).step_by(200) {
        let cost = rig.run(trace(1, rows));
        assert!(cost.rows < 200 + 320 + 32 + 28 && cost.rows + cost.reused_rows == rows + 28, "{rows}: {cost:?}");
        let most_points = rows / 5120 + 5;
        assert!(rig.scheduler.pool_stats().state_bytes <= rows + most_points * POINT_PAGES, "{rows}");
    }
}

#[test]
fn an_edit_goes_on_from_the_point_before_it_and_the_next_one_there_from_just_before() {
    let mut rig = Rig::new(200_000);
    let edited = |row: usize, token| {
        let mut state = text(1, 20_000);
        state[row] = token;
        job(&[], &state, Causal)
    };
    let edits = [(19_999, 1), (19_999, 2), (19_000, 3), (14_000, 4), (14_000, 5), (5119, 6), (0, 7)];
    let reused = edits.map(|(row, token)| rig.run(edited(row, token)).reused_rows);
    assert_eq!(reused, [0, 19_840, 17_920, 10_240, 13_760, 0, 0]);
}

#[test]
fn a_bidirectional_state_is_reused_only_whole_after_the_same_knowledge_and_by_the_same_client() {
    let mut rig = Rig::new(200_000);
    let mut reused = |knowledge: &[u32], rows, mask, client| {
        rig.run(Job { client, ..job(knowledge, &text(1, rows), mask) }).reused_rows
    };
    let knowledge = text(2, 50);
    for (knowledge, rows, mask, client, again) in [
        (&[][..], 2000, Bidirectional, 1, 2000),
        (&[], 2001, Bidirectional, 1, 2001),
        (&[], 2000, Causal, 1, 1920),
        (&knowledge, 2000, Bidirectional, 1, 2050),
        (&knowledge, 2000, Bidirectional, 2, 2050),
        (&[], 2000, Causal, 2, 1920),
    ] {
        assert_eq!([0; 2].map(|_| reused(knowledge, rows, mask, client)), [0, again]);
    }
}

#[test]
fn one_off_states_push_out_neither_knowledge_nor_a_trace_in_use_and_move_little() {
    let mut rig = Rig::new(100_000);
    let asked = || job(&text(2, 9000), &[1], Causal);
    rig.run(asked());
    rig.run(trace(1, 20_000));
    rig.run(trace(1, 20_200));
    let (layout, _) = rig.device.capacity().packs.unwrap();
    let mut kept_pages = 0;
    for round in 1..8 {
        for other in 0..10 {
            let cost = rig.run(trace(100 + 10 * round + other, 3000 + 2300 * other as usize));
            assert!(cost.kept_rows > 2500 && cost.reused_rows == 0);
            kept_pages += state_pages(&layout, Causal, cost.kept_rows);
        }
        assert_eq!(rig.run(asked()).pack, Some(PackUse::Held));
        assert!(rig.run(trace(1, 20_200 + 200 * round as usize)).rows < 600);
    }
    let stats = rig.scheduler.pool_stats();
    assert!(stats.evictions == 0 && rig.device.moved_pages < kept_pages, "{stats:?}, {} moved", rig.device.moved_pages);
}

#[test]
fn knowledge_that_is_long_unused_and_traces_that_have_ended_give_way() {
    let mut rig = Rig::new(50_000);
    rig.run(job(&text(2, 30_000), &[1], Causal));
    assert!((1..20_000).contains(&rig.run(trace(1, 32_000)).kept_rows));
    rig.device.clock.set(rig.now() + Duration::from_secs(601));
    for seed in 3..6 {
        rig.run(trace(seed, 32_000));
        assert!(rig.run(trace(seed, 32_200)).rows < 600);
    }
}

#[test]
fn the_least_recently_used_knowledge_makes_room_and_some_too_large_evicts_nothing() {
    use PackUse::*;
    let mut rig = Rig::new(2 * (100 + POINT_PAGES));
    let uses = [100, 99, 100, 98, 100, 3000, 98, 99].map(|rows| rig.run(job(&text(1, rows), &[1], Causal)).pack);
    assert_eq!(uses, [Built, Built, Held, Built, Held, Off, Held, Built].map(Some));
    let stats = rig.scheduler.pool_stats();
    assert_eq!((stats.held, stats.builds, stats.evictions), (2, 4, 2));
}

#[test]
fn requests_that_come_together_compute_what_they_share_once() {
    for (knowledge_rows, state_rows) in [(100, 5), (0, 9000)] {
        let mut rig = Rig::new(50_000);
        for id in 0..4 {
            rig.scheduler.submit(id, job(&text(1, knowledge_rows), &text(2, state_rows), Bidirectional));
        }
        let reused: usize = rig.finish().iter().map(|(_, computed)| computed.cost.reused_rows).sum();
        assert_eq!((reused, rig.scheduler.passes()), (3 * knowledge_rows.max(state_rows), 2));
    }
}

#[test]
fn an_abandoned_pass_takes_no_further_step_and_keeps_nothing() {
    let mut rig = Rig::new(50_000);
    let asked = || job(&text(1, 100), &text(2, 5000), Causal);
    rig.scheduler.submit(0, asked());
    assert!(rig.step().is_empty() && rig.step().is_empty());
    rig.scheduler.abandon(0);
    assert!(rig.scheduler.is_idle());
    assert_eq!((rig.scheduler.pool_stats().held_bytes, rig.run(asked()).reused_rows), (0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..crate::seeded() })]

    #[test]
    fn no_history_gives_a_job_rows_that_are_not_its_own(
        pool_pages in 3000..40_000usize,
        arrivals in prop::collection::vec((
            (prop::sample::select(&[0usize, 0, 0, 40, 900][..]), prop::bool::weighted(0.8), 0..2usize),
            (0..3u32, prop_oneof![1..300usize, 1000..3000usize, 1000..11_000usize], prop::option::of(0..11_000usize)),
            prop_oneof![Just(0usize), 0..40usize, 0..400usize],
            prop::bool::weighted(0.15),
        ), 10..40),
    ) {
        let mut rig = Rig::new(pool_pages);
        let mut wanted = Vec::new();
        let mut got = Vec::new();
        for (id, ((knowledge_rows, is_causal, client), (seed, rows, edit), steps, leaves)) in (0..).zip(arrivals) {
            let mut state = text(seed, if is_causal { rows } else { rows.next_multiple_of(1500) });
            if let Some(token) = edit.and_then(|row| state.get_mut(row)) {
                *token += 1;
            }
            let job = Job { client, ..job(&text(9, knowledge_rows), &state, if is_causal { Causal } else { Bidirectional }) };
            wanted.push((id, logits_alone(&job)));
            rig.scheduler.submit(id, job);
            got.extend((0..steps).flat_map(|_| rig.step()));
            if leaves && got.iter().all(|(ended, _)| *ended != id) {
                rig.scheduler.abandon(id);
                wanted.pop();
            }
        }
        got.extend(rig.finish());
        got.sort_by_key(|(id, _)| *id);
        prop_assert_eq!(Vec::from_iter(got.into_iter().map(|(id, computed)| (id, computed.logits))), wanted);
        prop_assert!(rig.scheduler.pool_stats().held_bytes <= pool_pages);
    }
}
