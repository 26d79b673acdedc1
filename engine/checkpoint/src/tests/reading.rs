//! Sound checkpoints, in every spelling that is in use.

use super::fixture::{Entry, Folder, INDEX, bf16};
use crate::Checkpoint;
use hunch_core::family::{AttentionMode, SpecialTokens, Template, Tokenizer as _};
use hunch_core::model::{Head, Mixer, Model};
use hunch_core::tensor::Stack;
use serde_json::{Value, json};

const SMALL: f32 = 1.0 / 1024.0;

fn code_rows(model: &Model) -> Vec<f32> {
    let Head::Codes(rows) = &model.head else { panic!("the head is joint") };
    rows.clone()
}

fn first_row(stack: &Stack) -> Vec<f32> {
    let mut row = vec![0.0; stack.inputs()];
    stack.parts()[0].decode_row(0, &mut row);
    row
}

fn names(stack: &Stack) -> Vec<&str> {
    stack.parts().iter().map(|part| part.name.rsplit('.').nth(1).unwrap()).collect()
}

#[test]
fn a_d3_folder_gives_the_weights_that_it_stores() {
    let mut folder = Folder::d3();
    *folder.tensor("dt_bias") = Entry::new("one.safetensors", "F32", &[2], &0.3f32.to_le_bytes());
    let Checkpoint { model, family, synthetic, .. } = folder.open().unwrap();
    let (Mixer::Delta(delta), Mixer::Attention(attention)) = (&model.layers[0].mixer, &model.layers[1].mixer) else {
        panic!("the layers are of the wrong kinds");
    };
    // Forming `1 + w` in BF16 would give 1.
    for norm in [&model.final_norm, &model.layers[0].mixer_norm, attention.key_norm.as_ref().unwrap()] {
        assert_eq!(norm[0], 1.0 + SMALL);
    }
    assert_eq!((delta.norm[0], delta.decay_rate[0], delta.dt_bias[1]), (SMALL, SMALL.exp(), 0.3));
    assert_eq!(
        (names(&delta.input), names(&delta.gates)),
        (vec!["in_proj_qkv", "in_proj_z"], vec!["in_proj_b", "in_proj_a"])
    );
    assert_eq!(names(&attention.input), ["q_proj", "k_proj", "v_proj"]);
    assert_eq!(names(&model.layers[0].gate_up), ["gate_proj", "up_proj"]);

    // The codes 1.5 and -6, under the block scales 2, 0 and 448 and the tensor's 0.5.
    let blocks = [[1.5, -6.0].repeat(8), vec![0.0; 16], [336.0, -1344.0].repeat(8)];
    assert_eq!(first_row(&model.layers[0].down), blocks.concat());
    assert_eq!(first_row(&model.layers[1].mixer_output), [-0.5; 32]);
    assert_eq!((code_rows(&model), model.codes()), (vec![0.1; 96], 3));
    assert_eq!(
        (model.geometry.rotary_width, model.geometry.rope_theta, model.geometry.gated_attention),
        (4, 1e7, true)
    );
    assert_eq!((family.name(), &family.template, family.context_tokens), ("d3", &Template::Plain, 4096));
    assert_eq!([1, 4, 5].map(|questions| family.temperature.for_questions(questions)), [1.5, 1.25, 1.0]);
    assert!(!synthetic);
}

#[test]
fn a_llama_folder_is_the_chat_demo_read_at_its_lm_head() {
    let mut folder = Folder::llama();
    let Checkpoint { model, family, .. } = folder.open().unwrap();
    assert!(family.is_demo() && family.attention == AttentionMode::Causal && !model.geometry.gated_attention);
    assert_eq!((family.codes.len(), family.codes[26].as_str()), (27, "AB"));
    assert_eq!((model.final_norm[0], code_rows(&model)[0], model.geometry.rotary_width), (SMALL, SMALL, 16));

    // Each row of this head holds its own token id.
    let rows: Vec<u8> = (0..264u16).flat_map(|id| bf16(id.into()).repeat(32)).collect();
    folder.tensors.insert("lm_head.weight".into(), Entry::new("model.safetensors", "BF16", &[264, 32], &rows));
    folder.set("config.json/tie_word_embeddings", false.into());
    let head = code_rows(&folder.open().unwrap().model);
    assert_eq!([0, 25, 26].map(|code| head[code * 32]), [65.0, 90.0, 256.0]);
}

#[test]
fn every_prefix_loads_with_or_without_an_index() {
    for (prefix, indexed) in
        [("model.language_model.", true), ("language_model.", false), ("model.", true), ("", false)]
    {
        let mut folder = Folder::d3();
        let moved = |(name, mut entry): (String, Entry)| {
            if !indexed && name != "weight" {
                entry.file = "model.safetensors".into();
            }
            (name.replace("language_model.", prefix), entry)
        };
        folder.tensors = std::mem::take(&mut folder.tensors).into_iter().map(moved).collect();
        let unused = Entry { dtype: "F16".into(), ..folder.tensor("embed_tokens.weight").clone() };
        folder
            .tensors
            .extend(["mtp.layers.0.fc.weight", "visual.pos_embed.weight"].map(|name| (name.into(), unused.clone())));
        folder.reindex();
        folder.json.retain(|name, _| indexed || name != INDEX);
        assert_eq!(folder.open().unwrap().model.layers.len(), 2, "{prefix}");
    }
}

