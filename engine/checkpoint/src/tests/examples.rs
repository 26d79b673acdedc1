//! One request under each vendor's prompt and the real vocabulary, against the counts and ids of the vendors' own code.

use super::recorded::ULTRA;
use super::reference::reference_data;
use crate::{Pipeline, Tokenizer, family::serve_config};
use hunch_core::family::{Family, Limits, Prompt, SpecialTokens, Template, Tokenizer as _};
use hunch_core::pass::Pass;
use hunch_core::request::Request;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use std::{process::Command, sync::LazyLock};

const REQUEST: &str = r#"{"state": {"text": "Charged twice.", "amount": 49.5}, "questions": {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"tech": "Bugs", "billing": "Payments"}},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["Low", "High"]},
    "refund": {"type": "noul", "instructions": "Is a refund due?"}}}"#;
pub const LIGHTNING_SYSTEM: &str = "You are a decision engine. You read a record and answer one question about it by \
    choosing exactly one option. Reply with a single letter.";
const THOUGHT: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

/// Qwen3.5's tokenizer, with the file's own pattern, and Intern-Decision's marker.
pub static QWEN35: LazyLock<Option<Tokenizer>> = LazyLock::new(|| {
    let unpacked = Command::new("xz").arg("-dc").arg(reference_data("d3/tokenizer.json.xz")?).output();
    let mut file: Value = serde_json::from_slice(&unpacked.expect("xz is needed").stdout).unwrap();
    file["added_tokens"].as_array_mut().unwrap().push(json!({"id": 248_077, "content": "<decision>"}));
    Some(Tokenizer::from_json(file, Pipeline::AsWritten).unwrap())
});

static LIGHTNING: LazyLock<Family> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let labels = ["A", "B"];
    let file = json!({"labels": labels, "temperature": 0.8, "prompt": {"system": LIGHTNING_SYSTEM}});
    std::fs::write(dir.path().join(serve_config::FILE), file.to_string()).unwrap();
    serve_config::read(dir.path(), 262_144).unwrap()
});

fn ask(family: &Family, tokenizer: &Tokenizer, body: &str, mode: SpecialTokens) -> Prompt {
    let request = Request::parse(body.as_bytes(), "").unwrap();
    family.prompt(&request, tokenizer, mode, Limits::new(family, None).unwrap()).unwrap()
}

fn whole(pass: &Pass, segment: usize) -> Vec<u32> {
    pass.lineage(segment).iter().flat_map(|segment| pass.tokens()[segment.rows.clone()].to_vec()).collect()
}

fn intern_text(state: &str, lines: &str, reply: &str) -> String {
    format!(
        "<|im_start|>system\nYou are a careful decision assistant. Use the state and decision schema in the user message \
         to make the requested decisions. For every field, choose exactly one answer symbol (e.g. A, B, C, ...) from its \
         listed options and return one valid JSON object mapping each field name to its chosen symbol. Use the field names \
         and symbols exactly as given. Do not include explanations, Markdown, or extra text.<|im_end|>\n<|im_start|>user\n\
         Return one answer for every field using the supplied answer symbols.\n\n## State\n{state}\n## Decision schema\n\
         {}{THOUGHT}{{\n{reply}\n}}<|im_end|>\n",
        lines.trim_end()
    )
}

fn lightning_text(state: &str, question: &str) -> String {
    let user = format!("record: {state}\nquestion: {question}");
    format!("<|im_start|>system\n{LIGHTNING_SYSTEM}<|im_end|>\n<|im_start|>user\n{}{THOUGHT}Answer:", user.trim_end())
}

#[test]
fn intern_decision() {
    let Some(tokenizer) = &*QWEN35 else { return };
    let pass = ask(&Family::intern(1.0, 8192), tokenizer, REQUEST, SpecialTokens::Text).passes.first().unwrap();
    let text = intern_text(
        "{\n  \"text\": \"Charged twice.\",\n  \"amount\": 49.5\n}",
        "team: Which team?\n    A = tech: Bugs\n    B = billing: Payments\nurgency: How urgent?\n    A = 0: Low\n    B = 1: High\n\
         refund: Is a refund due?\n    A = no: The answer is no (negative, or disagree with the claim).\n    \
         B = yes: The answer is yes (affirmative, or align with the claim).",
        "    \"team\": \"<decision>\",\n    \"urgency\": \"<decision>\",\n    \"refund\": \"<decision>\"",
    );
    assert_eq!(pass.tokens(), tokenizer.encode(&text, SpecialTokens::Parse).unwrap());
    assert_eq!((pass.tokens().len(), pass.reads()), (264, &[240, 249, 257][..]));
    let last = "90 198 262 328 8923 763 328 248077 487 198 262 328 5382 2179 763 328 248077 487 198 262 328 66165 763 328 \
                248077 1 198 92 248046 198";
    assert_eq!(pass.tokens()[234..], last.split(' ').map(|id| id.parse().unwrap()).collect::<Vec<u32>>());
    assert!(!tokenizer.encode("<decision>", SpecialTokens::Text).unwrap().contains(&248_077));
    assert_eq!(tokenizer.encode("हिन्दी", SpecialTokens::Text).unwrap(), [215_989, 150_127, 177_453]);
}

