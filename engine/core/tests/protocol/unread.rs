//! Whatever a client sends is read, refused, or named as ignored.

use crate::request::{asking, faults, read, with};
use hunch_core::json::parse;
use hunch_core::request::{Reader, may_name_a_document};
use proptest::prelude::*;
use serde_json::{Value, json};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

fn data_url() -> String {
    format!("data:image/png;base64,{PNG}")
}

fn choice_with(field: &str, value: Value) -> Value {
    asking(json!({"type": "choice", "criteria": {"a": null, "b": null}, field: value}))
}

#[test]
fn text_for_the_model_under_a_wrong_name_is_refused_with_the_right_one() {
    for (field, right) in [
        ("instructions", "`knowledge`"),
        ("Instruction", "`knowledge`"),
        ("knowledgeName", "`knowledge_name`."),
        ("knowledge-name", "`knowledge_name`."),
        ("knowlege_names", "`knowledge_name`."),
        ("Knowledge", "`knowledge`."),
        ("knowlegde", "`knowledge`."),
        ("knowledge_base_id", "`knowledge_name`"),
    ] {
        let body = with(field, json!("rules"));
        assert_eq!(faults(&body), [format!("body.{field} value_error")]);
        assert!(read(&body).unwrap_err().to_string().contains(right), "{field}");
        assert!(read(&with(field, json!(null))).is_ok() && read(&with(field, json!(""))).is_ok());
    }
    for field in ["question", "instruction", "Instructions", "prompt", "frage"] {
        for body in [choice_with(field, json!("Which?")), asking(json!({"type": "noul", field: "On?"}))] {
            assert_eq!(faults(&body), [format!("body.questions.q.{field} value_error")]);
            assert!(read(&body).unwrap_err().to_string().contains("`instructions`"));
        }
    }
    for field in ["Criteria", "criterion", "knowledge"] {
        let body = asking(json!({"type": "noul", "instructions": "On?", field: {"true": "Hums"}}));
        assert_eq!(faults(&body), [format!("body.questions.q.{field} value_error")]);
    }
}

