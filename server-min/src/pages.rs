//! The bodies that never change once the model is ready.

use crate::{Description, MAX_BODY_BYTES, Metric};
use hunch_core::json::Value;
use hunch_core::request::{MAX_CHOICE_OPTIONS, MAX_QUESTIONS, MAX_SCORE_LEVELS};

pub struct Pages {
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
            ("max_choice_options", MAX_CHOICE_OPTIONS),
            ("max_score_levels", MAX_SCORE_LEVELS),
            ("max_body_bytes", MAX_BODY_BYTES),
            ("per_question_context", model.per_question_context),
            ("per_request_context", model.per_request_context),
            ("max_concurrent_requests", max_queue),
        ];
        Pages {
            models: Value::object([("models", Value::Array(models))]).to_string().into(),
            limits: Value::object(limits.map(|(name, limit)| (name, limit.into()))).to_string().into(),
            info: model.info,
            engine_metrics: model.metrics,
        }
    }
}
