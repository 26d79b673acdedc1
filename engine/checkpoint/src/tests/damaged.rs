//! Damaged and unsupported checkpoints: each gets an error that names its cause, and none a panic.

use super::fixture::{Entry, Folder, INDEX, bf16};
use crate::Checkpoint;
use hunch_core::family::{Limits, SpecialTokens};
use hunch_core::request::Request;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};
use std::fs;

#[track_caller]
fn refused(opened: anyhow::Result<Checkpoint>, words: &[&str]) {
    let error = format!("{:#}", opened.err().unwrap_or_else(|| panic!("it loaded; expected {words:?}")));
    assert!(words.iter().all(|word| error.contains(word)), "expected {words:?} in: {error}");
}

#[test]
fn a_wrong_or_unsupported_setting_is_named_with_its_file() {
    for (path, value, words) in [
        ("config.json/model_type", json!("qwen3_next"), "qwen3_next"),
        ("config.json/model_type", json!("qwen3_5_moe"), "num_experts"),
        ("config.json/quantization_config/quant_method", json!("awq"), "awq"),
        ("config.json/text_config/hidden_size", json!("32"), "`hidden_size`"),
        ("config.json/text_config/hidden_size", json!(0), "`hidden_size`"),
        ("config.json/text_config/head_dim", json!(null), "`head_dim` is missing"),
        ("config.json/text_config/hidden_act", json!("gelu"), "gelu"),
        ("config.json/text_config/output_gate_type", json!("sigmoid"), "`output_gate_type` is \"sigmoid\""),
        ("config.json/text_config/attn_output_gate", json!(false), "`attn_output_gate`"),
        ("config.json/text_config/attention_bias", json!(true), "`attention_bias`"),
        ("config.json/text_config/rms_norm_eps", json!(-1), "`rms_norm_eps`"),
        ("config.json/text_config/num_key_value_heads", json!(3), "3 key heads"),
        ("config.json/text_config/linear_key_head_dim", json!(64), "`linear_key_head_dim` is 64"),
        ("config.json/text_config/layer_types", json!(["full_attention"]), "lists 1 layers"),
        ("config.json/text_config/layer_types", json!(["sliding_attention", "x"]), "sliding_attention"),
        ("config.json/text_config/rope_parameters/rope_type", json!("yarn"), "yarn"),
        ("config.json/text_config/rope_scaling", json!({"type": "linear"}), "linear"),
        ("config.json/text_config/rope_parameters/partial_rotary_factor", json!(2), "cannot rotate"),
        ("decision_config.json/format_id", json!("other-v1"), "other-v1"),
        ("decision_config.json/format_version", json!(2), "`format_version` is 2"),
        ("decision_config.json/attention_mode", json!("prefix_causal"), "prefix_causal"),
        ("decision_config.json/prompt_layout", json!("header-v2"), "header-v2"),
        ("decision_config.json/pooling", json!("mean"), "mean"),
        ("decision_config.json/token_ids", json!([65, 66]), "3 `codes` and 2 `token_ids`"),
        ("decision_config.json/token_ids", json!([65, 66, 67]), "different models"),
        ("decision_config.json/temperature_by_questions/temperature", json!([1, 0, 1]), "must be positive"),
        ("decision_config.json/temperature_by_questions/temperature", json!([]), "`temperature_by_questions`"),
        ("model.safetensors.index.json/weight_map/x", json!("../one.safetensors"), "not a file of the model's own"),
        ("model.safetensors.index.json/weight_map/x", json!("one.safetensors"), "puts x in one.safetensors"),
        ("tokenizer.json/model/type", json!("WordPiece"), "WordPiece"),
        ("tokenizer.json/model/vocab/AB", json!(4_000_000_000u32), "4000000000"),
        ("tokenizer.json/model/merges", json!(["A C"]), "`model.merges` do not make"),
        ("tokenizer.json/added_tokens", json!([]), "no added token <|im_start|>"),
        ("tokenizer_config.json/added_tokens_decoder/259/content", json!("<other>"), "token 259"),
    ] {
        let mut folder = Folder::d3();
        folder.set(path, value);
        refused(folder.open(), &[path.split('/').next().unwrap(), words]);
    }
    for (path, value, words) in [
        ("tokenizer.json/pre_tokenizer", json!({"type": "Metaspace"}), "only byte-level BPE"),
        ("tokenizer.json/pre_tokenizer/add_prefix_space", json!(true), "`add_prefix_space`"),
        ("tokenizer.json/normalizer", json!({"type": "Lowercase"}), "Lowercase"),
        ("tokenizer_config.json/added_tokens_decoder/300", json!({"content": "<far>"}), "301 token ids"),
        ("config.json/rope_scaling", json!({"rope_type": "llama3"}), "llama3"),
        ("config.json/tie_word_embeddings", json!(false), "no tensor lm_head.weight"),
    ] {
        let mut folder = Folder::llama();
        folder.set(path, value);
        refused(folder.open(), &[words]);
    }
}

