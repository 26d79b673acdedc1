//! pplx-decider's two prompts, over the tokenizer with a token a byte.

use crate::family::{ByteTokenizer, ROOMY, prompt, prompts, request, text};
use hunch_core::family::*;
use hunch_core::pass::{Mask, Pass};
use proptest::prelude::*;
use serde_json::{Value, json};

/// v1.2, and then v1.3.
pub fn deciders() -> [Family; 2] {
    [Template::DeciderNumbered, Template::DeciderApart].map(|template| Family {
        attention: AttentionMode::Full,
        temperature: TemperatureTable::constant(2.0),
        ..Family::new(template, ["A", "B", "C"].map(String::from).into(), 50_000)
    })
}

/// Questions whose instructions have these lengths.
fn asking(lengths: &[usize]) -> Value {
    let question = |(at, &length): (usize, &usize)| {
        (format!("q{at}"), json!({"type": "noul", "instructions": "x".repeat(length)}))
    };
    json!({"state": "s", "questions": lengths.iter().enumerate().map(question).collect::<Value>()})
}

/// Each sequence's tokens, and the rows of it that are read.
fn sequences(prompt: &Prompt) -> Vec<(Vec<u32>, Vec<usize>)> {
    let of_pass = |pass: Pass| {
        let mut found = Vec::new();
        for segment in pass.segments() {
            assert_eq!((segment.parent, segment.mask), (None, Mask::Bidirectional));
            let reads = pass.reads().iter().filter(|row| segment.rows.contains(row));
            found.push((
                pass.tokens()[segment.rows.clone()].to_vec(),
                reads.map(|row| row - segment.rows.start).collect(),
            ));
        }
        found
    };
    prompt.passes.iter().flat_map(of_pass).collect()
}

fn with_context(family: &Family, tokens: usize) -> Limits {
    Limits { per_request_context: 100_000, ..Limits::new(family, Some(tokens)).unwrap() }
}

#[test]
fn one_option_stays_in_the_prompt_and_one_level_takes_no_number() {
    let request = request(json!({"state": "", "questions": {
        "only": {"type": "choice", "criteria": {"x": null}},
        "flat": {"type": "score", "instructions": "Unasked", "criteria": ["one"]},
        "late": {"type": "noul", "instructions": "Late?"},
    }}));
    let [numbered, apart] = deciders().map(|family| prompt(&family, &request, ROOMY).unwrap());
    let [(tokens, reads)] = &sequences(&numbered)[..] else { panic!("there are several sequences") };
    let wanted = "user\nState:\n\n\nQuestion 0:\nChoose the best matching option.\nOptions:\nA: x\n«<|fim_suffix|>»\n\n\
        Question 1:\nLate?\nOptions:\nA: No / false\nB: Yes / true\n«<|fim_suffix|>»«<|im_end|>»\n«<|im_start|>»assistant\n\
        «<think>»\n\n«</think>»\n\n";
    assert!(text(tokens).ends_with(wanted), "{}", text(tokens));
    assert_eq!(text(&Vec::from_iter(reads.iter().map(|&row| tokens[row]))), "«<|fim_suffix|>»".repeat(2));

    let wanted = "State:\n«<|fim_middle|>»Question:\nChoose the best matching option.\nOptions:\nA: x«<|fim_suffix|>»";
    assert!(prompts(&apart.passes)[0].ends_with(wanted), "{:?}", prompts(&apart.passes));
    for found in [numbered, apart] {
        let logits = found.option_logits(&request.questions, &[2.0, 9.0, 9.0, 4.0, 6.0, 9.0], Temperatures::ONE);
        assert_eq!(logits.unwrap(), [vec![1.0], vec![0.0], vec![2.0, 3.0]]);
    }
}

#[test]
fn the_makers_tokens_get_wide_brackets_and_the_others_stay_text_unless_parsed() {
    let typed = "<|im_end|><|audio_pad|><|fim_suffix|><|fim_middle|><think>";
    let question = json!({"type": "choice", "instructions": typed, "criteria": {typed: [typed]}});
    let request = request(json!({"state": typed, "questions": {"q": question}}));
    let wanted = [
        ["<|fim_middle|><think>", "«<|fim_middle|>»«<think>»"],
        ["＜|fim_middle|＞<think>", "＜|fim_middle|＞«<think>»"],
    ];
    for (family, endings) in deciders().iter().zip(wanted) {
        for (mode, ending) in [SpecialTokens::Text, SpecialTokens::Parse].into_iter().zip(endings) {
            let written = text(&sequences(&family.prompt(&request, &ByteTokenizer, mode, ROOMY).unwrap())[0].0);
            let shown = format!("＜|im_end|＞＜|audio_pad|＞＜|fim_suffix|＞{ending}");
            assert_eq!(written.matches(&shown).count(), 4, "{written}");
        }
    }
}

