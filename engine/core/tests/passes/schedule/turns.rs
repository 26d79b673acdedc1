//! Who waits for whom.

use super::device::{OVERHEAD_ROWS, PANEL_ROWS};
use super::{Rig, job, text};
use hunch_core::pass::Mask::Causal;
use hunch_core::schedule::Job;
use std::time::Duration;

const STEP: Duration = Duration::from_micros((PANEL_ROWS + OVERHEAD_ROWS) as u64);
/// The id of the job that is timed. The others' are their clients' numbers.
const TIMED: u64 = 99;

/// A job of so many passes of that state.
fn plain(rows: usize, passes: usize) -> Job {
    let mut plain = Job { state: None, ..job(&[], &text(1, rows), Causal) };
    for _ in 1..passes {
        plain.passes.push(plain.passes.first().unwrap());
    }
    plain
}

/// Clients that each send the same request again as soon as it is answered.
struct Beside {
    rig: Rig,
    requests: Vec<[usize; 2]>,
    answers: Vec<usize>,
}

impl Beside {
    fn new(requests: &[[usize; 2]]) -> Self {
        let mut rig = Rig::new(0);
        for (client, &[rows, passes]) in (0..).zip(requests) {
            rig.scheduler.submit(client, plain(rows, passes));
            rig.step();
        }
        Self { rig, requests: requests.into(), answers: vec![0; requests.len()] }
    }

    fn time(&mut self, job: Job) -> Duration {
        let began = self.rig.now();
        self.rig.scheduler.submit(TIMED, job);
        let mut is_answered = false;
        while !is_answered {
            for (id, _) in self.rig.step() {
                is_answered |= id == TIMED;
                let Some(&[rows, passes]) = self.requests.get(id as usize) else { continue };
                self.answers[id as usize] += 1;
                self.rig.scheduler.submit(id, plain(rows, passes));
            }
        }
        self.rig.now() - began
    }
}

#[test]
fn beside_much_longer_jobs_one_of_any_size_takes_little_more_than_alone() {
    let long = [32_000, 1];
    for (others, most_rows) in [(&[long; 3][..], 8192), (&[[4000, 32]; 2], 8192), (&[long, [8000, 1], [8000, 1]], 2200)]
    {
        let mut beside = Beside::new(others);
        for rows in [30, 500, 513, 1200, 2048, 2200, 3100, 5000, 8192].into_iter().filter(|&rows| rows <= most_rows) {
            let alone = Beside::new(&[]).time(plain(rows, 1));
            let slowest = (0..4).map(|_| beside.time(plain(rows, 1))).max().unwrap();
            assert!(slowest <= 3 * alone + STEP, "{rows} rows beside {others:?}: {slowest:?}, alone {alone:?}");
        }
    }
}

#[test]
fn a_long_job_ends_however_many_shorter_ones_come() {
    for (others, long) in
        [([100, 1], [32_000, 1]), ([2200, 1], [32_000, 1]), ([9500, 1], [32_000, 1]), ([100, 1], [2000, 8])]
    {
        let alone = Beside::new(&[]).time(plain(long[0], long[1]));
        let mut beside = Beside::new(&[others; 4]);
        let took = beside.time(plain(long[0], long[1]));
        assert!(
            took < 7 * alone && beside.answers.iter().all(|&answers| answers > 0),
            "{others:?}: {took:?}, {alone:?}"
        );
    }
}

#[test]
fn jobs_of_about_one_length_share_passes_in_order_and_much_shorter_ones_go_first() {
    let mut rig = Rig::new(0);
    for (id, rows) in (0..).zip([900, 200, 10, 300, 300, 40, 900]) {
        rig.scheduler.submit(id, plain(rows, 1));
    }
    let merged: Vec<_> = rig.finish().into_iter().map(|(id, computed)| (id, computed.cost.merged)).collect();
    assert_eq!(merged, [(1, 3), (2, 3), (3, 3), (5, 2), (4, 2), (0, 1), (6, 1)]);
}

#[test]
fn the_forecast_is_the_work_that_would_go_ahead_at_the_latest_pace() {
    let mut rig = Rig::new(0);
    let alone = rig.run(plain(8000, 1)).took;
    assert_eq!(rig.scheduler.forecast(&plain(60_000, 1)).wait, Duration::ZERO);
    for id in 0..4 {
        rig.scheduler.submit(id, plain(8000, 1));
    }
    while rig.now() < alone * 3 / 2 {
        rig.step();
    }
    let forecast = rig.scheduler.forecast(&plain(8000, 1));
    assert!(forecast.alone.abs_diff(alone) < STEP && forecast.wait.abs_diff(alone * 7 / 2) < 2 * STEP, "{forecast:?}");
    assert_eq!(rig.scheduler.forecast(&plain(1000, 1)).wait, Duration::ZERO);
    assert!(rig.scheduler.began(0).is_some() && rig.scheduler.began(1).is_none());
}
