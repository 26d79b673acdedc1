//! A body through both APIs' parsers, and on to its answer.
#![no_main]

use hunch_core::answer::Scoring;
use hunch_core::image::ImageRules;
use hunch_core::json;
use hunch_core::request::Reader;
use hunch_core::response::{Response, Signature, Usage};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(value) = json::parse(body) {
        let written = value.to_string();
        assert_eq!(json::parse(written.as_bytes()).unwrap().to_string(), written);
    }
    let reader = Reader { names: &["m".into()], images: &Ok(ImageRules::default()) };
    for read in [Reader::system_one, Reader::decisions] {
        let response = match json::parse(body).map_err(Into::into).and_then(|body| read(reader, body, Vec::new())) {
            Ok(request) => {
                let options = request.questions.iter().map(|question| 0..question.kind.options());
                let logits: Vec<_> = options.map(|options| options.map(|option| option as f64).collect()).collect();
                let answers = Scoring::default().answers(&request.questions, &logits).unwrap();
                Response { request, answers, usage: Usage::default() }.body(Signature::default())
            }
            Err(refusal) => {
                assert!(matches!(refusal.status, 400 | 422));
                refusal.body()
            }
        };
        serde_json::from_slice::<&serde_json::value::RawValue>(&response).unwrap();
    }
});
