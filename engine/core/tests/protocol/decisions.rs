use hunch_core::answer::Scoring;
use hunch_core::refusal::Refusal;
use hunch_core::request::{Api, Reader, Request};
use hunch_core::response::{Response, Signature, Usage};
use proptest::prelude::*;
use serde_json::{Value, json};

fn read(body: &Value) -> Result<Request, Refusal> {
    let reader = Reader { names: &["m".into()], images: &Err("It has no tower.".into()) };
    reader.decisions(hunch_core::json::parse(body.to_string().as_bytes())?, Vec::new())
}

fn whole() -> Value {
    json!({"model": "m", "knowledge_name": "n", "safety_identifier": "x",
    "input": [{"role": "user", "content": [{"type": "input_json", "data": {"b": 1, "a": 2}}]}],
    "questions": [
        {"type": "predicate", "name": "twice", "instructions": [{"type": "input_text", "text": "On?"}, {"type": "input_json", "data": [{}]}]},
        {"type": "choice", "instructions": "Which?", "choices": [{"value": "a", "description": "first"}, {"value": true}]},
        {"type": "score", "name": "twice", "instructions": "", "levels": [{"label": "low"}, {"label": "high", "description": "very"}]},
    ]})
}

fn with(pointer: &str, value: Value) -> Value {
    let mut body = whole();
    *body.pointer_mut(pointer).unwrap() = value;
    body
}

fn answered(request: &Request, logits: &[Vec<f64>]) -> Value {
    let usage = Usage { input_tokens: 9, cached_tokens: 4, cache_write_tokens: 0 };
    let answers = Scoring::default().answers(&request.questions, logits).unwrap();
    let response = Response { request: request.clone(), answers, usage };
    serde_json::from_slice(&response.body(Signature { model: "m", is_demo: false })).unwrap()
}

#[test]
fn it_asks_what_its_system_one_twin_asks_and_the_twin_is_taken_too() {
    let twin = json!({"model": "m", "knowledge_name": "n", "safety_identifier": "x", "state": {"b": 1, "a": 2}, "questions": {
        "0": {"type": "noul", "instructions": "On?\n[{}]"},
        "1": {"type": "choice", "instructions": "Which?", "criteria": {"a": "first", "true": null}},
        "2": {"type": "score", "instructions": "", "criteria": ["low", "high: very"]},
    }});
    assert_eq!(Request { api: Api::SystemOne, ..read(&whole()).unwrap() }, read(&twin).unwrap());
}

#[test]
fn a_conversation_keeps_its_roles() {
    let input = json!([{"role": "system", "content": "s"}, {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]}]);
    let state = read(&with("/input", input)).unwrap().state;
    assert_eq!(state.show(), r#"[{"role": "system", "content": "s"}, {"role": "assistant", "content": "no"}]"#);
}

#[test]
fn tool_calls_and_their_outputs_reach_the_state() {
    let input = json!([
        {"type": "function_call", "id": "x", "namespace": "n", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "o"}], "status": "completed"},
        {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "i"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "p"},
    ]);
    let state: Value = serde_json::from_str(&read(&with("/input", input)).unwrap().state.show()).unwrap();
    let expected = json!([
        {"type": "function_call", "namespace": "n", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "o"},
        {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "i"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "p"},
    ]);
    assert_eq!(state, expected);
    for (item, field, kind) in [
        (json!({"type": "function_call", "call_id": "1", "name": "f", "arguments": {}}), "arguments", "string_type"),
        (json!({"type": "custom_tool_call_output", "call_id": "1"}), "output", "missing"),
    ] {
        let refusal = read(&with("/input/0", item)).unwrap_err();
        assert_eq!(refusal.kind(), Some(kind));
        assert!(refusal.to_string().starts_with(&format!("body.input.0.{field}: ")), "{refusal}");
    }
}

