//! pplx-decider's settings: `joint_config.json`, which names the prompt, and its own form of `decision_config.json`.

use super::decision::{self, Decision};
use crate::files::{self, only, required};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::family::{AttentionMode, Family, TemperatureTable, Template};
use hunch_core::image::ImageRules;
use serde_json::{Value, json};
use std::path::Path;

pub const FILE: &str = "joint_config.json";
/// What the makers' code takes where `decision_config.json` is silent.
const DEFAULT_PIXELS: usize = 262_144;

/// The whole of `joint_config.json`: v1.2's if its questions are numbered, and else v1.3's.
pub fn joint_config(is_numbered: bool) -> Value {
    let mut file = json!({
        "version": 3,
        "template": "joint-question-inline-readout-v1",
        "marker": "<|fim_suffix|>",
        "readout_offset": 0,
        "max_questions": null,
        "max_length": null,
        "usage": "nonpadding_joint_sequence_including_template_and_image_positions",
    });
    if !is_numbered {
        file["version"] = 4.into();
        file["template"] = "joint-chunked-readout-v1".into();
        file["separator"] = "<|fim_middle|>".into();
    }
    file
}

pub fn read(dir: &Path, max_positions: usize) -> Result<Decision> {
    let template = template(&files::read_object(&dir.join(FILE))?).context(FILE)?;
    settings(&files::read_object(&dir.join(decision::FILE))?, template, max_positions).context(decision::FILE)
}

/// The makers refuse any content but that of their protocols, since each key stands for a part of the prompt.
fn template(file: &Value) -> Result<Template> {
    const KNOWN: &str = "hunch knows the prompts of pplx-decider v1.2 and v1.3";
    let version: u64 = required(file, "version")?;
    let template = match version {
        3 => Template::DeciderNumbered,
        4 => Template::DeciderApart,
        _ => bail!("`version` is {version}, but {KNOWN} only, which are versions 3 and 4"),
    };
    let known = joint_config(template == Template::DeciderNumbered);
    let mut keys = [&known, file].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    if let Some(key) = keys.find(|key| file.get(key) != known.get(key)) {
        let [found, wanted] = [file, &known].map(|object| object.get(key).map_or("absent".into(), Value::to_string));
        bail!("`{key}` is {found}, but in version {version} it is {wanted}: {KNOWN} only");
    }
    Ok(template)
}

fn settings(file: &Value, template: Template, max_positions: usize) -> Result<Decision> {
    required::<u64>(file, "format_version")?;
    only(file, "format_version", 2)?;
    required::<String>(file, "attention_mode")?;
    only(file, "attention_mode", AttentionMode::Full.name())?;
    only(file, "pooling", "last")?;
    let temperature: f64 = required(file, "temperature")?;
    ensure!(temperature.is_normal() && temperature > 0.0, "`temperature` is {temperature}, but it must be positive");
    let (codes, token_ids) = decision::codes(file)?;
    let images = match super::most_pixels(file, DEFAULT_PIXELS).context(decision::FILE) {
        Ok(most_pixels) => Ok(ImageRules { most_pixels, ..ImageRules::default() }),
        Err(fault) => Err(crate::tower::unsupported(&fault)),
    };
    let family = Family {
        template,
        attention: AttentionMode::Full,
        codes,
        temperature: TemperatureTable::constant(temperature),
        context_tokens: max_positions,
        images,
    };
    Ok(Decision { family, token_ids, bf16_readout: false })
}
