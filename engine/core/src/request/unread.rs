//! The fields that are left once a body has been read. Those that were meant for the model are refused, and the
//! others are named to the client.

use super::faults::Faults;
use super::faults::Step::{self, Field};
use super::media;
use crate::json::Value;
use alloc::{format, string::String, vec::Vec};

/// The most names that are listed. With [`MOST_NAME_BYTES`] it keeps them within the 4 KiB that proxies allow all of a
/// response's headers.
const MOST_NAMES: usize = 24;
const MOST_NAME_BYTES: usize = 64;
/// Ends a name that was cut, and the list if it was.
const MORE: &str = "...";
/// A longer name is no misspelling of ours.
const MOST_COMPARED_CHARACTERS: usize = 32;
/// What clients keep beside a question for their own use, and never its wording.
const BOOKKEEPING: [&str; 9] = ["id", "name", "key", "tag", "tags", "label", "expected", "meta", "metadata"];

/// The fields of `object` that hold something. Reading a field leaves null in its place.
fn left(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = if let Value::Object(fields) = object { &fields[..] } else { &[] };
    fields.iter().filter(|(_, value)| *value != Value::Null).map(|(name, value)| (name.as_str(), value))
}

fn holds_text(value: &Value) -> bool {
    super::is_text(value) && !value.is_falsy()
}

/// A name without its case and its punctuation.
fn folded(name: &str) -> String {
    let kept = name.chars().filter(|character| character.is_alphanumeric()).take(MOST_COMPARED_CHARACTERS);
    kept.map(|character| character.to_ascii_lowercase()).collect()
}

/// One slip of the hand away, or two if it starts alike: `acknowledge` is a word of its own.
fn is_near(folded_name: &str, known: &str) -> bool {
    let name = folded_name.as_bytes();
    let known = known.as_bytes();
    is_within(name, known, if name.first() == known.first() { 2 } else { 1 })
}

/// Whether so many insertions, deletions and substitutions turn one into the other.
fn is_within(one: &[u8], other: &[u8], edits: usize) -> bool {
    match (one, other) {
        ([a, one @ ..], [b, other @ ..]) if a == b => is_within(one, other, edits),
        ([], rest) | (rest, []) => rest.len() <= edits,
        _ if edits == 0 || one.len().abs_diff(other.len()) > edits => false,
        _ => [(1, 1), (1, 0), (0, 1)].into_iter().any(|(a, b)| is_within(&one[a..], &other[b..], edits - 1)),
    }
}

/// The field of knowledge that a name is a near miss of.
fn meant_knowledge(folded_name: &str) -> Option<&'static str> {
    if is_near(folded_name, "knowledgename") {
        return Some("knowledge_name");
    }
    is_near(folded_name, "knowledge").then_some("knowledge")
}

/// A name as a header or a terminal can show it: all but letters, digits, `_`, `-` and `.` is percent-encoded.
fn escaped(name: &str) -> String {
    let mut text = String::new();
    for byte in name.bytes() {
        if text.len() >= MOST_NAME_BYTES {
            return text + MORE;
        } else if byte.is_ascii_alphanumeric() || b"_-.".contains(&byte) {
            text.push(byte.into());
        } else {
            text += &format!("%{byte:02X}");
        }
    }
    if text.is_empty() { "\"\"".into() } else { text }
}

impl Faults {
    /// What is left of the body itself.
    pub fn unread_in_body(&mut self, body: &Value, has_knowledge: bool) {
        // These come first in the list, so that those of many questions cannot crowd them out.
        let inner = core::mem::take(&mut self.ignored);
        for (name, value) in left(body) {
            let folded_name = folded(name);
            let message = if value.is_falsy() {
                None
            } else if is_near(&folded_name, "instructions") {
                let remedy = "Send shared text as `knowledge`, and a question's own as its `instructions`.";
                Some(format!("No model reads `instructions` at the top level. {remedy}"))
            } else if let Some(meant) = meant_knowledge(&folded_name) {
                Some(format!("This field would not be read. Call it `{meant}`."))
            } else if folded_name.starts_with("knowledge") && holds_text(value) && !has_knowledge {
                let remedy = "Send a text as `knowledge`, or a document's name as `knowledge_name`.";
                Some(format!("This field would not be read. {remedy}"))
            } else {
                None
            };
            match message {
                Some(message) => self.add(&[Field(name)], "value_error", &message),
                None => self.unread_field(&[], name, value),
            }
        }
        inner.into_iter().for_each(|name| self.ignore(name));
    }

    /// What is left of the question at `path`. `missing` holds those of `instructions` and `criteria` that it could
    /// have and has not. Returns whether a field was refused as one of them.
    pub fn unread_in_question(&mut self, path: &[Step], question: &Value, missing: &[&str]) -> bool {
        let mut is_misnamed = false;
        for (name, value) in left(question) {
            let folded_name = folded(name);
            let is_clients_own = BOOKKEEPING.contains(&folded_name.as_str()) || name.starts_with("x_");
            let message = if !holds_text(value) || is_clients_own || is_media(name, value) {
                None
            } else if let Some(meant) = meant_knowledge(&folded_name) {
                Some(format!("This field would not be read. `{meant}` goes at the top level."))
            } else if missing.contains(&"criteria") && is_near(&folded_name, "criteria") {
                Some("This field would not be read. Call it `criteria`.".into())
            } else if missing.contains(&"instructions") {
                Some("This text would not be read. A question's wording goes in `instructions`.".into())
            } else {
                None
            };
            match message {
                Some(message) => {
                    is_misnamed = true;
                    self.add(&[path, &[Field(name)]].concat(), "value_error", &message);
                }
                None => self.unread_field(path, name, value),
            }
        }
        is_misnamed
    }

    /// What is left of any other object, which is at `path`.
    pub fn unread(&mut self, path: &[Step], object: &Value) {
        left(object).for_each(|(name, value)| self.unread_field(path, name, value));
    }

    fn unread_field(&mut self, path: &[Step], name: &str, value: &Value) {
        if is_media(name, value) {
            return self.add_media(&[path, &[Field(name)]].concat());
        }
        let is_empty_media = media::is_field(&folded(name));
        if is_empty_media || self.ignored.len() > MOST_NAMES {
            return;
        }
        // The second step is a question's name or an item's index. One entry stands for all of them.
        let steps = path.iter().enumerate().map(|(at, step)| match step {
            Field(field) if at != 1 => String::from(*field),
            _ => "*".into(),
        });
        self.ignore(steps.chain([escaped(name)]).collect::<Vec<_>>().join("."));
    }

    fn ignore(&mut self, name: String) {
        if self.ignored.len() <= MOST_NAMES && !self.ignored.contains(&name) {
            self.ignored.push(if self.ignored.len() < MOST_NAMES { name } else { MORE.into() });
        }
    }
}

fn is_media(name: &str, value: &Value) -> bool {
    !value.is_falsy() && (media::is_field(&folded(name)) || media::find(value).is_some())
}
