use crate::formats::tensor;
use hunch_core::formats::*;
use hunch_core::model::Role;
use hunch_core::requantize::{Encoder, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use proptest::prelude::*;

/// Each part in `format`, encoded in two runs of rows.
pub fn requantized(parts: &[Tensor], role: Role, format: Format) -> hunch_core::Result<Vec<Tensor>> {
    let mut stack = Stack::new(parts.to_vec())?;
    stack.requantize(format);
    let encoders = Encoder::for_stack(&stack, role, |part| largest_magnitude(part, 0..part.rows))?;
    let encoded = |encoder: &Encoder| {
        let (code_bytes, scale_bytes) = encoder.row_bytes();
        let mut codes = vec![0; 4 * code_bytes];
        let mut scales = vec![0; 4 * scale_bytes];
        encoder.encode(0, &mut codes[..code_bytes], &mut scales[..scale_bytes]);
        encoder.encode(1, &mut codes[code_bytes..], &mut scales[scale_bytes..]);
        tensor("w", format, codes, scales, encoder.scale)
    };
    Ok(encoders.iter().map(encoded).collect())
}

pub fn of_floats(values: &[f32]) -> Tensor {
    tensor("w", Format::F32, values.iter().flat_map(|value| value.to_le_bytes()).collect(), vec![], 1.0)
}

fn bytes(tensor: Tensor) -> (Vec<u8>, Vec<u8>, f32) {
    let [encoded] = &requantized(&[tensor], Role::Projection, Format::Nvfp4).unwrap()[..] else { panic!("one part") };
    (encoded.values.to_vec(), encoded.block_scales.to_vec(), encoded.scale)
}

#[test]
fn each_gate_and_its_up_share_a_scale_and_other_parts_keep_their_own() {
    for (format, unit) in [(Format::Nvfp4, 2688.0), (Format::Fp8, 448.0)] {
        let parts = [1.0, -0.5, 0.25, 4.0].map(|size| of_floats(&[size * unit; 128]));
        let scales =
            |parts, role| Vec::from_iter(requantized(parts, role, format).unwrap().iter().map(|part| part.scale));
        assert_eq!(scales(&parts[..2], Role::GateUp), [1.0, 1.0]);
        assert_eq!(scales(&parts, Role::ExpertsGateUp), [1.0, 1.0, 4.0, 4.0]);
        assert_eq!([Role::Projection, Role::ExpertsDown].map(|role| scales(&parts, role)), [[1.0, 0.5, 0.25, 4.0]; 2]);
    }
}

#[test]
fn fp8_leaves_what_is_quantized_already_and_keeps_zeros() {
    for format in [Format::Fp8, Format::Nvfp4] {
        let mut stack = Stack::new(vec![tensor("w", format, vec![], vec![], 1.0)]).unwrap();
        stack.requantize(Format::Fp8);
        assert_eq!((stack.is_requantized(), stack.format()), (false, format));
    }
    let zeros = &requantized(&[of_floats(&[0.0; 128])], Role::Projection, Format::Fp8).unwrap()[0];
    assert_eq!((&zeros.values[..], zeros.scale), (&[0; 128][..], 0.0));
    let error = requantized(&[of_floats(&[f32::NAN; 128])], Role::Projection, Format::Fp8).err().unwrap();
    assert!(error.0.contains("not finite"), "{error}");
}

#[test]
fn zeros_stay_zeros_and_what_nvfp4_cannot_hold_is_refused_by_name() {
    assert_eq!(bytes(tensor("w", Format::Fp8, vec![0; 128], vec![], 1.0)), (vec![0; 64], vec![to_e4m3(1.0); 8], 0.0));
    let with = |fill: &[u8], last: &[u8]| [&fill.repeat(127)[..], last].concat();
    for (faulty, cause) in [
        (tensor("q_proj", Format::Fp8, with(&[1], &[0xFF]), vec![], 1.0), "not finite"),
        (tensor("q_proj", Format::Bf16, with(&[0, 0x3F], &[0xC0, 0x7F]), vec![], 1.0), "not finite"),
        (tensor("q_proj", Format::Bf16, with(&[0, 0x3F], &[0x80, 0xFF]), vec![], 1.0), "not finite"),
        (Tensor { rows: 16, columns: 8, ..tensor("q_proj", Format::Fp8, vec![1; 128], vec![], 1.0) }, "8 columns"),
    ] {
        let error = requantized(&[faulty], Role::Projection, Format::Nvfp4).err().unwrap().0;
        assert!(error.starts_with("q_proj") && error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn bf16_becomes_fp8_by_way_of_a_bf16_quotient(bits in prop::collection::vec((0x3800..0x4100u16, any::<bool>()), 128)) {
        let bits: Vec<u16> = bits.iter().map(|&(bits, is_negative)| bits | u16::from(is_negative) << 15).collect();
        let stored = tensor("w", Format::Bf16, bits.iter().flat_map(|bits| bits.to_le_bytes()).collect(), vec![], 1.0);
        let encoded = &requantized(&[stored], Role::Projection, Format::Fp8).unwrap()[0];
        let scale = bits.iter().map(|&bits| from_bf16(bits).abs()).fold(0.0, f32::max) / 448.0;
        let codes: Vec<u8> = bits.iter().map(|&bits| to_e4m3(from_bf16(to_bf16(from_bf16(bits) / scale)))).collect();
        prop_assert_eq!((&encoded.values[..], encoded.scale), (&codes[..], scale));
    }

    #[test]
    fn the_tables_for_fp8_give_what_the_recipe_gives_for_its_values(
        codes in prop::collection::vec((0..0x7Fu8, any::<bool>()), 128),
        block_ceilings in prop::array::uniform8(1..=0x7Fu8),
        scale in 1e-6f32..10.0,
    ) {
        let code = |(k, &(code, is_negative)): (usize, &(u8, bool))| (code % block_ceilings[k / 16]) | u8::from(is_negative) << 7;
        let codes: Vec<u8> = codes.iter().enumerate().map(code).collect();
        let values: Vec<f32> = codes.iter().map(|&code| from_e4m3(code) * scale).collect();
        prop_assert_eq!(bytes(tensor("w", Format::Fp8, codes, vec![], scale)), bytes(of_floats(&values)));
    }
}
