use hunch_core::json::{Value, parse};
use hunch_core::refusal::Refusal;
use hunch_core::request::{Kind, Reader, Request};
use proptest::prelude::*;
use serde_json::json;

pub fn read(body: &serde_json::Value) -> Result<Request, Refusal> {
    Request::parse(body.to_string().as_bytes(), "d3-lite")
}

pub fn asking(question: serde_json::Value) -> serde_json::Value {
    json!({"state": "s", "questions": {"q": question}})
}

pub fn with(field: &str, value: serde_json::Value) -> serde_json::Value {
    let mut body = asking(json!({"type": "noul", "instructions": "i"}));
    body[field] = value;
    body
}

/// Each fault of a 422 as `loc type`.
pub fn faults(body: &serde_json::Value) -> Vec<String> {
    let refusal = read(body).unwrap_err();
    assert_eq!(refusal.status, 422, "{refusal}");
    let body: serde_json::Value = serde_json::from_slice(&refusal.body()).unwrap();
    let describe = |fault: &serde_json::Value| {
        assert!(fault["msg"].as_str().unwrap().ends_with('.'));
        let loc: Vec<_> =
            fault["loc"].as_array().unwrap().iter().map(|step| step.to_string().replace('"', "")).collect();
        format!("{} {}", loc.join("."), fault["type"].as_str().unwrap())
    };
    body["detail"].as_array().unwrap().iter().map(describe).collect()
}

fn options(count: usize) -> serde_json::Value {
    (0..count).map(|index| (index.to_string(), json!(null))).collect()
}

