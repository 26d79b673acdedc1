//! The small files by which a checkpoint's family is recognized, and which say how it is asked.

use super::vocabulary::Vocabulary;
use hunch_checkpoint::random::preset::{Layout, Preset};
use hunch_checkpoint::writer::file;
use hunch_core::family::{AttentionMode, DECISION_MARKER, FamilyName};
use serde_json::{Value, json};

/// What is written in place of a maker's program, which hunch never runs.
const PLACEHOLDER: &str =
    "\"\"\"A placeholder written by `hunch synth`: the real checkpoint has a program here.\"\"\"\n";

/// Whether [`files`] may give a file of that name.
pub fn is_family_file(name: &str) -> bool {
    const UNREAD: [&str; 2] = ["added_tokens.json", "joint_schema_model.py"];
    let mut families = FamilyName::ALL.into_iter().map(FamilyName::facts);
    UNREAD.contains(&name) || families.any(|facts| facts.own_files.contains(&name) || facts.signs.contains(&name))
}

pub fn files(preset: &Preset, vocabulary: &Vocabulary) -> Vec<(&'static str, Vec<u8>)> {
    let placeholder = |name| (name, PLACEHOLDER.into());
    match preset.layout {
        Layout::D3 { attention, header } => {
            vec![("decision_config.json", file(&decision(attention, header, &vocabulary.codes)))]
        }
        Layout::Intern { title, temperature } => {
            let program = format!("{PLACEHOLDER}\nMODEL_NAME = '{title}'\nDEFAULT_TEMPERATURE = {temperature}\n");
            let added = json!({DECISION_MARKER: vocabulary.tokenizer.added_token(DECISION_MARKER)});
            vec![("inference.py", program.into()), ("added_tokens.json", file(&added))]
        }
        Layout::Lightning { two_way } => {
            let config = ("serve_config.json", file(&serving(two_way, &vocabulary.codes)));
            let programs = ["h2o_lightning_shim.py"].into_iter().chain(two_way.then_some("selector_v2.py"));
            programs.map(placeholder).chain([config]).collect()
        }
        Layout::Clef(head) => vec![
            ("joint_head_config.json", file(&hunch_checkpoint::joint::config(head))),
            placeholder("joint_schema_model.py"),
        ],
        Layout::Decider { numbered, temperature } => vec![
            ("decision_config.json", file(&decider_decision(temperature, &vocabulary.codes))),
            ("joint_config.json", file(&hunch_checkpoint::joint_config(numbered))),
        ],
        Layout::Tern(_) | Layout::Chat => Vec::new(),
    }
}

pub fn decision(attention: AttentionMode, header: bool, codes: &[(String, u32)]) -> Value {
    let (codes, tokens): (Vec<String>, Vec<u32>) = codes.iter().cloned().unzip();
    let mut decision = json!({
        "format_version": 1,
        "format_id": "d3-code-readout-v1",
        "prompt": "d3",
        "codes": codes,
        "token_ids": tokens,
        "temperature": 1.0,
        "attention_mode": attention.name(),
        "pooling": "last",
        "max_length": null,
        "readout_dtype": "float32",
    });
    if header {
        decision["prompt_layout"] = "header-v1".into();
        decision["temperature_by_questions"] =
            json!({"max_questions": [1, 4, 16], "temperature": [1.046, 1.0, 1.0, 1.0]});
    }
    // The two models that read the state apart from the questions are those that take images in questions.
    if attention == AttentionMode::PrefixBidirectional {
        decision["systemone"] = json!({
            "question_types": ["box", "track"],
            "image_placements": ["state", "instructions", "criteria"],
            "box_calibration": [[0.0, 0.0], [0.25, 0.5], [1.0, 1.0]],
        });
    }
    decision
}

fn decider_decision(temperature: f64, codes: &[(String, u32)]) -> Value {
    let (codes, tokens): (Vec<String>, Vec<u32>) = codes.iter().cloned().unzip();
    json!({
        "format_version": 2,
        "codes": codes,
        "token_ids": tokens,
        "temperature": temperature,
        "attention_mode": AttentionMode::Full.name(),
        "pooling": "last",
        "max_pixels": 1_638_400,
    })
}

fn serving(two_way: bool, labels: &[(String, u32)]) -> Value {
    let mut serving = json!({
        "model": "h2o-lightning-4b",
        "prompt": {
            "layout": "plain",
            "chat_template": true,
            "state_compact": true,
            "enable_thinking": false,
            "system": "You are a decision engine. You read a record and answer one question about it by choosing \
                       exactly one option. Reply with a single letter.",
            "prefill": "Answer:",
            "default_instructions": "Answer the question below.",
            "max_state_tokens": 32000,
        },
        "labels": labels.iter().map(|(label, _)| label).collect::<Vec<_>>(),
        "max_options": labels.len(),
        "temperature": 0.8,
        "noul_floor": 0.801,
    });
    if two_way {
        serving["temperature"] = json!({"choice": 0.75, "noul": 0.8, "score": 0.65});
        serving["noul_floor"] = 0.into();
        serving["two_way"] = json!({"default": "bidirectional"});
        serving["image"] = json!({"max_images": 4, "max_pixels": 1_638_400, "temperature": 1.0});
    }
    serving
}
