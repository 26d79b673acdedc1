//! What is particular to Intern-Decision, H2O-Lightning, Clef and Tern, over the tokenizer with a token a byte.

use crate::decider::deciders;
use crate::family::{ByteTokenizer, ROOMY, prompt, prompts, request, text};
use hunch_core::answer::Scoring;
use hunch_core::family::*;
use hunch_core::pass::Mask;
use hunch_core::request::{Reader, Request};
use hunch_core::response::{Response, Signature, Usage};
use serde_json::{Value, json};

const CAUSAL: Temperatures = Temperatures { noul: 0.8, choice: 0.75, score: 0.65 };
const TWO_WAY: Temperatures = Temperatures::ONE;

fn intern() -> Family {
    Family::intern(2.0, 50_000)
}

fn clef() -> Family {
    Family::joint(Template::Clef, 50_000)
}

fn lightning(change: impl FnOnce(&mut Lightning)) -> Family {
    let mut lightning = Lightning {
        system: " Decide.\n".into(),
        prefill: "Answer:".into(),
        default_instructions: "Go on.".into(),
        max_state_tokens: None,
        causal: CAUSAL,
        two_way: Some(TWO_WAY),
        ..Lightning::default()
    };
    change(&mut lightning);
    let codes = ["A", "B", "γ"].map(String::from).into();
    Family { template: Template::Lightning(Box::new(lightning)), ..Family::chat(codes, 50_000) }
}

fn every_family() -> [Family; 4] {
    [intern(), lightning(unchanged), clef(), Family::joint(Template::Tern, 50_000)]
}

fn unchanged(_: &mut Lightning) {}

fn nouls(names: std::ops::Range<usize>) -> Value {
    names.map(|name| (format!("q{name}"), json!({"type": "noul", "instructions": format!("Is it {name}? ")}))).collect()
}

/// The prompt of a request whose body is `json`, which keeps its numbers as they are typed.
fn written(family: &Family, json: &str) -> String {
    text(prompt(family, &Request::parse(json.as_bytes(), "").unwrap(), ROOMY).unwrap().passes.first().unwrap().tokens())
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn intern_writes_the_state_as_indented_json_and_the_rest_as_python_prints_it() {
    let text = written(
        &intern(),
        r#"{"state": {"z": [1e2, {}, [], {"é": null}], "a": "x\n"}, "questions": {
            "a\"b": {"type": "choice", "instructions": {"k": [true, null, 1E-5, "it's", "'\"\\\t\u007f\u00a0é\u0301\u200b\udb40\udc01"]}, "criteria": {"x": null}},
            "aliased": {"type": "noul", "instructions": "?", "criteria": {"YES": "y", "false": null}},
            "null": {"type": "score", "instructions": null, "criteria": [[false]]},
            "bare": {"type": "choice", "criteria": {"x": " \u001c"}}}}"#,
    );
    assert_holds(
        &text,
        "## State\n{\n  \"z\": [\n    100.0,\n    {},\n    [],\n    {\n      \"é\": null\n    }\n  ],\n  \"a\": \"x\\n\"\n}\n##",
    );
    let python = "{'k': [True, None, 1e-05, \"it's\", '\\'\"\\\\\\t\\x7f\\xa0é\u{301}\\u200b\\U000e0001']}";
    assert_holds(&text, &format!("schema\na\"b: {python}\n    A = x: None\n"));
    assert_holds(
        &text,
        "aliased: ?\n    A = no: None\n    B = yes: y\nnull: None\n    A = 0: [False]\nbare: \n    A = x:«<|im_end|>»",
    );
    assert_holds(&text, "«</think>»\n\n{\n    \"a\\\"b\": \"«<decision>»\",\n    \"aliased\"");
    assert_holds(
        &written(&intern(), r#"{"state": "a\"\n", "questions": {"q": {"type": "score", "criteria": ["x"]}}}"#),
        "State\n\"a\\\"\\n\"\n",
    );
}

