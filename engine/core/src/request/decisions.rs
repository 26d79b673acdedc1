//! A request of OpenAI's Decisions API, read as the System One request that asks the same.

use super::faults::Step::{self, Field, Index};
use super::faults::{Faults, must_be};
use super::{Api, Echo, Kind, MAX_CHOICE_OPTIONS, MAX_QUESTIONS, MAX_SCORE_LEVELS, Question, Request, check_depth};
use super::{Reader, Upload};
use crate::json::Value;
use crate::refusal::Refusal;
use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};

/// The array of parts and the part, around an `input_json`'s data. An array of messages adds two more.
const PART_LEVELS: usize = 2;

/// Other vendors take the System One body on the same path.
pub(super) fn is_meant(body: &Value) -> bool {
    match body.get("questions") {
        Some(Value::Array(_)) => true,
        _ => body.get("input").is_some() && body.get("state").is_none(),
    }
}

pub(super) fn read(mut body: Value, uploads: Vec<Upload>, reader: Reader) -> Result<Request, Refusal> {
    let listed = if let Some(Value::Array(questions)) = body.get("questions") { &questions[..] } else { &[] };
    listed.iter().try_for_each(|question| check_depth(question, "instructions", PART_LEVELS))?;
    check_depth(&body, "input", 2 + PART_LEVELS)?;
    let (images, mut faults) = reader.take_images(&mut body, "input", uploads);
    let model = faults.model(&mut body, reader.names);
    let state = faults.required(&mut body, &[Field("input")]).map(|input| faults.input(input)).unwrap_or_default();
    if body.take("state") != Value::Null {
        faults.add(&[Field("state")], "value_error", "With an array of questions, send the state as `input`.");
    }
    let (knowledge, knowledge_name) = faults.knowledge(&mut body);
    let listed = faults.objects(&mut body, &[Field("questions")], 1..=MAX_QUESTIONS);
    let (questions, echoes): (Vec<_>, _) =
        listed.into_iter().filter_map(|(index, question)| faults.decision(index, question)).unzip();
    let attention_mode = body.take("attention_mode");
    faults.unread_in_body(&body, knowledge.is_some() || knowledge_name.is_some());
    let ignored_fields = faults.finish()?;
    let api = Api::Decisions(echoes);
    Ok(Request { model, state, knowledge, knowledge_name, attention_mode, api, questions, images, ignored_fields })
}

