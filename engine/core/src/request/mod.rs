//! A System One request, and the rules that a body must meet to be one.

mod decisions;
mod faults;
mod images;
mod media;
mod unread;

pub(crate) use images::Piece;
pub use images::{ImageFile, Images, Upload};

use crate::boxes::{EDGES, STEPS};
use crate::image::ImageSupport;
use crate::json::{self, Value};
use crate::refusal::Refusal;
use alloc::{collections::BTreeSet, format, string::String, vec::Vec};
use faults::Step::{self, Field, Index};
use faults::{Faults, must_be};

pub const MAX_QUESTIONS: usize = 400;
pub const MAX_CHOICE_OPTIONS: usize = 255;
pub const MAX_SCORE_LEVELS: usize = 10;
/// The deepest nesting within each of `state`, `instructions` and `criteria`.
const MAX_NESTING: usize = 64;

/// A state and the questions about it, which have passed every rule of their API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub model: Option<String>,
    pub state: Value,
    /// The text that goes before the state: not blank, and without trailing whitespace.
    pub knowledge: Option<String>,
    /// A document's name, never beside `knowledge`. Whoever holds the documents must put its text there, or refuse
    /// the request.
    pub knowledge_name: Option<String>,
    /// H2O-Lightning's field, as it was sent. It means nothing to the other families.
    pub attention_mode: Value,
    pub api: Api,
    pub questions: Vec<Question>,
    pub images: Images,
    /// The fields that were sent and not read, such as `keep_alive` or `questions.*.tag`, each once. They are escaped
    /// and bounded, so a header or a terminal can show them; a list that was cut ends in `...`.
    pub ignored_fields: Vec<String>,
}

/// The response header that holds [`Request::ignored_fields`], joined by `, `.
pub const IGNORED_FIELDS_HEADER: &str = "X-Hunch-Ignored-Fields";

/// False only for JSON that cannot have a `knowledge_name`, however it is spelled. It parses nothing.
pub fn may_name_a_document(body: &[u8]) -> bool {
    let holds = |part: &[u8]| body.windows(part.len()).any(|window| window == part);
    holds(b"knowledge_name") || [br"\u005", br"\u006", br"\u007"].iter().any(|escape| holds(*escape))
}

pub fn trim_knowledge(text: &str) -> &str {
    text.trim_end_matches(is_space)
}

/// Holds the body that registers a document to a request's rules on media and on fields that are not read. Returns
/// what [`Request::ignored_fields`] would.
pub fn check_document(mut body: Value) -> Result<Vec<String>, Refusal> {
    let mut faults = Faults::of_text("A document is text only, and this is an image or other media.");
    faults.text_only(&[Field("text")], &body.take("text"));
    faults.unread(&[], &body);
    faults.finish()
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
    /// OpenAI's Decisions API, with an entry for each question.
    Decisions(Vec<Echo>),
}

/// What the answer to a Decisions question repeats of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Echo {
    pub name: Option<String>,
    /// The choices' values, or the levels' labels.
    pub values: Vec<Value>,
}

/// One question of a request. Whatever is absent is null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: String,
    pub instructions: Value,
    /// The field was sent, if only as null.
    pub has_instructions: bool,
    pub kind: Kind,
}

/// A question's type, with its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A question whose options are no, then yes. It holds null, or the descriptions under `true` and `false`.
    Noul(Value),
    /// A choice's keys and their descriptions.
    Choice(Vec<(String, Value)>),
    /// A score's levels, lowest first.
    Score(Vec<Value>),
    /// Where in an image something is. Its options are the steps of each edge.
    Box,
}

impl Kind {
    /// The spelling of `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Noul(_) => "noul",
            Kind::Choice(_) => "choice",
            Kind::Score(_) => "score",
            Kind::Box => "box",
        }
    }

    pub fn options(&self) -> usize {
        match self {
            Kind::Noul(_) => 2,
            Kind::Choice(options) => options.len(),
            Kind::Score(levels) => levels.len(),
            Kind::Box => EDGES * STEPS,
        }
    }
}

impl Request {
    /// Reads a body of text alone, for the model served as `served_name`. A 422 lists every fault.
    pub fn parse(body: &[u8], served_name: &str) -> Result<Request, Refusal> {
        Request::from_value(json::parse(body)?, served_name)
    }

    pub fn from_value(body: Value, served_name: &str) -> Result<Request, Refusal> {
        let images = Err("This command has no use for images.".into());
        Reader { names: &[served_name.into()], images: &images }.system_one(body, Vec::new())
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

    /// Refuses a state that still holds an image's bare base64, for a model whose makers take that for an image.
    pub(crate) fn refuse_bare_images(&self, images: &ImageSupport) -> Result<(), Refusal> {
        let Some(inner) = media::find_bare_image(&self.state) else { return Ok(()) };
        let mut faults = Faults::of_request(images);
        match self.api {
            Api::SystemOne => faults.add_media(&[&[Field("state")], &inner[..]].concat()),
            Api::Decisions(_) => faults.add_media(&[Field("input")]),
        }
        faults.finish().map(drop)
    }
}

/// Reads the bodies that are sent to one model. A 422 lists every fault.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The served name, and then its aliases.
    pub names: &'a [String],
    pub images: &'a ImageSupport,
}