#[test]
fn a_wrong_tensor_is_named_with_its_file() {
    let check = |end: &str, change: &dyn Fn(&mut Entry), words: &str| {
        let mut folder = Folder::d3();
        change(folder.tensor(end));
        let file = folder.tensor(end).file.clone();
        refused(folder.open(), &[&format!("{end} in {file}"), words]);
    };
    for scale in ["down_proj.weight_scale_2", "o_proj.weight_scale"] {
        for value in [f32::NAN, f32::INFINITY, -1.0] {
            check(scale, &|entry| entry.pattern = value.to_le_bytes().into(), "must be finite");
        }
        check(scale, &|entry| entry.shape = vec![32, 1], "one scale for the whole tensor");
    }
    for byte in [0x7F, 0xFF, 0xB8] {
        check(
            "down_proj.weight_scale",
            &|entry| entry.pattern = [vec![0x38; 95], vec![byte]].concat(),
            "must be finite",
        );
    }
    check("down_proj.weight_scale", &|entry| entry.dtype = "U8".into(), "only F8_E4M3");
    check("A_log", &|entry| entry.pattern = bf16(f32::NAN).into(), "not finite");
    check("k_proj.weight", &|entry| entry.dtype = "F16".into(), "is F16");
    check("k_proj.weight", &|entry| entry.shape.reverse(), "[32, 16], but the config needs [16, 32]");
}

#[test]
fn every_tensor_that_is_used_has_its_presence_and_shape_checked() {
    let whole = Folder::d3();
    for name in whole.tensors.keys().filter(|name| !name.ends_with("input_scale")) {
        let mut folder = whole.clone();
        folder.tensors.get_mut(name).unwrap().shape.push(2);
        refused(folder.open(), &[name, "shape"]);
        let entry = folder.tensors.remove(name).unwrap();
        folder.tensors.insert("another".into(), entry);
        folder.reindex();
        refused(folder.open(), &["no ", name.trim_start_matches("language_model.")]);
    }
}

#[test]
fn a_tensor_that_would_change_the_answers_is_not_passed_over() {
    for extra in ["1.self_attn.q_proj.bias", "0.mlp.down_proj.pre_quant_scale", "2.mlp.up_proj.weight"] {
        let mut folder = Folder::d3();
        folder
            .tensors
            .insert(format!("language_model.layers.{extra}"), Entry::new("two.safetensors", "F32", &[4], &[]));
        folder.reindex();
        refused(folder.open(), &[extra, "not supported"]);
    }
}

