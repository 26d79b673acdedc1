//! Prompts with images under the real vocabulary, against the recorded tokens and positions.

use super::examples::{LIGHTNING_SYSTEM, QWEN35};
use super::recorded::{self, ULTRA};
use super::reference::reference_data;
use crate::Tokenizer;
use crate::family::serve_config;
use hunch_core::family::{AttentionMode, Family, Limits, Prompt, SpecialTokens, Template};
use hunch_core::image::{Image, ImageKey};
use hunch_core::pass::Pass;
use hunch_core::request::Reader;
use serde_json::{Value, json};
use std::sync::Arc;

/// The base64 of three pictures' files, which only their last byte tells apart, and the grid of rows of each.
const PICTURES: [(&str, [usize; 2]); 3] =
    [("iVBORw0KGgoA", [15, 20]), ("iVBORw0KGgoB", [6, 13]), ("iVBORw0KGgoC", [7, 10])];

/// In `body`, `"#n"` stands for the data URL of picture `n`.
fn ask(family: &Family, tokenizer: &Tokenizer, body: &Value) -> Prompt {
    let mut body = body.to_string();
    for (number, (base64, _)) in PICTURES.iter().enumerate() {
        body = body.replace(&format!("#{number}"), &format!("data:image/png;base64,{base64}"));
    }
    let body = hunch_core::json::parse(body.as_bytes()).unwrap();
    let request = Reader { names: &[], images: &family.images }.system_one(body, Vec::new()).unwrap();
    let image = |number: u8| {
        let [height, width] = PICTURES[usize::from(number)].1;
        Arc::new(Image { key: ImageKey([number; 32]), height, width, values: None })
    };
    let images: Vec<_> = request.images.files.iter().map(|file| image(file.bytes[8])).collect();
    let limits = Limits::new(family, None).unwrap();
    family.prompt_with_images(&request, &images, tokenizer, SpecialTokens::Text, limits).unwrap()
}

/// The prompt that ends with a segment: its tokens with one pad for each image, and every row's position.
fn whole(pass: &Pass, segment: usize) -> (Vec<u32>, Vec<[usize; 3]>) {
    let mut tokens = Vec::new();
    let mut positions = Vec::new();
    for segment in pass.lineage(segment) {
        for (offset, &token) in pass.tokens()[segment.rows.clone()].iter().enumerate() {
            let is_further_pad = segment.images.iter().any(|placed| placed.offsets().skip(1).any(|at| at == offset));
            tokens.extend((!is_further_pad).then_some(token));
            positions.push(segment.position_at(offset).0);
        }
    }
    (tokens, positions)
}

fn json_lines(name: &str) -> Vec<Value> {
    let text = reference_data(name).map(|path| std::fs::read_to_string(path).unwrap()).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn lightning(change: Value) -> Family {
    let mut file = json!({"labels": ["A", "B"], "temperature": 0.8, "prompt": {"system": LIGHTNING_SYSTEM}});
    file.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(serve_config::FILE), file.to_string()).unwrap();
    serve_config::read(dir.path(), 262_144).unwrap()
}

#[test]
fn every_family_writes_its_recorded_prompt() {
    let (Some(tokenizer), Some(data)) = (&*QWEN35, reference_data("d3")) else { return };
    let goldens = json_lines("images/prompts.jsonl");
    assert_eq!(goldens.len(), 5);
    for golden in goldens {
        let family = match golden["family"].as_str().unwrap() {
            "intern-decision" => Family::intern(1.0, 50_000),
            "h2o-lightning" => lightning(json!({"image": {}})),
            "clef" => Family::joint(Template::Clef, 50_000),
            _ => recorded::family(&data, "d3-turbo", "d3-ultra"),
        };
        let prompt = ask(&family, tokenizer, &golden["request"]);
        let pass = prompt.passes.first().unwrap();
        let (tokens, positions) = whole(&pass, pass.segments().len() - 1);
        let field = pass.fields().next();
        let found = json!({
            "token_ids": tokens,
            "tokens": prompt.input_tokens,
            "last_position": positions.last().unwrap()[0],
            "read_rows": pass.reads(),
            "state_block_tokens": prompt.state_tokens,
            "question_span": field.map(|field| [field.question.start, field.question.end]),
            "option_spans": field.map(|field| Vec::from_iter(field.options.iter().map(|span| [span.start, span.end]))),
        });
        for (key, found) in found.as_object().unwrap().iter().filter(|(key, _)| !golden[key].is_null()) {
            assert_eq!(*found, golden[key], "{key} of {}", golden["id"]);
        }
    }
}

#[test]
fn d3_drops_its_header_and_each_question_goes_on_from_the_counter() {
    let (Some(ultra), Some(positions)) = (&*ULTRA, reference_data("images/positions.json")) else { return };
    let positions: Value = serde_json::from_slice(&std::fs::read(positions).unwrap()).unwrap();
    let goldens = json_lines("d3/prompt-goldens.jsonl");
    let golden = goldens.iter().find(|golden| golden["id"] == positions["golden"]).unwrap();
    let mut body: Value = serde_json::from_str(golden["request_json"].as_str().unwrap()).unwrap();
    body["images"] = json!(["#0", "#1"]);

    let unshared = Family { attention: AttentionMode::Full, ..ultra.family.clone() };
    for (family, input_tokens) in [(&ultra.family, "input_tokens"), (&unshared, "input_tokens_rows")] {
        let prompt = ask(family, &ultra.tokenizer, &body);
        assert_eq!(golden[input_tokens], prompt.input_tokens);
        let pass = prompt.passes.first().unwrap();
        for question in 0..2 {
            let (tokens, found) = whole(&pass, pass.segments().len() - 2 + question);
            let mut wanted: Vec<u32> =
                serde_json::from_value(golden["prompts"][question]["token_ids"].clone()).unwrap();
            wanted.dedup_by(|token, before| token == before && *token == 248_056);
            assert_eq!(tokens, wanted);
            for (part, name) in ["time", "row", "column"].into_iter().enumerate() {
                let found = Vec::from_iter(found.iter().map(|position| position[part]));
                assert_eq!(json!(found), positions["prompts"][question][name], "{name}");
            }
        }
    }
}

#[test]
fn the_real_tower_has_the_shapes_that_are_read() {
    let Some(ultra) = &*ULTRA else { return };
    let tower = ultra.tower.as_ref().unwrap();
    assert_eq!((tower.blocks.len(), tower.geometry.head_width(), tower.geometry.output), (27, 72, 5120));
}

#[test]
fn lightning_takes_images_only_with_its_block_and_then_at_their_own_temperature() {
    let Some(tokenizer) = &*QWEN35 else { return };
    assert!(lightning(json!({})).images.unwrap_err().contains("no `image` block"));
    assert!(lightning(json!({"image": {"max_pixels": 5}})).images.unwrap_err().contains("`max_pixels` is 5"));

    let body = json!({"state": "#0", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}});
    for (change, temperature) in [
        (json!({"image": {}, "temperature": {"choice": 0.75, "noul": 0.8, "score": 0.6}}), 0.75),
        (json!({"image": {"temperature": 0.65}, "two_way": {"temperature": 2.0}}), 0.65),
        (json!({"image": {"temperature": 0.65}, "two_way": {"image_temperature": 1.5}}), 1.5),
    ] {
        let found = ask(&lightning(change), tokenizer, &body).temperatures_by_type;
        assert_eq!([found.noul, found.choice, found.score], [temperature; 3]);
    }
}
