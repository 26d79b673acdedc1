//! H2O-Lightning's `serve_config.json`, which holds every setting in which its releases differ.

use crate::files::{self, only, optional, required};
use anyhow::{Context, Result, ensure};
use hunch_core::answer::is_noul_floor;
use hunch_core::family::{AttentionMode, Calibration, Family, Lightning, TemperatureTable, Temperatures, Template};
use hunch_core::request::MAX_CHOICE_OPTIONS;
use serde_json::Value;
use std::{num::NonZeroUsize, path::Path};

pub const FILE: &str = "serve_config.json";
/// A release with this script reads any state whole that fits the context.
const SELECTOR: &str = "selector_v2.py";
const CONTEXT_TOKENS: usize = 40_960;
const MAX_STATE_TOKENS: usize = 32_000;

pub fn read(dir: &Path, max_positions: usize) -> Result<Family> {
    parse(&files::read_object(&dir.join(FILE))?, max_positions, dir.join(SELECTOR).exists()).context(FILE)
}

fn parse(file: &Value, max_positions: usize, has_selector: bool) -> Result<Family> {
    let mut codes: Vec<String> = required(file, "labels")?;
    codes.truncate(optional(file, "max_options")?.unwrap_or(MAX_CHOICE_OPTIONS).min(MAX_CHOICE_OPTIONS));
    ensure!(codes.len() >= 2, "`labels` and `max_options` leave {} labels, but there must be at least 2", codes.len());

    let causal = calibration(file, None)?;
    let two_way = block(file, "two_way")?.map(|block| two_way(block, causal).context("`two_way`")).transpose()?;
    let prompt = block(file, "prompt")?.unwrap_or(&Value::Null);
    let mut lightning = lightning(prompt, causal, two_way.map(|(_, calibration)| calibration)).context("`prompt`")?;
    if has_selector {
        lightning.max_state_tokens = None;
    }
    Ok(Family {
        template: Template::Lightning(Box::new(lightning)),
        attention: two_way.map_or(AttentionMode::Causal, |(default, _)| default),
        codes,
        temperature: TemperatureTable::constant(1.0),
        context_tokens: CONTEXT_TOKENS.min(max_positions),
    })
}

fn block<'a>(file: &'a Value, key: &str) -> Result<Option<&'a Value>> {
    let found = &file[key];
    ensure!(found.is_null() || found.is_object(), "`{key}` is {found}, but it must be an object");
    Ok(found.is_object().then_some(found))
}

fn lightning(prompt: &Value, causal: Calibration, two_way: Option<Calibration>) -> Result<Lightning> {
    only(prompt, "layout", "plain")?;
    only(prompt, "chat_template", true)?;
    only(prompt, "state_compact", true)?;
    only(prompt, "enable_thinking", false)?;
    let text = |key, otherwise: &str| optional(prompt, key).map(|text| text.unwrap_or_else(|| otherwise.to_string()));
    Ok(Lightning {
        system: text("system", "")?,
        prefill: text("prefill", "Answer:")?,
        default_instructions: text("default_instructions", "Answer the question below.")?,
        max_state_tokens: Some(optional(prompt, "max_state_tokens")?.map_or(MAX_STATE_TOKENS, NonZeroUsize::get)),
        causal,
        two_way,
    })
}

/// The default mask, and the two-way mask's calibration.
fn two_way(block: &Value, causal: Calibration) -> Result<(AttentionMode, Calibration)> {
    let name = optional::<String>(block, "default")?.unwrap_or("bidirectional".into());
    let default = AttentionMode::parse(&name).filter(|&mode| mode != AttentionMode::PrefixBidirectional);
    let default = default.with_context(|| format!("`default` is \"{name}\", not \"causal\" or \"bidirectional\""))?;
    Ok((default, calibration(block, Some(causal))?))
}

fn calibration(object: &Value, fallback: Option<Calibration>) -> Result<Calibration> {
    let temperatures = match (&object["temperature"], fallback) {
        (Value::Null, Some(fallback)) => fallback.temperatures,
        (Value::Object(types), _) => {
            ensure!(types.len() == 3, "`temperature` must be a number, or have exactly `choice`, `noul` and `score`");
            let [noul, choice, score] = ["noul", "choice", "score"]
                .map(|key| temperature(&object["temperature"], key).context("`temperature`"));
            Temperatures { noul: noul?, choice: choice?, score: score? }
        }
        _ => temperature(object, "temperature").map(|all| Temperatures { noul: all, choice: all, score: all })?,
    };
    let noul_floor = optional(object, "noul_floor")?.unwrap_or(fallback.map_or(0.0, |fallback| fallback.noul_floor));
    ensure!(is_noul_floor(noul_floor), "`noul_floor` is {noul_floor}, but it must be 0, or between 0.5 and 1");
    Ok(Calibration { temperatures, noul_floor })
}

fn temperature(object: &Value, key: &str) -> Result<f64> {
    let temperature = required(object, key)?;
    ensure!((0.05..=20.0).contains(&temperature), "`{key}` is {temperature}, but it must be from 0.05 to 20");
    Ok(temperature)
}