#[test]
fn h2o_lightning() {
    let Some(ultra) = &*ULTRA else { return };
    let prompt = ask(&LIGHTNING, &ultra.tokenizer, REQUEST, SpecialTokens::Text);
    assert_eq!((prompt.state_tokens, prompt.input_tokens), (55, 150));
    for (segment, length, question) in [
        (1, 84, "Which team?\noptions:\nA) tech: Bugs\nB) billing: Payments"),
        (2, 86, "How urgent?\noptions:\nA) 0: Low\nB) 1: High"),
        (3, 90, "Is a refund due?\noptions:\nA) true: the statement holds\nB) false: it does not"),
    ] {
        let tokens = whole(&prompt.passes.first().unwrap(), segment);
        let text = lightning_text(r#"{"text":"Charged twice.","amount":49.5}"#, question);
        assert_eq!((tokens.len(), &tokens), (length, &ultra.tokenizer.encode(&text, SpecialTokens::Parse).unwrap()));
        assert!(tokens.ends_with(&[248_046, 198, 248_045, 74_455, 198, 248_068, 271, 248_069, 271, 15_666, 25]));
    }
    let encode = |text| ultra.tokenizer.encode(text, SpecialTokens::Text).unwrap();
    assert_eq!(
        (encode(" A B C D E"), encode("हिन्दी")),
        (vec![357, 417, 351, 414, 458], vec![90_703, 181_077, 28_640, 148_651, 42_201])
    );
}

#[test]
fn clef_and_tern() {
    let Some(tokenizer) = &*QWEN35 else { return };
    for (template, length, expected) in [
        (
            Template::Clef,
            279,
            [[75..78, 89..99, 105..116], [137..140, 151..161, 167..177], [199..204, 215..233, 239..257]],
        ),
        (
            Template::Tern,
            266,
            [[71..74, 85..95, 101..112], [129..132, 143..153, 159..169], [186..191, 202..220, 226..244]],
        ),
    ] {
        let pass =
            ask(&Family::joint(template, 16_384), tokenizer, REQUEST, SpecialTokens::Text).passes.first().unwrap();
        let spans = pass.fields().map(|field| [std::slice::from_ref(&field.question), &field.options].concat());
        assert_eq!((pass.tokens().len(), spans.collect::<Vec<_>>()), (length, expected.map(Vec::from).into()));
        let ending = tokenizer.encode(&format!("\n{THOUGHT}JOINT SCHEMA DECISIONS:"), SpecialTokens::Parse).unwrap();
        assert!(ending.len() == 18 && pass.tokens().ends_with(&ending));
    }
}

/// Texts whose ends join their neighbours into one token, or change under normalization.
const EDGY: &str =
    "( |\n|\r|\t|:|\\.|\"|'s|a|7|e\u{301}|\u{301}|\u{212b}|\u{a0}|俱|🚀|<\\|im_end\\|>|<think>|<\\||<dec){1,4}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_shared_state_leaves_each_prompt_its_own_tokens(state in EDGY, name in EDGY, instructions in EDGY, option in EDGY) {
        let (Some(ultra), Some(qwen35)) = (&*ULTRA, &*QWEN35) else { return Ok(()) };
        let question = json!({"type": "choice", "instructions": instructions, "criteria": {"k": option}});
        let body = json!({"state": state, "questions": {&name: question}}).to_string();

        let lines = format!("{name}: {instructions}\n    A = k: {option}");
        let reply = format!("    {}: \"<decision>\"", json!(name));
        let expected = qwen35.encode(&intern_text(&json!(state).to_string(), &lines, &reply), SpecialTokens::Parse)?;
        prop_assert_eq!(whole(&ask(&Family::intern(1.0, 8192), qwen35, &body, SpecialTokens::Parse).passes.first().unwrap(), 1), expected);

        let asked = Some(instructions.trim_start()).filter(|text| !text.is_empty()).unwrap_or("Answer the question below.");
        let text = lightning_text(&state, &format!("{asked}\noptions:\nA) k: {option}"));
        let expected = ultra.tokenizer.encode(&text, SpecialTokens::Parse)?;
        prop_assert_eq!(whole(&ask(&LIGHTNING, &ultra.tokenizer, &body, SpecialTokens::Parse).passes.first().unwrap(), 1), expected);
    }
}
