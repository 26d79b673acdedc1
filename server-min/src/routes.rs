//! What each path answers.

use crate::MAX_BODY_BYTES;
use crate::encoding::Encoding;
use crate::http::{Head, Response};
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::{MAX_CHOICE_OPTIONS, MAX_QUESTIONS, MAX_SCORE_LEVELS};

/// What the server says about the model that it serves.
pub struct Description {
    pub name: String,
    pub summary: String,
    /// `YYYY-MM-DD`.
    pub release_date: String,
    /// In tokens: the state with its longest question, and with all of them.
    pub per_question_context: usize,
    pub per_request_context: usize,
    /// The body of `/v1/info`, as JSON.
    pub info: Vec<u8>,
}

/// The bodies that never change once the model is ready.
pub struct Routes {
    models: Vec<u8>,
    limits: Vec<u8>,
    info: Vec<u8>,
}

impl Routes {
    pub fn new(model: Description, max_queue: usize) -> Routes {
        let entry = |name: &str, description: &str| {
            let date = model.release_date.as_str();
            Value::object([("name", name.into()), ("description", description.into()), ("release_date", date.into())])
        };
        let alias = format!("Another name for {}, as is any name that starts with jev-.", model.name);
        let models = Value::Array(vec![entry(&model.name, &model.summary), entry("jev-latest", &alias)]);
        let limits = Value::object([
            ("max_questions", MAX_QUESTIONS.into()),
            ("max_choice_options", MAX_CHOICE_OPTIONS.into()),
            ("max_score_levels", MAX_SCORE_LEVELS.into()),
            ("max_body_bytes", MAX_BODY_BYTES.into()),
            ("per_question_context", model.per_question_context.into()),
            ("per_request_context", model.per_request_context.into()),
            ("max_concurrent_requests", max_queue.into()),
        ]);
        let models = Value::object([("models", models)]);
        Routes { models: models.to_string().into(), limits: limits.to_string().into(), info: model.info }
    }
}

pub enum Routed {
    Answered(Response),
    ToModel(Encoding),
}

/// `routes` is `None` while the model loads.
pub fn route(head: &Head, routes: Option<&Routes>) -> Routed {
    let page: Option<fn(&Routes) -> &[u8]> = match head.path.as_str() {
        "/v1/systemone" => None,
        "/health" => Some(|_| br#"{"status":"ok"}"#),
        "/v1/models" => Some(|routes| &routes.models),
        "/v1/limits" => Some(|routes| &routes.limits),
        "/v1/info" => Some(|routes| &routes.info),
        _ => return Routed::Answered(Refusal { status: 404, detail: "Not Found".into() }.into()),
    };
    let methods = if page.is_some() { "GET, HEAD" } else { "POST" };
    if !methods.split(", ").any(|method| method == head.method) {
        let refusal = Refusal { status: 405, detail: "Method Not Allowed".into() };
        return Routed::Answered(Response::from(refusal).with("Allow", methods));
    }
    Routed::Answered(match (routes, page) {
        (None, _) => Refusal::new(503, "loading", "The model is still loading. Wait until /health answers 200.").into(),
        (Some(routes), Some(page)) => Response::ok(page(routes).to_vec()),
        (Some(_), None) if head.is_multipart => {
            Refusal::invalid(&[], "unsupported", "This server reads text only: send JSON, not a multipart body.").into()
        }
        (Some(_), None) => match Encoding::named(&head.content_encodings) {
            Ok(encoding) => return Routed::ToModel(encoding),
            Err(refusal) => Response::from(refusal).with("Accept-Encoding", "gzip, zstd"),
        },
    })
}
