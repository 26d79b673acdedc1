//! Decision models whose prompt hunch does not know.

use super::families::{INFERENCE, chat, intern, open};
use super::fixture::{Entry, Folder};
use hunch_core::family::FamilyName;
use serde_json::json;

#[track_caller]
fn assert_refused(folder: &Folder, files: &[(&str, &str)], words: &[&str]) {
    let error = open(folder, files, None).err().unwrap_or_else(|| panic!("it loaded beside {files:?}"));
    assert!(words.iter().all(|words| error.contains(words)), "{error}");
}

#[test]
fn a_models_own_file_refuses_it_by_name_unless_a_family_is_named() {
    for (file, name) in [
        ("knowline_server.py", "this is KnowLine"),
        ("jevk5_config.json", "this is JevK5"),
        ("decider_config.json", "this is Decider"),
        ("adapter_config.json", "LoRA adapter"),
    ] {
        for (folder, family) in
            [(chat(), FamilyName::Chat), (Folder::llama(), FamilyName::Chat), (Folder::d3(), FamilyName::D3)]
        {
            assert_refused(&folder, &[(file, "")], &[file, name, "pplx-decider-flash-v1.3"]);
            assert_eq!(open(&folder, &[(file, "")], Some(family)).unwrap().family.name(), family.as_str());
        }
        // Before a config.json of another backbone, or the lack of one, is blamed.
        assert_refused(&Folder::default(), &[(file, "")], &[name]);
    }
}

#[test]
fn the_early_deciders_are_not_taken_for_d3() {
    let mut folder = Folder::d3();
    let decision = json!({"format_version": 1, "codes": ["A", "B", "AB"], "token_ids": [65, 66, 256]});
    folder.json.insert("decision_config.json".into(), decision);
    assert_refused(&folder, &[], &["pplx-decider v1 and v1.1", "take pplx-decider-v1.3"]);
}

#[test]
fn a_head_or_a_calibration_keeps_a_model_from_being_asked_as_chat() {
    let files = ["head.pt", "slot_head.safetensors", "temperatures.json", "Calibration-v03.json", "decision_server.py"];
    for file in files {
        for folder in [chat(), Folder::llama()] {
            assert_refused(&folder, &[(file, "")], &[&format!("{file} is the sign"), "set the family to `chat`"]);
            assert!(open(&folder, &[(file, "")], Some(FamilyName::Chat)).is_ok());
        }
        // A model whose prompt is known may have any of them.
        assert!(
            open(&Folder::d3(), &[(file, "")], None).is_ok() && open(&intern(), &[INFERENCE, (file, "")], None).is_ok()
        );
    }

    let mut classifier = chat();
    classifier.set("config.json/architectures", json!(["Qwen3_5ForSequenceClassification"]));
    assert_refused(&classifier, &[], &["architecture Qwen3_5ForSequenceClassification"]);
    let mut scorer = chat();
    scorer.tensors.insert("score.weight".into(), Entry::new("one.safetensors", "BF16", &[2, 32], &[]));
    scorer.reindex();
    assert_refused(&scorer, &[], &["the tensor score.weight"]);
    assert_refused(&Folder::llama(), &[("joint_head_config.json", "")], &["joint_head_config.json on a Llama"]);
}

#[test]
fn a_stock_models_files_are_no_signs() {
    let files = [
        "README.md",
        "chat_template.jinja",
        "generation_config.json",
        "video_preprocessor_config.json",
        "trainer_state.json",
        "training_args.bin",
        "lm_head.safetensors",
        "overhead.pt",
        "decisions.csv",
    ];
    let mut folder = chat();
    folder.set("config.json/architectures", json!(["Qwen3_5ForConditionalGeneration"]));
    folder.tensors.insert("mtp.shared_head.norm.weight".into(), Entry::new("one.safetensors", "BF16", &[32], &[]));
    folder.reindex();
    assert_eq!(open(&folder, &files.map(|file| (file, "")), None).unwrap().family.name(), "chat");
}
