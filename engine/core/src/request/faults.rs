//! The faults of a body, and the checks that both APIs share.

use crate::json::Value;
use crate::refusal::{Refusal, fault};
use alloc::{format, string::String, vec::Vec};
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

/// Each method checks one part of the body and returns what it read, which counts only if no fault was added.
#[derive(Default)]
pub struct Faults {
    listed: Vec<Value>,
    listed_bytes: usize,
    unlisted: usize,
}

impl Faults {
    pub fn add(&mut self, path: &[Step], kind: &str, message: &str) {
        if self.listed_bytes > MAX_FAULT_BYTES {
            self.unlisted += 1;
            return;
        }
        let path = path.iter().map(|step| match *step {
            Field(name) => Value::from(name),
            Index(index) => Value::from(index),
        });
        let path: Vec<Value> = path.collect();
        self.listed_bytes += message.len() + path.iter().map(|step| step.show().len()).sum::<usize>();
        self.listed.push(fault(&path, kind, message));
    }

    pub fn finish(mut self) -> Result<(), Refusal> {
        if self.unlisted > 0 {
            self.listed.push(fault(&[], "value_error", &format!("{} more faults are not listed.", self.unlisted)));
        }
        if self.listed.is_empty() { Ok(()) } else { Err(Refusal { status: 422, detail: Value::Array(self.listed) }) }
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
        let (fits, (least, most)) = (allowed.contains(&count), allowed.into_inner());
        if !fits {
            let kind = if count < least { "too_short" } else { "too_long" };
            self.add(path, kind, &format!("There must be {least} to {most} {what}, not {count}."));
        }
        fits
    }

    pub fn model(&mut self, body: &mut Value, names: &[String]) -> Option<String> {
        let model = self.optional_string(body, &[Field("model")])?;
        if !model.starts_with("jev-") && !names.iter().any(|name| model.eq_ignore_ascii_case(name)) {
            let message =
                format!("This server has one model, which answers to `{}` and any `jev-*` name.", names.join("`, `"));
            self.add(&[Field("model")], "unknown_model", &message);
        }
        Some(model)
    }

    pub fn knowledge(&mut self, body: &mut Value) -> (Option<String>, Option<String>) {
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

    pub fn attachments(&mut self, body: &mut Value) {
        for field in ["images", "files", "assets"] {
            if !body.take(field).is_falsy() {
                self.add(&[Field(field)], "unsupported", "This server reads text only.");
            }
        }
    }
}