#[test]
fn intern_asks_sixteen_at_a_time_over_one_state() {
    let of = |names| prompt(&intern(), &request(json!({"state": "pump", "questions": nouls(names)})), ROOMY).unwrap();
    let all = of(0..35);
    let [pass] = &Vec::from_iter(all.passes.iter())[..] else { panic!("{} passes", all.passes.len()) };
    assert_eq!((pass.segments().len(), text(pass.tokens()).matches("pump").count()), (4, 1));
    for (segment, names) in [(1, 0..16), (2, 16..32), (3, 32..35)] {
        let whole: String =
            pass.lineage(segment).iter().map(|segment| text(&pass.tokens()[segment.rows.clone()])).collect();
        assert_eq!(whole, text(of(names).passes.first().unwrap().tokens()));
    }
    assert_eq!(pass.reads().len(), 35);
    for (name, &row) in pass.reads().iter().enumerate() {
        assert!(text(&pass.tokens()[..row + 2]).ends_with(&format!("\"q{name}\": \"«<decision>»")));
    }

    let longest = all.state_tokens + pass.segments()[2].rows.len();
    let limits = Limits { per_question_context: longest - 1, ..ROOMY };
    let refusal = prompt(&intern(), &request(json!({"state": "pump", "questions": nouls(0..35)})), limits).unwrap_err();
    assert_holds(&refusal.to_string(), "the 16 questions together");
    assert!(refusal.is_over_token_limit());
}

#[test]
fn a_typed_marker_is_text_or_is_refused_at_its_place() {
    let (typed, noul) = ("<decision>", json!({"type": "noul", "instructions": "On?"}));
    for (state, name, question, place) in [
        (typed, "q", noul.clone(), "body.state"),
        ("s", typed, noul.clone(), "body.questions.<decision>"),
        ("s", "q", json!({"type": "noul", "instructions": typed}), "body.questions.q"),
        ("s", "q", json!({"type": "choice", "criteria": {"a": [typed]}}), "body.questions.q"),
    ] {
        let request =
            request(json!({"state": state, "knowledge": typed, "questions": {"first": noul, name: question}}));
        let pass = prompt(&intern(), &request, ROOMY).unwrap().passes.first().unwrap();
        assert_eq!((text(pass.tokens()).matches("«<decision>»").count(), pass.reads().len()), (2, 2));
        let refusal = intern().prompt(&request, &ByteTokenizer, SpecialTokens::Parse, ROOMY).unwrap_err();
        assert!(refusal.status == 422 && refusal.to_string().starts_with(&format!("{place}: ")), "{refusal}");
    }
}

#[test]
fn lightning_writes_each_kind_of_value_in_its_own_way() {
    let body = r#"{"state": {"z": [1.50, "é"], "a": null}, "questions": {
        "a": {"type": "choice", "instructions": {"é🙂": [1]}, "criteria": {"x": null, "y": {"k": [1, 2]}, "z": " "}},
        "b": {"type": "noul", "instructions": " \n", "criteria": {"yes": "y", "false": ""}},
        "c": {"type": "score", "instructions": null, "criteria": ["low", "high"]},
        "d": {"type": "score", "criteria": ["only"]}}}"#;
    let found = prompt(&lightning(unchanged), &Request::parse(body.as_bytes(), "").unwrap(), ROOMY).unwrap();
    let whole = |question: &str| {
        format!(
            "«<|im_start|>»system\nDecide.«<|im_end|>»\n«<|im_start|>»user\nrecord: {{\"z\":[1.5,\"é\"],\"a\":null}}\n\
             question: {question}«<|im_end|>»\n«<|im_start|>»assistant\n«<think>»\n\n«</think>»\n\nAnswer:"
        )
    };
    let expected = [
        "{\n \"\\u00e9\\ud83d\\ude42\": [\n  1\n ]\n}\noptions:\nA) x: x\nB) y: {\"k\": [1, 2]}\nγ) z:",
        "Go on.\noptions:\nA) true: y\nB) false: it does not",
        "null\noptions:\nA) 0: low\nB) 1: high",
        "Go on.\noptions:\nA) 0: only",
    ];
    assert_eq!(prompts(&found.passes), expected.map(whole));
    assert!(
        written(&lightning(|lightning| lightning.system.clear()), body).starts_with("«<|im_start|>»user\nrecord: ")
    );
}

