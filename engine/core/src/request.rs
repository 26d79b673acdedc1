//! A System One request, and the rules that a body must meet to be one.

use crate::json::{self, Value};
use crate::refusal::{Refusal, fault};
use alloc::{collections::BTreeSet, format, string::String, vec::Vec};

pub const MAX_QUESTIONS: usize = 256;
pub const MAX_CHOICE_OPTIONS: usize = 255;
pub const MAX_SCORE_LEVELS: usize = 10;
/// Within each of `state`, `instructions` and `criteria`.
const MAX_NESTING: usize = 64;
/// Every fault repeats its question's name, so an unbounded list could dwarf the request.
const MAX_FAULT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub model: Option<String>,
    pub state: Value,
    /// Not blank, and without trailing whitespace.
    pub knowledge: Option<String>,
    /// Never beside `knowledge`. Whoever holds the documents must put its text there, or refuse the request.
    pub knowledge_name: Option<String>,
    pub api: Api,
    pub questions: Vec<Question>,
}

/// Python's rstrip, which also takes the four ASCII separators.
pub fn trim_knowledge(text: &str) -> &str {
    text.trim_end_matches(|c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

/// The API that a request came by, which its response must speak too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Api {
    #[default]
    SystemOne,
}

/// Whatever is absent is null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: String,
    pub instructions: Value,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its options are no, then yes.
    Noul { no: Value, yes: Value },
    /// Keys and their descriptions.
    Choice(Vec<(String, Value)>),
    /// Levels, lowest first.
    Score(Vec<Value>),
}

impl Kind {
    pub fn options(&self) -> usize {
        match self {
            Kind::Noul { .. } => 2,
            Kind::Choice(options) => options.len(),
            Kind::Score(levels) => levels.len(),
        }
    }
}

impl Request {
    /// Reads a body for the model served as `served_name`. A 422 lists every fault.
    pub fn parse(body: &[u8], served_name: &str) -> Result<Request, Refusal> {
        Request::from_value(json::parse(body)?, served_name)
    }

    pub fn from_value(body: Value, served_name: &str) -> Result<Request, Refusal> {
        Request::read(body, &[served_name.into()])
    }

    /// The body of `/v1/systemone`. `names` is the served name and then its aliases.
    pub fn system_one(body: &[u8], names: &[String]) -> Result<Request, Refusal> {
        Request::read(json::parse(body)?, names)
    }

    /// The body of `/v1/decisions`.
    pub fn decisions(body: &[u8], names: &[String]) -> Result<Request, Refusal> {
        Request::read(json::parse(body)?, names)
    }

    /// The 422 for a `knowledge_name` that names no document.
    pub fn unknown_knowledge() -> Refusal {
        let message = "No document has this name. PUT it to /v1/knowledge/NAME, or send its text as `knowledge`.";
        Refusal::invalid(&["knowledge_name".into()], "unknown_knowledge", message)
    }

    fn read(mut body: Value, names: &[String]) -> Result<Request, Refusal> {
        if !matches!(body, Value::Object(_)) {
            return Err(Refusal::invalid(&[], "dict_type", &must_be("The request", "an object", &body)));
        }
        check_nesting(&body)?;
        let mut faults = Faults::default();
        let (model, state) = (faults.model(body.take("model"), names), faults.state(&mut body));
        let (knowledge, knowledge_name) = faults.knowledge(&mut body);
        let questions = faults.questions(&mut body);
        let request = Request { model, state, knowledge, knowledge_name, api: Api::SystemOne, questions };
        for field in ["images", "files", "assets"] {
            if !body.take(field).is_falsy() {
                faults.add(&[Field(field)], "unsupported", "This server reads text only.");
            }
        }
        faults.finish().map(|()| request)
    }
}

fn check_nesting(body: &Value) -> Result<(), Refusal> {
    let check = |owner: &Value, field: &str| match owner.get(field).map_or(0, Value::depth) {
        0..=MAX_NESTING => Ok(()),
        depth => Err(Refusal::usage(400, &format!("`{field}` is nested {depth} deep; the limit is {MAX_NESTING}."))),
    };
    if let Some(Value::Object(questions)) = body.get("questions") {
        for (_, question) in questions {
            check(question, "instructions")?;
            check(question, "criteria")?;
        }
    }
    check(body, "state")
}

