//! A request as a program builds it. It becomes a System One body, and is held to the same rules as one.

use crate::error::Error;
use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_core::request::{Reader, Upload};
use std::collections::BTreeSet;

/// A state and named questions about it. Its rules are checked when it is decided.
#[derive(Clone, Debug)]
pub struct Request {
    /// An object, in which a builder's names may still repeat.
    body: Value,
    /// The files of the images that were added to it.
    images: Vec<Upload>,
}

impl Request {
    /// A request about this text, with no question yet.
    pub fn new(state: &str) -> Self {
        Self { body: Value::object([("state", state.into())]), images: Vec::new() }
    }

    /// Reads the body of a `POST /v1/systemone`, in which the state and the questions may be any JSON.
    pub fn from_json(body: impl AsRef<[u8]>) -> Result<Self, Error> {
        match json::parse(body.as_ref()) {
            Ok(body @ Value::Object(_)) => Ok(Self { body, images: Vec::new() }),
            Ok(_) => Err(Error::of_refusal(Refusal::invalid(&[], "dict_type", "The request must be an object."))),
            Err(error) => Err(Error::of_refusal(error.into())),
        }
    }

    /// Puts a text, such as a handbook, before the state. Where the model allows, it is computed once for all the
    /// requests that have it.
    pub fn knowledge(mut self, text: &str) -> Self {
        *self.field("knowledge") = text.into();
        self
    }

    /// Adds an image, which the model sees before the state: the bytes of a PNG, JPEG or WebP file.
    pub fn image(mut self, file: impl Into<Vec<u8>>) -> Self {
        self.images.push(Upload { name: format!("image {}", self.images.len() + 1), bytes: file.into() });
        self
    }

    /// Adds a yes-or-no question.
    pub fn noul(self, name: &str, instructions: &str) -> Self {
        self.question(name, Value::object([("type", "noul".into()), ("instructions", instructions.into())]))
    }

    /// Adds a choice between named options.
    pub fn choice(self, name: &str, instructions: &str, options: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let options = options.into_iter().map(|option| (option.as_ref().into(), Value::Null));
        self.with_criteria(name, "choice", instructions, Value::Object(options.collect()))
    }

    /// Adds a choice whose options each have a name and a description.
    pub fn described_choice(
        self,
        name: &str,
        instructions: &str,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        let options = options.into_iter().map(|(option, text)| (option.as_ref().into(), text.as_ref().into()));
        self.with_criteria(name, "choice", instructions, Value::Object(options.collect()))
    }

    /// Adds a score over these levels, lowest first.
    pub fn score(self, name: &str, instructions: &str, levels: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let levels = levels.into_iter().map(|level| level.as_ref().into());
        self.with_criteria(name, "score", instructions, Value::Array(levels.collect()))
    }

    /// Asks where in the request's one image the thing is that `instructions` describe. Only some models can tell.
    pub fn find_box(self, name: &str, instructions: &str) -> Self {
        self.question(name, Value::object([("type", "box".into()), ("instructions", instructions.into())]))
    }

    fn with_criteria(self, name: &str, kind: &str, instructions: &str, criteria: Value) -> Self {
        let fields = [("type", kind.into()), ("instructions", instructions.into()), ("criteria", criteria)];
        self.question(name, Value::object(fields))
    }

    fn question(mut self, name: &str, question: Value) -> Self {
        match self.field("questions") {
            Value::Object(questions) => questions.push((name.into(), question)),
            absent @ Value::Null => *absent = Value::object([(name, question)]),
            // A body's `questions` of another type stays, to be refused.
            _ => {}
        }
        self
    }

    /// A field of the body, which is added as null if it is absent.
    fn field(&mut self, key: &str) -> &mut Value {
        if self.body.get(key).is_none()
            && let Value::Object(fields) = &mut self.body
        {
            fields.push((key.into(), Value::Null));
        }
        self.body.get_mut(key).expect("the body is an object")
    }

    /// The request, if it meets every rule for the model that `reader` reads for.
    pub(crate) fn checked(&self, reader: Reader) -> Result<hunch_core::request::Request, Refusal> {
        if let Some(all @ Value::Object(questions)) = self.body.get("questions") {
            refuse_repeats(&["questions"], all)?;
            for (name, question) in questions {
                refuse_repeats(&["questions", name, "criteria"], question.get("criteria").unwrap_or(&Value::Null))?;
            }
        }
        reader.system_one(self.body.clone(), self.images.clone())
    }
}

/// Refuses an object that has a key twice, which no parsed body has.
fn refuse_repeats(path: &[&str], object: &Value) -> Result<(), Refusal> {
    let Value::Object(fields) = object else { return Ok(()) };
    let mut seen = BTreeSet::new();
    let Some((repeated, _)) = fields.iter().find(|(key, _)| !seen.insert(key)) else { return Ok(()) };
    let path: Vec<Value> = path.iter().map(|&step| step.into()).collect();
    Err(Refusal::invalid(&path, "value_error", &format!("`{repeated}` is given twice.")))
}
