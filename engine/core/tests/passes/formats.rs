use crate::reference::reference_data;
use crate::requantize::{of_floats, requantized};
use hunch_core::formats::*;
use hunch_core::model::Role;
use hunch_core::tensor::{Bytes, Stack, Tensor};
use proptest::prelude::*;
use serde_json::Value;
use std::sync::Arc;

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

pub fn tensor(name: &str, format: Format, values: Vec<u8>, block_scales: Vec<u8>, scale: f32) -> Tensor {
    let values = values.into();
    let block_scales = block_scales.into();
    Tensor { name: name.into(), rows: 4, columns: 32, format, values, block_scales, scale }
}

fn decoded(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![f32::NAN; tensor.rows * tensor.columns];
    values.chunks_mut(tensor.columns).enumerate().for_each(|(row, out)| tensor.decode_row(row, out));
    values
}

/// The E4M3 scale of one block under ModelOpt's "max" rule.
fn nvfp4_block_scale(block: &[f32], outer_scale: f32) -> u8 {
    let ratio = largest(block) / (E2M1_MAX * outer_scale);
    to_e4m3(if ratio == 0.0 { 1.0 } else { ratio.clamp(1.0 / 512.0, E4M3_MAX) })
}

#[test]
fn modelopts_bytes_are_reproduced_and_decoded() {
    let Some(path) = reference_data("d3/quant-vectors.json") else { return };
    let vectors: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let floats = |rows: &Value| serde_json::from_value::<Vec<Vec<f32>>>(rows.clone()).unwrap().concat();
    let bytes = |rows: &Value| -> Vec<u8> {
        let hex = serde_json::from_value::<Vec<String>>(rows.clone()).unwrap().concat();
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let input = floats(&vectors["input"]);
    let nvfp4 = &vectors["nvfp4"];
    let fp8 = &vectors["fp8"];

    let encoded = &requantized(&[of_floats(&input)], Role::Projection, Format::Nvfp4).unwrap()[0];
    assert_eq!(nvfp4["weight_scale_2"], f64::from(encoded.scale));
    assert_eq!(encoded.block_scales[..], bytes(&nvfp4["weight_scale_hex"]));
    assert_eq!(encoded.values[..], bytes(&nvfp4["weight_hex"]));
    assert_eq!(decoded(encoded), floats(&nvfp4["dequantized"]));

    let encoded = &requantized(&[of_floats(&input)], Role::Projection, Format::Fp8).unwrap()[0];
    let scale = encoded.scale;
    assert_eq!(fp8["weight_scale"], f64::from(scale));
    assert_eq!(encoded.values[..], bytes(&fp8["weight_hex"]));
    for (found, original) in decoded(encoded).iter().zip(&input) {
        // Half a step of E4M3, after half a step of BF16; or half a subnormal step.
        let bound = (original.abs() * (1.0 / 16.0 + 1.0 / 256.0)).max(scale / 1024.0);
        assert!((found - original).abs() <= bound, "{original} came back as {found}");
    }
}

#[test]
fn every_e4m3_code_has_the_value_of_its_fields() {
    for code in 0..0x7F_u8 {
        let exponent = i32::from(code >> 3);
        let mantissa = f32::from(code & 7);
        let value = if exponent == 0 { mantissa / 512.0 } else { 2f32.powi(exponent - 7) * (1.0 + mantissa / 8.0) };
        assert_eq!((from_e4m3(code), from_e4m3(code | 0x80)), (value, -value));
        assert_eq!((to_e4m3(value), to_e4m3(-value)), (code, code | 0x80));
    }
    assert!(from_e4m3(0x7F).is_nan() && from_e4m3(0xFF).is_nan() && from_e4m3(to_e4m3(f32::NAN)).is_nan());
}

#[test]
fn both_small_formats_round_to_nearest_even_and_saturate() {
    let check = |decode: fn(u8) -> f32, encode: fn(f32) -> u8, last: u8, sign: u8| {
        for low in 0..last {
            let tie = (decode(low) + decode(low + 1)) / 2.0;
            assert_eq!([tie.next_down(), tie, tie.next_up()].map(encode), [low, low + low % 2, low + 1], "{tie}");
            assert_eq!(encode(-tie), (low + low % 2) | sign);
        }
        assert_eq!([1e9, f32::INFINITY, f32::NEG_INFINITY].map(encode), [last, last, last | sign]);
    };
    check(from_e4m3, to_e4m3, 0x7E, 0x80);
    check(from_e2m1, to_e2m1, 7, 8);
    assert_eq!([0, 1, 2, 3, 4, 5, 6, 7].map(from_e2m1), [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]);
    assert_eq!([-1e-9, -0.0].map(to_e2m1), [8, 0]);
}

#[test]
fn widening_never_saturates_and_loses_at_most_half_a_step() {
    for row_largest in 0..=0x7E_u8 {
        let divisor = widening_divisor(&[0, row_largest, row_largest / 2]);
        assert_eq!(divisor.to_bits() << 9, 0, "{divisor} is no power of two");
        assert!(row_largest < 8 || (32.0..64.0).contains(&(from_e4m3(row_largest) / divisor)));
        for (scale, code) in (0..=row_largest).flat_map(|scale| (0..16).map(move |code| (scale, code))) {
            let exact = from_e2m1(code) * from_e4m3(scale) / divisor;
            let widened = from_e4m3(widen_nvfp4(code, scale, divisor));
            assert!(exact.abs() < 384.0 && (widened - exact).abs() <= (exact.abs() / 16.0).max(1.0 / 1024.0));
        }
    }
}

#[test]
fn a_zero_row_stays_zero_and_a_fault_stays_visible() {
    for precision in Precision::ALL {
        let mut row = [0.0; 32];
        precision.round_row(Format::Nvfp4, &mut row);
        assert_eq!(row, [0.0; 32]);
        for fault in [f32::NAN, f32::INFINITY] {
            let mut row = [1.0; 32];
            row[3] = fault;
            precision.round_row(Format::Nvfp4, &mut row);
            assert!(!row[3].is_finite(), "{precision:?} made {fault} into {}", row[3]);
        }
    }
}

#[test]
fn activations_lose_no_more_than_under_modelopts_rule_and_a_second_term_a_tenth_of_that() {
    let mut state = 1u32;
    let mut uniform = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / 16_777_216.0 - 0.5
    };
    // Sums of twelve are close to normal.
    let row: Vec<f32> = (0..16384).map(|_| (0..12).map(|_| uniform()).sum()).collect();
    let loss = |rounded: &[f32]| rounded.iter().zip(&row).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    let ours = |precision: Precision| {
        let mut rounded = row.clone();
        precision.round_row(Format::Nvfp4, &mut rounded);
        loss(&rounded)
    };
    let outer = largest(&row) / (E4M3_MAX * E2M1_MAX);
    let modelopt = row.chunks(NVFP4_BLOCK).flat_map(|block| {
        let scale = from_e4m3(nvfp4_block_scale(block, outer)) * outer;
        block.iter().map(move |value| from_e2m1(to_e2m1(value / scale)) * scale)
    });
    let theirs = loss(&modelopt.collect::<Vec<_>>());
    assert!(ours(Precision::W4a4) < 1.02 * theirs && ours(Precision::W4a8TwoTerms) < 0.11 * theirs);
}

