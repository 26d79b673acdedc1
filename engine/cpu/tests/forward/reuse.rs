//! Random histories of requests, each of which must get the bits of its own pass alone, whatever the pool held.

use crate::images::image_of;
use crate::random::{self, LLAMA, Random};
use crate::{bits, joint, load};
use hunch_core::formats::{Format, Precision};
use hunch_core::forward::{DynForward, Forward};
use hunch_core::image::{Image, ImageKey, PlacedImage};
use hunch_core::model::Model;
use hunch_core::pack::PackLayout;
use hunch_core::pass::{Field, Mask, Pass};
use hunch_core::schedule::{Block, Computed, Job, Scheduler};
use hunch_cpu::Cpu;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use std::sync::Arc;
use std::time::Duration;

const LONGEST_STATE: usize = 1100;
/// The rows of an image, which the first kept point cuts.
const IMAGE_ROWS: std::ops::Range<usize> = 300..348;

#[derive(Clone, Debug)]
struct Request {
    knowledge_rows: usize,
    state_rows: usize,
    /// The row at which its state differs from the others'.
    edit: Option<usize>,
    /// Which picture its image is of.
    picture: u8,
    question_rows: usize,
    reuses: bool,
    /// The steps that run before the next one comes.
    steps: usize,
}

fn requests() -> impl Strategy<Value = Request> {
    let sizes = (prop::sample::select(&[0, 0, 0, 37][..]), prop::sample::select(&[360, 700, 700, LONGEST_STATE][..]));
    let changes = (prop::option::weighted(0.3, 0..LONGEST_STATE), prop::sample::select(&[1, 1, 1, 2][..]));
    let rest = (8..20usize, prop::bool::weighted(0.9), prop::sample::select(&[0, 3, 99, 99][..]));
    (sizes, changes, rest).prop_map(
        |((knowledge_rows, state_rows), (edit, picture), (question_rows, reuses, steps))| Request {
            knowledge_rows,
            state_rows,
            edit,
            picture,
            question_rows,
            reuses,
            steps,
        },
    )
}

impl Request {
    /// Its job as the families write it: under a joint head one segment, and otherwise one for each part.
    fn job(&self, model: &Model, mask: Mask) -> Job {
        let mut state = Random(1).tokens(self.state_rows);
        if let Some(token) = self.edit.and_then(|row| state.get_mut(row)) {
            *token = (*token + 1) % random::VOCABULARY;
        }
        state[IMAGE_ROWS].fill(0);
        let placed = image_of(model, &Random(self.picture.into()).tokens(IMAGE_ROWS.len()), 6, IMAGE_ROWS.start);
        let image = Arc::new(Image { key: ImageKey([self.picture; 32]), ..(*placed.image).clone() });
        let images = vec![PlacedImage { image, ..placed }];
        let question = Random(self.question_rows as u64).tokens(self.question_rows);

        let mut pass = Pass::default();
        let mut knowledge = None;
        let segment;
        if model.head.joint().is_some() {
            segment = pass.push_with_images(&[state, question].concat(), images, None, mask);
            let span = |first, end| self.state_rows + first..self.state_rows + end;
            pass.read_jointly(
                segment,
                vec![Field { kind: 1, question: span(0, 3), options: vec![span(3, 5), span(5, 8)] }],
            );
        } else {
            let parent =
                (self.knowledge_rows > 0).then(|| pass.push(&Random(2).tokens(self.knowledge_rows), None, mask));
            knowledge = parent.map(|parent| Block::of(&pass, parent, self.knowledge_rows));
            segment = pass.push_with_images(&state, images, parent, mask);
            for rows in [1, self.question_rows] {
                let question = pass.push(&question[..rows], Some(segment), mask);
                pass.read_last(question);
            }
        }
        let state = self.reuses.then(|| Block::of(&pass, segment, self.state_rows));
        Job { knowledge, state, ..pass.into() }
    }
}

/// How often each way of getting an answer came up.
#[derive(Debug, Default)]
struct Seen {
    cold: usize,
    warm: usize,
    partly_warm: usize,
    merged: usize,
    evicted_rows: u64,
}

fn replay(cpu: &mut Forward<Cpu>, model: &Model, mask: Mask, history: &[Request], seen: &mut Seen) {
    let mut scheduler = Scheduler::new(cpu.capacity());
    let mut wanted = Vec::new();
    let mut got = Vec::new();
    for (id, request) in (0..).zip(history) {
        let job = request.job(model, mask);
        wanted.push(bits(cpu.run(job.passes.first().unwrap()).unwrap()));
        scheduler.submit(id, job);
        for _ in 0..request.steps {
            got.extend(scheduler.step(cpu, &|| Duration::ZERO).unwrap());
        }
    }
    while !scheduler.is_idle() {
        got.extend(scheduler.step(cpu, &|| Duration::ZERO).unwrap());
    }

    assert_eq!(got.len(), history.len());
    seen.evicted_rows += scheduler.pool_stats().evicted_state_rows;
    for (id, outcome) in got {
        let Computed { logits, cost } = outcome.unwrap();
        assert_eq!(bits(logits), wanted[id as usize], "request {id} of {history:#?}");
        let is_warm = cost.reused_rows > history[id as usize].knowledge_rows;
        seen.cold += usize::from(!is_warm);
        seen.warm += usize::from(is_warm && cost.rows < 320);
        seen.partly_warm += usize::from(is_warm && cost.rows >= 320);
        seen.merged += usize::from(cost.merged > 1);
    }
}

#[test]
fn a_request_has_the_same_bits_cold_warm_partly_warm_evicted_merged_and_without_reuse() {
    let llama = random::model(LLAMA, "aa", [Format::Bf16; 2]);
    let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() });
    let mut merged = 0;
    for (model, mask, panel_rows, precision) in [
        (random::hybrid("dda"), Mask::Causal, 1536, Precision::W4a8),
        (random::hybrid("ad"), Mask::Causal, 192, Precision::Bf16),
        (random::hybrid("daa"), Mask::Bidirectional, 1536, Precision::W4a8),
        (joint::hybrid("ada"), Mask::Causal, 1536, Precision::W4a8),
        (llama, Mask::Causal, 512, Precision::Exact),
    ] {
        let mut cpu = load(&model, precision, 1, panel_rows);
        let layout = PackLayout::new(&model, 4);
        cpu.backend
            .set_pack_bytes((layout.pack_pages(2 * LONGEST_STATE) + 4 * layout.point_pages()) * layout.page_bytes);
        let mut seen = Seen::default();
        let history = prop::collection::vec(requests(), 14).new_tree(&mut runner).unwrap().current();
        replay(&mut cpu, &model, mask, &history, &mut seen);
        let is_partial_seen = seen.partly_warm > 0 || mask == Mask::Bidirectional;
        assert!(seen.cold > 0 && seen.warm > 0 && is_partial_seen && seen.evicted_rows > 0, "{seen:?}");
        merged += seen.merged;
    }
    assert!(merged > 0);
}
