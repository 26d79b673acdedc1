//! Every form in which clients send images, and what is refused.

use hunch_core::boxes::BoxReadout;
use hunch_core::image::{ImageRules, ImageSupport};
use hunch_core::refusal::Refusal;
use hunch_core::request::{Kind, Reader, Request, Upload};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

/// A PNG's signature, and then bytes whose base64 differs between the two alphabets.
const FILE: &[u8] = b"\x89PNG\r\n\x1a\n\0\xfb\xff";
const BARE: &str = "iVBORw0KGgoA+/8=";
const URL: &str = "data:image/png;base64,iVBORw0KGgoA+/8=";

fn turbo() -> ImageRules {
    let boxes = Some(BoxReadout { temperature: 1.0, calibration: Vec::new() });
    ImageRules { in_instructions: true, in_criteria: true, boxes, ..ImageRules::default() }
}

/// Reads `fields` over a body with a state and one question. Each upload's bytes are its name.
fn read_with(images: &ImageSupport, fields: Value, uploads: &[&str]) -> Result<Request, Refusal> {
    let mut body = json!({"state": "s", "questions": {"q": {"type": "noul", "instructions": "?"}}});
    if fields.get("input").is_some() {
        body = json!({"questions": [{"type": "predicate", "instructions": "?"}]});
    }
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let uploads = uploads.iter().map(|&name| Upload { name: name.into(), bytes: name.into() }).collect();
    Reader { names: &[], images }.decisions(hunch_core::json::parse(body.to_string().as_bytes()).unwrap(), uploads)
}

fn read(fields: Value) -> Result<Request, Refusal> {
    read_with(&Ok(turbo()), fields, &[])
}

/// The state as a prompt shows it, and the bytes of each front image.
fn front(request: &Request) -> (String, Vec<&[u8]>) {
    let files = request.images.front.iter().map(|&file| &request.images.files[file].bytes[..]);
    (request.state.show().into(), files.collect())
}

fn asking(question: Value) -> Value {
    json!({"questions": {"q": question}, "assets": {"<a>": {"data_base64": BARE}}})
}

#[test]
fn a_listed_image_is_read_in_every_spelling() {
    let entries = [
        json!(URL),
        json!(BARE),
        json!("iVBORw0KGgoA-_8"),
        json!("iVBORw0K\r\n GgoA+/8=\n"),
        json!("DATA:image/jpeg;name=a;BASE64,iVBORw0KGgoA+/8"),
        json!({"url": URL, "detail": "high"}),
        json!({"type": "image_url", "image_url": {"url": URL}}),
        json!({"content_type": "image/png", "base64": BARE}),
        json!({"data": URL, "type": "image/png"}),
    ];
    for field in ["images", "files", "image", "image_url", "image_urls", "image_data", "image_base64"] {
        for listed in entries.iter().flat_map(|entry| [entry.clone(), json!([entry])]) {
            let request = read(json!({field: listed})).unwrap();
            assert_eq!(front(&request), ("s".into(), vec![FILE]), "{listed}");
            assert!(request.ignored_fields.is_empty());
        }
        assert!(read(json!({field: []})).unwrap().images.files.is_empty());
    }
}

#[test]
fn front_images_are_the_listed_the_unnamed_uploads_and_then_the_states_in_reading_order() {
    let fields = json!({
        "files": ["Mg"],
        "images": ["MQ"],
        "assets": {"<a>": {"part": "a", "data_base64": "AAAA"}, "<a>>": {"type": "image", "data_base64": "Yg"}},
        "state": {"<a>": "<a>> and <a><a>", "part": {"type": "image_url", "image_url": {"url": URL}}, "url": URL},
    });
    let request = read_with(&Ok(turbo()), fields, &["a", "3"]).unwrap();
    let state = r#"{"<a>": "[image 4] and [image 5][image 6]", "part": "[image 7]", "url": "[image 8]"}"#;
    assert_eq!(front(&request), (state.into(), vec![&b"1"[..], b"2", b"3", b"b", b"a", b"a", FILE, FILE]));
}

