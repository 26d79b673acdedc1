//! The files of Clef's and Tern's joint head.

use crate::config::Config;
use crate::{Tensors, files, joint};
use anyhow::{Context, Result, ensure};
use hunch_core::model::{Head, Model};
use std::path::Path;

const JOINT_CONFIG: &str = "joint_head_config.json";
const JOINT_WEIGHTS: &str = "joint_head.safetensors";
const TERN_WEIGHTS: &str = "clef_head.safetensors";
const TERN_PREFIX: &str = "pooler.head.";

/// Reads the joint head from Clef's files or from Tern's, whichever prompt it is asked with.
pub fn read(dir: &Path, config: &Config, tensors: &Tensors, model: &Model) -> Result<Head> {
    let embedding = &model.embedding;
    let lm_head = || match config.ties_embedding(tensors) {
        true => Ok(embedding.clone()),
        false => tensors.projection("lm_head", embedding.rows, embedding.columns),
    };
    let top = files::read_object(&dir.join("config.json"))?;
    let joint = if top["clef_head"].is_null() {
        ensure!(dir.join(JOINT_CONFIG).exists(), "{JOINT_CONFIG} is missing, and config.json has no `clef_head`");
        let sizes = files::read_object(&dir.join(JOINT_CONFIG))?;
        joint::read(&sizes, &Tensors::open_file(dir, JOINT_WEIGHTS)?, "", lm_head()?).context(JOINT_CONFIG)?
    } else {
        files::only(&top, "clef_head_file", TERN_WEIGHTS).context("config.json")?;
        let is_indexed = tensors.contains(&format!("{TERN_PREFIX}hidden_norm.weight"));
        let apart = (!is_indexed).then(|| Tensors::open_file(dir, TERN_WEIGHTS)).transpose()?;
        let head = apart.as_ref().unwrap_or(tensors);
        joint::read(&top["clef_head"], head, TERN_PREFIX, lm_head()?).context("config.json's `clef_head`")?
    };
    Ok(Head::Joint(Box::new(joint)))
}