#[test]
fn media_is_refused_wherever_it_is_and_never_echoed() {
    for field in [
        "images",
        "files",
        "image",
        "image_url",
        "image_urls",
        "image_data",
        "imageBase64",
        "videos",
        "audio",
        "assets",
    ] {
        assert_eq!(faults(&with(field, json!(["https://a.example/b"]))), [format!("body.{field} unsupported")]);
        assert_eq!(read(&with(field, json!([]))).unwrap().ignored_fields, [""; 0]);
    }
    for media in [
        json!(data_url()),
        json!(" DATA:Image/WebP;name=a;BASE64,UklG\r\nR-_A\n"),
        json!("data:video/mp4;base64,AAAAGGZ0eXBtcDQy"),
        json!(format!("data:application/octet-stream;base64,{PNG}")),
        json!({"type": "image_url", "image_url": {"url": data_url()}}),
        json!({"type": "image_url", "image_url": "https://a.example/b.png"}),
        json!({"type": "input_image", "file_id": "file-1"}),
        json!({"type": "image", "image": "/photos/a.png"}),
        json!({"type": "image", "source": {"type": "base64", "data": PNG}}),
        json!({"type": "base64", "data": PNG}),
        json!({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        json!({"content_type": "image/png", "base64": PNG}),
        json!({"role": "user", "content": "Look", "images": [PNG]}),
    ] {
        for (body, place) in [
            (with("state", media.clone()), "state"),
            (with("state", json!([{"content": ["a", media]}])), "state.0.content.1"),
            (with("photo", media.clone()), "photo"),
            (choice_with("instructions", media.clone()), "questions.q.instructions"),
            (choice_with("criteria", json!({"a": media})), "questions.q.criteria.a"),
            (asking(json!({"type": "score", "criteria": ["a", media]})), "questions.q.criteria.1"),
        ] {
            assert_eq!(faults(&body), [format!("body.{place} unsupported")], "{body}");
            assert!(read(&body).unwrap_err().body().len() < 250);
        }
    }
}

#[test]
fn text_that_only_speaks_of_media_stays_text() {
    for state in [
        json!(format!("The page has <img src=\"{}\">.", data_url())),
        json!(format!("{}, as they pasted it", data_url())),
        json!("data:text/plain;base64,aGVsbG8="),
        json!("data: images, mostly"),
        json!({"image": "https://a.example/b.png", "images": ["a.png"]}),
        json!({"type": "image", "caption": "A shelf", "data": "none"}),
        json!({"type": "video", "url": "https://a.example/b"}),
        json!({"type": "base64", "data": "aGVsbG8="}),
    ] {
        assert_eq!(read(&with("state", state.clone())).unwrap().state, parse(state.to_string().as_bytes()).unwrap());
    }
}

#[test]
fn other_fields_are_ignored_and_each_is_named_once() {
    let question = json!({"type": "choice", "criteria": {"a": null}, "tag": "t7", "weight": 2});
    let body = json!({"state": "s", "questions": {"a": question, "b": question}, "keep_alive": "5m", "stream": false,
        "acknowledge": "yes", "image_id": "7", "é,\r\n": 1, "nothing": null});
    let named =
        ["keep_alive", "stream", "acknowledge", "image_id", "%C3%A9%2C%0D%0A", "questions.*.tag", "questions.*.weight"];
    assert_eq!(read(&body).unwrap().ignored_fields, named);
}

#[test]
fn the_decisions_api_keeps_the_same_rules() {
    let decisions = |field: &str, value: Value| {
        let choices = json!([{"value": "a", "hint": "h"}, {"value": "b"}]);
        let mut body = json!({"input": [{"role": "user", "name": "Ann", "content": "s"}],
            "questions": [{"type": "choice", "instructions": "Which?", "choices": choices, "tag": 1}]});
        body[field] = value;
        Reader { names: &[], images: &Err("It has no tower.".into()) }
            .decisions(parse(body.to_string().as_bytes()).unwrap(), Vec::new())
    };
    let named = ["user", "input.*.name", "questions.*.choices.*.hint", "questions.*.tag"];
    assert_eq!(decisions("user", json!("u")).unwrap().ignored_fields, named);
    let in_json = json!([{"role": "user", "content": [{"type": "input_json", "data": {"a": data_url()}}]}]);
    for (field, value, kind) in [
        ("instructions", json!("Be strict."), "value_error"),
        ("videos", json!(["v"]), "unsupported"),
        ("input", json!(data_url()), "unsupported"),
        ("input", in_json, "unsupported"),
    ] {
        assert_eq!(decisions(field, value).unwrap_err().kind(), Some(kind), "{field}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_names_of_ignored_fields_fit_a_header(names in prop::collection::btree_set("x_(?s:.){0,40}", 1..60)) {
        let mut body = with("model", json!(null));
        names.iter().for_each(|name| body[name] = json!(1));
        let named = read(&body).unwrap().ignored_fields;
        prop_assert!(named.iter().all(|name| name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')));
        prop_assert!(!named.is_empty() && named.join(", ").len() < 2048);
        prop_assert_eq!(named.len() > 24, named.last().unwrap() == "...");
    }

    #[test]
    fn no_spelling_hides_a_documents_name(is_escaped in prop::collection::vec(any::<bool>(), 14)) {
        let spell = |(letter, is_escaped): (char, bool)| {
            if is_escaped { format!("\\u{:04X}", u32::from(letter)) } else { letter.into() }
        };
        let key: String = "knowledge_name".chars().zip(is_escaped).map(spell).collect();
        let body = format!("{{\"{key}\": \"a\"}}");
        prop_assert!(may_name_a_document(body.as_bytes()));
        let inline = br#"{"knowledge": "caf\u00e9"}"#;
        prop_assert!(!may_name_a_document(inline));
    }
}
