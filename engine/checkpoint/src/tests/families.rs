//! Telling the families apart, and reading each one's own files.

use super::fixture::{Entry, Folder, bf16};
use crate::{Checkpoint, Tokenizer, joint};
use hunch_core::family::{AttentionMode, FamilyName, SpecialTokens, Temperatures, Template, Tokenizer as _};
use hunch_core::joint::Sizes;
use hunch_core::model::Head;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

pub const INFERENCE: (&str, &str) = ("inference.py", "import os\nos.abort()\nDEFAULT_TEMPERATURE = 1.99241824\n");
const SIZES: Sizes = Sizes { hidden: 32, width: 8, evidence_layers: 1, field_layers: 1, heads: 2, feedforward: 16 };

/// A stock Qwen3.5 whose LM head's rows hold their own token ids, less 200.
pub fn chat() -> Folder {
    let mut folder = Folder::d3();
    folder.json.remove("decision_config.json");
    folder.tensors.remove("weight");
    let rows: Vec<u8> = (0..264u16).flat_map(|id| bf16(f32::from(id) - 200.0).repeat(32)).collect();
    folder.tensors.insert("lm_head.weight".into(), Entry::new("one.safetensors", "BF16", &[264, 32], &rows));
    folder.reindex();
    folder
}

pub fn intern() -> Folder {
    let mut folder = chat();
    folder.set("tokenizer_config.json/added_tokens_decoder/261", json!({"content": "<decision>"}));
    folder
}

/// An H2O-Lightning folder. Its vocabulary gains " A", " B" and "12", and its added tokens move up.
fn lightning() -> Folder {
    let mut folder = chat();
    for (token, id) in [("ĠA", 257), ("ĠB", 258), ("12", 259)] {
        folder.set(&format!("tokenizer.json/model/vocab/{token}"), id.into());
    }
    folder.set("tokenizer.json/model/merges", json!(["A B", "Ġ A", "Ġ B", "1 2"]));
    let added = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"].iter().zip(260..);
    folder
        .set("tokenizer.json/added_tokens", added.map(|(content, id)| json!({"id": id, "content": content})).collect());
    folder.json.remove("tokenizer_config.json");
    let serving = json!({"labels": ["B", "A", "C"], "max_options": 2, "temperature": 0.8, "noul_floor": 0.801});
    folder.json.insert("serve_config.json".into(), serving);
    folder
}

fn with_joint_head(file: &str, prefix: &str) -> Folder {
    let mut folder = chat();
    let entry = |(name, shape): (String, Vec<usize>)| (format!("{prefix}{name}"), Entry::new(file, "F32", &shape, &[]));
    folder.tensors.extend(joint::tensors(SIZES).into_iter().map(entry));
    folder
}

fn clef() -> Folder {
    let mut folder = with_joint_head("joint_head.safetensors", "");
    folder.json.insert("joint_head_config.json".into(), joint::config(SIZES));
    folder
}

fn tern() -> Folder {
    let mut folder = with_joint_head("clef_head.safetensors", "pooler.head.");
    folder.set("config.json/clef_head", joint::config(SIZES));
    folder
}

pub fn open(folder: &Folder, texts: &[(&str, &str)], name: Option<FamilyName>) -> Result<Checkpoint, String> {
    let dir = folder.write();
    for (file, text) in texts.iter() {
        std::fs::write(dir.path().join(file), text).unwrap();
    }
    let opened = Checkpoint::begin(dir.path(), name).and_then(|opening| opening.finish());
    opened.map(|(checkpoint, _)| checkpoint).map_err(|error| format!("{error:#}"))
}

fn head_tokens(checkpoint: &Checkpoint) -> Vec<u32> {
    let Head::Codes(rows) = &checkpoint.model.head else { panic!("the head is joint") };
    rows.iter().step_by(32).map(|value| (value + 200.0) as u32).collect()
}

