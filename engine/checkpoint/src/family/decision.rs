//! What makes a backbone a d3 model: `decision_config.json` and `readout.safetensors`. pplx-decider has both too.

use crate::config::Config;
use crate::files::{self, only, optional, required};
use crate::{Tensors, Tokenizer};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::boxes::{BoxReadout, STEPS};
use hunch_core::family::{AttentionMode, Family, SpecialTokens, TemperatureTable, Template, Tokenizer as _};
use hunch_core::formats::{from_bf16, to_bf16};
use hunch_core::image::ImageRules;
use serde_json::Value;
use std::{num::NonZeroUsize, path::Path};

pub const FILE: &str = "decision_config.json";
const READOUT: &str = "readout.safetensors";

#[derive(Debug, Clone)]
pub struct Decision {
    pub family: Family,
    pub(super) token_ids: Vec<u32>,
    pub(super) bf16_readout: bool,
}

impl Decision {
    pub fn read(dir: &Path, config: &Config) -> Result<Self> {
        Self::parse(&files::read_object(&dir.join(FILE))?, config.max_positions).context(FILE)
    }

    fn parse(file: &Value, max_positions: usize) -> Result<Self> {
        required::<String>(file, "format_id")?;
        only(file, "format_id", "d3-code-readout-v1")?;
        only(file, "format_version", 1)?;
        only(file, "prompt", "d3")?;
        only(file, "pooling", "last")?;
        let template = match optional::<String>(file, "prompt_layout")?.as_deref() {
            None | Some("plain") => Template::Plain,
            Some("header-v1") => Template::Header,
            Some(other) => bail!("`prompt_layout` is \"{other}\", but only \"header-v1\" and \"plain\" are supported"),
        };
        let attention = match optional::<String>(file, "attention_mode")? {
            None => AttentionMode::Causal,
            Some(name) => AttentionMode::ALL.into_iter().find(|mode| mode.name() == name).with_context(|| {
                let known = AttentionMode::ALL.map(AttentionMode::name);
                format!("`attention_mode` is \"{name}\", but only {known:?} are supported")
            })?,
        };
        let bf16_readout = match optional::<String>(file, "readout_dtype")?.as_deref() {
            None | Some("float32") => false,
            Some("bfloat16") => true,
            Some(other) => bail!("`readout_dtype` is \"{other}\", but only \"float32\" and \"bfloat16\" are supported"),
        };
        let (codes, token_ids) = codes(file)?;
        let max_length = optional::<NonZeroUsize>(file, "max_length")?;
        let context_tokens = max_length.map_or(max_positions, |length| length.get().min(max_positions));
        let images = image_rules(file, codes.len()).context(FILE).map_err(|fault| crate::tower::unsupported(&fault));
        let family = Family { template, attention, codes, temperature: temperature(file)?, context_tokens, images };
        Ok(Self { family, token_ids, bf16_readout })
    }

    /// The readout needs no token ids, but they show whether the tokenizer is the one the model was trained with.
    pub fn check_codes(&self, tokenizer: &Tokenizer) -> Result<()> {
        for (code, &id) in self.family.codes.iter().zip(&self.token_ids) {
            let tokens = tokenizer.encode(code, SpecialTokens::Text)?;
            ensure!(
                tokens == [id],
                "{FILE} says that the code {code} is token {id}, but tokenizer.json makes it {tokens:?}: \
                 they belong to different models"
            );
        }
        Ok(())
    }

    /// The head's weights, `[codes, hidden]`. Its file is not in the index.
    pub fn readout(&self, dir: &Path, hidden: usize) -> Result<Vec<f32>> {
        let file = Tensors::open_file(dir, READOUT)?;
        let values = file.floats("weight", &[self.family.codes.len(), hidden])?;
        Ok(if self.bf16_readout { values.into_iter().map(|value| from_bf16(to_bf16(value))).collect() } else { values })
    }
}

/// What the options are called in the prompt, and the token of each.
pub(super) fn codes(file: &Value) -> Result<(Vec<String>, Vec<u32>)> {
    let codes: Vec<String> = required(file, "codes")?;
    let token_ids: Vec<u32> = required(file, "token_ids")?;
    ensure!(
        codes.len() >= 2 && codes.len() == token_ids.len(),
        "there are {} `codes` and {} `token_ids`, but there must be as many of each, and at least 2",
        codes.len(),
        token_ids.len()
    );
    Ok((codes, token_ids))
}

/// Where images may stand, and whether boxes are found. Only the models that were trained on either have `systemone`.
fn image_rules(file: &Value, codes: usize) -> Result<ImageRules> {
    let systemone = &file["systemone"];
    let lists = |key: &str, item: &str| {
        let listed: Vec<String> = optional(systemone, key)?.unwrap_or_default();
        anyhow::Ok(listed.iter().any(|listed| listed == item))
    };
    Ok(ImageRules {
        in_instructions: lists("image_placements", "instructions")?,
        in_criteria: lists("image_placements", "criteria")?,
        boxes: lists("question_types", "box")?.then(|| box_readout(file, codes)).transpose()?,
        ..ImageRules::default()
    })
}

fn box_readout(file: &Value, codes: usize) -> Result<BoxReadout> {
    ensure!(codes >= STEPS, "a box needs {STEPS} `codes`, but there are {codes}");
    let temperature: f64 = optional(file, "temperature")?.unwrap_or(1.0);
    ensure!(temperature.is_normal() && temperature > 0.0, "`temperature` is {temperature}, but it must be positive");
    let calibration: Vec<[f64; 2]> = optional(&file["systemone"], "box_calibration")?.unwrap_or_default();
    let are_shares = calibration.as_flattened().iter().all(|value| (0.0..=1.0).contains(value));
    ensure!(are_shares && calibration.is_sorted_by_key(|[raw, _]| *raw), "`box_calibration` must rise, from 0 to 1");
    Ok(BoxReadout { temperature, calibration })
}

fn temperature(file: &Value) -> Result<TemperatureTable> {
    let (limits, mut temperatures): (Vec<usize>, Vec<f64>) = match &file["temperature_by_questions"] {
        Value::Null => (Vec::new(), vec![optional(file, "temperature")?.unwrap_or(1.0)]),
        table => required(table, "max_questions")
            .and_then(|limits| Ok((limits, required(table, "temperature")?)))
            .context("`temperature_by_questions`")?,
    };
    ensure!(
        temperatures.len() == limits.len() + 1 && limits.is_sorted(),
        "`temperature_by_questions` must have rising `max_questions` and one `temperature` more than those"
    );
    if let Some(wrong) = temperatures.iter().find(|temperature| !temperature.is_normal() || **temperature < 0.0) {
        bail!("a `temperature` is {wrong}, but it must be positive");
    }
    let otherwise = temperatures.remove(limits.len());
    Ok(TemperatureTable { rows: limits.into_iter().zip(temperatures).collect(), otherwise })
}
