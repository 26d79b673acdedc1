//! The faults of a body, and the checks that both APIs share.

use super::media;
use crate::image::ImageSupport;
use crate::json::Value;
use crate::refusal::{Refusal, fault};
use alloc::{borrow::Cow, format, string::String, vec::Vec};
use core::ops::RangeInclusive;

/// Every fault repeats its question's name, so an unbounded list could dwarf the request.
const MAX_FAULT_BYTES: usize = 1 << 20;

pub fn must_be(what: &str, wanted: &str, found: &Value) -> String {
    let found = match found {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    };
    format!("{what} must be {wanted}, not {found}.")
}

/// One step of the path to a fault.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Field(&'a str),
    Index(usize),
}
use Step::{Field, Index};

impl Step<'_> {
    /// A path as a fault's `loc` has it.
    pub fn values(path: &[Step]) -> Vec<Value> {
        let value = |step: &Step| match *step {
            Field(name) => Value::from(name),
            Index(index) => Value::from(index),
        };
        path.iter().map(value).collect()
    }
}

/// What is wrong with a body so far.
///
/// Each method checks one part of the body and returns what it read, which counts only if no fault was added.
pub struct Faults {
    listed: Vec<Value>,
    listed_bytes: usize,
    unlisted: usize,
    /// The fields that were not read, which become [`super::Request::ignored_fields`].
    pub ignored: Vec<String>,
    /// What is said of media that is left in the body.
    media_message: Cow<'static, str>,
    /// Whether the model answers `box` questions.
    pub takes_boxes: bool,
}

impl Faults {
    /// No faults yet, of a body that must be all text.
    pub fn of_text(media_message: impl Into<Cow<'static, str>>) -> Self {
        let media_message = media_message.into();
        Self {
            listed: Vec::new(),
            listed_bytes: 0,
            unlisted: 0,
            ignored: Vec::new(),
            media_message,
            takes_boxes: false,
        }
    }

    /// No faults yet, of a request to a model.
    pub fn of_request(images: &ImageSupport) -> Self {
        match images {
            Ok(rules) => Self { takes_boxes: rules.boxes.is_some(), ..Self::of_text(media::NOT_READ_HERE) },
            Err(reason) => Self::of_text(format!("{} {reason}", media::TEXT_ONLY)),
        }
    }

    /// Refuses the media at `path`.
    pub fn add_media(&mut self, path: &[Step]) {
        self.add(path, "unsupported", &self.media_message.clone());
    }

    pub fn add(&mut self, path: &[Step], kind: &str, message: &str) {
        if self.listed_bytes > MAX_FAULT_BYTES {
            self.unlisted += 1;
            return;
        }
        let path = Step::values(path);
        self.listed_bytes += message.len() + path.iter().map(|step| step.show().len()).sum::<usize>();
        self.listed.push(fault(&path, kind, message));
    }

    /// The names of the ignored fields, if there was no fault.
    pub fn finish(mut self) -> Result<Vec<String>, Refusal> {
        if self.unlisted > 0 {
            self.listed.push(fault(&[], "value_error", &format!("{} more faults are not listed.", self.unlisted)));
        }
        if !self.listed.is_empty() {
            return Err(Refusal { status: 422, detail: Value::Array(self.listed) });
        }
        Ok(self.ignored)
    }

    /// Takes the field of `owner` that ends `path`.
    pub fn required(&mut self, owner: &mut Value, path: &[Step]) -> Option<Value> {
        let Some(&Field(field)) = path.last() else { return None };
        if owner.get(field).is_none() {
            self.add(path, "missing", &format!("`{field}` is required."));
            return None;
        }
        Some(owner.take(field))
    }

    pub fn optional_string(&mut self, owner: &mut Value, path: &[Step]) -> Option<String> {
        let Some(&Field(field)) = path.last() else { return None };
        match owner.take(field) {
            Value::String(text) => return Some(text),
            Value::Null => {}
            other => self.add(path, "string_type", &must_be(&format!("`{field}`"), "a string", &other)),
        }
        None
    }

    pub fn count(&mut self, path: &[Step], what: &str, count: usize, allowed: RangeInclusive<usize>) -> bool {
        let fits = allowed.contains(&count);
        let (least, most) = allowed.into_inner();
        if !fits {
            let kind = if count < least { "too_short" } else { "too_long" };
            self.add(path, kind, &format!("There must be {least} to {most} {what}, not {count}."));
        }
        fits
    }

    pub fn model(&mut self, body: &mut Value, names: &[String]) -> Option<String> {
        let model = self.optional_string(body, &[Field("model")])?;
        let mut own_names = names.iter().map(String::as_str).chain(["default"]);
        if !is_jev(&model) && !own_names.any(|name| model.eq_ignore_ascii_case(name)) {
            let message = format!(
                "This server has one model, which answers to `{}`, `default` and Jev's names.",
                names.join("`, `")
            );
            self.add(&[Field("model")], "unknown_model", &message);
        }
        Some(model)
    }

    pub fn knowledge(&mut self, body: &mut Value) -> (Option<String>, Option<String>) {
        if let Some(text @ Value::String(_)) = body.get("knowledge") {
            self.text_only(&[Field("knowledge")], text);
        }
        let [text, name] = ["knowledge", "knowledge_name"].map(|field| self.optional_string(body, &[Field(field)]));
        let Some(mut text) = text else { return (None, name) };
        if name.is_some() {
            let message = "Only one of `knowledge` and `knowledge_name` may be sent.";
            self.add(&[Field("knowledge_name")], "value_error", message);
        }
        text.truncate(super::trim_knowledge(&text).len());
        if text.is_empty() {
            self.add(&[Field("knowledge")], "value_error", "`knowledge` is blank. Leave it out, or send null.");
        }
        (Some(text), None)
    }

    /// Refuses media in the text that is at `path`.
    pub fn text_only(&mut self, path: &[Step], text: &Value) {
        if let Some(inner) = media::find(text) {
            self.add_media(&[path, &inner].concat());
        }
    }
}

/// `jev` or `jev-*`, alone or as a gateway writes it: `typesafe/jev-1.13`, `typesafe:jev-latest`.
fn is_jev(model: &str) -> bool {
    model.split(['/', ':']).any(|word| word.split('-').next().is_some_and(|stem| stem.eq_ignore_ascii_case("jev")))
}