#[test]
fn the_files_tell_the_family_and_the_flag_overrides_them() {
    let mut indexed = tern();
    indexed.reindex();
    for (folder, flag, expected) in [
        (Folder::d3(), None, "d3"),
        (intern(), None, "intern-decision"),
        (lightning(), None, "h2o-lightning"),
        (clef(), None, "clef"),
        (tern(), None, "tern"),
        (indexed, None, "tern"),
        (chat(), None, "chat"),
        (intern(), Some(FamilyName::Chat), "chat"),
        (clef(), Some(FamilyName::Tern), "tern"),
        (tern(), Some(FamilyName::Clef), "clef"),
    ] {
        let Checkpoint { family, model, .. } = open(&folder, &[INFERENCE], flag).unwrap();
        assert_eq!((family.name(), family.is_demo()), (expected, false));
        assert_eq!(model.head.joint().is_some(), ["clef", "tern"].contains(&expected));
    }
}

#[test]
fn the_embedding_is_tied_at_either_level_and_the_weights_settle_a_disagreement() {
    // The first value of the head, which is that of the embedding or the 0.375 of `lm_head`.
    let first_value = |outer: Option<bool>, inner: Option<bool>, has_head: bool| {
        let mut folder = chat();
        folder.set("config.json/tie_word_embeddings", outer.into());
        folder.set("config.json/text_config/tie_word_embeddings", inner.into());
        folder.tensor("embed_tokens.weight").pattern = bf16(0.25).into();
        folder.tensor("lm_head.weight").pattern = bf16(0.375).into();
        folder.tensors.retain(|name, _| has_head || name != "lm_head.weight");
        folder.reindex();
        let Head::Codes(rows) = open(&folder, &[], None).ok()?.model.head else { panic!("it has no joint head") };
        Some(rows[0])
    };
    let yes = Some(true);
    let no = Some(false);
    for (outer, inner, with_head, without) in [
        (yes, None, 0.25, Some(0.25)),
        (None, yes, 0.25, Some(0.25)),
        (no, None, 0.375, None),
        (None, None, 0.375, None),
        (yes, no, 0.375, Some(0.25)),
        (no, yes, 0.375, Some(0.25)),
    ] {
        let found = [true, false].map(|has_head| first_value(outer, inner, has_head));
        assert_eq!(found, [Some(with_head), without], "{outer:?}, {inner:?}");
    }
}

