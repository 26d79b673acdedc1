//! The signs of a decision model whose prompt hunch does not know.
//!
//! Most such models are a stock Qwen3.5 with other weights. They would load as a chat model, and answer with
//! probabilities that their makers never measured. So they are refused, unless the user names a family.

use crate::verify::{HUB_LISTING, hashes};
use anyhow::{Context, Result, bail};
use hunch_core::family::FamilyName;
use serde_json::Value;
use std::{fs, path::Path};

/// The refusal of a model that only its own prompt, head or base model would ask rightly.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownPrompt(String);

/// The models that a file of their own tells, each with its name and that file.
const NAMED: [(&str, &str); 3] =
    [("KnowLine", "knowline_server.py"), ("JevK5", "jevk5_config.json"), ("Decider", "decider_config.json")];
const ADAPTER: &str = "adapter_config.json";
const INSTEAD: &str = "Serve it with its makers' code, or take a model of the catalogue, such as \
    pplx-decider-flash-v1.3";

/// The words that show a head, in the name of a tensor or of a file of weights.
const HEAD_WORDS: [&str; 6] = ["head", "readout", "pointer", "classifier", "score", "scorer"];
const WEIGHT_ENDS: [&str; 5] = [".safetensors", ".pt", ".pth", ".bin", ".npz"];
/// The words that show a decision model, in the name of a file of settings or of a program.
const SETTING_WORDS: [&str; 10] = [
    "decision",
    "decisions",
    "decider",
    "jev",
    "openjev",
    "knowline",
    "systemone",
    "calibration",
    "temperature",
    "temperatures",
];
const SETTING_ENDS: [&str; 2] = [".json", ".py"];

/// The names of a folder's files, and of the signs that its repository has and that were not downloaded.
pub fn file_names(dir: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read the folder {}", dir.display()))?;
    let mut names: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    // What is wrong with the list is for the verifier to say.
    let listing = fs::read_to_string(dir.join(HUB_LISTING)).unwrap_or_default();
    names.extend(hashes::parse_signs(&listing).unwrap_or_default());
    names.sort();
    Ok(names)
}

/// Whether a file of this name can show that its model is no chat model.
pub fn is_sign(name: &str) -> bool {
    let ends_in = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    name == ADAPTER
        || FamilyName::ALL.iter().any(|family| family.facts().signs.contains(&name))
        || NAMED.iter().any(|(_, file)| *file == name)
        || ends_in(&WEIGHT_ENDS) && is_head(name)
        || ends_in(&SETTING_ENDS) && has_word(name, &SETTING_WORDS)
}

/// Refuses the files of an adapter, or of a model that is known by name, whatever else is beside them.
pub fn refuse_named(names: &[String]) -> Result<()> {
    let has = |file: &str| names.iter().any(|name| name == file);
    if has(ADAPTER) {
        bail!(UnknownPrompt(format!(
            "{ADAPTER} shows a LoRA adapter, such as Kev's, and hunch applies none. If it adapts a model that hunch \
             serves, merge it into that model's weights, in a folder without {ADAPTER}. Kev has a prompt and a head \
             of its own. {INSTEAD}"
        )));
    }
    match NAMED.iter().find(|(_, file)| has(file)) {
        Some((model, file)) => Err(not_chat(&format!("{file} shows that this is {model}, a decision model"))),
        None => Ok(()),
    }
}

/// Refuses a repository of KnowLine by its name. Release 0.1.0 downloaded those without the file that tells them.
pub fn refuse_repository(repository: &str) -> Result<()> {
    if has_word(repository, &["knowline"]) {
        return Err(not_chat("its name shows that this is KnowLine, a decision model"));
    }
    Ok(())
}

/// Refuses a `decision_config.json` that has no `joint_config.json` beside it, unless it says whose it is.
pub(super) fn refuse_early_decider(decision_config: &Value) -> Result<()> {
    if !decision_config["format_id"].is_null() {
        return Ok(());
    }
    bail!(UnknownPrompt(
        "decision_config.json has no `format_id`, as d3's has, and there is no joint_config.json, as pplx-decider has \
         since v1.2. These are the files of pplx-decider v1 and v1.1, whose prompt hunch does not know: take \
         pplx-decider-v1.3 or pplx-decider-flash-v1.3. If it is a later release, copy the whole model again"
            .into()
    ))
}

/// What shows, if anything does, that a model of no family is no chat model either. `config` is its `config.json`.
pub(super) fn sign(names: &[String], config: &Value, tensors: &[&str]) -> Option<String> {
    let is_generator = |class: &&str| class.ends_with("ForCausalLM") || class.ends_with("ForConditionalGeneration");
    let file = names.iter().find(|name| is_sign(name)).cloned();
    let class = config["architectures"][0].as_str().filter(|class| !is_generator(class));
    let tensor = tensors.iter().find(|name| is_head(name));
    file.or(class.map(|class| format!("config.json's architecture {class}")))
        .or(tensor.map(|name| format!("the tensor {name}")))
}

/// The refusal of a model that has such a [`sign`].
pub(super) fn refusal(sign: &str) -> anyhow::Error {
    not_chat(&format!("{sign} is the sign of a decision model"))
}

fn not_chat(finding: &str) -> anyhow::Error {
    anyhow::Error::new(UnknownPrompt(format!(
        "{finding} whose prompt hunch does not know. Asked as a chat model, it would give other probabilities than \
         its makers'. {INSTEAD}. To ask it zero-shot regardless, set the family to `chat`"
    )))
}

/// A chat model's own head is no sign, nor is that of the layer which drafts its text.
fn is_head(name: &str) -> bool {
    has_word(name, &HEAD_WORDS) && !has_word(name, &["lm", "mtp"])
}

fn has_word(name: &str, words: &[&str]) -> bool {
    let mut own_words = name.split(|character: char| !character.is_ascii_alphanumeric());
    own_words.any(|own| words.iter().any(|word| own.eq_ignore_ascii_case(word)))
}
