//! The joint head's tensors and sizes.

use crate::{Dtype, Stored, Tensors, joint};
use hunch_core::formats::Format;
use hunch_core::joint::{Joint, Sizes};
use hunch_core::tensor::Tensor;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const SMALL: Sizes = Sizes { hidden: 12, width: 8, evidence_layers: 2, field_layers: 2, heads: 2, feedforward: 16 };

/// Reads a head from the tensors of [`SMALL`], in which every value is 5.
fn read(config: &Value) -> Result<Joint, String> {
    let stored = joint::tensors(SMALL).into_iter().map(|(name, shape)| {
        let bytes = 5f32.to_le_bytes().repeat(shape.iter().product()).into();
        (format!("pooler.head.{name}"), Stored { file: "head".into(), dtype: Dtype::F32, shape, bytes })
    });
    let values = vec![0; 24].into();
    let block_scales = Vec::new().into();
    let lm_head =
        Tensor { name: "lm_head".into(), rows: 1, columns: 12, format: Format::Bf16, values, block_scales, scale: 1.0 };
    joint::read(config, &Tensors::new("head", stored), "pooler.head.", lm_head).map_err(|error| format!("{error:#}"))
}

fn with(key: &str, value: Value) -> Value {
    let mut config = joint::config(SMALL);
    config[key] = value;
    config
}

#[test]
fn the_tensors_are_as_many_and_as_large_as_the_published_ones() {
    for (hidden, values) in [(4096, 121_762_820), (2048, 109_175_812)] {
        let sizes = Sizes { hidden, width: 1024, evidence_layers: 2, field_layers: 4, heads: 16, feedforward: 4096 };
        let counts: Vec<usize> = joint::tensors(sizes).iter().map(|(_, shape)| shape.iter().product()).collect();
        assert_eq!((counts.len(), counts.iter().sum()), (122, values));
    }
}

#[test]
fn the_scales_stop_at_a_hundred() {
    let scales = read(&with("dropout", json!(0.1))).unwrap().scales;
    assert_eq!([scales.prior, scales.cosine, scales.scorer_bias], [100.0, 100.0, 5.0]);
    assert!((scales.gate - 0.993307).abs() < 1e-6);
}

#[test]
fn sizes_that_do_not_fit_the_tensors_are_refused_by_name() {
    for (key, value, said) in [
        ("layers", json!(1), "pooler.head.layers.1.linear1.bias is not supported"),
        ("routing_layers", json!(3), "no tensor pooler.head.evidence_layers.2.memory_norm.weight"),
        ("feedforward", json!(32), "[16, 8], but the config needs [32, 8]"),
        ("hidden_size", json!(24), "the backbone's is 12"),
        ("heads", json!(3), "no multiple of `heads`"),
        ("heads", json!(0), "`heads` is 0"),
        ("width", Value::Null, "`width` is missing"),
        ("rotary", json!(true), "`rotary` is not supported"),
    ] {
        let error = read(&with(key, value)).err().unwrap();
        assert!(error.contains(said), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    /// Only the number of heads leaves no trace in a shape.
    #[test]
    fn no_other_size_is_accepted(
        key in prop::sample::select(&["hidden_size", "width", "routing_layers", "layers", "feedforward"][..]),
        value in prop_oneof![
            (0..20u64).prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            any::<bool>().prop_map(Value::from),
        ],
    ) {
        let config = with(key, value);
        prop_assert_eq!(read(&config).is_ok(), config == joint::config(SMALL));
    }
}
