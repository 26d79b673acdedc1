//! A d3 model is saved as a bare backbone, which engines for text generation do not load. Converted, it is laid out as
//! d3-ultra-NVFP4 is: `model.` before every name, and an LM head of zeros but for the readout at its codes' tokens.

use super::files;
use anyhow::Result;
use hunch_checkpoint::{Checkpoint, Stored};
use hunch_core::family::FamilyName;
use hunch_core::formats::to_bf16;
use hunch_core::model::Head;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::{ops::Range, path::Path};

pub const PREFIX: &str = "model.";

pub struct Generator {
    /// The shape of the LM head.
    pub shape: [usize; 2],
    /// The LM head's rows that are not zero, in BF16, by token.
    pub rows: BTreeMap<usize, Vec<u8>>,
}

impl Generator {
    /// `None` for a checkpoint that keeps its names.
    pub fn of(dir: &Path, checkpoint: &Checkpoint, stored: &BTreeMap<String, Stored>) -> Result<Option<Self>> {
        let Checkpoint { model, family, .. } = checkpoint;
        let is_bare = stored.keys().all(|name| name.starts_with("language_model.") || name.starts_with("visual."));
        if !is_bare || family.template.family() != FamilyName::D3 {
            return Ok(None);
        }
        let Head::Codes(readout) = &model.head else {
            return Ok(None);
        };
        let tokens: Vec<usize> =
            serde_json::from_value(files::read_json(&dir.join("decision_config.json"))?["token_ids"].take())?;
        let shape = [model.embedding.rows, model.embedding.columns];
        let bf16 = |row: &[f32]| row.iter().flat_map(|&value| to_bf16(value).to_le_bytes()).collect();
        Ok(Some(Self { shape, rows: tokens.into_iter().zip(readout.chunks(shape[1]).map(bf16)).collect() }))
    }

    pub fn lm_head(&self, rows: Range<usize>) -> Vec<u8> {
        let row_bytes = 2 * self.shape[1];
        let mut bytes = vec![0; rows.len() * row_bytes];
        for (token, row) in self.rows.range(rows.clone()) {
            bytes[(token - rows.start) * row_bytes..][..row_bytes].copy_from_slice(row);
        }
        bytes
    }

    pub fn declare(&self, config: &mut Value) {
        config["architectures"] = json!(["Qwen3_5ForConditionalGeneration"]);
        config["tie_word_embeddings"] = false.into();
        if let Some(text) = config.get_mut("text_config") {
            text["tie_word_embeddings"] = false.into();
            // A bare backbone has no such layer, whatever its config says.
            text["mtp_num_hidden_layers"] = 0.into();
        }
        // They name the maker's classes for the bare backbone.
        if let Some(top) = config.as_object_mut() {
            top.retain(|key, _| !["auto_map", "custom_pipelines"].contains(&key.as_str()));
        }
    }
}
