//! The grading of a warm-up, on scripted logits.

use super::*;
use crate::demand::LEAST_PASS_ROWS;
use crate::options::Placement;
use hunch_core::formats::Precision;
use hunch_core::request::Kind;
use std::cell::RefCell;

const CODES: usize = 8;
const ASKED: usize = 7;

struct ByteTokenizer;

impl Tokenizer for ByteTokenizer {
    fn encode(&self, text: &str, _: SpecialTokens) -> hunch_core::Result<Vec<u32>> {
        Ok(text.bytes().map(u32::from).collect())
    }

    fn token_bytes(&self, _: u32) -> usize {
        1
    }
}

fn family() -> Family {
    Family::chat(('A'..).take(CODES).map(String::from).collect(), 100_000)
}

fn graded() -> WarmupCheck {
    WarmupCheck::graded(&family(), &ByteTokenizer, true).unwrap()
}

/// The logits of one question.
type Row = hunch_core::Result<[f32; CODES]>;

fn choosing(option: usize) -> Row {
    Ok(std::array::from_fn(|code| f32::from(code == option)))
}

/// The first `right` answers are right, and the others wrong.
fn answers(right: usize) -> Vec<Row> {
    let key = graded().items.into_iter().flat_map(|item| item.right_options).enumerate();
    key.map(|(index, &option)| choosing(if index < right { option } else { usize::from(option == 0) })).collect()
}

/// What comes of a check on a device that gives these rows, and the warnings.
fn run(check: WarmupCheck, rows: Vec<Row>) -> (Attempt<Option<Verdict>>, String) {
    let device = DeviceInfo {
        card: "Card".into(),
        driver: None,
        precision: Precision::W4a8,
        way: None,
        int8_keys_from: None,
        kernels: "fast".into(),
        weights: Placement::Device,
        requantize: None,
        memory: None,
    };
    let mut rows = rows.into_iter();
    let ask = |prepared: Prepared| {
        let own: hunch_core::Result<Vec<_>> = rows.by_ref().take(prepared.request.questions.len()).collect();
        let computed = hunch_core::schedule::Computed { logits: own?.concat(), ..Default::default() };
        Ok(prepared.respond(&computed)?.answers)
    };
    let warnings = RefCell::new(String::new());
    let outcome = check.run(&device, ask, |event| warnings.borrow_mut().push_str(&format!("{event:?}")));
    (outcome, warnings.into_inner())
}

fn verdict(right: usize) -> Option<Verdict> {
    Some(Verdict { asked: ASKED, right, fell_back_from: None })
}

#[test]
fn the_key_names_the_options_that_the_states_give() {
    for Item { prepared, right_options } in graded().items {
        for (question, &right) in prepared.request.questions.iter().zip(right_options) {
            let option = match &question.kind {
                Kind::Choice(options) => options[right].0.clone(),
                Kind::Box => unreachable!("the warm-up has no box"),
                Kind::Score(levels) => levels[right].show().into(),
                Kind::Noul(_) => (right == 1).to_string(),
            };
            assert!(prepared.request.state.show().contains(&option), "{option}");
        }
    }
}

#[test]
fn no_pass_is_longer_than_a_card_is_given_room_for() {
    let check = graded();
    let passes = check.items.iter().flat_map(|item| item.prepared.prompt.passes.iter());
    let longest = passes.map(|pass| pass.tokens().len()).max().unwrap();
    assert!((LEAST_PASS_ROWS * 3 / 4..=LEAST_PASS_ROWS).contains(&longest), "{longest}");
}

#[test]
fn right_answers_pass_in_silence_and_a_minority_of_misses_is_only_a_warning() {
    let (outcome, warnings) = run(graded(), answers(ASKED));
    assert_eq!((outcome.unwrap(), warnings.as_str()), (Ok(verdict(ASKED)), ""));

    let (outcome, warnings) = run(graded(), answers(4));
    assert_eq!(outcome.unwrap(), Ok(verdict(4)));
    assert!(warnings.contains("missed 3 of 7") && warnings.contains("cargo"), "{warnings}");
}

#[test]
fn wrong_constant_tied_or_broken_answers_fail() {
    let mut one_nan = answers(ASKED);
    one_nan[ASKED - 1].as_mut().unwrap()[0] = f32::NAN;
    let mut cases = vec![
        (answers(3), "On Card, w4a8 with fast kernels missed 4 of 7"),
        (answers(1), "Where does Ana live?"),
        (vec![Ok([0.0; CODES]); ASKED], "missed 7 of 7"),
        (one_nan, "not finite"),
        (vec![Err(hunch_core::Error("launch failed".into()))], "launch failed"),
    ];
    cases.extend((0..CODES).map(|option| (vec![choosing(option); ASKED], "missed")));
    for (rows, cause) in cases {
        let failure = run(graded(), rows).0.unwrap().unwrap_err();
        assert!(failure.path == "w4a8 with fast kernels" && failure.report.contains(cause), "{failure:?}");
    }
}

#[test]
fn a_plain_warm_up_takes_any_finite_answer() {
    let plain = || WarmupCheck::plain(&family(), &ByteTokenizer).unwrap();
    assert_eq!(run(plain(), vec![choosing(0)]).0.unwrap(), Ok(None));
    let error = run(plain(), vec![Ok([f32::INFINITY; CODES])]).0.unwrap_err();
    assert!(format!("{error:#}").contains("not finite"), "{error:#}");
}