#[test]
fn optional_settings_are_followed() {
    let mut folder = Folder::d3();
    folder.set("config.json/text_config/layer_types", Value::Null);
    folder.set("config.json/text_config/full_attention_interval", 2.into());
    folder.set("config.json/hunch_synthetic", json!({"seed": 0}));
    for (key, value) in [
        ("attention_mode", Value::Null),
        ("temperature_by_questions", Value::Null),
        ("temperature", 0.5.into()),
        ("max_length", 1000.into()),
        ("readout_dtype", "bfloat16".into()),
    ] {
        folder.set(&format!("decision_config.json/{key}"), value);
    }
    let Checkpoint { model, family, synthetic, .. } = folder.open().unwrap();
    assert!(synthetic && matches!(model.layers[0].mixer, Mixer::Delta(_)));
    assert_eq!((family.attention, family.context_tokens), (AttentionMode::Causal, 1000));
    assert_eq!((family.temperature.for_questions(1), code_rows(&model)[0]), (0.5, 205.0 / 2048.0));
}

#[test]
fn files_saved_on_windows_load() {
    let folder = Folder::d3();
    let dir = folder.write();
    for (name, value) in &folder.json {
        std::fs::write(dir.path().join(name), format!("\u{feff}{value:#}\n").replace('\n', "\r\n")).unwrap();
    }
    assert_eq!(Checkpoint::open(dir.path()).unwrap().family, folder.open().unwrap().family);
}

#[test]
fn the_tokenizer_neither_cuts_pads_nor_drops() {
    let mut folder = Folder::llama();
    folder.set("tokenizer.json/truncation", json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0}));
    folder.set("tokenizer.json/padding", json!({"strategy": {"Fixed": 50}, "pad_id": 0, "pad_token": "!"}));
    folder.set("tokenizer.json/decoder", json!({"type": "Unheard"}));
    folder.set("tokenizer.json/model/merges", json!([["A", "B"]]));
    let vocabulary = folder.json.get_mut("tokenizer.json").unwrap()["model"]["vocab"].as_object_mut().unwrap();
    let id = vocabulary.remove(&crate::Tokenizer::spell(0xA9).to_string()).unwrap();
    vocabulary.insert("unused".into(), id);

    let tokenizer = folder.open().unwrap().tokenizer;
    assert_eq!(tokenizer.encode("xAB</think>y", SpecialTokens::Parse).unwrap(), [120, 256, 260, 121]);
    assert_eq!(tokenizer.encode("</think>", SpecialTokens::Text).unwrap(), b"</think>".map(u32::from));
    assert_eq!([32, 256, 260].map(|token| tokenizer.token_bytes(token)), [1, 2, 8]);
    assert!(tokenizer.encode("café", SpecialTokens::Text).unwrap_err().0.contains("U+00E9"));
}

#[test]
fn experts_are_the_same_fused_and_as_modules() {
    let mut mixture = Folder::d3();
    mixture.set("config.json/model_type", json!("qwen3_5_moe"));
    let sizes = ["num_experts", "num_experts_per_tok", "moe_intermediate_size", "shared_expert_intermediate_size"];
    for (key, size) in sizes.into_iter().zip([2, 1, 16, 48]) {
        mixture.set(&format!("config.json/text_config/{key}"), json!(size));
    }
    let shared = |(name, entry): (String, Entry)| (name.replace(".mlp.", ".mlp.shared_expert."), entry);
    mixture.tensors = mixture.tensors.into_iter().map(shared).collect();
    // Each value fills 16 x 32 weights.
    let open = |tensors: &[(&str, &[usize], &[f32])]| {
        let mut folder = mixture.clone();
        let routers = [("gate.weight", &[2, 32][..], &[]), ("shared_expert_gate.weight", &[1, 32], &[])];
        for (layer, &(name, shape, values)) in (0..2).flat_map(|layer| tensors.iter().map(move |each| (layer, each))) {
            let pattern: Vec<_> = values.iter().flat_map(|&value| bf16(value).repeat(16 * 32)).collect();
            let routers = routers.map(|(name, shape, none)| (name.to_string(), shape, none.to_vec()));
            for (name, shape, pattern) in routers.into_iter().chain([(format!("experts.{name}"), shape, pattern)]) {
                let entry = Entry::new("one.safetensors", "BF16", shape, &pattern);
                folder.tensors.insert(format!("language_model.layers.{layer}.mlp.{name}"), entry);
            }
        }
        folder.reindex();
        let experts = folder.open().map_err(|error| format!("{error:#}"))?.model.layers[1].experts.clone().unwrap();
        let parts = experts.gate_up.parts().iter().chain(experts.down.parts());
        Ok::<Vec<_>, String>(parts.map(|part| (part.rows, part.values.to_vec())).collect())
    };
    let fused =
        [("gate_up_proj", &[2, 32, 32][..], &[1.0, 2.0, 3.0, 4.0][..]), ("down_proj", &[2, 32, 16], &[5.0, 6.0])];
    let modules = [
        ("0.gate_proj.weight", &[16, 32][..], &[1.0][..]),
        ("0.up_proj.weight", &[16, 32], &[2.0]),
        ("1.gate_proj.weight", &[16, 32], &[3.0]),
        ("1.up_proj.weight", &[16, 32], &[4.0]),
        ("0.down_proj.weight", &[32, 16], &[5.0]),
        ("1.down_proj.weight", &[32, 16], &[6.0]),
    ];
    assert_eq!(open(&fused).unwrap(), open(&modules).unwrap());
    assert!(open(&modules[..5]).unwrap_err().contains("experts.1.down_proj.weight"));
    assert!(open(&[&fused[..], &modules[..1]].concat()).unwrap_err().contains("experts.0.gate_proj.weight"));
}
