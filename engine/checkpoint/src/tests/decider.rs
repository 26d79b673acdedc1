//! pplx-decider's files, and its prompts in the real vocabulary against the recorded ids.

use super::families::open;
use super::fixture::{Entry, Folder, bf16};
use super::recorded::ULTRA;
use crate::catalogue::golden::Golden;
use crate::{Checkpoint, joint_config, sha256, writer};
use hunch_core::family::{AttentionMode, Family, Limits, SpecialTokens, Template, Tokenizer as _};
use hunch_core::model::Head;
use hunch_core::pass::Pass;
use hunch_core::request::Request;
use proptest::prelude::*;
use serde_json::{Value, json};

fn decider(is_numbered: bool) -> Folder {
    let mut folder = Folder::d3();
    let decision = json!({
        "format_version": 2, "codes": ["A", "B", "AB"], "token_ids": [65, 66, 256], "temperature": 1.25,
        "attention_mode": "noncausal_full_attention", "pooling": "last", "max_pixels": 100_000, "step": 7,
    });
    folder.json.insert("decision_config.json".into(), decision);
    folder.json.insert("joint_config.json".into(), joint_config(is_numbered));
    for (id, token) in [(261, "<|fim_middle|>"), (262, "<|fim_suffix|>")] {
        folder.set(&format!("tokenizer_config.json/added_tokens_decoder/{id}"), json!({"content": token}));
    }
    folder.tensors.insert("weight".into(), Entry::new("readout.safetensors", "BF16", &[3, 32], &bf16(0.375)));
    folder
}

/// The family as a folder's settings give it, before its lack of a vision tower is known.
fn family(folder: &Folder) -> Family {
    crate::family::joint_config::read(folder.write().path(), 262_144).unwrap().family
}

/// The pass of a request under the real vocabulary and codes, if those are at hand.
fn pass(is_numbered: bool, body: &Value, mode: SpecialTokens) -> Option<Pass> {
    let ultra = ULTRA.as_ref()?;
    let family = Family { codes: ultra.family.codes.clone(), ..family(&decider(is_numbered)) };
    let request = Request::parse(body.to_string().as_bytes(), "").unwrap();
    let prompt = family.prompt(&request, &ultra.tokenizer, mode, Limits::new(&family, None).unwrap()).unwrap();
    assert_eq!(prompt.input_tokens, prompt.passes.first().unwrap().tokens().len());
    prompt.passes.first()
}

fn digest(tokens: &[u32]) -> String {
    sha256::of_bytes(format!("{tokens:?}").as_bytes())
}

fn recorded_requests(name: &str) -> Vec<Value> {
    Golden::Text.recording(name).unwrap().requests
}

#[test]
fn v1_2_has_the_ids_that_its_makers_code_gave() {
    let recorded = [
        (181, [107, 137, 171], "44742c4d8ce7e3bec3891f0bf4bc15cc85cc315b331f88a5732c6beb0910297e"),
        (224, [142, 185, 214], "fb9126ce708de52cde8d0d205fa90d24ec06d593cb04e4854cbca270f0eeb903"),
        (198, [113, 150, 188], "fa74cd1e24a46e027e5e304e12f656a4d8b4c997514aa4c17ef2922fb918cebc"),
    ];
    let requests: [Value; 3] = recorded_requests("pplx-decider-flash-v1.2").try_into().unwrap();
    for (body, (length, reads, wanted)) in requests.iter().zip(recorded) {
        let Some(parsed) = pass(true, body, SpecialTokens::Parse) else { return };
        assert_eq!((parsed.tokens().len(), parsed.reads(), &*digest(parsed.tokens())), (length, &reads[..], wanted));
        // The last has an `<|im_start|>`, which its makers do not escape.
        let as_text = pass(true, body, SpecialTokens::Text).unwrap();
        assert_eq!(as_text == parsed, length != 198);
    }
}

#[test]
fn v1_3_has_the_recorded_counts() {
    let Some(nested) = pass(false, &recorded_requests("pplx-decider-flash-v1.2")[1], SpecialTokens::Text) else {
        return;
    };
    assert_eq!(nested.reads(), [138, 138 + 125, 138 + 125 + 111]);
    assert_eq!(digest(&nested.tokens()[..139]), "5435a3660269d957e6b06d99b8b53eab76ac4b3464a3ef11170ff74be4b36367");

    let museum = pass(false, &recorded_requests("pplx-decider-flash-v1.3")[0], SpecialTokens::Text).unwrap();
    assert_eq!((museum.tokens().len(), museum.reads()), (95, &[94][..]));
    assert_eq!(digest(museum.tokens()), "6778c9e3d282368d203bae78ba85a7d71f5edf392acabfdc909692a413f9da5b");
}

