//! The small files by which a checkpoint's family is recognized, and which say how it is asked.

use super::preset::{Layout, Preset};
use super::vocabulary::{DECISION_TOKEN, Vocabulary};
use crate::writer::file;
use serde_json::{Value, json};

/// In place of a maker's program, which hunch never runs.
const PLACEHOLDER: &str =
    "\"\"\"A placeholder written by `hunch synth`: the real checkpoint has a program here.\"\"\"\n";

/// Every name that [`files`] gives.
pub const NAMES: [&str; 8] = [
    "decision_config.json",
    "added_tokens.json",
    "inference.py",
    "serve_config.json",
    "h2o_lightning_shim.py",
    "selector_v2.py",
    "joint_head_config.json",
    "joint_schema_model.py",
];

pub fn files(preset: &Preset, vocabulary: &Vocabulary) -> Vec<(&'static str, Vec<u8>)> {
    let placeholder = |name| (name, PLACEHOLDER.into());
    match preset.layout {
        Layout::D3 { attention_mode, header } => {
            vec![("decision_config.json", file(&decision(attention_mode, header, &vocabulary.codes)))]
        }
        Layout::Intern { title, temperature } => {
            let program = format!("{PLACEHOLDER}\nMODEL_NAME = '{title}'\nDEFAULT_TEMPERATURE = {temperature}\n");
            let added = json!({DECISION_TOKEN: vocabulary.tokenizer.added_token(DECISION_TOKEN)});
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
        Layout::Tern(_) | Layout::Chat => Vec::new(),
    }
}

pub fn decision(attention_mode: &str, header: bool, codes: &[(String, u32)]) -> Value {
    let (codes, tokens): (Vec<String>, Vec<u32>) = codes.iter().cloned().unzip();
    let mut decision = json!({
        "format_version": 1,
        "format_id": "d3-code-readout-v1",
        "prompt": "d3",
        "codes": codes,
        "token_ids": tokens,
        "temperature": 1.0,
        "attention_mode": attention_mode,
        "pooling": "last",
        "max_length": null,
        "readout_dtype": "float32",
    });
    if header {
        decision["prompt_layout"] = "header-v1".into();
        decision["temperature_by_questions"] =
            json!({"max_questions": [1, 4, 16], "temperature": [1.046, 1.0, 1.0, 1.0]});
    }
    decision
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
    }
    serving
}
