//! A body through both APIs' parsers, and on to its answer.
#![no_main]

use hunch_core::answer::{self, Style, Usage};
use hunch_core::json;
use hunch_core::request::Request;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(value) = json::parse(body) {
        let written = value.to_string();
        assert_eq!(json::parse(written.as_bytes()).unwrap().to_string(), written);
    }
    for read in [Request::system_one, Request::decisions] {
        let response = match read(body, &["m".into()]) {
            Ok(request) => {
                let options = request.questions.iter().map(|question| 0..question.kind.options());
                let logits: Vec<_> = options.map(|options| options.map(|option| option as f64).collect()).collect();
                answer::body(Style::default(), &request, &logits, Usage::default()).unwrap()
            }
            Err(refusal) => {
                assert!(matches!(refusal.status, 400 | 422));
                refusal.body()
            }
        };
        serde_json::from_slice::<&serde_json::value::RawValue>(&response).unwrap();
    }
});