fn under<'a>(path: &[Step<'a>], steps: &[Step<'a>]) -> Vec<Step<'a>> {
    [path, steps].concat()
}

impl Faults {
    /// The entries, with their indices, of the array that ends `path`.
    fn objects(
        &mut self,
        owner: &mut Value,
        path: &[Step],
        allowed: core::ops::RangeInclusive<usize>,
    ) -> Vec<(usize, Value)> {
        let (Some(list), Some(&Field(field))) = (self.required(owner, path), path.last()) else { return Vec::new() };
        match list {
            Value::Array(entries) if self.count(path, field, entries.len(), allowed) => {
                return self.only_objects(path, entries);
            }
            Value::Array(_) => {}
            other => self.add(path, "list_type", &must_be(&format!("`{field}`"), "an array", &other)),
        }
        Vec::new()
    }

    fn only_objects(&mut self, path: &[Step], entries: Vec<Value>) -> Vec<(usize, Value)> {
        let is_object = |(index, entry): &(usize, Value)| {
            let is_object = matches!(entry, Value::Object(_));
            if !is_object {
                self.add(&under(path, &[Index(*index)]), "dict_type", &must_be("An entry", "an object", entry));
            }
            is_object
        };
        entries.into_iter().enumerate().filter(is_object).collect()
    }

    fn required_string(&mut self, owner: &mut Value, path: &[Step], field: &str) -> Option<String> {
        let path = under(path, &[Field(field)]);
        match self.required(owner, &path)? {
            Value::String(text) => return Some(text),
            other => self.add(&path, "string_type", &must_be(&format!("`{field}`"), "a string", &other)),
        }
        None
    }

    /// One message from the user is its content. Any other conversation is an array of its messages and tool calls.
    fn input(&mut self, input: Value) -> Value {
        let path = [Field("input")];
        let items = match input {
            Value::String(_) => {
                self.text_only(&path, &input);
                return input;
            }
            Value::Array(items) => items,
            other => {
                self.add(&path, "state_type", &must_be("`input`", "a string or an array of messages", &other));
                return Value::Null;
            }
        };
        if items.is_empty() {
            self.add(&path, "too_short", "There must be at least one message.");
        }
        let items = self.only_objects(&path, items).into_iter();
        let mut messages: Vec<_> =
            items.filter_map(|(index, item)| self.item(&[path[0], Index(index)], item)).collect();
        match &mut messages[..] {
            [only] if only.get("role") == Some(&"user".into()) => only.take("content"),
            _ => Value::Array(messages),
        }
    }

    fn item(&mut self, path: &[Step], mut item: Value) -> Option<Value> {
        let kind = item.take("type");
        let texts: &[&str] = match kind.as_str() {
            _ if kind == Value::Null => return self.message(path, item),
            Some("message") => return self.message(path, item),
            Some("function_call") => &["call_id", "name", "arguments"],
            Some("custom_tool_call") => &["call_id", "name", "input"],
            Some("function_call_output" | "custom_tool_call_output") => &["call_id"],
            _ => {
                self.add(path, "unsupported", "`input` holds messages, and function or custom tool calls and outputs.");
                return None;
            }
        };
        let is_output = !texts.contains(&"name");
        let mut shown = Vec::from([("type".to_string(), kind)]);
        if let Some(namespace) = self.optional_string(&mut item, &under(path, &[Field("namespace")])) {
            shown.push(("namespace".into(), Value::String(namespace)));
        }
        for &field in texts {
            shown.extend(self.required_string(&mut item, path, field).map(|text| (field.into(), Value::String(text))));
        }
        if is_output {
            shown.push(("output".into(), self.content(&mut item, &under(path, &[Field("output")]))?));
        }
        self.unread(path, &item);
        Some(Value::Object(shown))
    }

    fn message(&mut self, path: &[Step], mut item: Value) -> Option<Value> {
        if ["tool_calls", "function_call"].iter().any(|field| !item.take(field).is_falsy()) {
            self.add(path, "unsupported", "Send a tool call as an item of `input`, with the type `function_call`.");
            return None;
        }
        let role = self.required_string(&mut item, path, "role")?;
        if !["user", "assistant", "system", "developer"].contains(&role.as_str()) {
            let message = "`role` must be `user`, `assistant`, `system` or `developer`.";
            self.add(&under(path, &[Field("role")]), "value_error", message);
        }
        let content = self.content(&mut item, &under(path, &[Field("content")]))?;
        self.unread(path, &item);
        Some(Value::object([("role", Value::String(role)), ("content", content)]))
    }

    /// A string, or parts: one stands for itself, and several are shown a line each.
    fn content(&mut self, owner: &mut Value, path: &[Step]) -> Option<Value> {
        let parts = match self.required(owner, path)? {
            Value::Array(parts) => self.only_objects(path, parts),
            text @ Value::String(_) => {
                self.text_only(path, &text);
                return Some(text);
            }
            other => {
                self.add(path, "text_type", &must_be("This", "a string or an array of parts", &other));
                return None;
            }
        };
        let mut texts = Vec::new();
        for (index, mut part) in parts {
            let path = under(path, &[Index(index)]);
            let Some(text) = self.part(&path, &mut part) else { continue };
            self.text_only(&path, &text);
            self.unread(&path, &part);
            texts.push(text);
        }
        match texts.len() {
            1 => texts.pop(),
            _ => Some(Value::String(texts.iter().map(Value::show).collect::<Vec<_>>().join("\n"))),
        }
    }

    fn part(&mut self, path: &[Step], part: &mut Value) -> Option<Value> {
        match self.required_string(part, path, "type")?.as_str() {
            "input_text" | "output_text" => return self.required_string(part, path, "text").map(Value::String),
            "refusal" => return self.required_string(part, path, "refusal").map(Value::String),
            "input_json" => {
                let path = under(path, &[Field("data")]);
                match self.required(part, &path)? {
                    data @ (Value::Object(_) | Value::Array(_)) => return Some(data),
                    other => self.add(&path, "text_type", &must_be("`data`", "an object or an array", &other)),
                }
            }
            "input_image" | "input_video" | "input_audio" | "input_file" => self.add_media(path),
            _ => self.add(path, "unsupported", "A part's `type` must be `input_text`, `input_json` or `input_image`."),
        }
        None
    }

    fn decision(&mut self, index: usize, mut question: Value) -> Option<(Question, Echo)> {
        let own = [Field("questions"), Index(index)];
        let at = |field| [own[0], own[1], Field(field)];
        let name = self.optional_string(&mut question, &at("name"));
        let instructions = self.content(&mut question, &at("instructions"));
        let (kind, values) = match self.required_string(&mut question, &own, "type")?.as_str() {
            "predicate" => {
                if instructions.as_ref().is_some_and(Value::is_falsy) {
                    self.add(&at("instructions"), "value_error", "There is nothing to ask: `instructions` is empty.");
                }
                (Kind::Noul(Value::Null), Vec::new())
            }
            "choice" => self.choices(&mut question, &at("choices")),
            "score" => self.levels(&mut question, &at("levels")),
            _ => {
                self.add(&at("type"), "union_tag_invalid", "`type` must be `predicate`, `choice` or `score`.");
                return None;
            }
        };
        self.unread_in_question(&own, &question, &[]);
        let question = Question { name: index.to_string(), instructions: instructions?, has_instructions: true, kind };
        Some((question, Echo { name, values }))
    }

    fn description(&mut self, owner: &mut Value, path: &[Step]) -> Option<String> {
        let path = under(path, &[Field("description")]);
        if let Some(text @ Value::String(_)) = owner.get("description") {
            self.text_only(&path, text);
        }
        self.optional_string(owner, &path).filter(|text| !text.is_empty())
    }

    fn choices(&mut self, question: &mut Value, path: &[Step]) -> (Kind, Vec<Value>) {
        let mut values = Vec::new();
        let mut descriptions = Vec::new();
        let mut seen = BTreeSet::new();
        for (index, mut choice) in self.objects(question, path, 2..=MAX_CHOICE_OPTIONS) {
            let own = under(path, &[Index(index)]);
            let description = self.description(&mut choice, &own);
            let path = under(&own, &[Field("value")]);
            let Some(value) = self.required(&mut choice, &path) else { continue };
            self.unread(&own, &choice);
            if !matches!(value, Value::String(_) | Value::Bool(_)) {
                self.add(&path, "string_type", &must_be("`value`", "a string or a boolean", &value));
            } else if !seen.insert(value.to_string()) {
                self.add(&path, "value_error", "This choice repeats an earlier one.");
            }
            values.push(value);
            descriptions.push(description.map_or(Value::Null, Value::String));
        }
        // Bare, `true` and "true" would look alike to the model, and "" like nothing.
        let bare: BTreeSet<_> = values.iter().map(Value::show).filter(|key| !key.is_empty()).collect();
        let key = |value: &Value| if bare.len() == values.len() { value.show().into() } else { value.to_string() };
        (Kind::Choice(values.iter().map(key).zip(descriptions).collect()), values)
    }

    fn levels(&mut self, question: &mut Value, path: &[Step]) -> (Kind, Vec<Value>) {
        let mut labels = Vec::new();
        let mut levels = Vec::new();
        for (index, mut level) in self.objects(question, path, 1..=MAX_SCORE_LEVELS) {
            let path = under(path, &[Index(index)]);
            let description = self.description(&mut level, &path);
            let Some(label) = self.required_string(&mut level, &path, "label") else { continue };
            self.unread(&path, &level);
            let text = Value::String(description.map_or_else(|| label.clone(), |text| format!("{label}: {text}")));
            if text.is_falsy() {
                self.add(&path, "value_error", "A level must not be empty.");
            } else if levels.contains(&text) {
                self.add(&path, "value_error", "This level repeats an earlier one.");
            }
            labels.push(Value::String(label));
            levels.push(text);
        }
        (Kind::Score(levels), labels)
    }
}