#[test]
fn views_and_stacks_refuse_what_does_not_fit() {
    let owner = Arc::new(vec![1, 2, 3]);
    assert_eq!(*Bytes::new(owner.clone(), 1..3).unwrap(), [2, 3]);
    assert!(Bytes::new(owner, 1..4).is_none());
    let part = |name, format| tensor(name, format, vec![], vec![], 1.0);
    let stack = Stack::new(vec![part("q", Format::Fp8), part("k", Format::Fp8)]).unwrap();
    assert_eq!((stack.inputs(), stack.outputs(), stack.format()), (32, 8, Format::Fp8));
    let error = Stack::new(vec![part("q_proj", Format::Fp8), part("k_proj", Format::Bf16)]).err().unwrap().0;
    assert!(error.contains("q_proj") && error.contains("k_proj"), "{error}");
    assert!(Stack::new(vec![]).is_err());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn rounding_a_row_keeps_its_small_values_beside_an_outlier(
        mut row in prop::collection::vec(-1f32..1.0, 64),
        size in -20..20,
    ) {
        row[5] = 1000.0;
        row.iter_mut().for_each(|value| *value *= 2f32.powi(size) * 1.1);
        let rounded = |precision: Precision, weights| {
            let mut rounded = row.clone();
            precision.round_row(weights, &mut rounded);
            rounded
        };
        prop_assert_eq!(&rounded(Precision::Exact, Format::Nvfp4), &row);
        prop_assert_eq!(&rounded(Precision::W4a4, Format::Bf16), &row);
        let eight_bits = rounded(Precision::W4a8, Format::Nvfp4);
        prop_assert_eq!(&rounded(Precision::W4a4, Format::Fp8), &eight_bits);
        for (found, value) in eight_bits.iter().zip(&row) {
            prop_assert!((found - value).abs() <= (value.abs() / 16.0).max(row[5] / E4M3_MAX / 1024.0));
        }
        // E2M1's widest gap is from 4 to 6, and a block's scale is itself rounded, by up to a sixteenth.
        for (found, block) in rounded(Precision::W4a4, Format::Nvfp4).chunks(16).zip(row.chunks(16)) {
            let bound = largest(block) / 6.0 * (1.0 + 1.0 / 16.0);
            prop_assert!(found.iter().zip(block).all(|(found, value)| (found - value).abs() <= bound));
        }
    }
}