#[test]
fn both_forms_of_joint_config_have_their_published_hashes() {
    assert_eq!(
        [true, false].map(|is_numbered| sha256::of_bytes(&writer::file(&joint_config(is_numbered)))),
        [
            "ecc88efc2a8ebd81ddf93f7d722e35b2829fd7526b5ce754db53395aa49fb510",
            "f7836e2e3fdaebaee8705e2ca25f5bb75bb146043ad530c84a6779a4af90801b"
        ]
    );
}

#[test]
fn joint_config_tells_the_prompt_and_decision_config_the_rest() {
    for (is_numbered, template) in [(true, Template::DeciderNumbered), (false, Template::DeciderApart)] {
        // As an editor on Windows saves it.
        let saved = format!("\u{feff}{:#}\n", joint_config(is_numbered)).replace('\n', "\r\n");
        let folder = decider(is_numbered);
        let Checkpoint { family: opened, model, tokenizer, .. } =
            open(&folder, &[("joint_config.json", &saved)], None).unwrap();
        assert_eq!(
            (opened.name(), &opened.template, opened.attention),
            ("pplx-decider", &template, AttentionMode::Full)
        );
        assert_eq!((opened.temperature.for_questions(1), opened.context_tokens), (1.25, 4096));
        assert!(matches!(model.head, Head::Codes(rows) if rows == [0.375; 96]));
        assert_eq!(tokenizer.encode("AB", SpecialTokens::Text).unwrap(), [256]);
        assert_eq!(family(&folder).images.unwrap().most_pixels, 100_000);
    }
}

const WRONG_SETTINGS: [(&str, &str, &str); 12] = [
    ("joint_config.json/version", "5", "`version` is 5"),
    ("joint_config.json/version", "3", "`template` is \"joint-chunked-readout-v1\", but in version 3"),
    ("joint_config.json/version", "null", "`version` is missing"),
    ("joint_config.json/readout_offset", "-1", "`readout_offset` is -1"),
    ("joint_config.json/max_length", "4096", "`max_length` is 4096"),
    ("joint_config.json/isolated", "null", "`isolated` is null, but in version 4 it is absent"),
    ("decision_config.json/format_version", "1", "`format_version` is 1"),
    ("decision_config.json/attention_mode", r#""causal""#, "`attention_mode` is \"causal\""),
    ("decision_config.json/attention_mode", "null", "`attention_mode` is missing"),
    ("decision_config.json/temperature", "null", "`temperature` is missing"),
    ("decision_config.json/temperature", "0", "must be positive"),
    ("decision_config.json/token_ids", "[65, 66, 67]", "different models"),
];

#[test]
fn any_other_setting_is_refused_by_name() {
    for (path, value, words) in WRONG_SETTINGS {
        let mut folder = decider(false);
        folder.set(path, serde_json::from_str(value).unwrap());
        let error = open(&folder, &[], None).err().unwrap_or_else(|| panic!("{path}: {value} loaded"));
        assert!(error.contains(path.split_once('/').unwrap().0) && error.contains(words), "{error}");
    }
    let mut folder = decider(true);
    folder.json.remove("decision_config.json");
    assert!(open(&folder, &[], None).err().unwrap().contains("decision_config.json is missing"));
    let error = open(&decider(true), &[("serve_config.json", "{}")], None).err().unwrap();
    assert!(error.contains("but joint_config.json of pplx-decider"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..super::seeded() })]

    #[test]
    fn joint_config_is_taken_only_as_it_is_published(
        is_numbered: bool,
        key in "version|template|marker|readout_offset|max_questions|max_length|usage|separator|other",
        value in prop::option::of(r#"null|true|[0-4]|"(<\|fim_(suffix|middle)\|>)?"|\[\]"#),
    ) {
        let mut folder = decider(is_numbered);
        let file = folder.json.get_mut("joint_config.json").unwrap().as_object_mut().unwrap();
        match value {
            Some(value) => file.insert(key, serde_json::from_str(&value)?),
            None => file.remove(&key),
        };
        let is_published = folder.json["joint_config.json"] == joint_config(is_numbered);
        prop_assert_eq!(open(&folder, &[], None).is_ok(), is_published);
    }
}
