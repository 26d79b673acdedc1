//! The file of `--questions`: a request that lacks only its state.

use super::images::add_images;
use super::row::questions;
use super::text::Text;
use anyhow::{Result, ensure};
use hunch_core::boxes::BoxReadout;
use hunch_core::image::ImageRules;
use hunch_core::json::{self, Value};
use hunch_core::request::Reader;
use std::io::Read;
use std::path::Path;

pub struct Template(Vec<(String, Value)>);

impl Template {
    /// Reads a request's `questions`, or a request with no `state`.
    pub fn read(path: &Path, image_columns: usize) -> Result<Template> {
        let mut bytes = Vec::new();
        Text::new(&std::fs::read(path)?[..], None)?.read_to_end(&mut bytes)?;
        let value = json::parse(&bytes)?;
        let is_request =
            value.get("questions").is_some_and(|inner| inner.get("type").and_then(Value::as_str).is_none());
        let template = Template(match value {
            Value::Object(fields) if is_request => fields,
            questions => vec![("questions".into(), questions)],
        });
        ensure!(template.0.iter().all(|(key, _)| key != "state"), "it has a `state`, but that comes from each row");
        let mut trial = template.request("".into());
        trial.take("model");
        // Any model's rules: those of the one that is asked are applied to each row.
        let boxes = Some(BoxReadout { temperature: 1.0, calibration: Vec::new() });
        let rules = ImageRules { in_instructions: true, in_criteria: true, boxes, ..ImageRules::default() };
        add_images(&mut trial, vec!["".into(); image_columns]);
        Reader { names: &[], images: &Ok(rules) }.system_one(trial, Vec::new())?;
        Ok(template)
    }

    pub fn request(&self, state: Value) -> Value {
        Value::Object([("state".into(), state)].into_iter().chain(self.0.iter().cloned()).collect())
    }

    pub fn question_names(&self) -> Vec<String> {
        questions(&self.request(Value::Null)).iter().map(|(name, _)| name.clone()).collect()
    }
}