#[test]
fn the_response_has_arrays_typed_values_and_the_packs_tokens() {
    let request = read(&with("/questions/1/choices/0", json!({"value": "true"}))).unwrap();
    assert!(format!("{:?}", request.questions[1].kind).contains(r#"[("\"true\"", Null), ("true", Null)]"#));
    let expected = json!({"model": "m", "answers": [
        {"type": "predicate", "name": "twice", "probability": 0.5},
        {"type": "choice", "name": null, "choice": true, "confidence": 1.0,
         "probabilities": [{"value": "true", "probability": 0.0}, {"value": true, "probability": 1.0}]},
        {"type": "score", "name": "twice", "score": 0.5, "confidence": 0.0,
         "probabilities": [{"value": 0, "label": "low", "probability": 0.5}, {"value": 1, "label": "high", "probability": 0.5}]}],
        "usage": {"input_tokens": 9, "output_tokens": 0, "total_tokens": 9,
                  "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}});
    assert_eq!(answered(&request, &[vec![1.0, 1.0], vec![-9e9, 0.0], vec![2.0, 2.0]]), expected);
    let broken = [vec![1.0, 1.0], vec![f64::NAN, 0.0], vec![2.0, 2.0]];
    assert_eq!(Refusal::from(Scoring::default().answers(&request.questions, &broken).unwrap_err()).status, 500);
}

#[test]
fn what_cannot_be_honoured_is_refused_at_its_place() {
    let image = json!({"type": "input_image", "image_url": "data:"});
    let predicates = |count| json!(vec![json!({"type": "predicate", "instructions": "i"}); count]);
    assert_eq!(read(&with("/questions", predicates(400))).unwrap().questions.len(), 400);
    for (pointer, value, kind) in [
        ("/input/0/content/0", image.clone(), "unsupported"),
        ("/questions/0/instructions/1", image, "unsupported"),
        ("/input/0", json!({"type": "reasoning"}), "unsupported"),
        ("/input/0", json!({"role": "assistant", "content": "", "tool_calls": [{}]}), "unsupported"),
        ("/input/0/role", json!("tool"), "value_error"),
        ("/input/0/content/0/data", json!("text"), "text_type"),
        ("/input", json!([]), "too_short"),
        ("/input", json!({"a": 1}), "state_type"),
        ("/model", json!("other"), "unknown_model"),
        ("/questions", predicates(401), "too_long"),
        ("/questions", json!({"q": {}}), "list_type"),
        ("/questions/0", json!("On?"), "dict_type"),
        ("/questions/0/name", json!(1), "string_type"),
        ("/questions/0/type", json!("noul"), "union_tag_invalid"),
        ("/questions/0/instructions", json!([]), "value_error"),
        ("/questions/1/choices", json!([{"value": "a"}]), "too_short"),
        ("/questions/1/choices/1/value", json!("a"), "value_error"),
        ("/questions/1/choices/1/value", json!(1), "string_type"),
        ("/questions/2/levels/1", json!({"label": "low"}), "value_error"),
        ("/questions/2/levels/1", json!({"label": ""}), "value_error"),
    ] {
        let refusal = read(&with(pointer, value)).unwrap_err();
        assert_eq!((refusal.status, refusal.kind()), (422, Some(kind)), "{refusal}");
        assert!(refusal.to_string().starts_with(&format!("body{}: ", pointer.replace('/', "."))), "{refusal}");
    }
    let deep = (0..65).fold(json!(1), |inner, _| json!([inner]));
    for pointer in ["/input/0/content/0/data", "/questions/0/instructions/1/data"] {
        assert_eq!(read(&with(pointer, deep.clone())).unwrap_err().status, 400);
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_value_anywhere_is_refused_or_every_question_is_answered(
        steps in prop::collection::vec(any::<prop::sample::Index>(), 2..7),
        value in prop::sample::select(json!([null, true, 0, "", "a", "score", [], [[]], [{}], {}]).as_array().unwrap().clone()),
    ) {
        let mut body = whole();
        let place = steps.iter().fold(&mut body, |place, step| {
            match place.as_object().map(|fields| fields.len()).or(place.as_array().map(Vec::len)).unwrap_or(0) {
                0 => place,
                count if place.is_array() => &mut place[step.index(count)],
                count => place.as_object_mut().unwrap().values_mut().nth(step.index(count)).unwrap(),
            }
        });
        *place = value;
        match read(&body) {
            Ok(request) => {
                let logits: Vec<_> = request.questions.iter().map(|question| vec![0.0; question.kind.options()]).collect();
                prop_assert_eq!(answered(&request, &logits)["answers"].as_array().unwrap().len(), 3);
            }
            Err(refusal) => prop_assert_eq!(refusal.status, 422),
        }
    }
}