#[test]
fn lightnings_recorded_logits_give_its_recorded_answers() {
    let choice = json!({"type": "choice", "criteria": {"a": null, "b": null, "c": null}});
    let request = request(json!({"state": "s", "questions": {"c": choice, "n": nouls(0..1)["q0"]}}));
    let prompt = prompt(&lightning(unchanged), &request, ROOMY).unwrap();
    let logits = [-1.2593203, -2.953926, -4.2337217, -2.6440468, -3.132472, 9.0];
    let logits = prompt.option_logits(&request.questions, &logits, Temperatures::ONE).unwrap();
    for (noul_floor, noul) in [(0.801, 0.801), (0.0, 0.648062)] {
        let answers = Scoring { noul_floor, ..Scoring::default() }.answers(&request.questions, &logits).unwrap();
        let body = Response { request: request.clone(), answers, usage: Usage::default() }.body(Signature::default());
        let body: Value = serde_json::from_slice(&body).unwrap();
        let choice = [
            ("probabilities/a", 0.890189),
            ("probabilities/b", 0.092940),
            ("probabilities/c", 0.016870),
            ("confidence", 0.835284),
        ];
        for (path, expected) in
            choice.map(|(path, value)| (format!("c/{path}"), value)).into_iter().chain([("n/noul".into(), noul)])
        {
            let found = body.pointer(&format!("/answers/{path}")).unwrap().as_f64().unwrap();
            assert!((found - expected).abs() < 1e-6, "{path}: {found}");
        }
    }
}

#[test]
fn a_request_chooses_lightnings_mask_and_with_it_the_temperatures() {
    let asking = |mode: Value| request(json!({"state": "pump", "attention_mode": mode, "questions": nouls(0..3)}));
    let two_way = Family { attention: AttentionMode::Full, ..lightning(unchanged) };
    let shape = |family: &Family, mode| {
        let Prompt { passes, temperatures_by_type, .. } = prompt(family, &asking(mode), ROOMY).unwrap();
        (
            text(passes.first().unwrap().tokens()).matches("pump").count(),
            passes.first().unwrap().segments()[0].mask,
            temperatures_by_type,
        )
    };
    assert_eq!(shape(&two_way, Value::Null), (3, Mask::Bidirectional, TWO_WAY));
    assert_eq!(shape(&two_way, json!(" One-Way ")), (1, Mask::Causal, CAUSAL));
    assert_eq!(shape(&lightning(unchanged), json!("two_way")), (3, Mask::Bidirectional, TWO_WAY));

    let mut early = lightning(|lightning| lightning.two_way = None);
    for (family, mode) in [(&two_way, json!("prefix_bidir")), (&two_way, json!(1)), (&early, json!("bidirectional"))] {
        assert!(prompt(family, &asking(mode), ROOMY).unwrap_err().to_string().starts_with("body.attention_mode: "));
    }
    assert_holds(&early.set_attention(AttentionMode::Full).unwrap_err().0, "no mask but causal");
    assert_eq!(prompt(&intern(), &asking(json!("sideways")), ROOMY), prompt(&intern(), &asking(Value::Null), ROOMY));
}

#[test]
fn a_state_that_lightnings_vendor_would_cut_is_refused() {
    let family = lightning(|lightning| lightning.max_state_tokens = Some(100));
    let of = |bytes| prompt(&family, &request(json!({"state": "x".repeat(bytes), "questions": nouls(0..1)})), ROOMY);
    assert_holds(&prompts(&of(100).unwrap().passes)[0], &"x".repeat(100));
    assert_holds(&of(101).unwrap_err().to_string(), "The state has 101 tokens; this model's limit for it is 100.");

    let over = request(json!({"state": "x".repeat(101), "questions": nouls(0..1)}));
    let tally = family.count(&over, &[], &ByteTokenizer, SpecialTokens::Text, ROOMY).unwrap();
    assert!(tally.limits.contains(&("max_state_tokens", 101, 100)) && tally.refusal == of(101).err());
}

