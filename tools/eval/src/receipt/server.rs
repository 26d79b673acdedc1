//! The server under test, as it describes itself.

use serde::Deserialize;
use serde_json::{Map, Value};

/// The fields of `/v1/info` that shape an answer.
const SETTINGS: [&str; 13] = [
    "model",
    "revision",
    "sha256",
    "family",
    "attention_mode",
    "noul_floor",
    "confidence",
    "precision",
    "way",
    "requantize",
    "int8_keys_from",
    "temperatures",
    "special_tokens",
];

/// What the server says of itself. Of a foreign one only `model` is known.
#[derive(Default, Deserialize)]
pub struct Server {
    pub model: String,
    pub card: String,
    pub precision: String,
    pub demo: bool,
    pub synthetic: bool,
    #[serde(skip)]
    pub is_hunch: bool,
    /// What requests call the model.
    #[serde(skip)]
    pub model_name: String,
    #[serde(skip)]
    pub per_question_context: Option<usize>,
    /// What the server says of itself: all of `/v1/info`, or a foreign server's URL and the model's names.
    #[serde(skip)]
    pub info: Value,
}

impl Server {
    /// A foreign server tells its model's real name only in its answers.
    pub fn learn_name(&mut self, name: Option<&str>) {
        if let Some(name) = name.filter(|_| !self.is_hunch) {
            self.model = name.into();
            self.info["model"] = name.into();
        }
    }

    /// What it says of itself that shapes an answer.
    pub fn settings(&self) -> Map<String, Value> {
        let mut settings: Map<_, _> = SETTINGS.into_iter().map(|key| (key.into(), self.info[key].clone())).collect();
        settings.insert("max_context".into(), self.per_question_context.into());
        // The model's own limit follows from its files, and text is answered alike with a tower and without.
        let is_set = self.info["overrides"].as_array().is_some_and(|set| set.contains(&"--max-image-pixels".into()));
        settings.insert("max_image_pixels".into(), is_set.then(|| self.info["images"]["max_pixels"].clone()).into());
        settings
    }

    /// Whether it says that it computes on a GPU.
    pub fn is_on_gpu(&self) -> bool {
        !self.info["driver"].is_null()
    }
}

/// A resumed run's trial request is too short to have INT8 keys, so only the settings can tell.
#[test]
fn int8_keys_are_among_the_settings_that_a_resumed_run_must_keep() {
    let settings = |from: Option<usize>| {
        Server { info: serde_json::json!({"int8_keys_from": from}), ..Server::default() }.settings()
    };
    assert_ne!(settings(Some(2560)), settings(None));
}
