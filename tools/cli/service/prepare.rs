//! Turns a call into work for the model's thread. It never waits for a pass.

use super::library::{Library, unfit};
use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_core::request::{Request, check_document, trim_knowledge};
use hunch_core::schedule::Job;
use hunch_runtime::internal::{Prepared, Prompter};
use hunch_server::{Call, Received};
use std::sync::{Mutex, PoisonError};

/// What a listing says of a document.
pub struct Document {
    pub name: String,
    pub chars: usize,
    pub pack_tokens: usize,
}

/// A call that is ready for the model's thread.
pub enum Work {
    Ask(Box<Prepared>),
    /// The document is in the library, and the job has its pack built.
    Register {
        document: Document,
        job: Job,
        ignored_fields: Vec<String>,
    },
    /// Each document with the job that would build its pack, and an object for each file that cannot be served.
    List {
        documents: Vec<(Document, Job)>,
        unusable: Vec<Value>,
    },
    /// The reply to a call that needs nothing more.
    Done {
        body: Value,
        ignored_fields: Vec<String>,
    },
}

impl Work {
    /// The memory that it holds beside its parsed body. A named document's text is no part of that, so it counts here.
    /// The library's work is not counted: its change is made by now, and can no longer be refused.
    pub fn held_bytes(&self) -> usize {
        let Work::Ask(prepared) = self else { return 0 };
        let knowledge_bytes = prepared.request.knowledge.as_ref().map_or(0, String::len);
        prepared.prompt.held_bytes() + prepared.pictures.held_bytes() + knowledge_bytes
    }
}

pub struct Preparer<'a> {
    prompter: &'a Prompter,
    library: Library,
    /// The served name, and then its aliases.
    names: Vec<String>,
    /// Held from finding a place in the library to taking it.
    registering: Mutex<()>,
}

impl<'a> Preparer<'a> {
    pub fn new(prompter: &'a Prompter, library: Library, names: Vec<String>) -> Self {
        Self { prompter, library, names, registering: Mutex::default() }
    }

    pub fn prepare(&self, Received { call, client, reuses, body, uploads }: Received) -> Result<Work, Refusal> {
        let reader = self.prompter.reader(&self.names);
        let ask = |request: Result<Request, Refusal>| self.ask(request.map_err(offer_alias)?, client, reuses);
        match call {
            Call::SystemOne => ask(reader.system_one(self.parse(body)?, uploads)),
            Call::Decisions => ask(reader.decisions(self.parse(body)?, uploads)),
            Call::Count => self.count(reader.system_one(self.parse(body)?, uploads).map_err(offer_alias)?, client),
            Call::PutKnowledge(name) => self.register(name, self.parse(body)?, client),
            Call::DeleteKnowledge(name) if self.library.remove(name)? => {
                Ok(Work::Done { body: Value::object([("deleted", name.as_str().into())]), ignored_fields: Vec::new() })
            }
            Call::DeleteKnowledge(_) => Err(Refusal { status: 404, detail: "No document has this name.".into() }),
            Call::ListKnowledge => self.list(client),
        }
    }

    fn parse(&self, body: &[u8]) -> Result<Value, Refusal> {
        json::parse(body).map_err(|error| {
            if !error.is_too_large {
                return error.into();
            }
            let remedy = "Send less: --max-context does not move this limit.";
            self.prompter.limits().refuse(&format!("The request is too long: {error}."), remedy)
        })
    }

    fn list(&self, client: usize) -> Result<Work, Refusal> {
        let mut documents = Vec::new();
        let mut unusable = Vec::new();
        for (name, text) in self.library.entries()? {
            match text.and_then(|text| Ok(self.document(name.clone(), &text, client)?)) {
                Ok(document) => documents.push(document),
                Err(error) => {
                    let error = Value::String(format!("{error:#}"));
                    unusable.push(Value::object([("name", Value::String(name)), ("error", error)]));
                }
            }
        }
        Ok(Work::List { documents, unusable })
    }

    /// Puts the text of the document that a request names in the place of its name.
    fn with_knowledge(&self, mut request: Request) -> Result<Request, Refusal> {
        if let Some(name) = request.knowledge_name.take() {
            request.knowledge = Some(self.library.get(&name)?.ok_or_else(Request::unknown_knowledge)?);
        }
        Ok(request)
    }

    fn ask(&self, request: Request, client: usize, reuses: bool) -> Result<Work, Refusal> {
        let mut prepared = self.prompter.measure(self.with_knowledge(request)?, client)?;
        if !reuses {
            prepared.forgo_reuse();
        }
        Ok(Work::Ask(Box::new(prepared)))
    }

    fn count(&self, request: Request, client: usize) -> Result<Work, Refusal> {
        let mut request = self.with_knowledge(request)?;
        let body = self.prompter.count(&mut request, client)?.body();
        Ok(Work::Done { body, ignored_fields: request.ignored_fields })
    }

    fn document(&self, name: String, text: &str, client: usize) -> Result<(Document, Job), Refusal> {
        let (pack_tokens, job) = self.prompter.pack(text, client)?;
        Ok((Document { name, chars: text.chars().count(), pack_tokens }, job))
    }

    fn register(&self, name: &str, body: Value, client: usize) -> Result<Work, Refusal> {
        let text = body.get("text").and_then(Value::as_str);
        let text = trim_knowledge(text.ok_or_else(|| unfit(r#"The body must be {"text": "…"}, with a string."#))?);
        if text.is_empty() {
            return Err(unfit("`text` is blank."));
        }
        let text = text.to_owned();
        let ignored_fields = check_document(body)?;
        let (document, job) = self.document(name.into(), &text, client)?;
        let _alone = self.registering.lock().unwrap_or_else(PoisonError::into_inner);
        self.library.admit(name)?;
        self.library.put(name, &text)?;
        Ok(Work::Register { document, job, ignored_fields })
    }
}

fn offer_alias(refusal: Refusal) -> Refusal {
    refusal.with_remedy("unknown_model", "To give it this name too, serve it with --alias.")
}