#[test]
fn clef_sorts_the_options_and_gives_their_logits_back_in_request_order() {
    let request = request(json!({"state": {"z": 1, "a": {"y": 2, "B": 3}}, "questions": {
        "who": {"type": "choice", "instructions": "", "criteria": {"m": null, "é": {"z": 1, "a": 2}, "Z": "last"}},
        "on": {"type": "noul", "instructions": ["On?"], "criteria": {"false": null}},
        "one": {"type": "score", "criteria": ["only"]},
    }}));
    let found = prompt(&clef(), &request, ROOMY).unwrap();
    let pass = found.passes.first().unwrap();
    assert_holds(
        &text(pass.tokens()),
        "STATE:\n{\"a\":{\"B\":3,\"y\":2},\"z\":1}\n\nSCHEMA FIELDS:\n\nFIELD 1\nID: who\nTYPE: choice\n",
    );
    let spans = pass.fields().map(|field| {
        let texts = [&field.question].into_iter().chain(&field.options).map(|rows| text(&pass.tokens()[rows.clone()]));
        (field.kind, texts.collect::<Vec<_>>().join(" | "))
    });
    let expected = [
        (
            1,
            r#"who | {"description":"last","option_id":"Z"} | {"option_id":"m"} | {"description":{"a":2,"z":1},"option_id":"é"}"#,
        ),
        (
            0,
            r#"["On?"] | {"description":"The proposition is true or the answer is yes.","option_id":"true"} | {"option_id":"false"}"#,
        ),
        (2, r#"one | {"description":"only","option_id":"0"}"#),
    ];
    assert_eq!(spans.collect::<Vec<_>>(), expected.map(|(kind, texts)| (kind, texts.to_string())));
    let logits = found.option_logits(&request.questions, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], Temperatures::ONE).unwrap();
    assert_eq!(logits, [vec![1.0, 2.0, 0.0], vec![4.0, 3.0], vec![5.0]]);

    let within = |tokens| prompt(&clef(), &request, Limits::new(&clef(), Some(tokens)).unwrap());
    assert_eq!(within(found.input_tokens).unwrap(), found);
    assert!(within(found.input_tokens - 1).unwrap_err().is_over_token_limit());
}

#[test]
fn decisions_questions_go_by_their_names_if_each_has_its_own() {
    let asking = |names: &[Value]| {
        let questions: Value =
            names.iter().map(|name| json!({"type": "predicate", "instructions": "On?", "name": name})).collect();
        let body = json!({"input": "s", "questions": questions}).to_string();
        let reader = Reader { names: &[], images: &Err("It has no tower.".into()) };
        let request = reader.decisions(hunch_core::json::parse(body.as_bytes()).unwrap(), Vec::new()).unwrap();
        prompt(&clef(), &request, ROOMY).map(|prompt| text(prompt.passes.first().unwrap().tokens()))
    };
    for (second, shown) in [(json!("b"), "b"), (json!("a"), "1"), (json!(""), "1"), (Value::Null, "1")] {
        assert_holds(&asking(&[json!("a"), second]).unwrap(), &format!("FIELD 2\nID: {shown}\n"));
    }
}

#[test]
fn knowledge_ends_the_system_turn_and_is_a_pack_where_the_state_is_shared() {
    let two_way = Family { attention: AttentionMode::Full, ..lightning(unchanged) };
    let unprompted = lightning(|lightning| lightning.system.clear());
    let families = every_family().into_iter().chain([two_way, unprompted]);
    for (family, is_pack) in families.zip([true, true, false, false, false, true]) {
        let request = request(json!({"state": "s", "knowledge": "<think>", "questions": nouls(0..2)}));
        let mut found = family.prompt(&request, &ByteTokenizer, SpecialTokens::Parse, ROOMY).unwrap();
        let (count, job) = family.pack("<think>", &ByteTokenizer, ROOMY).unwrap();
        assert!(
            text(&found.passes.first().unwrap().tokens()[..count + 1]).ends_with("\n<think>«<|im_end|>»"),
            "{}",
            family.name()
        );
        assert_eq!(
            (job.knowledge.is_some(), found.take_job(0).knowledge),
            (is_pack, job.knowledge),
            "{}",
            family.name()
        );
    }
}

