//! Turns a call into work for the model's thread. It never waits for a pass.

use super::library::{Library, unfit};
use crate::engine::Engine;
use hunch_core::family::Prompt;
use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_core::request::{Request, trim_knowledge};
use hunch_core::schedule::Job;
use hunch_server::Call;
use std::sync::{Mutex, PoisonError};

pub struct Document {
    pub name: String,
    pub chars: usize,
    pub pack_tokens: usize,
}

pub enum Work {
    Ask(Box<Request>, Prompt),
    /// The document is in the library, and the job has its pack built.
    Register(Document, Job),
    /// Each with the job that would build its pack.
    List(Vec<(Document, Job)>),
    Done(Value),
}

pub struct Preparer<'a> {
    engine: &'a Engine,
    library: Library,
    /// The served name, and then its aliases.
    names: Vec<String>,
    /// Held from finding a place in the library to taking it.
    registering: Mutex<()>,
}

impl<'a> Preparer<'a> {
    pub fn new(engine: &'a Engine, library: Library, names: Vec<String>) -> Self {
        Self { engine, library, names, registering: Mutex::default() }
    }

    pub fn prepare(&self, call: Call) -> Result<Work, Refusal> {
        match call {
            Call::SystemOne(body) => self.ask(Request::system_one(body, &self.names)?),
            Call::Decisions(body) => self.ask(Request::decisions(body, &self.names)?),
            Call::PutKnowledge { name, body } => self.register(name, &json::parse(body)?),
            Call::DeleteKnowledge { name } if self.library.remove(name)? => {
                Ok(Work::Done(Value::object([("deleted", name.into())])))
            }
            Call::DeleteKnowledge { .. } => Err(Refusal { status: 404, detail: "No document has this name.".into() }),
            Call::ListKnowledge => {
                let documents = self.library.all()?.into_iter().map(|(name, text)| self.document(name, &text));
                documents.collect::<Result<_, _>>().map(Work::List)
            }
        }
    }

    fn ask(&self, mut request: Request) -> Result<Work, Refusal> {
        if let Some(name) = request.knowledge_name.take() {
            request.knowledge = Some(self.library.get(&name)?.ok_or_else(Request::unknown_knowledge)?);
        }
        let prompt = self.engine.prepare(&request)?;
        Ok(Work::Ask(Box::new(request), prompt))
    }

    fn document(&self, name: String, text: &str) -> Result<(Document, Job), Refusal> {
        let (pack_tokens, job) = self.engine.pack(text)?;
        Ok((Document { name, chars: text.chars().count(), pack_tokens }, job))
    }

    fn register(&self, name: &str, body: &Value) -> Result<Work, Refusal> {
        let text = body.get("text").and_then(Value::as_str);
        let text = trim_knowledge(text.ok_or_else(|| unfit(r#"The body must be {"text": "…"}, with a string."#))?);
        if text.is_empty() {
            return Err(unfit("`text` is blank."));
        }
        let (document, job) = self.document(name.into(), text)?;
        let _alone = self.registering.lock().unwrap_or_else(PoisonError::into_inner);
        self.library.admit(name)?;
        self.library.put(name, text)?;
        Ok(Work::Register(document, job))
    }
}
