//! The bodies that never change.

use crate::{Description, MAX_BODY_BYTES, Metric};
use hunch_core::json::Value;
use hunch_core::request::{MAX_QUESTIONS, MAX_SCORE_LEVELS};
use std::time::UNIX_EPOCH;

/// The pages that describe the model, and so exist only once it is loaded.
pub struct Pages {
    pub openapi: Vec<u8>,
    pub models: Vec<u8>,
    pub limits: Vec<u8>,
    pub info: Vec<u8>,
    pub engine_metrics: Box<dyn Fn() -> Vec<Metric> + Send + Sync>,
}

/// The body of `/v1/models`: `models` for TypeSafe's clients, and the same names in `data` for OpenAI's.
fn models(model: &Description) -> Value {
    let mut names = vec![(model.name.as_str(), model.summary.clone())];
    let others = [("jev-latest", ", as are `default` and Jev's other names")].into_iter();
    for (alias, remark) in others.chain(model.aliases.iter().map(|alias| (alias.as_str(), ""))) {
        if names.iter().all(|(listed, _)| *listed != alias) {
            names.push((alias, format!("Another name for {}{remark}.", model.name)));
        }
    }
    let date = model.release_date.as_str();
    let released = humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).unwrap_or(UNIX_EPOCH);
    let created = released.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as usize;
    let for_typesafe = names.iter().map(|&(name, ref description)| {
        let description = description.as_str().into();
        Value::object([("name", name.into()), ("description", description), ("release_date", date.into())])
    });
    let for_openai = names.iter().map(|&(name, _)| {
        let owner = ("owned_by", "hunch".into());
        Value::object([("id", name.into()), ("object", "model".into()), ("created", created.into()), owner])
    });
    Value::object([
        ("models", Value::Array(for_typesafe.collect())),
        ("object", "list".into()),
        ("data", Value::Array(for_openai.collect())),
    ])
}

impl Pages {
    pub fn new(model: Description, max_queue: usize) -> Pages {
        let limits = [
            ("max_questions", MAX_QUESTIONS),
            ("max_choice_options", model.max_choice_options),
            ("max_score_levels", MAX_SCORE_LEVELS),
            ("max_body_bytes", MAX_BODY_BYTES),
            ("per_question_context", model.per_question_context),
            ("per_request_context", model.per_request_context),
            ("max_concurrent_requests", max_queue),
            ("max_request_rows", model.max_request_rows),
            ("max_images", model.max_images),
        ];
        let listed = Value::object(limits.map(|(name, limit)| (name, limit.into())));
        let numbers = limits.into_iter().map(|(name, limit)| (name, limit.into()));
        let blanks = numbers.chain([("limits", listed.clone()), ("version", env!("CARGO_PKG_VERSION").into())]);
        let fill =
            |text: String, (name, value): (&str, Value)| text.replace(&format!("\"${name}\""), &value.to_string());
        Pages {
            openapi: blanks.fold(include_str!("openapi.json").into(), fill).into(),
            models: models(&model).to_string().into(),
            limits: listed.to_string().into(),
            info: model.info,
            engine_metrics: model.metrics,
        }
    }
}
