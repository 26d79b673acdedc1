//! Properties of whole passes. The values themselves are checked against transformers, in `tests/oracle`.

mod images;
mod joint;
mod random;
#[path = "../../../../tests/common/reference.rs"]
mod reference;
mod reuse;
mod schedule;
mod tower;

use hunch_core::backend::{Backend, Buffer};
use hunch_core::formats::{Format, Precision, from_bf16, from_e4m3, to_bf16, widen_nvfp4, widening_divisor};
use hunch_core::forward::Forward;
use hunch_core::model::{Geometry, Model};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Plan;
use hunch_core::tensor::Tensor;
use hunch_cpu::Cpu;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use random::{CODES, LLAMA, MIXTURE, QWEN, Random, hybrid};
use std::sync::Arc;

const PRECISIONS: [Precision; 5] = Precision::ALL;

fn load(model: &Model, precision: Precision, threads: usize, panel_rows: usize) -> Forward<Cpu> {
    let mut forward = hunch_cpu::load(model, precision, Some(threads)).unwrap();
    forward.backend.set_panel_rows(panel_rows);
    forward
}

fn bits(logits: Vec<f32>) -> Vec<u32> {
    assert!(logits.iter().all(|logit| logit.is_finite()), "{logits:?}");
    logits.into_iter().map(f32::to_bits).collect()
}

/// A state and its questions, by their rows.
#[derive(Clone, Debug)]
struct Request {
    state: usize,
    questions: Vec<usize>,
    mask: Mask,
}

impl Request {
    fn append_to(&self, mut pass: Pass) -> Pass {
        let mut random = Random(self.state as u64);
        let state = pass.push(&random.tokens(self.state), None, self.mask);
        for &rows in &self.questions {
            let question = pass.push(&random.tokens(rows), Some(state), self.mask);
            pass.read_last(question);
        }
        pass
    }

    fn pass(&self) -> Pass {
        self.append_to(Pass::default())
    }
}

