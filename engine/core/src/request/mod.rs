//! A System One request, and the rules that a body must meet to be one.

mod decisions;
mod faults;

pub use decisions::MAX_DECISIONS;

use crate::json::{self, Value};
use crate::refusal::Refusal;
use alloc::{collections::BTreeSet, format, string::String, vec::Vec};
use faults::Step::{self, Field, Index};
use faults::{Faults, must_be};

pub const MAX_QUESTIONS: usize = 256;
pub const MAX_CHOICE_OPTIONS: usize = 255;
pub const MAX_SCORE_LEVELS: usize = 10;
/// Within each of `state`, `instructions` and `criteria`.
const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub model: Option<String>,
    pub state: Value,
    /// Not blank, and without trailing whitespace.
    pub knowledge: Option<String>,
    /// Never beside `knowledge`. Whoever holds the documents must put its text there, or refuse the request.
    pub knowledge_name: Option<String>,
    /// As it was sent. It is H2O-Lightning's field, and means nothing to the other families.
    pub attention_mode: Value,
    pub api: Api,
    pub questions: Vec<Question>,
}

pub fn trim_knowledge(text: &str) -> &str {
    text.trim_end_matches(is_space)
}

/// What Python's strip takes, which includes the four ASCII separators.
pub(crate) fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

/// The API that a request came by, which its response must speak too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Api {
    #[default]
    SystemOne,
    /// With an entry for each question.
    Decisions(Vec<Echo>),
}

/// What the answer to a Decisions question repeats of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Echo {
    pub name: Option<String>,
    /// The choices' values, or the levels' labels.
    pub values: Vec<Value>,
}

/// Whatever is absent is null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: String,
    pub instructions: Value,
    /// The field was sent, if only as null.
    pub has_instructions: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its options are no, then yes. It holds the `criteria` as sent, since each family reads other keys of them.
    Noul(Value),
    /// Keys and their descriptions.
    Choice(Vec<(String, Value)>),
    /// Levels, lowest first.
    Score(Vec<Value>),
}

impl Kind {
    /// The spelling of `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Noul(_) => "noul",
            Kind::Choice(_) => "choice",
            Kind::Score(_) => "score",
        }
    }

    pub fn options(&self) -> usize {
        match self {
            Kind::Noul(_) => 2,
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

    /// The body of `/v1/decisions`, which may be of either API.
    pub fn decisions(body: &[u8], names: &[String]) -> Result<Request, Refusal> {
        let body = json::parse(body)?;
        if decisions::is_meant(&body) { decisions::read(body, names) } else { Request::read(body, names) }
    }

    /// The 422 for a `knowledge_name` that names no document.
    pub fn unknown_knowledge() -> Refusal {
        let message = "No document has this name. PUT it to /v1/knowledge/NAME, or send its text as `knowledge`.";
        Refusal::invalid(&["knowledge_name".into()], "unknown_knowledge", message)
    }

    /// What a prompt that names the questions calls them. Those of the Decisions API go by their places unless each
    /// has a name of its own.
    pub(crate) fn shown_names(&self) -> Vec<&str> {
        let echoes = if let Api::Decisions(echoes) = &self.api { &echoes[..] } else { &[] };
        let given: Vec<_> =
            echoes.iter().filter_map(|echo| echo.name.as_deref()).filter(|name| !name.is_empty()).collect();
        if BTreeSet::from_iter(&given).len() == self.questions.len() {
            return given;
        }
        self.questions.iter().map(|question| question.name.as_str()).collect()
    }

    fn read(mut body: Value, names: &[String]) -> Result<Request, Refusal> {
        if !matches!(body, Value::Object(_)) {
            return Err(Refusal::invalid(&[], "dict_type", &must_be("The request", "an object", &body)));
        }
        check_nesting(&body)?;
        let mut faults = Faults::default();
        let (model, state) = (faults.model(&mut body, names), faults.state(&mut body));
        let (knowledge, knowledge_name) = faults.knowledge(&mut body);
        let questions = faults.questions(&mut body);
        let attention_mode = body.take("attention_mode");
        let request =
            Request { model, state, knowledge, knowledge_name, attention_mode, api: Api::SystemOne, questions };
        faults.attachments(&mut body);
        faults.finish().map(|()| request)
    }
}

/// `wrapping` levels are the API's own, and do not count.
fn check_depth(owner: &Value, field: &str, wrapping: usize) -> Result<(), Refusal> {
    match owner.get(field).map_or(0, Value::depth).saturating_sub(wrapping) {
        0..=MAX_NESTING => Ok(()),
        depth => Err(Refusal::usage(400, &format!("`{field}` is nested {depth} deep; the limit is {MAX_NESTING}."))),
    }
}

fn check_nesting(body: &Value) -> Result<(), Refusal> {
    let check = |owner, field| check_depth(owner, field, 0);
    if let Some(Value::Object(questions)) = body.get("questions") {
        for (_, question) in questions {
            check(question, "instructions")?;
            check(question, "criteria")?;
        }
    }
    check(body, "state")
}

const TEXT: &str = "a string, an object or an array";

fn is_text(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Array(_) | Value::Object(_))
}

impl Faults {
    fn optional_text(&mut self, path: &[Step], what: &str, value: &Value) {
        if !is_text(value) && *value != Value::Null {
            self.add(path, "text_type", &must_be(what, TEXT, value));
        }
    }

    fn state(&mut self, body: &mut Value) -> Value {
        let path = [Field("state")];
        let Some(state) = self.required(body, &path) else { return Value::Null };
        if !is_text(&state) {
            self.add(&path, "state_type", &must_be("`state`", TEXT, &state));
        }
        state
    }

    fn questions(&mut self, body: &mut Value) -> Vec<Question> {
        let path = [Field("questions")];
        match self.required(body, &path) {
            Some(Value::Object(questions)) => {
                self.count(&path, "questions", questions.len(), 1..=MAX_QUESTIONS);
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
        let has_instructions = question.get("instructions").is_some();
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
        let is_bare =
            |criteria: &Value| ["false", "true"].iter().all(|key| criteria.get(key).is_none_or(Value::is_falsy));
        if matches!(&kind, Kind::Noul(criteria) if is_bare(criteria) && instructions.is_falsy()) {
            let message = "There is nothing to ask: a `noul` needs `instructions`, or `true` or `false` in `criteria`.";
            self.add(&own, "value_error", message);
        }
        Some(Question { name, instructions, has_instructions, kind })
    }

    fn noul(&mut self, path: &[Step], criteria: Value) -> Option<Kind> {
        if !matches!(criteria, Value::Object(_) | Value::Null) {
            let message = must_be("A noul's `criteria`", "an object with the keys `true` and `false`", &criteria);
            self.add(path, "dict_type", &message);
            return None;
        }
        for key in ["false", "true"] {
            let description = criteria.get(key).unwrap_or(&Value::Null);
            self.optional_text(&[path, &[Field(key)]].concat(), "A description", description);
        }
        Some(Kind::Noul(criteria))
    }

    fn choice(&mut self, path: &[Step], criteria: Value) -> Option<Kind> {
        let Value::Object(options) = criteria else {
            let wanted = "an object from each option to its description or null";
            self.add(path, "dict_type", &must_be("A choice's `criteria`", wanted, &criteria));
            return None;
        };
        self.count(path, "options", options.len(), 1..=MAX_CHOICE_OPTIONS).then_some(())?;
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
        self.count(path, "levels", levels.len(), 1..=MAX_SCORE_LEVELS).then_some(())?;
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