#[test]
fn order_and_text_are_kept_and_unknown_fields_ignored() {
    let request =
        read(&json!({"state": {"b": 1, "a": 2}, "knowledge": " k \n\x1f", "x": 1, "images": [], "questions": {
            " Z ": {"type": "choice", "criteria": {"2": null, "1": ["one"]}, "x": 1},
            "a": {"type": "noul", "criteria": {"Yes": "yes"}},
            "m": {"type": "score", "instructions": {"ask": 1}, "criteria": [""]},
        }}))
        .unwrap();
    assert_eq!(request.state.show(), r#"{"b": 1, "a": 2}"#);
    assert_eq!(request.knowledge.as_deref(), Some(" k"));
    let questions: Vec<_> = request.questions.into_iter().map(|question| (question.name, question.kind)).collect();
    let choice = Kind::Choice(vec![("2".into(), Value::Null), ("1".into(), parse(b"[\"one\"]").unwrap())]);
    let noul = Kind::Noul(parse(br#"{"true": "yes"}"#).unwrap());
    assert_eq!(questions, [(" Z ".into(), choice), ("a".into(), noul), ("m".into(), Kind::Score(vec!["".into()]))]);
}

#[test]
fn the_model_may_be_absent_its_own_name_default_or_jev_behind_any_gateway() {
    assert!(read(&with("model", json!(null))).is_ok());
    let gateways = ["typesafe/jev-1.13", "typesafe-ai/jev", "~typesafe/jev-latest", "a/b/Jev-2:free", "typesafe:jev"];
    for name in ["d3-lite", "D3-Lite", "default", "jev-1.13.0"].into_iter().chain(gateways) {
        assert!(read(&with("model", json!(name))).is_ok(), "{name}");
    }
    for name in ["jevons", "typesafe/other", "not-jev", ""] {
        let refusal = read(&with("model", json!(name))).unwrap_err().with_remedy("unknown_model", "Rename it.");
        assert!(refusal.to_string().ends_with("and Jev's names. Rename it."), "{name}");
    }
}

#[test]
fn each_fault_has_its_place_and_type() {
    let choice = |criteria| asking(json!({"type": "choice", "criteria": criteria}));
    let score = |criteria| asking(json!({"type": "score", "criteria": criteria}));
    for (body, fault) in [
        (json!([]), "body dict_type"),
        (with("model", json!("d3-ultra")), "body.model unknown_model"),
        (with("model", json!(3)), "body.model string_type"),
        (with("state", json!(null)), "body.state state_type"),
        (with("state", json!(3)), "body.state state_type"),
        (with("questions", json!([])), "body.questions dict_type"),
        (with("questions", json!({})), "body.questions too_short"),
        (with("questions", json!({"": {"type": "noul", "instructions": "i"}})), "body.questions. too_short"),
        (with("knowledge", json!(" \n")), "body.knowledge value_error"),
        (with("images", json!(["data:"])), "body.images unsupported"),
        (with("files", json!(["f"])), "body.files unsupported"),
        (with("assets", json!({"a": {}})), "body.assets unsupported"),
        (asking(json!("why?")), "body.questions.q dict_type"),
        (asking(json!({})), "body.questions.q.type missing"),
        (asking(json!({"type": "Noul"})), "body.questions.q.type union_tag_invalid"),
        (asking(json!({"type": "box"})), "body.questions.q.type unsupported"),
        (asking(json!({"type": "noul", "criteria": {"true": null}})), "body.questions.q value_error"),
        (asking(json!({"type": "noul", "instructions": true})), "body.questions.q.instructions text_type"),
        (asking(json!({"type": "noul", "criteria": ["a"]})), "body.questions.q.criteria dict_type"),
        (asking(json!({"type": "noul", "criteria": {"true": 1}})), "body.questions.q.criteria.true text_type"),
        (asking(json!({"type": "noul", "criteria": {"maybe": "a"}})), "body.questions.q.criteria.maybe value_error"),
        (asking(json!({"type": "noul", "criteria": {"1": "a"}})), "body.questions.q.criteria.1 value_error"),
        (
            asking(json!({"type": "noul", "criteria": {"no": "a", "False": "b"}})),
            "body.questions.q.criteria.False value_error",
        ),
        (asking(json!({"type": "choice"})), "body.questions.q.criteria missing"),
        (choice(json!(["a"])), "body.questions.q.criteria dict_type"),
        (choice(options(0)), "body.questions.q.criteria too_short"),
        (choice(options(256)), "body.questions.q.criteria too_long"),
        (choice(json!({"": null})), "body.questions.q.criteria. too_short"),
        (choice(json!({"a": 1})), "body.questions.q.criteria.a text_type"),
        (score(json!({"0": "a"})), "body.questions.q.criteria list_type"),
        (score(json!(["a", null])), "body.questions.q.criteria.1 text_type"),
        (score(json!(["a", ""])), "body.questions.q.criteria.1 value_error"),
        (score(json!([["a"], "[\"a\"]"])), "body.questions.q.criteria.1 value_error"),
    ] {
        assert_eq!(faults(&body), [fault], "{body}");
    }
}

#[test]
fn every_fault_is_listed_at_once() {
    let expected = ["body.model string_type", "body.state missing", "body.questions missing"];
    assert_eq!(faults(&json!({"model": 1})), expected);
}

#[test]
fn limits_are_inclusive() {
    let levels = |count: usize| asking(json!({"type": "score", "criteria": Vec::from_iter((0..count).map(|i| [i]))}));
    let questions = |count: usize| {
        with("questions", (0..count).map(|i| (i.to_string(), json!({"type": "noul", "instructions": "i"}))).collect())
    };
    let nested = |depth: usize| (0..depth).fold(json!("x"), |inner, _| json!([inner]));
    let instructions = |depth| asking(json!({"type": "noul", "instructions": nested(depth)}));
    for (most, too_many, status) in [
        (levels(10), levels(11), 422),
        (questions(400), questions(401), 422),
        (with("state", nested(64)), with("state", nested(65)), 400),
        (instructions(64), instructions(65), 400),
    ] {
        assert!(read(&most).is_ok());
        assert_eq!(read(&too_many).unwrap_err().status, status);
    }
    assert!(read(&asking(json!({"type": "choice", "criteria": options(255)}))).is_ok());
}

#[test]
fn a_refusal_cannot_dwarf_its_request() {
    let criteria: serde_json::Value = (0..255).map(|index| (index.to_string(), json!(1))).collect();
    let refusal = read(&with("questions", json!({"n".repeat(400_000): {"type": "choice", "criteria": criteria}})));
    let body = String::from_utf8(refusal.unwrap_err().body()).unwrap();
    assert!(body.len() < 2 << 20 && body.contains("252 more faults are not listed"));
}

#[test]
fn a_token_limit_is_reported_under_both_pairs_of_keys() {
    let body: serde_json::Value = serde_json::from_slice(&Refusal::max_tokens_exceeded("9 of 8.").body()).unwrap();
    let kind = "max_tokens_exceeded";
    let message = "9 of 8.";
    assert_eq!(body, json!({"detail": {"error_type": kind, "type": kind, "message": message, "msg": message}}));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_value_in_any_place_is_read_or_refused_in_json(
        value in crate::json::documents(),
        kind in "noul|choice|score",
        place in 0..6usize,
    ) {
        let criteria = if kind == "score" { r#"["a", "b"]"# } else { r#"{"true": "a"}"# };
        let kind = format!("\"{kind}\"");
        let mut parts = ["null", "\"s\"", "null", &kind, "\"i\"", criteria];
        parts[place] = &value;
        let [model, state, knowledge, kind, instructions, criteria] = parts;
        let body = format!(
            r#"{{"model": {model}, "state": {state}, "knowledge": {knowledge},
                "questions": {{"q": {{"type": {kind}, "instructions": {instructions}, "criteria": {criteria}}}}}}}"#
        );
        match Request::parse(body.as_bytes(), "m") {
            Ok(request) => prop_assert!(request.questions.len() == 1 && request.questions[0].kind.options() > 0),
            Err(refusal) => {
                prop_assert_eq!(refusal.status, 422);
                let body: serde_json::Value = serde_json::from_slice(&refusal.body()).unwrap();
                prop_assert_eq!(&body["detail"][0]["loc"][0], "body");
            }
        }
    }
}

#[test]
fn an_alias_names_the_model_and_a_documents_name_is_left_to_its_holder() {
    let names = ["d3-lite".into(), "house".into()];
    let reader = Reader { names: &names, images: &Err("It has no tower.".into()) };
    let read = |body: serde_json::Value| reader.system_one(parse(body.to_string().as_bytes())?, Vec::new());
    assert!(read(with("model", json!("House"))).is_ok());
    assert!(read(with("model", json!("mouse"))).unwrap_err().to_string().contains("`d3-lite`, `house`"));
    assert_eq!(read(with("knowledge_name", json!("n"))).unwrap().knowledge_name.as_deref(), Some("n"));
}

#[test]
fn a_million_values_are_read_and_more_are_over_the_token_limit() {
    let zeros = |count: usize| parse(format!("[{}0]", "0,".repeat(count - 1)).as_bytes());
    assert!(zeros((1 << 20) - 1).is_ok());
    assert!(Refusal::from(zeros(1 << 20).unwrap_err()).is_over_token_limit());
}