#[test]
fn a_folder_that_is_not_wholly_of_one_family_is_refused_with_the_cause() {
    let without = |mut folder: Folder, file: &str| {
        folder.json.remove(file);
        folder.tensors.retain(|_, entry| entry.file != file);
        folder
    };
    let shim = ("h2o_lightning_shim.py", "");
    let script = ("inference.py", "DEFAULT_TEMPERATURE = load()");
    for (folder, texts, flag, words) in [
        (intern(), &[][..], None, "inference.py is missing"),
        (intern(), &[script], None, "inference.py: `DEFAULT_TEMPERATURE = load()`"),
        (chat(), &[shim], None, "serve_config.json is missing"),
        (without(Folder::d3(), "decision_config.json"), &[], None, "decision_config.json is missing"),
        (without(clef(), "joint_head_config.json"), &[], None, "joint_head_config.json is missing"),
        (without(clef(), "joint_head.safetensors"), &[], None, "joint_head.safetensors is missing"),
        (without(tern(), "clef_head.safetensors"), &[], None, "clef_head.safetensors is missing"),
        (clef(), &[shim], None, "of the h2o-lightning family, but joint_head_config.json of clef"),
        (chat(), &[INFERENCE], Some(FamilyName::Intern), "no added token <decision>"),
        (chat(), &[], Some(FamilyName::D3), "decision_config.json is missing"),
        (chat(), &[], Some(FamilyName::Tern), "config.json has no `clef_head`"),
        (Folder::llama(), &[], Some(FamilyName::Clef), "the family that was named on a Llama backbone"),
    ] {
        let error = open(&folder, texts, flag).err().unwrap_or_else(|| panic!("it loaded; expected {words}"));
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn intern_is_read_at_its_bare_symbols_with_the_temperature_of_its_script() {
    let checkpoint = open(&intern(), &[INFERENCE], None).unwrap();
    assert_eq!(checkpoint.family.temperature.for_questions(1), 1.99241824);
    assert_eq!(head_tokens(&checkpoint), (65..=90).chain(97..=122).chain(48..=57).collect::<Vec<_>>());
}

#[test]
fn lightning_takes_its_settings_from_its_file_and_splits_as_qwen2() {
    let settings = |checkpoint: &Checkpoint| match &checkpoint.family.template {
        Template::Lightning(lightning) => (checkpoint.family.attention, lightning.two_way, lightning.max_state_tokens),
        other => panic!("{other:?}"),
    };
    let mut folder = lightning();
    let early = open(&folder, &[], None).unwrap();
    let causal = Temperatures { noul: 0.8, choice: 0.8, score: 0.8 };
    assert_eq!(
        (head_tokens(&early), early.family.temperatures_by_type(AttentionMode::Causal)),
        (vec![258, 257], causal)
    );
    assert_eq!(settings(&early), (AttentionMode::Causal, None, Some(32_000)));
    let digits = |tokenizer: &Tokenizer| tokenizer.encode("12", SpecialTokens::Text).unwrap().len();
    assert_eq!(
        (digits(&early.tokenizer), digits(&open(&folder, &[], Some(FamilyName::Chat)).unwrap().tokenizer)),
        (2, 1)
    );

    folder.set("serve_config.json/two_way", json!({}));
    assert_eq!(
        settings(&open(&folder, &[("selector_v2.py", "")], None).unwrap()),
        (AttentionMode::Full, Some(causal), None)
    );
    let temperature = json!({"choice": 0.75, "noul": 2, "score": 0.65});
    folder.set("serve_config.json/two_way", json!({"default": "one-way", "temperature": temperature}));
    folder.set("serve_config.json/prompt/max_state_tokens", 99.into());
    let two_way = Temperatures { noul: 2.0, choice: 0.75, score: 0.65 };
    assert_eq!(settings(&open(&folder, &[], None).unwrap()), (AttentionMode::Causal, Some(two_way), Some(99)));
}

const WRONG_SETTINGS: [(&str, &str, &str); 14] = [
    ("labels", "null", "`labels` is missing"),
    ("labels", r#"["A", "C"]"#, "\" C\" must be one token"),
    ("labels", r#"["A", "A"]"#, "the same token"),
    ("max_options", "1", "at least 2"),
    ("temperature", "null", "`temperature` is missing"),
    ("temperature", "21", "0.05 to 20"),
    ("temperature", r#"{"noul": 1, "choice": 1}"#, "exactly"),
    ("temperature", r#"{"noul": 1, "choice": 1, "box": 1}"#, "`score` is missing"),
    ("two_way", "true", "must be an object"),
    ("two_way/default", r#""prefix_bidir""#, "`two_way`: `default`"),
    ("prompt/layout", r#""json""#, "`prompt`: `layout`"),
    ("prompt/chat_template", "false", "`chat_template`"),
    ("prompt/state_compact", "false", "`state_compact`"),
    ("prompt/enable_thinking", "true", "`enable_thinking`"),
];

#[test]
fn a_wrong_or_unsupported_setting_of_lightnings_is_named() {
    for (path, value, words) in WRONG_SETTINGS {
        let mut folder = lightning();
        folder.set(&format!("serve_config.json/{path}"), serde_json::from_str(value).unwrap());
        let error = open(&folder, &[], None).err().unwrap_or_else(|| panic!("{path}: {value} loaded"));
        assert!(error.contains("serve_config.json: ") && error.contains(words), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_value_of_a_setting_is_refused_or_sound(
        (path, ..) in prop::sample::select(&WRONG_SETTINGS[..]),
        value in r#"null|true|-?[0-9](\.[0-9])?|1e30|"[AB]?"|\[("[AB]",){0,2}"A"\]|\{("noul": ?[0-9])?\}"#,
    ) {
        let mut folder = lightning();
        folder.set(&format!("serve_config.json/{path}"), serde_json::from_str::<Value>(&value)?);
        if let Ok(Checkpoint { family, model, .. }) = open(&folder, &[], None) {
            let temperatures = family.temperatures_by_type(family.attention);
            prop_assert!(temperatures.noul > 0.0 && model.codes() == family.codes.len());
        }
    }
}
