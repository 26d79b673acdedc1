//! H2O-Lightning's `serve_config.json`, which holds every setting in which its releases differ.
//!
//! Its `noul_floor` is not read: it would report 0.51 as 0.801.

use crate::files::{self, only, optional, required};
use anyhow::{Context, Result, ensure};
use hunch_core::family::{AttentionMode, Family, Lightning, TemperatureTable, Temperatures, Template};
use hunch_core::image::{ImageRules, MOST_IMAGES};
use hunch_core::request::MAX_CHOICE_OPTIONS;
use serde_json::Value;
use std::{num::NonZeroUsize, path::Path};

pub const FILE: &str = "serve_config.json";
/// A release with this script reads any state whole that fits the context.
const SELECTOR: &str = "selector_v2.py";
const CONTEXT_TOKENS: usize = 40_960;
/// What the makers' server takes where the `image` block is silent.
const DEFAULT_IMAGES: usize = 4;
const DEFAULT_PIXELS: usize = 1_048_576;

pub fn read(dir: &Path, max_positions: usize) -> Result<Family> {
    parse(&files::read_object(&dir.join(FILE))?, max_positions, dir.join(SELECTOR).exists()).context(FILE)
}

fn parse(file: &Value, max_positions: usize, has_selector: bool) -> Result<Family> {
    let mut codes: Vec<String> = required(file, "labels")?;
    codes.truncate(optional(file, "max_options")?.unwrap_or(MAX_CHOICE_OPTIONS).min(MAX_CHOICE_OPTIONS));
    ensure!(codes.len() >= 2, "`labels` and `max_options` leave {} labels, but there must be at least 2", codes.len());

    let causal = temperatures(file, None)?;
    let two_way = block(file, "two_way")?.map(|block| two_way(block, causal).context("`two_way`")).transpose()?;
    let prompt = block(file, "prompt")?.unwrap_or(&Value::Null);
    let mut lightning = lightning(prompt, causal, two_way.map(|(_, temperatures)| temperatures)).context("`prompt`")?;
    if has_selector {
        lightning.max_state_tokens = None;
    }
    let images = match &file["image"] {
        Value::Null => Err(format!("This release's {FILE} has no `image` block, so it was not trained on images.")),
        _ => image_rules(file, &mut lightning).context(FILE).map_err(|fault| crate::tower::unsupported(&fault)),
    };
    Ok(Family {
        images,
        template: Template::Lightning(Box::new(lightning)),
        attention: two_way.map_or(AttentionMode::Causal, |(default, _)| default),
        codes,
        temperature: TemperatureTable::constant(1.0),
        context_tokens: CONTEXT_TOKENS.min(max_positions),
    })
}

/// Reads the `image` block, and gives `lightning` its temperatures for images.
fn image_rules(file: &Value, lightning: &mut Lightning) -> Result<ImageRules> {
    let image = &file["image"];
    let or =
        |object: &Value, key, otherwise| if object[key].is_null() { Ok(otherwise) } else { temperature(object, key) };
    lightning.causal_with_images = or(image, "temperature", lightning.causal.choice)?;
    lightning.two_way_with_images = or(&file["two_way"], "image_temperature", lightning.causal_with_images)?;
    let most_pixels = super::most_pixels(image, DEFAULT_PIXELS)?;
    let most_images = optional(image, "max_images")?.map_or(DEFAULT_IMAGES, NonZeroUsize::get).min(MOST_IMAGES);
    Ok(ImageRules {
        most_images,
        most_pixels,
        reads_bare_base64: true,
        shows_an_asset_once: true,
        ..Default::default()
    })
}

fn block<'a>(file: &'a Value, key: &str) -> Result<Option<&'a Value>> {
    let found = &file[key];
    ensure!(found.is_null() || found.is_object(), "`{key}` is {found}, but it must be an object");
    Ok(found.is_object().then_some(found))
}

fn lightning(prompt: &Value, causal: Temperatures, two_way: Option<Temperatures>) -> Result<Lightning> {
    only(prompt, "layout", "plain")?;
    only(prompt, "chat_template", true)?;
    only(prompt, "state_compact", true)?;
    only(prompt, "enable_thinking", false)?;
    let default = Lightning::default();
    Ok(Lightning {
        system: optional(prompt, "system")?.unwrap_or(default.system),
        prefill: optional(prompt, "prefill")?.unwrap_or(default.prefill),
        default_instructions: optional(prompt, "default_instructions")?.unwrap_or(default.default_instructions),
        max_state_tokens: optional(prompt, "max_state_tokens")?.map(NonZeroUsize::get).or(default.max_state_tokens),
        causal,
        two_way,
        ..default
    })
}

/// The default mask, and the two-way mask's temperatures.
fn two_way(block: &Value, causal: Temperatures) -> Result<(AttentionMode, Temperatures)> {
    let name = optional::<String>(block, "default")?.unwrap_or("bidirectional".into());
    let default = AttentionMode::parse(&name).filter(|&mode| mode != AttentionMode::PrefixBidirectional);
    let default = default.with_context(|| format!("`default` is \"{name}\", not \"causal\" or \"bidirectional\""))?;
    Ok((default, temperatures(block, Some(causal))?))
}

fn temperatures(object: &Value, fallback: Option<Temperatures>) -> Result<Temperatures> {
    match (&object["temperature"], fallback) {
        (Value::Null, Some(fallback)) => Ok(fallback),
        (Value::Object(types), _) => {
            ensure!(types.len() == 3, "`temperature` must be a number, or have exactly `choice`, `noul` and `score`");
            let [noul, choice, score] = ["noul", "choice", "score"]
                .map(|key| temperature(&object["temperature"], key).context("`temperature`"));
            Ok(Temperatures { noul: noul?, choice: choice?, score: score? })
        }
        _ => temperature(object, "temperature").map(|all| Temperatures { noul: all, choice: all, score: all }),
    }
}

fn temperature(object: &Value, key: &str) -> Result<f64> {
    let temperature = required(object, key)?;
    ensure!((0.05..=20.0).contains(&temperature), "`{key}` is {temperature}, but it must be from 0.05 to 20");
    Ok(temperature)
}
