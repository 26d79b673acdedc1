//! NVFP4 as compressed-tensors stores it.

use super::fixture::{Entry, Folder};
use serde_json::{Value, json};

const MODULE: &str = "language_model.layers.0.mlp.down_proj";

/// [`Folder::d3`], with its NVFP4 projection in the other spelling.
fn compressed() -> Folder {
    let mut folder = Folder::d3();
    let [codes, _] = ["weight", "weight_scale_2"].map(|end| folder.tensors.remove(&format!("{MODULE}.{end}")).unwrap());
    let scalar = |value: f32| Entry::new("two.safetensors", "F32", &[1], &value.to_le_bytes());
    let renamed = [("weight_packed", codes), ("weight_global_scale", scalar(2.0)), ("input_global_scale", scalar(7.0))];
    folder.tensors.extend(renamed.map(|(end, entry)| (format!("{MODULE}.{end}"), entry)));
    folder.reindex();
    let config = json!({
        "quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized", "sparsity_config": {},
        "transform_config": {}, "config_groups": {"group_0": {"targets": ["Linear"]}},
    });
    folder.set("config.json/quantization_config", config);
    folder
}

fn refusal(folder: &Folder) -> String {
    format!("{:#}", folder.open().err().unwrap())
}

#[test]
fn it_decodes_to_what_modelopts_spelling_does() {
    let [ours, theirs] = [Folder::d3(), compressed()].map(|folder| {
        let mut row = [0.0; 48];
        folder.open().unwrap().model.layers[0].down.parts()[0].decode_row(31, &mut row);
        row
    });
    assert_eq!((theirs, theirs[32]), (ours, 336.0));
}

#[test]
fn other_schemes_are_refused_by_name() {
    for (path, value, named) in [
        ("format", json!("pack-quantized"), "`format` is \"pack-quantized\""),
        ("format", Value::Null, "`format` is null"),
        ("config_groups/group_1/format", json!("float-quantized"), "float-quantized"),
        ("sparsity_config/format", json!("sparse-24-bitmask"), "sparse-24-bitmask"),
        ("transform_config/config_groups/R4", json!({"type": "hadamard"}), "transform_config"),
    ] {
        let mut folder = compressed();
        folder.set(&format!("config.json/quantization_config/{path}"), value);
        let refusal = refusal(&folder);
        assert!(refusal.contains("compressed-tensors") && refusal.contains(named), "{refusal}");
    }
}

#[test]
fn a_divisor_that_cannot_divide_and_codes_of_another_type_are_refused() {
    for divisor in [0.0, 1e-42, -2.0, f32::INFINITY, f32::NAN] {
        let mut folder = compressed();
        folder.tensor("weight_global_scale").pattern = f32::to_le_bytes(divisor).into();
        assert!(refusal(&folder).contains("down_proj.weight_global_scale"), "{divisor}");
    }
    let mut folder = compressed();
    folder.tensor("weight_packed").dtype = "I8".into();
    assert!(refusal(&folder).contains("weight_packed in two.safetensors is I8"));
}