#[test]
fn a_missing_short_or_foreign_file_is_named() {
    let dir = Folder::d3().write();
    for entry in fs::read_dir(dir.path()).unwrap().collect::<Result<Vec<_>, _>>().unwrap() {
        let path = entry.path();
        let name = entry.file_name().into_string().unwrap();
        let whole = fs::read(&path).unwrap();
        let with = |bytes: &[u8], words: &str| {
            fs::write(&path, bytes).unwrap();
            refused(Checkpoint::open(dir.path()), &[&name, words]);
        };
        with(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull");
        if name.ends_with(".json") {
            with(&whole[..whole.len() - 1], "not valid JSON");
            with(b"[]", "JSON object");
            with(b"{\"caf\xe9\": 1}", "not UTF-8");
        } else {
            let sizes =
                format!("cut short: its header describes {} bytes, the file has {}", whole.len(), whole.len() - 1);
            with(&whole[..whole.len() - 1], &sizes);
            with(&whole[..20], "cut short");
            with(b"", "cut short");
            with(&[&whole[..], b"\n"].concat(), "too long");
            with(b"<!DOCTYPE html><title>Sign in</title>", "not a safetensors file");
        }
        fs::remove_file(&path).unwrap();
        // This file is optional, so what is missed is the token that only it lists.
        refused(Checkpoint::open(dir.path()), &[if name == "tokenizer_config.json" { "</think>" } else { &name }]);
        fs::write(&path, whole).unwrap();
    }
    refused(Checkpoint::open(&dir.path().join(INDEX)), &["is not a folder"]);
}

/// The model must be safe to run: every row decodes, and every token of a prompt has an embedding.
fn is_refused_or_sound(opened: anyhow::Result<Checkpoint>) {
    let Ok(Checkpoint { model, tokenizer, family, .. }) = opened else { return };
    let stacks =
        model.layers.iter().flat_map(|layer| [layer.mixer.input(), &layer.mixer_output, &layer.gate_up, &layer.down]);
    for tensor in stacks.flat_map(|stack| stack.parts()).chain([&model.embedding]) {
        assert_eq!(tensor.values.len(), tensor.rows * tensor.row_bytes());
        tensor.decode_row(tensor.rows - 1, &mut vec![0.0; tensor.columns]);
    }
    assert_eq!(model.codes(), family.codes.len());
    let request = br#"{"state": "AB \u00e9", "questions": {"q": {"type": "noul", "instructions": "On?"}}}"#;
    let request = Request::parse(request, "").unwrap();
    let limits = Limits::new(&family, None).unwrap();
    if let Ok(prompt) = family.prompt(&request, &tokenizer, SpecialTokens::Text, limits) {
        assert!(prompt.passes.first().unwrap().tokens().iter().all(|&token| (token as usize) < model.embedding.rows));
        assert!(prompt.temperature > 0.0);
    }
}

/// Walks down from `value`, stopping where `steps` or the document ends.
fn descend<'a>(value: &'a mut Value, steps: &[Index]) -> &'a mut Value {
    let children = value.as_object().map(|object| object.len()).or(value.as_array().map(Vec::len)).unwrap_or(0);
    let Some((step, rest)) = steps.split_first().filter(|_| children > 0) else { return value };
    let child = match value {
        Value::Object(object) => object.values_mut().nth(step.index(children)),
        array => array.get_mut(step.index(children)),
    };
    descend(child.unwrap(), rest)
}

fn odd_value() -> impl Strategy<Value = Value> {
    let values =
        json!([null, true, 0, 1, 2, 3, -1, 0.5, 1e300, 1_048_576, 4_294_967_296u64, u64::MAX, "", "x", [], [0], {}]);
    prop::sample::select(values.as_array().unwrap().clone())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_value_anywhere_in_a_json_file_is_refused_or_sound(
        is_d3: bool,
        file: Index,
        steps in prop::collection::vec(any::<Index>(), 1..6),
        value in odd_value(),
    ) {
        let mut folder = if is_d3 { Folder::d3() } else { Folder::llama() };
        let file = file.index(folder.json.len());
        *descend(folder.json.values_mut().nth(file).unwrap(), &steps) = value;
        is_refused_or_sound(folder.open());
    }

    #[test]
    fn any_damage_to_a_safetensors_header_is_refused_or_sound(
        steps in prop::collection::vec(any::<Index>(), 1..4),
        value in odd_value(),
        flip in any::<Option<(Index, u8)>>(),
    ) {
        let dir = Folder::d3().write();
        let path = dir.path().join("two.safetensors");
        let bytes = fs::read(&path).unwrap();
        let (front, data) = bytes.split_at(8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize);
        let mut front = front.to_vec();
        if let Some((at, byte)) = flip {
            *at.get_mut(&mut front) = byte;
        } else {
            let mut header: Value = serde_json::from_slice(&front[8..]).unwrap();
            *descend(&mut header, &steps) = value;
            let header = header.to_string();
            front = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        }
        fs::write(&path, [&front, data].concat()).unwrap();
        is_refused_or_sound(Checkpoint::open(dir.path()));
    }
}
