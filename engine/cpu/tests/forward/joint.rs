//! The joint head, on the test vector that its makers' module gives in FP64.

use crate::random::{self, QWEN, Random};
use crate::{bits, load};
use hunch_checkpoint::{Dtype, Stored, Tensors, joint};
use hunch_core::formats::{Format, Precision};
use hunch_core::forward::DynForward;
use hunch_core::joint::{MAX_FIELDS, Sizes};
use hunch_core::model::{Geometry, Head, Model};
use hunch_core::pass::{Field, Mask, Pass};
use hunch_core::schedule::Scheduler;
use hunch_core::tensor::{Bytes, Tensor};
use std::time::Duration;

const SIZES: Sizes = Sizes { hidden: 12, width: 8, evidence_layers: 2, field_layers: 2, heads: 2, feedforward: 16 };

fn fill(tensor: usize, n: usize) -> f32 {
    (((7 * n * n + 31 * n + 57 * tensor + 11) % 101) as f32 - 50.0) / 100.0
}

fn bytes(count: usize, value: impl Fn(usize) -> f32) -> Bytes {
    (0..count).flat_map(|n| value(n).to_le_bytes()).collect::<Vec<_>>().into()
}

fn table(value: impl Fn(usize) -> f32) -> Tensor {
    let values = bytes(20 * 12, value);
    let block_scales = Vec::new().into();
    Tensor { name: "table".into(), rows: 20, columns: 12, format: Format::F32, values, block_scales, scale: 1.0 }
}

fn head(lm_head: Tensor) -> Head {
    let sizes = Sizes { hidden: lm_head.columns, ..SIZES };
    let mut listed = joint::tensors(sizes);
    listed.sort();
    let stored = listed.into_iter().enumerate().map(|(index, (name, shape))| {
        let offset = if shape.len() == 1 && name.ends_with("weight") { 1.0 } else { 0.0 };
        let bytes = bytes(shape.iter().product(), |n| offset + fill(index, n));
        (name, Stored { file: "memory".into(), dtype: Dtype::F32, shape, bytes })
    });
    Head::Joint(Box::new(joint::read(&joint::config(sizes), &Tensors::new("memory", stored), "", lm_head).unwrap()))
}

fn fields() -> Vec<Field> {
    vec![
        Field { kind: 1, question: 2..4, options: vec![5..7, 7..10, 10..11] },
        Field { kind: 0, question: 12..14, options: vec![14..16, 16..19] },
    ]
}

fn pass(tokens: &[u32], fields: Vec<Field>) -> Pass {
    let mut pass = Pass::default();
    let segment = pass.push(tokens, None, Mask::Causal);
    pass.read_jointly(segment, fields);
    pass
}

pub fn hybrid(layers: &str) -> Model {
    let model = random::hybrid(layers);
    Model { head: head(model.embedding.clone()), ..model }
}

/// With no layers, and a final norm whose epsilon drowns the row, the head reads the embedding as it is.
#[test]
fn the_test_vector_is_reproduced() {
    let model = Model {
        geometry: Geometry { hidden: 12, norm_epsilon: 2f32.powi(40), ..QWEN },
        embedding: table(|n| fill(200, n)),
        layers: Vec::new(),
        final_norm: vec![2f32.powi(20); 12],
        head: head(table(|n| fill(201, (3 * (n / 12) + 1) % 10 * 12 + n % 12))),
    };
    let logits = load(&model, Precision::Exact, 1, 64).run(pass(&Vec::from_iter(0..20), fields())).unwrap();
    let wanted = [0.767604, 0.653795, 0.529563, 1.323903, 0.936904];
    assert!(
        logits.len() == 5 && logits.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 3e-6),
        "{logits:?}"
    );
}

#[test]
fn merging_panels_and_threads_change_no_bit_and_a_merged_pass_keeps_to_the_most_fields() {
    let model = hybrid("da");
    let request =
        |(rows, count)| pass(&Random(rows as u64).tokens(rows), fields().into_iter().cycle().take(count).collect());
    let passes = [(110, 3), (20, MAX_FIELDS - 3), (70, 1), (600, 2)].map(request);
    let mut alone = load(&model, Precision::Exact, 1, 64);
    let wanted = passes.clone().map(|pass| bits(alone.run(pass).unwrap()));

    let mut cpu = load(&model, Precision::Exact, 3, 512);
    let mut scheduler = Scheduler::new(cpu.capacity());
    let mut ended = Vec::new();
    (0..).zip(passes).for_each(|(id, pass)| scheduler.submit(id, pass.into()));
    while !scheduler.is_idle() {
        ended.extend(scheduler.step(&mut cpu, &|| Duration::ZERO).unwrap());
    }
    ended.sort_by_key(|(id, _)| *id);
    let outcomes = ended.into_iter().map(|(_, outcome)| outcome.unwrap());
    let (merged, got): (Vec<_>, Vec<_>) = outcomes.map(|outcome| (outcome.cost.merged, bits(outcome.logits))).unzip();
    assert_eq!((merged, got), (vec![2, 2, 1, 1], wanted.to_vec()));
}

#[test]
fn a_pass_that_does_not_suit_the_head_is_refused() {
    let refusal = |model: &Model, pass| load(model, Precision::Exact, 1, 64).run(pass).unwrap_err().0;
    let model = hybrid("d");
    let tokens = [0; 20];
    let field = fields().remove(0);
    for odd in [
        Field { question: 3..3, ..field.clone() },
        Field { options: vec![5..7, 19..21], ..field.clone() },
        Field { options: Vec::new(), ..field.clone() },
        Field { kind: 3, ..field.clone() },
    ] {
        assert!(refusal(&model, pass(&tokens, vec![odd])).contains("cannot read"));
    }
    assert!(refusal(&model, pass(&tokens, vec![field; MAX_FIELDS + 1])).contains("401 questions"));
    let mut single_row = Pass::default();
    let segment = single_row.push(&tokens, None, Mask::Causal);
    single_row.read_last(segment);
    assert!(refusal(&model, single_row).contains("not single rows"));
    assert!(refusal(&random::hybrid("d"), pass(&tokens, fields())).contains("no joint head"));
}