fn requests() -> impl Strategy<Value = Request> {
    let rows = |most: usize| prop_oneof![1..4usize, 63..66usize, 1..most];
    let masks = prop_oneof![Just(Mask::Causal), Just(Mask::Bidirectional)];
    (rows(300), prop::collection::vec(rows(80), 1..4), masks).prop_map(|(state, questions, mask)| Request {
        state,
        questions,
        mask,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn panels_threads_and_merging_change_no_bit(
        (first, second) in (requests(), requests()),
        layers in prop::sample::select(&["dada", "dad"][..]),
        precision in prop::sample::select(&PRECISIONS[..]),
        (threads, chunks) in (2..5usize, 1..4usize),
        geometry in prop::sample::select(&[QWEN, MIXTURE][..]),
    ) {
        let model = random::model(geometry, layers, [Format::Fp8, Format::Nvfp4]);
        let mut whole = load(&model, precision, 1, 4096);
        let alone = [whole.run(first.pass()).unwrap(), whole.run(second.pass()).unwrap()].concat();
        let merged = load(&model, precision, threads, 64 * chunks).run(second.append_to(first.pass())).unwrap();
        prop_assert_eq!(bits(alone), bits(merged));
    }

    #[test]
    fn a_causal_fork_equals_the_unbroken_prompt(request in requests(), is_hybrid: bool) {
        let model = if is_hybrid { hybrid("dada") } else { random::model(LLAMA, "aa", [Format::Bf16; 2]) };
        let mut forward = load(&model, Precision::Exact, 2, 128);
        let forked = Request { mask: Mask::Causal, ..request }.pass();
        let logits = forward.run(forked.clone()).unwrap();
        for (question, logits) in (1..).zip(logits.chunks(CODES)) {
            let lineage = forked.lineage(question);
            let tokens: Vec<u32> = lineage.iter().flat_map(|s| &forked.tokens()[s.rows.clone()]).copied().collect();
            let mut unbroken = Pass::default();
            let prompt = unbroken.push(&tokens, None, Mask::Causal);
            unbroken.read_last(prompt);
            // Only the grouping of the sums over keys differs, which costs a few last places of logits near 1.
            for (forked, unbroken) in logits.iter().zip(forward.run(unbroken).unwrap()) {
                prop_assert!((forked - unbroken).abs() < 2e-5, "{} against {}", forked, unbroken);
            }
        }
    }
}

#[test]
fn a_question_sees_all_its_ancestors_and_no_sibling() {
    let mut forward = load(&hybrid("dada"), Precision::Exact, 2, 64);
    let mut logits_of_last = |[root, state, sibling]: [u64; 3]| {
        let mut pass = Pass::default();
        let root = pass.push(&Random(root).tokens(20), None, Mask::Bidirectional);
        let state = pass.push(&Random(state).tokens(70), Some(root), Mask::Bidirectional);
        pass.push(&Random(sibling).tokens(9), Some(state), Mask::Bidirectional);
        let question = pass.push(&Random(0).tokens(5), Some(state), Mask::Bidirectional);
        pass.read_last(question);
        bits(forward.run(pass).unwrap())
    };
    let logits = logits_of_last([1, 2, 3]);
    assert_eq!(logits, logits_of_last([1, 2, 4]));
    assert_ne!(logits, logits_of_last([1, 4, 3]));
    assert_ne!(logits, logits_of_last([4, 2, 3]));
}

#[test]
fn a_pass_may_run_between_the_steps_of_another() {
    let mut forward = load(&hybrid("dada"), Precision::W4a8, 2, 64);
    let long = Request { state: 150, questions: vec![70, 3], mask: Mask::Bidirectional };
    let short = Request { state: 5, questions: vec![4], mask: Mask::Causal };
    let [long_alone, short_alone] = [&long, &short].map(|request| bits(forward.run(request.pass()).unwrap()));

    let mut paused = forward.begin(long.pass()).unwrap();
    let logits = loop {
        assert_eq!(bits(forward.run(short.pass()).unwrap()), short_alone);
        if let Some(logits) = forward.step(&mut paused).unwrap() {
            break logits;
        }
    };
    assert_eq!(bits(logits), long_alone);
}

#[test]
fn bf16_always_differs_and_the_other_precisions_only_where_weights_are_quantized() {
    let pass = Request { state: 30, questions: vec![10], mask: Mask::Bidirectional }.pass();
    let logits = |model: Model| PRECISIONS.map(|p| bits(load(&model, p, 1, 64).run(pass.clone()).unwrap()));

    let [exact, bf16, w4a8, two_terms, w4a4] = logits(hybrid("da"));
    assert!(exact != w4a8 && w4a8 != w4a4 && exact != w4a4 && ![&exact, &w4a8, &w4a4].contains(&&two_terms));
    assert!(![&exact, &w4a8, &two_terms, &w4a4].contains(&&bf16));
    let [exact, bf16, w4a8, two_terms, w4a4] = logits(random::model(LLAMA, "aa", [Format::Fp8; 2]));
    assert!(exact != w4a8 && w4a8 == w4a4 && w4a8 == two_terms && exact != bf16);
    let [exact, bf16, w4a8, two_terms, w4a4] = logits(random::model(LLAMA, "aa", [Format::Bf16; 2]));
    assert!(exact == w4a8 && w4a8 == w4a4 && w4a8 == two_terms && exact != bf16);
}

#[test]
fn a_nan_in_any_layer_reaches_the_logits() {
    let pass = Request { state: 20, questions: vec![3], mask: Mask::Causal }.pass();
    for (precision, layer) in PRECISIONS.into_iter().flat_map(|precision| [(precision, 0), (precision, 1)]) {
        let mut model = hybrid("da");
        model.layers[layer].mixer_norm[3] = f32::NAN;
        let logits = load(&model, precision, 1, 64).run(pass.clone()).unwrap();
        assert!(logits.iter().all(|logit| logit.is_nan()), "{precision:?}, layer {layer}: {logits:?}");
    }
}

/// A weight row straight from the definitions in `formats`.
fn weights(tensor: &Tensor, row: usize, precision: Precision) -> Vec<f32> {
    let mut weights = vec![0.0; tensor.columns];
    tensor.decode_row(row, &mut weights);
    if (tensor.format, precision) == (Format::Nvfp4, Precision::W4a8) {
        let codes = tensor.row_values(row);
        let scales = tensor.row_block_scales(row);
        let divisor = widening_divisor(scales);
        for (k, weight) in weights.iter_mut().enumerate() {
            let code = widen_nvfp4(codes[k / 2] >> (k % 2 * 4), scales[k / 16], divisor);
            *weight = from_e4m3(code) * divisor * tensor.scale;
        }
    }
    as_multiplied(weights, precision)
}

fn as_multiplied(values: Vec<f32>, precision: Precision) -> Vec<f32> {
    if precision == Precision::Bf16 { values.into_iter().map(to_bf16).map(from_bf16).collect() } else { values }
}

#[test]
fn a_projection_multiplies_the_weights_of_its_precision_with_the_quantized_rows() {
    check_projections(&hybrid("a"));
    // More inputs than the BF16 product packs at once, and not a whole number of its chunks.
    let wide = Geometry { hidden: 1104, intermediate: 112, ..QWEN };
    check_projections(&random::model(wide, "a", [Format::Bf16, Format::Nvfp4]));
    check_projections(&random::model(wide, "a", [Format::Fp8, Format::F32]));
}

fn check_projections(model: &Model) {
    let layer = &model.layers[0];
    let hidden = model.geometry.hidden;
    let plan = Arc::new(Plan::new(Request { state: 34, questions: vec![1], mask: Mask::Causal }.pass(), 512));
    let panel = &plan.panels[0];
    for (precision, matrix) in PRECISIONS.into_iter().flat_map(|p| [(p, layer.mixer.input()), (p, &layer.gate_up)]) {
        let mut cpu = load(model, precision, 2, 512).backend;
        let mut work = cpu.begin(&plan).unwrap();
        cpu.embed(&mut work, panel, &model.embedding).unwrap();
        cpu.norm(&mut work, panel, &layer.mlp_norm, matrix, true).unwrap();

        let mut rows = cpu.inspect(&work, panel, Buffer::Normed, hidden).unwrap().unwrap();
        rows.chunks_mut(hidden).for_each(|row| precision.round_row(matrix.format(), row));
        let quantized = cpu.inspect(&work, panel, Buffer::Quantized, hidden).unwrap();
        assert_eq!(quantized.as_ref(), (precision.quantizes() && matrix.format().is_quantized()).then_some(&rows));

        // Values that no rounding would leave as they are.
        rows.iter_mut().for_each(|value| *value += 0.013);
        let input = if quantized.is_some() { Buffer::Quantized } else { Buffer::Normed };
        cpu.overwrite(&mut work, panel, input, hidden, &rows);
        let outputs = matrix.parts()[0].rows..matrix.outputs();
        cpu.project(&mut work, panel, matrix, outputs.clone()).unwrap();
        let projected = cpu.inspect(&work, panel, Buffer::Projected, outputs.end).unwrap().unwrap();

        let rows = as_multiplied(rows, precision);
        let wanted =
            matrix.parts()[1..].iter().flat_map(|part| (0..part.rows).map(|row| weights(part, row, precision)));
        for (output, weights) in outputs.clone().zip(wanted) {
            for (row, projected) in rows.chunks(hidden).zip(projected.chunks(outputs.end)) {
                let terms = || row.iter().zip(&weights).map(|(&x, &w)| f64::from(x) * f64::from(w));
                // The textbook bound of an FP32 sum of `hidden` terms.
                let bound = hidden as f64 * f64::from(f32::EPSILON) * terms().map(f64::abs).sum::<f64>();
                assert!((f64::from(projected[output]) - terms().sum::<f64>()).abs() <= bound, "{precision:?}");
            }
        }
        assert!(cpu.inspect(&work, panel, Buffer::Normed, hidden + 1).is_err());
    }
}
