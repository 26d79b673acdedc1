use crate::formats::tensor;
use hunch_core::formats::*;
use hunch_core::model::Role;
use hunch_core::requantize::{Encoder, largest_magnitude};
use hunch_core::tensor::{Stack, Tensor};
use proptest::prelude::*;

/// Each part as NVFP4, encoded in two runs of rows.
pub fn requantized(parts: &[Tensor], role: Role) -> hunch_core::Result<Vec<Tensor>> {
    let stack = Stack::new(parts.to_vec())?;
    let encoders = Encoder::for_stack(&stack, role, |part| largest_magnitude(part, 0..part.rows))?;
    let encoded = |encoder: &Encoder| {
        let (mut codes, mut scales) = (vec![0; 64], vec![0; 8]);
        encoder.encode(0, &mut codes[..16], &mut scales[..2]);
        encoder.encode(1, &mut codes[16..], &mut scales[2..]);
        tensor("w", Format::Nvfp4, codes, scales, encoder.scale)
    };
    Ok(encoders.iter().map(encoded).collect())
}

pub fn of_floats(values: &[f32]) -> Tensor {
    tensor("w", Format::F32, values.iter().flat_map(|value| value.to_le_bytes()).collect(), vec![], 1.0)
}

fn bytes(tensor: Tensor) -> (Vec<u8>, Vec<u8>, f32) {
    let [encoded] = &requantized(&[tensor], Role::Projection).unwrap()[..] else { panic!("one part") };
    (encoded.values.to_vec(), encoded.block_scales.to_vec(), encoded.scale)
}

#[test]
fn gate_and_up_share_a_scale_and_other_parts_keep_their_own() {
    let parts = [of_floats(&[2688.0; 128]), of_floats(&[-1344.0; 128])];
    let scales = |role| requantized(&parts, role).unwrap().iter().map(|part| part.scale).collect::<Vec<_>>();
    assert_eq!((scales(Role::GateUp), scales(Role::Projection)), (vec![1.0, 1.0], vec![1.0, 0.5]));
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
        let error = requantized(&[faulty], Role::Projection).err().unwrap().0;
        assert!(error.starts_with("q_proj") && error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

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