#[test]
fn prompts_that_share_nothing_never_make_a_pass_longer_than_one_may_be() {
    let older_d3 = Family { template: Template::Plain, ..lightning(unchanged) };
    for family in [older_d3, lightning(unchanged)].map(|family| Family { attention: AttentionMode::Full, ..family }) {
        let limits = Limits::new(&family, Some(3000)).unwrap();
        for mode in [Value::Null, json!("causal")] {
            let request =
                request(json!({"state": "x".repeat(2000), "attention_mode": mode, "questions": nouls(0..20)}));
            let passes = prompt(&family, &request, limits).unwrap().passes;
            assert!(limits.max_pass_rows == 3000 && passes.iter().all(|pass| pass.tokens().len() <= 3000));
            assert_eq!(prompts(&passes), prompts(&prompt(&family, &request, ROOMY).unwrap().passes));
        }
    }
    assert_eq!(
        every_family().map(|family| Limits::new(&family, Some(3000)).unwrap().max_pass_rows),
        [6000, 6000, 3000, 3000]
    );
}

#[test]
fn a_huge_text_is_refused_untokenized_by_every_family() {
    // The tokenizer's count is the bytes, and an exact count would not say "at least".
    let huge = "x".repeat(300_000);
    let asking = |name: &str, question: Value| json!({"state": "s", "questions": {name: question}});
    for family in every_family().into_iter().chain(deciders()) {
        for body in [
            json!({"state": huge, "questions": nouls(0..1)}),
            json!({"state": "s", "knowledge": huge, "questions": nouls(0..1)}),
            asking("q", json!({"type": "noul", "instructions": huge})),
            asking("q", json!({"type": "noul", "criteria": {"true": huge}})),
            asking("q", json!({"type": "choice", "criteria": {&huge: "a"}})),
        ] {
            assert_holds(&prompt(&family, &request(body), ROOMY).unwrap_err().to_string(), "with at least 300");
        }
    }
    let members = vec![0; 20_001];
    for (family, body) in [
        (intern(), json!({"state": members, "questions": nouls(0..1)})),
        (lightning(unchanged), asking("q", json!({"type": "noul", "instructions": members}))),
    ] {
        assert_holds(&prompt(&family, &request(body), ROOMY).unwrap_err().to_string(), "to at least 20001 tokens");
    }
}

#[test]
fn every_family_reads_a_nouls_descriptions_however_they_are_keyed() {
    let d3 = Family { template: Template::Header, ..lightning(unchanged) };
    for family in every_family().into_iter().chain([d3]).chain(deciders()) {
        let keyed = |yes: &str, no: &str| {
            let question = json!({"type": "noul", "instructions": "Hot?", "criteria": {yes: "Glows", no: "Dull"}});
            written(&family, &json!({"state": "s", "questions": {"q": question}}).to_string())
        };
        let plain = keyed("true", "false");
        assert!(plain.contains("Glows") && plain.contains("Dull"), "{plain}");
        for (yes, no) in [("yes", "no"), ("True", "FALSE"), ("YES", "false")] {
            assert_eq!(keyed(yes, no), plain, "{}", family.name());
        }
    }
}

#[test]
fn bare_base64_is_an_image_to_lightning_alone() {
    let request = request(json!({"state": {"photo": format!("/9j/{}", "A".repeat(60))}, "questions": nouls(0..1)}));
    let refusal = prompt(&lightning(unchanged), &request, ROOMY).unwrap_err();
    assert!(
        refusal.kind() == Some("unsupported") && refusal.to_string().starts_with("body.state.photo: "),
        "{refusal}"
    );
    assert!(prompt(&intern(), &request, ROOMY).is_ok());
}

#[test]
fn every_family_takes_400_questions() {
    let limits =
        Limits { per_question_context: 200_000, per_request_context: 200_000, max_pass_rows: 200_000, ..ROOMY };
    for family in every_family().into_iter().chain(deciders()) {
        let found = prompt(&family, &request(json!({"state": "s", "questions": nouls(0..400)})), limits).unwrap();
        let pass = found.passes.first().unwrap();
        assert_eq!(pass.reads().len() + pass.fields().count(), 400);
        assert!(pass.fields().count() <= hunch_core::joint::MAX_FIELDS);
    }
}
