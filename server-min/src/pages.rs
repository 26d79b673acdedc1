//! The bodies that never change.

use crate::http::Response;
use crate::{Description, MAX_BODY_BYTES, Metric};
use base64::prelude::{BASE64_STANDARD, Engine};
use hunch_core::json::Value;
use hunch_core::request::{MAX_DECISIONS, MAX_QUESTIONS, MAX_SCORE_LEVELS};
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

const HOME: &str = include_str!("page.html");

/// The page may run its own script and style, known by their hashes, and call this server. Nothing else.
static HOME_POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = |tag: &str| {
        let after = HOME.split_once(&format!("<{tag}>")).unwrap_or_default().1;
        let inside = after.split_once(&format!("</{tag}>")).unwrap_or_default().0;
        // A browser hashes the text after it has made every line end a line feed.
        BASE64_STANDARD.encode(Sha256::digest(inside.replace("\r\n", "\n")))
    };
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        hash("script"),
        hash("style"),
    )
});

pub fn home() -> Response {
    Response::of("text/html; charset=utf-8", HOME.into())
        .with("Content-Security-Policy", HOME_POLICY.as_str())
        .with("X-Content-Type-Options", "nosniff")
        .with("Cache-Control", "no-cache")
}

/// Those that wait for the model.
pub struct Pages {
    pub openapi: Vec<u8>,
    pub models: Vec<u8>,
    pub limits: Vec<u8>,
    pub info: Vec<u8>,
    pub engine_metrics: Box<dyn Fn() -> Vec<Metric> + Send + Sync>,
}

impl Pages {
    pub fn new(model: Description, max_queue: usize) -> Pages {
        let entry = |name: &str, description: &str| {
            let date = model.release_date.as_str();
            Value::object([("name", name.into()), ("description", description.into()), ("release_date", date.into())])
        };
        let mut models = vec![entry(&model.name, &model.summary)];
        let others = [("jev-latest", ", as is any name that starts with jev-")].into_iter();
        for (alias, remark) in others.chain(model.aliases.iter().map(|alias| (alias.as_str(), ""))) {
            if models.iter().all(|listed| listed.get("name") != Some(&alias.into())) {
                models.push(entry(alias, &format!("Another name for {}{remark}.", model.name)));
            }
        }
        let limits = [
            ("max_questions", MAX_QUESTIONS),
            ("max_choice_options", model.max_choice_options),
            ("max_score_levels", MAX_SCORE_LEVELS),
            ("max_body_bytes", MAX_BODY_BYTES),
            ("per_question_context", model.per_question_context),
            ("per_request_context", model.per_request_context),
            ("max_concurrent_requests", max_queue),
        ];
        let listed = Value::object(limits.map(|(name, limit)| (name, limit.into())));
        let numbers =
            limits.into_iter().chain([("max_decisions", MAX_DECISIONS)]).map(|(name, limit)| (name, limit.into()));
        let blanks = numbers.chain([("limits", listed.clone()), ("version", env!("CARGO_PKG_VERSION").into())]);
        let fill =
            |text: String, (name, value): (&str, Value)| text.replace(&format!("\"${name}\""), &value.to_string());
        Pages {
            openapi: blanks.fold(include_str!("openapi.json").into(), fill).into(),
            models: Value::object([("models", Value::Array(models))]).to_string().into(),
            limits: listed.to_string().into(),
            info: model.info,
            engine_metrics: model.metrics,
        }
    }
}