#[test]
fn a_part_keeps_its_caption_and_text_that_only_quotes_an_image_stays_text() {
    let state =
        json!([{"type": "image_url", "image_url": URL, "caption": "front"}, format!("see {URL}"), "https://a.b/c.png"]);
    let request = read(json!({"state": state})).unwrap();
    let shown = format!(
        r#"[{{"type": "image_url", "image_url": "[image 1]", "caption": "front"}}, "see {URL}", "https://a.b/c.png"]"#
    );
    assert_eq!(front(&request), (shown, vec![FILE]));
}

#[test]
fn references_before_exactly_one_other_item_are_listed_images() {
    let with_state = |state| read(json!({"state": state, "assets": {"<a>": {"data_base64": BARE}}})).unwrap();
    assert_eq!(front(&with_state(json!(["<a>", "<a>", "real"]))), ("real".into(), vec![FILE, FILE]));
    assert_eq!(front(&with_state(json!(["<a>", "x", "y"]))).0, r#"["[image 1]", "x", "y"]"#);
}

#[test]
fn only_lightnings_rules_read_bare_base64_and_show_an_asset_once() {
    let bare = format!("iVBORw0KGgoA{}", "A".repeat(52));
    let fields = json!({"state": ["x <a> <a>", bare], "assets": {"<a>": {"data_base64": BARE}}});
    let rules = ImageRules { reads_bare_base64: true, shows_an_asset_once: true, ..ImageRules::default() };
    let shown = |rules| front(&read_with(&Ok(rules), fields.clone(), &[]).unwrap()).0;
    assert_eq!(shown(rules), r#"["x [image 1] [image 1]", "[image 2]"]"#);
    assert_eq!(shown(ImageRules::default()), format!(r#"["x [image 1] [image 2]", "{bare}"]"#));
}

#[test]
fn the_decisions_api_has_images_in_messages_and_tool_outputs() {
    let parts =
        json!([{"type": "input_text", "text": "Look."}, {"type": "input_image", "image_url": URL, "detail": "auto"}]);
    let request = read(json!({"input": [{"role": "user", "content": parts}]})).unwrap();
    assert_eq!(front(&request), ("Look.\n[image 1]".into(), vec![FILE]));
    let request = read(json!({"input": [{"type": "function_call_output", "call_id": "c", "output": parts}]})).unwrap();
    assert!(front(&request).0.ends_with(r#""output": "Look.\n[image 1]"}]"#));
}

#[test]
fn a_box_looks_in_the_image_that_it_refers_to_or_in_the_only_one() {
    let find = |instructions| json!({"q": {"type": "box", "instructions": instructions}});
    assert_eq!(read(json!({"questions": find("The label"), "images": [URL]})).unwrap().questions[0].kind, Kind::Box);
    let assets = json!({"<a>": {"data_base64": BARE}});
    assert!(read(json!({"questions": find("The label in <a>"), "images": [URL, URL], "assets": assets})).is_ok());
}

#[test]
fn each_fault_names_its_place_and_never_quotes_the_image() {
    let find = |more: Value| {
        let mut question = json!({"type": "box", "instructions": "The label"});
        question.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"q": question})
    };
    let address = json!([{"type": "input_image", "image_url": "https://secret.example/a.png"}]);
    let cases = [
        (json!({"images": [URL, "https://secret.example/a.png"]}), "images.1: An image must be a base64 data URL"),
        (json!({"image": "/secret/a.png"}), "image: An image must be"),
        (json!({"files": [{"name": "secret.pdf"}]}), "files.0: An image must be"),
        (json!({"images": vec![URL; 129]}), "images: This model takes 128 images"),
        (json!({"state": {"a": address}}), "state.a.0: This is media that is not read"),
        (json!({"input": [{"role": "user", "content": address}]}), "input.0.content.0: This is media"),
        (json!({"state": "data:video/mp4;base64,secret"}), "state: This is media"),
        (json!({"videos": [URL]}), "videos: This is media"),
        (json!({"knowledge": URL}), "knowledge: This is media"),
        (json!({"input": "<a>", "assets": {"<a>": {"data_base64": BARE}}}), "assets: This is media"),
        (json!({"assets": {"<a>": {"data_base64": BARE}}}), "assets.<a>: No string"),
        (json!({"assets": {" ": {"data_base64": BARE}}}), "assets: A reference must not be blank"),
        (json!({"state": "<a>", "assets": {"<a>": {"part": "gone"}}}), "assets.<a>: `part` must name one file"),
        (json!({"state": "<a>", "assets": {"<a>": {"type": "video"}}}), "assets.<a>: An asset must be an image"),
        (json!({"images": [URL], "state": {"a": "<|image_pad|>"}}), "state.a: The text of a request with images"),
        (json!({"images": [URL], "state": {"<|video_pad|>": 1}}), "state: The text of a request with images"),
        (asking(json!({"type": "noul", "instructions": "<a><|image_pad|>"})), "questions.q.instructions: The text"),
        (asking(json!({"type": "score", "criteria": ["<a>", "b"]})), "questions.q.criteria: A `score` cannot"),
        (json!({"questions": {"q": {"type": "noul", "instructions": URL}}}), "questions.q.instructions: This is media"),
        (json!({"questions": find(json!({}))}), "questions.q.instructions: A `box` needs one image"),
        (json!({"questions": find(json!({})), "images": [URL, URL]}), "questions.q.instructions: A `box` needs one"),
        (json!({"questions": find(json!({"instructions": " "})), "image": URL}), "questions.q.instructions: A `box`"),
        (json!({"questions": find(json!({"at": 0})), "image": URL}), "questions.q.at: `at` is a time in a video"),
        (json!({"questions": find(json!({"type": "track"})), "image": URL}), "questions.q.type: This model does not"),
    ];
    for (fields, start) in cases {
        let refusal = read(fields.clone()).expect_err(start);
        let said = refusal.to_string();
        assert!(refusal.status == 422 && said.starts_with(&format!("body.{start}")), "{fields} gave {said}");
        assert!(!said.contains("secret") && !said.contains("iVBOR"), "{said}");
    }
    assert!(read(json!({"state": "<|image_pad|>"})).is_ok());
}

#[test]
fn a_model_says_where_it_reads_no_image_and_why() {
    let plain = Ok(ImageRules::default());
    let said = |images, fields, uploads| read_with(images, fields, uploads).unwrap_err().to_string();
    assert!(said(&plain, asking(json!({"type": "noul", "instructions": "<a>?"})), &[]).contains("no image in `instr"));
    assert!(said(&plain, asking(json!({"type": "choice", "criteria": {"x": "<a>"}})), &[]).contains("in `criteria`"));
    let find = json!({"image": URL, "questions": {"q": {"type": "box", "instructions": "It"}}});
    assert!(said(&plain, find, &[]).contains("does not answer questions of this type"));

    let blind = Err("It is blind.".into());
    for (fields, uploads) in [(json!({"images": [URL]}), &[][..]), (json!({"state": URL}), &[]), (json!({}), &["a"])] {
        assert!(said(&blind, fields, uploads).ends_with("text only. It is blind."));
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let texts = [URL, "<a>", "x<a>", "image", "image_url", "input_image", "base64", "https://a.b/c.png", "[image 1]"];
    let keys = ["type", "url", "image_url", "data", "source", "images", "caption"];
    prop::sample::select(texts.to_vec()).prop_map(Value::from).prop_recursive(3, 12, 3, move |inner| {
        let fields = prop::collection::vec((prop::sample::select(keys.to_vec()), inner.clone()), 0..4);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), fields.prop_map(Value::from_iter)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_image_of_any_state_is_read_or_the_request_is_refused(state in any_json()) {
        let text = state.to_string();
        let assets = if text.contains("<a>") { json!({"<a>": {"data_base64": BARE}}) } else { Value::Null };
        if let Ok(request) = read(json!({"state": state, "assets": assets})) {
            let (shown, files) = front(&request);
            prop_assert!(!shown.contains(BARE) && !shown.contains("<a>"), "{shown}");
            prop_assert_eq!(files.len(), text.matches(URL).count() + text.matches("<a>").count());
        }
    }
}