fn must_be(what: &str, wanted: &str, found: &Value) -> String {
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

const TEXT: &str = "a string, an object or an array";

fn is_text(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Array(_) | Value::Object(_))
}

/// One step of the path to a fault.
#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
}
use Step::{Field, Index};

/// Each method checks one part of the body and returns what it read, which counts only if no fault was added.
#[derive(Default)]
struct Faults {
    listed: Vec<Value>,
    listed_bytes: usize,
    unlisted: usize,
}

impl Faults {
    fn add(&mut self, path: &[Step], kind: &str, message: &str) {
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

    fn finish(mut self) -> Result<(), Refusal> {
        if self.unlisted > 0 {
            self.listed.push(fault(&[], "value_error", &format!("{} more faults are not listed.", self.unlisted)));
        }
        if self.listed.is_empty() { Ok(()) } else { Err(Refusal { status: 422, detail: Value::Array(self.listed) }) }
    }

    /// Takes the field of `owner` that ends `path`.
    fn required(&mut self, owner: &mut Value, path: &[Step]) -> Option<Value> {
        let Some(&Field(field)) = path.last() else { return None };
        if owner.get(field).is_none() {
            self.add(path, "missing", &format!("`{field}` is required."));
            return None;
        }
        Some(owner.take(field))
    }

    fn optional_string(&mut self, field: &str, value: Value) -> Option<String> {
        match value {
            Value::String(text) => return Some(text),
            Value::Null => {}
            other => self.add(&[Field(field)], "string_type", &must_be(&format!("`{field}`"), "a string", &other)),
        }
        None
    }

    fn optional_text(&mut self, path: &[Step], what: &str, value: &Value) {
        if !is_text(value) && *value != Value::Null {
            self.add(path, "text_type", &must_be(what, TEXT, value));
        }
    }

    fn count(&mut self, path: &[Step], what: &str, count: usize, most: usize) -> bool {
        let fits = (1..=most).contains(&count);
        if !fits {
            let kind = if count == 0 { "too_short" } else { "too_long" };
            self.add(path, kind, &format!("There must be 1 to {most} {what}, not {count}."));
        }
        fits
    }

    fn model(&mut self, model: Value, names: &[String]) -> Option<String> {
        let model = self.optional_string("model", model)?;
        if !model.starts_with("jev-") && !names.iter().any(|name| model.eq_ignore_ascii_case(name)) {
            let message =
                format!("This server has one model, which answers to `{}` and any `jev-*` name.", names.join("`, `"));
            self.add(&[Field("model")], "unknown_model", &message);
        }
        Some(model)
    }

    fn state(&mut self, body: &mut Value) -> Value {
        let path = [Field("state")];
        let Some(state) = self.required(body, &path) else { return Value::Null };
        if !is_text(&state) {
            self.add(&path, "state_type", &must_be("`state`", TEXT, &state));
        }
        state
    }

    fn knowledge(&mut self, body: &mut Value) -> (Option<String>, Option<String>) {
        let [text, name] = ["knowledge", "knowledge_name"].map(|field| self.optional_string(field, body.take(field)));
        let Some(mut text) = text else { return (None, name) };
        if name.is_some() {
            let message = "Only one of `knowledge` and `knowledge_name` may be sent.";
            self.add(&[Field("knowledge_name")], "value_error", message);
        }
        text.truncate(trim_knowledge(&text).len());
        if text.is_empty() {
            self.add(&[Field("knowledge")], "value_error", "`knowledge` is blank. Leave it out, or send null.");
        }
        (Some(text), None)
    }

    fn questions(&mut self, body: &mut Value) -> Vec<Question> {
        let path = [Field("questions")];
        match self.required(body, &path) {
            Some(Value::Object(questions)) => {
                self.count(&path, "questions", questions.len(), MAX_QUESTIONS);
                return questions.into_iter().filter_map(|(name, question)| self.question(name, question)).collect();
            }
            Some(other) => {
                self.add(&path, "dict_type", &must_be("`questions`", "an object of named questions", &other))
            }
            None => {}
        }
        Vec::new()
    }

    fn question(&mut self, name: String, mut question: Value) -> Option<Question> {
        let own = [Field("questions"), Field(&name)];
        let at = |field| [own[0], own[1], Field(field)];
        if name.is_empty() {
            self.add(&own, "too_short", "A question's name must not be empty.");
        }
        if !matches!(question, Value::Object(_)) {
            self.add(&own, "dict_type", &must_be("A question", "an object", &question));
            return None;
        }
        let instructions = question.take("instructions");
        self.optional_text(&at("instructions"), "`instructions`", &instructions);
        let path = at("criteria");
        let kind = match self.required(&mut question, &at("type"))?.as_str() {
            Some("noul") => self.noul(&path, question.take("criteria")),
            Some("choice") => self.required(&mut question, &path).and_then(|criteria| self.choice(&path, criteria)),
            Some("score") => self.required(&mut question, &path).and_then(|criteria| self.score(&path, criteria)),
            Some("box") => {
                self.add(&at("type"), "unsupported", "A `box` question needs an image; this server reads text only.");
                None
            }
            _ => {
                self.add(
                    &at("type"),
                    "union_tag_invalid",
                    "`type` must be `noul`, `choice` or `score`, in lower case.",
                );
                None
            }
        }?;
        if matches!(&kind, Kind::Noul { no, yes } if no.is_falsy() && yes.is_falsy() && instructions.is_falsy()) {
            let message = "There is nothing to ask: a `noul` needs `instructions`, or `true` or `false` in `criteria`.";
            self.add(&own, "value_error", message);
        }
        Some(Question { name, instructions, kind })
    }

    fn noul(&mut self, path: &[Step], mut criteria: Value) -> Option<Kind> {
        if !matches!(criteria, Value::Object(_) | Value::Null) {
            let message = must_be("A noul's `criteria`", "an object with the keys `true` and `false`", &criteria);
            self.add(path, "dict_type", &message);
            return None;
        }
        let [no, yes] = ["false", "true"].map(|key| {
            let description = criteria.take(key);
            self.optional_text(&[path, &[Field(key)]].concat(), "A description", &description);
            description
        });
        Some(Kind::Noul { no, yes })
    }

    fn choice(&mut self, path: &[Step], criteria: Value) -> Option<Kind> {
        let Value::Object(options) = criteria else {
            let wanted = "an object from each option to its description or null";
            self.add(path, "dict_type", &must_be("A choice's `criteria`", wanted, &criteria));
            return None;
        };
        self.count(path, "options", options.len(), MAX_CHOICE_OPTIONS).then_some(())?;
        for (key, description) in &options {
            let path = [path, &[Field(key)]].concat();
            if key.is_empty() {
                self.add(&path, "too_short", "An option's key must not be empty.");
            }
            self.optional_text(&path, "A description", description);
        }
        Some(Kind::Choice(options))
    }

    fn score(&mut self, path: &[Step], criteria: Value) -> Option<Kind> {
        let Value::Array(levels) = criteria else {
            self.add(path, "list_type", &must_be("A score's `criteria`", "an array of levels", &criteria));
            return None;
        };
        self.count(path, "levels", levels.len(), MAX_SCORE_LEVELS).then_some(())?;
        let mut seen = BTreeSet::new();
        for (index, level) in levels.iter().enumerate() {
            let path = [path, &[Index(index)]].concat();
            if !is_text(level) {
                self.add(&path, "text_type", &must_be("A level", TEXT, level));
            } else if levels.len() > 1 && level.as_str() == Some("") {
                self.add(&path, "value_error", "A level must not be empty.");
            } else if !seen.insert(level.show()) {
                self.add(&path, "value_error", "This level repeats an earlier one.");
            }
        }
        Some(Kind::Score(levels))
    }
}