impl Reader<'_> {
    /// The body of `/v1/decisions`, which may be of either API, and the files that came beside it.
    pub fn decisions(self, body: Value, uploads: Vec<Upload>) -> Result<Request, Refusal> {
        if decisions::is_meant(&body) { decisions::read(body, uploads, self) } else { self.system_one(body, uploads) }
    }

    /// The body of `/v1/systemone`, and the files that came beside it.
    pub fn system_one(self, mut body: Value, uploads: Vec<Upload>) -> Result<Request, Refusal> {
        if !matches!(body, Value::Object(_)) {
            return Err(Refusal::invalid(&[], "dict_type", &must_be("The request", "an object", &body)));
        }
        check_nesting(&body)?;
        let (images, mut faults) = self.take_images(&mut body, "state", uploads);
        let model = faults.model(&mut body, self.names);
        let state = faults.state(&mut body);
        let (knowledge, knowledge_name) = faults.knowledge(&mut body);
        let questions = faults.questions(&mut body);
        let attention_mode = body.take("attention_mode");
        faults.unread_in_body(&body, knowledge.is_some() || knowledge_name.is_some());
        let ignored_fields = faults.finish()?;
        let api = Api::SystemOne;
        Ok(Request { model, state, knowledge, knowledge_name, attention_mode, api, questions, images, ignored_fields })
    }

    /// The first step of reading a body. For a model that takes no images, they stay in it to be refused.
    fn take_images(self, body: &mut Value, state_field: &'static str, uploads: Vec<Upload>) -> (Images, Faults) {
        let mut faults = Faults::of_request(self.images);
        let Ok(rules) = self.images else {
            for upload in uploads {
                faults.add_media(&[Field(&upload.name)]);
            }
            return (Images::default(), faults);
        };
        (images::take(body, state_field, uploads, rules, &mut faults), faults)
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

/// Which of `true` and `false` a key of a noul's `criteria` means.
fn noul_side(key: &str) -> Option<&'static str> {
    let spellings = [("true", "true"), ("yes", "true"), ("false", "false"), ("no", "false")];
    spellings.into_iter().find(|(spelling, _)| key.eq_ignore_ascii_case(spelling)).map(|(_, side)| side)
}

impl Faults {
    fn optional_text(&mut self, path: &[Step], what: &str, value: &Value) {
        if !is_text(value) && *value != Value::Null {
            self.add(path, "text_type", &must_be(what, TEXT, value));
        }
        self.text_only(path, value);
    }

    fn state(&mut self, body: &mut Value) -> Value {
        let path = [Field("state")];
        let Some(state) = self.required(body, &path) else { return Value::Null };
        if !is_text(&state) {
            self.add(&path, "state_type", &must_be("`state`", TEXT, &state));
        }
        self.text_only(&path, &state);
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
            Some("box") if self.takes_boxes => self.find_box(&own, &instructions, &mut question),
            Some("box" | "track") => {
                let message =
                    "This model does not answer questions of this type. It answers `noul`, `choice` and `score`.";
                self.add(&at("type"), "unsupported", message);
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
        let has_no_wording = instructions.as_str().map_or(instructions.is_falsy(), |text| text.trim().is_empty());
        let has_no_criteria = matches!(&kind, Kind::Noul(criteria) if is_bare(criteria));
        let missing = [has_no_wording.then_some("instructions"), has_no_criteria.then_some("criteria")];
        let is_misnamed = self.unread_in_question(&own, &question, &Vec::from_iter(missing.into_iter().flatten()));
        if has_no_criteria && instructions.is_falsy() && !is_misnamed {
            let message = "There is nothing to ask: a `noul` needs `instructions`, or `true` or `false` in `criteria`.";
            self.add(&own, "value_error", message);
        }
        Some(Question { name, instructions, has_instructions, kind })
    }

    /// `path` is the question's own.
    fn find_box(&mut self, path: &[Step], instructions: &Value, question: &mut Value) -> Option<Kind> {
        if instructions.as_str().is_none_or(|text| text.trim().is_empty()) {
            let message = "A `box` needs `instructions`: a string that says what to find.";
            self.add(&[path, &[Field("instructions")]].concat(), "value_error", message);
        }
        if question.take("at") != Value::Null {
            self.add(
                &[path, &[Field("at")]].concat(),
                "unsupported",
                "`at` is a time in a video, which is not supported.",
            );
        }
        Some(Kind::Box)
    }

    fn noul(&mut self, path: &[Step], criteria: Value) -> Option<Kind> {
        let sent = match criteria {
            Value::Object(sent) => sent,
            Value::Null => return Some(Kind::Noul(Value::Null)),
            other => {
                let message = must_be("A noul's `criteria`", "an object with the keys `true` and `false`", &other);
                self.add(path, "dict_type", &message);
                return None;
            }
        };
        let mut sides: Vec<(String, Value)> = Vec::new();
        let mut are_keys_known = true;
        for (key, description) in sent {
            let path = [path, &[Field(&key)]].concat();
            let Some(side) = noul_side(&key) else {
                self.add(
                    &path,
                    "value_error",
                    "A noul's `criteria` has the keys `true` and `false`, or `yes` and `no`.",
                );
                are_keys_known = false;
                continue;
            };
            self.optional_text(&path, "A description", &description);
            match sides.iter_mut().find(|(known, _)| known == side) {
                None => sides.push((side.into(), description)),
                Some((_, earlier @ Value::Null)) => *earlier = description,
                Some((_, earlier)) if description == Value::Null || description == *earlier => {}
                Some(_) => self.add(&path, "value_error", &format!("An earlier key describes `{side}` too. Send one.")),
            }
        }
        are_keys_known.then_some(Kind::Noul(Value::Object(sides)))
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
            self.text_only(&path, level);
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