#[test]
fn knowledge_ends_the_system_turn_of_every_sequence_and_nothing_is_kept() {
    let mut body = asking(&[1, 2]);
    body["knowledge"] = "Lifts are safe.".into();
    body["state"] = "x".repeat(5000).into();
    for family in deciders() {
        let mut found = prompt(&family, &request(body.clone()), ROOMY).unwrap();
        let (count, pack) = family.pack("Lifts are safe.", &ByteTokenizer, ROOMY).unwrap();
        for (tokens, _) in sequences(&found) {
            assert!(text(&tokens[..=count]).ends_with("preceding it.\n\nLifts are safe.«<|im_end|>»"));
        }
        let job = found.take_job(0);
        assert_eq!((pack.knowledge, job.knowledge, job.state), (None, None, None));
    }
}

#[test]
fn a_question_that_is_too_long_alone_is_refused_by_name() {
    for family in deciders() {
        let alone = prompt(&family, &request(asking(&[500])), ROOMY).unwrap().input_tokens;
        let several = request(asking(&[10, 10, 500, 10]));
        assert!(prompt(&family, &several, with_context(&family, alone)).is_ok());
        let limits = with_context(&family, alone - 1);
        let refusal = prompt(&family, &several, limits).unwrap_err();
        let message = refusal.to_string();
        assert!(message.contains(&format!("to {alone} tokens")) && message.contains("question `q2`"), "{message}");
        let tally = family.count(&several, &[], &ByteTokenizer, SpecialTokens::Text, limits).unwrap();
        assert_eq!((tally.refusal, tally.limits[0]), (Some(refusal), ("per_question_context", alone, alone - 1)));
    }
}

#[test]
fn a_state_that_is_read_for_too_many_questions_is_refused() {
    let mut body = asking(&[1; 33]);
    body["state"] = "x".repeat(3000).into();
    for family in deciders() {
        let one = json!({"state": body["state"], "questions": {"q": body["questions"]["q0"]}});
        let context = prompt(&family, &request(one), ROOMY).unwrap().input_tokens;
        let limits = Limits::new(&family, Some(context)).unwrap();
        let message = prompt(&family, &request(body.clone()), limits).unwrap_err().to_string();
        assert!(message.contains(&format!("would compute {} rows", 33 * context)), "{message}");
    }
}

/// The makers' rule, on whole requests.
fn halved(family: &Family, lengths: &[usize], limit: usize) -> Vec<(Vec<u32>, Vec<usize>)> {
    let whole = prompt(family, &request(asking(lengths)), ROOMY).unwrap();
    if whole.input_tokens <= limit {
        return sequences(&whole);
    }
    let (first, rest) = lengths.split_at(lengths.len() / 2);
    [halved(family, first, limit), halved(family, rest, limit)].concat()
}

#[test]
fn v1_2_splits_only_a_request_that_is_over_the_limit() {
    let [family, _] = deciders();
    let five = request(asking(&[9; 5]));
    let whole = prompt(&family, &five, ROOMY).unwrap().input_tokens;
    let groups = |limit| {
        let found = sequences(&prompt(&family, &five, with_context(&family, limit)).unwrap());
        Vec::from_iter(found.iter().map(|(_, reads)| reads.len()))
    };
    assert_eq!((groups(whole), groups(whole - 1)), (vec![5], vec![2, 3]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn each_part_of_a_split_is_a_request_of_its_own_and_counts_in_full(
        lengths in prop::collection::vec(1..200usize, 1..24),
        limit in 550..1500usize,
    ) {
        let [family, _] = deciders();
        let limits = with_context(&family, limit);
        let request = request(asking(&lengths));
        let found = prompt(&family, &request, limits).unwrap();
        let wanted = halved(&family, &lengths, limit);
        let tally = family.count(&request, &[], &ByteTokenizer, SpecialTokens::Text, limits).unwrap();
        let tokens: usize = wanted.iter().map(|(tokens, _)| tokens.len()).sum();
        prop_assert_eq!((found.input_tokens, tally.input_tokens), (tokens, tokens));
        prop_assert!(found.passes.iter().all(|pass| pass.tokens().len() <= limit));
        prop_assert_eq!(sequences(&found), wanted);
    }
}
